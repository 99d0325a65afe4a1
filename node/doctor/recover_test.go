package doctor_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/jobtest"
	"github.com/keelson/keelson/internal/redate"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node/doctor"
	"github.com/keelson/keelson/node/nodetest"
	"github.com/keelson/keelson/transport/transporttest"
)

const (
	pastLeaves = 400 * 24 * time.Hour
	pastCAs    = 3700 * 24 * time.Hour
)

// A fakeCluster is kubeadm's control planes and the worker w1 on the fakes. Its
// kubelets start their static pods only if they can log in.
type fakeCluster struct {
	t        testing.TB
	hosts    *transporttest.Hosts
	etcd     *etcdtest.Simulator
	kubelets map[string]*nodetest.Kubelet
	spec     doctor.Spec
}

func newFakeCluster(t testing.TB, controlPlanes ...string) *fakeCluster {
	c := &fakeCluster{t: t, hosts: transporttest.New(append(slices.Clone(controlPlanes), "w1")...), kubelets: map[string]*nodetest.Kubelet{}}
	c.etcd = etcdtest.New(t, c.hosts)
	c.etcd.InitKubeadm(t, "3.6.5", controlPlanes...)
	c.etcd.JoinKubeadm(t, "w1")
	api := nodetest.Attach(c.hosts, controlPlanes[0])
	api.SetReady(func() bool {
		return slices.ContainsFunc(controlPlanes, func(host string) bool { return c.etcd.APIServer(host).Ready })
	})
	c.spec.Nodes.Cluster, c.spec.Inventory = api, &inventory.Inventory{}
	for _, h := range c.hosts.All() {
		listed := inventory.Host{Name: h.Name(), Address: h.Addresses()[0].String(), Roles: []inventory.Role{inventory.Worker}}
		opts := nodetest.Options{SelfSigned: true, StaticPods: h.Daemon("kubelet")}
		if h.Name() != "w1" {
			listed.Roles, opts.Server = []inventory.Role{inventory.ControlPlane, inventory.Etcd}, "https://"+listed.Address+":6443"
		}
		c.spec.Inventory.Hosts = append(c.spec.Inventory.Hosts, listed)
		c.check(h.Systemctl("stop", "kubelet"))
		c.kubelets[h.Name()] = api.Join(h.Name(), opts)
		c.check(errors.Join(h.Systemctl("daemon-reload"), h.Systemctl("restart", "kubelet")))
	}
	time.Sleep(time.Minute)
	return c
}

func inFakeCluster(t *testing.T, test func(t *testing.T, c *fakeCluster)) {
	synctest.Test(t, func(t *testing.T) { test(t, newFakeCluster(t, "cp1", "cp2", "cp3")) })
}

func (c *fakeCluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *fakeCluster) reboot() {
	for _, h := range c.hosts.All() {
		h.SetDown(true)
	}
	for _, h := range c.hosts.All() {
		h.SetDown(false)
	}
}

func (c *fakeCluster) plan() *keelson.Plan {
	c.t.Helper()
	plan, err := doctor.PlanRecover(c.t.Context(), c.hosts, c.spec)
	c.check(err)
	jobtest.CheckPlan(c.t, plan)
	return plan
}

func (c *fakeCluster) try(ctx context.Context) (*keelson.Result, error) {
	plan, err := doctor.PlanRecover(ctx, c.hosts, c.spec)
	if err != nil {
		return nil, err
	}
	result, err := plan.Apply(ctx, keelson.ApplyOptions{})
	jobtest.WantCodes(c.t, result.Notes)
	return result, err
}

// recover requires a run to succeed, to leave no problem, and to be the last that has work.
func (c *fakeCluster) recover() *keelson.Result {
	c.t.Helper()
	result, err := c.try(c.t.Context())
	c.check(err)
	for host, k := range c.kubelets {
		if err := k.Health(); err != nil || !k.Status().Ready {
			c.t.Errorf("%s is not healthy: %v", host, err)
		}
	}
	report, err := doctor.Check(c.t.Context(), c.hosts, c.spec)
	c.check(err)
	if !report.OK() {
		c.t.Errorf("problems are left:\n%v", report)
	}
	if again := c.plan(); !again.UpToDate() {
		c.t.Errorf("a second run has work:\n%v", again)
	}
	return result
}

// changes returns the recorded calls that may have changed one of the hosts.
func (c *fakeCluster) changes(hosts ...string) (calls []string) {
	for _, call := range c.hosts.Calls() {
		if changesHost(call) && slices.Contains(hosts, call.Host) && !strings.Contains(call.String(), ".lock") {
			calls = append(calls, call.String())
		}
	}
	return calls
}

