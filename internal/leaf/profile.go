// Package leaf judges and issues leaf certificates from a profile. It knows
// nothing of hosts or files, so a certificate and its key may come from two PEM
// files or from a kubeconfig.
package leaf

import (
	"crypto"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/pki"
)

// A Usage is an extended key usage, as cfssl spells it.
type Usage string

// The usages that TLS needs.
const (
	ServerAuth Usage = "server auth"
	ClientAuth Usage = "client auth"
)

func (u Usage) x509() x509.ExtKeyUsage {
	if u == ServerAuth {
		return x509.ExtKeyUsageServerAuth
	}
	return x509.ExtKeyUsageClientAuth
}

// Allows reports whether a certificate is good for a usage. One that lists no
// usage is good for all.
func Allows(cert *x509.Certificate, u Usage) bool {
	unrestricted := len(cert.ExtKeyUsage)+len(cert.UnknownExtKeyUsage) == 0
	return unrestricted || slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageAny) || slices.Contains(cert.ExtKeyUsage, u.x509())
}

// A Profile is what a certificate needs in order to work.
type Profile struct {
	// Usages must be allowed by the certificate and by each CA above it.
	Usages []Usage
	// SANs are the names and addresses that it must cover.
	SANs []string
}

// Faults says how a certificate, followed by the CAs above it, falls short.
func (p Profile) Faults(chain []*x509.Certificate) []string {
	var faults []string
	if missing := MissingSANs(chain[0], p.SANs); len(missing) > 0 {
		faults = append(faults, "SAN missing: "+strings.Join(missing, ", "))
	}
	for _, u := range p.Usages {
		forbidding := slices.IndexFunc(chain, func(c *x509.Certificate) bool { return !Allows(c, u) })
		if forbidding == 0 {
			faults = append(faults, "usage missing: "+string(u))
		} else if forbidding > 0 {
			faults = append(faults, fmt.Sprintf("the extended key usage of the CA %s excludes %s", pki.Describe(chain[forbidding]), u))
		}
	}
	return faults
}

// Verify checks a certificate and key before they go to a host whose clock reads
// now. The certificates may come in any order. It returns the one for the key,
// followed by the intermediates to present with it.
func (p Profile) Verify(certs []*x509.Certificate, key crypto.Signer, ca *pki.CA, now time.Time) ([]*x509.Certificate, error) {
	i := slices.IndexFunc(certs, func(c *x509.Certificate) bool { return pki.Matches(c, key) })
	if i < 0 {
		return nil, errors.New("it is for another key")
	}
	cert := certs[i]
	faults := p.Faults(pki.Chain(cert, slices.Concat(certs, ca.Chain)))
	switch {
	case cert.IsCA || ca.Has(cert):
		return nil, errors.New("it is a CA's certificate, with which the host could sign others")
	case WeakKey(cert) != nil:
		return nil, WeakKey(cert)
	case len(faults) > 0:
		return nil, errors.New(strings.Join(faults, ", "))
	case now.Before(cert.NotBefore):
		return nil, fmt.Errorf("it is not yet valid by the host's clock, which reads %s: it starts on %s", Stamp(now), Stamp(cert.NotBefore))
	case now.After(cert.NotAfter):
		return nil, fmt.Errorf("it expired on %s, and the host's clock reads %s", Stamp(cert.NotAfter), Stamp(now))
	}
	top := len(ca.Chain) - 1
	chains, err := cert.Verify(x509.VerifyOptions{
		Roots:         Pool(ca.Chain[top:]),
		Intermediates: Pool(slices.Concat(ca.Chain[:top], certs[:i], certs[i+1:])),
		CurrentTime:   now,
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageAny}, // Faults has checked each
	})
	if err != nil {
		return nil, fmt.Errorf("it does not verify under the CA %s: %w", pki.Describe(ca.Cert()), err)
	}
	intermediates := slices.DeleteFunc(chains[0][1:], pki.SelfIssued)
	return append([]*x509.Certificate{cert}, intermediates...), nil
}

// Pool returns a pool of the certificates.
func Pool(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, c := range certs {
		pool.AddCert(c)
	}
	return pool
}

// WeakKey says why a certificate's key must not go into a new one, or returns nil.
func WeakKey(cert *x509.Certificate) error {
	if r, ok := cert.PublicKey.(*rsa.PublicKey); ok && r.N.BitLen() < 2048 {
		return fmt.Errorf("its RSA key has only %d bits", r.N.BitLen())
	}
	return nil
}

// Hazards says what is unsafe about a certificate that may well work.
func Hazards(cert *x509.Certificate) []string {
	var found []string
	if cert.IsCA && pki.CanSign(cert) {
		found = append(found, "it is marked as a CA, so its key can sign for any host; only rotating the CA takes that back")
	}
	if a := cert.SignatureAlgorithm; a == x509.SHA1WithRSA || a == x509.ECDSAWithSHA1 {
		found = append(found, "it is signed with SHA-1, which binaries built with Go 1.18 or later reject; renew it")
	}
	if err := WeakKey(cert); err != nil {
		found = append(found, err.Error()+"; renew it")
	}
	return found
}
