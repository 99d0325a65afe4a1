package etcd_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestInstall(t *testing.T) {
	for _, n := range []int{1, 2, 3, 5} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newWorld(t, n)
				w.spec.Version = "v" + v36
				var plan *keelson.Plan
				w.unchangedBy(func() { plan = w.plan() })
				if _, err := os.Stat(w.spec.Certs.PKI + "/ca.pem"); !errors.Is(err, fs.ErrNotExist) {
					t.Errorf("planning made a CA: %v", err)
				}
				if warned := strings.Contains(plan.String(), "use an odd number"); warned != (n%2 == 0) {
					t.Errorf("the plan for %d members:\n%s", n, plan)
				}
				if result := w.apply(plan); len(result.Endpoints) != n || result.Endpoints[0] != "https://10.0.0.1:2379" {
					t.Errorf("the endpoints are %q", result.Endpoints)
				}
				must(t, w.sim.Put("kept", "safe"))
				w.wantSettled(n, v36)
				if mode := w.host("h1").Stat("/var/lib/etcd").Mode.Perm(); mode != 0o700 || !w.host("h1").Unit("etcd.service").Enabled {
					t.Errorf("the data folder has mode %o, and the unit is %+v", mode, w.host("h1").Unit("etcd.service"))
				}
				if state := w.env("h1")["ETCD_INITIAL_CLUSTER_STATE"]; state != "existing" {
					t.Errorf("a member that lost its data would start with the state %q", state)
				}

				w.hosts.ResetCalls()
				w.unchangedBy(func() { w.apply(w.plan()) })
				if i := slices.IndexFunc(w.hosts.Calls(), func(c transporttest.Call) bool { return c.Op == "write" }); i >= 0 {
					t.Errorf("a run with nothing to do took the lock or wrote: %v", w.hosts.Calls()[i])
				}
			})
		})
	}
}

func TestInstallAfterACertificateSync(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 3)
		sync := w.spec.Certs
		sync.Inventory = w.spec.Inventory
		w.apply(w.planned(certs.PlanSync(t.Context(), w.hosts, sync)))
		w.spec.Version = v36
		plan := w.plan()
		if strings.Contains(plan.String(), "certificates") {
			t.Errorf("the certificates were good:\n%s", plan)
		}
		w.apply(plan)
		must(t, w.sim.Put("kept", "safe"))
		w.wantSettled(3, v36)
	})
}

func TestInstallAsTheCallerSays(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 3)
		w.host("h3").SetArch("arm64")
		etcdtest.Release{Version: v34, Arch: "arm64"}.Pack(t, w.spec.Artifacts.Dir)
		w.spec.Version, w.spec.ClientPort, w.spec.PeerPort = v34, 4001, 7001
		w.spec.Paths = etcd.Paths{BinDir: "/opt/bin", DataDir: "/data/etcd"}
		w.spec.Settings = map[string]string{"--quota-backend-bytes": "4096000000", "ETCD_CORS": `a "b" $c`}
		w.spec.Hosts = map[string]etcd.HostSpec{"h2": {PeerPort: 7002, Settings: map[string]string{"quota-backend-bytes": "5096000000"}}}
		w.spec.Inventory.Hosts[0].MemberName = "etcd2"
		w.spec.Inventory.Hosts[2].Address = ""
		w.apply(w.plan())
		must(t, w.sim.Put("kept", "safe"))
		w.wantSettled(3, v34)
		for host, want := range map[string][]string{
			"h1": {"ETCD_NAME:etcd2", "ETCD_QUOTA_BACKEND_BYTES:4096000000", `ETCD_CORS:a "b" $c`, "ETCD_DATA_DIR:/data/etcd"},
			"h2": {"ETCD_NAME:etcd1", "ETCD_QUOTA_BACKEND_BYTES:5096000000", "ETCD_LISTEN_PEER_URLS:https://10.0.0.2:7002"},
			"h3": {"ETCD_NAME:etcd3", "ETCD_UNSUPPORTED_ARCH:arm64", "ETCD_ADVERTISE_CLIENT_URLS:https://10.0.0.3:4001"},
		} {
			wantText(t, fmt.Sprint(w.env(host)), want...)
		}

		// A later run finds all that by itself.
		w.spec = etcd.Spec{Inventory: w.spec.Inventory, Certs: w.spec.Certs, Artifacts: w.spec.Artifacts, Version: v35}
		etcdtest.Release{Version: v35, Arch: "arm64"}.Pack(t, w.spec.Artifacts.Dir)
		w.apply(w.plan())
		w.wantSettled(3, v35)
		if w.host("h1").Stat("/usr/local/bin/etcd").Exists {
			t.Error("the upgrade did not keep to the member's own folder")
		}
	})
}

