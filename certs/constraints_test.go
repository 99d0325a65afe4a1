package certs_test

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

const (
	rsaSuite   = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
	rsaOnly    = "ETCD_CIPHER_SUITES=" + rsaSuite + "\nETCD_TLS_MAX_VERSION=TLS1.2\n"
	ecdsaOnly  = "ETCD_CIPHER_SUITES=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256\nETCD_TLS_MAX_VERSION=TLS1.2\n"
	kubeadmDir = "/etc/kubernetes/pki/etcd/"
)

// setEnv gives every member this environment file.
func (w *world) setEnv(text string) {
	for _, h := range w.All() {
		if strings.HasPrefix(h.Name(), "etcd") {
			h.WriteFile("/etc/etcd.env", []byte(text), 0o600)
		}
	}
}

// putAt writes a certificate and its key as STEM.crt and STEM.key.
func (w *world) putAt(host, stem string, p pair) {
	w.Host(host).WriteFile(stem+".crt", p.certPEM(), 0o644)
	w.Host(host).WriteFile(stem+".key", p.keyPEM(), 0o600)
}

// critical returns the paths of the critical findings, as "host:path".
func (w *world) critical() []string {
	var paths []string
	for _, f := range w.audit().Findings {
		if f.Severity == certs.Critical {
			paths = append(paths, f.Host+":"+strings.TrimPrefix(f.Path, dir))
		}
	}
	slices.Sort(paths)
	return paths
}

// skips shows that a sync leaves out a host with a code, and changes nothing.
func (w *world) skips(host string, want keelson.Code) {
	w.Helper()
	plan := w.plan()
	equal(w, "the skipped", codesOf(plan.Skipped), []keelson.Code{want})
	equal(w, "changes", w.changes(func() { fails(w, plan) }), nil)
	notedOn(w, plan.Skipped, host, want)
}

func TestFlagsAreFoundWhereverEtcdTakesThemFrom(t *testing.T) {
	const (
		args = " --cipher-suites " + rsaSuite + " --tls-max-version=TLS1.2"
		unit = "/etc/systemd/system/etcd.service"
		ours = "ETCD_PEER_CERT_FILE=" + dir + "member-etcd1.pem\n"
	)
	service := func(lines string) string { return "[Service]\n" + lines + "\n" }
	pod := func(text string) map[string]string {
		return map[string]string{"/etc/kubernetes/manifests/etcd.yaml": "spec:\n  containers:\n  - command:\n    - etcd\n" + text}
	}
	for name, tt := range map[string]struct {
		files map[string]string
		// running starts this unit, whose files are then emptied.
		running string
		ignored bool
	}{
		"the environment file":  {files: map[string]string{"/etc/etcd.env": rsaOnly}},
		"the unit's own file":   {files: map[string]string{unit: service("EnvironmentFile=/etc/other\nExecStart=/bin/etcd"), "/etc/other": rsaOnly}},
		"the unit's command":    {files: map[string]string{unit: service("ExecStart=/bin/etcd" + args)}},
		"a variable of options": {files: map[string]string{unit: service("EnvironmentFile=/etc/etcd.env\nExecStart=/bin/etcd $OPTS"), "/etc/etcd.env": "OPTS=" + args}},
		"a drop-in": {files: map[string]string{unit: service("ExecStart=/bin/etcd"),
			unit + ".d/tls.conf": service("Environment=" + strings.ReplaceAll(rsaOnly, "\n", " "))}},
		"a configuration file": {files: map[string]string{"/etc/etcd.env": "ETCD_CONFIG_FILE=/etc/etcd.yaml",
			"/etc/etcd.yaml": "cipher-suites: [" + rsaSuite + "]\ntls-max-version: TLS1.2\n"}},
		"a static pod":             {files: pod("    - --cipher-suites=" + rsaSuite + "\n")},
		"a comment in a pod":       {files: pod("    # - --cipher-suites=" + rsaSuite + "\n"), ignored: true},
		"the stopped events etcd":  {files: map[string]string{"/etc/etcd-events.env": ours + rsaOnly}},
		"the running process":      {files: map[string]string{"/etc/e": rsaOnly, unit: service("EnvironmentFile=/etc/e\nExecStart=/bin/etcd")}, running: "etcd.service"},
		"another etcd":             {files: map[string]string{"/etc/e": ours + rsaOnly, "/etc/systemd/system/b.service": service("EnvironmentFile=/etc/e\nExecStart=/bin/etcd")}, running: "b.service"},
		"one with files elsewhere": {files: map[string]string{"/etc/e": rsaOnly, "/etc/systemd/system/b.service": service("EnvironmentFile=/etc/e\nExecStart=/bin/etcd")}, running: "b.service", ignored: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "etcd1")
			h := w.Host("etcd1")
			w.spec.Layout = certs.Layouts()[0]
			w.spec.Layout.Manifest = "/etc/kubernetes/manifests/etcd.yaml"
			for path, text := range tt.files {
				h.WriteFile(path, []byte(text), 0o644)
			}
			check(t, h.Systemctl("daemon-reload"))
			if tt.running != "" {
				h.WriteFile("/bin/etcd", []byte("etcd"), 0o755)
				h.SetDaemon("etcd", func(transporttest.Invocation, func(error)) (transporttest.Daemon, error) {
					return transporttest.Daemon{}, nil
				})
				check(t, h.Systemctl("start", tt.running))
				h.WriteFile("/etc/e", nil, 0o644)
			}
			w.spec.KeyType = certs.ECDSAP256
			if tt.ignored {
				check(t, w.plan().Err())
				return
			}
			w.blocked(w.plan(), code.KeyTypeMisfit)
		})
	}
}

