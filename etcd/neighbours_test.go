package etcd_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

const (
	eventsEnvFile  = "/etc/etcd-events.env"
	eventsUnitFile = "/etc/systemd/system/etcd-events.service"
)

// eventsEnv returns the environment file of the nth member of Kubespray's events cluster.
func eventsEnv(hosts []inventory.Host, n int) string {
	in := installers()[0]
	in.member = func(_ string, n int) string { return fmt.Sprintf("etcd%d-events", n) }
	layout, _ := certs.LayoutNamed("kubespray")
	return strings.NewReplacer(":2379", ":2383", ":2380", ":2382", "/srv/etcd", "/var/lib/etcd-events", "k8s_etcd", "k8s_events_etcd").Replace(in.env(layout, hosts, n))
}

func eventsUnit() string { return strings.ReplaceAll(foreignUnit, "/etc/etcd.env", eventsEnvFile) }

// eventsSpec aims a spec at the events cluster through the layout alone.
func eventsSpec(spec etcd.Spec) etcd.Spec {
	spec.Certs.Layout, _ = certs.LayoutNamed("kubespray")
	spec.Certs.Layout.Unit = "etcd-events.service"
	spec.Certs.Layout.EnvFile = eventsEnvFile
	spec.ClientPort = 2383
	spec.PeerPort = 2382
	return spec
}

// withEvents returns three hosts that run Kubespray's two clusters on 3.5.
func withEvents(t *testing.T) *world {
	return leftBy(t, installers()[0], foreignUnit).addEvents()
}

func (w *world) addEvents() *world {
	for i, h := range w.hosts.All() {
		h.WriteFile("/usr/local/bin/etcdutl", etcdtest.Release{Version: v35}.Program("etcdutl"), 0o755)
		h.WriteFile(eventsEnvFile, []byte(eventsEnv(w.spec.Inventory.Hosts, i)), 0o640)
		h.WriteFile(eventsUnitFile, []byte(eventsUnit()), 0o644)
		must(w.t, h.Systemctl("daemon-reload"))
		must(w.t, h.Systemctl("enable", "--now", "etcd-events"))
	}
	w.sim.Forgive()
	return w
}

// wantHealthy requires n healthy members that run a version and would restart as it.
func wantHealthy(t testing.TB, tr transport.Transport, spec etcd.Spec, n int, version string) *etcd.State {
	t.Helper()
	state, err := etcd.Inspect(t.Context(), tr, spec)
	must(t, err)
	if len(state.Members) != n {
		t.Fatalf("the cluster of %s lists %d members, want %d", state.Hosts[0].EnvFile, len(state.Members), n)
	}
	for _, h := range state.Hosts {
		if m := h.Member; m != nil && (m.Err != nil || m.Version != version || h.DiskVersion != version || h.Unfinished != "") {
			t.Errorf("%s on %s: runs %s, has %s on disk, job %q, error %v; want %s", m.Name, h.Name, m.Version, h.DiskVersion, h.Unfinished, m.Err, version)
		}
	}
	return state
}

// wantBothOn requires both clusters healthy on a version, with no write held up.
func (w *world) wantBothOn(version string) {
	w.t.Helper()
	wantHealthy(w.t, w.hosts, w.spec, 3, version)
	wantHealthy(w.t, w.hosts, eventsSpec(w.spec), 3, version)
	if harm := append(w.sim.Outages(), w.sim.Stalls()...); len(harm) > 0 {
		w.t.Errorf("writes were held up: %q", harm)
	}
}

func (w *world) wantNothingToDo() {
	w.t.Helper()
	if plan := w.plan(); !plan.Empty() || plan.Err() != nil {
		w.t.Errorf("a further plan is not empty:\n%s", plan)
	}
}

func (w *world) planNewCA() *keelson.Plan {
	w.t.Helper()
	return w.planned(etcd.PlanRotateCA(w.t.Context(), w.hosts, w.spec, etcd.RotateOptions{}))
}

// wantNote returns the first note that has a code.
func wantNote(t testing.TB, notes []keelson.Note, c keelson.Code) keelson.Note {
	t.Helper()
	i := slices.IndexFunc(notes, func(n keelson.Note) bool { return n.Code == c })
	if i < 0 {
		t.Fatalf("no note has the code %s: %v", c, notes)
	}
	return notes[i]
}