func TestInstallRefusals(t *testing.T) {
	for name, tc := range map[string]struct {
		spoil func(w *world)
		want  []string
	}{
		"no version": {func(w *world) { w.spec.Version = "" }, []string{"a new cluster needs a version"}},
		"a port in use": {func(w *world) {
			l, err := w.host("h2").Listen(":2380")
			must(w.t, err)
			w.t.Cleanup(func() { _ = l.Close() })
		}, []string{"h2: a port that etcd needs is in use", ":2380"}},
		"old data with no unit": {
			func(w *world) { w.host("h3").WriteFile("/var/lib/etcd/member/wal/0.wal", nil, 0o600) },
			[]string{"h3: /var/lib/etcd holds a member's data"},
		},
		"an unreachable host": {func(w *world) { w.host("h1").SetDown(true) }, []string{"h1", "unreachable"}},
		"a limit":             {func(w *world) { w.spec.Limit = []string{"h1", "h2"} }, []string{"h3: it is outside the limit"}},
		"a foreign address": {
			func(w *world) { w.spec.Inventory.Hosts[1].Address = "10.0.0.99" },
			[]string{"h2: etcd cannot listen on 10.0.0.99"},
		},
		"one peer URL twice": {
			func(w *world) { w.spec.Inventory.Hosts[1].AccessAddress = "10.0.0.1" },
			[]string{"h2: its peer URL https://10.0.0.1:2380 is also that of h1"},
		},
		"one name twice": {
			func(w *world) { w.spec.Inventory.Hosts[0].MemberName, w.spec.Inventory.Hosts[2].MemberName = "a", "a" },
			[]string{`"a"`},
		},
		"a release that loses data": {func(w *world) { w.spec.Version = "3.5.1" }, []string{"can lose committed writes"}},
		"no archive for one host":   {func(w *world) { w.host("h2").SetArch("arm64") }, []string{"holds no etcd-v3.6.17-linux-arm64.tar.gz"}},
		"a cut archive": {func(w *world) {
			must(w.t, os.Truncate(filepath.Join(w.spec.Artifacts.Dir, "etcd-v3.6.17-linux-amd64.tar.gz"), 100))
		}, []string{"checksum"}},
		"all at once": {func(w *world) {
			w.host("h1").SetDown(true)
			w.host("h3").WriteFile("/var/lib/etcd/member/snap/db", nil, 0o600)
			w.spec.Version = "3.6.1"
		}, []string{"h1", "h3: /var/lib/etcd", "holds no etcd-v3.6.1-"}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newWorld(t, 3)
				w.spec.Version = v36
				tc.spoil(w)
				if _, err := etcd.Inspect(t.Context(), w.hosts, w.spec); err != nil {
					wantText(t, err.Error(), tc.want...) // the inventory's own checks came first
					return
				}
				w.refuses(w.plan, tc.want...)
			})
		})
	}
}

