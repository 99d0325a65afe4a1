//go:build lab && long

package doctor_test

import (
	"testing"
	"time"

	"github.com/keelson/keelson/internal/lab"
)

// Nothing reboots here: every component is alive, and holds a certificate that ended under it.
func TestAClusterThatExpiredWhileRunningIsRecovered(t *testing.T) {
	l := lab.New(t, lab.Options{})
	k := l.BootKubeadm(t, lab.KubeadmOptions{ControlPlanes: 3, Workers: 1})
	o := operator{l}

	// The boot only makes the components load the short lives. The kubelets rotate theirs, as they do in a year.
	end := time.Now().Add(3 * time.Minute)
	k.Expire(t, lab.Expiry{At: end})
	k.WaitReady(t)
	k.RunPod(t)
	workloads := func() string {
		return k.Kubectl(t, "get", "pods", "-o", "jsonpath={.items[*].status.containerStatuses[*].containerID}")
	}
	before := workloads()
	time.Sleep(time.Until(end) + 15*time.Second)
	if _, err := k.TryKubectl("get", "nodes"); err == nil {
		t.Fatal("the cluster has not expired")
	}
	for _, h := range k.ControlPlanes {
		if len(h.PIDs("kube-apiserver")) == 0 {
			t.Fatalf("the API server of %s does not run", h.Name)
		}
	}

	o.doctor(t, 3, "cert-expired", "keelson recover")
	o.run(t, 0, "recover", "--yes")
	k.WaitReady(t)
	if after := workloads(); before == "" || after != before {
		t.Errorf("the workload's container was %q, and is %q", before, after)
	}
	k.RunPod(t)
	o.doctor(t, 0)
}