func TestKeysFitTheCipherSuites(t *testing.T) {
	w := synced(t, "etcd1", "etcd2")
	w.setEnv(rsaOnly)
	equal(t, "critical", w.critical(), []string{"etcd1:member-etcd1.pem", "etcd2:member-etcd2.pem"})
	w.add("etcd3")
	w.sync()
	for _, host := range []string{"etcd1", "etcd3"} {
		equal(t, host+"'s key", w.pair(host, "member").Leaf.PublicKeyAlgorithm, x509.RSA)
	}
	equal(t, "a client's key, which works and stays", w.pair("etcd1", "admin").Leaf.PublicKeyAlgorithm, x509.ECDSA)
	own := must(certs.ClientTLS(t.Context(), w.Hosts, w.spec, ""))(t)
	equal(t, "the control node's key", own.Certificates[0].Leaf.PublicKeyAlgorithm, x509.RSA)

	w.spec.Flags = map[string]map[string]string{"etcd1": {"cipher-suites": "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"}}
	w.blocked(w.plan(), code.KeyTypeMisfit)
	w.spec.Flags = nil
	w.setEnv(ecdsaOnly)
	w.spec.KeyType = certs.RSA2048
	w.blocked(w.plan(), code.KeyTypeMisfit)
	w.spec.KeyType = ""
	w.sync()
	equal(t, "the key", w.pair("etcd1", "member").Leaf.PublicKeyAlgorithm, x509.ECDSA)

	// These keys work through TLS 1.3.
	w.setEnv("ETCD_CIPHER_SUITES=" + rsaSuite)
	w.spec.KeyType = certs.ECDSAP256
	equal(t, "changes", w.changes(func() { w.sync() }), nil)
}

func TestTheControlNodeOffersTheMembersSuites(t *testing.T) {
	w := synced(t, "etcd1")
	w.setEnv("ETCD_CIPHER_SUITES=TLS_RSA_WITH_AES_128_GCM_SHA256")
	offered := must(certs.ClientTLS(t.Context(), w.Hosts, w.spec, ""))(t).CipherSuites
	equal(t, "the listed suite", slices.Contains(offered, tls.TLS_RSA_WITH_AES_128_GCM_SHA256), true)
	equal(t, "another weak one", slices.Contains(offered, tls.TLS_RSA_WITH_RC4_128_SHA), false)
}

func TestPeerCertificatesOfASeparateCAAreLeftAlone(t *testing.T) {
	for _, alsoOurs := range []bool{false, true} {
		w := builtIn(t, "kubeadm", "etcd1", "etcd2")
		peerCA := newCA()
		bundle := peerCA.certPEM()
		if alsoOurs {
			bundle = append(bundle, w.ca().certPEM()...)
		}
		peer := func(host string, edits ...edit) pair {
			return peerCA.issue(host, append(edits, names(w.listed(host).Address))...)
		}
		for _, host := range []string{"etcd1", "etcd2"} {
			w.Host(host).WriteFile("/etc/peer-ca.crt", bundle, 0o644)
			w.putAt(host, kubeadmDir+"peer", peer(host))
		}
		w.setEnv("ETCD_PEER_TRUSTED_CA_FILE=/etc/peer-ca.crt")
		equal(t, "changes", w.changes(func() { w.sync() }), nil)
		equal(t, "problems", problems(w.audit()), "")

		w.spec.Renew, w.spec.Limit = true, []string{"etcd1"}
		equal(t, "warnings", codesOf(w.plan().Warnings), []keelson.Code{code.SeparateCA})
		equal(t, "renewed", w.changes(func() { w.sync() }), []string{"etcd1:" + kubeadmDir + "healthcheck-client.crt", "etcd1:" + kubeadmDir + "server.crt"})

		w.spec.Limit = nil
		w.putAt("etcd2", kubeadmDir+"peer", peer("etcd2", lives(-9*day, -day)))
		equal(t, "critical", w.critical(), []string{"etcd2:" + kubeadmDir + "peer.crt"})
		w.add("etcd3")
		w.skips("etcd2", code.SeparateCA)
		w.skips("etcd3", code.SeparateCA)

		supplied := map[string]pair{"etcd2": peer("etcd2"), "etcd3": peer("etcd3")}
		w.spec.Supply = func(host string, use certs.Use, _ certs.Pair) (cert, key []byte, err error) {
			if p, ok := supplied[host]; ok && use == certs.Peer {
				return p.certPEM(), p.keyPEM(), nil
			}
			return nil, nil, nil
		}
		w.sync()
		equal(t, "the new member's", w.read("etcd3", kubeadmDir+"peer.crt"), supplied["etcd3"].certPEM())
	}
}

