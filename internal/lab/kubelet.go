//go:build lab

package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path"
	"strings"
	"testing"
	"time"
)

// A Kubelet is a real kubelet, with containerd, on a host. It becomes Ready, but
// no pod can start on it.
//
// On 1.34 it is in kubeadm's layout and bootstraps in the background. On older
// versions it stands in for OpenShift 3: it has that layout, unit and launcher,
// and bootstraps the blocking way.
type Kubelet struct {
	// Host runs it.
	*Host
	// Unit is its systemd unit, and the other fields are paths on the host.
	Unit, Config, Kubeconfig, Bootstrap, CertDir, ClientCA string

	kube *Kube
}

// StaleToken is a bootstrap token that no API server of the lab knows.
const StaleToken = "stale0.0123456789abcdef"

// Join installs a kubelet with valid certificates on a host made with [KubeSpec],
// and starts it. It does not wait: see [Kubelet.WaitHealthy].
func (k *Kube) Join(t testing.TB, h *Host) *Kubelet {
	t.Helper()
	Need(t, "containerd")
	n := &Kubelet{
		Host: h, kube: k, Unit: "kubelet", Config: "/var/lib/kubelet/config.yaml", CertDir: "/var/lib/kubelet/pki",
		Kubeconfig: "/etc/kubernetes/kubelet.conf", Bootstrap: "/etc/kubernetes/bootstrap-kubelet.conf", ClientCA: kubePKI + "/ca.crt",
	}
	files := n.kubeadmFiles
	if k.opts.Version != Kube134 {
		const dir = openshiftDir
		files = n.openshiftFiles
		n.Unit, n.Config, n.CertDir = "atomic-openshift-node", dir+"node-config.yaml", dir+"certificates"
		n.Kubeconfig, n.Bootstrap, n.ClientCA = dir+"node.kubeconfig", dir+"bootstrap.kubeconfig", dir+"client-ca.crt"
		n.writePrivate(t, n.Bootstrap, n.KubeconfigText(t, "token: "+StaleToken))
	}
	for _, set := range []map[string]string{runtimeFiles(), files()} {
		for name, text := range set {
			h.WriteFile(t, name, text)
		}
	}
	h.WriteFile(t, n.ClientCA, k.Host.ReadFile(t, kubePKI+"/ca.crt"))
	current := n.CertDir + "/kubelet-client-current.pem"
	n.writePrivate(t, n.Kubeconfig, n.KubeconfigText(t, fmt.Sprintf("client-certificate: %s, client-key: %[1]s", current)))
	n.Issue(t, time.Now().AddDate(1, 0, 0))
	h.Shell(t, "systemctl daemon-reload; systemctl start kubelet-kernel containerd; systemctl start --no-block "+n.Unit)
	return n
}

func (n *Kubelet) kubeadmFiles() map[string]string {
	config := fmt.Sprintf(`apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: %s}}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
serverTLSBootstrap: true
rotateCertificates: true
localStorageCapacityIsolation: false
featureGates: {KubeletInUserNamespace: true}
`, n.ClientCA)
	args := "--container-runtime-endpoint=unix:///run/containerd/containerd.sock --resolv-conf= --node-ip=" + n.Address
	return map[string]string{
		n.Config: config,
		"/etc/systemd/system/" + n.Unit + ".service": fmt.Sprintf(`[Unit]
StartLimitIntervalSec=600
StartLimitBurst=4
[Service]
ExecStart=%skubelet $KUBELET_KUBECONFIG_ARGS --config=%s %s
Restart=always
RestartSec=200ms
`, kubeBin, n.Config, args),
		"/etc/systemd/system/" + n.Unit + ".service.d/10-credentials.conf": fmt.Sprintf(
			"[Service]\nEnvironment=\"KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=%s --kubeconfig=%s\"\n", n.Bootstrap, n.Kubeconfig),
	}
}

// runtimeFiles returns what a kubelet needs of its host.
func runtimeFiles() map[string]string {
	return map[string]string{
		"/etc/systemd/system/containerd.service": "[Service]\nType=notify\nExecStart=/usr/bin/containerd\n",
		"/etc/containerd/config.toml": `version = 2
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
`,
		"/etc/cni/net.d/10-loopback.conf":            `{"cniVersion": "0.3.1", "name": "lo", "type": "loopback"}`,
		"/etc/systemd/system/kubelet-kernel.service": "[Service]\nType=notify\nNotifyAccess=all\nExecStart=/opt/kubelet-kernel\n",
		// The kubelet reads the kernel's log and sets tunables. It gets stand-ins,
		// so that the machine's own stay as they are.
		"/opt/kubelet-kernel": `#!/bin/sh -e
mkdir -p /run/tunables
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	name=${setting%=*}
	echo "${setting#*=}" >"/run/tunables/${name##*/}"
	[ ! -e "/proc/sys/$name" ] || mount --bind "/run/tunables/${name##*/}" "/proc/sys/$name"
done
rm -f /dev/kmsg
mkfifo /dev/kmsg
exec 3<>/dev/kmsg
systemd-notify --ready
exec sleep infinity
`,
	}
}

