package pki

import (
	"bytes"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A CA is a certificate authority, with or without its key.
type CA struct {
	// Chain is the certificate that signs leaves, then its issuers in order.
	Chain []*x509.Certificate
	// Key is nil if there is none, or if KeyErr says why it cannot be used.
	Key    crypto.Signer
	KeyErr error
}

// NewCA orders a CA's certificate and chain, which may come in any order. The
// key may be nil.
func NewCA(certs []*x509.Certificate, key crypto.Signer) (*CA, error) {
	certs = Distinct(certs)
	var lowest []*x509.Certificate
	for _, c := range certs {
		if key != nil && Matches(c, key) || key == nil && !slices.ContainsFunc(certs, func(d *x509.Certificate) bool { return !SameKey(c, d) && Issued(c, d) }) {
			lowest = append(lowest, c)
		}
	}
	if len(lowest) == 0 {
		return nil, errors.New("the key does not belong to the CA certificate")
	}
	cert := slices.MaxFunc(lowest, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	if slices.ContainsFunc(lowest, func(c *x509.Certificate) bool { return !SameKey(c, cert) }) {
		return nil, errors.New("there are several unrelated CA certificates, and no key to tell which one signs; keep that one and its chain")
	}
	if !CanSign(cert) {
		return nil, fmt.Errorf("%s is not a CA certificate", Describe(cert))
	}
	return &CA{Chain: Chain(cert, certs), Key: key}, nil
}

// ParseCA reads a CA from PEM texts. That of the key may be nil.
func ParseCA(certText, keyText []byte, passphrase string) (*CA, error) {
	certs, err := ParseCerts(certText)
	if err != nil {
		return nil, err
	}
	var key crypto.Signer
	if keyText != nil {
		key, err = ParseKey(keyText, passphrase)
		if err != nil {
			return nil, err
		}
	}
	return NewCA(certs, key)
}

// Cert returns the certificate that signs leaves.
func (ca *CA) Cert() *x509.Certificate { return ca.Chain[0] }

// Dates returns the time in which the whole chain is valid.
func (ca *CA) Dates() (from, to time.Time) { return Dates(ca.Chain) }

// Dates returns the time in which all of the certificates are valid.
func Dates(certs []*x509.Certificate) (from, to time.Time) {
	for i, c := range certs {
		if i == 0 || c.NotBefore.After(from) {
			from = c.NotBefore
		}
		if i == 0 || c.NotAfter.Before(to) {
			to = c.NotAfter
		}
	}
	return from, to
}

// In reports whether a bundle makes its holder trust the CA's leaves. CAs are
// compared by key: anyone can give a new one the same subject.
func (ca *CA) In(bundle []*x509.Certificate) bool {
	return slices.ContainsFunc(bundle, ca.Has)
}

// Has reports whether the certificate has the key of one in the CA's chain.
func (ca *CA) Has(c *x509.Certificate) bool {
	return slices.ContainsFunc(ca.Chain, func(d *x509.Certificate) bool { return SameKey(c, d) })
}

// Path returns the chain from a leaf, through the intermediates that follow it in
// presented, up to the first of the anchors that it meets. It returns nil if there
// is none. Dates play no part.
func Path(presented, anchors []*x509.Certificate) []*x509.Certificate {
	if len(presented) == 0 {
		return nil
	}
	chain := Chain(presented[0], presented[1:])
	for i, c := range chain {
		if j := slices.IndexFunc(anchors, func(a *x509.Certificate) bool { return Issued(a, c) }); j >= 0 {
			return append(chain[:i+1:i+1], anchors[j])
		}
	}
	return nil
}

// Chain returns c and as many of its issuers as the pool holds.
func Chain(c *x509.Certificate, pool []*x509.Certificate) []*x509.Certificate {
	chain := []*x509.Certificate{c}
	for {
		i := slices.IndexFunc(pool, func(p *x509.Certificate) bool {
			return !slices.ContainsFunc(chain, func(w *x509.Certificate) bool { return SameKey(w, p) }) && Issued(p, c)
		})
		if i < 0 {
			return chain
		}
		c = pool[i]
		chain = append(chain, c)
	}
}

// Issued reports whether parent signed child.
func Issued(parent, child *x509.Certificate) bool {
	return bytes.Equal(parent.RawSubject, child.RawIssuer) && CanSign(parent) &&
		parent.CheckSignature(child.SignatureAlgorithm, child.RawTBSCertificate, child.Signature) == nil
}

// CanSign reports whether a certificate may sign others. A version 1 root has
// no extension with which to say so.
func CanSign(c *x509.Certificate) bool {
	return (c.IsCA || c.Version == 1 && SelfIssued(c)) && (c.KeyUsage == 0 || c.KeyUsage&x509.KeyUsageCertSign != 0)
}

// SelfIssued reports whether a certificate is a root.
func SelfIssued(c *x509.Certificate) bool {
	return bytes.Equal(c.RawSubject, c.RawIssuer) && (len(c.AuthorityKeyId) == 0 || bytes.Equal(c.AuthorityKeyId, c.SubjectKeyId))
}

// SameKey reports whether two certificates are for one key.
func SameKey(a, b *x509.Certificate) bool {
	return bytes.Equal(a.RawSubjectPublicKeyInfo, b.RawSubjectPublicKeyInfo)
}

// SamePublicKey reports whether two public keys are one. A nil key equals none.
func SamePublicKey(a, b crypto.PublicKey) bool {
	key, ok := a.(interface{ Equal(crypto.PublicKey) bool })
	return ok && b != nil && key.Equal(b)
}

// Matches reports whether the certificate is for the key.
func Matches(c *x509.Certificate, key crypto.Signer) bool {
	return key != nil && SamePublicKey(key.Public(), c.PublicKey)
}

// Distinct returns the certificates without repeats.
func Distinct(certs []*x509.Certificate) []*x509.Certificate {
	var out []*x509.Certificate
	for _, c := range certs {
		if !slices.ContainsFunc(out, c.Equal) {
			out = append(out, c)
		}
	}
	return out
}

// KeyID returns the start of the SHA-256 hash of a certificate's public key.
func KeyID(c *x509.Certificate) string {
	sum := sha256.Sum256(c.RawSubjectPublicKeyInfo)
	return hex.EncodeToString(sum[:8])
}

// Describe names a certificate by its subject and its key.
func Describe(c *x509.Certificate) string {
	name := c.Subject.CommonName
	if name == "" {
		name = c.Subject.String()
	}
	return fmt.Sprintf("%q (key %s)", name, KeyID(c))
}