func TestTheControlNodeBorrowsACertificateOfASeparateClientCA(t *testing.T) {
	w := synced(t, "etcd1")
	clientCA := newCA()
	w.Host("etcd1").WriteFile("/etc/client-ca.crt", clientCA.certPEM(), 0o644)
	w.put("etcd1", "admin-etcd1", clientCA.issue("admin"))
	w.setEnv("ETCD_TRUSTED_CA_FILE=/etc/client-ca.crt")
	equal(t, "changes", w.changes(func() { w.sync() }), nil)
	own := must(certs.ClientTLS(t.Context(), w.Hosts, w.spec, ""))(t)
	check(t, verify(own.Certificates[0], clientCA.certPEM(), "", x509.ExtKeyUsageClientAuth))
}

func TestANewMemberGetsAnAllowedName(t *testing.T) {
	for _, tt := range []struct{ env, cn, san string }{
		{env: "ETCD_PEER_CERT_ALLOWED_CN=lab-peers", cn: "lab-peers"},
		{env: "ETCD_PEER_CERT_ALLOWED_CN=etcd-member-etcd1", cn: "etcd-member-etcd1"},
		{env: "ETCD_PEER_CERT_ALLOWED_CN=etcd-member-etcd1,etcd-member-etcd2,spare", cn: "spare"},
		{env: "ETCD_PEER_CERT_ALLOWED_CN=etcd-member-etcd1,etcd-member-etcd2"},
		{env: "ETCD_PEER_CERT_ALLOWED_HOSTNAME=peers.example", cn: "etcd-member-etcd3", san: "peers.example"},
		{env: "ETCD_PEER_CERT_ALLOWED_HOSTNAME=etcd1,etcd2"},
	} {
		t.Run(tt.env, func(t *testing.T) {
			w := synced(t, "etcd1", "etcd2")
			w.setEnv(tt.env)
			w.sync()
			w.add("etcd3")
			if tt.cn == "" {
				w.blocked(w.plan(), code.NameNotAllowed)
				return
			}
			w.sync()
			cert := w.pair("etcd3", "member").Leaf
			equal(t, "CN", cert.Subject.CommonName, tt.cn)
			if tt.san != "" {
				check(t, cert.VerifyHostname(tt.san))
			}
			equal(t, "a client's CN", w.pair("etcd3", "admin").Leaf.Subject.CommonName, "etcd-admin-etcd3")
			equal(t, "problems", problems(w.audit()), "")
		})
	}
}

func TestMembersThatListOnlyEachOtherAreLeftAsTheyAre(t *testing.T) {
	w := synced(t, "etcd1", "etcd2")
	w.Host("etcd1").WriteFile("/etc/etcd.env", []byte("ETCD_PEER_CERT_ALLOWED_CN=etcd-member-etcd2"), 0o600)
	w.Host("etcd2").WriteFile("/etc/etcd.env", []byte("ETCD_PEER_CERT_ALLOWED_CN=etcd-member-etcd1"), 0o600)
	equal(t, "changes", w.changes(func() { w.sync() }), nil)
}

func TestClientCertificatesGetTheAllowedHostname(t *testing.T) {
	w := synced(t, "etcd1", "w1")
	w.setEnv("ETCD_CLIENT_CERT_ALLOWED_HOSTNAME=clients.example")
	equal(t, "critical", w.critical(), []string{"etcd1:admin-etcd1.pem", "w1:node-w1.pem"})
	w.sync()
	own := must(certs.ClientTLS(t.Context(), w.Hosts, w.spec, ""))(t)
	for _, client := range []tls.Certificate{w.pair("etcd1", "admin"), w.pair("w1", "node"), own.Certificates[0]} {
		check(t, client.Leaf.VerifyHostname("clients.example"))
	}
}