// KubeconfigText returns a kubeconfig for the cluster, with a user's fields in YAML's flow style.
func (n *Kubelet) KubeconfigText(t testing.TB, user string) string {
	t.Helper()
	return fmt.Sprintf(`apiVersion: v1
kind: Config
clusters: [{name: lab, cluster: {server: %q, certificate-authority-data: %s}}]
users: [{name: kubelet, user: {%s}}]
contexts: [{name: lab, context: {cluster: lab, user: kubelet}}]
current-context: lab
`, n.kube.Server(), base64.StdEncoding.EncodeToString([]byte(n.kube.Host.ReadFile(t, kubePKI+"/ca.crt"))), user)
}

func (n *Kubelet) writePrivate(t testing.TB, name, text string) {
	t.Helper()
	n.WriteFile(t, name, text)
	check(t, os.Chmod(n.Path(name), 0o600))
}

// Issue puts a client and a serving certificate that end at a given time in the
// kubelet's store. A running kubelet does not notice.
func (n *Kubelet) Issue(t testing.TB, notAfter time.Time) {
	t.Helper()
	for _, kind := range []string{"client", "server"} {
		dated := fmt.Sprintf("%s/kubelet-%s-%s.pem", n.CertDir, kind, notAfter.Format("2006-01-02-15-04-05"))
		n.writePrivate(t, dated, n.Pair(t, kind == "server", notAfter))
		link := n.Path(path.Join(n.CertDir, "kubelet-"+kind+"-current.pem"))
		_ = os.Remove(link) // There is none at first.
		check(t, os.Symlink(dated, link))
	}
}

// Pair returns a certificate for the kubelet from the cluster's CA, and its key, in PEM.
func (n *Kubelet) Pair(t testing.TB, serving bool, notAfter time.Time) string {
	t.Helper()
	ca, err := tls.LoadX509KeyPair(n.kube.Host.Path(kubePKI+"/ca.crt"), n.kube.Host.Path(kubePKI+"/ca.key"))
	check(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "system:node:" + n.Name, Organization: []string{"system:nodes"}},
		NotBefore: notAfter.AddDate(-1, 0, -1), NotAfter: notAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if serving {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
		template.DNSNames, template.IPAddresses = []string{n.Name}, []net.IP{net.ParseIP(n.Address)}
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	check(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	check(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})) + string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))
}

// Stop kills the kubelet and leaves it stopped.
func (n *Kubelet) Stop(t testing.TB) {
	t.Helper()
	n.Shell(t, fmt.Sprintf("systemctl stop --no-block %[1]s; systemctl kill -s KILL %[1]s || true; systemctl stop %[1]s", n.Unit))
}

// Start starts the kubelet, and does not wait for it.
func (n *Kubelet) Start(t testing.TB) {
	t.Helper()
	n.Shell(t, fmt.Sprintf("systemctl reset-failed %[1]s || true; systemctl start --no-block %[1]s", n.Unit))
}

// Expire restarts the kubelet with certificates that ended yesterday. On 1.34 it
// then crashes until systemd gives up; on 1.17 it hangs on its stale token.
func (n *Kubelet) Expire(t testing.TB) {
	t.Helper()
	n.Stop(t)
	n.Issue(t, time.Now().AddDate(0, 0, -1))
	n.Start(t)
}

// WaitHealthy returns once the node is Ready and its kubelet answers through the API server.
func (n *Kubelet) WaitHealthy(t testing.TB) {
	t.Helper()
	err := poll(3*time.Minute, func() error {
		ready, err := n.kube.TryKubectl("", "get", "node", n.Name, "-o", `jsonpath={.status.conditions[?(@.type=="Ready")].status}`)
		if err == nil && strings.TrimSpace(ready) != "True" {
			err = fmt.Errorf("its Ready condition is %q", ready)
		}
		if err == nil {
			_, err = n.kube.TryKubectl("", "get", "--raw", "/api/v1/nodes/"+n.Name+"/proxy/healthz")
		}
		return err
	})
	if err != nil {
		t.Fatalf("lab: node %s is not healthy: %v\n%s", n.Name, err, n.Journal(n.Unit))
	}
}
