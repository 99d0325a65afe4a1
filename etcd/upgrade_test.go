package etcd_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func isRestart(c transporttest.Call) bool {
	return c.Op == "run" && c.Args[0] == "systemctl" && c.Args[1] == "restart"
}

// restarted lists the hosts on which etcd was restarted, in order.
func (w *world) restarted() string {
	var hosts []string
	for _, c := range w.hosts.Calls() {
		if isRestart(c) {
			hosts = append(hosts, c.Host)
		}
	}
	return strings.Join(hosts, " ")
}

// killAt applies a plan with a controller that dies at the first call that matches,
// before that call acts.
func (w *world) killAt(plan *keelson.Plan, match func(transporttest.Call) bool) {
	w.t.Helper()
	ctx, cancel := context.WithCancel(w.t.Context())
	defer cancel()
	var dead atomic.Bool
	w.hosts.Intercept(func(call transporttest.Call, act func() error) error {
		if match(call) || dead.Load() {
			dead.Store(true)
			cancel()
			return transporttest.ErrInjected
		}
		return act()
	})
	defer w.hosts.Intercept(nil)
	if _, err := plan.Apply(ctx, keelson.ApplyOptions{}); err == nil || !dead.Load() {
		w.t.Fatalf("the run was not killed, and ended with %v", err)
	}
}

// after runs do once, right after the first call that matches.
func (w *world) after(match func(transporttest.Call) bool, do func()) {
	var once sync.Once
	w.hosts.Intercept(func(call transporttest.Call, act func() error) error {
		err := act()
		if match(call) {
			once.Do(do)
		}
		return err
	})
}

func TestUpgradeTakesTheLeaderLast(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 5, v36)
		must(t, w.sim.SetLeader("h2"))
		w.spec.Version = v37
		plan := w.plan()
		if slices.ContainsFunc(plan.Steps, func(s keelson.Step) bool { return s.Pause }) {
			t.Errorf("five members need no pause:\n%s", plan)
		}
		w.hosts.ResetCalls()
		w.apply(plan)
		if got := w.restarted(); got != "h1 h3 h4 h5 h2" {
			t.Errorf("restarted %s", got)
		}
		w.wantSettled(5, v37)
		if c := w.sim.Cluster(); c.Version != "3.7" {
			t.Errorf("the cluster version is %s", c.Version)
		}

		step := plan.Steps[slices.IndexFunc(plan.Steps, func(s keelson.Step) bool { return strings.Contains(s.Action, "snapshot") })]
		_, err := etcd.VerifySnapshot(t.Context(), step.Details[0])
		must(t, err)
	})
}

func TestUpgradeFollowsALeaderThatMoves(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		must(t, w.sim.SetLeader("h3"))
		w.spec.Version = v37
		plan := w.plan()
		must(t, w.sim.SetLeader("h1"))
		w.hosts.ResetCalls()
		w.apply(plan)
		if got := w.restarted(); got != "h2 h3 h1" {
			t.Errorf("restarted %s", got)
		}
		w.wantSettled(3, v37)
	})
}

func TestSmallClustersAnnounceAPause(t *testing.T) {
	for _, n := range []int{1, 2} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, n, v36)
				w.spec.Version = v37
				plan := w.plan()
				if got := strings.Count(plan.String(), "the cluster will pause"); got != n {
					t.Errorf("%d pauses in:\n%s", got, plan)
				}
				w.apply(plan)
				w.sim.Forgive()
				w.wantSettled(n, v37)
			})
		})
	}
}

func TestMultiHopTranslatesSettings(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 3)
		w.spec.Version = v34
		w.spec.Settings = map[string]string{"enable-v2": "true", "logger": "capnslog", "experimental-compaction-batch-limit": "7", "of-the-future": "x"}
		w.apply(w.plan())
		must(t, w.sim.Put("kept", "safe"))

		w.spec.Version, w.spec.MultiHop, w.spec.Settings = v37, true, map[string]string{"feature-gates": "StopGRPCServiceOnDefrag=true"}
		plan := w.plan()
		wantText(t, plan.String(), "from 3.4.23 to 3.5.36", "from 3.5.36 to 3.6.17", "from 3.6.17 to 3.7.4",
			"drop ETCD_ENABLE_V2=true", "becomes ETCD_LOGGER=zap", "becomes ETCD_COMPACTION_BATCH_LIMIT=7")
		w.apply(plan)
		w.wantSettled(3, v37)
		env := fmt.Sprint(w.env("h2"))
		wantText(t, env, "ETCD_OF_THE_FUTURE:x", "ETCD_COMPACTION_BATCH_LIMIT:7", "ETCD_FEATURE_GATES:StopGRPCServiceOnDefrag=true")
		if strings.Contains(env, "V2") || strings.Contains(env, "EXPERIMENTAL") {
			t.Errorf("the settings are %s", env)
		}

		w.spec.Version, w.spec.Downgrade = v35, true
		w.apply(w.plan())
		w.wantSettled(3, v35)
		wantText(t, fmt.Sprint(w.env("h2")), "ETCD_EXPERIMENTAL_COMPACTION_BATCH_LIMIT:7", "ETCD_EXPERIMENTAL_STOP_GRPC_SERVICE_ON_DEFRAG:true")
	})
}

