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
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/transport/transporttest"
)

// scenario returns a sweep's scenario for a workflow in this world.
func (w *world) scenario(plan func(context.Context) (*keelson.Plan, error)) transporttest.Scenario {
	w.sim.Forgive()
	hadData := w.sim.Cluster().Data["kept"] != ""
	safe := func() error {
		if data := w.sim.Cluster().Data; hadData && data["kept"] != "safe" {
			return fmt.Errorf("the data is %v", data)
		}
		return w.foreignKey()
	}
	// Only a change of version keeps three voters throughout, and so can spare a host.
	members := w.sim.Cluster().Members
	spare := len(members) == 3 && members[0].Version != "" && members[0].Version != w.spec.Version
	return w.withDamage(transporttest.Scenario{
		Hosts: w.hosts,
		Run:   planAndApply(plan),
		Check: func() error {
			if harm := append(w.sim.Outages(), w.sim.Stalls()...); len(harm) > 0 {
				return fmt.Errorf("writes were held up: %q", harm)
			}
			return safe()
		},
		State: w.describe,
		Only:  worthAFault,
	}, func() error {
		if spare {
			return cmp.Or(w.keepsQuorum(), safe())
		}
		return safe()
	})
}

// discardingScenario is [world.scenario] for a job that ends the cluster. h1's data must stay on its disk.
func (w *world) discardingScenario(plan func(context.Context) (*keelson.Plan, error), state func() string) transporttest.Scenario {
	data := w.database("h1")
	safe := func() error {
		if !w.holds("h1", data) {
			return errors.New("h1 lost its data")
		}
		return nil
	}
	return w.withDamage(transporttest.Scenario{Hosts: w.hosts, Run: planAndApply(plan), Check: safe, State: state, Only: worthAFault}, safe)
}

// worthAFault chooses the calls that leave a mark on a host or the cluster. With
// KEELSON_SWEEP=all it chooses every call, which takes several minutes.
func worthAFault(c transporttest.Call) bool {
	args := strings.Join(c.Args, " ")
	switch {
	case os.Getenv("KEELSON_SWEEP") == "all":
		return true
	case c.Op == "write":
		return !strings.Contains(args, ".lock") && !strings.Contains(args, "v2-check")
	case c.Op == "run":
		return strings.HasPrefix(args, "systemctl") && !strings.Contains(args, "reset-failed")
	}
	return slices.Contains([]string{"etcd MemberAdd", "etcd MemberPromote", "etcd MemberRemove", "etcd MoveLeader", "etcd Downgrade"}, c.Op)
}

// foreignKey reports a key on a host other than its own.
func (w *world) foreignKey() error {
	for _, h := range w.hosts.All() {
		for name := range h.Files("/etc/ssl") {
			if strings.HasSuffix(name, "-key.pem") && !strings.HasSuffix(name, "-"+h.Name()+"-key.pem") {
				return fmt.Errorf("%s holds %s", h.Name(), name)
			}
		}
	}
	return nil
}

