package nodetest

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"slices"
	"time"

	"github.com/keelson/keelson/transport/transporttest"
)

// must is for calls that fail only if the simulator is wrong.
func must[T any](v T, err error) T {
	if err != nil {
		panic("nodetest: " + err.Error())
	}
	return v
}

// A certAndKey is a certificate with its key. Either may be nil.
type certAndKey struct {
	*x509.Certificate
	key *ecdsa.PrivateKey
}

func parseCertAndKey(data []byte) certAndKey {
	var p certAndKey
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "EC PRIVATE KEY" {
			p.key, _ = x509.ParseECPrivateKey(block.Bytes)
		} else if p.Certificate == nil {
			p.Certificate, _ = x509.ParseCertificate(block.Bytes)
		}
	}
	return p
}

func (p certAndKey) valid(now time.Time) bool {
	return p.Certificate != nil && p.key != nil && p.key.PublicKey.Equal(p.PublicKey) && now.Before(p.NotAfter)
}

// due reports that a kubelet would be rotating the certificate by now.
func (p certAndKey) due(now time.Time) bool {
	return p.NotAfter.Sub(now) < p.NotAfter.Sub(p.NotBefore)/5
}

func (p certAndKey) certPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.Raw})
}

func (p certAndKey) keyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: must(x509.MarshalECPrivateKey(p.key))})
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

type authority struct {
	*x509.Certificate
	key crypto.Signer
	// signed says of each certificate seen whether it is its own, which saves checking signatures.
	signed map[string]bool
}

func newAuthority() authority {
	key := newKey()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "kubernetes"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		NotBefore: time.Now().AddDate(-2, 0, 0), NotAfter: time.Now().AddDate(10, 0, 0),
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return authority{must(x509.ParseCertificate(der)), key, make(map[string]bool)}
}

// sign makes a certificate that lives for a year.
func (a authority) sign(template *x509.Certificate, key crypto.PublicKey, notAfter time.Time) *x509.Certificate {
	template.NotBefore, template.NotAfter = notAfter.AddDate(-1, 0, 0).Add(-5*time.Minute), notAfter
	der := must(x509.CreateCertificate(rand.Reader, template, a.Certificate, key, a.key))
	a.signed[string(der)] = true
	return must(x509.ParseCertificate(der))
}

func (a authority) issue(template *x509.Certificate, notAfter time.Time) certAndKey {
	key := newKey()
	return certAndKey{a.sign(template, key.Public(), notAfter), key}
}

// signRequest signs whatever a request in PEM asks for. It returns nil if that cannot be parsed.
func (a authority) signRequest(request []byte, notAfter time.Time) *x509.Certificate {
	block, _ := pem.Decode(request)
	if block == nil {
		return nil
	}
	req, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil
	}
	return a.sign(&x509.Certificate{Subject: req.Subject, DNSNames: req.DNSNames, IPAddresses: req.IPAddresses}, req.PublicKey, notAfter)
}

func (a authority) accepts(p certAndKey) bool {
	if !p.valid(time.Now()) {
		return false
	}
	own, known := a.signed[string(p.Raw)]
	if !known {
		own = p.CheckSignatureFrom(a.Certificate) == nil
		a.signed[string(p.Raw)] = own
	}
	return own
}

// trustedBy reports whether a bundle has a certificate for the CA's key that has not expired.
func (a authority) trustedBy(bundle []*x509.Certificate) bool {
	return slices.ContainsFunc(bundle, func(c *x509.Certificate) bool {
		return bytes.Equal(c.RawSubjectPublicKeyInfo, a.RawSubjectPublicKeyInfo) && time.Now().Before(c.NotAfter)
	})
}

func ips(h *transporttest.Host) []net.IP {
	var list []net.IP
	for _, addr := range h.Addresses() {
		list = append(list, addr.AsSlice())
	}
	return list
}
