package etcd_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport/transporttest"
)

// newV2Cluster returns three members that serve the v2 API, as KubeKey's do.
func newV2Cluster(t *testing.T) *world {
	w := newWorld(t, 3)
	w.spec.Settings = map[string]string{"enable-v2": "true", "snapshot-count": "10"}
	w.installed(v35).spec.Settings = nil
	return w
}

// healthProber returns a function that asks every member that runs for /health.
func (w *world) healthProber() func() {
	certSpec := w.spec.Certs
	certSpec.Inventory = w.spec.Inventory
	config, err := certs.ClientTLS(w.t.Context(), w.hosts, certSpec, "root")
	must(w.t, err)
	return func() {
		for _, h := range w.hosts.All() {
			dial := func(_ context.Context, _, addr string) (net.Conn, error) { return h.Dial(addr) }
			client := &http.Client{Transport: &http.Transport{TLSClientConfig: config.Clone(), DialContext: dial, DisableKeepAlives: true}}
			if response, err := client.Get("https://" + h.Addresses()[0].String() + ":2379/health"); err == nil {
				_ = response.Body.Close()
			}
		}
	}
}

// probeAroundRestarts probes every member now, and before and after each restart.
func (w *world) probeAroundRestarts() {
	probe := w.healthProber()
	probe()
	w.hosts.Intercept(func(call transporttest.Call, act func() error) error {
		if isRestart(call) {
			probe()
			defer probe()
		}
		return act()
	})
}

// hostsWithCode lists the hosts of the notes that have a code.
func hostsWithCode(notes []keelson.Note, c keelson.Code) []string {
	var hosts []string
	for _, n := range notes {
		if n.Code == c {
			hosts = append(hosts, n.Host)
		}
	}
	slices.Sort(hosts)
	return hosts
}

// refusesHosts requires a plan that changes nothing, and is blocked with a code on just these hosts.
func (w *world) refusesHosts(c keelson.Code, hosts ...string) {
	w.t.Helper()
	w.refuses(w.plan)
	if plan := w.plan(); !slices.Equal(hostsWithCode(plan.Blockers, c), hosts) {
		w.t.Errorf("want %s for %q in:\n%s", c, hosts, plan)
	}
}

func TestUpgradeUnderHealthProbes(t *testing.T) {
	for name, tc := range map[string]struct{ from, enableV2 string }{
		"3.5 with v2":    {v35, "true"},
		"3.4 with v2":    {v34, "true"},
		"3.4 without v2": {v34, ""},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newWorld(t, 3)
				w.spec.Settings = map[string]string{"enable-v2": tc.enableV2, "snapshot-count": "10"}
				w.installed(tc.from)
				w.probeAroundRestarts()
				w.spec.Version, w.spec.MultiHop = v36, true
				w.apply(w.plan())
				w.wantSettled(3, v36)
			})
		})
	}
}

func TestV2KeysAmongProbesAreFoundWithV2StillOn(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newV2Cluster(t)
		must(t, w.sim.SetV2Data(true))
		w.probeAroundRestarts()
		w.spec.Version = v36
		w.unchangedBy(func() {
			result, err := w.plan().Apply(t.Context(), keelson.ApplyOptions{})
			if err == nil || hostsWithCode(result.Notes, code.V2Data) == nil {
				t.Errorf("the run ended with %v and the notes %v", err, result.Notes)
			}
		})
	})
}

func TestTurningV2OffCanBeInterrupted(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newV2Cluster(t)
		w.spec.Version = v36
		// The file then has v2 off, and the process has it on.
		w.killAt(w.plan(), isRestart)
		w.probeAroundRestarts()
		w.apply(w.plan())
		w.wantSettled(3, v36)
	})
}

func TestV2IsNeverLeftBesideANewerMember(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newV2Cluster(t)
		w.spec.Version, w.spec.Limit = v36, []string{"h2"}
		w.refusesHosts(code.V2APIOn, "h1", "h3")

		w.spec.Version, w.spec.Limit, w.spec.Settings = "", nil, map[string]string{"enable-v2": ""}
		w.apply(w.plan())
		w.spec.Version, w.spec.Limit = v36, []string{"h2"}
		w.apply(w.plan())
		w.spec.Version, w.spec.Limit, w.spec.Settings = "", nil, map[string]string{"enable-v2": "true"}
		w.refusesHosts(code.V2APIOn, "h1", "h3")
	})
}

