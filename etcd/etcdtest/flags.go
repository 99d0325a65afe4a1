package etcdtest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/transport/transporttest"
)

// openFiles fails, as etcd does at its start, on a file that a setting names and
// the host lacks. It reads the settings by itself, and not by Keelson's table of
// flags, so that it can find that table's faults.
func (s settings) openFiles(h *transporttest.Host) error {
	var files []string
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if strings.HasSuffix(name, "-file") {
			files = append(files, s[name])
		}
	}
	for option := range strings.SplitSeq(s["auth-token"], ",") {
		if _, file, ok := strings.Cut(option, "-key="); ok {
			files = append(files, file)
		}
	}
	for output := range strings.SplitSeq(s["log-outputs"], ",") {
		if path.IsAbs(output) && !s.on("enable-log-rotation") {
			files = append(files, path.Dir(output))
		}
	}
	for _, file := range files {
		if !h.Stat(file).Exists {
			return fmt.Errorf("open %s: no such file or directory", file)
		}
	}
	return nil
}

// checkBootstrap fails on two ways of finding peers, even for a member that has data.
func (s settings) checkBootstrap() error {
	ways := slices.DeleteFunc([]string{"initial-cluster", "discovery", "discovery-srv", "discovery-endpoints"}, func(name string) bool { return s[name] == "" })
	if len(ways) > 1 {
		return errors.New("multiple discovery or bootstrap flags are set")
	}
	return nil
}

// A tlsPolicy is what cipher-suites and tls-max-version allow, on both ports.
type tlsPolicy struct {
	suites     []uint16
	maxVersion uint16
}

func (s settings) tlsPolicy() tlsPolicy {
	var p tlsPolicy
	for _, suite := range tls.CipherSuites() {
		if slices.Contains(strings.Split(s["cipher-suites"], ","), suite.Name) {
			p.suites = append(p.suites, suite.ID)
		}
	}
	if s["tls-max-version"] == "TLS1.2" {
		p.maxVersion = tls.VersionTLS12
	}
	return p
}

// canPresent reports whether a server finds a suite for its key. TLS 1.3's suit any.
func (p tlsPolicy) canPresent(cert *x509.Certificate) bool {
	if p.maxVersion == 0 || p.suites == nil {
		return true
	}
	return slices.ContainsFunc(p.suites, func(id uint16) bool {
		return strings.Contains(tls.CipherSuiteName(id), "_RSA_") == (cert.PublicKeyAlgorithm == x509.RSA)
	})
}

// allowsHostname applies a setting that lists the host names of admitted callers.
func allowsHostname(list string, cert *x509.Certificate) bool {
	return list == "" || slices.ContainsFunc(strings.Split(list, ","), func(name string) bool { return cert.VerifyHostname(name) == nil })
}

// selfSigned returns the certificate that auto-tls makes, which no CA vouches for.
func selfSigned() (*tls.Certificate, error) {
	public, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{NotAfter: time.Now().AddDate(1, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
