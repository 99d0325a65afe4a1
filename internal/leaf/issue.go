package leaf

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"time"

	"github.com/cloudflare/cfssl/config"
	"github.com/cloudflare/cfssl/signer"

	"github.com/keelson/keelson/internal/pki"
)

// An Order is a certificate that is yet to be issued.
type Order struct {
	// Template has the subject, the SANs and the dates.
	Template x509.Certificate
	// Usages are those that it needs. Signing says which it gets, and Defaults, if
	// set, fills in what Signing leaves out.
	Usages            []Usage
	Signing, Defaults *config.SigningProfile
	// Skew is how far the clock of the host that will use it is ahead.
	Skew time.Duration
}

// Inherit gives the order an older certificate's subject and SANs.
func (o *Order) Inherit(old *x509.Certificate) {
	t := &o.Template
	t.RawSubject, t.Subject = old.RawSubject, old.Subject
	t.DNSNames, t.IPAddresses = slices.Clone(old.DNSNames), slices.Clone(old.IPAddresses)
	t.EmailAddresses, t.URIs = old.EmailAddresses, old.URIs
}

// SetDates dates the order by its signing profile, or by validity unless that is
// zero. It ends no later than caEnd.
func (o *Order) SetDates(now time.Time, validity time.Duration, caEnd time.Time) {
	t := &o.Template
	now = now.UTC().Truncate(time.Second)
	t.NotBefore = now.Add(-cmp.Or(o.Signing.Backdate, pki.DefaultBackdate))
	t.NotAfter = now.Add(cmp.Or(validity, o.Signing.Expiry))
	if !o.Signing.NotBefore.IsZero() {
		t.NotBefore = o.Signing.NotBefore
	}
	if validity == 0 && !o.Signing.NotAfter.IsZero() {
		t.NotAfter = o.Signing.NotAfter
	}
	if t.NotAfter.After(caEnd) {
		t.NotAfter = caEnd
	}
}

// CheckWhitelist says why the signing profile's name_whitelist refuses the order, if it does.
func (o *Order) CheckWhitelist() error {
	for _, name := range append([]string{o.Template.Subject.CommonName}, o.Template.DNSNames...) {
		if o.Signing.NameWhitelist != nil && !o.Signing.NameWhitelist.MatchString(name) {
			return fmt.Errorf("the cfssl profile's name_whitelist does not allow %q", name)
		}
	}
	return nil
}

// CheckCA says why the order could not work under a CA: the extended key usages
// or the name constraints of its chain exclude it. It needs no key.
func (o *Order) CheckCA(ca *pki.CA) error {
	for _, c := range ca.Chain {
		for _, u := range o.Usages {
			if !Allows(c, u) {
				return fmt.Errorf("the extended key usage of the CA %s excludes %s", pki.Describe(c), u)
			}
		}
		if !ConstrainsNames(c) {
			continue
		}
		if err := o.checkNames(c); err != nil {
			return fmt.Errorf("the name constraints of the CA %s: %w", pki.Describe(c), err)
		}
	}
	return nil
}

// ConstrainsNames reports whether a CA may sign for only some names or addresses.
func ConstrainsNames(ca *x509.Certificate) bool {
	return len(ca.PermittedDNSDomains)+len(ca.ExcludedDNSDomains)+len(ca.PermittedIPRanges)+len(ca.ExcludedIPRanges) > 0
}

// checkNames has crypto/x509 judge the order's SANs, under a stand-in for the CA
// that has its constraints and a throwaway key.
func (o *Order) checkNames(ca *x509.Certificate) error {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := *ca
	template.PublicKey, template.SignatureAlgorithm, template.SerialNumber = key.Public(), x509.PureEd25519, nil
	standIn, err := pki.Sign(&template, &template, key)
	if err != nil {
		return err
	}
	trial, err := pki.Sign(&x509.Certificate{
		PublicKey: key.Public(), NotBefore: ca.NotBefore, NotAfter: ca.NotAfter,
		DNSNames: o.Template.DNSNames, IPAddresses: o.Template.IPAddresses,
	}, standIn, key)
	if err != nil {
		return err
	}
	_, err = trial.Verify(x509.VerifyOptions{
		Roots: Pool([]*x509.Certificate{standIn}), CurrentTime: ca.NotBefore, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	return err
}

// A SignFunc has a certificate signed elsewhere, given its request in PEM and what
// a local CA would sign. It returns the certificate and any intermediates in PEM.
type SignFunc func(ctx context.Context, csr []byte, template *x509.Certificate) ([]byte, error)

// Issue fills the order for a key, with the CA's own key unless remote is set. It
// returns the verified certificate, followed by the intermediates to present with it.
func (o *Order) Issue(ctx context.Context, key crypto.Signer, ca *pki.CA, remote SignFunc) ([]*x509.Certificate, error) {
	template := o.Template
	template.PublicKey = key.Public()
	err := signer.FillTemplate(&template, cmp.Or(o.Defaults, o.Signing), o.Signing, template.NotBefore, template.NotAfter)
	if err != nil {
		return nil, fmt.Errorf("applying the cfssl profile: %w", err)
	}
	if _, isRSA := template.PublicKey.(*rsa.PublicKey); !isRSA {
		template.KeyUsage &^= x509.KeyUsageKeyEncipherment
	}
	certs := make([]*x509.Certificate, 1)
	if remote != nil {
		certs, err = signRemotely(ctx, template, key, remote)
	} else {
		certs[0], err = pki.Sign(&template, ca.Cert(), ca.Key)
	}
	if err != nil {
		return nil, err
	}
	if cn := certs[0].Subject.CommonName; cn != template.Subject.CommonName {
		return nil, fmt.Errorf("the new certificate was refused: its CN is %q, not %q", cn, template.Subject.CommonName)
	}
	certs, err = Profile{Usages: o.Usages, SANs: SANs(&template)}.Verify(certs, key, ca, time.Now().Add(o.Skew))
	if err != nil {
		return nil, fmt.Errorf("the new certificate was refused: %w", err)
	}
	return certs, nil
}

func signRemotely(ctx context.Context, t x509.Certificate, key crypto.Signer, remote SignFunc) ([]*x509.Certificate, error) {
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		RawSubject: t.RawSubject, Subject: t.Subject,
		DNSNames: t.DNSNames, IPAddresses: t.IPAddresses, EmailAddresses: t.EmailAddresses, URIs: t.URIs,
	}, key)
	if err != nil {
		return nil, fmt.Errorf("making a request: %w", err)
	}
	answer, err := remote(ctx, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}), &t)
	if err != nil {
		return nil, fmt.Errorf("the issuer: %w", err)
	}
	certs, err := pki.ParseCerts(answer)
	if err != nil {
		return nil, fmt.Errorf("the issuer's answer: %w", err)
	}
	return certs, nil
}
