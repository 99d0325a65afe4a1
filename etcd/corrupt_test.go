package etcd_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport/transporttest"
)

// wantNoted requires that the notes with a code be about just these hosts, in
// order. The empty name stands for the cluster.
func wantNoted(t testing.TB, notes []keelson.Note, c keelson.Code, hosts ...string) {
	t.Helper()
	var got []string
	for _, n := range notes {
		if n.Code == c {
			got = append(got, n.Host)
		}
	}
	if !slices.Equal(got, hosts) {
		t.Fatalf("%s is noted for %q, want %q; the notes are %+v", c, got, hosts, notes)
	}
}

// refusesNaming requires a refusal that changes nothing, and has a code for just these hosts.
func (w *world) refusesNaming(plan func() *keelson.Plan, c keelson.Code, hosts ...string) {
	w.t.Helper()
	w.refuses(func() *keelson.Plan {
		w.t.Helper()
		p := plan()
		wantNoted(w.t, p.Blockers, c, hosts...)
		return p
	})
}

// newBadLeader returns three members of which h1 leads and is damaged.
func newBadLeader(t testing.TB) *world {
	w := newCluster(t, 3, v36)
	must(t, w.sim.SetLeader("h1"))
	must(t, w.sim.Corrupt("h1"))
	return w
}

// wantSameData requires that writes work, and that a fresh alarm find no member that differs.
func (w *world) wantSameData() {
	w.t.Helper()
	must(w.t, w.sim.Put("writes", "work"))
	must(w.t, w.sim.RaiseAlarm("h2", "CORRUPT"))
	problems := w.status().Problems
	wantNoted(w.t, problems, code.DataDiffers)
	wantNoted(w.t, problems, code.NamedByAlarm, "h2")
}

func TestTheMajorityOverrulesTheAlarm(t *testing.T) {
	repairs := map[string]func(*world){
		"replace": func(w *world) { w.apply(w.replace("h1")()) },
		"remove":  func(w *world) { w.apply(w.remove("h1")()) },
		"replace once it is stopped": func(w *world) {
			must(w.t, w.host("h1").Systemctl("stop", "etcd"))
			wantNoted(w.t, w.status().Problems, code.NamedByAlarm)
			w.apply(w.replace("h1")())
		},
		"replace, interrupted": func(w *world) {
			w.killAt(w.replace("h1")(), func(c transporttest.Call) bool { return c.Op == "etcd Alarm" })
			w.apply(w.replace("h1")())
		},
		"remove, interrupted": func(w *world) {
			w.killAt(w.remove("h1")(), func(c transporttest.Call) bool { return c.Op == "etcd Alarm" })
			w.apply(w.remove("h1")())
		},
	}
	for name, repair := range repairs {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newBadLeader(t)
				must(t, w.sim.RaiseAlarm("h2", "CORRUPT"))
				problems := w.status().Problems
				wantNoted(t, problems, code.DataDiffers, "h1")
				wantNoted(t, problems, code.NamedByAlarm)
				w.refusesNaming(w.replace("h2"), code.DataDiffers, "h1")
				w.refusesNaming(w.remove("h2"), code.DataDiffers, "h1")
				repair(w)
				w.wantSameData()
			})
		})
	}
}

func TestNoMemberIsFilledFromABadLeaderThatRaisedNoAlarm(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newBadLeader(t)
		w.refusesNaming(w.replace("h3"), code.DataDiffers, "h1")
		w.refusesNaming(w.remove("h3"), code.DataDiffers, "h1")
		w.grow(2)
		w.refusesNaming(w.plan, code.DataDiffers, "h1")
		w.apply(w.replace("h1")())
		w.apply(w.plan())
		w.wantSameData()
	})
}

func TestWithNoMajorityNobodyIsNamed(t *testing.T) {
	causes := map[string]func(*world){
		"all differ":            func(w *world) { must(w.t, w.sim.Corrupt("h2")) },
		"the third one is lost": func(w *world) { w.host("h3").Wipe() },
	}
	for name, arrange := range causes {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newBadLeader(t)
				arrange(w)
				must(t, w.sim.RaiseAlarm("h2", "CORRUPT"))
				problems := w.status().Problems
				wantNoted(t, problems, code.DataDisputed, "")
				wantNoted(t, problems, code.DataDiffers)
				wantNoted(t, problems, code.NamedByAlarm)
				for _, plan := range []func() *keelson.Plan{w.replace("h1"), w.replace("h2"), w.replace("h3"), w.remove("h1"), w.remove("h2")} {
					w.refusesNaming(plan, code.DataDisputed, "")
				}
			})
		})
	}
}

func TestTwoDamagedMembersOfFiveGoOneAfterTheOther(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 5, v36)
		must(t, w.sim.Corrupt("h1"))
		must(t, w.sim.Corrupt("h4"))
		must(t, w.sim.RaiseAlarm("h2", "CORRUPT"))
		wantNoted(t, w.status().Problems, code.DataDiffers, "h1", "h4")
		w.refusesNaming(w.replace("h4"), code.DataDiffers, "h1")
		w.apply(w.remove("h1")())
		wantNoted(t, w.status().Problems, code.DataDiffers, "h4")
		w.apply(w.replace("h4")())
		w.wantSameData()
	})
}

func TestALeaderThatGivesNoHashFillsNobody(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newBadLeader(t)
		w.hosts.Intercept(transporttest.FailBefore(func(c transporttest.Call) bool { return c.Host == "h1" && c.Op == "etcd HashKV" }))
		w.refusesNaming(w.replace("h3"), code.DataNotCompared, "h1")
		w.apply(w.replace("h1")())
		w.hosts.Intercept(nil)
		w.wantSameData()
	})
}

func TestWritesDuringTheComparisonAreNoDifference(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v34)
		w.apply(w.planned(etcd.PlanDefrag(t.Context(), w.hosts, w.spec, etcd.DefragOptions{Compact: true})))
		w.hosts.Intercept(func(c transporttest.Call, act func() error) error {
			if c.Op == "etcd HashKV" {
				if err := w.sim.Put("busy", c.Host); err != nil {
					return err
				}
			}
			return act()
		})
		before := w.sim.Cluster().Revision
		must(t, w.replace("h3")().Err())
		if w.sim.Cluster().Revision == before {
			t.Error("no hash was asked for")
		}
	})
}

func TestASnapshotAvoidsTheMemberThatDiffers(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		must(t, w.sim.SetLeader("h3"))
		must(t, w.sim.Corrupt("h1"))
		must(t, w.sim.RaiseAlarm("h1", "CORRUPT"))
		w.apply(w.planned(etcd.PlanSnapshot(t.Context(), w.hosts, w.spec, etcd.SnapshotOptions{File: filepath.Join(t.TempDir(), "db")})))
		var senders []string
		for _, c := range w.hosts.Calls() {
			if c.Op == "etcd Snapshot" {
				senders = append(senders, c.Host)
			}
		}
		if fmt.Sprint(senders) != "[h2]" {
			t.Errorf("the snapshot came from %q", senders)
		}
	})
}
