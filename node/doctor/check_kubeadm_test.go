package doctor_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/doctor"
	"github.com/keelson/keelson/transport/transporttest"
)

// withKubeadm runs a test on three stacked control planes and a worker.
func withKubeadm(t *testing.T, test func(*testing.T, *patient)) {
	synctest.Test(t, func(t *testing.T) {
		hosts := transporttest.New("cp1", "cp2", "cp3", "w1")
		p := &patient{t: t, hosts: hosts, sim: etcdtest.New(t, hosts)}
		p.sim.InitKubeadm(t, "3.6.17", "cp1", "cp2", "cp3")
		p.sim.JoinKubeadm(t, "w1")
		p.spec.Inventory, p.spec.Nodes.Cluster = &inventory.Inventory{}, readyNodes{}
		for _, h := range hosts.All() {
			roles := []inventory.Role{inventory.Etcd, inventory.ControlPlane}
			if h.Name() == "w1" {
				roles = []inventory.Role{inventory.Worker}
			}
			p.spec.Inventory.Hosts = append(p.spec.Inventory.Hosts, inventory.Host{Name: h.Name(), Address: h.Addresses()[0].String(), Roles: roles})
		}
		test(t, p)
	})
}

// readyNodes stands in for what the simulated API servers lack: it finds every node Ready.
type readyNodes struct{ node.Cluster }

func (readyNodes) Info(context.Context) (node.ClusterInfo, error)             { return node.ClusterInfo{}, nil }
func (readyNodes) CSRs(context.Context) ([]node.CSR, error)                   { return nil, nil }
func (readyNodes) Healthz(context.Context, string) (string, error)            { return "ok", nil }
func (readyNodes) Authorize(context.Context, node.Credential) (string, error) { return "node", nil }
func (readyNodes) Node(context.Context, string) (node.Status, error) {
	return node.Status{Registered: true, Ready: true, Heartbeat: time.Now()}, nil
}

func TestCheckOnKubeadm(t *testing.T) {
	const planes, all = " cp1 cp2 cp3", " cp1 cp2 cp3 w1"
	after := func(days time.Duration) func(*patient) { return func(*patient) { time.Sleep(days * aDay) } }
	down := func(harm func(*patient)) func(*patient) {
		return func(p *patient) {
			p.spec.Nodes.Cluster = nil
			harm(p)
		}
	}
	tests := map[string]struct {
		harm func(*patient)
		want verdict
	}{
		"new": {harm: after(0)},
		"two days before its birthday": {
			after(363),
			verdict{Problems: []string{"cert-expires-soon" + planes, "kubelet-cert-expiring" + all}, Next: doctor.JobRenew},
		},
		"expired while running": {
			down(after(366)),
			verdict{
				[]string{"cert-expired" + planes, "kubelet-cert-expired" + all},
				[]string{"member-unauthenticated" + planes, "quorum-unknown", "api-expired " + all}, doctor.JobRecover,
			},
		},
		"the CAs too": {
			down(after(3700)),
			verdict{
				[]string{"ca-expired" + planes, "cert-expired" + planes, "restart-needed" + planes, "kubelet-cert-expired" + all},
				[]string{"member-unauthenticated" + planes, "quorum-unknown", "api-expired " + all}, doctor.JobRecover,
			},
		},
		"a file that two parts read is missing": {
			func(p *patient) { p.hosts.Host("cp2").Remove("/etc/kubernetes/pki/etcd/healthcheck-client.key") },
			verdict{Problems: []string{"cert-invalid cp2"}, Next: doctor.JobAdopt},
		},
		"a control plane is off": {
			func(p *patient) { p.hosts.Host("cp3").SetDown(true) },
			verdict{Problems: []string{"host-unreachable cp3"}},
		},
		"a clock is wrong": {
			func(p *patient) { p.hosts.Host("cp2").SetSkew(time.Hour) },
			verdict{Problems: []string{"clock-skew cp2"}},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			withKubeadm(t, func(_ *testing.T, p *patient) {
				test.harm(p)
				p.expect(test.want)
			})
		})
	}
}

func TestCheckNamesEachFileOnce(t *testing.T) {
	withKubeadm(t, func(t *testing.T, p *patient) {
		time.Sleep(363 * aDay)
		r := p.check()
		var leaves, named []string
		for _, e := range r.Expiries {
			if !e.CA {
				leaves = append(leaves, e.Host+e.Path)
			}
		}
		for _, f := range r.Problems {
			named = append(named, f.Host+f.Path)
		}
		slices.Sort(leaves)
		slices.Sort(named)
		// Each control plane has ten, the first a super-admin.conf too, and each node its kubelet's.
		if len(slices.Compact(leaves)) != 3*10+1+4 || !slices.Equal(leaves, named) {
			t.Errorf("the leaves are %v, and the problems %v", leaves, named)
		}
	})
}

func TestCheckRunsFewCommands(t *testing.T) {
	withKubeadm(t, func(t *testing.T, p *patient) {
		p.check()
		for host, n := range p.commands() {
			if n > 6 || host == "w1" && n > 4 {
				t.Errorf("%s ran %d commands", host, n)
			}
		}
	})
}