func changesHost(call transporttest.Call) bool {
	if call.Op != "run" {
		return call.Op == "write"
	}
	onlyLooks := strings.Contains(call.String(), "journalctl") || strings.Contains(call.String(), "df -Pk")
	return !onlyLooks
}

func hasNote(notes []keelson.Note, want keelson.Code) bool {
	return slices.ContainsFunc(notes, func(n keelson.Note) bool { return n.Code == want })
}

func hostStatuses(r *keelson.Result) map[string]keelson.HostStatus {
	statuses := map[string]keelson.HostStatus{}
	for _, h := range r.Hosts {
		statuses[h.Host] = h.Status
	}
	return statuses
}

func TestRecoverAnExpiredCluster(t *testing.T) {
	for _, c := range []struct {
		name   string
		age    time.Duration
		reboot bool
	}{
		{"leaves, rebooted", pastLeaves, true},
		{"leaves, running", pastLeaves, false},
		{"CAs, rebooted", pastCAs, true},
		{"CAs, running", pastCAs, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			inFakeCluster(t, func(t *testing.T, cluster *fakeCluster) {
				time.Sleep(c.age)
				if c.reboot {
					cluster.reboot()
				}
				notes := cluster.recover().Notes
				if last := notes[len(notes)-1]; last.Code != code.AdminKubeconfig {
					t.Errorf("the last note is %v", last)
				}
				for _, untrue := range []keelson.Code{code.RestartNeeded, code.ClusterInfoUnknown, code.APIUnreachable, code.KubeletNeeded} {
					if hasNote(notes, untrue) {
						t.Errorf("a note has the code %s: %v", untrue, notes)
					}
				}
			})
		})
	}
}

func TestRecoverLeavesAHealthyClusterAlone(t *testing.T) {
	inFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		c.hosts.ResetCalls()
		if result := c.recover(); result.Changed || c.changes("cp1", "cp2", "cp3", "w1") != nil {
			t.Errorf("it made changes: %v", c.changes("cp1", "cp2", "cp3", "w1"))
		}
	})
}

func TestRecoverOneControlPlaneTouchesNoOther(t *testing.T) {
	inFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		c.kubelets["cp2"].Expire()
		c.hosts.Host("cp2").SetDown(true)
		c.hosts.Host("cp2").SetDown(false)
		c.hosts.ResetCalls()
		c.recover()
		if calls := c.changes("cp1", "cp3", "w1"); calls != nil {
			t.Errorf("it changed healthy hosts: %v", calls)
		}
	})
}

func TestRecoverCarriesOnPastAnUnreachableHost(t *testing.T) {
	for _, lost := range []string{"w1", "cp3"} {
		t.Run(lost, func(t *testing.T) {
			inFakeCluster(t, func(t *testing.T, c *fakeCluster) {
				time.Sleep(pastLeaves)
				c.reboot()
				c.hosts.Host(lost).SetDown(true)
				result, err := c.try(t.Context())
				want := map[string]keelson.HostStatus{"cp1": keelson.HostChanged, "cp2": keelson.HostChanged, "cp3": keelson.HostChanged, "w1": keelson.HostChanged}
				want[lost] = keelson.HostSkipped
				if got := hostStatuses(result); err == nil || !maps.Equal(got, want) {
					t.Fatalf("the hosts ended as %v, with the error %v", got, err)
				}
				c.check(c.kubelets["cp2"].Health())

				c.hosts.Host(lost).SetDown(false)
				c.recover()
			})
		})
	}
}

func TestRecoverStopsWhereARestoreIsNeeded(t *testing.T) {
	inFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		id := c.etcd.Cluster().ID
		time.Sleep(pastLeaves)
		c.reboot()
		c.hosts.Host("cp2").SetDown(true)
		c.hosts.Host("cp3").SetDown(true)
		began := time.Now()
		_, err := c.try(t.Context())
		blocked, ok := errors.AsType[*keelson.BlockedError](err)
		if !ok || !hasNote(blocked.Blockers, code.BeyondRecovery) || time.Since(began) > time.Minute {
			t.Fatalf("after %v, the error is %v", time.Since(began), err)
		}
		if again := c.plan(); !hasNote(again.Blockers, code.BeyondRecovery) {
			t.Errorf("the next plan is not refused:\n%v", again)
		}

		c.hosts.Host("cp2").SetDown(false)
		c.hosts.Host("cp3").SetDown(false)
		c.recover()
		if got := c.etcd.Cluster(); got.ID != id || len(got.Members) != 3 {
			t.Errorf("etcd is now %+v", got)
		}
	})
}

