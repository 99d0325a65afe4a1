package etcd_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/envfile"
)

// aimedAt returns the world with a spec for another unit.
func (w *world) aimedAt(unit string) *world {
	other := *w
	other.spec.Unit = unit
	return &other
}

// sparing requires that do restart no member of a unit, and replace no binary under one.
func (w *world) sparing(unit string, do func()) {
	w.t.Helper()
	before := map[string]int{}
	for _, h := range w.hosts.All() {
		if main := h.Unit(unit).Main; main != nil {
			before[h.Name()] = main.PID
		}
	}
	do()
	for name, pid := range before {
		if main := w.host(name).Unit(unit).Main; main == nil || main.PID != pid || main.ExeReplaced {
			w.t.Errorf("%s on %s was process %d, and is now %+v", unit, name, pid, main)
		}
	}
}

func TestASecondClusterHasDefaultsOfItsOwn(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v36)
		events := w.aimedAt("etcd-events")
		w.sparing("etcd.service", func() { w.apply(events.plan()) })
		data, err := w.host("h1").ReadFile(eventsEnvFile)
		must(t, err)
		env, address := envfile.Parse(data), w.spec.Inventory.Hosts[0].Address
		for name, want := range map[string]string{
			"ETCD_NAME":                        "etcd1-events",
			"ETCD_DATA_DIR":                    "/var/lib/etcd-events",
			"ETCD_ADVERTISE_CLIENT_URLS":       "https://" + address + ":2383",
			"ETCD_INITIAL_ADVERTISE_PEER_URLS": "https://" + address + ":2382",
		} {
			if env[name] != want {
				t.Errorf("%s is %q, want %q", name, env[name], want)
			}
		}
		w.wantNothingToDo()
		events.wantNothingToDo()

		// A third cannot have the same ports, even while the second is stopped.
		must(t, w.host("h1").Systemctl("stop", "etcd-events"))
		w.refuses(w.aimedAt("etcd-evnets").plan)
	})
}

func TestEveryJobCanBeAimedAtEitherCluster(t *testing.T) {
	for target, other := range map[string]string{"etcd-events": "etcd.service", "": "etcd-events.service"} {
		t.Run("sparing "+other, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				both := withEvents(t)
				w := both.aimedAt(target)
				file := filepath.Join(scratchDir(t), "backup.db")
				w.sparing(other, func() {
					w.apply(w.planned(etcd.PlanSnapshot(t.Context(), w.hosts, w.spec, etcd.SnapshotOptions{File: file})))
					w.apply(w.replace("h2")())
					removal := w.remove("h3")()
					wantText(t, wantNote(t, removal.Warnings, code.NeighbourFound).Text, other)
					w.apply(removal)
					wantHealthy(t, w.hosts, w.spec, 2, v35)
					w.apply(w.plan())
					both.wantBothOn(v35)
					w.apply(w.planRestore(etcd.RestoreOptions{File: file}))
				})
				w.sim.Forgive()
				both.wantBothOn(v35)
				wantRecord := map[string]bool{"/var/lib/keelson/etcd-job.json": target == "", "/var/lib/keelson/etcd-job.etcd-events.json": target != ""}
				for name, want := range wantRecord {
					if got := w.host("h1").Stat(name).Exists; got != want {
						t.Errorf("%s exists: %v, want %v", name, got, want)
					}
				}

				w.spec.Version = v36
				w.apply(w.plan())
				w.apply(w.planNewCA())
				both.wantBothOn(v36)
			})
		})
	}
}

func TestGrowingOneClusterNamesTheOther(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := withEvents(t)
		w.grow(1)
		w.spec.Version = v36
		plan := w.plan()
		if note := wantNote(t, plan.Warnings, code.NeighbourFound); note.Host != "h4" {
			t.Errorf("the note is %v", note)
		}
		w.apply(plan)
		events := w.aimedAt("etcd-events.service")
		wantHealthy(t, w.hosts, events.spec, 3, v36)
		w.sparing("etcd.service", func() { w.apply(events.plan()) })
		wantHealthy(t, w.hosts, w.spec, 4, v36)
		if name := wantHealthy(t, w.hosts, events.spec, 4, v36).Members[3].Name; name != "etcd4-events" {
			t.Errorf("the new member is called %s", name)
		}
	})
}

