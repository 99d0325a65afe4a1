package etcd_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport/transporttest"
)

func (w *world) planRestore(opts etcd.RestoreOptions) *keelson.Plan {
	w.t.Helper()
	return w.planned(etcd.PlanRestore(w.t.Context(), w.hosts, w.spec, opts))
}

func (w *world) refusesRestore(opts etcd.RestoreOptions, texts ...string) {
	w.t.Helper()
	w.refuses(func() *keelson.Plan { return w.planRestore(opts) }, texts...)
}

// newBackedUp returns a cluster that took one more write after its snapshot.
func newBackedUp(t testing.TB, n int, version string) (*world, etcd.RestoreOptions) {
	w := newCluster(t, n, version)
	opts := etcd.RestoreOptions{File: w.snapshot().Path}
	must(t, w.sim.Put("after", "the snapshot"))
	w.spec.Version = ""
	return w, opts
}

// restore applies a restore, and requires a new cluster far ahead in revision,
// with the snapshot's data, on members given as "host=name".
func (w *world) restore(opts etcd.RestoreOptions, members string) *keelson.Result {
	w.t.Helper()
	before := w.sim.Cluster()
	result := w.apply(w.planRestore(opts))
	after := w.sim.Cluster()
	if after.ID == before.ID || after.Revision < before.Revision+999_999_000 {
		w.t.Errorf("cluster %x at revision %d became %x at %d", before.ID, before.Revision, after.ID, after.Revision)
	}
	if diff := cmp.Diff(map[string]string{"kept": "safe"}, after.Data); diff != "" {
		w.t.Errorf("the data differs from the snapshot's:\n%s", diff)
	}
	var got []string
	for _, m := range after.Members {
		got = append(got, m.Host+"="+m.Name)
	}
	if slices.Sort(got); strings.Join(got, " ") != members {
		w.t.Errorf("the members are %q, want %q", got, members)
	}
	w.sim.Forgive()
	return result
}

// database returns the hash of the database that a host's etcd would open.
func (w *world) database(host string) string {
	return w.host(host).Stat("/var/lib/etcd/member/snap/db").SHA256
}

// holds reports whether a file with that hash is anywhere in a host's data folder.
func (w *world) holds(host, hash string) bool {
	for _, f := range w.host(host).Files("/var/lib/etcd") {
		if f.SHA256 == hash && strings.HasSuffix(f.Path, "/db") {
			return true
		}
	}
	return false
}

// retire takes the etcd role from hosts, which stay in the inventory.
func (w *world) retire(names ...string) {
	for i, h := range w.spec.Inventory.Hosts {
		if slices.Contains(names, h.Name) {
			w.spec.Inventory.Hosts[i].Roles = nil
		}
	}
}

func TestRestoreOverAHealthyCluster(t *testing.T) {
	for _, version := range []string{v34, v35, v36, v37} {
		t.Run(version, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w, opts := newBackedUp(t, 3, version)
				w.spec.Artifacts.Dir = t.TempDir() // The hosts' own tools do.
				w.editEnv("h2", map[string]string{"ETCD_OF_A_FORK": "1", "ETCD_FORCE_NEW_CLUSTER": "true"})
				old := w.database("h2")
				w.unchangedBy(func() {
					wantText(t, w.planRestore(opts).String(), "the cluster will pause", "at revision 3; all that it took after the snapshot's revision 2 will be lost",
						"/var/lib/etcd/member moves to", "drop ETCD_FORCE_NEW_CLUSTER")
				})
				result := w.restore(opts, "h1=etcd1 h2=etcd2 h3=etcd3")
				wantText(t, result.String(), "restart every kube-apiserver", "the kubelets", "h2: the old data is in /var/lib/etcd/member.aside-", "https://10.0.0.3:2379")
				if !w.holds("h2", old) || w.env("h2")["ETCD_OF_A_FORK"] != "1" || !w.host("h2").Unit("etcd.service").Enabled {
					t.Errorf("old data kept: %v; settings: %v", w.holds("h2", old), w.env("h2"))
				}
				w.wantSettled(3, version)
			})
		})
	}
}

