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

func call[T any](ctx context.Context, timeout time.Duration, do func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return do(ctx)
}

func send(ctx context.Context, timeout time.Duration, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return do(ctx)
}

func (b bounded) Info(ctx context.Context) (ClusterInfo, error) {
	return call(ctx, b.timeout, b.cluster.Info)
}

func (b bounded) Node(ctx context.Context, name string) (Status, error) {
	return call(ctx, b.timeout, func(ctx context.Context) (Status, error) { return b.cluster.Node(ctx, name) })
}

func (b bounded) Healthz(ctx context.Context, name string) (string, error) {
	return call(ctx, b.timeout, func(ctx context.Context) (string, error) { return b.cluster.Healthz(ctx, name) })
}

func (b bounded) SetCordon(ctx context.Context, name string, on bool) error {
	return send(ctx, b.timeout, func(ctx context.Context) error { return b.cluster.SetCordon(ctx, name, on) })
}

// Drain leaves the implementation time to say which pods held it up.
func (b bounded) Drain(ctx context.Context, name string, opts DrainOptions) error {
	return send(ctx, opts.Timeout+b.timeout, func(ctx context.Context) error { return b.cluster.Drain(ctx, name, opts) })
}

func (b bounded) CSRs(ctx context.Context) ([]CSR, error) {
	return call(ctx, b.timeout, b.cluster.CSRs)
}

func (b bounded) Approve(ctx context.Context, csr CSR) error {
	return send(ctx, b.timeout, func(ctx context.Context) error { return b.cluster.Approve(ctx, csr) })
}

func (b bounded) NewToken(ctx context.Context, req TokenRequest) (inventory.Secret, error) {
	return call(ctx, b.timeout, func(ctx context.Context) (inventory.Secret, error) { return b.cluster.NewToken(ctx, req) })
}

func (b bounded) DeleteTokens(ctx context.Context, host string) error {
	return send(ctx, b.timeout, func(ctx context.Context) error { return b.cluster.DeleteTokens(ctx, host) })
}

func (b bounded) Authorize(ctx context.Context, c Credential) (string, error) {
	return call(ctx, b.timeout, func(ctx context.Context) (string, error) { return b.cluster.Authorize(ctx, c) })
}