func wantNoNote(t testing.TB, notes []keelson.Note, c keelson.Code) {
	t.Helper()
	if slices.ContainsFunc(notes, func(n keelson.Note) bool { return n.Code == c }) {
		t.Errorf("a note has the code %s: %v", c, notes)
	}
}

// refusesFor requires a blocker with a code that names something, and the hosts unchanged.
func (w *world) refusesFor(plan func() *keelson.Plan, c keelson.Code, name string) {
	w.t.Helper()
	before := w.eventsPIDs()
	w.refuses(plan)
	wantText(w.t, wantNote(w.t, plan().Blockers, c).String(), name)
	if after := w.eventsPIDs(); !slices.Equal(before, after) {
		w.t.Errorf("the events members were %v and are %v", before, after)
	}
}

func (w *world) eventsPIDs() []int {
	var pids []int
	for _, h := range w.hosts.All() {
		if main := h.Unit("etcd-events.service").Main; main != nil {
			pids = append(pids, main.PID)
		}
	}
	return pids
}

func TestRotationCarriesTheEventsCluster(t *testing.T) {
	for name, opts := range map[string]etcd.RotateOptions{"in phases": {}, "all at once": {AllAtOnce: true}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := withEvents(t)
				plan := w.planned(etcd.PlanRotateCA(t.Context(), w.hosts, w.spec, opts))
				w.apply(plan)
				if opts.AllAtOnce {
					w.sim.Forgive()
				}
				w.wantBothOn(v35)
				wantNote(t, plan.Warnings, code.NeighbourCarried)
			})
		})
	}
}

func TestUpgradeCarriesTheEventsCluster(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := withEvents(t)
		w.spec.Version = v37
		w.spec.MultiHop = true
		w.apply(w.plan())
		w.wantBothOn(v37)
		w.wantNothingToDo()
		for _, pattern := range []string{"etcd-2*.db", "etcd-events-2*.db"} {
			if files, _ := filepath.Glob(filepath.Join(w.spec.Certs.PKI, "snapshots", pattern)); len(files) != 2 {
				t.Errorf("the snapshots %s are %v, want one for each hop", pattern, files)
			}
		}

		w.spec.Version = v35
		w.spec.Downgrade = true
		w.apply(w.plan())
		w.wantBothOn(v35)
		w.wantNothingToDo()
	})
}

// The simulator's methods are about the events cluster, which was formed last.
func TestAnUpgradesGatesHoldForTheEventsCluster(t *testing.T) {
	gates := map[string]func(w *world) error{
		"a stopped member": func(w *world) error { return w.host("h2").Systemctl("stop", "etcd-events") },
		"an alarm":         func(w *world) error { return w.sim.RaiseAlarm("h1", "NOSPACE") },
		"a stopped cluster": func(w *world) error {
			var err error
			for _, h := range w.hosts.All() {
				err = errors.Join(err, h.Systemctl("disable", "--now", "etcd-events"))
			}
			return err
		},
	}
	for name, spoil := range gates {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := withEvents(t)
				must(t, spoil(w))
				w.spec.Version = v36
				w.refusesFor(w.plan, code.NeighbourNotCarried, "etcd-events.service")

				// A job that leaves the binary alone does not depend on the neighbour.
				w.spec.Version = v35
				w.spec.Settings = map[string]string{"snapshot-count": "9"}
				before := w.eventsPIDs()
				w.apply(w.plan())
				if !slices.Equal(before, w.eventsPIDs()) {
					t.Error("a change of settings restarted the events cluster")
				}
			})
		})
	}
	t.Run("v2 data", func(t *testing.T) {
		inBubble(t, func(t *testing.T) {
			w := withEvents(t)
			must(t, w.sim.SetV2Data(true))
			w.spec.Version = v36
			w.fails(w.plan(), "etcd-events.service")
			w.wantBothOn(v35)
		})
	})
}

