//go:build lab

package etcd_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/lab"
)

const jwtKeys = `mkdir -p /etc/jwt; openssl ecparam -name prime256v1 -genkey -noout -out /etc/jwt/key.pem`

// The members have two address families, unusual ports, a port of their own for
// HTTP, and a key file for tokens.
func TestLabMembersWithTheirOwnFlags(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 4, lab.Options{})
	members, spare := c.hosts[:3], c.hosts[3]
	c.list("node1", "node2", "node3")
	ipv6 := func(h *lab.Host) string { return fmt.Sprintf("fd00:5::%d", slices.Index(c.hosts, h)+1) }
	urls := func(h *lab.Host, port int) []string {
		return []string{"https://" + h.HostPort(port), fmt.Sprintf("https://[%s]:%d", ipv6(h), port)}
	}
	addIPv6 := func(h *lab.Host) { h.Run(t, "ip", "-6", "addr", "replace", ipv6(h)+"/64", "dev", "eth0", "nodad") }
	c.spec.Certs.SANs = map[string][]string{}
	for _, h := range c.hosts {
		addIPv6(h)
	}
	for _, h := range members {
		c.spec.Certs.SANs[h.Name] = []string{ipv6(h)}
	}
	c.spec.ClientPort, c.spec.PeerPort = 12379, 12380
	c.bringTo(lab.Etcd35)
	c.spec.ClientPort, c.spec.PeerPort, c.spec.Certs.SANs = 0, 0, nil
	for i, m := range c.wantSettled(3, lab.Etcd35).Members {
		h := members[i]
		c.etcdctl(h.Name, fmt.Sprintf("member update %s --peer-urls=%s,%s", m.ID, urls(h, 12380)[0], urls(h, 12380)[1]))
		h.Shell(t, jwtKeys+fmt.Sprintf(`
			sed -i -E '/_URLS=/ s|https://%[1]s:([0-9]+)|&,https://[%[2]s]:\1|' /etc/etcd.env
			echo ETCD_LISTEN_CLIENT_HTTP_URLS=https://%[1]s:12381 >>/etc/etcd.env
			echo ETCD_AUTH_TOKEN=jwt,priv-key=/etc/jwt/key.pem,sign-method=ES256 >>/etc/etcd.env`, h.Address, ipv6(h)))
	}
	c.apply(c.plan())
	wantURLs := func(t *testing.T, state *etcd.State) {
		t.Helper()
		for _, m := range state.Members {
			h := c.lab.Host(m.Host)
			if !slices.Equal(m.PeerURLs, urls(h, 12380)) || !slices.Equal(m.ClientURLs, urls(h, 12379)) {
				t.Errorf("%s has the URLs %q and %q", m.Host, m.PeerURLs, m.ClientURLs)
			}
		}
	}

	t.Run("a replaced member keeps its URLs", func(t *testing.T) {
		c := c.in(t)
		c.apply(c.planned(etcd.PlanReplace(t.Context(), c.tr, c.spec, "node2", etcd.ReplaceOptions{})))
		wantURLs(t, c.wantSettled(3, lab.Etcd35))
	})
	t.Run("the wrong CA is not a lost quorum", func(t *testing.T) {
		c := c.in(t)
		c.spec.Certs.PKI = filepath.Join(t.TempDir(), "pki")
		other := c.spec.Certs
		other.Inventory = c.lab.Inventory(spare.Name)
		c.apply(c.planned(certs.PlanSync(t.Context(), c.tr, other)))
		spare.Run(t, "rm", "-r", "/etc/ssl/etcd")
		plan := c.planned(etcd.PlanSnapshot(t.Context(), c.tr, c.spec, etcd.SnapshotOptions{File: filepath.Join(t.TempDir(), "db")}))
		noteWith(t, plan.Blockers, code.MemberUnauthenticated)
		noteWith(t, plan.Blockers, code.QuorumUnknown)
	})
	t.Run("an upgrade reads the version from the HTTP port", func(t *testing.T) {
		c := c.in(t)
		c.bringTo(lab.Etcd36)
		c.wantSettled(3, lab.Etcd36)
	})
	c.spec.Version = ""
	c.list("node1", "node2", "node3", "node4")
	t.Run("a new member needs the key file", func(t *testing.T) {
		c := c.in(t)
		c.refuses("/etc/jwt/key.pem")
		noteWith(t, c.plan().Blockers, code.FlagFileMissing)
	})
	t.Run("a new member follows its peers", func(t *testing.T) {
		c := c.in(t)
		spare.Shell(t, jwtKeys)
		c.apply(c.plan())
		wantURLs(t, c.wantSettled(4, lab.Etcd36))
	})
}
