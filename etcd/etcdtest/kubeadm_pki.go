package etcdtest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport/transporttest"
)

const (
	year = 365 * 24 * time.Hour
	// kubeDir holds the kubeconfigs, and kubePKI the certificates.
	kubeDir, kubePKI = "/etc/kubernetes/", "/etc/kubernetes/pki/"
	kubeletCert      = "/var/lib/kubelet/pki/kubelet-client-current.pem"
)

// A keyPair is a certificate and its key.
type keyPair struct {
	cert            *x509.Certificate
	key             crypto.Signer
	certPEM, keyPEM []byte
}

// A kubePKIMaker issues Kubernetes' own certificates with kubeadm's names and lifetimes.
type kubePKIMaker struct {
	ca, frontProxyCA, serviceAccount keyPair
	// server is the URL of the cluster's endpoint.
	server string
}

func newKubePKIMaker(t testing.TB, server string) *kubePKIMaker {
	ca := func(name string) keyPair {
		return issue(t, nil, 10*year, &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		})
	}
	return &kubePKIMaker{ca: ca("kubernetes"), frontProxyCA: ca("front-proxy-ca"), serviceAccount: ca("unused"), server: server}
}

// issue makes a key and signs a certificate for it, by itself if parent is nil.
func issue(t testing.TB, parent *keyPair, life time.Duration, template *x509.Certificate) keyPair {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	if parent == nil {
		parent = &keyPair{cert: template, key: key}
	}
	template.PublicKey, template.NotBefore, template.NotAfter = key.Public(), time.Now().Add(-pki.DefaultBackdate), time.Now().Add(life)
	cert, err := pki.Sign(template, parent.cert, parent.key)
	if err != nil {
		t.Fatal(err)
	}
	keyPEM, err := pki.EncodeKey(key, "")
	if err != nil {
		t.Fatal(err)
	}
	return keyPair{cert: cert, key: key, certPEM: pki.EncodeCerts(cert), keyPEM: keyPEM}
}

func issueClient(t testing.TB, ca keyPair, name string, groups ...string) keyPair {
	return issue(t, &ca, year, &x509.Certificate{
		Subject: pkix.Name{CommonName: name, Organization: groups}, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

func (m *kubePKIMaker) writeControlPlane(t testing.TB, h *transporttest.Host, first bool) {
	address := h.Addresses()[0]
	serving := issue(t, &m.ca, year, &x509.Certificate{
		Subject: pkix.Name{CommonName: "kube-apiserver"}, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames: []string{h.Name(), "kubernetes", "kubernetes.default.svc"}, IPAddresses: []net.IP{address.AsSlice()},
	})
	for name, pair := range map[string]keyPair{
		"ca": m.ca, "front-proxy-ca": m.frontProxyCA, "apiserver": serving,
		"apiserver-kubelet-client": issueClient(t, m.ca, "kube-apiserver-kubelet-client", "kubeadm:cluster-admins"),
		"front-proxy-client":       issueClient(t, m.frontProxyCA, "front-proxy-client"),
	} {
		h.WriteFile(kubePKI+name+".crt", pair.certPEM, 0o644)
		h.WriteFile(kubePKI+name+".key", pair.keyPEM, 0o600)
	}
	h.WriteFile(kubePKI+"sa.key", m.serviceAccount.keyPEM, 0o600)
	h.WriteFile(kubePKI+"sa.pub", pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: m.serviceAccount.cert.RawSubjectPublicKeyInfo}), 0o600)

	own := "https://" + address.String() + ":6443"
	embed := func(file, server string, user keyPair) {
		encode := base64.StdEncoding.EncodeToString
		login := "client-certificate-data: " + encode(user.certPEM) + "\n    client-key-data: " + encode(user.keyPEM)
		h.WriteFile(kubeDir+file, m.kubeconfig(server, login), 0o600)
	}
	embed("admin.conf", m.server, issueClient(t, m.ca, "kubernetes-admin", "kubeadm:cluster-admins"))
	embed("controller-manager.conf", own, issueClient(t, m.ca, "system:kube-controller-manager"))
	embed("scheduler.conf", own, issueClient(t, m.ca, "system:kube-scheduler"))
	if first {
		embed("super-admin.conf", m.server, issueClient(t, m.ca, "kubernetes-super-admin", "system:masters"))
	}
	m.writeKubelet(t, h, own)
}

func (m *kubePKIMaker) writeKubelet(t testing.TB, h *transporttest.Host, server string) {
	client := issueClient(t, m.ca, "system:node:"+h.Name(), "system:nodes")
	h.WriteFile(kubePKI+"ca.crt", m.ca.certPEM, 0o644)
	h.WriteFile("/var/lib/kubelet/pki/kubelet-client-first.pem", append(client.certPEM, client.keyPEM...), 0o600)
	h.Symlink("/var/lib/kubelet/pki/kubelet-client-first.pem", kubeletCert)
	h.WriteFile(kubeDir+"kubelet.conf", m.kubeconfig(server, "client-certificate: "+kubeletCert+"\n    client-key: "+kubeletCert), 0o600)
	config := "authentication:\n  x509:\n    clientCAFile: " + kubePKI + "ca.crt\nstaticPodPath: " + kubeDir + "manifests\n"
	h.WriteFile("/var/lib/kubelet/config.yaml", []byte(config), 0o644)
}

// kubeconfig returns one with the given fields for its user, or with no user.
func (m *kubePKIMaker) kubeconfig(server, login string) []byte {
	text := fmt.Appendf(nil, `apiVersion: v1
kind: Config
clusters:
- name: kubernetes
  cluster:
    certificate-authority-data: %s
    server: %s
`, base64.StdEncoding.EncodeToString(m.ca.certPEM), server)
	if login == "" {
		return text
	}
	return fmt.Appendf(text, `contexts:
- name: default
  context: {cluster: kubernetes, user: default}
current-context: default
users:
- name: default
  user:
    %s
`, login)
}