func TestAFailedRestartRollsBothMembersBack(t *testing.T) {
	for _, failing := range []string{"etcd.service", "etcd-events.service"} {
		t.Run(failing, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := withEvents(t)
				w.spec.Version = v36
				// Just before its first restart, the new binary turns into one that crashes.
				spoilt := false
				w.hosts.Intercept(transporttest.FailBefore(func(c transporttest.Call) bool {
					if !spoilt && slices.Contains(c.Args, "restart") && slices.Contains(c.Args, failing) {
						spoilt = true
						w.host(c.Host).WriteFile("/usr/local/bin/etcd", etcdtest.Release{Version: v36, Crashes: true}.Program("etcd"), 0o755)
					}
					return false
				}))
				w.fails(w.plan())
				w.wantBothOn(v35)
				for i, h := range w.hosts.All() {
					if env, _ := h.ReadFile(eventsEnvFile); string(env) != eventsEnv(w.spec.Inventory.Hosts, i) {
						t.Errorf("the settings of %s's events member are now:\n%s", h.Name(), env)
					}
				}
				w.apply(w.plan())
				w.wantBothOn(v36)
			})
		})
	}
}

// The run is interrupted before each of its six restarts, and before each write that
// prepares one. Only the new release is at hand.
func TestAnInterruptedUpgradeOfBothClustersResumes(t *testing.T) {
	for _, kind := range []string{"restart", "write"} {
		for at := 1; at <= 6; at++ {
			t.Run(fmt.Sprint(kind, at), func(t *testing.T) {
				inBubble(t, func(t *testing.T) {
					w := withEvents(t)
					w.spec.Artifacts.Dir = etcdtest.Archives(t, v36)
					w.spec.Version = v36
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					plan, seen := w.plan(), 0
					w.hosts.Intercept(transporttest.FailBefore(func(c transporttest.Call) bool {
						prepares := c.Op == "write" && slices.ContainsFunc(c.Args, func(a string) bool { return strings.Contains(a, ".keelson-previous") })
						if kind == "write" && !prepares || kind == "restart" && !slices.Contains(c.Args, "restart") {
							return false
						}
						if seen++; seen == at {
							cancel()
						}
						return seen == at
					}))
					if _, err := plan.Apply(ctx, keelson.ApplyOptions{}); err == nil {
						t.Fatal("the run was not interrupted")
					}
					w.apply(w.plan())
					w.wantBothOn(v36)
					w.wantNothingToDo()
				})
			})
		}
	}
}

func TestANeighbourThatCannotBeCarriedIsNamed(t *testing.T) {
	t.Run("a stopped member in a rotation", func(t *testing.T) {
		inBubble(t, func(t *testing.T) {
			w := withEvents(t)
			must(t, w.host("h2").Systemctl("stop", "etcd-events"))
			w.refusesFor(w.planNewCA, code.NeighbourNotCarried, "etcd-events.service")
		})
	})
	t.Run("stricter TLS settings", func(t *testing.T) {
		inBubble(t, func(t *testing.T) {
			w := withEvents(t)
			env := eventsEnv(w.spec.Inventory.Hosts, 0) + "ETCD_CIPHER_SUITES=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256\n"
			w.host("h1").WriteFile(eventsEnvFile, []byte(env), 0o640)
			w.refusesFor(w.planNewCA, code.NeighbourNotCarried, "etcd-events.service")
		})
	})
	t.Run("a stopped unit of another name", func(t *testing.T) {
		inBubble(t, func(t *testing.T) {
			w := leftBy(t, installers()[0], foreignUnit)
			w.host("h3").WriteFile(eventsEnvFile, []byte(eventsEnv(w.spec.Inventory.Hosts, 2)), 0o640)
			w.host("h3").WriteFile("/etc/systemd/system/kv.service", []byte(eventsUnit()), 0o644)
			w.refusesFor(w.planNewCA, code.NeighbourNotCarried, "kv.service")
		})
	})
	t.Run("a process with no unit", func(t *testing.T) {
		inBubble(t, func(t *testing.T) {
			w := leftBy(t, installers()[0], foreignUnit)
			w.host("h3").SetProcess(transport.Process{PID: 4711, Exe: "/usr/local/bin/etcd", Args: []string{"etcd", "--trusted-ca-file=" + certDir + "ca.pem"}})
			w.refusesFor(w.planNewCA, code.NeighbourNotCarried, "4711")
			w.spec.Version = v36
			w.refusesFor(w.plan, code.NeighbourNotCarried, "4711")
		})
	})
}

