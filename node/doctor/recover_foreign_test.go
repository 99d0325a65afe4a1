package doctor_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
	"github.com/keelson/keelson/transport/transporttest"
)

// newFakeOpenShift returns a master with an etcd member, and a worker. etcd's certificates last
// a month, and its CA's key is only where the installer leaves it.
func newFakeOpenShift(t *testing.T) (*fakeCluster, *nodetest.Cluster) {
	c := &fakeCluster{t: t, hosts: transporttest.New("master", "w1"), kubelets: map[string]*nodetest.Kubelet{}}
	c.etcd = etcdtest.New(t, c.hosts)
	c.spec.Inventory = &inventory.Inventory{Hosts: []inventory.Host{
		{Name: "master", Roles: []inventory.Role{inventory.ControlPlane, inventory.Etcd}},
		{Name: "w1", Roles: []inventory.Role{inventory.Worker}},
	}}
	layout, err := certs.LayoutNamed("openshift3")
	c.check(err)
	installer := certs.Spec{PKI: t.TempDir(), Layout: layout, KeyType: certs.ECDSAP256, Validity: 30 * 24 * time.Hour}
	plan, err := etcd.PlanCluster(t.Context(), c.hosts, etcd.Spec{
		Inventory: c.spec.Inventory, Certs: installer, Version: "3.6.17", Artifacts: etcd.Artifacts{Dir: etcdtest.Archives(t, "3.6.17")},
	})
	c.check(err)
	_, err = plan.Apply(t.Context(), keelson.ApplyOptions{})
	c.check(err)
	for from, to := range map[string]string{"ca.pem": layout.CAPairs[0].Cert, "ca-key.pem": layout.CAPairs[0].Key} {
		data, err := os.ReadFile(filepath.Join(installer.PKI, from))
		c.check(err)
		c.hosts.Host("master").WriteFile(to, data, 0o600)
	}

	api := nodetest.New(c.hosts, "master")
	t.Cleanup(api.Close)
	c.spec.Nodes.Cluster = api
	nodeLayout, err := node.LayoutNamed("openshift3")
	c.check(err)
	for _, h := range c.hosts.All() {
		c.kubelets[h.Name()] = api.Join(h.Name(), nodetest.Options{Layout: nodeLayout, Blocking: true})
	}
	return c, api
}

func TestRecoverDoesItsPartsOfOpenShift3(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, api := newFakeOpenShift(t)
		time.Sleep(40 * 24 * time.Hour)
		c.kubelets["w1"].Expire()
		if plan := c.plan(); !hasNote(plan.Warnings, code.NoControlPlane) {
			t.Errorf("the plan does not name what it leaves:\n%v", plan)
		}
		_, err := c.try(t.Context())
		c.check(err)
		c.check(c.kubelets["w1"].Health())
		status, err := etcd.Status(t.Context(), c.hosts, etcd.Spec{Inventory: c.spec.Inventory})
		c.check(err)
		if !status.Quorum || status.Members[0].CertExpiry.Before(time.Now()) {
			t.Errorf("etcd is not back:\n%v", status)
		}
		if again := c.plan(); !again.UpToDate() {
			t.Errorf("a second run has work:\n%v", again)
		}

		api.ExpireServer()
		if plan := c.plan(); !hasNote(plan.Blockers, code.APIExpired) {
			t.Errorf("an expired master does not refuse the plan:\n%v", plan)
		}
	})
}
