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

	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// ErrNoCA says that neither the PKI directory nor any member holds a CA, as before
// a cluster's first sync.
var ErrNoCA = errors.New("there is no CA yet")

// controlNodeValidity outlasts any one job.
const controlNodeValidity = 24 * time.Hour

// ClientTLS returns a configuration with which the control node can call etcd. Its
// certificate is for the user cn ("keelson" if empty), lives for a day and is
// kept in memory only. The members are read first, so that it suits their
// client-cert-allowed-hostname and cipher-suites; with a nil transport they are not.
//
// If the control node cannot issue a certificate that they accept, ClientTLS
// borrows a member's: one for that user if there is any, or else an admin
// certificate, which will do unless etcd's authentication is on.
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
	s := new(State)
	if tr != nil || !t.canIssue() {
		s, err = c.inspect(ctx, tr)
		if err != nil {
			return nil, err
		}
	}
	j := newJudge(c, t, s)
	separate := j.client.separateCA
	if !t.canIssue() || separate != nil && separate.certs != nil && !t.issuer.In(separate.certs) {
		return j.borrowTLS(cn)
	}
	return j.issueTLS(ctx, cmp.Or(cn, "keelson"))
}

// issueTLS returns a configuration with a new certificate for a user.
func (j *judge) issueTLS(ctx context.Context, cn string) (*tls.Config, error) {
	_, caEnd := j.issuer.Dates()
	if j.now.After(caEnd) {
		return nil, fmt.Errorf("the CA %s expired on %s; %s", pki.Describe(j.issuer.Cert()), leaf.Stamp(caEnd), rotateRemedy)
	}
	if !j.remote {
		j.KeyType, j.CFSSL = "", CFSSL{}
	}
	j.Validity, j.RenewBefore = controlNodeValidity, 0
	p, err := j.loadPolicy()
	if err != nil {
		return nil, err
	}
	o := j.newOrder(p, "", Client, caEnd)
	o.Template.Subject.CommonName = cn
	// It has to pass with a member whose clock is behind, or nobody could be told so.
	o.Template.NotBefore = o.Template.NotBefore.Add(-time.Hour)
	for _, rule := range j.client.names {
		if !rule.admits(&o.Template) {
			leaf.AddSANs(&o.Template, rule.names[:1])
		}
	}
	certs, key, err := j.issue(ctx, p, o)
	if err != nil {
		return nil, fmt.Errorf("issuing the control node's client certificate: %w", err)
	}
	return j.clientConfig(certs, key, anchorsOf(j.known)), nil
}

// borrowTLS returns a configuration with a member's pair that works: one for the
// user if there is any, or else the first.
func (j *judge) borrowTLS(cn string) (*tls.Config, error) {
	var why []error
	var fallback *tls.Config
	anyCA := j.issuer != nil
	for _, h := range j.state.Hosts {
		if h.Err != nil {
			why = append(why, h.Err)
			continue
		}
		roots := h.caFile().Certs
		anyCA = anyCA || len(roots) > 0
		if j.issuer != nil {
			roots = anchorsOf(j.known)
		}
		for _, p := range []*HeldPair{h.pairFor(Admin), h.pairFor(Peer)} {
			if !j.admittedAsClient(p, roots) {
				continue
			}
			config := j.clientConfig(p.Cert.Certs, p.Key.key, roots)
			if cn == "" || p.leaf().Subject.CommonName == cn {
				return config, nil
			}
			fallback = cmp.Or(fallback, config)
		}
		why = append(why, fmt.Errorf("%s: its certificates are missing, expired, or not admitted on the client port", h.Name))
	}
	if fallback != nil {
		return fallback, nil
	}
	if !anyCA {
		return nil, fmt.Errorf("%w, in the PKI directory or on a member that was reached", ErrNoCA)
	}
	if j.issuer != nil && j.issuer.KeyErr != nil {
		why = slices.Insert(why, 0, j.issuer.KeyErr)
	}
	return nil, fmt.Errorf("the control node has no key for the CA of etcd's clients, and no member has a certificate to lend: %w", errors.Join(why...))
}

// admittedAsClient reports whether a pair would pass on etcd's client port.
func (j *judge) admittedAsClient(p *HeldPair, roots []*x509.Certificate) bool {
	if separate := j.client.separateCA; separate != nil && separate.certs != nil {
		roots = separate.certs
	}
	chain := pki.Path(p.Cert.Certs, roots)
	if chain == nil || !p.Matches {
		return false
	}
	return cmp.Or(leaf.DateFault(chain, j.now), j.client.nameFault(p.leaf()), j.client.revocation(p.leaf())) == ""
}

func (j *judge) clientConfig(certs []*x509.Certificate, key crypto.Signer, roots []*x509.Certificate) *tls.Config {
	raw := mapped(certs, func(c *x509.Certificate) []byte { return c.Raw })
	config := &tls.Config{
		MinVersion:   tls.VersionTLS12,
		RootCAs:      leaf.Pool(roots),
		Certificates: []tls.Certificate{{Certificate: raw, PrivateKey: key, Leaf: certs[0]}},
	}
	// Go leaves out by default some suites that members may be limited to.
	var listed []string
	for _, h := range j.state.Hosts {
		listed = append(listed, h.flags.list("cipher-suites")...)
	}
	if len(listed) > 0 {
		config.CipherSuites = pki.CipherSuites(func(name string) bool { return slices.Contains(listed, name) })
	}
	return config
}
