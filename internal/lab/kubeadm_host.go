//go:build lab

package lab

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson/keelson/inventory"
)

// kubeadmSpec describes a host that is ready for kubeadm, as its packages leave it.
// number gives its pods their subnet.
func kubeadmSpec(t testing.TB, name string, number int, roles ...inventory.Role) Spec {
	t.Helper()
	for _, tool := range []string{"containerd", "ctr", "runc", "/usr/lib/cni/bridge"} {
		Need(t, tool)
	}
	images, err := cacheDir("images")
	check(t, err)
	binds := []string{images + ":" + imageDir}
	for _, binary := range []string{"kubeadm", "kubectl", "kubelet"} {
		binds = append(binds, filepath.Join(kubeDir(t, Kube134), "bin", binary)+":/usr/local/bin/"+binary)
	}
	const atBoot = "[Install]\nWantedBy=multi-user.target\n"
	return Spec{
		Name: name, Roles: roles, ReadOnlyBinds: binds, runsPods: true,
		Units: map[string]string{
			"kubelet-kernel.service": "[Service]\nType=notify\nNotifyAccess=all\nExecStartPre=/opt/own-network-tunables\nExecStart=/opt/kubelet-kernel\n",
			"containerd.service":     "[Unit]\nAfter=kubelet-kernel.service\n[Service]\nType=notify\nExecStart=/usr/bin/containerd\nDelegate=yes\nKillMode=process\n" + atBoot,
			"kubelet.service": "[Unit]\nAfter=containerd.service\nStartLimitIntervalSec=0\n" +
				"[Service]\nExecStart=/usr/local/bin/kubelet\nRestart=always\nRestartSec=10\n" + atBoot,
		},
		Files: map[string]string{
			"/opt/kubelet-kernel": runtimeFiles()["/opt/kubelet-kernel"],
			// Only the tunables of the host's own network namespace become writable.
			"/opt/own-network-tunables": `#!/bin/sh -e
mkdir -p /run/fresh-proc
mount -t proc proc /run/fresh-proc
mount --bind /run/fresh-proc/sys/net /proc/sys/net
umount /run/fresh-proc
echo 1 >/proc/sys/net/ipv4/ip_forward
`,
			"/etc/systemd/system/kubelet.service.d/10-kubeadm.conf": `[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=
ExecStart=/usr/local/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS
`,
			"/etc/containerd/config.toml": fmt.Sprintf(`version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
restrict_oom_score_adj = true
disable_cgroup = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
`, pauseImage(t).Name),
			"/etc/cni/net.d/10-bridge.conf": fmt.Sprintf(`{"cniVersion": "0.3.1", "name": "pods", "type": "bridge", "bridge": "cni0",
"isGateway": true, "ipam": {"type": "host-local", "subnet": "10.244.%d.0/24"}}`, number),
		},
	}
}

// nodeRegistration is the part of kubeadm's configuration that init and join share.
const nodeRegistration = `nodeRegistration:
  criSocket: unix:///run/containerd/containerd.sock
  imagePullPolicy: Never
  ignorePreflightErrors: [SystemVerification]
`

// initConfig returns the configuration of kubeadm init.
func (k *Kubeadm) initConfig(h *Host, etcdVersion string) string {
	etcd := fmt.Sprintf("etcd: {local: {imageTag: %s-0}}", etcdVersion)
	if k.external != nil {
		etcd = fmt.Sprintf(`certificatesDir: /etc/kubernetes/ssl
etcd: {external: {endpoints: ["%s"], caFile: %[2]s/ca.pem, certFile: %[2]s/node-%[3]s.pem, keyFile: %[2]s/node-%[3]s-key.pem}}`,
			strings.Join(k.external, `", "`), "/etc/ssl/etcd/ssl", h.Name)
	}
	return fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %q}
skipPhases: [addon]
%s---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v%s
imageRepository: registry.invalid
controlPlaneEndpoint: %q
%s
dns: {disabled: true}
proxy: {disabled: true}
controllerManager:
  extraArgs: [{name: flex-volume-plugin-dir, value: /var/lib/flexvolume}]
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
failSwapOn: false
makeIPTablesUtilChains: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
volumePluginDir: /var/lib/flexvolume
featureGates: {KubeletInUserNamespace: true}
`, h.Address, nodeRegistration, Kube134, k.endpoint, etcd)
}

// joinConfig returns the configuration of kubeadm join. certificateKey is empty for a worker.
func (k *Kubeadm) joinConfig(h *Host, token, certificateKey string) string {
	text := fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery: {bootstrapToken: {apiServerEndpoint: %q, token: %q, unsafeSkipCAVerification: true}}
%s`, k.endpoint, token, nodeRegistration)
	if certificateKey != "" {
		text += fmt.Sprintf("controlPlane: {localAPIEndpoint: {advertiseAddress: %q}, certificateKey: %q}\n", h.Address, certificateKey)
	}
	return text
}