func TestRestoreAfterLosingTwoOfThree(t *testing.T) {
	t.Run("wiped hosts are rebuilt under their old names", func(t *testing.T) {
		inBubble(t, func(t *testing.T) {
			w, opts := newBackedUp(t, 3, v36)
			w.editEnv("h3", map[string]string{"ETCD_SNAPSHOT_COUNT": "7"})
			w.host("h1").Wipe()
			w.host("h2").Wipe()
			slices.Reverse(w.spec.Inventory.Hosts)
			wantText(t, w.planRestore(opts).String(), "a member holds revision 3")
			w.restore(opts, "h1=etcd1 h2=etcd2 h3=etcd3")
			if got := w.env("h1")["ETCD_SNAPSHOT_COUNT"]; got != "7" {
				t.Errorf("a rebuilt member did not inherit a setting: %q", got)
			}
			w.wantSettled(3, v36)
		})
	})
	t.Run("unreachable hosts must be named as gone", func(t *testing.T) {
		inBubble(t, func(t *testing.T) {
			w, opts := newBackedUp(t, 3, v36)
			w.host("h1").SetDown(true)
			w.host("h2").SetDown(true)
			w.refusesNaming(func() *keelson.Plan { return w.planRestore(opts) }, code.OldMemberNotStopped, "h1", "h2")
			opts.Gone = []string{"h1", "h"}
			wantText(t, w.planRestore(opts).String(), `"h" is named as gone, but no host or member is known`)
			w.refusesRestore(opts, "h2: unreachable")
			opts.Gone = []string{"h1", "etcd2"}
			w.restore(opts, "h3=etcd3")

			restored := w.sim.Cluster().ID
			w.host("h1").SetDown(false)
			if c := w.sim.Cluster(); c.ID != restored || len(c.Members) != 1 || w.host("h1").Unit("etcd.service").Active == "active" {
				t.Errorf("a stale member came back into %+v", c)
			}
		})
	})
}

func TestRestoreOntoNewHosts(t *testing.T) {
	t.Run("with the old ones stopped for good", func(t *testing.T) {
		inBubble(t, func(t *testing.T) {
			w, opts := newBackedUp(t, 3, v36)
			w.grow(2)
			w.retire("h1")
			w.unlist("h2")
			w.blockedFor(code.OldMemberNotStopped, func() *keelson.Plan { return w.planRestore(opts) })
			w.refusesRestore(opts, "etcd2")
			w.host("h2").SetDown(true)
			opts.Gone = []string{"https://10.0.0.2:2380"}
			old := w.database("h1")
			w.restore(opts, "h3=etcd3 h4=etcd2 h5=etcd1")
			if unit := w.host("h1").Unit("etcd.service"); unit.Main != nil || unit.Enabled || w.database("h1") != "" || !w.holds("h1", old) {
				t.Errorf("the retired host has the unit %+v and the files %v", unit, w.host("h1").Files("/var/lib/etcd"))
			}
			w.wantSettled(3, v36)
		})
	})
	t.Run("with the old ones found through the snapshot", func(t *testing.T) {
		inBubble(t, func(t *testing.T) {
			w, opts := newBackedUp(t, 3, v36)
			w.grow(1)
			w.retire("h1", "h2", "h3")
			w.restore(opts, "h4=etcd1")
			for _, host := range []string{"h1", "h2", "h3"} {
				if w.host(host).Unit("etcd.service").Main != nil {
					t.Errorf("the old member on %s runs on", host)
				}
			}
		})
	})
	t.Run("with the old ones found through the settings", func(t *testing.T) {
		inBubble(t, func(t *testing.T) {
			w, opts := newBackedUp(t, 3, v36)
			w.unlist("h2")
			w.unlist("h3")
			must(t, w.host("h1").Systemctl("stop", "etcd.service"))
			opts.Gone = []string{"etcd3"}
			w.refusesRestore(opts, "the hosts' settings name etcd2 at https://10.0.0.2:2380")
			opts.Gone = []string{"etcd2", "etcd3"}
			w.restore(opts, "h1=etcd1")
		})
	})
	t.Run("with nothing but the snapshot", func(t *testing.T) {
		inBubble(t, func(t *testing.T) {
			_, opts := newBackedUp(t, 3, v35)
			w := newWorld(t, 1)
			wantText(t, w.planRestore(opts).String(), "make a CA", "are not stopped: https://10.0.0.2:2380, https://10.0.0.3:2380")
			w.restore(opts, "h1=etcd1")
			w.wantSettled(1, v35)
		})
	})
	t.Run("not beside an old cluster that still takes writes", func(t *testing.T) {
		inBubble(t, func(t *testing.T) {
			w, opts := newBackedUp(t, 3, v36)
			w.unlist("h1")
			w.unlist("h2")
			opts.Gone = []string{"etcd1", "etcd2"}
			w.refusesRestore(opts, "are named as gone, but still answer")
		})
	})
}

