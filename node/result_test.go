package node_test

import (
	"errors"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
	"github.com/keelson/keelson/transport"
)

func TestSkippedHostKeepsItsCause(t *testing.T) {
	for name, f := range map[string]planFunc{"rebootstrap": node.PlanRebootstrap, "approve": node.PlanApprove} {
		subtest(t, name, func(t *testing.T, w *world) {
			w.join("n1", nodetest.Options{})
			w.hosts.Host("n1").SetDown(true)
			p := w.plan(f)
			same(t, "skipped", codes(p.Skipped), []keelson.Code{code.HostUnreachable})
			result, err := w.apply(t.Context(), p)
			if !errors.Is(err, transport.ErrUnreachable) || !errors.Is(result.Hosts[1].Err, transport.ErrUnreachable) {
				t.Errorf("the cause is lost from %v, or from %v", err, result.Hosts[1].Err)
			}
		})
	}
}

func TestEachNodeHasItsStatus(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.join("dead", nodetest.Options{}).Expire()
		w.join("held", nodetest.Options{Pods: []nodetest.Pod{{Name: "db", Protected: true}}})
		w.join("next", nodetest.Options{})
		w.join("down", nodetest.Options{})
		w.hosts.Host("down").SetDown(true)
		w.spec.IncludeHealthy = true
		same(t, "statuses", statuses(w.fail(node.PlanRebootstrap)), map[string]keelson.HostStatus{
			"control": keelson.HostUnchanged,
			"dead":    keelson.HostChanged,
			"held":    keelson.HostFailed,
			"next":    keelson.HostNotTried,
			"down":    keelson.HostSkipped,
		})
	})
}
