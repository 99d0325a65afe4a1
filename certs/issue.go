package certs

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/cloudflare/cfssl/config"
	"github.com/cloudflare/cfssl/signer"
	"golang.org/x/sync/semaphore"

	"github.com/keelson/keelson/internal/pki"
)

// A policy is how new certificates look.
type policy struct {
	request pki.Request
	keyType pki.KeyType
	// signing is nil without a cfssl configuration.
	signing *config.Signing
	// profiles has one for each use.
	profiles map[Use]*config.SigningProfile
	// cores bounds the keys that are made at once.
	cores *semaphore.Weighted
}

func (c *cluster) loadPolicy() (*policy, error) {
	p := &policy{profiles: map[Use]*config.SigningProfile{}, cores: semaphore.NewWeighted(int64(runtime.GOMAXPROCS(0)))}
	var err error
	if p.request, err = pki.ParseRequest(c.CFSSL.CSR); err == nil {
		p.request.Hosts, err = parseSANs(p.request.Hosts)
	}
	if err != nil {
		return nil, fmt.Errorf("the cfssl request: %w", err)
	}
	if p.keyType, err = pki.ParseKeyType(cmp.Or(string(c.KeyType), p.request.KeyType)); err != nil {
		return nil, err
	}
	if c.CFSSL.Config != nil {
		if p.signing, err = pki.ParseConfig(c.CFSSL.Config); err != nil {
			return nil, fmt.Errorf("the cfssl configuration: %w", err)
		}
	} else if c.CFSSL.Profile != "" {
		return nil, fmt.Errorf("the cfssl profile %q is named, but no configuration is given", c.CFSSL.Profile)
	}
	for _, u := range []Use{Server, Peer, Admin, Client} {
		if p.profiles[u], err = p.choose(u, c.CFSSL.Profile); err != nil {
			return nil, fmt.Errorf("the cfssl configuration: %w", err)
		}
		if life := cmp.Or(c.Validity, p.profiles[u].Expiry); c.RenewBefore >= life {
			return nil, fmt.Errorf("the renewal window (%v) is no shorter than the validity (%v), so every run would renew", c.RenewBefore, life)
		}
	}
	return p, nil
}

// choose returns the profile for a use.
func (p *policy) choose(u Use, named string) (*config.SigningProfile, error) {
	usages := []string{"signing", "key encipherment", clientAuth}
	if u == Server || u == Peer {
		usages = append(usages, serverAuth)
	}
	if p.signing == nil {
		return &config.SigningProfile{Usage: usages, Expiry: pki.DefaultValidity}, nil
	}
	names := slices.Sorted(maps.Keys(p.signing.Profiles))
	candidates := []*config.SigningProfile{p.signing.Profiles[named]}
	if named == "" {
		own := string(u)
		if u == Admin {
			own = string(Client)
		}
		candidates = []*config.SigningProfile{p.signing.Profiles[own], p.signing.Profiles[string(Peer)]}
		if len(names) == 1 {
			candidates = append(candidates, p.signing.Profiles[names[0]])
		}
		candidates = append(candidates, p.signing.Default)
	} else if candidates[0] == nil {
		return nil, fmt.Errorf("there is no profile %q, only: %s", named, strings.Join(names, ", "))
	}
	for _, profile := range candidates {
		if suits(profile, u) {
			return profile, nil
		}
	}
	need := strings.Join(usages[2:], `" and "`)
	if named != "" {
		return nil, fmt.Errorf(`a %s certificate needs the usages "%s" and must not be a CA, so profile %q will not do`, u, need, named)
	}
	if names = slices.DeleteFunc(names, func(n string) bool { return !suits(p.signing.Profiles[n], u) }); len(names) > 0 {
		return nil, fmt.Errorf("a %s certificate needs its profile named; these will do: %s", u, strings.Join(names, ", "))
	}
	return nil, fmt.Errorf(`found no profile with the usages "%s" for a %s certificate; add one`, need, u)
}

// suits reports whether a profile, which may be nil, makes leaves for the use.
func suits(profile *config.SigningProfile, u Use) bool {
	if profile == nil || profile.CAConstraint.IsCA || len(profile.Usage) == 0 {
		return false
	}
	_, extended, _ := profile.Usages()
	return len(missingUsages(extended, false, u)) == 0
}

// dates returns those of a new certificate under a CA that ends at to.
func (p *policy) dates(c *cluster, u Use, to time.Time) (notBefore, notAfter time.Time) {
	profile, now := p.profiles[u], c.now.UTC().Truncate(time.Second)
	notBefore, notAfter = now.Add(-cmp.Or(profile.Backdate, pki.DefaultBackdate)), now.Add(cmp.Or(c.Validity, profile.Expiry))
	if !profile.NotBefore.IsZero() {
		notBefore = profile.NotBefore
	}
	if c.Validity == 0 && !profile.NotAfter.IsZero() {
		notAfter = profile.NotAfter
	}
	if notAfter.After(to) {
		notAfter = to
	}
	return notBefore, notAfter
}

// An order is a certificate that is yet to be issued.
type order struct {
	host string
	use  Use
	// template has the subject, the SANs and the dates.
	template x509.Certificate
	// key is nil if a new one is wanted.
	key crypto.Signer
	// skew is that of the host that will use it.
	skew time.Duration
}

// allows reports why the profile's name_whitelist refuses an order, if it does.
func (p *policy) allows(o *order) error {
	allowed := p.profiles[o.use].NameWhitelist
	if allowed == nil {
		return nil
	}
	for _, name := range append([]string{o.template.Subject.CommonName}, o.template.DNSNames...) {
		if !allowed.MatchString(name) {
			return fmt.Errorf("the cfssl profile's name_whitelist does not allow %q", name)
		}
	}
	return nil
}