func TestAnEtcdThatSharesNothingIsLeftAlone(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := leftBy(t, installers()[0], foreignUnit)
		w.host("h1").WriteFile("/etc/systemd/system/etcd-other.service", []byte("[Service]\nExecStart=/opt/other/etcd --data-dir=/opt/other/data\n"), 0o644)
		// A unit under which the member once ran is no other etcd.
		w.host("h1").WriteFile("/etc/systemd/system/etcd-old.service", []byte(foreignUnit), 0o644)
		// A unit that only reads the member's settings is no etcd.
		w.host("h1").WriteFile("/etc/systemd/system/etcd-report.service", []byte("[Service]\nEnvironmentFile=/etc/etcd.env\nExecStart=/opt/report\n"), 0o644)
		w.spec.Version = v36
		w.apply(w.plan())
		w.apply(w.planNewCA())
		report, err := etcd.Status(t.Context(), w.hosts, w.spec)
		must(t, err)
		if !report.OK() || len(report.Warnings) != 1 {
			t.Errorf("the status is:\n%s", report)
		}
		wantText(t, wantNote(t, report.Warnings, code.NeighbourFound).Text, "etcd-other.service")
	})
}

const backupScript = `#!/bin/bash
CTL_ETCDCTL_PATH='/usr/local/bin/etcdctl'
CERT="/etc/ssl/etcd/ssl/admin-h2.pem"
# $CTL_ETCDCTL_PATH snapshot status is not run.
export ETCDCTL_API=3;$CTL_ETCDCTL_PATH --endpoints="$ENDPOINTS" snapshot save /var/backups/backup/snapshot.db \
  --cacert=/etc/ssl/etcd/ssl/ca.pem --cert="$CERT"
`

// scheduleBackup gives h2 a script, and a timer that runs it.
func (w *world) scheduleBackup(script string) {
	h := w.host("h2")
	h.WriteFile("/usr/local/bin/kube-scripts/etcd-backup.sh", []byte(script), 0o755)
	h.WriteFile("/etc/systemd/system/backup-etcd.service", []byte("[Service]\nType=oneshot\nExecStart=/usr/local/bin/kube-scripts/etcd-backup.sh\n"), 0o644)
	h.WriteFile("/etc/systemd/system/backup-etcd.timer", []byte("[Timer]\nOnCalendar=daily\nUnit=backup-etcd.service\n"), 0o644)
}

func TestAnUpgradeNamesBackupJobsThatWouldFail(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := leftBy(t, installers()[1], foreignUnit)
		w.spec.Version = v36
		w.scheduleBackup(backupScript)
		wantNoNote(t, w.plan().Warnings, code.BackupJobCommand)

		w.scheduleBackup(backupScript + "export ETCDCTL_API=2;$CTL_ETCDCTL_PATH backup --data-dir $DATA --backup-dir $DIR\n")
		note := wantNote(t, w.plan().Warnings, code.BackupJobCommand)
		wantText(t, note.String(), "h2", "backup-etcd.timer", "/usr/local/bin/kube-scripts/etcd-backup.sh")
		w.spec.Version = v35
		wantNoNote(t, w.plan().Warnings, code.BackupJobCommand)

		w.spec.Version = v36
		w.scheduleBackup(backupScript)
		w.host("h1").WriteFile("/etc/cron.d/verify", []byte("0 3 * * * root etcdctl --write-out=table snapshot status /var/backups/last.db\n"), 0o644)
		wantText(t, wantNote(t, w.plan().Warnings, code.BackupJobCommand).String(), "h1", "/etc/cron.d/verify")
	})
}

func TestARotationNamesBackupJobsWithCertificatesOfTheirOwn(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := leftBy(t, installers()[1], foreignUnit)
		admin, err := w.host("h2").ReadFile(certDir + "admin-h2.pem")
		must(t, err)
		w.host("h2").WriteFile("/opt/backup/client.pem", admin, 0o600)
		w.scheduleBackup(strings.ReplaceAll(backupScript, certDir+"admin-h2.pem", "/opt/backup/client.pem"))
		w.refusesFor(w.planNewCA, code.BackupJobCertificate, "backup-etcd.timer")

		w.scheduleBackup(backupScript)
		w.apply(w.planNewCA())
	})
}

