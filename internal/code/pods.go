package code

import "github.com/keelson/keelson"

// Codes about members that are static pods.
const (
	// ManifestMissing means that kubeadm ran etcd on the host as a static pod, and its manifest is not in place.
	ManifestMissing keelson.Code = "manifest-missing"
	// KubeletNeeded means that etcd is a static pod, and the kubelet that would start it does not run.
	KubeletNeeded keelson.Code = "kubelet-needed"
	// KubeadmJoinNeeded means that the members are static pods, so that a new one is for kubeadm join to make.
	KubeadmJoinNeeded keelson.Code = "kubeadm-join-needed"
	// TwoDefinitions means that a unit and a static pod on the host both ask for the member's ports, or two manifests define one pod.
	TwoDefinitions keelson.Code = "two-definitions"
	// ImageUnusable means that an image cannot be pulled, does not run, is another version, or has no static pod to run in.
	ImageUnusable keelson.Code = "image-unusable"
	// ProbeWouldFail means that after the change the kubelet's probes of etcd would fail, and it would kill the member.
	ProbeWouldFail keelson.Code = "probe-would-fail"
	// APIServerDown means that a stacked API server is not ready, and restarting another member stops one more.
	APIServerDown keelson.Code = "api-server-down"
	// ControlPlaneStopped means that Keelson stopped a static pod of the control plane, and has not started it again.
	ControlPlaneStopped keelson.Code = "control-plane-stopped"
	// ControlPlaneMissing means that kubeadm made a control plane on the host, and a manifest of it is not in place.
	ControlPlaneMissing keelson.Code = "control-plane-missing"
	// KubeadmConfig means that the ConfigMap kubeadm-config needs a change, or kubeadm will undo the job.
	KubeadmConfig keelson.Code = "kubeadm-config"
	// ControlPlaneOrphaned means that the host's API server uses only the member that is being removed.
	ControlPlaneOrphaned keelson.Code = "control-plane-orphaned"
)
