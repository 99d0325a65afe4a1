package certs

import (
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// A repair is what a sync does to one host.
type repair struct {
	host *Host
	// edits go into one Write, in order. The first dirEdits are of folders.
	edits    []edit
	dirEdits int
	// revives reports that etcd cannot work with what the host holds now, and
	// retrusts that a CA file in use is replaced.
	revives, retrusts bool
	// start reports that etcd's unit is to be started afterwards.
	start bool
	// written is set by Apply.
	written bool
}

// An edit changes one file, or one pair. Keys are made and certificates signed
// only when its files are asked for.
type edit struct {
	reason, detail string
	files          func(context.Context) ([]transport.File, error)
}

func fixed(files ...transport.File) func(context.Context) ([]transport.File, error) {
	return func(context.Context) ([]transport.File, error) { return files, nil }
}

func (r *repair) steps() []keelson.Step {
	var steps []keelson.Step
	if len(r.edits) > 0 {
		var reasons, details []string
		for _, e := range r.edits {
			if !slices.Contains(reasons, e.reason) {
				reasons = append(reasons, e.reason)
			}
			if e.detail != "" {
				details = append(details, e.detail)
			}
		}
		steps = append(steps, keelson.Step{Host: r.host.Name, Action: writeFiles, Reason: strings.Join(reasons, "; "), Details: details})
	}
	if r.start {
		steps = append(steps, keelson.Step{Host: r.host.Name, Action: startEtcd, Reason: "it could not run with the certificates that it had"})
	}
	return steps
}

// repairOf decides what to do to a host. An error means that it is skipped.
func (y *syncer) repairOf(h *Host, links []Pair) (*repair, error) {
	if h.Err != nil {
		return nil, h.Err
	}
	r := &repair{host: h}
	r.repairDirs()
	// A copy is known for ours by sharing a CA with the host's own file. Whatever
	// could end that comes last, so that a cut write leaves no copy behind unseen.
	ownCAs, ownPairs := len(h.CAs)-h.copies, len(h.Pairs)-h.copies
	for i := range h.copies {
		if err := cmp.Or(y.repairPair(r, &h.Pairs[ownPairs+i]), y.repairBundle(r, &h.CAs[ownCAs+i])); err != nil {
			return nil, err
		}
	}
	for i := range ownCAs {
		if err := y.repairBundle(r, &h.CAs[i]); err != nil {
			return nil, err
		}
	}
	for i := range ownPairs {
		if err := y.repairPair(r, &h.Pairs[i]); err != nil {
			return nil, err
		}
	}
	r.addLinks(links)
	y.relink(r)
	// A rotation restarts the members itself.
	r.start = h.awaitsStart() || r.revives && y.phase == "" && (h.unit.Active == "failed" || h.unit.Active == "activating")
	if copies := y.foreignClientPairs(h); len(copies) > 0 && h.apiCerts == nil {
		y.warn(h.Name, "its API server may read "+list(copies)+", another host's pair, of which a sync does not renew this copy",
			`"certs adopt" with the option to remove stray keys makes it a link to the host's own`)
	}
	if len(h.Others) > 0 {
		y.warn(h.Name, "it also holds "+list(h.Others)+", which a sync leaves alone", `"certs audit" says whether any is a key that should not be there`)
	}
	return r, nil
}

func (r *repair) repairDirs() {
	h := r.host
	for _, dir := range slices.Sorted(maps.Keys(h.dirs)) {
		file := transport.File{Path: dir, Kind: transport.Directory, Mode: h.layout.dirMode(dir)}
		if fault := dirFault(h.dirs[dir]); fault != "" {
			r.edits = append(r.edits, edit{fault, fmt.Sprintf("%s: set mode %04o", dir, file.Mode), fixed(file)})
		} else if !h.dirs[dir].Exists {
			file.Owner, file.Group = h.ownersIn(dir)
			r.edits = append(r.edits, edit{"missing", "", fixed(file)})
		}
	}
	r.dirEdits = len(r.edits)
}

func (y *syncer) repairBundle(r *repair, f *File) error {
	h := r.host
	want, fault := y.bundle(f)
	if fault == "" {
		if extra := y.extraCAs(f); len(extra) > 0 {
			y.warn(h.Name, f.Path+" also trusts "+list(mapped(extra, pki.Describe))+", which is kept", "")
		}
		r.repairAccess(f, false)
		return nil
	}
	from := y.caFrom
	if y.phase != "" {
		from, _ = y.folder.Next.Dates()
	}
	if err := y.checkClock(h, from, y.caTo); err != nil {
		return err
	}
	ours := slices.ContainsFunc(y.known, func(ca *pki.CA) bool { return ca.In(f.Certs) })
	r.revives = r.revives || h.Member && f == &h.CAs[0]
	r.retrusts = r.retrusts || f.Exists
	r.edits = append(r.edits, edit{fault, fmt.Sprintf("%s: the CA certificate (%s)", f.Path, fault), func(context.Context) ([]transport.File, error) {
		certs := want
		if y.newCA != nil {
			certs = y.issuer.Chain
		}
		return []transport.File{h.replace(f, pki.EncodeCerts(certs...), false, ours)}, nil
	}})
	return nil
}

// repairAccess rewrites a sound file whose mode or owner is wrong.
func (r *repair) repairAccess(f *File, secret bool) {
	if want, fault := r.host.accessFor(f, secret); fault != "" && f.Err == nil {
		detail := fmt.Sprintf("%s: set mode %04o and owner %s (%s)", f.Path, want.mode, cmp.Or(want.owner, "root"), fault)
		r.edits = append(r.edits, edit{fault, detail, fixed(r.host.replace(f, f.info.Data, secret, true))})
	}
}

// replace returns the record that gives a file new content. A link is followed
// only if it is known to lead to what is ours, as it may lead anywhere, and not
// if another of the host's files is there too, as that has a use of its own.
func (h *Host) replace(f *File, data []byte, secret, ours bool) transport.File {
	a, _ := h.accessFor(f, secret)
	file := transport.File{Path: f.Path, Mode: a.mode, Owner: a.owner, Group: a.group, Content: transport.Bytes(data), Replaces: f.info.SHA256}
	if !f.Exists {
		file.Replaces = transport.Nothing
	}
	if ours && f.Err == nil && f.info.RealPath != "" && (f.info.Link == "" || !h.aliased(f)) {
		file.Path = f.info.RealPath
	}
	return file
}

// aliased reports whether another of the host's files is the same file. Two CA
// files may be one, as they hold the same.
func (h *Host) aliased(f *File) bool {
	return slices.ContainsFunc(h.Pairs, func(p HeldPair) bool {
		return slices.ContainsFunc([]File{p.Cert, p.Key}, func(o File) bool {
			return o.Path != f.Path && cmp.Or(o.info.RealPath, o.Path) == f.info.RealPath
		})
	})
}

func (y *syncer) repairPair(r *repair, p *HeldPair) error {
	h := r.host
	needed, usual, err := y.sansFor(h, p)
	if err != nil {
		return err
	}
	if p.serves() {
		needed = append(needed, y.policy.request.Hosts...)
	}
	v := y.pair(h, p, needed)
	r.revives = r.revives || p.serves() && len(v.faults) > 0
	if supplied, err := y.supply(r, p, v, needed); supplied || err != nil {
		return err
	}
	for _, quirk := range v.quirks {
		y.warn(h.Name, p.Cert.Path+": "+quirk, "")
	}
	o := y.orderFor(h, p, v, needed, usual)
	reason := y.reasonToIssue(v, o)
	if reason != "" && y.newCA == nil && !y.canIssue() {
		text := fmt.Sprintf("%s (%s) cannot be issued, as the controller has no key for the CA", p.Cert.Path, reason)
		switch {
		case y.phase == pki.Trust:
			y.warn(h.Name, text, "the new CA issues it in the next phase")
		case len(v.faults) == 0 && !y.Renew && !y.Rekey:
			y.warn(h.Name, text, noKeyRemedy)
		default:
			return fmt.Errorf("%s; %s", text, noKeyRemedy)
		}
		reason = ""
	}
	if reason == "" {
		r.repairAccess(&p.Key, true)
		r.repairAccess(&p.Cert, false)
		return nil
	}
	if err := cmp.Or(y.policy.allows(o), y.checkClock(h, o.template.NotBefore, o.template.NotAfter), y.checkClock(h, y.caFrom, y.caTo)); err != nil {
		return err
	}
	if o.key != nil {
		r.repairAccess(&p.Key, true)
	}
	r.edits = append(r.edits, edit{reason, y.describe(p, o, reason), func(ctx context.Context) ([]transport.File, error) {
		served, key, err := y.policy.issue(ctx, y.cluster, y.trust, o)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p.Cert.Path, err)
		}
		if o.key != nil {
			key = nil
		}
		return h.pairFiles(p, v, served, key)
	}})
	return nil
}

