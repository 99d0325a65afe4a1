//go:build lab

package etcd_test

import (
	"os"
	"testing"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/lab"
)

// TestLabTakeOver takes one member from each installer, whose files differ, and
// leaves rolls and growth to the tests that have more.
func TestLabTakeOver(t *testing.T) {
	t.Parallel()
	for _, in := range installers() {
		t.Run(in.name, func(t *testing.T) {
			t.Parallel()
			c := bootCluster(t, 1, lab.Options{})
			h := c.hosts[0]
			var err error
			c.spec.Certs.Layout, err = certs.LayoutNamed(in.layout)
			must(t, err)
			sync := c.spec.Certs
			sync.Inventory, c.spec.Settings = c.spec.Inventory, nil
			c.apply(c.planned(certs.PlanSync(t.Context(), c.tr, sync)))
			for _, name := range []string{"etcd", "etcdctl"} {
				program, err := os.ReadFile(lab.EtcdProgram(t, lab.Etcd35, name))
				must(t, err)
				must(t, os.MkdirAll(h.Path("/usr/local/bin"), 0o755))
				must(t, os.WriteFile(h.Path("/usr/local/bin/"+name), program, 0o755))
			}
			h.WriteFile(t, "/etc/etcd.env", in.env(c.spec.Certs.Layout, c.spec.Inventory.Hosts, 0))
			h.WriteFile(t, "/etc/systemd/system/etcd.service", foreignUnit)
			h.Run(t, "systemctl", "enable", "--now", "etcd")
			c.etcdctl(h.Name, "put greeting hello")
			c.wantSettled(1, lab.Etcd35)

			c.spec.MultiHop = true
			c.bringTo(lab.Etcd37)
			if m := c.wantSettled(1, lab.Etcd37).Members[0]; m.Name != in.member(h.Name, 1) {
				t.Errorf("the member is now called %s", m.Name)
			}
			wantText(t, c.etcdctl(h.Name, "get greeting"), "hello")
			wantText(t, h.ReadFile(t, "/etc/etcd.env"), "# A comment of theirs\nETCD_DATA_DIR=/srv/etcd\n", "GOGC=90")
		})
	}
}
