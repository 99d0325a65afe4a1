//go:build linux

package ssh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/inventory"
)

func bound(n int) func(*inventory.Connection, *Config) {
	return func(_ *inventory.Connection, cfg *Config) { cfg.MaxConnections = n }
}

// visit runs a command on each host, many at once.
func visit(ctx context.Context, tr *Transport, hosts, atOnce int) error {
	var g errgroup.Group
	g.SetLimit(atOnce)
	for i := range hosts {
		g.Go(func() error { return runTrue(ctx, tr, fmt.Sprint("h", i)) })
	}
	return g.Wait()
}

func TestOneConnectionWhileHostsFitTheBound(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	tr := s.transport(t, 8, bound(8))
	for range 3 {
		must(t, visit(t.Context(), tr, 8, 8))
	}
	s.wantDials(t, 8)
}

func TestConnectionsStayUnderTheBound(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	tr := s.transport(t, 30, bound(4))
	must(t, visit(t.Context(), tr, 30, 30))
	must(t, visit(t.Context(), tr, 30, 30))
	if _, _, most := s.counts(); most != 4 {
		t.Errorf("%d connections were open at once, want 4", most)
	}
	must(t, tr.Close())
	if _, open, _ := s.counts(); open != 0 {
		t.Errorf("%d connections are open after Close", open)
	}
}

func TestTheLongestIdleIsClosed(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	tr := s.transport(t, 3, bound(2))
	for _, step := range []struct {
		host  string
		dials int
	}{{"h0", 1}, {"h1", 2}, {"h0", 2}, {"h2", 3}, {"h0", 3}, {"h1", 4}} {
		must(t, runTrue(t.Context(), tr, step.host))
		s.wantDials(t, step.dials)
	}
}

func TestSecondCommandPassesHostsThatWait(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	tr := s.transport(t, 3, bound(3))
	stop0, stop1 := occupy(t, tr, "h0"), occupy(t, tr, "h1")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := runTrue(ctx, tr, "h2"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a third host got %v, want to wait", err)
	}
	s.wantDials(t, 2)
	waiting := make(chan error)
	go func() { waiting <- runTrue(t.Context(), tr, "h2") }()
	must(t, runTrue(t.Context(), tr, "h0"))
	_ = stop1()
	must(t, <-waiting)
	_ = stop0()
}

func TestHostsShareAJumpHost(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	tr := s.transport(t, 10, func(c *inventory.Connection, cfg *Config) {
		c.Jump, cfg.MaxConnections = []inventory.Connection{s.connection(), s.connection()}, 2
	})
	must(t, visit(t.Context(), tr, 10, 10))
	s.wantDials(t, 1)
}

func TestOneCancellationFailsNoOtherCall(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	tr := s.transport(t, 1, nil)
	accepted := make(chan struct{})
	first := make(chan struct{}, 1)
	first <- struct{}{}
	s.setHook(func(string, net.Conn) {
		select {
		case <-first:
			close(accepted)
			<-s.ctx.Done()
		default:
		}
	})
	ctx, cancel := context.WithCancel(t.Context())
	var calls sync.WaitGroup
	calls.Go(func() { wantError(t, runTrue(ctx, tr, "h0"), "canceled") })
	<-accepted
	defer time.AfterFunc(50*time.Millisecond, cancel).Stop()
	must(t, runTrue(t.Context(), tr, "h0"))
	calls.Wait()
}

// BenchmarkManyHosts runs a command on each of more hosts than the bound allows
// connections. The figures include the server, which is in the same process.
func BenchmarkManyHosts(b *testing.B) {
	for _, hosts := range []int{500, 5000} {
		b.Run(fmt.Sprint(hosts), func(b *testing.B) {
			s := newServer(b)
			var mem runtime.MemStats
			for b.Loop() {
				tr := s.transport(b, hosts, nil)
				must(b, visit(b.Context(), tr, hosts, 64))
				runtime.GC()
				runtime.ReadMemStats(&mem)
				must(b, tr.Close())
			}
			_, _, most := s.counts()
			b.ReportMetric(float64(most), "connections")
			b.ReportMetric(float64(mem.HeapAlloc)/(1<<20), "live-MiB")
			b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N*hosts), "ms/host")
		})
	}
}