func TestRestoreAndVersions(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, old := newBackedUp(t, 1, v35)
		w.editEnv("h1", map[string]string{"ETCD_ENABLE_V2": "true"})
		w.spec.Version = v36
		wantText(t, w.planRestore(old).String(), "etcd 3.6.17 takes the place of 3.5.36", "drop ETCD_ENABLE_V2")
		w.restore(old, "h1=etcd1")
		w.wantSettled(1, v36)

		w.spec.Version = v37
		w.apply(w.plan())
		newer := etcd.RestoreOptions{File: w.snapshot().Path}
		w.spec.Version = ""
		w.refusesRestore(old, "from etcd 3.5, whose data etcd 3.7.4 cannot take", "such as 3.5.36")
		w.spec.Version = v35
		w.refusesRestore(newer, "from etcd 3.7, whose data etcd 3.5.36 cannot take")
		w.restore(old, "h1=etcd1")
		w.wantSettled(1, v35)
	})
}

func TestTheWayBackFrom35IsARestoreInPlace(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, opts := newBackedUp(t, 3, v34)
		w.spec.Version = v35
		w.apply(w.plan())
		w.spec.Version, w.spec.Downgrade = v34, true
		w.refuses(w.plan, "restore a snapshot taken under 3.4 with that version")
		w.restore(opts, "h1=etcd1 h2=etcd2 h3=etcd3")
		w.wantSettled(3, v34)
	})
}

func TestRestoreChecksItsToolsBeforeAnythingStops(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, opts := newBackedUp(t, 3, v36)
		archives := w.spec.Artifacts.Dir
		w.host("h2").WriteFile("/usr/local/bin/etcdutl", etcdtest.Release{Version: v35}.Program("etcdutl"), 0o755)
		w.spec.Artifacts.Dir = t.TempDir()
		w.refusesRestore(opts, "holds no etcd-v3.6.17-linux-amd64.tar.gz")

		w.spec.Artifacts.Dir = archives
		w.hosts.Intercept(transporttest.FailBefore(func(c transporttest.Call) bool { return c.Host == "h3" && slices.Contains(c.Args, "restore") }))
		w.unchangedBy(func() { w.fails(w.planRestore(opts), "h3: restore into a scratch directory") })
		w.hosts.Intercept(nil)

		plan := w.planRestore(opts)
		whole, err := os.ReadFile(opts.File)
		must(t, err)
		must(t, os.WriteFile(opts.File, make([]byte, len(whole)), 0o600))
		w.unchangedBy(func() { w.fails(plan, "restore into a scratch directory") })

		must(t, os.WriteFile(opts.File, whole, 0o600))
		w.restore(opts, "h1=etcd1 h2=etcd2 h3=etcd3")
	})
}

func TestRestoreRefusals(t *testing.T) {
	tests := map[string]func(*world, *etcd.RestoreOptions){
		"h1: it is outside the limit":      func(w *world, _ *etcd.RestoreOptions) { w.spec.Limit = []string{"h2", "h3"} },
		"every etcd host is named as gone": func(_ *world, o *etcd.RestoreOptions) { o.Gone = []string{"h1", "h2", "h3"} },
		"two different clusters": func(w *world, _ *etcd.RestoreOptions) {
			must(w.t, w.host("h3").Systemctl("stop", "etcd.service"))
			w.host("h3").Remove("/var/lib/etcd/member")
			w.editEnv("h3", map[string]string{"ETCD_INITIAL_CLUSTER": "etcd3=https://10.0.0.3:2380", "ETCD_INITIAL_CLUSTER_STATE": "new"})
			must(w.t, w.host("h3").Systemctl("start", "etcd.service"))
		},
		`h2: its member name "etcd1" is another member's`: func(w *world, _ *etcd.RestoreOptions) { w.editEnv("h2", map[string]string{"ETCD_NAME": "etcd1"}) },
		"lose sight of its data":                          func(w *world, _ *etcd.RestoreOptions) { w.editEnv("h2", map[string]string{"ETCD_DATA_DIR": "/other"}) },
		"h2: a port that etcd needs is in use": func(w *world, _ *etcd.RestoreOptions) {
			must(w.t, w.host("h2").Systemctl("stop", "etcd.service"))
			_, err := w.host("h2").Listen(":2380")
			must(w.t, err)
		},
		`does not give the user "root" the role root; set User to one that has it: admin`: func(w *world, o *etcd.RestoreOptions) {
			must(w.t, w.sim.SetAuth("admin"))
			w.spec.User = "admin"
			o.File, w.spec.User = w.snapshot().Path, ""
		},
	}
	for says, arrange := range tests {
		t.Run(says, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w, opts := newBackedUp(t, 3, v36)
				arrange(w, &opts)
				w.refusesRestore(opts, says)
			})
		})
	}
}