const noKeyRemedy = `fetch the key with "certs adopt", name an issuer, supply the pair, or replace the CA with "certs rotate-ca"`

// pairFiles returns the records for a certificate and, unless it is nil, a key.
// The key goes first. If the write is cut between the two, the old certificate
// is still there to pass its subject and SANs on to the next run.
func (h *Host) pairFiles(p *HeldPair, v verdict, served []*x509.Certificate, key crypto.Signer) ([]transport.File, error) {
	cert := h.replace(&p.Cert, pki.EncodeCerts(served...), false, v.inherit)
	if key == nil {
		return []transport.File{cert}, nil
	}
	text, err := pki.EncodeKey(key, "")
	if err != nil {
		return nil, err
	}
	return []transport.File{h.replace(&p.Key, text, true, v.inherit && p.Matches), cert}, nil
}

// reasonToIssue returns why a pair is replaced, or "" if it stays.
func (y *syncer) reasonToIssue(v verdict, o *order) string {
	switch {
	case len(v.faults) > 0:
		return strings.Join(v.faults, ", ")
	case y.Rekey:
		return "new keys were asked for"
	case y.Renew:
		return "renewal was asked for"
	case v.due && o.template.NotAfter.After(v.ends):
		return "it expires in " + span(v.ends.Sub(y.now))
	}
	return ""
}

