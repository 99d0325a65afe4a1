package etcd_test

import (
	"context"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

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

func TestTheV2CheckReadsTheLongestWALAndAnyThatIsSuspect(t *testing.T) {
	const (
		older, newer = "0000000000000002-0000000000000010.snap", "0000000000000002-0000000000000020.snap"
		clean        = `{"Path":"/"},{"Path":"/0/members/1"},{"Path":"/1"}`
	)
	type snapshot struct{ name, text string }
	for want, snapshots := range map[string][3]snapshot{
		"h2":    {{newer, clean}, {older, clean}, {newer, clean}},
		"h3":    {{newer, clean}, {older, clean}, {}},
		"h1 h2": {{newer, clean + `{"Path":"/1/key"}`}, {older, clean}, {newer, clean}},
		"h2 h3": {{newer, clean}, {older, clean}, {newer, clean + `{"Path":"/2/users/root"}`}},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := newCluster(t, 3, v35)
			for i, h := range w.hosts.All() {
				if s := snapshots[i]; s.name != "" {
					h.WriteFile("/var/lib/etcd/member/snap/"+s.name, []byte(s.text), 0o600)
				}
			}
			w.spec.Version = v36
			w.apply(w.plan())
			var checked []string
			for _, c := range w.hosts.Calls() {
				if slices.Contains(c.Args, "v2store") {
					checked = append(checked, c.Host)
				}
			}
			if got := strings.Join(slices.Sorted(slices.Values(checked)), " "); got != want {
				t.Errorf("the check ran on %q, want %q", got, want)
			}
		})
	}
}
