//go:build lab

package etcd_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/lab"
)

// installerCertDir is where both installers put a member's certificates.
const installerCertDir = "/etc/ssl/etcd/ssl/"

// A fixtureCert is a certificate and its RSA key, as an installer makes them.
// Keelson's own issuing code has no part in it.
type fixtureCert struct {
	cert *x509.Certificate
	key  *rsa.PrivateKey
}

// newFixtureCert signs a template with a CA, or with its own key if ca is nil.
func newFixtureCert(t testing.TB, template x509.Certificate, years int, ca *fixtureCert) *fixtureCert {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	template.NotBefore = time.Now()
	template.NotAfter = template.NotBefore.AddDate(0, 0, 365*years)
	template.BasicConstraintsValid = true
	if ca == nil {
		ca = &fixtureCert{&template, key}
	}
	der, err := x509.CreateCertificate(rand.Reader, &template, ca.cert, key.Public(), ca.key)
	must(t, err)
	cert, err := x509.ParseCertificate(der)
	must(t, err)
	return &fixtureCert{cert, key}
}

func (c *fixtureCert) certPEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.cert.Raw}))
}

func (c *fixtureCert) pkcs1PEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(c.key)}))
}

func (c *fixtureCert) pkcs8PEM(t testing.TB) string {
	t.Helper()
	der, err := x509.MarshalPKCS8PrivateKey(c.key)
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

// writeFixture puts a file of root's on a host.
func writeFixture(t testing.TB, h *lab.Host, path string, mode fs.FileMode, text string) {
	t.Helper()
	h.WriteFile(t, path, text)
	must(t, os.Chmod(h.Path(path), mode))
}

// copyEtcdBinaries installs etcd 3.5 where both installers do.
func copyEtcdBinaries(t testing.TB, h *lab.Host) {
	t.Helper()
	for _, name := range []string{"etcd", "etcdctl", "etcdutl"} {
		binary, err := os.ReadFile(lab.EtcdProgram(t, lab.Etcd35, name))
		must(t, err)
		must(t, os.WriteFile(h.Path(filepath.Join("/usr/local/bin", name)), binary, 0o755))
	}
}

// startUnits enables units on all hosts at once, since no member is ready alone.
func startUnits(t testing.TB, hosts []*lab.Host, units ...string) {
	t.Helper()
	for _, h := range hosts {
		h.Run(t, append([]string{"systemctl", "enable", "--now", "--no-block"}, units...)...)
	}
	for _, h := range hosts {
		h.Run(t, append([]string{"systemctl", "start"}, units...)...)
	}
}

// environmentFile renders variables, given as name and value in turn, under a prefix.
func environmentFile(prefix string, pairs ...string) string {
	text := ""
	for i := 0; i < len(pairs); i += 2 {
		text += fmt.Sprintf("%s_%s=%s\n", prefix, pairs[i], pairs[i+1])
	}
	return text
}

// tlsVariables has one certificate serve clients and peers, as both installers do.
func tlsVariables(ca, cert, key string) string {
	files := []string{"CERT_FILE", cert, "KEY_FILE", key, "TRUSTED_CA_FILE", ca}
	return environmentFile("ETCD", files...) + environmentFile("ETCD_PEER", files...)
}

// installerUnit returns the unit that both installers write, with further lines for its service.
func installerUnit(envFile string, more ...string) string {
	service := []string{
		"ExecStart=/usr/local/bin/etcd",
		"EnvironmentFile=" + envFile,
		"User=root",
		"Type=notify",
		"NotifyAccess=all",
		"LimitNOFILE=40000",
		"Restart=always",
		"RestartSec=10s",
	}
	lines := strings.Join(append(service, more...), "\n")
	return "[Unit]\nAfter=network.target\n\n[Service]\n" + lines + "\n\n[Install]\nWantedBy=multi-user.target\n"
}