// orderFor describes the certificate that would replace a pair's.
func (y *syncer) orderFor(h *Host, p *HeldPair, v verdict, needed, usual []string) *order {
	o := &order{host: h.Name, use: p.use(), skew: h.Skew}
	t := &o.template
	t.NotBefore, t.NotAfter = y.policy.dates(y.cluster, o.use, y.caTo)
	if v.keepKey && !y.Rekey && weakness(p.leaf()) == nil && pki.Plain(p.Key.info.Data) {
		o.key = p.Key.key
	}
	if old := p.leaf(); v.inherit {
		t.RawSubject, t.Subject = old.RawSubject, old.Subject
		t.DNSNames, t.IPAddresses = slices.Clone(old.DNSNames), slices.Clone(old.IPAddresses)
		t.EmailAddresses, t.URIs = old.EmailAddresses, old.URIs
		addSANs(t, needed)
		return o
	}
	t.Subject = y.policy.request.Subject
	t.Subject.CommonName = p.cn
	addSANs(t, needed)
	// A CA that restricts names is asked only for those that are needed.
	restricted := y.policy.profiles[o.use].NameWhitelist != nil || y.issuer != nil && slices.ContainsFunc(y.issuer.Chain, constrainsNames)
	switch {
	case restricted:
	case p.serves():
		addSANs(t, usual)
	case !y.remote:
		addSANs(t, []string{clientSAN})
	}
	return o
}

func constrainsNames(ca *x509.Certificate) bool {
	return len(ca.PermittedDNSDomains)+len(ca.ExcludedDNSDomains)+len(ca.PermittedIPRanges)+len(ca.ExcludedIPRanges) > 0
}

// describe returns an order's line in the plan.
func (y *syncer) describe(p *HeldPair, o *order, reason string) string {
	key := "same key"
	if o.key == nil {
		key = fmt.Sprintf("new %s key in %s", y.policy.keyType, path.Base(p.Key.Path))
	}
	dates := fmt.Sprintf("valid %s to %s", stamp(o.template.NotBefore), stamp(o.template.NotAfter))
	if y.remote {
		dates = "dated by the issuer"
	}
	line := fmt.Sprintf("%s: CN %s, %s, %s", p.Cert.Path, o.template.Subject.CommonName, key, dates)
	if p.serves() {
		line += ", for " + strings.Join(sansOf(&o.template), " ")
	}
	return fmt.Sprintf("%s (%s)", line, reason)
}

// checkClock refuses a certificate that the host's clock would not call valid.
func (c *cluster) checkClock(h *Host, from, to time.Time) error {
	switch clock := c.now.Add(h.Skew); {
	case clock.Before(from):
		return fmt.Errorf("its clock is %s behind the controller's, so a certificate that starts on %s would be not yet valid there; set the clock that is wrong", span(h.Skew), stamp(from))
	case clock.After(to):
		return fmt.Errorf("its clock is %s ahead of the controller's, so a certificate that ends on %s would be expired there; set the clock that is wrong", span(h.Skew), stamp(to))
	}
	return nil
}
