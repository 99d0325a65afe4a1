package certs

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
)

// A judge finds what is wrong with hosts' files. Sync repairs what it finds,
// and the audit reports it.
type judge struct {
	*cluster
	trust
	constraints
	state *State
	// memberBundles are the distinct CA files of the members that trust us.
	memberBundles [][]*x509.Certificate
}

func newJudge(c *cluster, t trust, s *State) *judge {
	j := &judge{cluster: c, trust: t, constraints: newConstraints(s, t), state: s}
	for _, h := range s.Hosts {
		bundle := h.caFile().Certs
		same := func(b []*x509.Certificate) bool { return slices.EqualFunc(b, bundle, (*x509.Certificate).Equal) }
		trustsUs := h.Member && t.issuer != nil && t.issuer.In(bundle)
		if trustsUs && !slices.ContainsFunc(j.memberBundles, same) {
			j.memberBundles = append(j.memberBundles, bundle)
		}
	}
	return j
}

// A verdict is the judge's view of one pair.
type verdict struct {
	// faults say why the pair does not work, or is not this host's.
	faults []string
	// due reports that it works but is inside its renewal window.
	due bool
	// quirks do no harm.
	quirks []string
	// revocation is the fault, if any, that a revocation list names it.
	revocation string
	// inherit reports that its subject and SANs carry over into a new certificate,
	// and keepKey that its key does.
	inherit, keepKey bool
	// ends is when the certificate or a CA above it expires.
	ends time.Time
}

// fault adds the faults that are not empty.
func (v *verdict) fault(faults ...string) {
	for _, f := range faults {
		if f != "" {
			v.faults = append(v.faults, f)
		}
	}
}

const oddPEM = "unreadable: etcd cannot read PEM in this form"

// pair judges a pair that must cover the given SANs.
func (j *judge) pair(h *Host, p *HeldPair, sans []string) verdict {
	cert := p.leaf()
	switch {
	case !p.Cert.Exists:
		return verdict{faults: []string{"missing"}}
	case cert == nil:
		return verdict{faults: []string{fmt.Sprintf("unreadable: %v", p.Cert.Err)}}
	}
	v := verdict{ends: cert.NotAfter}
	v.fault(j.identityFault(h, p, cert))
	if len(v.faults) > 0 {
		return v
	}
	rules := j.rulesFor(h, p)
	v.revocation = rules.revocation(cert)
	misfit := j.keyFault(p, cert)
	v.keepKey = p.Matches && misfit == "" && v.revocation == ""
	v.fault(p.keyFileFault(), misfit, v.revocation, rules.nameFault(cert))

	chain := j.chain(p, rules.separateCA, &v)
	_, v.ends = pki.Dates(chain)
	outOfDate := leaf.DateFault(chain, j.now)
	v.due = outOfDate == "" && j.expiresSoon(chain...)
	v.fault(outOfDate)

	profile := leaf.Profile{Usages: p.use().usages(), SANs: sans}
	if slices.Equal(p.Uses, []Use{Server}) && !leaf.Allows(cert, leaf.ClientAuth) {
		profile.Usages = []leaf.Usage{leaf.ServerAuth}
		v.quirks = append(v.quirks, "it lacks the usage client auth, which only etcd's JSON gateway needs of it")
	}
	v.fault(profile.Faults(chain)...)
	if cn := cert.Subject.CommonName; v.inherit && cn != p.cn && !rules.dictatesCN(cert, p.cn) {
		v.quirks = append(v.quirks, fmt.Sprintf("its CN is %q where the layout has %q; it is kept, as etcd may know it as a user", cn, p.cn))
	}
	return v
}

// identityFault says whose a certificate is if it is not this host's, or returns "".
func (j *judge) identityFault(h *Host, p *HeldPair, cert *x509.Certificate) string {
	if slices.ContainsFunc(j.known, func(ca *pki.CA) bool { return ca.Has(cert) }) {
		return "it is the CA's own certificate"
	}
	other := j.namesake(h, cert)
	if other == "" || j.rulesFor(h, p).dictatesCN(cert, p.cn) {
		return ""
	}
	return fmt.Sprintf("it belongs to %s (CN %s)", other, cert.Subject.CommonName)
}

// keyFileFault says why etcd cannot load the certificate with its key, or returns "".
func (p *HeldPair) keyFileFault() string {
	switch {
	case !p.Key.Exists:
		return "its key is missing"
	case p.Key.Err != nil:
		return fmt.Sprintf("its key is unreadable: %v", p.Key.Err)
	case !p.Matches:
		return "wrong key: the certificate is for another"
	case !pki.Plain(p.Cert.info.Data) || !pki.Plain(p.Key.info.Data):
		return oddPEM
	}
	return ""
}