func TestChangeRefusals(t *testing.T) {
	stop := func(w *world, host string) { must(w.t, w.host(host).Systemctl("stop", "etcd")) }
	for name, tc := range map[string]struct {
		from  string
		spoil func(w *world)
		want  []string
	}{
		"a skipped minor": {v35, func(w *world) { w.spec.Version = v37 }, []string{"skips a minor", "3.5.36 -> 3.6.17 -> 3.7.4"}},
		"a lower target":  {v37, func(*world) {}, []string{"h1: the target 3.6.17 is lower than the installed 3.7.4"}},
		"a patch below the floor": {v35, func(w *world) {
			etcdtest.Release{Version: "3.5.20"}.Pack(w.t, w.spec.Artifacts.Dir)
			old := w.spec
			w.spec.Version, w.spec.Downgrade, w.spec.Limit = "3.5.20", true, []string{"h2"}
			w.apply(w.plan())
			w.spec = old
		}, []string{"needs every member to run 3.5.32 or later"}},
		"authentication on 3.4": {v34, func(w *world) {
			w.spec.Version = v35
			must(w.t, w.sim.SetAuth("root"))
		}, []string{"while its authentication is on"}},
		"a user with no rights": {v35, func(w *world) { must(w.t, w.sim.SetAuth("keeper")) }, []string{"set User"}},
		"a stopped member":      {v35, func(w *world) { stop(w, "h2") }, []string{"h2: etcd is installed but not running (stopped)"}},
		"a crashed member": {v35, func(w *world) {
			w.editEnv("h2", map[string]string{"ETCD_QUOTA_BACKEND_BYTES": "lots"})
			_ = w.host("h2").Systemctl("restart", "etcd")
		}, []string{"h2: etcd is installed but not running (failed)", "its last log lines", `invalid value "lots"`}},
		"all stopped": {v35, func(w *world) {
			stop(w, "h1")
			stop(w, "h2")
			stop(w, "h3")
		}, []string{"h1: etcd is installed but not", "h2: etcd is installed but not", "h3: etcd is installed but not"}},
		"an unreachable member": {v35, func(w *world) { w.host("h1").SetDown(true) }, []string{"h1", "unreachable"}},
		"an isolated member":    {v35, func(w *world) { w.sim.SetIsolated("h3", true) }, []string{"h3: etcd runs but does not serve"}},
		"a wiped member":        {v35, func(w *world) { w.host("h1").Wipe() }, []string{"h1: it is listed as the member etcd1", "replace"}},
		"a member not listed":   {v35, func(w *world) { w.unlist("h3") }, []string{"the member etcd3", "cannot be brought to 3.6.17"}},
		"no space":              {v35, func(w *world) { must(w.t, w.sim.RaiseAlarm("h1", "NOSPACE")) }, []string{"NOSPACE"}},
		"corruption":            {v35, func(w *world) { must(w.t, w.sim.RaiseAlarm("h1", "CORRUPT")) }, []string{"CORRUPT"}},
		"a later archive is cut": {v35, func(w *world) {
			w.spec.Version, w.spec.MultiHop = v37, true
			must(w.t, os.Truncate(filepath.Join(w.spec.Artifacts.Dir, "etcd-v3.7.4-linux-amd64.tar.gz"), 100))
		}, []string{"etcd-v3.7.4", "checksum"}},
		"several hops under a limit": {v35, func(w *world) {
			w.spec.Version, w.spec.MultiHop, w.spec.Limit = v37, true, []string{"h1"}
		}, []string{"h2: it is outside the limit, and every member must reach 3.6.17"}},
		"a forgotten force-new-cluster": {v35, func(w *world) {
			w.editEnv("h2", map[string]string{"ETCD_FORCE_NEW_CLUSTER": "true"})
		}, []string{"h2: its settings hold ETCD_FORCE_NEW_CLUSTER"}},
		"an edited data folder": {v35, func(w *world) {
			w.editEnv("h2", map[string]string{"ETCD_DATA_DIR": "/mnt/etcd"})
		}, []string{"h2: it runs with ETCD_DATA_DIR=/var/lib/etcd", "lose sight of its data"}},
		"another log folder":  {v35, func(w *world) { w.spec.Settings = map[string]string{"wal-dir": "/wal"} }, []string{"ETCD_WAL_DIR cannot change"}},
		"an empty PKI folder": {v35, func(w *world) { w.spec.Certs.PKI = scratchDir(w.t) }, []string{"adopt"}},
		"a record from the future": {v35, func(w *world) {
			w.host("h2").WriteFile("/var/lib/keelson/etcd-job.json", []byte(`{"format":2,"job":[]}`), 0o600)
		}, []string{"h2", "format 2, which takes a later Keelson"}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, 3, tc.from)
				w.spec.Version = v36
				tc.spoil(w)
				w.refuses(w.plan, tc.want...)
			})
		})
	}
}

