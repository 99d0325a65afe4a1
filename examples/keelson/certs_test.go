package main

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

const (
	certsInventory = "[etcd]\ne1 ip=10.0.0.1\n[kube_control_plane]\ncp1\n[kube_node]\nw1\n"
	certsDir       = "/etc/ssl/etcd/ssl/"
)

// A certsOperator is an operator with the hosts of certsInventory.
type certsOperator struct {
	*operator
	hosts *transporttest.Hosts
}

func newCertsOperator(t *testing.T) certsOperator {
	hosts := transporttest.New("e1", "cp1", "w1")
	return certsOperator{newOperator(t, hosts, certsInventory), hosts}
}

// says runs a command line, and requires a status and a text in the output.
func (o certsOperator) says(status int, text string, args ...string) string {
	o.t.Helper()
	stdout, stderr := o.run(status, args...)
	if !strings.Contains(stdout+stderr, text) || strings.Contains(stdout+stderr, "PRIVATE KEY-") {
		o.t.Errorf("%q did not say %q, or showed a key:\n%s%s", args, text, stdout, stderr)
	}
	return stdout
}

// file puts a text in a new file, and returns its path.
func (o certsOperator) file(text []byte) string {
	path := filepath.Join(o.t.TempDir(), "file")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		o.t.Fatal(err)
	}
	return path
}

func (o certsOperator) cert(host, name string) *x509.Certificate {
	o.t.Helper()
	text, _ := o.hosts.Host(host).ReadFile(certsDir + name)
	held, err := pki.ParseCerts(text)
	if err != nil {
		o.t.Fatal(err)
	}
	return held[0]
}

func TestCertsSyncAndAudit(t *testing.T) {
	o := newCertsOperator(t)
	o.says(exitProblem, "missing", "certs", "audit")
	o.says(exitDone, "(--client-roles)", "certs", "sync", "--plan")
	o.says(exitDone, "2 changed", "certs", "sync", "-y", "--client-roles", "control-plane", "--validity", "30d", "--key-type", "ecdsa-p384")
	first := o.cert("cp1", "node-cp1.pem")
	if left := time.Until(first.NotAfter).Round(time.Hour); left != 720*time.Hour || o.hosts.Host("w1").Stat(certsDir).Exists {
		t.Errorf("%v are left, or the worker was served", left)
	}
	o.says(exitDone, "no problems", "certs", "audit", "--client-roles", "control-plane")
	o.says(exitProblem, "due for renewal", "certs", "audit", "--limit", "cp1", "--renew-before", "31d")

	o.says(exitDone, "renewal was asked for", "certs", "sync", "-y", "--renew")
	renewed := o.cert("cp1", "node-cp1.pem")
	o.hosts.Host("e1").SetDown(true)
	o.says(exitFailed, "e1: unreachable", "certs", "sync", "-y", "--rekey")
	if renewed.Equal(first) || !pki.SameKey(renewed, first) || pki.SameKey(o.cert("cp1", "node-cp1.pem"), first) {
		t.Error("--renew must keep the key, and --rekey change it")
	}
	var report certs.Report
	if err := json.Unmarshal([]byte(o.says(exitProblem, "", "certs", "audit", "--json")), &report); err != nil || report.Findings[0].Host != "e1" {
		t.Errorf("the report is %+v: %v", report, err)
	}
}

func TestCertsWrongUsage(t *testing.T) {
	o := newCertsOperator(t)
	for text, args := range map[string]string{
		"use ecdsa-p256": "sync --key-type rsa", "such as 8760h": "sync --validity 365", "a positive time": "sync --validity 0h",
		"or say none": "audit --client-roles etcd", "unknown layout": "adopt --layout rke", "absent.json": "sync --cfssl-config absent.json",
		"--pairs": "sync --pairs absent", "the phases are": "rotate-ca --stop-after 1",
		"leave out --cfssl-config": "sync --cfssl-server http://127.0.0.1:1 --cfssl-config " + os.DevNull,
	} {
		o.says(exitUsage, text, append([]string{"certs"}, strings.Fields(args)...)...)
	}
	if calls := o.hosts.Calls(); len(calls) > 0 {
		t.Errorf("hosts were called: %v", calls)
	}
}