func TestUnusableSpecs(t *testing.T) {
	for want, spoil := range map[string]func(*etcd.Spec){
		"no inventory":                       func(s *etcd.Spec) { s.Inventory = nil },
		"no etcd host":                       func(s *etcd.Spec) { s.Inventory.Hosts[0].Roles = []inventory.Role{inventory.Worker} },
		`"3.6" is not an etcd version`:       func(s *etcd.Spec) { s.Version = "3.6" },
		`"h9", which is not in the`:          func(s *etcd.Spec) { s.Limit = []string{"h9"} },
		`"h8", which is not in the`:          func(s *etcd.Spec) { s.Hosts = map[string]etcd.HostSpec{"h8": {}} },
		"must differ":                        func(s *etcd.Spec) { s.PeerPort = 2379 },
		"h1: the client port 70000":          func(s *etcd.Spec) { s.Hosts = map[string]etcd.HostSpec{"h1": {ClientPort: 70000}} },
		"is relative":                        func(s *etcd.Spec) { s.Paths.DataDir = "data" },
		"cannot be used in a unit":           func(s *etcd.Spec) { s.Paths.BinDir = "/opt/my bin" },
		"is negative":                        func(s *etcd.Spec) { s.Timeouts.Start = -1 },
		"would split the cluster":            func(s *etcd.Spec) { s.Settings = map[string]string{"force-new-cluster": "true"} },
		"data-dir cannot be given":           func(s *etcd.Spec) { s.Settings = map[string]string{"data-dir": "/x"} },
		"is given twice":                     func(s *etcd.Spec) { s.Settings = map[string]string{"cors": "a", "ETCD_CORS": "b"} },
		"holds a control character":          func(s *etcd.Spec) { s.Settings = map[string]string{"cors": "a\nETCD_NAME=b"} },
		`"a b" is not the name of a setting`: func(s *etcd.Spec) { s.Settings = map[string]string{"a b": "c"} },
	} {
		w := newWorld(t, 1)
		spoil(&w.spec)
		_, err := etcd.PlanCluster(t.Context(), w.hosts, w.spec)
		wantText(t, fmt.Sprint(err), want)
		if calls := w.hosts.Calls(); len(calls) > 0 {
			t.Errorf("%s: hosts were called: %v", want, calls)
		}
	}
}

func TestBadProgramsChangeNothing(t *testing.T) {
	for want, release := range map[string]etcdtest.Release{
		"does not run on this host": {Version: v36, BuiltFor: "s390x"},
		"reports version 3.5.36":    {Version: v36, Reports: v35},
	} {
		t.Run(want, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newWorld(t, 3)
				w.spec.Version = v36
				release.Pack(t, w.spec.Artifacts.Dir)
				w.unchangedBy(func() { w.fails(w.plan(), "h1", "h3", want) })
			})
		})
	}
}

func TestInstallFromAMirror(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	mirror := httptest.NewServer(http.StripPrefix("/v"+v36, http.FileServer(http.Dir(w.spec.Artifacts.Dir))))
	defer mirror.Close()
	w.spec.Artifacts = etcd.Artifacts{Mirror: mirror.URL, CacheDir: t.TempDir(), Client: mirror.Client()}
	w.spec.Version = v37
	w.unchangedBy(func() { w.fails(w.plan(), "fetch etcd-v3.7.4", "404") })

	w.spec.Version = v36
	progress := map[string]bool{}
	_, err := w.plan().Apply(t.Context(), keelson.ApplyOptions{OnEvent: func(e keelson.Event) {
		progress[e.Action] = progress[e.Action] || e.Kind == keelson.Progress && e.Done == e.Total
	}})
	must(t, err)
	if !progress["fetch etcd-v3.6.17-linux-amd64.tar.gz"] || !progress["stage etcd 3.6.17"] {
		t.Errorf("progress was shown for %v", progress)
	}
}

func TestInstallIsFinishedWithMendedSettings(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 3)
		w.spec.Version = v36
		w.spec.Hosts = map[string]etcd.HostSpec{"h2": {Settings: map[string]string{"quota-backend-bytes": "lots"}}}
		w.fails(w.plan(), "h2: start etcd: etcd exited", `invalid value "lots"`)

		w.spec.Hosts, w.spec.Version = nil, v37
		w.blockedFor(code.InstallInterrupted, w.plan)
		w.spec.Version = ""
		w.grow(1)
		w.refuses(w.plan, "h4: it has no part in the install")
		w.unlist("h4")

		w.apply(w.plan())
		must(t, w.sim.Put("kept", "safe"))
		w.wantSettled(3, v36)
	})
}

func TestAMemberThatStartsAfterThePlanKeepsItsPeers(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 3)
		w.spec.Version = v36
		w.killAt(w.plan(), func(c transporttest.Call) bool { return slices.Contains(c.Args, "daemon-reload") })
		plan := w.plan()
		must(t, w.host("h1").Systemctl("daemon-reload"))
		must(t, w.host("h1").Systemctl("start", "etcd"))
		w.apply(plan)
		must(t, w.sim.Put("kept", "safe"))
		w.sim.Forgive()
		w.wantSettled(3, v36)
	})
}

