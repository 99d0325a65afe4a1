package etcd

import (
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
)

// podHosts returns the hosts of the new cluster whose members are static pods.
func (r *restoration) podHosts() []*Host { return filter(r.hosts(), (*Host).inPod) }

// beganAnew warns of a static pod that answers for another cluster only because a member lost
// its data, and reports that. kubeadm's first member then founds an empty cluster under the old ID.
func (r *restorePlanner) beganAnew(b *planBuilder, h *Host) bool {
	sameOrigin := h.inPod() && h.OtherCluster == r.state.ClusterID
	if sameOrigin {
		b.Warn(code.WritesLost, h.Name, r.twoClusters(h)+"; whatever either took after the snapshot will be lost", "the data of both is moved aside, not deleted")
	}
	return sameOrigin
}

// planStoppingControlPlane plans to stop what would go on serving, and acting on, the old data.
func (r *restorePlanner) planStoppingControlPlane(b *planBuilder) {
	hosts := r.podHosts()
	if len(hosts) == 0 {
		return
	}
	for _, h := range hosts {
		warnOfPodHost(b, h)
	}
	b.add(r.work((*restoreExecutor).stopControlPlanes), keelson.Step{
		ID: "stop-control-plane", Action: "stop the API server, the controller manager and the scheduler on " + strings.Join(hostNames(hosts), ", "),
		Reason: "their caches must not outlive the data", Pause: true,
	})
}

// finishDetails says what the end of a restore restarts.
func (r *restorePlanner) finishDetails() []string {
	hosts := r.podHosts()
	if len(hosts) == 0 {
		return nil
	}
	return []string{"then restart the kubelet and start the control plane on " + strings.Join(hostNames(hosts), ", ")}
}

// restartClientsRemedy says what is left to restart after a restore onto some hosts.
func (v *view) restartClientsRemedy(restored []*Host) string {
	restarted := hostNames(filter(restored, func(h *Host) bool { return h.inPod() && len(h.observed.Pod.MissingSiblings) == 0 }))
	if len(restarted) == 0 {
		return "restart every kube-apiserver, then kube-controller-manager, kube-scheduler and the kubelets, and any other controller"
	}
	var remedies []string
	for _, part := range []struct {
		what  string
		roles []inventory.Role
	}{
		{"kube-apiserver, kube-controller-manager and kube-scheduler", []inventory.Role{inventory.ControlPlane}},
		{"the kubelet", []inventory.Role{inventory.ControlPlane, inventory.Worker}},
	} {
		var hosts []string
		for _, h := range v.spec.Inventory.Hosts {
			if h.Has(part.roles...) && !slices.Contains(restarted, h.Name) {
				hosts = append(hosts, h.Name)
			}
		}
		if len(hosts) > 0 {
			remedies = append(remedies, part.what+" on "+strings.Join(hosts, ", "))
		}
	}
	return "restart " + strings.Join(append(remedies, "the kubelets of any nodes that the inventory lacks, and any controller that runs as an ordinary pod"), "; ")
}