func TestADowngradeTurnsV2OnLast(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		w.probeAroundRestarts()
		w.spec.Version, w.spec.Downgrade, w.spec.Settings = v35, true, map[string]string{"enable-v2": "true"}
		w.apply(w.plan())
		w.wantSettled(3, v35)
		if got := w.env("h1")["ETCD_ENABLE_V2"]; got != "true" {
			t.Errorf("enable-v2 is %q", got)
		}
	})
}

func TestWayOutAfterAProbeCrashedTheUpgradedMembers(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newV2Cluster(t)
		w.installerPuts(v36, "h1", "h2")
		w.spec.Version = ""
		if got := hostsWithCode(w.plan().Warnings, code.V2APIOn); !slices.Equal(got, []string{"h3"}) {
			t.Errorf("the warning is for %q", got)
		}
		wantNoted(t, w.status().Warnings, code.V2APIOn, "h3")
		w.healthProber()()
		w.spec.Version = v36
		w.refusesHosts(code.WrongBinary, "h1", "h2")

		w.spec.Version = v35
		w.apply(w.plan())
		w.sim.Forgive()
		w.probeAroundRestarts()
		w.spec.Version = v36
		w.apply(w.plan())
		w.wantSettled(3, v36)
	})
}

// raftSnapshot frames text as a .snap file.
func raftSnapshot(text string) []byte {
	checksum := crc32.Checksum([]byte(text), crc32.MakeTable(crc32.Castagnoli))
	file := binary.AppendUvarint([]byte{0x08}, uint64(checksum))
	file = binary.AppendUvarint(append(file, 0x12), uint64(len(text)))
	return append(file, text...)
}

func TestTheV2CheckReadsTheLongestWALAndAnyThatIsInDoubt(t *testing.T) {
	const clean = `{"Path":"/"},{"Path":"/0/members/1"},{"Path":"/1"}`
	name := func(index int) string { return fmt.Sprintf("/var/lib/etcd/member/snap/%016x-%016x.snap", 2, index) }
	save := func(host string, index int, file []byte) func(*world) {
		return func(w *world) { w.host(host).WriteFile(name(index), file, 0o600) }
	}
	for what, test := range map[string]struct {
		change func(*world)
		want   string
	}{
		"the oldest covers all": {func(*world) {}, "h2"},
		"one has no snapshot":   {func(w *world) { w.host("h3").Remove(name(20)) }, "h3"},
		"keys":                  {save("h1", 20, raftSnapshot(clean+`{"Path":"/1/key"}`)), "h1 h2"},
		"users":                 {save("h3", 20, raftSnapshot(clean+`{"Path":"/2/users/root"}`)), "h2 h3"},
		"a damaged snapshot":    {save("h3", 30, raftSnapshot(clean)[:30]), "h2 h3"},
		"a snapshot from before a restart may not be in the WAL": {func(w *world) {
			must(w.t, w.host("h1").Systemctl("restart", "etcd"))
			time.Sleep(time.Minute)
		}, "h1 h2"},
		"the oldest saves another meanwhile": {func(w *world) {
			w.hosts.Intercept(func(call transporttest.Call, act func() error) error {
				if slices.Contains(call.Args, "v2store") {
					save("h2", 30, raftSnapshot(clean))(w)
				}
				return act()
			})
		}, "h1 h2 h3"},
	} {
		t.Run(what, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, 3, v35)
				time.Sleep(time.Minute)
				for host, index := range map[string]int{"h1": 20, "h2": 10, "h3": 20} {
					save(host, index, raftSnapshot(clean))(w)
				}
				test.change(w)
				w.spec.Version = v36
				w.apply(w.plan())
				var checked []string
				for _, c := range w.hosts.Calls() {
					if slices.Contains(c.Args, "v2store") {
						checked = append(checked, c.Host)
					}
				}
				if got := strings.Join(slices.Sorted(slices.Values(checked)), " "); got != test.want {
					t.Errorf("the check ran on %q, want %q", got, test.want)
				}
			})
		})
	}
}
