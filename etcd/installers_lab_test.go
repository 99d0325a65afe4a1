//go:build lab

package etcd_test

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
)

// An inheritedCluster is three members that an installer built, and a spare
// host. Its spec names no layout and no setting.
type inheritedCluster struct {
	*labCluster
	// members are the hosts that the cluster has now.
	members []*lab.Host
	// layout is what Keelson should detect, and caFile where it has the CA.
	layout, caFile string
	// caKey is the CA's key, if no host has it.
	caKey []byte
	// strayKeys is whether the installer leaves keys on hosts that do not need them.
	strayKeys bool
}

func bootForInstaller(t *testing.T) *inheritedCluster {
	t.Helper()
	c := bootCluster(t, 4, lab.Options{})
	c.spec.Settings = nil
	i := &inheritedCluster{labCluster: c, members: c.hosts[:3]}
	i.listMembers()
	return i
}

// listMembers makes the inventory that of the members. The first three are control planes too.
func (c *inheritedCluster) listMembers() {
	c.spec.Inventory = c.lab.Inventory()
	c.spec.Inventory.Hosts = c.spec.Inventory.Hosts[:len(c.members)]
	for i := range 3 {
		c.spec.Inventory.Hosts[i].Roles = []inventory.Role{inventory.Etcd, inventory.ControlPlane}
	}
	c.spec.Certs.Inventory = c.spec.Inventory
}

// runEveryJob runs the jobs in turn. After each, every member's own etcdctl must read
// the data, and after is called to see to what else the installer put on the hosts.
func (c *inheritedCluster) runEveryJob(after func(job string)) {
	c.etcdctl("node1", "put greeting hello")
	for _, job := range []struct {
		name string
		run  func()
	}{
		{"audit", c.audit},
		{"adopt", c.adopt},
		{"upgrade", c.upgrade},
		{"grow", c.grow},
		{"replace", c.replace},
		{"rotate", c.rotate},
		{"restore", c.restore},
	} {
		c.t.Log("job:", job.name)
		job.run()
		for _, h := range c.members {
			got := c.etcdctl(h.Name, "get greeting --print-value-only")
			if got != "hello\n" {
				c.t.Fatalf("after %s, %s holds %q", job.name, h.Name, got)
			}
		}
		after(job.name)
	}
}

func (c *inheritedCluster) auditReport() *certs.Report {
	c.t.Helper()
	report, err := certs.Audit(c.t.Context(), c.tr, c.spec.Certs)
	must(c.t, err)
	return report
}

func (c *inheritedCluster) audit() {
	c.unchangedBy(func() {
		report := c.auditReport()
		critical := slices.ContainsFunc(report.Findings, func(f certs.Finding) bool { return f.Severity == certs.Critical })
		if report.Layout != c.layout || critical || report.OK() == c.strayKeys {
			c.t.Fatalf("the audit, in the layout %s, is:\n%s", report.Layout, report)
		}
		if !c.status().OK() {
			c.t.Fatal("the status is not OK")
		}
	})
}

func (c *inheritedCluster) adopt() {
	c.unchangedBy(func() {
		c.apply(c.planned(certs.PlanAdopt(c.t.Context(), c.tr, c.spec.Certs, certs.AdoptOptions{Key: c.caKey})))
	})
	if !c.storedCA().Equal(c.firstCert(c.hosts[0].Path(c.caFile))) {
		c.t.Fatal("the stored CA is not the hosts'")
	}
	c.wantSettled(3, lab.Etcd35)
}

func (c *inheritedCluster) upgrade() {
	c.bringTo(lab.Etcd36)
	c.wantSettled(3, lab.Etcd36)
}

func (c *inheritedCluster) grow() {
	c.members = c.hosts
	c.listMembers()
	c.apply(c.plan())
	c.wantSettled(4, lab.Etcd36)
	c.wantInherited(c.hosts[3])
}

// replace rebuilds the second member, on a host that has lost everything.
func (c *inheritedCluster) replace() {
	h := c.hosts[1]
	before := c.memberOn(h)
	h.Wipe(c.t)
	c.apply(c.planned(etcd.PlanReplace(c.t.Context(), c.tr, c.spec, h.Name, etcd.ReplaceOptions{})))
	after := c.memberOn(h)
	if after.ID == before.ID || after.Name != before.Name {
		c.t.Fatalf("%s (%v) was replaced by %s (%v)", before.Name, before.ID, after.Name, after.ID)
	}
	c.wantInherited(h)
}

func (c *inheritedCluster) rotate() {
	old := c.storedCA()
	c.apply(c.planned(etcd.PlanRotateCA(c.t.Context(), c.tr, c.spec, etcd.RotateOptions{})))
	c.wantSettled(4, lab.Etcd36)
	current := c.storedCA()
	if current.Equal(old) {
		c.t.Fatal("the CA is the old one")
	}
	for _, h := range c.members {
		trusted := c.certsIn(h.Path(c.caFile))
		if len(trusted) != 1 || !trusted[0].Equal(current) {
			c.t.Fatalf("%s trusts %d CAs, want only the new one", h.Name, len(trusted))
		}
	}
}

func (c *inheritedCluster) restore() {
	file := filepath.Join(c.lab.Dir, "snapshot.db")
	c.apply(c.planned(etcd.PlanSnapshot(c.t.Context(), c.tr, c.spec, etcd.SnapshotOptions{File: file})))
	c.etcdctl("node1", "put greeting overwritten")
	c.apply(c.planRestore(etcd.RestoreOptions{File: file}))
	c.wantSettled(4, lab.Etcd36)
}

// memberOn returns a host's member in the settled cluster.
func (c *inheritedCluster) memberOn(h *lab.Host) *etcd.Member {
	c.t.Helper()
	state := c.wantSettled(len(c.members), lab.Etcd36)
	return state.Hosts[slices.Index(c.hosts, h)].Member
}

// wantInherited requires that a new member have the installer's tuning.
func (c *inheritedCluster) wantInherited(h *lab.Host) {
	c.t.Helper()
	got := h.Shell(c.t, `. /etc/etcd.env; echo $ETCD_ELECTION_TIMEOUT $ETCD_HEARTBEAT_INTERVAL $ETCD_AUTO_COMPACTION_RETENTION`)
	if got != "5000 250 8\n" {
		c.t.Fatalf("%s has the election timeout, heartbeat and retention %s", h.Name, got)
	}
}

func (c *inheritedCluster) storedCA() *x509.Certificate {
	c.t.Helper()
	return c.firstCert(filepath.Join(c.lab.PKI(), "ca.pem"))
}

func (c *inheritedCluster) firstCert(file string) *x509.Certificate {
	c.t.Helper()
	return c.certsIn(file)[0]
}

func (c *inheritedCluster) certsIn(file string) []*x509.Certificate {
	c.t.Helper()
	text, err := os.ReadFile(file)
	must(c.t, err)
	found, err := pki.ParseCerts(text)
	must(c.t, err)
	return found
}
