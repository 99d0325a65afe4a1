package pki

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"regexp"
	"slices"
	"time"
)

// Reissue signs a certificate again with other dates. Its key, subject and
// extensions stay byte for byte. To renew a root, give it as its own issuer.
//
// A CA also keeps its serial number, since leaves made by openssl name their
// issuer by that as well as by its key.
func Reissue(old, issuer *x509.Certificate, key crypto.Signer, from, to time.Time) (*x509.Certificate, error) {
	authorityKeyID := asn1.ObjectIdentifier{2, 5, 29, 35}
	template := &x509.Certificate{
		RawSubject:   old.RawSubject,
		PublicKey:    old.PublicKey,
		SubjectKeyId: old.SubjectKeyId,
		NotBefore:    from,
		NotAfter:     to,
		ExtraExtensions: slices.DeleteFunc(slices.Clone(old.Extensions), func(e pkix.Extension) bool {
			return e.Id.Equal(authorityKeyID)
		}),
	}
	if CanSign(old) {
		template.SerialNumber = old.SerialNumber
		// A version 1 root has no extension that says so, and its successor needs one.
		template.IsCA = true
		template.BasicConstraintsValid = true
	}
	return Sign(template, issuer, key)
}

// RenewedDates returns the dates of a certificate's successor. It lasts for
// validity from now, or if that is zero, as long as the old one did.
func RenewedDates(old *x509.Certificate, validity time.Duration, now time.Time) (from, to time.Time) {
	now = now.UTC().Truncate(time.Second)
	if validity != 0 {
		return now.Add(-DefaultBackdate), now.Add(validity)
	}
	life := old.NotAfter.Sub(old.NotBefore)
	from = now.Add(-min(DefaultBackdate, life/10)).Truncate(time.Second)
	return from, from.Add(life)
}

var certBlock = regexp.MustCompile(`(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----`)

// ReplaceCerts returns PEM text in which each certificate has given way to its successor.
// Those for which successor returns nil stay, as does all other text, keys included.
func ReplaceCerts(text []byte, successor func(*x509.Certificate) *x509.Certificate) []byte {
	return certBlock.ReplaceAllFunc(text, func(old []byte) []byte {
		block, _ := pem.Decode(tidy(old))
		if block == nil {
			return old
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return old
		}
		next := successor(cert)
		if next == nil {
			return old
		}
		return bytes.TrimSpace(EncodeCerts(next))
	})
}
