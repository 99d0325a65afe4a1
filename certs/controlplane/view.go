package controlplane

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
)

// A view is all that inspection found. Audits and plans are functions of it.
type view struct {
	spec  Spec
	now   time.Time
	hosts []*host
	dir   *pki.Directory
	// cas holds the latest certificate of each CA that a control plane, a member or the
	// control node has. A worker is not believed.
	cas []*x509.Certificate
	// inUse holds, for each authority, the CAs above its leaves.
	inUse map[Authority][]*x509.Certificate
	// clusterInfo is nil if the cluster has none, or clusterInfoErr says why it is unknown.
	clusterInfo    *clusterInfo
	clusterInfoErr error
}

// sameCA reports whether one certificate can stand in for the other.
func sameCA(a, b *x509.Certificate) bool {
	return pki.SameKey(a, b) && bytes.Equal(a.RawSubject, b.RawSubject) && bytes.Equal(a.RawIssuer, b.RawIssuer)
}

func (v *view) findCAs() {
	var all []*x509.Certificate
	if v.dir.CA != nil {
		all = slices.Clone(v.dir.CA.Chain)
	}
	for _, h := range v.hosts {
		for _, it := range h.items() {
			if h.core() {
				all = append(all, it.certs...)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b *x509.Certificate) int { return b.NotAfter.Compare(a.NotAfter) })
	for _, c := range all {
		if pki.CanSign(c) && v.latest(c) == nil {
			v.cas = append(v.cas, c)
		}
	}
	v.inUse = map[Authority][]*x509.Certificate{}
	for _, h := range v.hosts {
		for _, it := range h.items() {
			if it.leaf && !it.copy && !it.personal {
				v.inUse[it.authority] = pki.Distinct(append(v.inUse[it.authority], pki.Chain(it.certs[0], v.cas)[1:]...))
			}
		}
	}
}

// latest returns the longest-lived certificate of the same CA, or nil if it is none that is known.
func (v *view) latest(c *x509.Certificate) *x509.Certificate {
	return find(v.cas, func(ca *x509.Certificate) bool { return sameCA(c, ca) })
}

// authorityOf returns the first authority whose leaves depend on a CA, or "".
func (v *view) authorityOf(ca *x509.Certificate) Authority {
	return find(authorities(), func(a Authority) bool {
		return slices.ContainsFunc(v.inUse[a], func(used *x509.Certificate) bool { return sameCA(used, ca) })
	})
}

// superseded reports whether a certificate is an older one of a CA in use.
func (v *view) superseded(c *x509.Certificate) bool {
	return v.authorityOf(c) != "" && v.latest(c).NotAfter.After(c.NotAfter)
}

// issuer returns the CA that signed a certificate, or nil.
func (v *view) issuer(c *x509.Certificate) *x509.Certificate {
	return find(v.cas, func(ca *x509.Certificate) bool { return pki.Issued(ca, c) })
}

// signer returns the key with which a certificate can be signed again, or nil.
func (v *view) signer(c *x509.Certificate) crypto.Signer {
	issuer := v.issuer(c)
	return find(v.signers(), func(key crypto.Signer) bool { return issuer != nil && pki.Matches(issuer, key) })
}

// counts reports whether an item is a leaf of the control plane's.
func (v *view) counts(it *item) bool {
	if !it.leaf || it.copy {
		return false
	}
	if !it.personal {
		return true
	}
	issuer := v.issuer(it.certs[0])
	return issuer != nil && v.authorityOf(issuer) != ""
}

func (v *view) valid(c *x509.Certificate) bool {
	return leaf.DateFault([]*x509.Certificate{c}, v.now) == ""
}

// due reports whether a certificate's own dates call for its renewal.
func (v *view) due(c *x509.Certificate) bool {
	return !v.valid(c) || leaf.ExpiresSoon([]*x509.Certificate{c}, v.spec.RenewBefore, v.now)
}

// components returns every host's component with a name.
func (v *view) components(name string) []*component {
	var all []*component
	for _, h := range v.hosts {
		if c := h.component(name); c != nil {
			all = append(all, c)
		}
	}
	return all
}

// find returns the first element that is wanted, or the zero value.
func find[T any](list []T, wanted func(T) bool) T {
	var zero T
	if i := slices.IndexFunc(list, wanted); i >= 0 {
		return list[i]
	}
	return zero
}

func filter[T any](list []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(element T) bool { return !wanted(element) })
}
