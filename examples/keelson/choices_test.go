package main

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/keelson/keelson/transport/transporttest"
)

func TestChoicesAreRemembered(t *testing.T) {
	hosts := transporttest.New("a", "cp")
	o := newOperator(t, hosts, "[etcd]\na\n[kube_control_plane]\ncp\n")
	const server = "/etc/ssl/etcd/ssl/server.crt"
	wantIssued := func(algorithm x509.PublicKeyAlgorithm, days int, args ...string) {
		t.Helper()
		hosts.Host("a").Wipe()
		o.run(exitDone, append([]string{"certs", "sync", "--yes"}, args...)...)
		data, err := hosts.Host("a").ReadFile(server)
		block, _ := pem.Decode(data)
		if err != nil || block == nil {
			t.Fatalf("with %q, the layout is another: %v", args, err)
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil || cert.PublicKeyAlgorithm != algorithm || int(time.Until(cert.NotAfter).Round(24*time.Hour).Hours()) != 24*days {
			t.Errorf("with %q, the certificate is %v until %v: %v", args, cert.PublicKeyAlgorithm, cert.NotAfter, err)
		}
		if hosts.Host("cp").Stat("/etc/kubernetes").Exists {
			t.Errorf("with %q, the control plane got a certificate", args)
		}
	}
	wantIssued(x509.RSA, 400, "--layout=kubekey", "--client-roles=none", "--key-type=rsa-2048", "--validity=400d")
	wantIssued(x509.RSA, 400)
	o.run(exitDone, "certs", "sync", "--plan", "--validity=9d")
	wantIssued(x509.ECDSA, 400, "--key-type=")
	wantIssued(x509.ECDSA, 500, "--validity=500d")
	wantIssued(x509.ECDSA, 500)
}

func TestChoicesOfEachFormatOpen(t *testing.T) {
	sample, err := os.ReadFile("testdata/formats/choices-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	for text, status := range map[string]int{
		string(sample): exitDone, `{"format": 2}`: exitFailed, `{"format": 1, "flags": {"key-type": "dsa"}}`: exitFailed, `{`: exitFailed, `{}`: exitFailed,
	} {
		hosts := transporttest.New("a")
		o := newOperator(t, hosts, "[etcd]\na\n")
		if err := errors.Join(os.Mkdir(o.pki, 0o700), os.WriteFile(filepath.Join(o.pki, choicesFile), []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
		o.run(status, "certs", "sync", "--yes")
		if got := hosts.Host("a").Stat("/etc/kubernetes/pki/etcd/peer.crt").Exists; got != (status == exitDone) {
			t.Errorf("with %s, the host has the layout's files: %v", text, got)
		}
	}
}

func TestNoSecretIsAChoice(t *testing.T) {
	file := filepath.Join(t.TempDir(), "auth")
	if err := os.WriteFile(file, []byte("hunter2"), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := new(app).certsSyncCommand()
	if err := cmd.ParseFlags([]string{"--cfssl-server=https://u:hunter2@ca.invalid", "--cfssl-auth-key-file", file, "--ca-passphrase-file", file}); err != nil {
		t.Fatal(err)
	}
	if got := givenChoices(cmd.Flags()); !maps.Equal(got, map[string]string{"cfssl-server": "", "cfssl-auth-key-file": file}) {
		t.Errorf("the choices are %q", got)
	}
}

func TestVersion(t *testing.T) {
	out, _ := newOperator(t, nil, "").run(exitDone, "version", "--json")
	var got build
	if err := json.Unmarshal([]byte(out), &got); err != nil || got.Version == "" || got.Go != runtime.Version() {
		t.Errorf("got %s: %v", out, err)
	}
}
