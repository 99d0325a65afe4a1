package etcd_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/option"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport/transporttest"
)

const (
	etcdManifest      = "/etc/kubernetes/manifests/etcd.yaml"
	apiServerManifest = "/etc/kubernetes/manifests/kube-apiserver.yaml"
	kubeadmCA         = "/etc/kubernetes/pki/etcd/ca"
)

func imageOf(version string) string { return "registry.invalid/etcd:" + version + "-0" }

// newKubeadm returns a world of three stacked control planes that hold one key. Its
// spec has no archives, no layout and no CA.
func newKubeadm(t testing.TB, version string) *world {
	t.Helper()
	w := newWorldWith(t, 3, "")
	for i := range w.spec.Inventory.Hosts {
		w.spec.Inventory.Hosts[i].Roles = []inventory.Role{inventory.Etcd, inventory.ControlPlane}
	}
	w.sim.InitKubeadm(t, version, "h1", "h2", "h3")
	must(t, w.sim.Put("kept", "safe"))
	return w
}

// loadImage gives every host a release under a name.
func (w *world) loadImage(name string, r etcdtest.Release) {
	for _, h := range w.hosts.All() {
		w.sim.LoadImage(h.Name(), name, r)
	}
}

// wantVersion loads a version's image, and makes it the target.
func (w *world) wantVersion(version string) {
	w.loadImage(imageOf(version), etcdtest.Release{Version: version})
	w.spec.Version = version
}

func (w *world) text(host, name string) string {
	w.t.Helper()
	data, err := w.host(host).ReadFile(name)
	must(w.t, err)
	return string(data)
}

func (w *world) container(host string) staticpod.Container {
	w.t.Helper()
	c, err := staticpod.Parse([]byte(w.text(host, etcdManifest)), "etcd")
	must(w.t, err)
	return c
}

func (w *world) editManifest(host, name, old, replacement string) {
	w.t.Helper()
	w.host(host).WriteFile(name, []byte(strings.Replace(w.text(host, name), old, replacement, 1)), 0o600)
	w.host(host).RestartCrashed()
}

// readyAPIServers counts those that are ready. The error names one that is stale.
func (w *world) readyAPIServers() (ready int, err error) {
	for _, h := range w.hosts.All() {
		server := w.sim.APIServer(h.Name())
		if server.Ready {
			ready++
		}
		if server.Stale {
			err = fmt.Errorf("the API server on %s has outlived the data", h.Name())
		}
	}
	return ready, err
}

// keepingAPIServers fails the test if do lets fewer than n be ready at any call.
func (w *world) keepingAPIServers(n int, do func()) {
	w.t.Helper()
	w.hosts.Intercept(transporttest.FailBefore(func(c transporttest.Call) bool {
		if ready, _ := w.readyAPIServers(); ready < n {
			w.t.Errorf("%d API servers are ready before %s", ready, c)
		}
		return false
	}))
	defer w.hosts.Intercept(nil)
	do()
}

// wantControlPlanes requires that every host run its four pods, and no unit of etcd.
func (w *world) wantControlPlanes() {
	w.t.Helper()
	for _, h := range w.hosts.All() {
		h.RestartCrashed()
		live, held := h.Files(staticpod.Dir), h.Files("/etc/kubernetes/keelson-held")
		if len(live) != 4 || len(held) != 0 || h.Unit("etcd.service").Load != "not-found" || len(h.Files("/usr/local/bin")) > 0 {
			w.t.Errorf("%s has the manifests %v and holds %v, or has a unit or binaries", h.Name(), slices.Sorted(maps.Keys(live)), slices.Sorted(maps.Keys(held)))
		}
	}
	if ready, err := w.readyAPIServers(); ready != 3 || err != nil {
		w.t.Errorf("%d API servers are ready: %v", ready, err)
	}
}

// snapshotAndMoveOn saves a snapshot, and then writes the key "later".
func (w *world) snapshotAndMoveOn() etcd.RestoreOptions {
	w.t.Helper()
	file := filepath.Join(scratchDir(w.t), "etcd.db")
	w.apply(w.planned(etcd.PlanSnapshot(w.t.Context(), w.hosts, w.spec, etcd.SnapshotOptions{File: file})))
	must(w.t, w.sim.Put("later", "lost"))
	return etcd.RestoreOptions{File: file}
}

func (w *world) problems() []keelson.Note {
	w.t.Helper()
	report, err := etcd.Status(w.t.Context(), w.hosts, w.spec)
	must(w.t, err)
	return report.Problems
}

