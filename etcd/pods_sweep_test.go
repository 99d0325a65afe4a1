package etcd_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/transport/transporttest"
)

// podScenario returns a sweep's scenario for a job on static pods. Unless the job
// pauses etcd, quorum must hold and two API servers stay ready.
func (w *world) podScenario(pauses bool, plan func(context.Context) (*keelson.Plan, error)) transporttest.Scenario {
	w.sim.Forgive()
	safe := func() error {
		_, stale := w.readyAPIServers()
		if data := w.sim.Cluster().Data; data["kept"] != "safe" {
			return fmt.Errorf("the data is %v", data)
		}
		return stale
	}
	return w.withDamage(transporttest.Scenario{
		Hosts: w.hosts,
		Run:   planAndApply(plan),
		State: w.describePods,
		Only: func(c transporttest.Call) bool {
			return worthAFault(c) || c.Op == "run" && strings.Contains(c.String(), "kill")
		},
		Check: func() error {
			if pauses {
				return safe()
			}
			if ready, _ := w.readyAPIServers(); ready < 2 {
				return errors.New("fewer than two API servers are ready")
			}
			return cmp.Or(w.keepsQuorum(), safe())
		},
	}, safe)
}

// describePods returns the members, the data, and each host's manifests, API server and leftovers.
func (w *world) describePods() string {
	var lines []string
	for _, h := range w.hosts.All() {
		h.RestartCrashed()
		lines = append(lines, fmt.Sprintln(h.Name(), w.sim.APIServer(h.Name()), w.signsOn(h.Name()), h.Unit("etcd.service").Load))
		if h.Stat(etcdManifest).Exists {
			c := w.container(h.Name())
			flags := slices.DeleteFunc(c.Args, func(arg string) bool { return strings.HasPrefix(arg, "--initial-cluster") })
			lines = append(lines, fmt.Sprintln(h.Name(), c.Image, flags))
		}
		for _, dir := range []string{"/etc/kubernetes", "/usr/local/bin", "/var/lib/keelson"} {
			for name, f := range h.Files(dir) {
				if name, _, _ = strings.Cut(name, ".aside-"); !f.Mode.IsDir() {
					lines = append(lines, fmt.Sprintln(h.Name(), name))
				}
			}
		}
	}
	c := w.sim.Cluster()
	for _, m := range c.Members {
		lines = append(lines, fmt.Sprintln(m.Host, m.Name, m.PeerURLs, m.Version, m.Learner, m.Healthy))
	}
	slices.Sort(lines)
	return fmt.Sprintln(c.Version, c.Data) + strings.Join(lines, "")
}

// podScenarios returns the set-up of each job that changes static pods.
func podScenarios() map[string]func(testing.TB) transporttest.Scenario {
	return map[string]func(testing.TB) transporttest.Scenario{
		"upgrade": func(t testing.TB) transporttest.Scenario {
			w := newKubeadm(t, v35)
			w.wantVersion(v36)
			w.spec.Settings = map[string]string{"snapshot-count": "9"}
			return w.podScenario(false, func(ctx context.Context) (*keelson.Plan, error) { return etcd.PlanCluster(ctx, w.hosts, w.spec) })
		},
		"restore": func(t testing.TB) transporttest.Scenario {
			w := newKubeadm(t, v36)
			opts := w.snapshotAndMoveOn()
			return w.podScenario(true, func(ctx context.Context) (*keelson.Plan, error) { return etcd.PlanRestore(ctx, w.hosts, w.spec, opts) })
		},
		"replace": func(t testing.TB) transporttest.Scenario {
			w := newKubeadm(t, v36)
			return w.podScenario(false, func(ctx context.Context) (*keelson.Plan, error) {
				return etcd.PlanReplace(ctx, w.hosts, w.spec, "h2", etcd.ReplaceOptions{})
			})
		},
		"remove": func(t testing.TB) transporttest.Scenario {
			w := newKubeadm(t, v36)
			return w.podScenario(false, func(ctx context.Context) (*keelson.Plan, error) { return etcd.PlanRemove(ctx, w.hosts, w.spec, "h2") })
		},
		"rotate": func(t testing.TB) transporttest.Scenario {
			w := newKubeadm(t, v36)
			must(t, os.Mkdir(w.spec.Certs.PKI, 0o700))
			w.spec.Certs.KeyType = certs.ECDSAP256
			return w.podScenario(false, func(ctx context.Context) (*keelson.Plan, error) {
				return etcd.PlanRotateCA(ctx, w.hosts, w.spec, etcd.RotateOptions{})
			})
		},
	}
}

// TestSweepPodsSample places every kind of fault where one host's manifests move.
func TestSweepPodsSample(t *testing.T) {
	for name, setup := range podScenarios() {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				var made atomic.Bool
				transporttest.Sweep(t, func(t testing.TB) transporttest.Scenario {
					s := setup(t)
					s.Only = func(c transporttest.Call) bool {
						match := c.Host == "h2" && c.Op == "write" && len(c.Args) == 1 && strings.HasSuffix(c.Args[0], "/etcd.yaml")
						made.CompareAndSwap(false, match)
						return match
					}
					return s
				})
				if !made.Load() {
					t.Error("the job moved no manifest")
				}
			})
		})
	}
}
