//go:build lab

package lab

import "fmt"

// OpenShiftFirstConfig is the NodeConfig that an OpenShift 3 node runs with until
// the cluster has sent it its own, which is [Kubelet.Config].
const OpenShiftFirstConfig = openshiftDir + "bootstrap-node-config.yaml"

const openshiftDir = "/etc/origin/node/"

// openshiftFiles returns a stand-in for an OpenShift 3.11 node. The unit has that
// one's type, restart policy and time-outs. As there, it starts a launcher that
// makes a missing client CA from the bootstrap kubeconfig, and turns a NodeConfig
// into flags, so that no file of systemd's holds any.
//
// Rotation is off because only then does 1.17 bootstrap the blocking way, as 1.11 always does.
func (n *Kubelet) openshiftFiles() map[string]string {
	config := fmt.Sprintf(`apiVersion: v1
kind: NodeConfig
masterKubeConfig: node.kubeconfig
servingInfo:
  clientCA: client-ca.crt
kubeletArguments:
  bootstrap-kubeconfig: ["%s"]
  cert-dir: ["%s"]
  rotate-certificates: ["false"]
  rotate-server-certificates: ["true"]
  authorization-mode: ["Webhook"]
  node-ip: ["%s"]
  node-status-update-frequency: ["1s"]
  container-runtime: ["remote"]
  container-runtime-endpoint: ["unix:///run/containerd/containerd.sock"]
  feature-gates: ["LocalStorageCapacityIsolation=false,CSIMigration=false"]
  cgroups-per-qos: ["false"]
  enforce-node-allocatable: [""]
  eviction-hard: ["memory.available<1Mi"]
  fail-swap-on: ["false"]
  image-gc-high-threshold: ["100"]
  make-iptables-util-chains: ["false"]
  resolv-conf: [""]
`, n.Bootstrap, n.CertDir, n.Address)
	return map[string]string{
		n.Config:                   config,
		OpenShiftFirstConfig:       config,
		"/etc/sysconfig/" + n.Unit: "AWS_EC2_METADATA_DISABLED=true\n",
		"/etc/systemd/system/" + n.Unit + ".service": `[Service]
Type=notify
EnvironmentFile=/etc/sysconfig/` + n.Unit + `
ExecStart=/usr/local/bin/openshift-node
Restart=always
RestartSec=5s
TimeoutStartSec=300
`,
		"/usr/local/bin/openshift-node": `#!/bin/sh -e
cd ` + openshiftDir + `
[ -e client-ca.crt ] ||
	grep -oP 'certificate-authority-data: \K[\w+/=]+' bootstrap.kubeconfig | base64 -d >client-ca.crt
config=node-config.yaml
[ -e $config ] || config=bootstrap-$config
exec ` + kubeBin + `kubelet $(sed -nE "
	s|^masterKubeConfig: |--kubeconfig=$PWD/|p
	s|^  clientCA: |--client-ca-file=$PWD/|p
	s|^  ([a-z-]+): \[\"(.*)\"\]|--\1=\2|p" $config)
`,
	}
}
