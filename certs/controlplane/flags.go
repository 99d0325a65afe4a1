package controlplane

import "github.com/keelson/keelson/internal/staticpod"

// The components, by the names of their binaries and units.
const (
	apiServer         = staticpod.APIServer
	controllerManager = "kube-controller-manager"
	scheduler         = "kube-scheduler"
	etcd              = "etcd"
	// etcdEvents is Kubespray's second cluster.
	etcdEvents = "etcd-events"
	kubelet    = "kubelet"
)

// A kind says what a file holds.
type kind int

const (
	caFile kind = iota
	leafFile
	kubeconfigFile
)

// A fileFlag is a flag that names a file of certificates.
type fileFlag struct {
	name      string
	kind      kind
	authority Authority
	// key is the flag that names the key, if there is one.
	key string
	// reloads reports that a running component notices a new file.
	reloads bool
	// served marks the certificate that a handshake with the component shows.
	served bool
	// mustChain marks a leaf that is useless unless its authority has signed it. Others may
	// come from a CA that only their peers know.
	mustChain bool
}

func fileFlags(component string) []fileFlag {
	clientCAs := []fileFlag{
		{name: "client-ca-file", authority: KubernetesCA, reloads: true},
		{name: "requestheader-client-ca-file", authority: FrontProxyCA, reloads: true},
	}
	kubeconfigs := []fileFlag{
		{name: "kubeconfig", kind: kubeconfigFile},
		{name: "authentication-kubeconfig", kind: kubeconfigFile},
		{name: "authorization-kubeconfig", kind: kubeconfigFile},
	}
	switch component {
	case apiServer:
		return append(clientCAs,
			fileFlag{name: "kubelet-certificate-authority", authority: KubernetesCA},
			fileFlag{name: "etcd-cafile", authority: EtcdCA},
			fileFlag{name: "tls-cert-file", key: "tls-private-key-file", kind: leafFile, authority: KubernetesCA, reloads: true, served: true},
			fileFlag{name: "kubelet-client-certificate", key: "kubelet-client-key", kind: leafFile, authority: KubernetesCA, reloads: true},
			fileFlag{name: "proxy-client-cert-file", key: "proxy-client-key-file", kind: leafFile, authority: FrontProxyCA, reloads: true, mustChain: true},
			fileFlag{name: "etcd-certfile", key: "etcd-keyfile", kind: leafFile, authority: EtcdCA, reloads: true},
		)
	case controllerManager:
		return append(append(clientCAs, kubeconfigs...),
			fileFlag{name: "root-ca-file", authority: KubernetesCA},
			fileFlag{name: "cluster-signing-cert-file", key: "cluster-signing-key-file", authority: KubernetesCA, reloads: true},
		)
	case scheduler:
		return append(clientCAs, kubeconfigs...)
	}
	return []fileFlag{
		{name: "trusted-ca-file", authority: EtcdCA},
		{name: "peer-trusted-ca-file", authority: EtcdCA},
		{name: "cert-file", key: "key-file", kind: leafFile, authority: EtcdCA, reloads: true, served: true},
		{name: "peer-cert-file", key: "peer-key-file", kind: leafFile, authority: EtcdCA, reloads: true},
	}
}

// Files that no flag names.
const (
	adminConf      = "/etc/kubernetes/admin.conf"
	superAdminConf = "/etc/kubernetes/super-admin.conf"
	rootsConf      = "/root/.kube/config"
	kubeletConf    = "/etc/kubernetes/kubelet.conf"
	bootstrapConf  = "/etc/kubernetes/bootstrap-kubelet.conf"
	kubeletConfig  = "/var/lib/kubelet/config.yaml"
)

// copyDirs returns the directories in which installers leave copies of certificates.
func copyDirs() []string {
	return []string{"/etc/kubernetes/pki", "/etc/kubernetes/pki/etcd", "/etc/ssl/etcd/ssl", "/etc/calico/certs", "/etc/cilium/certs"}
}

// etcdToolPairs returns the certificates for etcdctl that installers put beside etcd's CA, with their keys.
func etcdToolPairs(host string) [][2]string {
	return [][2]string{
		{"healthcheck-client.crt", "healthcheck-client.key"},
		{"admin-" + host + ".pem", "admin-" + host + "-key.pem"},
		{"node-" + host + ".pem", "node-" + host + "-key.pem"},
	}
}
