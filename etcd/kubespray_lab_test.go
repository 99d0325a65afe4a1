//go:build lab

package etcd_test

import (
	"testing"

	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/lab"
)

func TestLabKubesprayCluster(t *testing.T) {
	t.Parallel()
	c := bootForInstaller(t)
	buildLikeKubespray(t, c.members)
	c.layout = "kubespray"
	c.caFile = installerCertDir + "ca.pem"
	c.strayKeys = true
	c.callEventsCluster("node1", "put event kept")
	c.runEveryJob(func(job string) {
		// Upgrades and rotations carry the events cluster along. Its membership is its own.
		events := c.in(t)
		events.spec.Unit = kubesprayEvents.unit
		switch job {
		case "upgrade":
			events.wantSettled(3, lab.Etcd36)
		case "grow":
			events.apply(events.plan())
			events.wantSettled(4, lab.Etcd36)
		case "replace":
			events.apply(events.planned(etcd.PlanReplace(t.Context(), c.tr, events.spec, "node2", etcd.ReplaceOptions{})))
			events.wantSettled(4, lab.Etcd36)
		case "rotate":
			c.wantSystemTrustsOnlyStoredCA()
		}
		for _, h := range c.members {
			got := c.callEventsCluster(h.Name, "get event --print-value-only")
			if got != "kept\n" {
				t.Fatalf("after %s, the events member on %s holds %q", job, h.Name, got)
			}
		}
	})
}

// callEventsCluster runs a host's own etcdctl against its events member.
func (c *inheritedCluster) callEventsCluster(host, args string) string {
	c.t.Helper()
	const setup = "set -a; . /etc/etcd.env; ETCDCTL_ENDPOINTS=https://127.0.0.1:2383; "
	return c.lab.Host(host).Shell(c.t, setup+"etcdctl --dial-timeout=30s --command-timeout=60s "+args)
}

// wantSystemTrustsOnlyStoredCA looks at the trust stores of the hosts that are still as Kubespray set them up.
func (c *inheritedCluster) wantSystemTrustsOnlyStoredCA() {
	c.t.Helper()
	for _, h := range []*lab.Host{c.hosts[0], c.hosts[2]} {
		for _, file := range []string{kubesprayAnchor, systemCABundle} {
			trusted := c.certsIn(h.Path(file))
			if len(trusted) != 1 || !trusted[0].Equal(c.storedCA()) {
				c.t.Errorf("%s: %s holds %d CAs, the first being %s", h.Name, file, len(trusted), trusted[0].Subject)
			}
		}
	}
}
