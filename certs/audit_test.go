package certs_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/certs"
)

// problems returns the findings that matter, as "severity host file: remarks".
func problems(r *certs.Report) string {
	var lines []string
	for _, f := range r.Findings {
		if f.Severity == certs.Warning || f.Severity == certs.Critical {
			lines = append(lines, fmt.Sprintf("%s %s %s: %s", f.Severity, f.Host, strings.TrimPrefix(f.Path, dir), strings.Join(f.Remarks, "; ")))
		}
	}
	return strings.Join(lines, "\n")
}

func TestAuditWithAndWithoutTheCA(t *testing.T) {
	w := synced(t, "etcd1", "etcd2", "etcd3", "w1", "w2", "w3")
	ca, other := w.ca(), newCA()
	w.put("w1", "node-w1", ca.issue("etcd-node-w1", lives(-900*day, 5*day-time.Hour)))
	w.put("w2", "node-w2", ca.issue("etcd-node-w2", lives(-900*day, -day)))
	w.Host("etcd1").WriteFile(dir+"ca.pem", other.certPEM(), 0o644)
	w.Host("etcd2").WriteFile(dir+"ca-key.pem", ca.keyPEM(), 0o600)
	w.Host("etcd2").WriteFile(dir+"old/backup", w.read("w1", dir+"node-w1-key.pem"), 0o600)
	w.Host("etcd2").WriteFile(dir+"own.bak", w.read("etcd2", dir+"admin-etcd2-key.pem"), 0o600)
	w.Host("etcd3").SetSkew(3*time.Hour + time.Minute)
	w.Host("w3").SetDown(true)
	want := []string{
		"critical w3 : unreachable",
		"critical w2 node-w2.pem: expired on",
		"critical etcd1 ca.pem: wrong CA",
		"warning etcd2 ca-key.pem: the CA's key should not be here",
		"warning etcd2 old/backup: a key of w1 should not be here",
		"warning etcd3 : its clock is 3 hours ahead",
		"warning w1 node-w1.pem: due for renewal",
	}
	for _, state := range []string{"with the CA", "without it"} {
		var report *certs.Report
		for host, ops := range w.ops(func() { report = w.audit() }) {
			if strings.ReplaceAll(ops, "read", "") != strings.Repeat(" ", strings.Count(ops, " ")) {
				t.Errorf("the audit did to %s: %s", host, ops)
			}
		}
		got := strings.Split(problems(report), "\n")
		for i := range min(len(got), len(want)) {
			got[i] = got[i][:min(len(got[i]), len(want[i]))]
		}
		equal(t, state, got, want)
		mentions(t, report.String(), "STATUS", "expired", "4 days", "7 problems")
		mentions(t, string(must(json.Marshal(report))(t)), `"severity":"critical"`, `"matches":true`, `"usages":["server auth","client auth"]`, `"mode":"0600"`)
		check(t, os.RemoveAll(w.spec.PKI))
	}
	if _, err := os.Stat(w.spec.PKI); !errors.Is(err, os.ErrNotExist) {
		t.Error("the audit made the PKI directory")
	}
	w.keep(other.certPEM(), other.keyPEM())
	mentions(t, problems(w.audit()), "not the cluster's CA", "etcd1 ca.pem: wrong CA")
}

func TestAuditWithNoCAAndNoMemberJudgesByTheClients(t *testing.T) {
	w := synced(t, "etcd1", "w1")
	check(t, os.RemoveAll(w.spec.PKI))
	w.Host("etcd1").SetDown(true)
	equal(t, "problems", problems(w.audit()), "critical etcd1 : unreachable: the host is down")
}

func TestAuditOfBareHostsAndOfAnotherLayout(t *testing.T) {
	w := newWorld(t, "etcd1")
	equal(t, "bare", problems(w.audit()), "critical etcd1 ca.pem: missing\ncritical etcd1 member-etcd1.pem: missing\ncritical etcd1 admin-etcd1.pem: missing")
	w.sync()
	w.spec.Layout = must(certs.LayoutNamed("kubeadm"))(t)
	equal(t, "another layout", problems(w.audit()), "critical etcd1 : its certificates are in the kubespray layout, not kubeadm; use the layout kubespray")
}

