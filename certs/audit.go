package certs

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// maxSkew is how far a host's clock may be from the control node's without a warning.
const maxSkew = time.Minute

// Audit reports on every certificate of the layout, on the hosts' clocks, on
// what a running etcd presents, and on keys that a host should not have. It
// changes nothing. Without a CA on the control node, it judges by the one that
// most members use. What is wrong with hosts is in the report, not the error.
func Audit(ctx context.Context, tr transport.Transport, spec Spec) (*Report, error) {
	c, err := newCluster(spec)
	if err != nil {
		return nil, err
	}
	pkiDir, t, err := c.openTrust()
	if err != nil {
		return nil, err
	}
	s, err := c.inspect(ctx, tr)
	if err != nil {
		return nil, err
	}
	report := &Report{Time: c.now.UTC().Truncate(time.Second), Layout: c.Layout.Name, Findings: []Finding{}}
	p := t.poll(s)
	if t.issuer != nil {
		report.Findings = append(report.Findings, c.auditControlNode(pkiDir, t, p))
	}
	if t.issuer == nil || len(p.rivals) > len(p.ours) {
		t = trustIn(cmp.Or(prevailingCA(s.witnesses()), prevailingCA(s.Hosts)))
	}
	j := newJudge(c, t, s)
	hosts := slices.DeleteFunc(slices.Clone(s.Hosts), func(h *Host) bool { return !c.within(h.Name) })
	owners := newKeyOwners(c, s, t, pkiDir)
	perHost := make([][]Finding, len(hosts))
	err = c.forEach(ctx, hosts, func(i int, h *Host) { perHost[i] = j.auditHost(ctx, tr, h, owners) })
	if err != nil {
		return nil, err
	}
	report.Findings = append(report.Findings, slices.Concat(perHost...)...)
	left := func(f Finding) int64 {
		if f.Cert == nil {
			return math.MinInt64
		}
		return f.Cert.SecondsLeft
	}
	slices.SortStableFunc(report.Findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(b.Severity.rank(), a.Severity.rank()), cmp.Compare(left(a), left(b)))
	})
	return report, nil
}

// prevailingCA returns the CA that most of the hosts use, or nil if none has any.
func prevailingCA(hosts []*Host) *pki.CA {
	var best *pki.CA
	votes := map[string]int{}
	for _, h := range hosts {
		ca := h.caInUse()
		if ca == nil {
			continue
		}
		id := pki.KeyID(ca.Cert())
		votes[id]++
		if best == nil || votes[id] > votes[pki.KeyID(best.Cert())] {
			best = ca
		}
	}
	return best
}

// caInUse returns the CA, among those that a host trusts, that signed its pairs.
func (h *Host) caInUse() *pki.CA {
	bundle := h.caFile().Certs
	if len(bundle) == 0 {
		return nil
	}
	for _, p := range h.Pairs {
		if chain := pki.Path(p.Cert.Certs, bundle); chain != nil {
			return &pki.CA{Chain: pki.Chain(chain[1], slices.Concat(chain[2:], bundle))}
		}
	}
	return &pki.CA{Chain: pki.Chain(bundle[0], bundle)}
}

func (c *cluster) auditControlNode(pkiDir *pki.Directory, t trust, p poll) Finding {
	f := Finding{Severity: Sound, Remarks: []string{}, Cert: c.summary(t.issuer.Cert())}
	if pkiDir.CA != nil && t.phase == "" {
		f.Path = pkiDir.Path(pki.CertFile)
	}
	c.auditDates(&f, t.issuer.Chain)
	if len(p.rivals) > len(p.ours) {
		f.remark(Critical, code.CAMismatch, fmt.Sprintf("not the cluster's CA: that on %s is %s, by which the hosts are judged", list(p.rivals), p.rival))
	}
	if t.phase != "" {
		f.remark(Warning, code.CARotating, fmt.Sprintf("a rotation is in phase %s; finish it", t.phase))
	}
	switch {
	case t.issuer.KeyErr != nil:
		f.remark(Notice, code.CAKeyMissing, t.issuer.KeyErr.Error())
	case !t.canIssue():
		f.remark(Notice, code.CAKeyMissing, "the control node has no key for it")
	}
	return f
}