// TestNoSecretIsShown goes through a cluster's life, failures included.
func TestNoSecretIsShown(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 3)
		const password = "correct-horse-battery"
		for i := range w.spec.Inventory.Hosts {
			w.spec.Inventory.Hosts[i].Connection = inventory.Connection{Password: password, SudoPassword: password}
		}
		w.spec.Settings = map[string]string{"discovery-password": password}

		var shown strings.Builder
		log := zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig()), zapcore.AddSync(&shown), zap.DebugLevel))
		run := func(plan *keelson.Plan, err error) {
			must(t, err)
			result, err := plan.Apply(t.Context(), keelson.ApplyOptions{Logger: log, OnEvent: func(e keelson.Event) { fmt.Fprintf(&shown, "%+v %#v\n", e, e) }})
			state, _ := etcd.Inspect(t.Context(), w.hosts, w.spec)
			text, jsonErr := json.Marshal([]any{plan, result, state})
			must(t, jsonErr)
			fmt.Fprintf(&shown, "%v %v %v %s %+v %#v\n", plan, result, err, text, *state.Hosts[0], state.Hosts[0])
		}
		etcdtest.Release{Version: v37, Crashes: true}.Pack(t, w.spec.Artifacts.Dir)
		for _, version := range []string{v35, v36, v37} {
			w.spec.Version = version
			run(etcd.PlanCluster(t.Context(), w.hosts, w.spec))
		}
		run(etcd.PlanReplace(t.Context(), w.hosts, w.spec, "h1", etcd.ReplaceOptions{}))
		run(etcd.PlanRemove(t.Context(), w.hosts, w.spec, "h2"))
		fmt.Fprint(&shown, w.hosts.Calls())
		wantText(t, shown.String(), "did not come back", "promote the learner", "remove the member", "systemctl", "ETCD_DISCOVERY_PASSWORD")

		caKey, err := os.ReadFile(filepath.Join(w.spec.Certs.PKI, "ca-key.pem"))
		must(t, err)
		keys := []string{string(caKey)}
		for _, h := range w.hosts.All() {
			for _, f := range h.Files("/etc/ssl") {
				if strings.Contains(string(f.Data), "PRIVATE KEY") {
					keys = append(keys, string(f.Data))
				}
			}
		}
		if len(keys) != 7 {
			t.Fatalf("found %d keys, want the CA's and two a host", len(keys))
		}
		secrets := []string{password, "PRIVATE KEY"}
		for _, key := range keys {
			secrets = append(secrets, strings.Split(key, "\n")[1:3]...)
		}
		for _, secret := range secrets {
			if i := strings.Index(shown.String(), secret); i >= 0 {
				t.Errorf("%q was shown after %q", secret, shown.String()[max(0, i-200):i])
			}
		}
	})
}

func TestAnInstallEndsWithoutAFounderThatWasRemoved(t *testing.T) {
	for _, settings := range []map[string]string{nil, {"snapshot-count": "9"}} {
		t.Run(fmt.Sprint(settings), func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newWorld(t, 5)
				w.spec.Version = v36
				w.killAt(w.plan(), func(c transporttest.Call) bool { return c.Op == "etcd Range" && w.sim.Put("kept", "safe") == nil })
				for _, h := range w.hosts.All() {
					must(t, h.Systemctl("daemon-reload"))
					must(t, h.Systemctl("enable", "etcd"))
					must(t, h.Systemctl("start", "etcd"))
				}
				w.host("h5").SetDown(true)
				w.apply(w.remove("h5")())
				w.unlist("h5")
				w.sim.Forgive()
				w.spec.Settings = settings
				w.apply(w.plan())
				w.wantSettled(4, v36)
				if got := w.env("h1")["ETCD_INITIAL_CLUSTER_STATE"]; got != "existing" {
					t.Errorf("the cluster state is %q", got)
				}
			})
		})
	}
}

func TestAMemberKeepsItsPathsAndThePlanSaysSo(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v36)
		w.spec.Paths = etcd.Paths{BinDir: "/usr/local/bin/", DataDir: "/data/etcd"}
		plan := w.plan()
		if !plan.Empty() || len(plan.Warnings) != 1 {
			t.Errorf("want no step and one warning:\n%s", plan)
		}
		wantText(t, plan.String(), "h1: the member keeps its data in /var/lib/etcd; /data/etcd is for new members only")
	})
}
