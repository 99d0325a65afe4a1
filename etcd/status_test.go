package etcd_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/jobtest"
	"github.com/keelson/keelson/transport/transporttest"
)

func (w *world) status() *etcd.Report {
	w.t.Helper()
	r, err := etcd.Status(w.t.Context(), w.hosts, w.spec)
	must(w.t, err)
	for _, each := range append([]*etcd.Report{r}, r.Neighbours...) {
		jobtest.WantCodes(w.t, each.Problems, each.Warnings)
	}
	return r
}

func TestStatusOfAHealthyCluster(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 5, v36)
		must(t, w.sim.SetLeader("h2"))
		must(t, w.sim.Fragment(1<<30))
		w.sim.SetLag("h3", 4)
		var r *etcd.Report
		w.unchangedBy(func() { r = w.status() })
		want := fmt.Sprintf(`HOST  MEMBER  ROLE      HEALTHY  VERSION  LAG  SIZE     IN USE  QUOTA           CERT EXPIRES
h1    etcd1   follower  yes      3.6.17   0    1.0 GiB  21 KiB  50%% of 2.0 GiB  %[1]s
h2    etcd2   leader    yes      3.6.17   0    1.0 GiB  21 KiB  50%% of 2.0 GiB  %[1]s
h3    etcd3   follower  yes      3.6.17   4    1.0 GiB  21 KiB  50%% of 2.0 GiB  %[1]s
h4    etcd4   follower  yes      3.6.17   0    1.0 GiB  21 KiB  50%% of 2.0 GiB  %[1]s
h5    etcd5   follower  yes      3.6.17   0    1.0 GiB  21 KiB  50%% of 2.0 GiB  %[1]s

Cluster %x has quorum and can take 2 failures. Alarms: none.
`, r.Members[0].CertExpiry.Format(time.DateOnly), w.sim.Cluster().ID)
		if got := r.String(); got != want || !r.OK() || time.Until(r.Members[0].CertExpiry) < 9*365*24*time.Hour {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
		text, err := json.Marshal(r)
		must(t, err)
		wantText(t, string(text), `"faultTolerance":2`, `"alarms":[]`, `"raftLag":4`, `"problems":[]`, fmt.Sprintf(`"clusterID":"%x"`, w.sim.Cluster().ID))
	})
}

func TestStatusFindsProblems(t *testing.T) {
	stop := func(w *world, host string) { must(w.t, w.host(host).Systemctl("stop", "etcd.service")) }
	tests := []struct {
		name   string
		damage func(*world)
		ok     bool
		says   []string
	}{
		{"one stopped", func(w *world) { stop(w, "h1") }, false, []string{"can take 0 failures", "h1: etcd is installed but not running"}},
		{"no quorum", func(w *world) { w.host("h1").SetDown(true); w.host("h2").Wipe() }, false,
			[]string{"does not serve.", "it takes 2 of the 3 voters", "h1: unreachable", "h2: etcd is not installed", "h3    etcd3   follower  no       3.6.17"}},
		{"all stopped", func(w *world) { stop(w, "h1"); stop(w, "h2"); stop(w, "h3") }, false, []string{"No member answers. Alarms: unknown.", "h3: etcd is installed but not running"}},
		{"nearly full", func(w *world) { must(w.t, w.sim.Fragment(1800<<20)) }, false, []string{"h2: its database takes 87% of 2.0 GiB"}},
		{"out of space", func(w *world) { must(w.t, w.sim.RaiseAlarm("h1", "NOSPACE")) }, false, []string{"Alarms: NOSPACE"}},
		{"corrupt", func(w *world) { must(w.t, w.sim.RaiseAlarm("h1", "CORRUPT")) }, false, []string{"the alarm CORRUPT is raised", "h1: the alarm CORRUPT names the member etcd1"}},
		{"far behind", func(w *world) {
			for range 6000 {
				must(w.t, w.sim.Put("k", ""))
			}
			w.sim.SetLag("h3", 5500)
		}, false, []string{"h3: it is 5500 entries behind"}},
		{"about to expire", func(w *world) { time.Sleep(time.Until(w.status().Members[0].CertExpiry) - 24*time.Hour) }, false, []string{"h1: its certificate expires on"}},
		{"expired", func(w *world) { time.Sleep(time.Until(w.status().Members[0].CertExpiry) + time.Hour) }, false, []string{"h1: its certificate expired on"}},
		{"set to split off", func(w *world) { w.editEnv("h2", map[string]string{"ETCD_FORCE_NEW_CLUSTER": "true"}) }, false, []string{"h2: its settings hold ETCD_FORCE_NEW_CLUSTER"}},
		{"turned away", func(w *world) { must(w.t, w.sim.SetAuth("admin")) }, false, []string{"set User"}},
		{"left the inventory", func(w *world) { w.unlist("h3") }, true, []string{"etcd3: it is a member, but no etcd host of the inventory is", "can take 1 failure"}},
		{"another program on disk", func(w *world) {
			w.host("h2").WriteFile("/usr/local/bin/etcd", etcdtest.Release{Version: v37}.Program("etcd"), 0o755)
		}, true, []string{"h2: it runs 3.6.17, but would restart as 3.7.4"}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, 3, v36)
				tt.damage(w)
				r := w.status()
				if wantText(t, r.String(), tt.says...); r.OK() != tt.ok {
					t.Errorf("OK is %v for\n%s", r.OK(), r)
				}
			})
		})
	}
}

func TestAHostThatTurnsTheLoginDownIsNotTakenForGone(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		w.hosts.Intercept(func(transporttest.Call, func() error) error { return fs.ErrPermission })
		problems := w.status().Problems
		wantNoted(t, problems, code.PermissionDenied, "h1", "h2", "h3")
		if n := wantNote(t, problems, code.QuorumUnknown); strings.Contains(n.Remedy, "restore") {
			t.Errorf("it advises: %s", n.Remedy)
		}
	})
}
