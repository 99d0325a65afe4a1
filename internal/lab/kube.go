//go:build lab

package lab

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/inventory"
)

// The versions of Kubernetes that the lab has.
const (
	Kube134 = "1.34.3"
	Kube117 = "1.17.5"
	// Kube19 is only a control plane. Its kubelet cannot talk to today's
	// containerd, so kubelets and kubectl are those of Kube117.
	Kube19 = "1.9.8"
)

// Places on a control-plane host.
const (
	// AdminKubeconfig is the administrator's kubeconfig.
	AdminKubeconfig = "/etc/kubernetes/admin.conf"
	// APIServerUnit and ControllerManagerUnit run the two programs. The second signs certificates.
	APIServerUnit         = "kube-apiserver"
	ControllerManagerUnit = "kube-controller-manager"

	kubePKI = "/etc/kubernetes/pki"
	// serverBin holds the control plane's binaries, and kubeBin the others. The newest kubeadm serves all versions.
	serverBin = "/opt/k8s-server/bin/"
	kubeBin   = "/opt/k8s/bin/"
	kubeadm   = "/opt/kubeadm/bin/kubeadm"
)

// KubeOptions shape a control plane.
type KubeOptions struct {
	// Version is [Kube134] if empty.
	Version string
	// EtcdServers are the client URLs of an etcd that runs already. If there are
	// none, the host runs one of its own.
	EtcdServers []string
	// EtcdCA, EtcdCert and EtcdKey are the paths on the host with which the API
	// server logs in to those.
	EtcdCA, EtcdCert, EtcdKey string
	// APIServerOnly starts no controller manager, so nothing is signed.
	APIServerOnly bool
	// AutoApprove has the controller manager approve kubelets' client
	// certificates, as it does in kubeadm's clusters.
	AutoApprove bool
}

// A Kube is a real API server and controller manager on one host.
type Kube struct {
	// Host runs them.
	Host *Host
	opts KubeOptions
}

// KubeSpec adds the programs of a version of Kubernetes to a host's description.
// [StartKube] and [Kube.Join] need such a host.
func KubeSpec(t testing.TB, version string, spec Spec) Spec {
	t.Helper()
	nodeVersion := version
	if version == Kube19 {
		nodeVersion = Kube117
	}
	spec.ReadOnlyBinds = append([]string{
		kubeDir(t, nodeVersion) + ":/opt/k8s",
		kubeDir(t, version) + ":/opt/k8s-server",
		kubeDir(t, Kube134) + ":/opt/kubeadm",
		EtcdProgram(t, Etcd35, "etcd") + ":/opt/kube-etcd",
	}, spec.ReadOnlyBinds...)
	return spec
}

// kubeDir returns a version's whole installation, as its programs find their libraries in it.
func kubeDir(t testing.TB, version string) string {
	t.Helper()
	cache, err := cacheDir("")
	check(t, err)
	dir := filepath.Join(cache, "k8s-"+version)
	Need(t, filepath.Join(dir, "bin", "kubelet"))
	return dir
}

// BootKube boots a host named "control" and starts a control plane on it.
func (l *Lab) BootKube(t testing.TB, opts KubeOptions) *Kube {
	t.Helper()
	if opts.Version == "" {
		opts.Version = Kube134
	}
	h := l.Boot(t, KubeSpec(t, opts.Version, Spec{Name: "control", Roles: []inventory.Role{inventory.ControlPlane}}))[0]
	return StartKube(t, h, opts)
}

// StartKube starts a control plane on a host made with [KubeSpec], and returns
// once the API server is healthy. The host runs no kubelet.
func StartKube(t testing.TB, h *Host, opts KubeOptions) *Kube {
	t.Helper()
	if opts.Version == "" {
		opts.Version = Kube134
	}
	k := &Kube{Host: h, opts: opts}
	k.makePKI(t)
	units := k.units()
	names := make([]string, 0, len(units))
	for name, command := range units {
		h.WriteFile(t, "/etc/systemd/system/"+name+".service", fmt.Sprintf(
			"[Unit]\nStartLimitIntervalSec=0\n[Service]\nExecStart=%s\nRestart=always\nRestartSec=1\nTimeoutStopSec=2\n", strings.Join(command, " ")))
		if name != ControllerManagerUnit {
			names = append(names, name)
		}
	}
	h.Shell(t, "systemctl daemon-reload; systemctl start "+strings.Join(names, " "))
	k.Wait(t)
	if !opts.APIServerOnly {
		h.Run(t, "systemctl", "start", ControllerManagerUnit)
	}
	k.Apply(t, k.bindings())
	return k
}

