package node

import (
	"context"
	"time"

	"github.com/keelson/keelson/inventory"
)

// bounded gives each call of a Cluster a deadline, whoever implements it.
type bounded struct {
	cluster Cluster
	timeout time.Duration
}

func (b bounded) Info(ctx context.Context) (ClusterInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	return b.cluster.Info(ctx)
}

func (b bounded) Node(ctx context.Context, name string) (Status, error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	return b.cluster.Node(ctx, name)
}

func (b bounded) Healthz(ctx context.Context, name string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	return b.cluster.Healthz(ctx, name)
}

func (b bounded) SetCordon(ctx context.Context, name string, on bool) error {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	return b.cluster.SetCordon(ctx, name, on)
}

// Drain leaves the implementation time to say which pods held it up.
func (b bounded) Drain(ctx context.Context, name string, opts DrainOptions) error {
	ctx, cancel := context.WithTimeout(ctx, opts.Timeout+b.timeout)
	defer cancel()
	return b.cluster.Drain(ctx, name, opts)
}

func (b bounded) CSRs(ctx context.Context) ([]CSR, error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	return b.cluster.CSRs(ctx)
}

func (b bounded) Approve(ctx context.Context, csr CSR) error {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	return b.cluster.Approve(ctx, csr)
}

func (b bounded) NewToken(ctx context.Context, req TokenRequest) (inventory.Secret, error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	return b.cluster.NewToken(ctx, req)
}

func (b bounded) DeleteTokens(ctx context.Context, host string) error {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	return b.cluster.DeleteTokens(ctx, host)
}

func (b bounded) Authorize(ctx context.Context, c Credential) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	return b.cluster.Authorize(ctx, c)
}
