package certs

import (
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/cloudflare/cfssl/config"
	"golang.org/x/sync/semaphore"

	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
)

// A policy is how new certificates look.
type policy struct {
	request pki.Request
	keyType pki.KeyType
	// keyTypeGiven reports that the caller chose it.
	keyTypeGiven bool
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
	p.request, err = pki.ParseRequest(c.CFSSL.CSR)
	if err == nil {
		p.request.Hosts, err = leaf.ParseSANs(p.request.Hosts)
	}
	if err != nil {
		return nil, fmt.Errorf("the cfssl request: %w", err)
	}
	keyType := cmp.Or(string(c.KeyType), p.request.KeyType)
	p.keyTypeGiven = keyType != ""
	p.keyType, err = pki.ParseKeyType(keyType)
	if err != nil {
		return nil, err
	}
	if c.CFSSL.Config == nil && c.CFSSL.Profile != "" {
		return nil, fmt.Errorf("the cfssl profile %q is named, but no configuration is given", c.CFSSL.Profile)
	}
	if c.CFSSL.Config != nil {
		p.signing, err = pki.ParseConfig(c.CFSSL.Config)
		if err != nil {
			return nil, fmt.Errorf("the cfssl configuration: %w", err)
		}
	}
	for _, u := range []Use{Server, Peer, Admin, Client} {
		p.profiles[u], err = p.choose(u, c.CFSSL.Profile)
		if err != nil {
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
	needed := mapped(u.usages(), func(u leaf.Usage) string { return string(u) })
	if p.signing == nil {
		usages := append([]string{"signing", "key encipherment"}, needed...)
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
	need := strings.Join(needed, `" and "`)
	if named != "" {
		return nil, fmt.Errorf(`a %s certificate needs the usages "%s" and must not be a CA, so profile %q will not do`, u, need, named)
	}
	names = slices.DeleteFunc(names, func(n string) bool { return !suits(p.signing.Profiles[n], u) })
	if len(names) > 0 {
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
	made := []*x509.Certificate{{ExtKeyUsage: extended}}
	return len(leaf.Profile{Usages: u.usages()}.Faults(made)) == 0
}

// An order is a certificate that is yet to be issued for a host.
type order struct {
	leaf.Order
	host string
	use  Use
	// key is nil if a new one of keyType is wanted.
	key     crypto.Signer
	keyType pki.KeyType
}

// newOrder returns an order with its dates, under a CA that expires at caEnd.
func (j *judge) newOrder(p *policy, host string, u Use, caEnd time.Time) *order {
	o := &order{host: host, use: u, keyType: p.keyType}
	o.Usages, o.Signing = u.usages(), p.profiles[u]
	if p.signing != nil {
		o.Defaults = p.signing.Default
	}
	o.SetDates(j.now, j.Validity, caEnd)
	if j.prefersRSA && !p.keyTypeGiven {
		o.keyType, _ = pki.ParseKeyType(string(RSA2048)) // it is a known type
	}
	return o
}

// issue fills an order. It returns the certificate, followed by the
// intermediates to present with it, and its key.
func (j *judge) issue(ctx context.Context, p *policy, o *order) ([]*x509.Certificate, crypto.Signer, error) {
	key, err := p.keyFor(ctx, o)
	if err != nil {
		return nil, nil, err
	}
	var remote leaf.SignFunc
	if j.remote {
		remote = func(ctx context.Context, csr []byte, template *x509.Certificate) ([]byte, error) {
			ctx, cancel := context.WithTimeout(ctx, j.Timeout)
			defer cancel()
			return j.Issue(ctx, Request{Host: o.host, Use: o.use, Template: template, CSR: csr})
		}
	}
	certs, err := o.Issue(ctx, key, j.issuer, remote)
	return certs, key, err
}

// keyFor returns an order's key, or makes one when a core is free. That cannot be
// interrupted and may take seconds, so to begin one for every host would hold a
// cancellation up.
func (p *policy) keyFor(ctx context.Context, o *order) (crypto.Signer, error) {
	if o.key != nil {
		return o.key, nil
	}
	if p.cores.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	defer p.cores.Release(1)
	return o.keyType.Generate()
}