// makePKI has kubeadm make what is missing of the certificates and kubeconfigs.
func (k *Kube) makePKI(t testing.TB) {
	t.Helper()
	k.Host.WriteFile(t, "/etc/kubeadm.yaml", fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %q}
nodeRegistration: {criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v%s
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: %q}
`, k.Host.Address, Kube134, k.services()))
	k.Host.Shell(t, fmt.Sprintf(`for phase in "certs ca" "certs apiserver" "certs apiserver-kubelet-client" "certs sa" \
			"kubeconfig super-admin" "kubeconfig controller-manager"; do
		%s init phase $phase --config /etc/kubeadm.yaml
	done
	cp -p /etc/kubernetes/super-admin.conf %s`, kubeadm, AdminKubeconfig))
}

func (k *Kube) services() string {
	if netip.MustParseAddr(k.Host.Address).Is6() {
		return "fd00:96::/112"
	}
	return "10.96.0.0/16"
}

func (k *Kube) units() map[string][]string {
	api := []string{
		serverBin + "kube-apiserver", "--advertise-address=" + k.Host.Address, "--secure-port=6443",
		"--service-cluster-ip-range=" + k.services(), "--client-ca-file=" + kubePKI + "/ca.crt",
		"--tls-cert-file=" + kubePKI + "/apiserver.crt", "--tls-private-key-file=" + kubePKI + "/apiserver.key",
		"--service-account-key-file=" + kubePKI + "/sa.pub", "--enable-bootstrap-token-auth",
		"--authorization-mode=Node,RBAC",
		"--kubelet-certificate-authority=" + kubePKI + "/ca.crt", "--kubelet-preferred-address-types=InternalIP",
		"--kubelet-client-certificate=" + kubePKI + "/apiserver-kubelet-client.crt",
		"--kubelet-client-key=" + kubePKI + "/apiserver-kubelet-client.key",
	}
	manager := []string{
		serverBin + "kube-controller-manager", "--kubeconfig=/etc/kubernetes/super-admin.conf", "--leader-elect=false",
		"--cluster-signing-cert-file=" + kubePKI + "/ca.crt", "--cluster-signing-key-file=" + kubePKI + "/ca.key",
		"--service-account-private-key-file=" + kubePKI + "/sa.key", "--root-ca-file=" + kubePKI + "/ca.crt",
	}
	const controllers = "--controllers=csrsigning,csrapproving,disruption,serviceaccount,serviceaccount-token"
	switch k.opts.Version {
	case Kube19:
		// Its node controller knows no leases, and would take the newer kubelets for dead.
		api = append(api, "--admission-control=NodeRestriction", "--insecure-port=0")
		manager = append(manager, controllers)
	case Kube117:
		api = append(api, "--enable-admission-plugins=NodeRestriction", "--insecure-port=0")
		manager = append(manager, controllers+",nodelifecycle", "--secure-port=0", "--port=0")
	default:
		api = append(api, "--enable-admission-plugins=NodeRestriction",
			"--service-account-issuer=https://kubernetes.default.svc", "--service-account-signing-key-file="+kubePKI+"/sa.key")
		manager = append(manager, controllers+",nodelifecycle", "--secure-port=0")
	}
	units := make(map[string][]string)
	if len(k.opts.EtcdServers) == 0 {
		const url = "http://127.0.0.1:12379"
		units["kube-etcd"] = []string{
			"/opt/kube-etcd", "--data-dir=/var/lib/kube-etcd", "--unsafe-no-fsync", "--log-level=warn",
			"--listen-client-urls=" + url, "--advertise-client-urls=" + url, "--listen-peer-urls=http://127.0.0.1:12380",
		}
		api = append(api, "--etcd-servers="+url)
	} else {
		api = append(api, "--etcd-servers="+strings.Join(k.opts.EtcdServers, ","),
			"--etcd-cafile="+k.opts.EtcdCA, "--etcd-certfile="+k.opts.EtcdCert, "--etcd-keyfile="+k.opts.EtcdKey)
	}
	units[APIServerUnit] = api
	if !k.opts.APIServerOnly {
		units[ControllerManagerUnit] = manager
	}
	return units
}

// bindings returns the rights that kubeadm and OpenShift 3 give their bootstrap identities.
func (k *Kube) bindings() string {
	const tokens = `{kind: Group, name: "system:bootstrappers:kubeadm:default-node-token"}`
	text := `{apiVersion: v1, kind: Namespace, metadata: {name: openshift-infra}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: node-bootstrapper, namespace: openshift-infra}}