func TestPodsRaiseNoFalseAlarm(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newKubeadm(t, v36)
		if problems := w.problems(); len(problems) > 0 {
			t.Errorf("the status has problems: %v", problems)
		}
		report, err := certs.Audit(t.Context(), w.hosts, certs.Spec{Inventory: w.spec.Inventory, PKI: w.spec.Certs.PKI})
		if err != nil || !report.OK() {
			t.Errorf("the audit: %v\n%v", err, report)
		}
		w.unchangedBy(func() { w.wantSettled(3, v36) })

		// Only kubeadm's own copy belongs there.
		w.host("h1").WriteFile(kubeadmCA+"-copy.key", []byte(w.text("h1", kubeadmCA+".key")), 0o600)
		report, err = certs.Audit(t.Context(), w.hosts, certs.Spec{Inventory: w.spec.Inventory, PKI: w.spec.Certs.PKI})
		if err != nil || report.OK() {
			t.Errorf("the audit misses a copy of the CA's key: %v", err)
		}
	})
}

func TestPodsChangeVersionAndSettings(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newKubeadm(t, v35)
		w.editManifest("h2", etcdManifest, "  hostNetwork: true\n", "  hostNetwork: true # ours\n  priority: 7\n")
		w.sim.Forgive()
		w.wantVersion(v36)
		w.wantVersion(v37)
		w.spec.MultiHop, w.spec.Settings = true, map[string]string{"quota-backend-bytes": "4294967296", "snapshot-count": ""}
		plan := w.plan()
		wantNote(t, plan.Warnings, code.KubeadmConfig)
		w.keepingAPIServers(2, func() { w.apply(plan) })
		w.wantSettled(3, v37)
		w.wantControlPlanes()
		c := w.container("h2")
		flags := strings.Join(c.Args, " ")
		if c.Image != imageOf(v37) || strings.Contains(flags, "experimental") || strings.Contains(flags, "snapshot-count") {
			t.Errorf("h2 runs %s with %s", c.Image, flags)
		}
		wantText(t, w.text("h2", etcdManifest), "--quota-backend-bytes=4294967296", "--feature-gates=InitialCorruptCheck=true", "# ours", "priority: 7")

		w.spec.Version, w.spec.Downgrade = v36, true
		w.keepingAPIServers(2, func() { w.apply(w.plan()) })
		w.wantSettled(3, v36)
	})
}

func TestPodsTakeTheCallersImage(t *testing.T) {
	for given, want := range map[string]string{"mirror.test:5000/etcd": "mirror.test:5000/etcd:" + v36 + "-0", "mirror.test/own:stable": "mirror.test/own:stable"} {
		t.Run(given, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newKubeadm(t, v36)
				w.loadImage(want, etcdtest.Release{Version: v36})
				w.spec.Version, w.spec.Image = v36, given
				w.apply(w.plan())
				w.wantSettled(3, v36)
				if got := w.container("h3").Image; got != want {
					t.Errorf("with %s the image is %s, want %s", given, got, want)
				}
			})
		})
	}
}

func TestPodsStopForNoUnusableImage(t *testing.T) {
	for name, spoil := range map[string]func(*world){
		"missing on one host": func(w *world) {
			w.sim.LoadImage("h1", imageOf(v36), etcdtest.Release{Version: v36})
			w.sim.LoadImage("h2", imageOf(v36), etcdtest.Release{Version: v36})
		},
		"another version":      func(w *world) { w.loadImage(imageOf(v36), etcdtest.Release{Version: v37}) },
		"another architecture": func(w *world) { w.loadImage(imageOf(v36), etcdtest.Release{Version: v36, BuiltFor: "arm64"}) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newKubeadm(t, v35)
				spoil(w)
				w.spec.Version = v36
				w.keepingAPIServers(3, func() {
					result, err := w.plan().Apply(t.Context(), keelson.ApplyOptions{})
					if !slices.Contains(option.Of(err), option.Image) {
						t.Errorf("the error is %v", err)
					}
					wantNote(t, result.Notes, code.ImageUnusable)
				})
				w.spec.Version = ""
				w.wantSettled(3, v35)
				w.wantControlPlanes()
			})
		})
	}
}

func TestPodThatCrashesIsRolledBack(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newKubeadm(t, v35)
		before := w.text("h2", etcdManifest)
		w.loadImage(imageOf(v36), etcdtest.Release{Version: v36, Crashes: true})
		w.spec.Version, w.spec.Settings = v36, map[string]string{"snapshot-count": ""}
		w.keepingAPIServers(2, func() { w.fails(w.plan(), "this release crashes at start") })
		w.spec.Version, w.spec.Settings = "", nil
		w.wantSettled(3, v35)
		w.wantControlPlanes()
		if after := w.text("h2", etcdManifest); after != before {
			t.Errorf("the manifest is now:\n%s", after)
		}
	})
}

