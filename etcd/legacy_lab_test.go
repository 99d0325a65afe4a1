//go:build lab

package etcd_test

import (
	"crypto/tls"
	"os"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/lab"
)

// bootLegacy returns three members of a version that Keelson does not install.
func bootLegacy(t *testing.T, version string) *labCluster {
	c := bootCluster(t, 3, lab.Options{})
	in := installers()[0]
	var err error
	c.spec.Settings = nil
	c.spec.Certs.Inventory = c.spec.Inventory
	c.spec.Certs.Layout, err = certs.LayoutNamed(in.layout)
	must(t, err)
	c.apply(c.planned(certs.PlanSync(t.Context(), c.tr, c.spec.Certs)))
	binary, err := os.ReadFile(lab.LegacyEtcdProgram(t, version, "etcd"))
	must(t, err)
	for i, h := range c.hosts {
		must(t, os.MkdirAll(h.Path("/usr/local/bin"), 0o755))
		must(t, os.WriteFile(h.Path("/usr/local/bin/etcd"), binary, 0o755))
		h.WriteFile(t, "/etc/etcd.env", in.env(c.spec.Certs.Layout, c.spec.Inventory.Hosts, i))
		h.WriteFile(t, "/etc/systemd/system/etcd.service", foreignUnit)
		h.Run(t, "systemctl", "enable", "--now", "--no-block", "etcd")
	}
	for _, h := range c.hosts {
		c.put(h, "kept", "safe")
	}
	return c
}

func TestLabLegacyEtcd(t *testing.T) {
	t.Parallel()
	for _, version := range []string{lab.Etcd32, lab.Etcd33} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			c := bootLegacy(t, version)
			before := c.status()
			for _, m := range before.Members {
				if m.RaftLag != 0 || m.Version != version || !before.OK() {
					t.Errorf("an idle member is %+v", m)
				}
			}
			snapshot := c.snapshot()
			if snapshot.Revision != before.Members[0].Revision || len(snapshot.PeerURLs) != 3 {
				t.Errorf("the snapshot is %+v", snapshot)
			}
			c.unchangedBy(func() {
				for _, plan := range []*keelson.Plan{
					c.plan(),
					c.planRestore(etcd.RestoreOptions{File: snapshot.Path}),
					c.planned(etcd.PlanRemove(t.Context(), c.tr, c.spec, "node3")),
					c.planned(etcd.PlanReplace(t.Context(), c.tr, c.spec, "node3", etcd.ReplaceOptions{})),
					c.planned(etcd.PlanDefrag(t.Context(), c.tr, c.spec, etcd.DefragOptions{})),
				} {
					wantNoted(t, plan.Blockers, code.EtcdTooOld, "node1", "node2", "node3")
				}
			})

			renewal := c.spec.Certs
			renewal.Renew, renewal.Validity = true, 400*24*time.Hour
			c.apply(c.planned(certs.PlanSync(t.Context(), c.tr, renewal)))
			for i, m := range c.status().Members {
				if !m.Healthy || !m.CertExpiry.Before(before.Members[i].CertExpiry) {
					t.Errorf("%s does not present its renewed certificate: %+v", m.Host, m)
				}
			}

			admin := c.spec.Certs.Layout.For("node1").Admin
			c.tls = following(c.hosts[0])
			c.tls.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
				pair, err := tls.LoadX509KeyPair(c.hosts[0].Path(admin.Cert), c.hosts[0].Path(admin.Key))
				return &pair, err
			}
			load := c.writeGently(c.hosts...)
			c.apply(c.planned(etcd.PlanRotateCA(t.Context(), c.tr, c.spec, etcd.RotateOptions{})))
			load.wantKept(c.hosts...)
			load.stop()

			_, err := pb.NewMaintenanceClient(c.client(c.hosts[0]).ActiveConnection()).Alarm(t.Context(),
				&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: uint64(before.Members[1].ID), Alarm: pb.AlarmType_NOSPACE})
			must(t, err)
			if r := c.status(); r.OK() || r.FaultTolerance != 1 || !slices.Equal(r.Alarms, []string{"NOSPACE"}) {
				t.Errorf("the report under NOSPACE is %+v", r)
			}
		})
	}
}