func TestV2DataStopsTheRunBeforeAnyHop(t *testing.T) {
	for _, from := range []string{v34, v35} {
		t.Run(from, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, 3, from)
				w.host("h2").Remove("/usr/local/bin/etcdutl") // as KubeKey 3 leaves it
				must(t, w.sim.SetV2Data(true))
				w.spec.Version, w.spec.MultiHop = v36, true
				w.unchangedBy(func() { noteWith(t, w.fails(w.plan()).Notes, code.V2Data) })
				must(t, w.sim.SetV2Data(false))
				w.apply(w.plan())
				w.wantSettled(3, v36)
			})
		})
	}
}

func TestACutUpgradeNeedsNoArchiveOfTheOldVersion(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v35)
		w.spec.Version, w.spec.Artifacts.Dir = v36, t.TempDir()
		etcdtest.Release{Version: v36}.Pack(t, w.spec.Artifacts.Dir)
		w.killAt(w.plan(), isRestart)
		if !slices.ContainsFunc(w.status().Warnings, func(n keelson.Note) bool { return strings.Contains(n.Text, "would restart as "+v36) }) {
			t.Fatal("no member was cut between its new files and its restart")
		}
		must(t, w.sim.SetV2Data(true))
		w.fails(w.plan(), "check that the v2 store holds no data: it holds some")
		must(t, w.sim.SetV2Data(false))
		w.apply(w.plan())
		w.wantSettled(3, v36)
	})
}

func TestRollback(t *testing.T) {
	for _, n := range []int{1, 3} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newWorld(t, n)
				w.spec.Version, w.spec.Settings = v34, map[string]string{"debug": "true"}
				w.apply(w.plan())
				must(t, w.sim.Put("kept", "safe"))
				contents := func() (sums []string) {
					for _, h := range w.hosts.All() {
						for name, f := range h.Files("/") {
							if f.Mode.IsRegular() && !strings.HasPrefix(name, "/var/lib/etcd") {
								sums = append(sums, h.Name()+name+" "+f.SHA256)
							}
						}
					}
					return slices.Sorted(slices.Values(sums))
				}
				before := contents()

				etcdtest.Release{Version: v35, Crashes: true}.Pack(t, w.spec.Artifacts.Dir)
				w.spec.Version = v35
				w.hosts.ResetCalls()
				w.fails(w.plan(), "did not come back", "it runs 3.4.23 with its previous settings again", "its last log lines")
				if hosts := slices.Compact(strings.Fields(w.restarted())); len(hosts) != 1 {
					t.Errorf("the run went on to restart %v", hosts)
				}
				if after := contents(); !slices.Equal(before, after) {
					t.Errorf("the files were\n%q\nand are\n%q", before, after)
				}
				if w.spec.Version = v34; n == 1 {
					w.sim.Forgive()
				}
				w.wantSettled(n, v34)
			})
		})
	}
}

func TestNoRollbackOnceTheClusterVersionHasRisen(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		must(t, w.sim.SetLeader("h3"))
		w.spec.Version = v37
		// The last member runs 3.7 for long enough to be counted, and then dies.
		w.after(func(c transporttest.Call) bool { return c.Host == "h3" && isRestart(c) }, func() {
			if err := w.host("h3").Systemctl("stop", "etcd"); err != nil {
				t.Error(err)
			}
		})
		w.fails(w.plan(), "h3", "not rolled back: the cluster version has risen to 3.7")
		w.apply(w.plan())
		w.wantSettled(3, v37)
	})
}