// issue fills an order. It returns the certificate, followed by the
// intermediates to serve with it, and its key.
func (p *policy) issue(ctx context.Context, c *cluster, t trust, o *order) ([]*x509.Certificate, crypto.Signer, error) {
	key, template := o.key, o.template
	var err error
	if key == nil {
		if key, err = p.newKey(ctx); err != nil {
			return nil, nil, err
		}
	}
	template.PublicKey = key.Public()
	profile := p.profiles[o.use]
	defaults := profile
	if p.signing != nil {
		defaults = p.signing.Default
	}
	if err := signer.FillTemplate(&template, defaults, profile, template.NotBefore, template.NotAfter); err != nil {
		return nil, nil, fmt.Errorf("applying the cfssl profile: %w", err)
	}
	if _, isRSA := template.PublicKey.(*rsa.PublicKey); !isRSA {
		template.KeyUsage &^= x509.KeyUsageKeyEncipherment
	}
	var served []*x509.Certificate
	if t.remote {
		served, err = c.askIssuer(ctx, o, &template, key)
	} else {
		served = make([]*x509.Certificate, 1)
		served[0], err = pki.Sign(&template, t.issuer.Cert(), t.issuer.Key)
	}
	if err != nil {
		return nil, nil, err
	}
	if cn := served[0].Subject.CommonName; cn != template.Subject.CommonName {
		return nil, nil, fmt.Errorf("the new certificate was refused: its CN is %q, not %q", cn, template.Subject.CommonName)
	}
	if served, err = vet(served, key, t.issuer, o.use, sansOf(&template), time.Now().Add(o.skew)); err != nil {
		return nil, nil, fmt.Errorf("the new certificate was refused: %w", err)
	}
	return served, key, nil
}

// newKey makes a key when a core is free. That cannot be interrupted and may take
// seconds, so to begin one for every host would hold a cancellation up.
func (p *policy) newKey(ctx context.Context) (crypto.Signer, error) {
	if p.cores.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	defer p.cores.Release(1)
	return p.keyType.Generate()
}

func (c *cluster) askIssuer(ctx context.Context, o *order, template *x509.Certificate, key crypto.Signer) ([]*x509.Certificate, error) {
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		RawSubject: template.RawSubject, Subject: template.Subject,
		DNSNames: template.DNSNames, IPAddresses: template.IPAddresses, EmailAddresses: template.EmailAddresses, URIs: template.URIs,
	}, key)
	if err != nil {
		return nil, fmt.Errorf("making a request: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	theirs := *template
	answer, err := c.Issue(ctx, Request{Host: o.host, Use: o.use, Template: &theirs,
		CSR: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})})
	if err != nil {
		return nil, fmt.Errorf("the issuer: %w", err)
	}
	served, err := pki.ParseCerts(answer)
	if err != nil {
		return nil, fmt.Errorf("the issuer's answer: %w", err)
	}
	return served, nil
}

// vet checks a pair before it goes to a host whose clock reads now. It returns
// the certificate followed by the intermediates to serve with it.
func vet(certs []*x509.Certificate, key crypto.Signer, ca *pki.CA, u Use, sans []string, now time.Time) ([]*x509.Certificate, error) {
	i := slices.IndexFunc(certs, func(c *x509.Certificate) bool { return pki.Matches(c, key) })
	if i < 0 {
		return nil, errors.New("it is for another key")
	}
	leaf := certs[i]
	missing, lacking := missingSANs(leaf, sans), missingUsages(leaf.ExtKeyUsage, leaf.UnknownExtKeyUsage != nil, u)
	switch {
	case leaf.IsCA || ca.Has(leaf):
		return nil, errors.New("it is a CA's certificate, with which the host could sign others")
	case weakness(leaf) != nil:
		return nil, weakness(leaf)
	case len(missing) > 0:
		return nil, fmt.Errorf("SAN missing: %s", strings.Join(missing, ", "))
	case len(lacking) > 0:
		return nil, fmt.Errorf("usage missing: %s", strings.Join(lacking, ", "))
	case now.Before(leaf.NotBefore):
		return nil, fmt.Errorf("it is not yet valid by the host's clock, which reads %s: it starts on %s", stamp(now), stamp(leaf.NotBefore))
	case now.After(leaf.NotAfter):
		return nil, fmt.Errorf("it expired on %s, and the host's clock reads %s", stamp(leaf.NotAfter), stamp(now))
	}
	opts := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: now,
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	top := len(ca.Chain) - 1
	opts.Roots.AddCert(ca.Chain[top])
	for _, c := range slices.Concat(ca.Chain[:top], certs[:i], certs[i+1:]) {
		opts.Intermediates.AddCert(c)
	}
	ways, err := leaf.Verify(opts)
	if err != nil {
		return nil, fmt.Errorf("it does not verify under the CA %s: %w", pki.Describe(ca.Cert()), err)
	}
	return append(ways[0][:1:1], slices.DeleteFunc(ways[0][1:], pki.SelfIssued)...), nil
}

// weakness says why a certificate's key must not go into a new one, if so.
func weakness(leaf *x509.Certificate) error {
	if r, ok := leaf.PublicKey.(*rsa.PublicKey); ok && r.N.BitLen() < 2048 {
		return fmt.Errorf("its RSA key has only %d bits", r.N.BitLen())
	}
	return nil
}