`
	bind := func(name, role, subjects string) {
		text += fmt.Sprintf(`---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %q}
subjects: [%s]
`, name, role, subjects)
	}
	bind("lab-bootstrap", "system:node-bootstrapper", tokens+", {kind: ServiceAccount, name: node-bootstrapper, namespace: openshift-infra}")
	kubeletAdmin := "system:kubelet-api-admin"
	if k.opts.Version == Kube19 {
		kubeletAdmin = "cluster-admin" // It has no narrower role for this.
		// Its role for nodes does not let them patch a pod's status, as 1.17's kubelet does.
		text += `---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lab-pod-status}
rules: [{apiGroups: [""], resources: [pods/status], verbs: [patch]}]
`
		bind("lab-pod-status", "lab-pod-status", `{kind: Group, name: "system:nodes"}`)
	}
	bind("lab-kubelet-client", kubeletAdmin, "{kind: User, name: kube-apiserver-kubelet-client}")
	if k.opts.AutoApprove {
		bind("lab-approve", "system:certificates.k8s.io:certificatesigningrequests:nodeclient", tokens)
	}
	return "# lab\n" + text
}

// Server returns the API server's URL.
func (k *Kube) Server() string { return "https://" + k.Host.HostPort(6443) }

// Kubeconfig returns the path, on this machine, of the administrator's kubeconfig.
func (k *Kube) Kubeconfig() string { return k.Host.Path(AdminKubeconfig) }

// Wait returns once the API server reports that it and its etcd are healthy.
func (k *Kube) Wait(t testing.TB) {
	t.Helper()
	err := poll(3*time.Minute, func() error {
		conn, err := k.Host.Dial(t.Context(), "tcp", k.Host.HostPort(6443))
		if err != nil {
			return err
		}
		_ = conn.Close()
		_, err = k.TryKubectl("", "get", "--raw", "/healthz")
		return err
	})
	if err != nil {
		t.Fatalf("lab: the API server is not healthy: %v\n%s", err, k.Host.Journal(APIServerUnit))
	}
}

// Kubectl runs kubectl as the administrator and returns its standard output. If
// it fails, so does the test.
func (k *Kube) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	out, err := k.TryKubectl("", args...)
	check(t, err)
	return out
}

// Apply creates the objects in a YAML text. The arguments go to kubectl.
func (k *Kube) Apply(t testing.TB, objects string, args ...string) {
	t.Helper()
	_, err := k.TryKubectl(objects, append([]string{"create", "--validate=false", "-f", "-"}, args...)...)
	check(t, err)
}

// TryKubectl is [Kube.Kubectl] with standard input, for a command that may fail.
func (k *Kube) TryKubectl(stdin string, args ...string) (string, error) {
	cmd := k.Host.Command(append([]string{kubeBin + "kubectl", "--kubeconfig=" + AdminKubeconfig, "--request-timeout=30s"}, args...)...)
	cmd.Stdin = strings.NewReader(stdin)
	return output(cmd)
}

// ReplaceCA gives the control plane a new CA with the same subject, and tells no kubelet.
func (k *Kube) ReplaceCA(t testing.TB) {
	t.Helper()
	k.Host.Run(t, "systemctl", "stop", ControllerManagerUnit, APIServerUnit)
	for _, pattern := range []string{kubePKI + "/ca.*", kubePKI + "/apiserver*", "/etc/kubernetes/*admin.conf", "/etc/kubernetes/controller-manager.conf"} {
		files, err := filepath.Glob(k.Host.Path(pattern))
		check(t, err)
		for _, file := range files {
			check(t, os.Remove(file))
		}
	}
	k.makePKI(t)
	k.Host.Run(t, "systemctl", "start", APIServerUnit)
	k.Wait(t)
	k.Host.Run(t, "systemctl", "start", ControllerManagerUnit)
}

// Journal returns the end of a unit's log, for a failure's message.
func (h *Host) Journal(unit string) string {
	out, _ := h.Command("journalctl", "--no-pager", "-o", "short-precise", "-n", "40", "-u", unit).CombinedOutput()
	return string(out)
}
