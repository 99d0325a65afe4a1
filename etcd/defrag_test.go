package etcd_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport/transporttest"
)

func (w *world) planDefrag(opts etcd.DefragOptions) *keelson.Plan {
	w.t.Helper()
	return w.planned(etcd.PlanDefrag(w.t.Context(), w.hosts, w.spec, opts))
}

// defragmented lists the hosts that were, in order.
func (w *world) defragmented() string {
	var hosts []string
	for _, c := range w.hosts.Calls() {
		if c.Op == "etcd Defragment" {
			hosts = append(hosts, c.Host)
		}
	}
	return strings.Join(hosts, " ")
}

// newFullCluster returns three members that the history of one key has filled.
func newFullCluster(t testing.TB) *world {
	w := newWorld(t, 3)
	w.spec.Version, w.spec.Settings = v36, map[string]string{"quota-backend-bytes": "1000000"}
	w.apply(w.plan())
	must(t, w.sim.Put("kept", "safe"))
	for w.sim.Put("big", strings.Repeat("x", 10_000)) == nil {
		continue
	}
	must(t, w.sim.RaiseAlarm("h3", "NOSPACE")) // Each member raises its own.
	return w
}

func TestDefragGoesLeaderLastAndOnlyOnce(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		must(t, w.sim.Fragment(50<<20))
		must(t, w.sim.SetLeader("h1"))
		plan := w.planDefrag(etcd.DefragOptions{})
		wantText(t, plan.String(), "3. h1: defragment (50.0 MiB of 50.0 MiB is free)", "hands the leadership over")
		if slices.ContainsFunc(plan.Steps, func(s keelson.Step) bool { return s.Pause }) {
			t.Errorf("three members need no pause:\n%s", plan)
		}
		w.apply(plan)
		if got := w.defragmented(); got != "h2 h3 h1" {
			t.Errorf("the order was %q", got)
		}
		w.wantSettled(3, v36)
		if plan := w.planDefrag(etcd.DefragOptions{}); !plan.Empty() {
			t.Errorf("a second plan is not empty:\n%s", plan)
		}
	})
}

func TestDefragNeverBlocksALeaderThatWasElectedSinceThePlan(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		must(t, w.sim.Fragment(50<<20))
		must(t, w.sim.SetLeader("h3"))
		plan := w.planDefrag(etcd.DefragOptions{})
		must(t, w.sim.SetLeader("h1"))
		w.apply(plan)
		w.wantSettled(3, v36)
	})
}

func TestDefragAnnouncesAPauseAndKeepsToTheLimit(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 2, v36)
		must(t, w.sim.Fragment(50<<20))
		w.spec.Limit = []string{"h2"}
		plan := w.planDefrag(etcd.DefragOptions{})
		if w.apply(plan); len(plan.Steps) != 1 || !plan.Steps[0].Pause || w.defragmented() != "h2" {
			t.Errorf("%q was defragmented by\n%s", w.defragmented(), plan)
		}
	})
}

func TestDefragNeedsEveryMember(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		must(t, w.sim.Fragment(50<<20))
		plan := w.planDefrag(etcd.DefragOptions{})
		must(t, w.host("h3").Systemctl("stop", "etcd.service"))
		w.fails(plan, "h3 is not healthy")
		again := func() *keelson.Plan { return w.planDefrag(etcd.DefragOptions{}) }
		w.refuses(again, "h3: etcd is installed but not running")
		w.unlist("h3")
		w.refuses(again, "needs a healthy cluster", "etcd3")
		if got := w.defragmented(); got != "" {
			t.Errorf("%q was defragmented", got)
		}
	})
}

func TestNoSpaceIsClearedOnlyWhenThereIsRoom(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newFullCluster(t)
		plan := w.planDefrag(etcd.DefragOptions{})
		wantText(t, plan.String(), "may not make room")
		w.fails(plan, "still takes", "set Compact")
		if len(w.sim.Cluster().Alarms) != 2 {
			t.Fatalf("the alarms are %q", w.sim.Cluster().Alarms)
		}
		w.apply(w.planDefrag(etcd.DefragOptions{Compact: true}))
		if plan := w.planDefrag(etcd.DefragOptions{Compact: true}); !plan.Empty() {
			t.Errorf("a second plan is not empty:\n%s", plan)
		}
		must(t, w.sim.Put("writes", "work again"))
		w.wantSettled(3, v36)
	})
}

func TestACompactionThatMakesNoRoomIsNotAdvisedAgain(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 3)
		w.spec.Version, w.spec.Settings = v36, map[string]string{"quota-backend-bytes": "1000000"}
		w.apply(w.plan())
		for key := "k"; w.sim.Put(key, strings.Repeat("x", 10_000)) == nil; {
			key += "k"
		}
		w.fails(w.planDefrag(etcd.DefragOptions{Compact: true}), "KiB; delete keys or raise quota-backend-bytes")
	})
}

func TestACompactionMayTakeAStartsTimeForEachGibibyte(t *testing.T) {
	for takes, want := range map[time.Duration]error{90 * time.Second: nil, 3 * time.Minute: job.ErrTimeout} {
		t.Run(takes.String(), func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, 1, v36)
				w.spec.Timeouts.Start = time.Minute
				must(t, errors.Join(w.sim.Put("k", "old"), w.sim.Put("k", "new"), w.sim.Fragment(1<<30)))
				w.hosts.Intercept(func(call transporttest.Call, act func() error) error {
					if call.Op == "etcd Compact" {
						time.Sleep(takes)
					}
					return act()
				})
				_, err := w.planDefrag(etcd.DefragOptions{Compact: true}).Apply(t.Context(), keelson.ApplyOptions{})
				if !errors.Is(err, want) {
					t.Errorf("a compaction of %v ended with %v", takes, err)
				}
				time.Sleep(takes)
			})
		})
	}
}
