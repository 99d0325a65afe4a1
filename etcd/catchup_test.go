package etcd_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport/transporttest"
)

// holdBackLearner keeps the learner on h3 from following the leader, from its start on.
func (w *world) holdBackLearner() {
	w.hosts.Intercept(func(call transporttest.Call, act func() error) error {
		starts := call.Host == "h3" && call.Op == "run" && call.Args[0] == "systemctl" && (call.Args[1] == "start" || call.Args[1] == "restart")
		if !starts {
			return act()
		}
		// It must reach a peer to join, and is cut off before it first answers.
		err := act()
		w.sim.SetIsolated("h3", true)
		return err
	})
}

// inSteps calls step once a second for four times the wait for a start, with the steps left.
func (w *world) inSteps(step func(left int)) (wait func()) {
	var wg sync.WaitGroup
	wg.Go(func() {
		for left := 4 * int(w.spec.Timeouts.Start/time.Second); left >= 0; left-- {
			step(left)
			time.Sleep(time.Second)
		}
	})
	return wg.Wait
}

func TestARerunLetsALearnerFinish(t *testing.T) {
	for name, planner := range map[string]func(context.Context, *world) (*keelson.Plan, error){
		"grow": func(ctx context.Context, w *world) (*keelson.Plan, error) {
			return etcd.PlanCluster(ctx, w.hosts, w.spec)
		},
		"replace": func(ctx context.Context, w *world) (*keelson.Plan, error) {
			return etcd.PlanReplace(ctx, w.hosts, w.spec, "h3", etcd.ReplaceOptions{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, 2, v36)
				if w.grow(1); name == "replace" {
					w.apply(w.plan())
				}
				w.holdBackLearner()
				run := planAndApply(func(ctx context.Context) (*keelson.Plan, error) { return planner(ctx, w) })
				if err := run(t.Context()); !errors.Is(err, job.ErrTimeout) {
					t.Fatalf("with no data arriving, the run ended with %v", err)
				}
				w.hosts.Intercept(nil)
				learner := w.sim.Cluster().Members[2].ID

				var received []byte
				defer w.inSteps(func(left int) {
					received = append(received, 0)
					w.host("h3").WriteFile("/var/lib/etcd/member/snap/tmp123", received, 0o600)
					w.sim.SetIsolated("h3", left > 0)
				})()
				must(t, run(t.Context()))
				w.wantSettled(3, v36)
				if got := w.sim.Cluster().Members[2].ID; got != learner {
					t.Errorf("the learner %x was replaced by %x", learner, got)
				}
			})
		})
	}
}

func TestPromotionWaitsWhileTheLearnerGains(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 2, v36)
		for range 50 {
			must(t, w.sim.Put("kept", "safe"))
		}
		w.grow(1)
		w.sim.SetLag("h3", 40)
		defer w.inSteps(func(left int) { w.sim.SetLag("h3", uint64(left)) })()
		w.apply(w.plan())
		w.wantSettled(3, v36)
	})
}
