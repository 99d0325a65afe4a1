package etcd_test

import (
	"context"
	"errors"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport/transporttest"
)

// pastApplyGap is more raft entries than a member may trail by and still propose.
const pastApplyGap = 5100

// lengthenLog commits so many entries that a member without them needs a raft snapshot.
func (w *world) lengthenLog() {
	for range pastApplyGap {
		must(w.t, w.sim.Put("kept", "safe"))
	}
}

// dropAlarmRequests keeps the cluster idle, whatever a run sends.
func (w *world) dropAlarmRequests() {
	w.hosts.Intercept(func(call transporttest.Call, act func() error) error {
		if call.Op == "etcd Alarm" {
			return errors.New("dropped")
		}
		return act()
	})
}

func TestALearnerJoinsAnIdleCluster(t *testing.T) {
	grow := func(ctx context.Context, w *world) (*keelson.Plan, error) {
		return etcd.PlanCluster(ctx, w.hosts, w.spec)
	}
	replace := func(ctx context.Context, w *world) (*keelson.Plan, error) {
		return etcd.PlanReplace(ctx, w.hosts, w.spec, "h3", etcd.ReplaceOptions{})
	}
	for name, tc := range map[string]struct {
		planner         func(context.Context, *world) (*keelson.Plan, error)
		isMember, stuck bool
	}{
		"grow":             {planner: grow},
		"replace":          {planner: replace, isMember: true},
		"rerun of grow":    {planner: grow, stuck: true},
		"rerun of replace": {planner: replace, isMember: true, stuck: true},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, 2, v36)
				w.grow(1)
				if tc.isMember {
					w.apply(w.plan())
				}
				w.lengthenLog()
				revision := w.sim.Cluster().Revision
				run := planAndApply(func(ctx context.Context) (*keelson.Plan, error) { return tc.planner(ctx, w) })

				var learner uint64
				if tc.stuck {
					w.dropAlarmRequests()
					if err := run(t.Context()); !errors.Is(err, job.ErrTimeout) {
						t.Fatalf("with no entry after the snapshot, the run ended with %v", err)
					}
					w.hosts.Intercept(nil)
					learner = w.sim.Cluster().Members[2].ID
				}
				must(t, run(t.Context()))
				after := w.sim.Cluster()
				w.wantSettled(3, v36)
				if after.Revision != revision {
					t.Errorf("the revision went from %d to %d", revision, after.Revision)
				}
				if got := after.Members[2].ID; tc.stuck && got != learner {
					t.Errorf("the learner %x was replaced by %x", learner, got)
				}
			})
		})
	}
}

func TestARestartedMemberCatchesUpWithAnIdleCluster(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v35)
		w.spec.Version = v36
		w.hosts.Intercept(func(call transporttest.Call, act func() error) error {
			restarts := call.Host == "h2" && call.Op == "run" && call.Args[0] == "systemctl" && call.Args[1] == "restart"
			if !restarts {
				return act()
			}
			// It misses a burst of writes, and nothing follows them.
			w.sim.SetIsolated("h2", true)
			defer w.sim.SetIsolated("h2", false)
			w.lengthenLog()
			return act()
		})
		before := w.sim.Cluster().Revision
		w.apply(w.plan())
		if got := w.sim.Cluster().Revision - before; got != pastApplyGap {
			t.Errorf("the revision rose by %d, and the test wrote %d times", got, pastApplyGap)
		}
		w.wantSettled(3, v36)
	})
}