func TestPodRefusals(t *testing.T) {
	stopAPIServer := func(w *world, host string) {
		w.editManifest(host, apiServerManifest, "secure-port=6443", "secure-port=1")
	}
	for name, tt := range map[string]struct {
		setup func(*world)
		want  keelson.Code
	}{
		"no kubelet":              {func(w *world) { must(w.t, w.host("h2").Systemctl("stop", "kubelet")) }, code.KubeletNeeded},
		"a new host":              {func(w *world) { w.grow(1) }, code.KubeadmJoinNeeded},
		"a flag that 3.6 lacks":   {func(w *world) { w.spec.Settings = map[string]string{"discovery-endpoints": "x"}; w.spec.Version = "" }, code.FlagNotInVersion},
		"a file outside mounts":   {func(w *world) { w.spec.Settings = map[string]string{"client-crl-file": "/var/lib/kubelet/config.yaml"} }, code.FlagFileMissing},
		"another port for probes": {func(w *world) { w.spec.Settings = map[string]string{"listen-metrics-urls": "http://127.0.0.1:9"} }, code.ProbeWouldFail},
		"a release with no livez": {func(w *world) { w.spec.Version, w.spec.Downgrade = "3.5.10", true }, code.ProbeWouldFail},
		"the last API server":     {func(w *world) { stopAPIServer(w, "h1"); stopAPIServer(w, "h2") }, code.APIServerDown},
		"expanded variables":      {func(w *world) { w.editManifest("h2", etcdManifest, "=10000", "=$(COUNT)") }, code.ReadOnlyMember},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newKubeadm(t, v35)
				w.wantVersion(v36)
				tt.setup(w)
				w.blockedWith(tt.want, w.plan)
			})
		})
	}
}

func TestHostsWhoseManifestsWereMovedGetNoUnit(t *testing.T) {
	for _, dataDestroyed := range []bool{false, true} {
		t.Run(fmt.Sprint("data destroyed ", dataDestroyed), func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newKubeadm(t, v36)
				opts := w.snapshotAndMoveOn()
				w.spec.Version, w.spec.Artifacts.Dir = v36, etcdtest.Archives(t, v36)
				manifests := map[string]string{}
				for _, h := range w.hosts.All() {
					manifests[h.Name()] = w.text(h.Name(), etcdManifest)
					h.Remove(staticpod.Dir)
					h.RestartCrashed()
					if dataDestroyed {
						h.Remove("/var/lib/etcd")
					}
				}
				restore := func() *keelson.Plan { return w.planned(etcd.PlanRestore(t.Context(), w.hosts, w.spec, opts)) }
				w.blockedWith(code.ManifestMissing, restore)
				w.blockedWith(code.ManifestMissing, w.plan)
				wantNoted(t, w.problems(), code.ManifestMissing, "h1", "h2", "h3")

				// The remedy works.
				for name, text := range manifests {
					w.host(name).WriteFile("/etc/kubernetes/keelson-held/etcd.yaml", []byte(text), 0o600)
				}
				w.apply(restore())
				w.sim.Forgive()
				w.wantSettled(3, v36)
			})
		})
	}
}

func TestACopyOfAManifestBlocksChanges(t *testing.T) {
	for _, manifest := range []string{etcdManifest, apiServerManifest} {
		t.Run(path.Base(manifest), func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newKubeadm(t, v35)
				opts := w.snapshotAndMoveOn()
				data := []byte(w.text("h2", manifest))
				w.host("h1").WriteFile(staticpod.Dir+"/.hidden.yaml", data, 0o600)
				w.host("h2").WriteFile(manifest+".bak", data, 0o600)
				wantNoted(t, w.problems(), code.TwoDefinitions, "h2")
				w.blockedWith(code.TwoDefinitions, func() *keelson.Plan { return w.planned(etcd.PlanRestore(t.Context(), w.hosts, w.spec, opts)) })
				w.wantVersion(v36)
				w.blockedWith(code.TwoDefinitions, w.plan)
			})
		})
	}
}

func TestRestoreNamesTheControlPlaneThatItCannotStart(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newKubeadm(t, v36)
		opts := w.snapshotAndMoveOn()
		w.host("h2").Remove(apiServerManifest)
		w.host("h2").RestartCrashed()
		wantNoted(t, w.status().Warnings, code.ControlPlaneMissing, "h2")
		plan := w.planned(etcd.PlanRestore(t.Context(), w.hosts, w.spec, opts))
		wantNoted(t, plan.Warnings, code.ControlPlaneMissing, "h2")
		result := w.apply(plan)
		w.sim.Forgive()
		wantNoted(t, result.Notes, code.ControlPlaneMissing, "h2")
		wantNoNote(t, result.Notes, code.ClientURLsChanged)
	})
}

