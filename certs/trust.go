package certs

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/pki"
)

// A trust says which CAs count, as the PKI directory and its rotation have it. The
// zero value has no CA.
type trust struct {
	// issuer is the CA under which new leaves are issued.
	issuer *pki.CA
	// trusted must be in each host's CA file, and accepted may have signed a
	// leaf that stays.
	trusted, accepted []*pki.CA
	// known may have signed a leaf whose names carry over into its successor.
	known []*pki.CA
	// phase is empty unless a rotation is under way.
	phase pki.Phase
	// remote reports that Spec.Issue signs for the issuer.
	remote bool
}

func trustIn(ca *pki.CA) trust {
	if ca == nil {
		return trust{}
	}
	only := []*pki.CA{ca}
	return trust{issuer: ca, trusted: only, accepted: only, known: only}
}

// openTrust reads the PKI directory, and returns it with the CAs that count.
func (c *cluster) openTrust() (*pki.Directory, trust, error) {
	pkiDir, err := c.openDirectory()
	if err != nil {
		return nil, trust{}, err
	}
	t, err := c.loadTrust(pkiDir)
	return pkiDir, t, err
}

// loadTrust joins what the directory holds with what the caller brings.
func (c *cluster) loadTrust(f *pki.Directory) (trust, error) {
	if c.Signer != nil && c.Issue != nil {
		return trust{}, errors.New("give either a signer or an issuer, not both")
	}
	ca, err := c.givenCA(f)
	if err != nil {
		return trust{}, err
	}
	t := trustIn(ca)
	if f.Rotating() {
		both, next := []*pki.CA{f.CA, f.Next}, []*pki.CA{f.Next}
		t = trust{issuer: f.Next, trusted: both, accepted: next, known: both, phase: f.Rotation.Phase}
		switch t.phase {
		case pki.Trust:
			t.issuer, t.accepted = f.CA, []*pki.CA{f.CA}
		case pki.Retire:
			t.trusted = next
		}
	}
	if t.issuer == nil {
		return t, nil
	}
	// During a rotation an issuer serves the new CA, unless that has a key here.
	t.remote = c.Issue != nil && (f.Next == nil || (t.issuer == f.Next) == (f.Next.Key == nil))
	if c.Signer != nil {
		if !slices.ContainsFunc(t.known, func(ca *pki.CA) bool { return pki.Matches(ca.Cert(), c.Signer) }) {
			return trust{}, fmt.Errorf("the signer's key is not that of the CA %s", pki.Describe(t.issuer.Cert()))
		}
		if pki.Matches(t.issuer.Cert(), c.Signer) {
			t.issuer = &pki.CA{Chain: t.issuer.Chain, Key: c.Signer}
		}
	}
	return t, nil
}

// givenCA returns the directory's CA, or else the one in Spec.CACert.
func (c *cluster) givenCA(f *pki.Directory) (*pki.CA, error) {
	if c.CACert == nil {
		return f.CA, nil
	}
	certs, err := pki.ParseCerts(c.CACert)
	if err != nil {
		return nil, fmt.Errorf("the given CA certificate: %w", err)
	}
	if f.CA != nil {
		if !f.CA.In(certs) && (f.Next == nil || !f.Next.In(certs)) {
			return nil, fmt.Errorf("%s holds the CA %s, not the given one, %s; to change the CA, rotate it",
				f.Dir, pki.Describe(f.CA.Cert()), pki.Describe(certs[0]))
		}
		return f.CA, nil
	}
	ca, err := pki.NewCA(certs, f.LoneKey)
	if err != nil {
		return nil, fmt.Errorf("the given CA certificate: %w", err)
	}
	return ca, nil
}

// canIssue reports whether there is any way to have a leaf signed.
func (t trust) canIssue() bool { return t.issuer != nil && (t.remote || t.issuer.Key != nil) }

// knownIn reports whether a bundle holds one of the known CAs.
func (t trust) knownIn(bundle []*x509.Certificate) bool {
	return slices.ContainsFunc(t.known, func(ca *pki.CA) bool { return ca.In(bundle) })
}

func anchorsOf(cas []*pki.CA) []*x509.Certificate {
	return slices.Concat(mapped(cas, func(ca *pki.CA) []*x509.Certificate { return ca.Chain })...)
}

// A trustedCA is what a host's files say of the CA that it belongs to.
type trustedCA struct {
	// ours reports that it is one of the known CAs.
	ours bool
	// other describes another CA. It is empty if the host holds no certificate.
	other string
}

// trustedCAOf goes by a host's CA file. Its leaves decide if that file says
// nothing, or holds the CA that signed them beside ours.
func (t trust) trustedCAOf(h *Host) trustedCA {
	if bundle := h.caFile().Certs; len(bundle) > 0 {
		if !t.knownIn(bundle) {
			return trustedCA{other: pki.Describe(h.caInUse().Cert())}
		}
		// So it looks from a copy of the PKI directory that has missed a rotation's start.
		chain := pki.Path(h.mainPair().Cert.Certs, bundle)
		signedByAnother := chain != nil && !slices.ContainsFunc(chain[1:], t.issuer.Has)
		if t.phase == "" && signedByAnother {
			return trustedCA{other: pki.Describe(chain[1])}
		}
		return trustedCA{ours: true}
	}
	var a trustedCA
	for _, p := range h.Pairs {
		if pki.Path(p.Cert.Certs, anchorsOf(t.known)) != nil {
			return trustedCA{ours: true}
		}
		if p.leaf() != nil {
			a.other = fmt.Sprintf("%q", p.leaf().Issuer.CommonName)
		}
	}
	return a
}

