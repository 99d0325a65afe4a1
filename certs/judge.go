package certs

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/pki"
)

// A judge finds what is wrong with hosts' files. Sync repairs what it finds,
// and the audit reports it.
type judge struct {
	*cluster
	trust
	state *State
	// memberBundles are the distinct CA files of the members that trust us.
	memberBundles [][]*x509.Certificate
}

func newJudge(c *cluster, t trust, s *State) *judge {
	j := &judge{cluster: c, trust: t, state: s}
	for _, h := range s.Hosts {
		bundle := h.CAs[0].Certs
		same := func(b []*x509.Certificate) bool { return slices.EqualFunc(b, bundle, (*x509.Certificate).Equal) }
		if h.Member && t.issuer != nil && t.issuer.In(bundle) && !slices.ContainsFunc(j.memberBundles, same) {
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
	// inherit reports that we vouch for its subject and SANs, and keepKey that
	// its key is the host's own.
	inherit, keepKey bool
	// ends is when the certificate or a CA above it expires.
	ends time.Time
}

func (v *verdict) fault(format string, args ...any) {
	v.faults = append(v.faults, fmt.Sprintf(format, args...))
}

// pair judges a pair that must cover the given SANs.
func (j *judge) pair(h *Host, p *HeldPair, sans []string) verdict {
	var v verdict
	leaf := p.leaf()
	switch {
	case !p.Cert.Exists:
		v.fault("missing")
		return v
	case leaf == nil:
		v.fault("unreadable: %v", p.Cert.Err)
		return v
	}
	v.ends = leaf.NotAfter
	if other := j.namesake(h, leaf); other != "" {
		v.fault("it belongs to %s (CN %s)", other, leaf.Subject.CommonName)
		return v
	}
	if slices.ContainsFunc(j.known, func(ca *pki.CA) bool { return ca.Has(leaf) }) {
		v.fault("it is the CA's own certificate")
		return v
	}
	switch v.keepKey = p.Matches; {
	case !p.Key.Exists:
		v.fault("its key is missing")
	case p.Key.Err != nil:
		v.fault("its key is unreadable: %v", p.Key.Err)
	case !p.Matches:
		v.fault("wrong key: the certificate is for another")
	case !pki.Plain(p.Cert.info.Data) || !pki.Plain(p.Key.info.Data):
		v.fault("unreadable: etcd cannot read PEM in this form")
	}
	way := j.chain(p, &v)
	switch from, _ := pki.Dates(way); {
	case j.now.After(leaf.NotAfter):
		v.fault("expired on %s", stamp(leaf.NotAfter))
	case j.now.After(v.ends):
		v.fault("a CA above it expired on %s", stamp(v.ends))
	case j.now.Before(from):
		v.fault("not valid before %s", stamp(from))
	default:
		v.due = v.ends.Sub(j.now) < j.window(leaf)
	}
	if missing := missingSANs(leaf, sans); len(missing) > 0 {
		v.fault("SAN missing: %s", strings.Join(missing, ", "))
	}
	for _, usage := range missingUsages(leaf.ExtKeyUsage, leaf.UnknownExtKeyUsage != nil, p.use()) {
		if p.use() == Server && len(p.Uses) == 1 && usage == clientAuth {
			v.quirks = append(v.quirks, "it lacks the usage client auth, which only etcd's JSON gateway needs of it")
		} else {
			v.fault("usage missing: %s", usage)
		}
	}
	if cn := leaf.Subject.CommonName; v.inherit && cn != p.cn {
		v.quirks = append(v.quirks, fmt.Sprintf("its CN is %q where the layout has %q; it is kept, as etcd may know it as a user", cn, p.cn))
	}
	return v
}

// chain judges who signed a pair, and returns the certificates on which it rests.
func (j *judge) chain(p *HeldPair, v *verdict) []*x509.Certificate {
	served := p.Cert.Certs
	way := pki.Path(served, anchorsOf(j.accepted))
	switch {
	case way != nil:
	case j.phase != "" && pki.Path(served, anchorsOf(j.known)) != nil:
		// A CA is often replaced because keys have leaked, so none carries over.
		v.inherit, v.keepKey = true, false
		v.fault("signed by the CA that is not in force in phase %s", j.phase)
		return served[:1]
	default:
		v.fault("wrong CA: signed by another %q", served[0].Issuer.CommonName)
		return served[:1]
	}
	v.inherit = true
	_, v.ends = pki.Dates(way)
	// Only under an intermediate can the members trust less than the controller.
	if len(j.issuer.Chain) > 1 && slices.ContainsFunc(j.memberBundles, func(b []*x509.Certificate) bool { return !rooted(served, b, j.now) }) {
		v.fault("chain missing: a member trusts only a CA further up")
	}
	return way
}

// rooted reports whether the intermediates served with a leaf are unexpired and
// lead into the bundle.
func rooted(served, bundle []*x509.Certificate, now time.Time) bool {
	way := pki.Path(served, bundle)
	return way != nil && !slices.ContainsFunc(way[1:len(way)-1], func(c *x509.Certificate) bool { return now.After(c.NotAfter) })
}

// namesake returns the other host that a certificate's subject names, if any.
func (c *cluster) namesake(h *Host, leaf *x509.Certificate) string {
	cn := leaf.Subject.CommonName
	for _, u := range []Use{Server, Peer, Admin, Client} {
		if cn == h.layout.pair(u).CN {
			return ""
		}
	}
	return c.namesakes[cn]
}

// window returns how long before its end a certificate is due.
func (c *cluster) window(leaf *x509.Certificate) time.Duration {
	if c.RenewBefore > 0 {
		return c.RenewBefore
	}
	// Backdating is no part of a life, or a very short one would be due at birth.
	life := max(0, leaf.NotAfter.Sub(leaf.NotBefore)-pki.DefaultBackdate)
	return min(life/3, 90*24*time.Hour)
}

// The extended key usages, as cfssl spells them.
const (
	serverAuth = "server auth"
	clientAuth = "client auth"
)

// missingUsages returns what a use needs and is not among the usages. To have
// none at all is to have every one.
func missingUsages(usages []x509.ExtKeyUsage, hasUnknown bool, u Use) []string {
	if len(usages) == 0 && !hasUnknown || slices.Contains(usages, x509.ExtKeyUsageAny) {
		return nil
	}
	var missing []string
	if (u == Server || u == Peer) && !slices.Contains(usages, x509.ExtKeyUsageServerAuth) {
		missing = append(missing, serverAuth)
	}
	if !slices.Contains(usages, x509.ExtKeyUsageClientAuth) {
		missing = append(missing, clientAuth)
	}
	return missing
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
	case !slices.ContainsFunc(j.known, func(ca *pki.CA) bool { return ca.In(f.Certs) }):
		return ours, "wrong CA: " + pki.Describe(f.Certs[0])
	case j.phase == pki.Retire && len(j.extraCAs(f)) > 0:
		return ours, "it trusts more than the new CA"
	}
	want = slices.Clone(f.Certs)
	if !pki.Plain(f.info.Data) {
		fault = "unreadable: etcd cannot read PEM in this form"
	}
	for _, ca := range j.trusted {
		if !ca.In(want) {
			want, fault = append(want, ca.Chain...), "it lacks the CA "+pki.Describe(ca.Cert())
		}
		for _, current := range ca.Chain {
			sameKey := func(c *x509.Certificate) bool { return pki.SameKey(c, current) }
			asGood := func(c *x509.Certificate) bool {
				return sameKey(c) && string(c.RawSubject) == string(current.RawSubject) && !c.NotAfter.Before(current.NotAfter)
			}
			if slices.ContainsFunc(want, sameKey) && !slices.ContainsFunc(want, asGood) {
				want, fault = append(want, current), "it has only an older certificate of the CA "+pki.Describe(current)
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
