//go:build lab && long

package etcd_test

import (
	"os"
	"testing"

	"github.com/keelson/keelson/internal/lab"
)

func TestLabRobustnessOnStaticPods(t *testing.T) {
	eachSeed(t, "1-2", func(t *testing.T, seed uint64) {
		c := bootKubeadm(t, lab.Etcd35)
		c.importEverywhere(lab.EtcdImage(t, lab.Etcd36))
		must(t, os.MkdirAll(c.spec.Certs.PKI, 0o700))
		const client = "/etc/kubernetes/pki/etcd/healthcheck-client"
		c.tls = followingFiles(c.hosts[0], kubeadmCA+".crt", client+".crt", client+".key")
		r := &trial{labCluster: c.labCluster, members: c.hosts, versions: []string{lab.Etcd35, lab.Etcd36}, pods: true}
		r.run(seed)
		c.WaitReady(t)
	})
}