func TestCertsAdoptFromFiles(t *testing.T) {
	o := newCertsOperator(t)
	o.says(exitDone, "make a CA", "certs", "sync", "-y")
	theirs := o.pki
	o.pki = filepath.Join(t.TempDir(), "pki")
	o.says(exitFailed, `"code": "ca-missing"`, "certs", "sync", "-y", "--json")
	o.says(exitFailed, "give the key as a file", "certs", "adopt", "-y")
	o.says(exitDone, "store the CA", "certs", "adopt", "-y", "--ca-key", filepath.Join(theirs, "ca-key.pem"), "--ca-cert", filepath.Join(theirs, "ca.pem"),
		"--ca-passphrase-file", o.file([]byte("sesame\r\n")))
	o.says(exitFailed, "(--ca-passphrase-file)", "certs", "sync", "-y")
	o.says(exitDone, "nothing to do", "certs", "sync", "--ca-passphrase-file", o.file([]byte("sesame")))
}

func TestCertsFromACFSSLServer(t *testing.T) {
	o := newCertsOperator(t)
	template, _ := pki.NewCATemplate(nil, "", 0, time.Now())
	ca, err := template.Make(nil)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var in map[string]string
		_ = json.NewDecoder(r.Body).Decode(&in)
		cert := ca.Cert()
		if block, _ := pem.Decode([]byte(in["certificate_request"])); block != nil && in["profile"] == "etcd" {
			csr, _ := x509.ParseCertificateRequest(block.Bytes)
			cert, _ = pki.Sign(&x509.Certificate{Subject: csr.Subject, PublicKey: csr.PublicKey, DNSNames: csr.DNSNames, IPAddresses: csr.IPAddresses,
				NotBefore: template.NotBefore, NotAfter: template.NotAfter}, ca.Cert(), ca.Key)
		}
		fmt.Fprintf(w, `{"success": true, "result": {"certificate": %q}}`, pki.EncodeCerts(cert))
	}))
	defer server.Close()
	o.says(exitDone, "3 changed", "certs", "sync", "-y", "--cfssl-server", server.URL, "--cfssl-profile", "etcd", "--cfssl-server-ca", o.file(pki.EncodeCerts(server.Certificate())))
	if _, err := os.Stat(filepath.Join(o.pki, "ca-key.pem")); err == nil || !pki.Issued(ca.Cert(), o.cert("w1", "node-w1.pem")) {
		t.Error("there is a CA key in the folder, or the server did not sign")
	}

	// With no key and no server, pairs can still be brought.
	pairs := t.TempDir()
	for path, f := range o.hosts.Host("w1").Files(certsDir) {
		_ = os.WriteFile(filepath.Join(pairs, filepath.Base(path)), f.Data, 0o600)
	}
	o.hosts.Host("w1").Remove(certsDir)
	o.says(exitFailed, "no key for the CA", "certs", "sync", "-y", "--cfssl-server=")
	o.says(exitDone, "as supplied", "certs", "sync", "-y", "--pairs", pairs)
}

func TestCertsRotateCA(t *testing.T) {
	o := newCertsOperator(t)
	etcdtest.New(t, o.hosts)
	o.says(exitDone, "", "etcd", "apply", "-y", "--version", "3.6.17", "--artifacts", etcdtest.Archives(t, "3.6.17"))
	o.says(exitDone, "", "certs", "sync", "-y")
	old, ran := o.cert("w1", "ca.pem"), map[string]int{}
	for _, h := range o.hosts.All() {
		h.SetProgram("sh", func(_ context.Context, inv transporttest.Invocation) error {
			ran[h.Name()+": "+inv.Getenv("KEELSON_RESTART")]++
			h.SetProcess(transport.Process{Exe: "/usr/bin/kube-apiserver"})
			return nil
		})
	}
	o.hosts.Host("cp1").SetProcess(transport.Process{Exe: "/usr/bin/kube-apiserver"})

	o.says(exitFailed, "takes no limit", "certs", "rotate-ca", "-y", "--limit", "e1")
	o.says(exitDone, "has come through phase trust", "certs", "rotate-ca", "-y", "--stop-after", "trust")
	o.says(exitProblem, "a rotation is in phase trust", "certs", "audit")
	o.says(exitFailed, "kube-apiserver has not restarted", "certs", "rotate-ca", "-y")
	o.says(exitDone, "the CA is now", "certs", "rotate-ca", "-y", "--restart-command", "bounce it")
	if pki.SameKey(o.cert("w1", "ca.pem"), old) || !maps.Equal(ran, map[string]int{"cp1: bounce it": 3}) {
		t.Errorf("the CA is the old one, or the hook ran as %v", slices.Collect(maps.Keys(ran)))
	}
	o.says(exitDone, "nothing to do", "certs", "rotate-ca", "-y")
	o.says(exitDone, "begin the rotation", "certs", "rotate-ca", "--plan", "--again")
}