// describe returns the members, the data, and each host's service, files and trust.
func (w *world) describe() string {
	c := w.sim.Cluster()
	lines := []string{fmt.Sprint(c.Version, c.Downgrading, c.Data)}
	for _, m := range c.Members {
		lines = append(lines, fmt.Sprintln(m.Host, m.Name, m.PeerURLs, m.Version, m.Learner, m.Healthy))
	}
	const ca = "/etc/ssl/etcd/ssl/ca.pem"
	for _, h := range w.hosts.All() {
		unit, env := h.Unit("etcd.service"), w.env(h.Name())
		delete(env, "ETCD_INITIAL_CLUSTER_TOKEN")
		delete(env, "ETCD_INITIAL_CLUSTER")
		lines = append(lines, fmt.Sprintln(h.Name(), unit.Load, unit.Active, unit.Enabled, h.Unit(snapshotTimer).Enabled, h.Unit(snapshotTimer).Active, env, h.Stat(ca).SHA256 == w.host("h1").Stat(ca).SHA256))
		for _, dir := range []string{"/usr/local/bin", "/var/lib/keelson", "/etc/ssl"} {
			for name, f := range h.Files(dir) {
				if dir != "/usr/local/bin" {
					f.SHA256 = ""
				}
				lines = append(lines, fmt.Sprintln(h.Name(), name, f.SHA256))
			}
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

// clusterScenarios returns the set-up of each job that changes members.
func clusterScenarios(t *testing.T) map[string]func(testing.TB) transporttest.Scenario {
	archives := etcdtest.Archives(t, v35, v36, v37)
	apply := func(w *world) transporttest.Scenario {
		return w.scenario(func(ctx context.Context) (*keelson.Plan, error) { return etcd.PlanCluster(ctx, w.hosts, w.spec) })
	}
	return map[string]func(testing.TB) transporttest.Scenario{
		"install": func(t testing.TB) transporttest.Scenario {
			w := newWorldWith(t, 3, archives)
			w.spec.Version = v36
			return apply(w)
		},
		"upgrade": func(t testing.TB) transporttest.Scenario {
			w := newWorldWith(t, 3, archives).installed(v35)
			w.spec.Version, w.spec.Settings = v36, map[string]string{"snapshot-count": "9"}
			return apply(w)
		},
		"downgrade": func(t testing.TB) transporttest.Scenario {
			w := newWorldWith(t, 3, archives).installed(v37)
			w.spec.Version, w.spec.Downgrade = v36, true
			return apply(w)
		},
		"grow": func(t testing.TB) transporttest.Scenario {
			w := newWorldWith(t, 1, archives).installed(v36)
			w.apply(w.planSchedule(etcd.ScheduleOptions{}))
			w.spec.Service.User = "etcd"
			w.grow(2)
			return apply(w)
		},
		"remove": func(t testing.TB) transporttest.Scenario {
			w := newWorldWith(t, 3, archives).installed(v36)
			must(t, w.sim.SetLeader("h2"))
			return w.scenario(func(ctx context.Context) (*keelson.Plan, error) { return etcd.PlanRemove(ctx, w.hosts, w.spec, "h2") })
		},
		"schedule": func(t testing.TB) transporttest.Scenario {
			w := newWorldWith(t, 2, archives).installed(v36)
			return w.scenario(func(ctx context.Context) (*keelson.Plan, error) {
				return etcd.PlanSchedule(ctx, w.hosts, w.spec, etcd.ScheduleOptions{Keep: 1})
			})
		},
		"unschedule": func(t testing.TB) transporttest.Scenario {
			w := newWorldWith(t, 2, archives).installed(v36)
			w.apply(w.planSchedule(etcd.ScheduleOptions{}))
			return w.scenario(func(ctx context.Context) (*keelson.Plan, error) {
				return etcd.PlanSchedule(ctx, w.hosts, w.spec, etcd.ScheduleOptions{Off: true})
			})
		},
		"uninstall": func(t testing.TB) transporttest.Scenario {
			w := newWorldWith(t, 2, archives).installed(v36).withClient()
			w.apply(w.planSchedule(etcd.ScheduleOptions{}))
			return w.discardingScenario(func(ctx context.Context) (*keelson.Plan, error) {
				return etcd.PlanUninstall(ctx, w.hosts, w.spec, etcd.UninstallOptions{})
			}, func() string { return fmt.Sprint(w.leftOn("h1"), w.leftOn("h2"), w.leftOn("cp")) })
		},
		"survivor": func(t testing.TB) transporttest.Scenario {
			w := newWorldWith(t, 2, archives).installed(v36)
			w.host("h2").Wipe()
			return w.discardingScenario(func(ctx context.Context) (*keelson.Plan, error) {
				return etcd.PlanRestore(ctx, w.hosts, w.spec, etcd.RestoreOptions{Survivor: "h1"})
			}, func() string { return fmt.Sprint(w.sim.Cluster().Data, len(w.sim.Cluster().Members), w.status().OK()) })
		},
		"api servers": func(t testing.TB) transporttest.Scenario {
			w := newListingKubeadm(t)
			w.apply(w.remove("h3")())
			w.unlist("h3")
			w.spec.UpdateAPIServers = true
			s := apply(w)
			s.State = func() string { return w.serversOf("h1") + " " + w.serversOf("h2") }
			s.CheckDamaged, s.Reserve = nil, 0
			s.Check = func() error {
				if !w.sim.APIServer("h1").Ready && !w.sim.APIServer("h2").Ready {
					return errors.New("no API server is ready")
				}
				return nil
			}
			return s
		},
		"replace": func(t testing.TB) transporttest.Scenario {
			w := newWorldWith(t, 3, archives).installed(v36)
			must(t, w.host("h1").Systemctl("stop", "etcd"))
			return w.scenario(func(ctx context.Context) (*keelson.Plan, error) {
				return etcd.PlanReplace(ctx, w.hosts, w.spec, "h1", etcd.ReplaceOptions{})
			})
		},
	}
}

// TestSweepSample places every kind of fault at one call in the middle of each job.
// The whole sweep runs with the lab's tests.
func TestSweepSample(t *testing.T) {
	calls := map[string]string{
		"install": "h2: run systemctl start", "upgrade": "h2: write /usr/local/bin/.keelson-previous", "downgrade": "etcd MoveLeader",
		"grow": "etcd MemberAdd", "remove": "etcd MemberRemove", "replace": "etcd MemberPromote",
		"schedule": "h2: run systemctl enable", "unschedule": "h2: run systemctl disable", "uninstall": "h2: write /etc/ssl", "survivor": "h2: run systemctl start",
		"api servers": "h1: write /etc/kubernetes/manifests",
	}
	for name, setup := range clusterScenarios(t) {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				var made atomic.Bool
				chosen := func(c transporttest.Call) bool {
					match := strings.Contains(c.String(), calls[name])
					made.CompareAndSwap(false, match)
					return match
				}
				transporttest.Sweep(t, func(t testing.TB) transporttest.Scenario {
					s := setup(t)
					s.Only = chosen
					return s
				})
				if !made.Load() {
					t.Errorf("the job made no call %q", calls[name])
				}
			})
		})
	}
}
