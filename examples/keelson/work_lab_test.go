//go:build lab

package main

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/ssh"
)

// reportWork counts what a first sync, a second, and one after a worker was added
// ask of the hosts, which must be empty.
func reportWork(b *testing.B, l *lab.Lab) {
	most := func(counts map[string]int) float64 { return float64(slices.Max(slices.Collect(maps.Values(counts)))) }
	first, second := tallySync(b, l), tallySync(b, l)
	l.Boot(b, lab.Spec{Name: "added", Roles: []inventory.Role{inventory.Worker}})
	added := tallySync(b, l)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(most(first.commands), "commands/changed-host")
	b.ReportMetric(most(second.commands), "commands/unchanged-host")
	b.ReportMetric(most(first.dials), "connections/host")
	b.ReportMetric(float64(len(added.writes)), "hosts-written-for-a-new-worker")
}

// A tally counts one sync's work, by host. Each call of the SSH transport is one command.
type tally struct {
	transport.Transport
	mu                      sync.Mutex
	commands, writes, dials map[string]int
}

func tallySync(b *testing.B, l *lab.Lab) *tally {
	t := &tally{commands: map[string]int{}, writes: map[string]int{}, dials: map[string]int{}}
	config := l.SSHConfig()
	config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		t.count(addr, t.dials)
		return l.Dial(ctx, network, addr)
	}
	tr, err := ssh.New(l.Inventory(), config)
	if err != nil {
		b.Fatal(err)
	}
	defer func() { _ = tr.Close() }()
	t.Transport = tr
	plan, err := certs.PlanSync(b.Context(), t, certs.Spec{Inventory: l.Inventory(), PKI: l.PKI()})
	if err == nil {
		_, err = plan.Apply(b.Context(), keelson.ApplyOptions{})
	}
	if err != nil {
		b.Fatal(err)
	}
	return t
}

func (t *tally) count(host string, in ...map[string]int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, counts := range in {
		counts[host]++
	}
}

func (t *tally) Read(ctx context.Context, host string, qs ...transport.Query) ([]transport.Info, error) {
	t.count(host, t.commands)
	return t.Transport.Read(ctx, host, qs...)
}

func (t *tally) Write(ctx context.Context, host string, fs ...transport.File) error {
	t.count(host, t.commands, t.writes)
	return t.Transport.Write(ctx, host, fs...)
}

func (t *tally) Run(ctx context.Context, host string, c transport.Cmd) error {
	t.count(host, t.commands, t.writes)
	return t.Transport.Run(ctx, host, c)
}
