package certs

import (
	"cmp"
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// ErrNoCA says that neither the PKI folder nor any member holds a CA, as before
// a cluster's first sync.
var ErrNoCA = errors.New("there is no CA yet")

// controllerValidity outlasts any one job.
const controllerValidity = 24 * time.Hour

// ClientTLS returns a configuration with which the controller can call etcd. Its
// certificate is for the user cn ("keelson" if empty), lives for a day and is
// kept in memory only.
//
// If the controller cannot issue one, ClientTLS reads the members and borrows a
// pair: one for that user if there is any, or else an admin pair, which will do
// unless etcd's authentication is on.
func ClientTLS(ctx context.Context, tr transport.Transport, spec Spec, cn string) (*tls.Config, error) {
	spec.Limit = []string{} // only the members are read
	c, err := newCluster(spec)
	if err != nil {
		return nil, err
	}
	_, t, err := c.openTrust()
	if err != nil {
		return nil, err
	}
	if !t.canIssue() {
		return c.borrowTLS(ctx, tr, t, cn)
	}
	_, caTo := t.issuer.Dates()
	if c.now.After(caTo) {
		return nil, fmt.Errorf(`the CA %s expired on %s; replace it with "certs rotate-ca"`, pki.Describe(t.issuer.Cert()), stamp(caTo))
	}
	if !t.remote {
		c.KeyType, c.CFSSL = ECDSAP256, CFSSL{}
	}
	c.Validity, c.RenewBefore = controllerValidity, 0
	p, err := c.loadPolicy()
	if err != nil {
		return nil, err
	}
	o := &order{use: Client}
	o.template.Subject.CommonName = cmp.Or(cn, "keelson")
	o.template.NotBefore, o.template.NotAfter = p.dates(c, Client, caTo)
	// It has to pass with a member whose clock is behind, or nobody could be told so.
	o.template.NotBefore = o.template.NotBefore.Add(-time.Hour)
	served, key, err := p.issue(ctx, c, t, o)
	if err != nil {
		return nil, fmt.Errorf("issuing the controller's client certificate: %w", err)
	}
	return clientConfig(served, key, anchorsOf(t.known)), nil
}

// borrowTLS returns a configuration with a member's pair that works: one for the
// user if there is any, or else the first.
func (c *cluster) borrowTLS(ctx context.Context, tr transport.Transport, t trust, cn string) (*tls.Config, error) {
	s, err := c.inspect(ctx, tr)
	if err != nil {
		return nil, err
	}
	var why []error
	var fallback *tls.Config
	anyCA := t.issuer != nil
	for _, h := range s.Hosts {
		if h.Err != nil {
			why = append(why, h.Err)
			continue
		}
		roots := h.CAs[0].Certs
		anyCA = anyCA || len(roots) > 0
		if t.issuer != nil {
			roots = anchorsOf(t.known)
		}
		for _, p := range []*HeldPair{h.pairFor(Admin), h.pairFor(Peer)} {
			from, to := pki.Dates(pki.Path(p.Cert.Certs, roots))
			switch {
			case !p.Matches || c.now.Before(from) || c.now.After(to):
			case cn == "" || p.leaf().Subject.CommonName == cn:
				return clientConfig(p.Cert.Certs, p.Key.key, roots), nil
			case fallback == nil:
				fallback = clientConfig(p.Cert.Certs, p.Key.key, roots)
			}
		}
		why = append(why, fmt.Errorf("%s: its pairs are missing, expired or not of the cluster's CA", h.Name))
	}
	if fallback != nil {
		return fallback, nil
	}
	if !anyCA {
		return nil, fmt.Errorf("%w, in the PKI folder or on a member that was reached", ErrNoCA)
	}
	if t.issuer != nil && t.issuer.KeyErr != nil {
		why = slices.Insert(why, 0, t.issuer.KeyErr)
	}
	return nil, fmt.Errorf("the controller has no key for the CA, and no member has a pair to lend: %w", errors.Join(why...))
}

func clientConfig(served []*x509.Certificate, key crypto.Signer, roots []*x509.Certificate) *tls.Config {
	pool := x509.NewCertPool()
	for _, c := range roots {
		pool.AddCert(c)
	}
	return &tls.Config{
		MinVersion:   tls.VersionTLS12,
		RootCAs:      pool,
		Certificates: []tls.Certificate{{Certificate: mapped(served, func(c *x509.Certificate) []byte { return c.Raw }), PrivateKey: key, Leaf: served[0]}},
	}
}
