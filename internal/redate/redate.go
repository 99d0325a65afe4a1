// Package redate signs certificates again with other dates, so that a test can
// expire a cluster and move no clock.
package redate

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/pki"
)

// A Signer gives certificates a new end. Each keeps its key and the length of its life.
type Signer struct {
	// End is the new end.
	End time.Time
	// CAs includes the certificates of CAs.
	CAs bool

	cas  []*x509.Certificate
	keys []crypto.Signer
	// done maps each certificate to its successor, so that copies stay equal.
	done map[string][]byte
}

// Learn keeps the CA certificates and the key that a file holds, if any.
func (s *Signer) Learn(data []byte) {
	certs, _ := pki.ParseCerts(data)
	s.cas = append(s.cas, slices.DeleteFunc(certs, func(c *x509.Certificate) bool { return !c.IsCA })...)
	key, err := pki.ParseKey(data, "")
	if err == nil {
		s.keys = append(s.keys, key)
	}
}

var (
	pemCertificate = regexp.MustCompile(`-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----\n`)
	// embeddedPEM matches PEM text in base64, as a kubeconfig has it.
	embeddedPEM = regexp.MustCompile(`LS0tLS1CRUdJTi[A-Za-z0-9+/=]+`)
)

// Rewrite returns a file with its certificates replaced, those inside a kubeconfig too.
// One stays if its CA's key has not been learnt, as with a kubelet's self-signed one.
func (s *Signer) Rewrite(t testing.TB, data []byte) []byte {
	t.Helper()
	if s.done == nil {
		s.done = map[string][]byte{}
	}
	data = embeddedPEM.ReplaceAllFunc(data, func(encoded []byte) []byte {
		text, err := base64.StdEncoding.AppendDecode(nil, encoded)
		if err != nil {
			t.Fatal(err)
		}
		return base64.StdEncoding.AppendEncode(nil, s.Rewrite(t, text))
	})
	return pemCertificate.ReplaceAllFunc(data, func(text []byte) []byte {
		if s.done[string(text)] == nil {
			successor, err := s.sign(text)
			if err != nil {
				t.Fatal(err)
			}
			s.done[string(text)] = successor
		}
		return s.done[string(text)]
	})
}

func (s *Signer) sign(text []byte) ([]byte, error) {
	certs, err := pki.ParseCerts(text)
	if err != nil {
		return nil, err
	}
	cert := certs[0]
	ca := slices.IndexFunc(s.cas, func(ca *x509.Certificate) bool { return pki.Issued(ca, cert) })
	if ca < 0 || cert.IsCA && !s.CAs {
		return text, nil
	}
	key := slices.IndexFunc(s.keys, func(key crypto.Signer) bool { return pki.Matches(s.cas[ca], key) })
	if key < 0 {
		return text, nil
	}
	cert.NotBefore, cert.NotAfter = s.End.Add(cert.NotBefore.Sub(cert.NotAfter)), s.End
	cert.ExtraExtensions = cert.Extensions
	der, err := x509.CreateCertificate(rand.Reader, cert, s.cas[ca], cert.PublicKey, s.keys[key])
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), err
}