// serve answers on a member's client port as etcd does, until the test ends.
func (w *world) serve(host string, served tls.Certificate, bundle []byte) {
	h := w.Host(host)
	addr := w.listed(host).Address + ":2379"
	h.WriteFile("/etc/etcd.env", []byte("ETCD_LISTEN_CLIENT_URLS=https://"+addr+"\n"), 0o644)
	config := &tls.Config{Certificates: []tls.Certificate{served}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
	config.ClientCAs.AppendCertsFromPEM(bundle)
	listener := tls.NewListener(must(h.Listen(addr))(w), config)
	w.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if conn.(*tls.Conn).Handshake() == nil {
				fmt.Fprint(conn, conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName)
			}
			_ = conn.Close()
		}
	}()
}

// etcd honours a CA added to its bundle only after a restart.
func TestAuditSeesWhatEtcdServes(t *testing.T) {
	w := synced(t, "etcd1", "etcd2", "etcd3", "etcd4")
	bundle := w.ca().certPEM()
	w.serve("etcd1", w.pair("etcd1", "member"), bundle)
	w.serve("etcd2", w.pair("etcd1", "member"), bundle)
	w.serve("etcd3", w.pair("etcd3", "member"), bundle)
	w.Host("etcd3").WriteFile(dir+"ca.pem", append(newCA().certPEM(), bundle...), 0o644)
	w.Host("etcd4").WriteFile("/etc/etcd.env", []byte("ETCD_LISTEN_CLIENT_URLS=https://0.0.0.0:2379\n"), 0o644)
	report := w.audit()
	equal(t, "problems", strings.Count(problems(report), "\n")+1, 2)
	mentions(t, problems(report), "critical etcd2 member-etcd2.pem: etcd presents another certificate on 10.0.0.2:2379", "warning etcd3 member-etcd3.pem: on 10.0.0.3:2379 etcd trusts other CAs")
	mentions(t, report.String(), "what etcd presents on localhost:2379 was not seen")
}

func TestClientTLS(t *testing.T) {
	w := newWorld(t)
	if _, err := certs.ClientTLS(t.Context(), w.Hosts, w.spec, ""); !errors.Is(err, certs.ErrNoCA) {
		t.Errorf("before the first sync: %v", err)
	}
	w.sync()
	w.serve("etcd3", w.pair("etcd3", "member"), w.ca().certPEM())
	userSeen := func(cn string) string {
		config, err := certs.ClientTLS(t.Context(), w.Hosts, w.spec, cn)
		if err != nil {
			return err.Error()
		}
		config.ServerName = "10.0.0.3"
		conn := tls.Client(must(w.Dial(t.Context(), "etcd3", "10.0.0.3:2379"))(t), config)
		defer func() { _ = conn.Close() }()
		return string(must(io.ReadAll(conn))(t))
	}
	before := directoryText(t, w.spec.PKI)
	equal(t, "calls", w.ops(func() { equal(t, "user", userSeen("root"), "root") }), map[string]string{"etcd1": "read", "etcd2": "read", "etcd3": "read dial"})
	must(certs.ClientTLS(t.Context(), nil, w.spec, ""))(t)
	equal(t, "the directory", directoryText(t, w.spec.PKI), before)

	w.expire("etcd1")
	w.put("etcd1", "admin-etcd1", w.ca().issue("etcd-admin-etcd1", lives(-9*day, -day)))
	check(t, os.Remove(filepath.Join(w.spec.PKI, "ca-key.pem")))
	equal(t, "with no key", userSeen(""), "etcd-admin-etcd2")
	equal(t, "with no pair for the user", userSeen("root"), "etcd-admin-etcd2")
	equal(t, "with one", userSeen("etcd-admin-etcd3"), "etcd-admin-etcd3")
	check(t, os.RemoveAll(w.spec.PKI))
	equal(t, "with no directory", userSeen(""), "etcd-admin-etcd2")
}

func TestAuditWarnsOfUnsafeCertificatesThatWork(t *testing.T) {
	w := synced(t, "etcd1", "w1", "w2", "w3")
	ca := w.ca()
	w.put("w1", "node-w1", ca.issue("etcd-node-w1", isCA))
	w.put("w2", "node-w2", ca.issue("etcd-node-w2", func(c *x509.Certificate) { c.SignatureAlgorithm = x509.ECDSAWithSHA1 }))
	w.put("w3", "node-w3", ca.issueFor(must(rsa.GenerateKey(rand.Reader, 1024))(t), "etcd-node-w3"))
	mentions(t, problems(w.audit()), "warning w1 node-w1.pem: it is marked as a CA", "warning w2 node-w2.pem: it is signed with SHA-1",
		"warning w3 node-w3.pem: its RSA key has only 1024 bits")
	equal(t, "an ordinary sync has nothing to do", w.plan().Empty(), true)
	w.spec.Renew = true
	w.sync()
	equal(t, "problems after a renewal", problems(w.audit()), "")
}
