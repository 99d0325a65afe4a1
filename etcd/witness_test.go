package etcd_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

// cutLinkAfterRestart makes the control node's calls to a host fail once etcd has been
// restarted there. With onlyDials, commands still reach it.
func (w *world) cutLinkAfterRestart(host string, onlyDials bool) {
	var cut atomic.Bool
	w.hosts.Intercept(func(call transporttest.Call, act func() error) error {
		isCommand := call.Op == "read" || call.Op == "write" || call.Op == "run"
		if cut.Load() && call.Host == host && (call.Op == "dial" || isCommand && !onlyDials) {
			return fmt.Errorf("%s: %w", host, transport.ErrUnreachable)
		}
		if call.Host == host && isRestart(call) {
			defer cut.Store(true)
		}
		return act()
	})
}

func TestACutLinkIsNoReasonToRollBack(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		must(t, w.sim.SetLeader("h3"))
		w.spec.Version = v37
		plan := w.plan()
		w.hosts.ResetCalls()
		w.cutLinkAfterRestart("h1", false)
		_, err := plan.Apply(t.Context(), keelson.ApplyOptions{})
		if !errors.Is(err, transport.ErrUnreachable) {
			t.Errorf("the run ended with %v", err)
		}
		askedWitness := false
		for _, call := range w.hosts.Calls() {
			askedWitness = askedWitness || call.Op == "dial" && call.Host != "h1" && call.Args[0] == "10.0.0.1:2379"
			if call.Op == "run" && call.Args[0] == "journalctl" {
				t.Errorf("it was taken for a failed start: %v", call)
			}
		}
		if !askedWitness {
			t.Error("h1 was not dialled through another host")
		}

		w.hosts.Intercept(nil)
		w.apply(w.plan())
		if got := w.restarted(); got != "h1 h2 h3" {
			t.Errorf("restarted %s", got)
		}
		w.wantSettled(3, v37)
	})
}

func TestAnUpgradeGoesOnWhilePeersSeeTheMember(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		must(t, w.sim.SetLeader("h3"))
		w.spec.Version = v37
		plan := w.plan()
		w.hosts.ResetCalls()
		w.cutLinkAfterRestart("h1", true)
		w.apply(plan)
		if got := w.restarted(); got != "h1 h2 h3" {
			t.Errorf("restarted %s", got)
		}
		w.hosts.Intercept(nil)
		w.wantSettled(3, v37)
	})
}
