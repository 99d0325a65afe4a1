package etcd_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
)

// A hiddenProcess leaves the etcd of h2 out of the answers to some reads, but not its ports.
type hiddenProcess struct {
	transport.Transport
	reads atomic.Int32
}

func (p *hiddenProcess) Read(ctx context.Context, host string, qs ...transport.Query) ([]transport.Info, error) {
	infos, err := p.Transport.Read(ctx, host, qs...)
	i := slices.Index(qs, transport.Query{Want: transport.Processes, Name: "etcd"})
	if err == nil && host == "h2" && i >= 0 && p.reads.Add(-1) >= 0 {
		infos[i].Processes = nil
	}
	return infos, err
}

// A pod that keeps crashing can end between the read of the listeners and that of the processes.
func TestACrashingPodsOwnPortBlocksNoRestore(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newKubeadm(t, v36)
		opts := w.snapshotAndMoveOn()
		var err error
		w.spec.Certs.Layout, err = certs.LayoutNamed("kubeadm")
		must(t, err)
		const readsOfAPod = 2
		for reads, want := range map[int32]bool{readsOfAPod: false, readsOfAPod + 1: true} {
			tr := &hiddenProcess{Transport: w.hosts}
			tr.reads.Store(reads)
			plan := w.planned(etcd.PlanRestore(t.Context(), tr, w.spec, opts))
			if slices.ContainsFunc(plan.Blockers, func(n keelson.Note) bool { return n.Code == code.PortInUse }) != want {
				t.Errorf("with no process in %d reads:\n%s", reads, plan)
			}
		}
	})
}