func TestRollStopsWhenAnotherMemberFails(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		must(t, w.sim.SetLeader("h3"))
		w.spec.Version = v37
		plan := w.plan()
		w.hosts.ResetCalls()
		// It fails as late as can be: when the next member's files are in place.
		w.after(func(c transporttest.Call) bool {
			return c.Host == "h2" && c.Op == "write" && slices.Contains(c.Args, "/usr/local/bin/etcd")
		},
			func() { w.sim.SetIsolated("h1", true) })
		w.fails(plan, "h1 is not healthy")
		if got := w.restarted(); got != "h1" {
			t.Errorf("restarted %s", got)
		}
		w.sim.SetIsolated("h1", false)
		w.apply(w.plan())
		w.wantSettled(3, v37)
	})
}

func TestRollStopsWhenTheMembersChange(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 5, v36)
		must(t, w.sim.SetLeader("h4"))
		w.spec.Version = v37
		plan := w.plan()
		w.hosts.ResetCalls()
		var removed error
		w.after(func(c transporttest.Call) bool {
			return c.Host == "h2" && c.Op == "write" && slices.Contains(c.Args, "/usr/local/bin/etcd")
		}, func() { removed = w.removeBehindOurBack("h5") })
		w.fails(plan, "which this run did not cause")
		must(t, removed)
		if got := w.restarted(); got != "h1" {
			t.Errorf("restarted %s", got)
		}
	})
}

func TestAProgramOnDiskStillNeedsItsRestart(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		for _, h := range w.hosts.All() {
			h.WriteFile("/usr/local/bin/etcd", etcdtest.Release{Version: v37}.Program("etcd"), 0o755)
		}
		w.spec.Version = ""
		plan := w.plan()
		noteWith(t, plan.Warnings, code.BinaryDiffers)
		if !plan.Empty() {
			t.Errorf("an upgrade that nobody asked for:\n%s", plan)
		}
		w.spec.Settings = map[string]string{"snapshot-count": "9"}
		w.blockedFor(code.BinaryDiffers, w.plan)

		w.spec.Version = v37
		w.apply(w.plan())
		w.wantSettled(3, v37)

		w.host("h1").WriteFile("/usr/local/bin/etcd", []byte("cut short"), 0o755)
		plan = w.plan()
		wantText(t, plan.String(), "h1: restart etcd (the binary on disk is broken, not 3.7.4)")
		w.apply(plan)
		w.wantSettled(3, v37)
	})
}

func TestSettingsRoll(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		must(t, w.sim.SetLeader("h1"))
		w.spec.Version = ""
		roll := func(order string, texts ...string) {
			t.Helper()
			plan := w.plan()
			wantText(t, plan.String(), texts...)
			w.hosts.ResetCalls()
			w.apply(plan)
			if got := w.restarted(); got != order {
				t.Errorf("restarted %q, want %q", got, order)
			}
			w.wantSettled(3, v36)
			must(t, w.sim.SetLeader("h1"))
		}
		w.spec.Settings = map[string]string{"snapshot-count": "9", "experimental-initial-corrupt-check": "true"}
		roll("h2 h3 h1", "set ETCD_SNAPSHOT_COUNT=9")
		w.spec.Settings = map[string]string{"snapshot-count": ""}
		roll("h2 h3 h1", "drop ETCD_SNAPSHOT_COUNT=9")
		w.spec.Settings = nil
		w.editEnv("h3", map[string]string{"ETCD_LOG_LEVEL": "warn"})
		roll("h3", "older settings than /etc/etcd.env", "set ETCD_LOG_LEVEL=warn")

		// A full database is what a larger quota is for.
		must(t, w.sim.RaiseAlarm("h1", "NOSPACE"))
		w.spec.Settings, w.spec.Limit = map[string]string{"quota-backend-bytes": "4294967296"}, []string{"h2"}
		roll("h2")

		// What goes back is what ran, not what an operator left in the file.
		w.spec.Settings, w.spec.Limit = nil, nil
		w.editEnv("h2", map[string]string{"ETCD_QUOTA_BACKEND_BYTES": "lots"})
		w.fails(w.plan(), "h2", "previous settings again", `invalid value "lots"`)
		if got := w.env("h2")["ETCD_QUOTA_BACKEND_BYTES"]; got != "4294967296" {
			t.Errorf("the quota is %q", got)
		}
		w.wantSettled(3, v36)
	})
}