// chain judges who signed a pair, and returns its certificate and the CAs above it.
func (j *judge) chain(p *HeldPair, separateCA *namedFile, v *verdict) []*x509.Certificate {
	presented := p.Cert.Certs
	if separateCA != nil {
		chain := pki.Path(presented, separateCA.certs)
		if chain != nil {
			return chain
		}
		if separateCA.certs != nil {
			v.fault("wrong CA: not verified by " + separateCA.String())
		}
		return presented[:1]
	}
	chain := pki.Path(presented, anchorsOf(j.accepted))
	switch {
	case chain != nil:
	case j.phase != "" && pki.Path(presented, anchorsOf(j.known)) != nil:
		// A CA is often replaced because keys have leaked, so none carries over.
		v.inherit, v.keepKey = true, false
		v.fault("signed by the CA that is not in force in phase " + string(j.phase))
		return presented[:1]
	default:
		v.fault(fmt.Sprintf("wrong CA: signed by another %q", presented[0].Issuer.CommonName))
		return presented[:1]
	}
	v.inherit = true
	// Only under an intermediate can the members trust less than the control node.
	unverifiable := func(bundle []*x509.Certificate) bool { return !rooted(presented, bundle, j.now) }
	if len(j.issuer.Chain) > 1 && slices.ContainsFunc(j.memberBundles, unverifiable) {
		v.fault("chain missing: a member trusts only a CA further up")
	}
	return chain
}

// rooted reports whether the intermediates presented with a certificate are
// unexpired and lead into the bundle.
func rooted(presented, bundle []*x509.Certificate, now time.Time) bool {
	chain := pki.Path(presented, bundle)
	expired := func(c *x509.Certificate) bool { return now.After(c.NotAfter) }
	return chain != nil && !slices.ContainsFunc(chain[1:len(chain)-1], expired)
}

// namesake returns the other host that a certificate's subject names, if any.
func (c *cluster) namesake(h *Host, cert *x509.Certificate) string {
	cn := cert.Subject.CommonName
	for _, u := range []Use{Server, Peer, Admin, Client} {
		if cn == h.layout.pair(u).CN {
			return ""
		}
	}
	return c.namesakes[cn]
}

// expiresSoon reports whether a certificate, with the CAs above it, is due for renewal.
func (c *cluster) expiresSoon(chain ...*x509.Certificate) bool {
	return leaf.ExpiresSoon(chain, c.RenewBefore, c.now)
}

// bundle judges a CA file. It returns what the file should hold and why it does
// not, or "" if it does.
func (j *judge) bundle(f *File) (want []*x509.Certificate, fault string) {
	ours := anchorsOf(j.trusted)
	switch {
	case !f.Exists:
		return ours, "missing"
	case f.Err != nil:
		return ours, fmt.Sprintf("unreadable: %v", f.Err)
	case !j.knownIn(f.Certs):
		return ours, "wrong CA: " + pki.Describe(f.Certs[0])
	case j.phase == pki.Retire && len(j.extraCAs(f)) > 0:
		return ours, "it trusts more than the new CA"
	}
	want = slices.Clone(f.Certs)
	if !pki.Plain(f.info.Data) {
		fault = oddPEM
	}
	for _, ca := range j.trusted {
		if !ca.In(want) {
			want = append(want, ca.Chain...)
			fault = "it lacks the CA " + pki.Describe(ca.Cert())
		}
		for _, current := range ca.Chain {
			sameKey := func(c *x509.Certificate) bool { return pki.SameKey(c, current) }
			asGood := func(c *x509.Certificate) bool {
				return sameKey(c) && bytes.Equal(c.RawSubject, current.RawSubject) && !c.NotAfter.Before(current.NotAfter)
			}
			if slices.ContainsFunc(want, sameKey) && !slices.ContainsFunc(want, asGood) {
				want = append(want, current)
				fault = "it has only an older certificate of the CA " + pki.Describe(current)
			}
		}
	}
	return want, fault
}

// extraCAs returns the certificates in a CA file that are not of a trusted CA.
func (t trust) extraCAs(f *File) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(f.Certs), func(c *x509.Certificate) bool {
		return slices.ContainsFunc(t.trusted, func(ca *pki.CA) bool { return ca.Has(c) })
	})
}