func TestRotationRefusesAnAPIServerThatIsNotListed(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newKubeadm(t, v36)
		must(t, os.Mkdir(w.spec.Certs.PKI, 0o700))
		w.spec.Inventory.Hosts[1].Roles = []inventory.Role{inventory.Etcd}
		w.blockedWith(code.CertUnmanaged, func() *keelson.Plan {
			return w.planned(etcd.PlanRotateCA(t.Context(), w.hosts, w.spec, etcd.RotateOptions{}))
		})
	})
}

func TestStatusExplainsAPodThatIsDown(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newKubeadm(t, v36)
		must(t, w.host("h2").Systemctl("stop", "kubelet"))
		wantNoted(t, w.status().Warnings, code.KubeletNeeded, "h2")
		must(t, w.host("h2").Systemctl("stop", "containerd"))
		wantNoted(t, w.problems(), code.KubeletNeeded, "h2")

		h := w.host("h3")
		h.WriteFile("/opt/etcd", etcdtest.Release{Version: v36}.Program("etcd"), 0o755)
		h.WriteFile("/etc/etcd.env", []byte("ETCD_LISTEN_CLIENT_URLS=http://127.0.0.1:2379\n"), 0o600)
		h.WriteFile("/etc/systemd/system/etcd.service", []byte("[Service]\nEnvironmentFile=/etc/etcd.env\nExecStart=/opt/etcd\n"), 0o644)
		must(t, h.Systemctl("start", "--no-block", "etcd"))
		wantNoted(t, w.problems(), code.TwoDefinitions, "h3")
		w.blockedWith(code.TwoDefinitions, w.plan)
	})
}

func TestPodsAreRestored(t *testing.T) {
	for name, damage := range map[string]func(*transporttest.Host){
		"with quorum": func(*transporttest.Host) {},
		// These kubelets reach no API server, and so go on running a pod whose manifest is gone.
		"after two hosts lost their data and rebooted": func(h *transporttest.Host) {
			h.SetDown(true)
			h.Remove("/var/lib/etcd/member")
			h.SetDown(false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newKubeadm(t, v36)
				w.spec.Inventory.Hosts = append(w.spec.Inventory.Hosts, inventory.Host{Name: "worker", Roles: []inventory.Role{inventory.Worker}})
				opts := w.snapshotAndMoveOn()
				damage(w.host("h2"))
				damage(w.host("h3"))
				kubelet := w.host("h1").Unit("kubelet.service").Main.PID
				result := w.apply(w.planned(etcd.PlanRestore(t.Context(), w.hosts, w.spec, opts)))
				w.sim.Forgive()
				w.wantSettled(3, v36)
				w.wantControlPlanes()
				if data := w.sim.Cluster().Data; len(data) != 1 || w.host("h1").Unit("kubelet.service").Main.PID == kubelet {
					t.Errorf("the data is %v, or the kubelet is the old one", data)
				}
				wantText(t, wantNote(t, result.Notes, code.ClientsHoldNewerState).Remedy, "worker")
				if _, err := os.Stat(w.spec.Certs.PKI); !errors.Is(err, os.ErrNotExist) {
					t.Errorf("the PKI directory: %v", err)
				}
			})
		})
	}
}

func TestPodsAreDefragmentedReplacedAndRemoved(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newKubeadm(t, v36)
		must(t, w.sim.RaiseAlarm("h1", "NOSPACE"))
		w.apply(w.planned(etcd.PlanDefrag(t.Context(), w.hosts, w.spec, etcd.DefragOptions{})))
		must(t, w.sim.Put("room", "again"))

		old := w.sim.Cluster().Members
		w.apply(w.planned(etcd.PlanReplace(t.Context(), w.hosts, w.spec, old[0].Host, etcd.ReplaceOptions{})))
		w.wantSettled(3, v36)
		w.wantControlPlanes()
		if slices.ContainsFunc(w.sim.Cluster().Members, func(m etcdtest.Member) bool { return m.ID == old[0].ID }) {
			t.Error("the old member is still listed")
		}

		remove := func() *keelson.Plan { return w.planned(etcd.PlanRemove(t.Context(), w.hosts, w.spec, "h2")) }
		plan := remove()
		wantNoted(t, plan.Warnings, code.ControlPlaneOrphaned, "h2")
		w.apply(plan)
		if again := remove(); !again.Empty() || w.host("h2").Stat(etcdManifest).Exists {
			t.Errorf("the manifest is in place, or a second removal has work:\n%s", again)
		}
		w.blockedWith(code.ManifestMissing, w.plan)
		w.unlist("h2")
		w.wantSettled(2, v36)
	})
}

