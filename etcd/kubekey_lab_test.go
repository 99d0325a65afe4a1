//go:build lab

package etcd_test

import (
	"os"
	"testing"

	"github.com/keelson/keelson/etcd"
)

func TestLabKubeKeyCluster(t *testing.T) {
	t.Parallel()
	c := bootForInstaller(t)
	c.caKey = buildLikeKubeKey(t, c.members)
	c.layout = "kubekey"
	c.caFile = installerCertDir + "ca.crt"
	c.runEveryJob(func(string) {
		c.wantKubeKeyBackup()
		c.wantKubeKeyClients()
	})
}

// wantKubeKeyBackup requires that the first host's backup job save a sound snapshot.
func (c *inheritedCluster) wantKubeKeyBackup() {
	c.t.Helper()
	h := c.hosts[0]
	must(c.t, os.RemoveAll(h.Path(kubekeySnapshot)))
	h.Run(c.t, "systemctl", "start", kubekeyBackupUnit)
	_, err := etcd.VerifySnapshot(c.t.Context(), h.Path(kubekeySnapshot))
	must(c.t, err)
}

// wantKubeKeyClients requires that etcd admit each control plane's client certificate.
func (c *inheritedCluster) wantKubeKeyClients() {
	c.t.Helper()
	for _, h := range c.hosts[:3] {
		h.Run(c.t, "etcdctl", "get", "greeting", "--dial-timeout=30s", "--command-timeout=60s", "--endpoints=https://"+h.HostPort(2379),
			"--cacert="+kubekeyClientDir+"ca.crt", "--cert="+kubekeyClientDir+"client.crt", "--key="+kubekeyClientDir+"client.key")
	}
}