// auditDates remarks on the dates of a CA's chain.
func (c *cluster) auditDates(f *Finding, chain []*x509.Certificate) {
	switch from, to := pki.Dates(chain); {
	case c.now.After(to):
		f.remark(Critical, code.CAExpired, "the CA expired on "+leaf.Stamp(to))
	case c.now.Before(from):
		f.remark(Critical, code.CANotYetValid, "the CA is not valid before "+leaf.Stamp(from))
	case c.expiresSoon(chain...):
		f.remark(Warning, code.CAExpiresSoon, "the CA expires on "+leaf.Stamp(to))
	}
}

func (j *judge) auditHost(ctx context.Context, tr transport.Transport, h *Host, owners *keyOwners) []Finding {
	var findings []Finding
	about := func(path string, s Severity, c keelson.Code, text string) {
		if text != "" {
			findings = append(findings, Finding{Severity: s, Code: c, Host: h.Name, Path: path, Remarks: []string{text}})
		}
	}
	if h.Err != nil {
		about("", Critical, code.OfHostError(h.Err), withoutHost(h.Name, h.Err))
		return findings
	}
	if note, ok := j.state.misplaced(h); ok {
		about("", Critical, note.Code, note.Text+"; "+note.Remedy)
		return findings
	}
	if h.Skew > maxSkew {
		about("", Warning, code.ClockSkew, "its clock is "+span(h.Skew)+" ahead of the control node's")
	} else if h.Skew < -maxSkew {
		about("", Warning, code.ClockSkew, "its clock is "+span(h.Skew)+" behind the control node's")
	}
	for _, dir := range slices.Sorted(maps.Keys(h.dirs)) {
		about(dir, Warning, code.FileAccess, dirFault(h.dirs[dir]))
	}
	for i := range h.CAs {
		findings = append(findings, j.auditBundle(h, &h.CAs[i]))
	}
	for i := range h.Pairs {
		f := j.auditPair(h, &h.Pairs[i])
		j.auditPresented(ctx, tr, h, &h.Pairs[i], &f)
		findings = append(findings, f)
	}
	for _, named := range h.namedFiles {
		if named.isLeaf() {
			findings = append(findings, j.auditUnmanaged(named))
		}
	}
	for _, b := range h.borrowed {
		if why, s := j.reasonToRelink(b); s != Sound {
			about(b.Cert, s, code.ClientCertShared, "the API server reads this copy of another host's certificate: "+why)
		}
	}
	found, err := h.search(ctx, tr)
	if err != nil {
		about("", Critical, code.OfHostError(err), "its other files could not be searched for keys: "+withoutHost(h.Name, err))
	}
	for _, k := range owners.strays(h, found) {
		about(k.path, k.severity(), code.StrayKeys, k.String())
	}
	return findings
}

func (j *judge) fileFinding(h *Host, file *File) Finding {
	f := Finding{Severity: Sound, Host: h.Name, Path: file.Path, Remarks: []string{}}
	f.Mode, f.Owner = file.access()
	if len(file.Certs) > 0 {
		f.Cert = j.summary(file.Certs[0])
	}
	_, fault := h.accessFor(file, false)
	f.remark(Warning, code.FileAccess, fault)
	return f
}

func (f *File) access() (mode, owner string) {
	if !f.Exists {
		return "", ""
	}
	return fmt.Sprintf("%04o", f.Mode.Perm()), f.Owner + ":" + f.Group
}