// A poll sorts the witnesses, by name, by the CA that they use.
type poll struct {
	ours, unknown []string
	// rival is the other CA that most hold, and rivals are they.
	rival  string
	rivals []string
}

// settled reports that our CA would prevail whatever those not reached hold.
func (p poll) settled() bool {
	doubters := len(p.rivals) + len(p.unknown)
	return doubters == 0 || len(p.ours) > doubters
}

func (t trust) poll(s *State) poll {
	var p poll
	others := map[string][]string{}
	for _, h := range s.witnesses() {
		if h.Err != nil {
			p.unknown = append(p.unknown, h.Name)
			continue
		}
		switch a := t.trustedCAOf(h); {
		case a.ours:
			p.ours = append(p.ours, h.Name)
		case a.other != "":
			others[a.other] = append(others[a.other], h.Name)
			if len(others[a.other]) > len(p.rivals) {
				p.rival, p.rivals = a.other, others[a.other]
			}
		}
	}
	return p
}

// checkUndisputed refuses to move a host from another CA to ours unless that has a
// safe majority. A rebuilt member with a CA of its own must not outvote those that
// are down.
func (t trust) checkUndisputed(h *Host, p poll) error {
	other := t.trustedCAOf(h).other
	switch {
	case other == "" || p.settled():
		return nil
	case len(p.unknown) > 0:
		text := fmt.Sprintf("it is under the CA %s, and without %s too few members can say which is right", other, list(p.unknown))
		return refusal{code.CADisputed, text, "bring them back, or if this host is wrong, move its certificates aside"}
	}
	text := fmt.Sprintf("it is under the CA %s, which as many members use as the control node's", other)
	return refusal{code.CADisputed, text, "if this host is wrong, move its certificates aside"}
}

// refuseTrustChange blocks a sync that would replace the cluster's CA, or start a
// second one.
func (y *syncer) refuseTrustChange(p poll) {
	const adopt = "name the PKI directory that holds that CA, or adopt it from the hosts into an empty one"
	switch {
	case y.issuer != nil && len(p.rivals) <= len(p.ours):
		y.refuseRenamedCA()
	case y.issuer != nil:
		who := "no member uses"
		if len(p.ours) > 0 {
			who = "only " + list(p.ours) + " can be seen to use"
		}
		text := fmt.Sprintf("%s the control node's CA %s; the CA on %s is %s", who, pki.Describe(y.issuer.Cert()), list(p.rivals), p.rival)
		y.Block(code.CAMismatch, "", text, adopt+"; to change the CA on purpose, rotate it")
	case len(p.rivals) > 0:
		text := fmt.Sprintf("the PKI directory %s holds no CA, but the CA on %s is %s; a new one would cut the cluster off from it", y.PKI, list(p.rivals), p.rival)
		y.Block(code.CAMissing, "", text, adopt+"; if its key is lost, rotate the CA")
	default:
		y.refuseNewCA()
	}
}

// refuseNewCA blocks unless every etcd host is seen to hold no CA.
func (y *syncer) refuseNewCA() {
	for _, h := range y.state.witnesses() {
		switch ca := h.caFile(); {
		case !h.Member:
			y.Block(code.CAMissing, "", "the inventory has no etcd host, and the PKI directory holds no CA", "put the CA of the etcd that these hosts call in "+y.PKI)
		case h.Err != nil:
			y.Block(code.OfHostError(h.Err), h.Name, h.Err.Error(),
				"a new CA is made only when every etcd host is seen to hold none; make it reachable, or name the PKI directory that holds the cluster's CA")
		case ca.Exists:
			y.Block(code.CAMissing, h.Name, fmt.Sprintf("the PKI directory holds no CA, but %s exists and is unreadable: %v", ca.Path, ca.Err),
				"name the PKI directory that holds the cluster's CA, or move that file aside")
		}
	}
}

// refuseRenamedCA blocks on a CA that the members know by its key but under another
// subject. A running etcd would reject every certificate that named the new one.
func (y *syncer) refuseRenamedCA() {
	ours := y.issuer.Cert()
	var known *x509.Certificate
	for _, h := range y.state.witnesses() {
		for _, c := range h.caFile().Certs {
			if !pki.SameKey(c, ours) {
				continue
			}
			if bytes.Equal(c.RawSubject, ours.RawSubject) {
				return
			}
			known = c
		}
	}
	if known != nil {
		text := fmt.Sprintf("the control node's CA has the cluster's key, but its subject %q is not, byte for byte, the %q that the members know", ours.Subject, known.Subject)
		y.Block(code.CARenamed, "", text, "renew a CA's certificate from the old one, so that the subject stays")
	}
}

// samePath reports whether a path in etcd's settings may be the layout's, which
// can be relative to a directory that we do not know.
func samePath(configured, ours string) bool {
	return configured == ours || !strings.HasPrefix(ours, "/") && strings.HasSuffix(configured, "/"+ours)
}

// list names the first few of many.
func list(names []string) string {
	const shown = 5
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