func TestContainersAreDefragmentedAndRemoved(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		// With its manifest elsewhere, a pod is no more than a container.
		w := newKubeadm(t, v36)
		for _, h := range w.hosts.All() {
			must(t, h.Systemctl("stop", "kubelet"))
			h.Remove(etcdManifest)
			h.Remove("/var/lib/kubelet/config.yaml")
		}
		w.blockedWith(code.ReadOnlyMember, w.plan)
		must(t, w.sim.RaiseAlarm("h1", "NOSPACE"))
		w.apply(w.planned(etcd.PlanDefrag(t.Context(), w.hosts, w.spec, etcd.DefragOptions{})))
		plan := w.planned(etcd.PlanRemove(t.Context(), w.hosts, w.spec, "h2"))
		wantNoted(t, plan.Warnings, code.HostNotCleared, "h2")
		w.apply(plan)
		if c := w.sim.Cluster(); len(c.Members) != 2 || len(c.Alarms) > 0 {
			t.Errorf("the cluster is %+v", c)
		}
	})
}

// signsOn reports whether a host has a key that matches its CA file, as kubeadm needs.
func (w *world) signsOn(host string) bool {
	key, _ := w.host(host).ReadFile(kubeadmCA + ".key")
	ca, err := pki.ParseCA([]byte(w.text(host, kubeadmCA+".crt")), key, "")
	return err == nil && ca.Key != nil && len(ca.Chain) == 1
}

func TestPodsAreRotated(t *testing.T) {
	for name, tt := range map[string]struct {
		opts        etcd.RotateOptions
		externalKey bool
	}{
		"in turn":        {},
		"all at once":    {opts: etcd.RotateOptions{AllAtOnce: true}},
		"under a signer": {externalKey: true},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newKubeadm(t, v36)
				must(t, os.Mkdir(w.spec.Certs.PKI, 0o700))
				w.host("h3").Remove(kubeadmCA + ".key")
				old := w.text("h1", kubeadmCA+".crt")
				if tt.externalKey {
					template, err := pki.NewCATemplate(nil, string(certs.ECDSAP256), 0, w.host("h1").Now())
					must(t, err)
					template.Subject.CommonName = "next"
					next, err := template.Make(nil)
					must(t, err)
					tt.opts.NewCert, w.spec.Certs.Signer = pki.EncodeCerts(next.Cert()), next.Key
				}
				serving := 2
				if tt.opts.AllAtOnce {
					serving = 0
				}
				var result *keelson.Result
				w.keepingAPIServers(serving, func() { result = w.apply(w.planned(etcd.PlanRotateCA(t.Context(), w.hosts, w.spec, tt.opts))) })
				wantNoNote(t, result.Notes, code.ClientsMustRestart)
				w.wantControlPlanes()
				holds := func(host string) bool { return w.host(host).Stat(kubeadmCA + ".key").Exists }
				if w.text("h1", kubeadmCA+".crt") == old || w.signsOn("h1") == tt.externalKey || holds("h2") == tt.externalKey || holds("h3") {
					t.Errorf("h1 signs: %v; h2 holds a key: %v; h3 holds one: %v", w.signsOn("h1"), holds("h2"), holds("h3"))
				}
				w.spec.Settings = map[string]string{"snapshot-count": "5000"}
				wantNoNote(t, w.plan().Warnings, code.OtherFiles)
			})
		})
	}
}

func TestCAKeysOfOtherInstallersFollowOnRequest(t *testing.T) {
	const hostKey = "/etc/ssl/etcd/ssl/ca-key.pem"
	for _, asked := range []bool{false, true} {
		t.Run(fmt.Sprint("asked ", asked), func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, 3, v36)
				ownKey := func() string {
					data, err := os.ReadFile(filepath.Join(w.spec.Certs.PKI, pki.KeyFile))
					must(t, err)
					return string(data)
				}
				w.host("h1").WriteFile(hostKey, []byte(ownKey()), 0o600)
				w.apply(w.planned(etcd.PlanRotateCA(t.Context(), w.hosts, w.spec, etcd.RotateOptions{ReplaceCAKeys: asked})))
				if followed := w.text("h1", hostKey) == ownKey(); followed != asked || w.host("h2").Stat(hostKey).Exists {
					t.Errorf("asked: %v; the key followed: %v, or went to a host that had none", asked, followed)
				}
			})
		})
	}
}
