package etcd_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport/transporttest"
)

// installerPuts writes a release over the binaries of some hosts, and restarts etcd there.
func (w *world) installerPuts(version string, hosts ...string) {
	for _, name := range hosts {
		w.overwriteBinaries(version, name)
		_ = w.host(name).Systemctl("restart", "etcd") // it may well not start
	}
}

func (w *world) overwriteBinaries(version, host string) {
	for _, program := range []string{"etcd", "etcdctl", "etcdutl"} {
		w.host(host).WriteFile("/usr/local/bin/"+program, etcdtest.Release{Version: version}.Program(program), 0o755)
	}
}

func TestWrongBinariesAreRepaired(t *testing.T) {
	for _, down := range [][]string{{"h2"}, {"h1", "h3"}, {"h1", "h2", "h3"}} {
		t.Run(strings.Join(down, " "), func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, 3, v36)
				before := w.sim.Cluster()
				for _, h := range w.hosts.All() {
					w.overwriteBinaries(v35, h.Name())
					w.editEnv(h.Name(), map[string]string{"ETCD_V2_DEPRECATION": "not-yet"}) // fatal to 3.6
				}
				w.installerPuts(v35, down...)
				for _, version := range []string{"", v35, v37} {
					w.spec.Version = version
					w.refusesHosts(code.WrongBinary, down...)
				}

				w.spec.Version = v36
				w.apply(w.plan())
				w.sim.Forgive()
				w.wantSettled(3, v36)
				sameID := func(a, b etcdtest.Member) bool { return a.ID == b.ID }
				if after := w.sim.Cluster(); after.ID != before.ID || !slices.EqualFunc(after.Members, before.Members, sameID) {
					t.Errorf("the cluster was %+v and is %+v", before, after)
				}
			})
		})
	}
}

func TestABrokenBinaryIsRepaired(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		w.host("h2").WriteFile("/usr/local/bin/etcd", []byte("truncated"), 0o755)
		_ = w.host("h2").Systemctl("restart", "etcd")
		w.spec.Limit = []string{"h1"}
		w.refusesHosts(code.WrongBinary, "h2")
		w.spec.Limit = nil
		w.apply(w.plan())
		w.sim.Forgive()
		w.wantSettled(3, v36)
	})
}

func TestRepairOfWrongBinariesCanBeInterrupted(t *testing.T) {
	for name, match := range map[string]func(transporttest.Call) bool{
		"before the binaries": func(c transporttest.Call) bool {
			return c.Op == "write" && slices.Contains(c.Args, "/usr/local/bin/etcd")
		},
		"before a start": isRestart,
		"after a start":  func(c transporttest.Call) bool { return c.Op == "dial" },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, 3, v36)
				w.installerPuts(v35, "h1", "h2", "h3")
				w.killAt(w.plan(), match)
				w.apply(w.plan())
				w.sim.Forgive()
				w.wantSettled(3, v36)
			})
		})
	}
}