func TestRecoverNamesALostQuorumWhoseMembersAreNotListed(t *testing.T) {
	inFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		time.Sleep(pastLeaves)
		c.reboot()
		c.spec.Inventory.Hosts = slices.Delete(c.spec.Inventory.Hosts, 1, 3)
		_, err := c.try(t.Context())
		if blocked, ok := errors.AsType[*keelson.BlockedError](err); !ok || !hasNote(blocked.Blockers, code.BeyondRecovery) {
			t.Errorf("the error is %v", err)
		}
	})
}

func TestRecoverNamesASchedulerThatIsAway(t *testing.T) {
	inFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		c.hosts.Host("cp2").Remove("/etc/kubernetes/manifests/kube-scheduler.yaml")
		if plan := c.plan(); !hasNote(plan.Warnings, code.ControlPlaneMissing) {
			t.Errorf("the plan is\n%v", plan)
		}
	})
}

func TestRecoverSaysWhatAnExternalCAMustSign(t *testing.T) {
	inFakeCluster(t, func(t *testing.T, c *fakeCluster) {
		for _, h := range c.hosts.All() {
			for _, key := range []string{"ca.key", "front-proxy-ca.key", "etcd/ca.key"} {
				h.Remove("/etc/kubernetes/pki/" + key)
			}
		}
		time.Sleep(pastLeaves)
		c.reboot()
		if plan := c.plan(); !hasNote(plan.Blockers, code.SignatureNeeded) {
			t.Errorf("the plan is not refused:\n%v", plan)
		}
	})
}

// A fault goes at every eighth call that changes a host, and every 64th other.
// KEELSON_SWEEP=changes tries every change, and "all" every call.
func TestSweepRecover(t *testing.T) {
	depth := os.Getenv("KEELSON_SWEEP")
	withCAs := map[string]bool{"leaves": false}
	if depth != "" {
		withCAs["CAs"] = true
	}
	for name, cas := range withCAs {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				transporttest.Sweep(t, func(t testing.TB) transporttest.Scenario { return recoverScenario(t, cas, depth) })
			})
		})
	}
}

func recoverScenario(t testing.TB, cas bool, depth string) transporttest.Scenario {
	c := newFakeCluster(t, "cp1")
	id, keys := c.etcd.Cluster().ID, c.keys()
	c.backdate(cas)
	c.reboot()
	changes, others := 0, 0
	return transporttest.Scenario{
		Hosts: c.hosts,
		Run: func(ctx context.Context) error {
			_, err := c.try(ctx)
			return err
		},
		Check: func() error {
			if !maps.Equal(c.keys(), keys) {
				return errors.New("a key of the control plane has changed, or has been copied")
			}
			return nil
		},
		State: func() string {
			state := fmt.Sprintln("same etcd", c.etcd.Cluster().ID == id)
			for _, h := range c.hosts.All() {
				k := c.kubelets[h.Name()]
				state += fmt.Sprintln(h.Name(), k.Health(), k.Status().Ready, c.etcd.APIServer(h.Name()), h.Stat("/var/lib/keelson/node/repair.json").Exists)
			}
			report, err := doctor.Check(t.Context(), c.hosts, c.spec)
			c.check(err)
			return state + fmt.Sprint(report.Problems)
		},
		Between: func() { time.Sleep(25 * time.Second) }, // past a lease's life
		Only: func(call transporttest.Call) bool {
			if changesHost(call) {
				changes++
				return changes%8 == 0 || depth != ""
			}
			others++
			return others%64 == 0 || depth == "all"
		},
	}
}

// backdate expires the certificates with no sleep. The worlds of a sweep share one
// clock, and their years would add up to more than it can count.
func (c *fakeCluster) backdate(cas bool) {
	signer := redate.Signer{End: time.Now().Add(-time.Hour), CAs: cas}
	for _, file := range c.hosts.Host("cp1").Files("/etc/kubernetes/pki") {
		signer.Learn(file.Data)
	}
	for _, h := range c.hosts.All() {
		for _, dir := range []string{"/etc/kubernetes", "/var/lib/kubelet/pki"} {
			for name, file := range h.Files(dir) {
				if data := signer.Rewrite(c.t, file.Data); file.Link == "" && !slices.Equal(data, file.Data) {
					h.WriteFile(name, data, file.Mode)
				}
			}
		}
	}
}

// keys returns the hash of each key file in the hosts' PKI directories.
func (c *fakeCluster) keys() map[string]string {
	keys := map[string]string{}
	for _, h := range c.hosts.All() {
		for name, file := range h.Files("/etc/kubernetes/pki") {
			if strings.HasSuffix(name, ".key") {
				keys[h.Name()+name] = file.SHA256
			}
		}
	}
	return keys
}
