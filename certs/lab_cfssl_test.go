//go:build lab

package certs_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/certs/cfssl"
	"github.com/keelson/keelson/internal/job"
)

// cfsslProgram builds the cfssl command, at the version that the module requires.
func cfsslProgram(t *testing.T) string {
	version := strings.TrimSpace(string(must(exec.Command("go", "list", "-m", "-f", "{{.Version}}", "github.com/cloudflare/cfssl").Output())(t)))
	bin := filepath.Join(must(os.UserCacheDir())(t), "keelson", "lab", "cfssl-"+version)
	if _, err := os.Stat(filepath.Join(bin, "cfssl")); err != nil {
		build := exec.Command("go", "install", "github.com/cloudflare/cfssl/cmd/cfssl@"+version)
		build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+bin)
		if out, err := build.CombinedOutput(); err != nil {
			t.Fatalf("building cfssl: %v\n%s", err, out)
		}
	}
	return filepath.Join(bin, "cfssl")
}

// startCFSSL runs "cfssl serve" on loopback, and returns it and its CA's key.
// Its named profiles need an auth key. The default needs none, and is tried here.
func startCFSSL(t *testing.T) (*cfssl.Server, []byte) {
	const authKey = "0123456789abcdef0123456789abcdef"
	ca, work := newCA(), t.TempDir()
	for name, text := range map[string][]byte{"ca.pem": ca.certPEM(), "ca-key.pem": ca.keyPEM(), "config.json": []byte(`{
		"signing": {
			"default": {"expiry": "24h", "usages": ["signing", "client auth"]},
			"profiles": {
				"peer":   {"expiry": "8760h", "auth_key": "k", "usages": ["signing", "server auth", "client auth"]},
				"client": {"expiry": "8760h", "auth_key": "k", "usages": ["signing", "client auth"]}}},
		"auth_keys": {"k": {"type": "standard", "key": "` + authKey + `"}}}`)} {
		check(t, os.WriteFile(filepath.Join(work, name), text, 0o600))
	}
	free := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	port := fmt.Sprint(free.Addr().(*net.TCPAddr).Port)
	check(t, free.Close())
	serve := exec.CommandContext(t.Context(), cfsslProgram(t), "serve", "-address", "127.0.0.1", "-port", port, "-ca", "ca.pem", "-ca-key", "ca-key.pem", "-config", "config.json")
	serve.Dir = work
	check(t, serve.Start())
	t.Cleanup(func() { _ = serve.Wait() })

	open := &cfssl.Server{URL: "http://127.0.0.1:" + port}
	check(t, job.Wait(t.Context(), 30*time.Second, func(ctx context.Context) error {
		_, err := open.CACert(ctx)
		return err
	}))
	w := newWorld(t, "w1")
	w.spec.CACert, w.spec.Issue = ca.certPEM(), open.Issue
	w.sync()
	return &cfssl.Server{URL: open.URL, AuthKey: authKey, Profile: "client", Profiles: map[certs.Use]string{certs.Peer: "peer"}}, ca.keyPEM()
}
