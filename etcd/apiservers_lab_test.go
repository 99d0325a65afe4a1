//go:build lab && long

package etcd_test

import (
	"strings"
	"testing"

	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/lab"
)

func TestLabAPIServersFollowTheMembers(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.spec.Settings = nil
	k := c.lab.BootKubeadm(t, lab.KubeadmOptions{ControlPlanes: 2, ExternalEtcd: func() []string {
		c.tr, c.spec.Inventory, c.spec.Version = c.lab.Transport(t), c.lab.Inventory(), lab.Etcd36
		endpoints := c.apply(c.plan()).Endpoints
		c.runCommand("certs", "sync", "--yes")
		return endpoints
	}})

	removal := c.apply(c.planned(etcd.PlanRemove(t.Context(), c.tr, c.spec, "node3")))
	wantNoted(t, removal.Notes, code.APIServerStale, "cp1", "cp2")
	c.list("node1", "node2", "cp1", "cp2")
	c.spec.UpdateAPIServers = true
	kubeadmCluster{c, k}.underWrites(func() { c.apply(c.plan()) })
	for _, h := range k.ControlPlanes {
		args := h.Run(t, "cat", "/proc/"+h.PIDs("kube-apiserver")[0]+"/cmdline")
		if strings.Contains(args, c.hosts[2].HostPort(2379)) || !strings.Contains(args, c.hosts[1].HostPort(2379)) {
			t.Errorf("the API server of %s runs with %q", h.Name, args)
		}
	}
	c.wantSettled(2, lab.Etcd36)
}