func TestAJobOnOneClusterCannotHarmTheOther(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := withEvents(t)
		file := filepath.Join(scratchDir(t), "backup.db")
		w.apply(w.planned(etcd.PlanSnapshot(t.Context(), w.hosts, w.spec, etcd.SnapshotOptions{File: file})))
		w.spec.Version = v36
		w.refusesFor(func() *keelson.Plan { return w.planRestore(etcd.RestoreOptions{File: file}) }, code.NeighbourNotCarried, "etcd-events.service")

		events := w.aimedAt("etcd-events")
		events.spec.Version = ""
		w.apply(events.remove("h3")())
		events.spec.Paths.DataDir = "/srv/etcd"
		w.refusesFor(events.replace("h3"), code.NeighbourClash, "etcd.service")
	})
}

func TestStatusShowsTheEventsCluster(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := withEvents(t)
		report := w.status()
		if len(report.Neighbours) != 1 || !report.OK() {
			t.Fatalf("the status is:\n%s", report)
		}
		events := report.Neighbours[0]
		if events.Unit != "etcd-events.service" || events.ClusterID == report.ClusterID || events.FaultTolerance != 1 {
			t.Errorf("the neighbour's report is %+v", events)
		}
		wantText(t, report.String(), "etcd3-events")

		must(t, w.host("h2").Systemctl("stop", "etcd-events"))
		report = w.status()
		wantNote(t, report.Problems, code.NeighbourUnhealthy)
		if slices.ContainsFunc(report.Members, func(m etcd.MemberStatus) bool { return !m.Healthy }) {
			t.Errorf("the main cluster is blamed:\n%s", report)
		}
		// The main cluster's process on that host is not taken for the stopped member.
		if row := w.aimedAt("etcd-events").status().Members[1]; row.Healthy || row.Runtime != etcd.Systemd {
			t.Errorf("the stopped member's row is %+v", row)
		}
	})
}

func TestAUnitsNameIsChecked(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 1)
		for _, unit := range []string{"../etcd", "-x", "a b", ".service"} {
			if _, err := etcd.Status(t.Context(), w.hosts, w.aimedAt(unit).spec); err == nil {
				t.Errorf("the unit %q is accepted", unit)
			}
		}
	})
}

// An installer has put 3.5 over both clusters' 3.6 data.
func TestAWrongSharedBinaryIsRepairedOnce(t *testing.T) {
	for name, restarted := range map[string][]string{"both down": {"etcd", "etcd-events"}, "one down": {"etcd"}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := withEvents(t)
				w.spec.Version = v36
				w.apply(w.plan())
				for _, h := range w.hosts.All() {
					h.WriteFile("/usr/local/bin/etcd", etcdtest.Release{Version: v35}.Program("etcd"), 0o755)
					for _, unit := range restarted {
						must(t, h.Systemctl("restart", unit))
					}
				}
				w.apply(w.plan())
				w.sim.Forgive()
				w.wantBothOn(v36)
				w.wantNothingToDo()
				w.aimedAt("etcd-events").wantNothingToDo()
			})
		})
	}
}

// A member is down in a restart whose neighbour has come through, and asks for the old version.
func TestARollbackNeverTakesTheBinaryFromANeighbour(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := withEvents(t)
		w.spec.Version = v36
		w.spec.Limit = []string{"h2"}
		w.apply(w.plan())
		id := w.aimedAt("etcd-events").status().Members[1].ID
		h := w.host("h2")
		must(t, h.Systemctl("stop", "etcd-events"))
		h.WriteFile("/usr/local/bin/.keelson-previous.etcd-events/etcd", etcdtest.Release{Version: v35}.Program("etcd"), 0o755)
		h.WriteFile("/var/lib/keelson/etcd-job.etcd-events.json", fmt.Appendf(nil, `{"format":1,"job":"restart","member":"%s","from":"%s"}`, id, v35), 0o600)

		events := w.aimedAt("etcd-events")
		events.spec.Version = v35
		events.spec.Downgrade = true
		w.sparing("etcd.service", func() { w.fails(events.plan(), "etcd.service") })
	})
}