func TestGoingBackFromAPartialChange(t *testing.T) {
	for _, tc := range []struct{ from, to, step string }{{v34, v35, "downgrade etcd"}, {v36, v37, "downgrade etcd"}, {v37, v36, "cancel the downgrade"}} {
		t.Run(tc.from+" to "+tc.to, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, 3, tc.from)
				w.spec.Version, w.spec.Downgrade, w.spec.Limit = tc.to, true, []string{"h2"}
				w.apply(w.plan())
				if plan := w.plan(); !plan.Empty() {
					t.Errorf("a further plan within the limit:\n%s", plan)
				}
				w.spec.Version, w.spec.Limit = "", nil
				wantText(t, w.plan().String(), "nothing to do", "the members run different versions")

				w.spec.Version = tc.from
				plan := w.plan()
				wantText(t, plan.String(), tc.step)
				w.apply(plan)
				w.wantSettled(3, tc.from)
				if c := w.sim.Cluster(); c.Downgrading || !strings.HasPrefix(tc.from, c.Version) {
					t.Errorf("the cluster is %+v", c)
				}
			})
		})
	}
}

func TestACutRollbackIsFinished(t *testing.T) {
	for _, n := range []int{1, 3} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, n, v36)
				etcdtest.Release{Version: v37, Crashes: true}.Pack(t, w.spec.Artifacts.Dir)
				w.spec.Version = v37
				w.killAt(w.plan(), func(c transporttest.Call) bool { return c.Op == "run" && c.Args[0] == "journalctl" })
				w.fails(w.plan(), "it runs 3.6.17 with its previous settings again")

				// Whoever has seen that crash may ask for the old version instead.
				w.killAt(w.plan(), func(c transporttest.Call) bool { return c.Op == "run" && c.Args[0] == "journalctl" })
				w.spec.Version = v36
				plan := w.plan()
				wantText(t, plan.String(), "put back etcd 3.6.17")
				w.apply(plan)
				if n == 1 {
					w.sim.Forgive()
				}
				w.wantSettled(n, v36)
			})
		})
	}
}

func TestASecondControllerIsToldWhoHoldsTheLock(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		w.spec.Version = v37
		first, second := w.plan(), w.plan()
		var rival error
		var tried atomic.Bool
		w.hosts.Intercept(func(call transporttest.Call, act func() error) error {
			if isRestart(call) && !tried.Swap(true) {
				_, rival = second.Apply(t.Context(), keelson.ApplyOptions{})
			}
			return act()
		})
		w.apply(first)
		if locked, ok := errors.AsType[*keelson.LockedError](rival); !ok || !strings.Contains(locked.Holder, "etcd apply") {
			t.Errorf("the second controller got %v", rival)
		}
		w.wantSettled(3, v37)
	})
}

func TestAStalePlanChangesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v35)
		w.spec.Settings = map[string]string{"snapshot-count": "9"}
		stale := w.plan()
		w.spec.Version, w.spec.Settings = v36, nil
		w.apply(w.plan())
		w.unchangedBy(func() {
			if _, err := stale.Apply(t.Context(), keelson.ApplyOptions{}); !errors.Is(err, transport.ErrStale) {
				t.Errorf("got %v", err)
			}
		})
	})
}

func TestAMemberThatAdvertisesAnothersURLIsRolledBack(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		must(t, w.sim.SetLeader("h1"))
		w.spec.Settings = map[string]string{"advertise-client-urls": "https://10.0.0.1:2379"}
		w.fails(w.plan(), "h2", "answers at its client URL https://10.0.0.1:2379", "previous settings again")
		w.spec.Settings = nil
		w.wantSettled(3, v36)
	})
}

func TestSettingsWithNoEffectArePointedOut(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 1)
		w.spec.Version = v36
		for range 2 { // for a new member, then for one that runs
			w.spec.Settings = map[string]string{"quota-backend-byte": "1", "enable-v2": "true", "snapshot-count": "9", "experimental-memory-mlock": "false", "typo": ""}
			plan := w.plan()
			wantText(t, plan.String(), "ETCD_QUOTA_BACKEND_BYTE is not a setting", "etcd 3.6 has no use for ETCD_ENABLE_V2=true")
			if len(plan.Warnings) != 2 {
				t.Errorf("the warnings are %v", plan.Warnings)
			}
			w.apply(plan)
		}
	})
}
