//go:build lab && long

// These are too slow for CI.

package etcd_test

import (
	"testing"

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