func TestRestoreKeepsAUnitsUserFlagsAndLogFolder(t *testing.T) {
	for _, log := range []string{"/fast/wal", "/var/lib/etcd/member/log"} {
		t.Run(log, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w, opts := newBackedUp(t, 1, v36)
				h := w.host("h1")
				must(t, h.Systemctl("stop", "etcd.service"))
				w.editEnv("h1", map[string]string{"ETCD_WAL_DIR": log, "ETCD_NAME": ""})
				h.WriteFile(log+"/old.wal", []byte("old"), 0o600)
				h.WriteFile("/etc/systemd/system/etcd.service.d/own.conf", []byte("[Service]\nUser=etcd\nExecStart=\nExecStart=/usr/local/bin/etcd --name=mine\n"), 0o644)
				must(t, h.Systemctl("daemon-reload"))
				opts.RevisionBump = 2_000_000_000
				w.restore(opts, "h1=mine")
				if h.Stat(log).Owner != "etcd" || h.Stat("/var/lib/etcd/member/snap").Owner != "etcd" || h.Stat(log+"/old.wal").Exists {
					t.Errorf("the log is %+v", h.Files(log))
				}
				for name := range h.Files("/") {
					if strings.Contains(name, ".keelson-") {
						t.Errorf("%s was left", name)
					}
				}
			})
		})
	}
}

func TestRestoreDropsTheAlarmsOfItsSnapshot(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		must(t, w.sim.RaiseAlarm("h2", "CORRUPT"))
		snapshot := w.snapshot()
		w.restore(etcd.RestoreOptions{File: snapshot.Path}, "h1=etcd1 h2=etcd2 h3=etcd3")
		must(t, w.sim.Put("writes", "work"))
		if now, err := etcd.VerifySnapshot(t.Context(), snapshot.Path); err != nil || now.SHA256 != snapshot.SHA256 || len(now.Alarms) != 1 {
			t.Errorf("the file is now %+v, %v", now, err)
		}
	})
}

func TestRestoreWarnsOfASnapshotThatFillsTheQuota(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, opts := newBackedUp(t, 3, v36)
		w.host("h3").Wipe()
		for quota, want := range map[string]int{"1024": 3, "1000000": 0, "-1": 0, "": 0} {
			w.spec.Settings = map[string]string{"quota-backend-bytes": quota}
			plan := w.planRestore(opts)
			if got := strings.Count(plan.String(), "will raise the alarm NOSPACE"); got != want || len(plan.Blockers) > 0 {
				t.Errorf("with the quota %q, %d hosts are warned of, want %d:\n%s", quota, got, want, plan)
			}
		}
	})
}

func TestRepeatingARestore(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, opts := newBackedUp(t, 1, v36)
		w.restore(opts, "h1=etcd1")
		w.unchangedBy(func() {
			plan := w.planRestore(opts)
			wantText(t, plan.String(), "nothing to do", "nothing was written since")
			w.apply(plan)
		})
		must(t, w.sim.Put("after", "the restore"))
		note := w.blockedFor(code.RestoredRecently, func() *keelson.Plan { return w.planRestore(opts) })
		wantText(t, note.Text, "in 1 revision,")
		opts.Again = true
		w.restore(opts, "h1=etcd1")

		opts.Again = false
		time.Sleep(2 * time.Hour)
		w.restore(opts, "h1=etcd1")

		// With no member to ask, the record keeps the revision from going back.
		must(t, w.host("h1").Systemctl("stop", "etcd.service"))
		w.restore(opts, "h1=etcd1")
	})
}

