//go:build lab && long

// These are too slow for CI.

package etcd_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestSweepPods(t *testing.T) {
	for name, setup := range podScenarios() {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) { transporttest.Sweep(t, setup) })
		})
	}
}

func TestLabKubeadmRepairAndRotate(t *testing.T) {
	t.Parallel()
	bootKubeadm(t, lab.Etcd36).runStages(t,
		kubeadmStage{"killed restore", kubeadmCluster.finishesAKilledRestore},
		kubeadmStage{"NOSPACE", kubeadmCluster.clearsNoSpace},
		kubeadmStage{"replace", kubeadmCluster.rebuildsAMember},
		kubeadmStage{"rotate", kubeadmCluster.rotatesTheCA},
		kubeadmStage{"join and remove", kubeadmCluster.joinsAndRemovesAControlPlane},
	)
}

// TestLabKubeadmManualProcedures follows the procedures of docs/kubeadm.md.
func TestLabKubeadmManualProcedures(t *testing.T) {
	t.Parallel()
	bootKubeadm(t, lab.Etcd36).runStages(t,
		kubeadmStage{"copied manifest", kubeadmCluster.reportsACopiedManifest},
		kubeadmStage{"restore given up", kubeadmCluster.givesARestoreUp},
		kubeadmStage{"lone survivor", kubeadmCluster.restoresFromALoneSurvivor},
	)
}

func (c kubeadmCluster) reportsACopiedManifest() {
	h := c.hosts[2]
	h.Run(c.t, "cp", etcdManifest, etcdManifest+".bak")
	status, err := etcd.Status(c.t.Context(), c.tr, c.spec)
	must(c.t, err)
	wantNoted(c.t, status.Problems, code.TwoDefinitions, h.Name)
	h.Run(c.t, "rm", etcdManifest+".bak")
	c.WaitReady(c.t)
}

func (c kubeadmCluster) givesARestoreUp() {
	c.killWhen(`stop etcd: done`, nil, "etcd", "restore", c.snapshotAndMoveOn("given-up"), "--yes")
	for _, h := range c.hosts {
		h.Shell(c.t, "rm -rf /var/lib/etcd/.keelson-restore /var/lib/keelson/etcd-job.json")
		h.Shell(c.t, "mv -n /etc/kubernetes/keelson-held/*.yaml /etc/kubernetes/manifests")
	}
	c.WaitReady(c.t)
	c.Kubectl(c.t, "get", "configmap", "given-up-after")
	c.raisesNoFalseAlarm()
}

func (c kubeadmCluster) restoresFromALoneSurvivor() {
	survivor := c.hosts[0]
	c.Kubectl(c.t, "create", "configmap", "survivor")
	for _, h := range slices.Backward(c.hosts) {
		h.PowerOff(c.t)
	}
	survivor.PowerOn(c.t)
	survivor.Run(c.t, "systemctl", "start", "kubelet")
	c.ControlPlanes = c.hosts[:1]
	c.eventually(func() error {
		if len(survivor.PIDs("etcd")) == 0 {
			return errors.New("the survivor has not started")
		}
		return nil
	})

	c.finish("etcd", "restore", "--from-survivor", "cp1", "--gone", "cp2,cp3", "--backup-dir", c.t.TempDir(), "--yes")
	c.WaitReady(c.t)
	c.Kubectl(c.t, "get", "configmap", "survivor")

}