func TestAFlagGivesALayoutsCertificateAFurtherUse(t *testing.T) {
	w := synced(t, "etcd1")
	w.setEnv("ETCD_PEER_CERT_ALLOWED_CN=peers\nETCD_PEER_CLIENT_CERT_FILE=" + dir + "admin-etcd1.pem")
	w.sync()
	admin := w.pair("etcd1", "admin").Leaf
	equal(t, "CN", admin.Subject.CommonName, "peers")
	check(t, admin.VerifyHostname(w.listed("etcd1").Address))
}

func TestACertificateOutsideTheLayoutIsReported(t *testing.T) {
	w := synced(t, "etcd1")
	w.putAt("etcd1", "/etc/dial", w.ca().issue("dial", lives(-9*day, -day)))
	w.setEnv("ETCD_PEER_CLIENT_CERT_FILE=/etc/dial.crt")
	equal(t, "warnings", codesOf(w.plan().Warnings), []keelson.Code{code.CertUnmanaged})
	equal(t, "critical", w.critical(), []string{"etcd1:/etc/dial.crt"})
}

func TestARevokedKeyIsNeverCertifiedAgain(t *testing.T) {
	w := synced(t, "etcd1", "w1")
	old, ca := w.pair("w1", "node").Leaf, w.ca()
	crl := must(x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number:                    big.NewInt(1),
		RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: old.SerialNumber, RevocationTime: time.Now()}},
	}, ca.cert, ca.key))(t)
	w.Host("etcd1").WriteFile("/etc/clients.crl", crl, 0o644)
	w.setEnv("ETCD_CLIENT_CRL_FILE=/etc/clients.crl")
	equal(t, "critical", w.critical(), []string{"w1:node-w1.pem"})
	w.spec.Renew, w.spec.Limit = true, []string{"w1"}
	w.skips("w1", code.CertRevoked)
	w.spec.Rekey = true
	equal(t, "changes", w.changes(func() { w.sync() }), []string{"w1:node-w1-key.pem", "w1:node-w1.pem"})
}

func TestACAThatExcludesWhatIsNeededIsRefused(t *testing.T) {
	for name, constrain := range map[string]edit{
		"client auth alone": usages(x509.ExtKeyUsageClientAuth),
		"server auth alone": usages(x509.ExtKeyUsageServerAuth),
		"other names":       func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"elsewhere.example"} },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "etcd1", "w1")
			w.spec.SANs = map[string][]string{"etcd1": {"etcd.example"}}
			root := newCA()
			ca := root.issue("intermediate", isCA, constrain)
			w.keep(append(ca.certPEM(), root.certPEM()...), ca.keyPEM())
			w.blocked(w.plan(), code.CAConstrained)
		})
	}
}

func TestTheAuditSeesACAWhoseUsagesExcludeALeafs(t *testing.T) {
	w := newWorld(t, "etcd1")
	ca := newCA(usages(x509.ExtKeyUsageClientAuth))
	w.Host("etcd1").WriteFile(dir+"ca.pem", ca.certPEM(), 0o644)
	w.put("etcd1", "member-etcd1", ca.issue("etcd-member-etcd1", names(w.listed("etcd1").Address)))
	w.put("etcd1", "admin-etcd1", ca.issue("etcd-admin-etcd1"))
	equal(t, "critical", w.critical(), []string{"etcd1:member-etcd1.pem"})
}

func TestASkippedHostKeepsItsError(t *testing.T) {
	w := synced(t, "etcd1", "w1")
	w.Host("w1").SetDown(true)
	for _, plan := range []*keelson.Plan{w.plan(), w.planAdopt(certs.AdoptOptions{RemoveStrayKeys: true})} {
		equal(t, "the skipped", codesOf(plan.Skipped), []keelson.Code{code.HostUnreachable})
		result, err := plan.Apply(t.Context(), keelson.ApplyOptions{})
		if !errors.Is(err, transport.ErrUnreachable) || !errors.Is(result.Hosts[1].Err, transport.ErrUnreachable) {
			t.Errorf("%s: %v, and for the host %v", plan.Job, err, result.Hosts[1].Err)
		}
	}
}

func TestStoringACACountsAsAChange(t *testing.T) {
	w := synced(t, "etcd1")
	opts := certs.AdoptOptions{Key: w.ca().keyPEM()}
	w.spec.PKI = t.TempDir()
	first, second := apply(t, w.planAdopt(opts)), apply(t, w.planAdopt(opts))
	equal(t, "changed", []bool{first.Changed, second.Changed}, []bool{true, false})
	if text := fmt.Sprint(first); strings.Contains(text, "0 changed") {
		t.Errorf("the summary is %s", text)
	}
}