func TestACutRestoreKeepsWhatItsClusterHasTaken(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, opts := newBackedUp(t, 3, v36)
		opts.Again = true
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := w.planRestore(opts).Apply(ctx, keelson.ApplyOptions{OnEvent: func(e keelson.Event) {
			if e.Action == "check the new cluster" {
				cancel()
			}
		}})
		wantText(t, fmt.Sprint(err), "the restore is not finished")
		must(t, w.sim.Put("taken", "by the new cluster"))
		must(t, w.host("h3").Systemctl("stop", "etcd.service"))
		w.blockedFor(code.JobInterrupted, w.plan)
		noteWith(t, w.status().Problems, code.JobInterrupted)

		w.apply(w.planRestore(opts))
		if data := w.sim.Cluster().Data; data["taken"] == "" || data["after"] != "" {
			t.Errorf("the data is %v", data)
		}
		w.sim.Forgive()
		w.wantSettled(3, v36)
	})
}

func TestARestoreThatCannotStartSaysWhyAndCanBeRedone(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, opts := newBackedUp(t, 3, v36)
		old := w.database("h1")
		etcdtest.Release{Version: "3.6.18", Crashes: true}.Pack(t, w.spec.Artifacts.Dir)
		w.spec.Version = "3.6.18"
		w.fails(w.planRestore(opts), "crashes at start", "no data was deleted")
		w.spec.Version = v36
		if w.restore(opts, "h1=etcd1 h2=etcd2 h3=etcd3"); !w.holds("h1", old) {
			t.Error("the old data is gone")
		}
	})
}

func TestOldMembersThatComeBackDoNotOutvoteARestore(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, opts := newBackedUp(t, 3, v36)
		opts.Gone = []string{"h1", "h2"}
		for _, h := range opts.Gone {
			w.host(h).SetDown(true)
		}
		w.restore(opts, "h3=etcd3")
		for _, h := range opts.Gone {
			w.host(h).SetDown(false)
		}
		w.refuses(w.replace("h3"), "h1: the hosts belong to two different clusters", "an old member that a restore left behind")
		wantText(t, w.status().String(), "h1: its etcd belongs to another cluster", "stop etcd on it and replace it")
		if got := w.snapshot().Revision; got < 1e9 {
			t.Errorf("the snapshot is of the old cluster, at revision %d", got)
		}

		for _, h := range opts.Gone {
			must(t, w.host(h).Systemctl("stop", "etcd"))
		}
		for _, h := range opts.Gone {
			w.apply(w.replace(h)())
		}
		if r := w.status(); !r.OK() || r.FaultTolerance != 1 || r.Members[0].Revision < 1e9 {
			t.Errorf("the report is %+v", r)
		}
	})
}

func TestRestoreASnapshotWithNoWrites(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 1)
		w.spec.Version = v36
		w.apply(w.plan())
		w.apply(w.planRestore(etcd.RestoreOptions{File: w.snapshot().Path}))
		if got := w.sim.Cluster().Revision; got != 1_000_000_001 {
			t.Errorf("the revision is %d", got)
		}
	})
}

func TestARestoreMayTakeLongWhileItWrites(t *testing.T) {
	for _, writes := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			w, opts := newBackedUp(t, 1, v36)
			w.spec.Timeouts.Start = 5 * time.Minute
			w.hosts.Intercept(func(c transporttest.Call, act func() error) error {
				if c.Op != "run" || !slices.Contains(c.Args, "restore") {
					return act()
				}
				growing := path.Join(path.Dir(c.Args[3]), "growing")
				for minute := range int64(20) {
					time.Sleep(time.Minute)
					if writes {
						must(t, w.host(c.Host).Allocate(growing, minute<<20))
					}
				}
				return act()
			})
			_, err := w.planRestore(opts).Apply(t.Context(), keelson.ApplyOptions{})
			if writes && err != nil || !writes && !errors.Is(err, job.ErrTimeout) {
				t.Errorf("with writes=%v, a tool that takes 20 minutes gave %v", writes, err)
			}
		})
	}
}
