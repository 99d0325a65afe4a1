package certs_test

import (
	"testing"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

func (w *world) declare(d inventory.Declared) {
	for i := range w.spec.Inventory.Hosts {
		w.spec.Inventory.Hosts[i].Declared = d
	}
}

func (w *world) wantFile(host, name string, want bool) {
	w.Helper()
	if got := w.Host(host).Stat(name).Exists; got != want {
		w.Errorf("%s on %s exists: %v, want %v", name, host, got, want)
	}
}

func TestADeclaredDirectoryIsForNewClusters(t *testing.T) {
	for _, layout := range []certs.Layout{{}, certs.Layouts()[0]} {
		fresh := newWorld(t, "etcd1", "w1")
		fresh.spec.Layout = layout
		fresh.declare(inventory.Declared{CertDir: "/pki"})
		fresh.sync()
		fresh.wantFile("etcd1", "/pki/member-etcd1-key.pem", true)
		fresh.wantFile("w1", "/pki/node-w1.pem", true)
		fresh.wantFile("etcd1", dir, false)

		old := synced(t, "etcd1", "w1")
		old.spec.Layout = layout
		old.add("w2")
		old.declare(inventory.Declared{CertDir: "/pki"})
		old.sync()
		old.wantFile("w2", dir+"node-w2.pem", true)
		old.wantFile("etcd1", "/pki", false)
	}
}

func TestWorkersThatDoWithoutEtcd(t *testing.T) {
	without := inventory.Declared{NetworkWithoutEtcd: true}
	for name, c := range map[string]struct {
		change func(*world)
		want   bool
	}{
		"by default":            {func(*world) {}, false},
		"with a named layout":   {func(w *world) { w.spec.Layout = certs.Layouts()[0] }, false},
		"with AllClients":       {func(w *world) { w.spec.AllClients = true }, true},
		"with roles":            {func(w *world) { w.spec.Layout.ClientRoles = certs.Layouts()[0].ClientRoles }, true},
		"beside another plugin": {func(w *world) { w.listed("w2").Declared = inventory.Declared{} }, true},
		"beside a holder outside the limit": {func(w *world) {
			w.spec.AllClients, w.spec.Limit = true, []string{"etcd1", "cp1", "w2"}
			w.sync()
			w.spec.AllClients, w.spec.Limit = false, []string{"w1"}
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "etcd1", "cp1", "w1", "w2")
			w.listed("etcd1").Roles = []inventory.Role{inventory.Etcd, inventory.Worker}
			w.declare(without)
			c.change(w)
			w.sync()
			w.wantFile("cp1", dir+"node-cp1.pem", true)
			w.wantFile("w1", dir+"node-w1.pem", c.want)
			w.wantFile("etcd1", dir+"node-etcd1.pem", c.want)
			if !w.audit().OK() {
				t.Errorf("the audit says:\n%s", w.audit())
			}
		})
	}
}

func TestAPlannedUserGetsItsFiles(t *testing.T) {
	w := synced(t, "etcd1")
	check(t, w.Run(t.Context(), "etcd1", transport.Cmd{Args: []string{"useradd", "--system", "etcd"}}))
	w.spec.Users = map[string]string{"etcd1": "etcd"}
	w.sync()
	for _, name := range []string{dir, dir + "member-etcd1-key.pem"} {
		if owner := w.Host("etcd1").Stat(name).Owner; owner != "etcd" {
			t.Errorf("%s belongs to %s", name, owner)
		}
	}
}