func TestTheTrustAnchorFollowsARotation(t *testing.T) {
	stores := map[string]struct{ anchor, command string }{
		"h1": {"/usr/local/share/ca-certificates/etcd-ca.crt", "update-ca-certificates"},
		"cp": {"/etc/pki/ca-trust/source/anchors/etcd-ca.crt", "update-ca-trust"},
	}
	inBubble(t, func(t *testing.T) {
		r := newRotating(t, 1)
		for host, store := range stores {
			r.host(host).WriteFile(store.anchor, r.oldCA, 0o640)
			r.host(host).SetProgram(store.command, func(_ context.Context, inv transporttest.Invocation) error {
				data, err := inv.Host.ReadFile(store.anchor)
				inv.Host.WriteFile("/etc/bundle", data, 0o644)
				return err
			})
		}
		r.host("h1").WriteFile("/usr/local/share/ca-certificates/registry.crt", r.oldCA, 0o644)
		wantTrusted := func(want ...[]byte) {
			t.Helper()
			for host := range stores {
				if got, _ := r.host(host).ReadFile("/etc/bundle"); !bytes.Equal(got, bytes.Join(want, nil)) {
					t.Errorf("%s's system trusts:\n%s", host, got)
				}
			}
		}
		r.opts.StopAfter = etcd.PhaseSwap
		plan := r.planRotation()
		r.apply(plan)
		wantTrusted(r.oldCA, r.kept("ca-next.pem"))
		wantText(t, wantNote(t, plan.Warnings, code.TrustAnchorStays).Text, "registry.crt")

		// The last phase is interrupted between the write and the command.
		r.opts.StopAfter = ""
		cut := true
		r.hosts.Intercept(transporttest.FailBefore(func(c transporttest.Call) bool { return cut && c.Op == "run" && c.Args[0] == "update-ca-trust" }))
		r.fails(r.planRotation())
		cut = false
		r.apply(r.planRotation())
		wantTrusted(r.kept("ca.pem"))
		if other, _ := r.host("h1").ReadFile("/usr/local/share/ca-certificates/registry.crt"); !bytes.Equal(other, r.oldCA) {
			t.Error("an anchor of another name was changed")
		}
	})
}

func TestARetiredCAsKeyIsFoundAndRemoved(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		const key = certDir + "ca-key.pem"
		r := newRotating(t, 1)
		r.host("h1").WriteFile(key, r.oldKey, 0o600)
		r.apply(r.planRotation())
		report, err := certs.Audit(t.Context(), r.hosts, r.certSpec())
		must(t, err)
		if !slices.ContainsFunc(report.Findings, func(f certs.Finding) bool { return f.Path == key && f.Severity == certs.Warning }) {
			t.Errorf("the audit does not warn of the key:\n%s", report)
		}
		r.apply(r.planned(certs.PlanAdopt(t.Context(), r.hosts, r.certSpec(), certs.AdoptOptions{RemoveStrayKeys: true})))
		if r.host("h1").Stat(key).Exists {
			t.Error("the key is still there")
		}
	})
}

func TestARotationRefusesAPKIDirectoryThatDoesNotExist(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v36)
		w.spec.Certs.PKI += "-typo"
		w.refusesFor(w.planNewCA, code.PKIDirectoryMissing, w.spec.Certs.PKI)
		if _, err := os.Stat(w.spec.Certs.PKI); err == nil {
			t.Error("the directory was made")
		}
		// An empty one is the case of a lost key.
		must(t, os.Mkdir(w.spec.Certs.PKI, 0o700))
		w.apply(w.planNewCA())
		wantHealthy(t, w.hosts, w.spec, 1, v36)
	})
}

func TestPlansSayWhatToChangeInTheInstaller(t *testing.T) {
	settings := map[string]struct{ version, ca string }{
		"Kubespray": {"etcd_version to " + v36, certDir + "ca-key.pem"},
		"KubeKey 3": {"--with-etcd", "pki/etcd "},
		"KubeKey 4": {"etcd.etcd_version to v" + v36, "etcd.ca_file"},
	}
	for _, in := range installers() {
		t.Run(in.name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := leftBy(t, in, foreignUnit)
				w.spec.Version = v35
				wantNoNote(t, w.plan().Warnings, code.InstallerVersion)
				w.spec.Version = v36
				wantText(t, wantNote(t, w.plan().Warnings, code.InstallerVersion).String(), settings[in.name].version)
				wantText(t, wantNote(t, w.planNewCA().Warnings, code.InstallerCA).Remedy, settings[in.name].ca)
			})
		})
	}
	t.Run("Keelson", func(t *testing.T) {
		inBubble(t, func(t *testing.T) {
			w := newCluster(t, 1, v35)
			w.spec.Version = v36
			wantNoNote(t, w.plan().Warnings, code.InstallerVersion)
			wantNoNote(t, w.planNewCA().Warnings, code.InstallerCA)
		})
	})
}