func (j *judge) auditBundle(h *Host, file *File) Finding {
	f := j.fileFinding(h, file)
	if _, fault := j.bundle(file); fault != "" {
		if j.issuer != nil && len(file.Certs) > 0 && !j.issuer.In(file.Certs) {
			fault += ", where the cluster's is " + pki.Describe(j.issuer.Cert())
		}
		f.remark(Critical, code.CAFileInvalid, fault)
		return f
	}
	if extra := j.extraCAs(file); len(extra) > 0 {
		f.remark(Notice, code.ExtraCA, "it also trusts "+list(mapped(extra, pki.Describe)))
	}
	f.Cert = j.summary(j.issuer.Cert())
	j.auditDates(&f, j.issuer.Chain)
	return f
}

func (j *judge) auditPair(h *Host, p *HeldPair) Finding {
	f := j.fileFinding(h, &p.Cert)
	f.Key = &KeySummary{Path: p.Key.Path, Matches: p.Matches}
	f.Key.Mode, f.Key.Owner = p.Key.access()
	needed, _, err := j.sansFor(h, p)
	if err != nil {
		f.remark(Warning, code.SANInvalid, "its SANs were not checked: "+err.Error())
	}
	v := j.pair(h, p, needed)
	f.remark(Critical, j.faultCode(p.leaf(), v.ends), v.faults...)
	cert := p.leaf()
	if len(v.faults) == 0 && j.checkClock(h, cert.NotBefore, cert.NotAfter) != nil {
		f.remark(Critical, code.ClockSkew, "not valid by the host's clock")
	}
	if v.due {
		f.remark(Warning, code.CertExpiresSoon, "due for renewal: it expires on "+leaf.Stamp(v.ends))
	}
	if _, fault := h.accessFor(&p.Key, true); fault != "" {
		f.remark(Warning, code.FileAccess, p.Key.Path+": "+fault)
	}
	if cert != nil {
		f.remark(Warning, code.CertUnusual, leaf.Hazards(cert)...)
	}
	if separate := j.rulesFor(h, p).separateCA; separate != nil {
		f.remark(Notice, code.SeparateCA, "a sync does not renew it, as it is verified by "+separate.String())
	}
	f.remark(Notice, code.CertUnusual, v.quirks...)
	return f
}

// faultCode returns the code for a certificate, or nil, that does not work. Its chain is valid until end.
func (c *cluster) faultCode(cert *x509.Certificate, end time.Time) keelson.Code {
	switch {
	case cert == nil:
	case c.now.After(cert.NotAfter):
		return code.CertExpired
	case !end.IsZero() && c.now.After(end):
		return code.CAExpired
	}
	return code.CertInvalid
}

// auditUnmanaged judges the dates of a certificate outside the layout.
func (j *judge) auditUnmanaged(named namedFile) Finding {
	f := Finding{Severity: Sound, Host: named.host, Path: named.path, Cert: j.summary(named.certs[0])}
	f.remark(Notice, code.CertUnmanaged, "it is etcd's "+named.flag+", which a sync does not renew")
	_, end := pki.Dates(named.certs)
	f.remark(Critical, j.faultCode(named.certs[0], end), leaf.DateFault(named.certs, j.now))
	if f.Severity != Critical && j.expiresSoon(named.certs...) {
		f.remark(Warning, code.CertExpiresSoon, "due for renewal: it expires on "+leaf.Stamp(named.certs[0].NotAfter))
	}
	return f
}

func (c *cluster) summary(cert *x509.Certificate) *CertSummary {
	s := &CertSummary{
		Subject: cert.Subject.String(), Issuer: cert.Issuer.String(), KeyID: pki.KeyID(cert),
		NotBefore: cert.NotBefore, NotAfter: cert.NotAfter, SecondsLeft: cert.NotAfter.Unix() - c.now.Unix(), SANs: leaf.SANs(cert),
	}
	for _, u := range []leaf.Usage{leaf.ServerAuth, leaf.ClientAuth} {
		if !cert.IsCA && leaf.Allows(cert, u) {
			s.Usages = append(s.Usages, string(u))
		}
	}
	return s
}
