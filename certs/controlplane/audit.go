package controlplane

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// Audit reads the certificates and kubeconfigs of the control plane and every node's copy of
// the CA, and asks the components what they use. It changes nothing, and returns an error
// only for unusable input.
func Audit(ctx context.Context, tr transport.Transport, spec Spec) (*Report, error) {
	spec, err := spec.complete()
	if err != nil {
		return nil, err
	}
	v, err := inspect(ctx, tr, spec, scope{workers: true, health: true, clusterInfo: true})
	if err != nil {
		return nil, err
	}
	return v.audit(), nil
}

func (v *view) audit() *Report {
	r := &Report{Time: v.now, Certificates: []Certificate{}, Problems: []Finding{}, Notices: []Finding{}, AdminKubeconfigs: []Location{}}
	for _, h := range v.hosts {
		if !v.spec.allows(h.Name) {
			continue
		}
		r.Problems = slices.Concat(r.Problems, v.hostFaults(h), h.absences(), v.fileFaults(h), v.caDisputes(h), v.keyFaults(h))
		for _, it := range h.items() {
			v.auditItem(r, h, it)
		}
		for _, c := range h.components {
			v.auditComponent(r, c)
		}
	}
	if slices.ContainsFunc(v.clusterInfo.cas(), v.superseded) {
		r.Problems = append(r.Problems, staleCopy("", clusterInfoName, "", KubernetesCA))
	}
	if v.dir.CA != nil && slices.ContainsFunc(v.dir.CA.Chain, v.superseded) {
		path := v.dir.Path(pki.CertFile)
		r.Problems = append(r.Problems, staleCopy("", "the control node's "+path, path, EtcdCA))
	}
	if v.clusterInfoErr != nil && len(v.components(apiServer)) > 0 {
		r.Notices = append(r.Notices, Finding{Note: v.clusterInfoUnknown("")})
	}
	slices.SortStableFunc(r.Certificates, func(a, b Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	r.Problems = slices.Concat(filter(r.Problems, func(f Finding) bool { return f.Critical }), filter(r.Problems, func(f Finding) bool { return !f.Critical }))
	if r.Problems == nil {
		r.Problems = []Finding{}
	}
	return r
}

func staleCopy(host, name, path string, a Authority) Finding {
	text := fmt.Sprintf("%s holds an older certificate of the %s CA than other files do", name, a)
	return Finding{Note: code.Note(code.CACopyStale, host, text, "finish renewing the CA"), Path: path, Authority: a}
}

func (v *view) auditItem(r *Report, h *host, it *item) {
	if old := find(it.certs, v.superseded); old != nil {
		f := staleCopy(h.Name, it.file.Path, it.file.Path, v.authorityOf(old))
		f.Critical = !v.valid(old) && !it.copy
		if !slices.Contains(r.Problems, f) {
			r.Problems = append(r.Problems, f)
		}
	}
	list := func(c *x509.Certificate, a Authority) {
		r.Certificates = append(r.Certificates, Certificate{
			Host: h.Name, Path: it.file.Path, Authority: a, CA: !it.leaf, Component: it.component,
			Subject: c.Subject.String(), Issuer: c.Issuer.String(), NotBefore: c.NotBefore, NotAfter: c.NotAfter,
		})
	}
	if v.counts(it) {
		list(it.certs[0], it.authority)
		r.Problems = append(r.Problems, v.leafDates(h, it)...)
	}
	if it.isAdmin() && it.file.Path == adminConf && v.works(h, it) {
		r.AdminKubeconfigs = append(r.AdminKubeconfigs, Location{Host: h.Name, Path: it.file.Path})
	}
	if len(it.flags) == 0 {
		return
	}
	for _, ca := range it.certs {
		if v.authorityOf(ca) == "" {
			continue
		}
		list(ca, it.authority)
		if !v.superseded(ca) {
			r.Problems = append(r.Problems, v.caDates(h, it, ca)...)
		}
	}
}

// works reports whether a kubeconfig's certificate and the CAs in it are valid.
func (v *view) works(h *host, user *item) bool {
	expiredCA := func(it *item) bool {
		return slices.ContainsFunc(it.certs, func(c *x509.Certificate) bool { return v.authorityOf(c) != "" && !v.valid(c) })
	}
	return v.fault(h, user.file) == "" && v.valid(user.certs[0]) && !slices.ContainsFunc(user.file.items, expiredCA)
}

// ending says when a certificate ends, or why it is not valid.
func (v *view) ending(c *x509.Certificate) string {
	if v.valid(c) {
		return "expires on " + leaf.Stamp(c.NotAfter)
	}
	return leaf.DateFault([]*x509.Certificate{c}, v.now)
}

func (v *view) leafDates(h *host, it *item) []Finding {
	c := it.certs[0]
	due := v.due(c)
	kind, remedy := code.CertExpiresSoon, "renew the control plane's certificates"
	if !v.valid(c) {
		kind = code.CertExpired
	}
	if it.component == kubelet {
		kind, remedy = code.KubeletCertificateDue, "re-bootstrap the node"
	}
	if it.component == kubelet && !it.file.kubeconfig {
		// A kubelet rotates this one by the time that a tenth of its life is left.
		due = !v.valid(c) || c.NotAfter.Sub(v.now) < c.NotAfter.Sub(c.NotBefore)/11
	}
	if !due {
		return nil
	}
	note := code.Note(kind, h.Name, it.file.Path+": "+v.ending(c), remedy)
	return []Finding{{Note: note, Path: it.file.Path, Authority: it.authority, Component: it.component, Critical: !v.valid(c)}}
}

func (v *view) caDates(h *host, it *item, ca *x509.Certificate) []Finding {
	if !v.due(ca) {
		return nil
	}
	kind := code.CAExpiresSoon
	if !v.valid(ca) {
		kind = code.CAExpired
	}
	note := code.Note(kind, h.Name, fmt.Sprintf("%s, the %s CA: %s", it.file.Path, it.authority, v.ending(ca)), "renew the CA")
	return []Finding{{Note: note, Path: it.file.Path, Authority: it.authority, Critical: !v.valid(ca)}}
}

func (v *view) auditComponent(r *Report, c *component) {
	name := c.host.Name
	about := func(note keelson.Note, critical bool) Finding {
		return Finding{Note: note, Component: c.name, Critical: critical}
	}
	if reason, path := v.outdated(c); reason != "" {
		f := about(code.Note(code.RestartNeeded, name, c.name+" "+reason, "renew the control plane's certificates, which restarts it"), false)
		f.Path = path
		if c.name == kubelet && !c.host.core() {
			f.Remedy = "finish renewing the CA, which restarts it"
		}
		r.Problems = append(r.Problems, f)
	}
	switch {
	case c.name == kubelet:
	case c.held:
		r.Problems = append(r.Problems, about(c.heldNote(), true))
	case c.process == nil:
		r.Problems = append(r.Problems, about(c.downNote(), true))
	case c.health.unknown():
		r.Notices = append(r.Notices, about(c.cannotProbeNote(), false))
	case c.health.err != nil:
		text := fmt.Sprintf("%s is not healthy: %v", c.name, c.health.err)
		r.Problems = append(r.Problems, about(code.Note(code.ComponentDown, name, text, "look at its logs"), true))
	}
}
