package certs

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/pki"
)

// A trust says which CAs count, as the PKI folder and its rotation have it. The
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

// openTrust reads the PKI folder, and returns it with the CAs that count.
func (c *cluster) openTrust() (*pki.Folder, trust, error) {
	folder, err := c.openFolder()
	if err != nil {
		return nil, trust{}, err
	}
	t, err := c.loadTrust(folder)
	return folder, t, err
}

// loadTrust joins what the folder holds with what the caller brings.
func (c *cluster) loadTrust(f *pki.Folder) (trust, error) {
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

// givenCA returns the folder's CA, or else the one in Spec.CACert.
func (c *cluster) givenCA(f *pki.Folder) (*pki.CA, error) {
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

func anchorsOf(cas []*pki.CA) []*x509.Certificate {
	if len(cas) == 1 {
		return cas[0].Chain
	}
	var anchors []*x509.Certificate
	for _, ca := range cas {
		anchors = append(anchors, ca.Chain...)
	}
	return anchors
}

// An allegiance is what a host's files say of the CA that it belongs to.
type allegiance struct {
	// ours reports that it is one of the known CAs.
	ours bool
	// other describes another CA. It is empty if the host holds no certificate.
	other string
}

// allegianceOf goes by a host's CA file. Its leaves decide if that file says
// nothing, or holds the CA that signed them beside ours.
func (t trust) allegianceOf(h *Host) allegiance {
	if bundle := h.CAs[0].Certs; len(bundle) > 0 {
		if !slices.ContainsFunc(t.known, func(ca *pki.CA) bool { return ca.In(bundle) }) {
			return allegiance{other: pki.Describe(h.caInUse().Cert())}
		}
		// So it looks from a copy of the PKI folder that has missed a rotation's start.
		served := h.Pairs[0].Cert.Certs
		if way := pki.Path(served, bundle); t.phase == "" && way != nil && !slices.ContainsFunc(way[1:], t.issuer.Has) {
			return allegiance{other: pki.Describe(way[1])}
		}
		return allegiance{ours: true}
	}
	var a allegiance
	for _, p := range h.Pairs {
		if pki.Path(p.Cert.Certs, anchorsOf(t.known)) != nil {
			return allegiance{ours: true}
		}
		if p.leaf() != nil {
			a.other = fmt.Sprintf("%q", p.leaf().Issuer.CommonName)
		}
	}
	return a
}

// A poll is the witnesses' allegiances, by name.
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
		switch a := t.allegianceOf(h); {
		case a.ours:
			p.ours = append(p.ours, h.Name)
		case a.other != "":
			if others[a.other] = append(others[a.other], h.Name); len(others[a.other]) > len(p.rivals) {
				p.rival, p.rivals = a.other, others[a.other]
			}
		}
	}
	return p
}

// doubt returns why a host under another CA is left so, or nil. A rebuilt member
// with a CA of its own must not outvote those that are down.
func (t trust) doubt(h *Host, p poll) error {
	other := t.allegianceOf(h).other
	switch {
	case other == "" || p.settled():
		return nil
	case len(p.unknown) > 0:
		return fmt.Errorf("it is under the CA %s, and without %s too few members can say which is right; bring them back, or if this host is wrong, move its certificates aside", other, list(p.unknown))
	}
	return fmt.Errorf("it is under the CA %s, which as many members use as the controller's; if this host is wrong, move its certificates aside", other)
}

// refusals returns the reasons for which a sync would replace the cluster's
// trust, or start a second one.
func (c *cluster) refusals(s *State, t trust, p poll) []keelson.Note {
	const adopt = `name the PKI folder that holds that CA, or fetch it from the hosts into an empty one with "certs adopt"`
	if t.issuer != nil {
		if len(p.rivals) <= len(p.ours) {
			return t.renamed(s)
		}
		who := "no member uses"
		if len(p.ours) > 0 {
			who = "only " + list(p.ours) + " can be seen to use"
		}
		return []keelson.Note{{
			Text:   fmt.Sprintf("%s the controller's CA %s; the CA on %s is %s", who, pki.Describe(t.issuer.Cert()), list(p.rivals), p.rival),
			Remedy: adopt + `; to change the CA on purpose, use "certs rotate-ca"`,
		}}
	}
	if len(p.rivals) > 0 {
		return []keelson.Note{{
			Text:   fmt.Sprintf("the PKI folder %s holds no CA, but the CA on %s is %s; a new one would cut the cluster off from it", c.PKI, list(p.rivals), p.rival),
			Remedy: adopt + `; if its key is lost, use "certs rotate-ca"`,
		}}
	}
	var notes []keelson.Note
	for _, h := range s.witnesses() {
		switch {
		case !h.Member:
			return []keelson.Note{{Text: "the inventory has no etcd host, and the PKI folder holds no CA", Remedy: "put the CA of the etcd that these hosts call in " + c.PKI}}
		case h.Err != nil:
			notes = append(notes, keelson.Note{Host: h.Name, Text: h.Err.Error(),
				Remedy: "a new CA is made only when every etcd host is seen to hold none; make it reachable, or name the PKI folder that holds the cluster's CA"})
		case h.CAs[0].Exists:
			notes = append(notes, keelson.Note{Host: h.Name, Text: fmt.Sprintf("the PKI folder holds no CA, but %s exists and is unreadable: %v", h.CAs[0].Path, h.CAs[0].Err),
				Remedy: "name the PKI folder that holds the cluster's CA, or move that file aside"})
		}
	}
	return notes
}

// renamed refuses a CA that the members know by its key but under another subject.
// A running etcd would reject every certificate that named the new one.
func (t trust) renamed(s *State) []keelson.Note {
	ours := t.issuer.Cert()
	var known *x509.Certificate
	for _, h := range s.witnesses() {
		for _, c := range h.CAs[0].Certs {
			if pki.SameKey(c, ours) && bytes.Equal(c.RawSubject, ours.RawSubject) {
				return nil
			} else if pki.SameKey(c, ours) {
				known = c
			}
		}
	}
	if known == nil {
		return nil
	}
	return []keelson.Note{{
		Text:   fmt.Sprintf("the controller's CA has the cluster's key, but its subject %q is not, byte for byte, the %q that the members know", ours.Subject, known.Subject),
		Remedy: "renew a CA's certificate from the old one, so that the subject stays",
	}}
}

// samePath reports whether a path in etcd's settings may be the layout's, which
// can be relative to a folder that we do not know.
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
