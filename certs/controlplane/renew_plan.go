package controlplane

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
)

// A planner turns a view into a plan, and into the work that goes with its steps.
type planner struct {
	*view
	*job.Builder
	mode Restart
	// served holds the hosts that may and can be changed.
	served []*host
	// orders are the certificates to sign.
	orders []order
	// following holds the CAs whose copies are brought up to date.
	following []*x509.Certificate
	writes    []*write
	restarts  []*restart
	// The steps that name no host. Each has an ID only if it is planned.
	signStep, dirStep, clusterInfoStep keelson.Step
}

// An order is a certificate to sign again, and its new dates.
type order struct {
	old      *x509.Certificate
	from, to time.Time
}

// A write replaces files on one host.
type write struct {
	step  keelson.Step
	host  *host
	files []*file
}

func (v *view) newPlanner(name string, mode Restart) *planner {
	p := &planner{view: v, Builder: job.NewBuilder(name), mode: mode}
	nowhere := !slices.ContainsFunc(v.hosts, func(h *host) bool { return h.component(apiServer) != nil })
	for _, h := range v.hosts {
		for _, f := range v.caDisputes(h) {
			namedByFlag := slices.ContainsFunc(h.items(), func(it *item) bool { return it.file.Path == f.Path && len(it.flags) > 0 })
			if f.Critical && namedByFlag {
				p.block(f.Note)
			} else {
				p.warn(f.Note)
			}
		}
		faults := v.hostFaults(h)
		switch {
		case len(faults) > 0 && nowhere && h.core():
			p.block(faults[0].Note)
		case !v.spec.allows(h.Name):
		case h.err != nil:
			p.Skip(faults[0].Code, h.Name, h.err, "")
		case len(faults) > 0:
			p.skip(faults[0].Note)
		default:
			p.served = append(p.served, h)
		}
	}
	p.judgeOwnKeys()
	for _, h := range p.served {
		for _, f := range slices.Concat(v.fileFaults(h), v.keyFaults(h)) {
			if f.Code == code.CertUnusable && f.Component != kubelet {
				p.skip(f.Note)
			} else {
				p.warn(f.Note)
			}
		}
	}
	return p
}

// judgeOwnKeys notes what is wrong with the keys that the control node brings.
func (p *planner) judgeOwnKeys() {
	if p.dir.Rotating() {
		p.Block(code.CARotating, "", "a rotation of etcd's CA is under way", "finish it first")
	}
	if ca := p.dir.CA; ca != nil && errors.Is(ca.KeyErr, pki.ErrPassphrase) && p.authorityOf(ca.Cert()) != "" {
		p.Warn(code.CAKeyEncrypted, "", ca.KeyErr.Error(), "")
	}
	for i, key := range p.spec.Signers {
		if len(p.cas) > 0 && !slices.ContainsFunc(p.cas, func(ca *x509.Certificate) bool { return pki.Matches(ca, key) }) {
			p.Warn(code.CAKeyMismatch, "", fmt.Sprintf("given key number %d is not that of any CA on the hosts", i+1), "")
		}
	}
}

func (p *planner) block(n keelson.Note) { p.Block(n.Code, n.Host, n.Text, n.Remedy) }
func (p *planner) warn(n keelson.Note)  { p.Warn(n.Code, n.Host, n.Text, n.Remedy) }

func (p *planner) skip(n keelson.Note) {
	if !slices.Contains(p.Skipped, n) {
		p.Skip(n.Code, n.Host, errors.New(n.Text), n.Remedy)
	}
}

func (v *view) planRenew(opts RenewOptions) *planner {
	p := v.newPlanner("controlplane renew", opts.Restart)
	p.judgeCAs()
	p.orderLeaves(opts.All, opts.Validity)
	p.addSteps()
	return p
}

// judgeCAs notes the CAs that stay as they are, though they are due. Under one that has expired, no leaf is any good.
func (p *planner) judgeCAs() {
	for _, h := range p.served {
		for _, it := range h.items() {
			for _, ca := range it.certs {
				if len(it.flags) == 0 || p.authorityOf(ca) == "" || p.changes(ca) {
					continue
				}
				for _, f := range p.caDates(h, it, ca) {
					if f.Critical {
						p.block(f.Note)
					} else {
						p.warn(f.Note)
					}
				}
			}
		}
	}
}

func (p *planner) orderLeaves(all bool, validity time.Duration) {
	shortens := false
	for _, h := range p.served {
		var unsigned []string
		for _, it := range filter(h.items(), p.counts) {
			c := it.certs[0]
			switch {
			case it.component == kubelet:
				for _, f := range p.leafDates(h, it) {
					p.warn(f.Note)
				}
			case !all && !p.due(c), p.fault(h, it.file) != "", p.order(c) != nil:
			case p.signer(c) != nil:
				from, to := pki.RenewedDates(c, p.leafValidity(it, validity), p.now)
				p.orders = append(p.orders, order{c, from, to})
				shortens = shortens || validity != 0 && to.Before(c.NotAfter)
			case it.authority == EtcdCA && !p.due(c):
				p.Warn(code.SignatureNeeded, h.Name, "etcd's certificates are not due, and stay: the key of their CA is not at hand", "")
			default:
				unsigned = append(unsigned, p.signingRequest(it.file.Path, c))
			}
		}
		if len(unsigned) > 0 {
			p.skip(signatureNeeded(h, unsigned...))
		}
	}
	if shortens {
		p.Warn(code.LifetimeShortened, "", fmt.Sprintf("with a lifetime of %v, certificates end sooner than they do now, and later renewals keep that lifetime", validity), "check the lifetime's unit")
	}
}

// leafValidity returns the life to give a leaf, or zero for the one that its dates show.
func (p *planner) leafValidity(it *item, given time.Duration) time.Duration {
	const day, year = 24 * time.Hour, 365 * 24 * time.Hour
	c := it.certs[0]
	// Older kubeadm starts every leaf when its CA started, so only the file tells when it was issued.
	startsWithCA := c.NotBefore.Equal(p.issuer(c).NotBefore) && c.NotAfter.Sub(c.NotBefore) > year+day
	if given != 0 || !startsWithCA {
		return given
	}
	return min(max(c.NotAfter.Sub(it.file.ModTime).Round(day), year), c.NotAfter.Sub(c.NotBefore))
}

// signingRequest describes a certificate to the people who can sign it.
func (v *view) signingRequest(path string, c *x509.Certificate) string {
	parts := []string{"subject " + c.Subject.String()}
	names := slices.Clone(c.DNSNames)
	for _, ip := range c.IPAddresses {
		names = append(names, ip.String())
	}
	if len(names) > 0 {
		parts = append(parts, "SANs "+strings.Join(names, ", "))
	}
	if slices.Contains(c.ExtKeyUsage, x509.ExtKeyUsageServerAuth) {
		parts = append(parts, "server auth")
	}
	if slices.Contains(c.ExtKeyUsage, x509.ExtKeyUsageClientAuth) {
		parts = append(parts, "client auth")
	}
	return fmt.Sprintf("%s (%s): %s; by %s", path, v.ending(c), strings.Join(parts, "; "), c.Issuer)
}

func signatureNeeded(h *host, requests ...string) keelson.Note {
	text := "no host has the CA's key, so these must be signed elsewhere, each for the key that it has:\n" + strings.Join(requests, "\n")
	return code.Note(code.SignatureNeeded, h.Name, text, "give the CA's key as a signer, or put the new certificates in place and run this again")
}

// order returns the order that replaces a certificate, or nil. That for a CA covers its older certificates too.
func (p *planner) order(c *x509.Certificate) *order {
	for i, o := range p.orders {
		if o.old.Equal(c) || pki.CanSign(o.old) && sameCA(o.old, c) {
			return &p.orders[i]
		}
	}
	return nil
}

// follows reports whether a certificate gives way to a later one of the same CA.
func (p *planner) follows(c *x509.Certificate) bool {
	return p.superseded(c) && slices.Contains(p.following, p.latest(c))
}

func (p *planner) changes(c *x509.Certificate) bool { return p.order(c) != nil || p.follows(c) }

// newEnd returns the end of a certificate that changes.
func (p *planner) newEnd(c *x509.Certificate) time.Time {
	if o := p.order(c); o != nil {
		return o.to
	}
	return p.latest(c).NotAfter
}

// addSteps plans all that follows from the orders. The control plane's files come first, so
// that a later run finds the new CAs where it believes them.
func (p *planner) addSteps() {
	if len(p.orders) > 0 {
		p.signStep = p.Add("sign", keelson.Step{Action: "sign " + count(len(p.orders), "certificate"), Reason: "each keeps its key, subject, usages and SANs"})
	}
	for _, h := range filter(p.served, (*host).core) {
		p.addWrite(h)
	}
	if p.dir.CA != nil && slices.ContainsFunc(p.dir.CA.Chain, p.changes) {
		p.dirStep = p.Add("store-ca", keelson.Step{Action: "update " + p.dir.Path(pki.CertFile), Reason: "it is a copy of a renewed CA"})
	}
	for _, h := range p.served {
		if !h.core() {
			p.addWrite(h)
		}
	}
	p.addRestarts()
	p.warnOfAbsences()
}

// warnOfAbsences names the pods that do not run, for another reason than the plan deals with.
func (p *planner) warnOfAbsences() {
	for _, h := range p.served {
		for _, f := range h.absences() {
			p.warn(f.Note)
		}
		busy := slices.ContainsFunc(p.Steps, func(s keelson.Step) bool { return s.Host == h.Name })
		for _, c := range h.components {
			if !busy && c.isPod() && !c.held && c.process == nil {
				p.warn(c.downNote())
			}
		}
	}
}

func (p *planner) addWrite(h *host) {
	w := &write{host: h}
	var details []string
	for _, f := range h.files {
		for _, it := range f.items {
			for _, c := range filter(it.certs, p.changes) {
				name := f.Path
				if pki.CanSign(c) && (f.kubeconfig || it.leaf) {
					name = "the CA in " + name
				}
				details = append(details, fmt.Sprintf("%s: %s, then until %s", name, p.ending(c), leaf.Stamp(p.newEnd(c))))
				if !slices.Contains(w.files, f) {
					w.files = append(w.files, f)
				}
			}
		}
	}
	if len(w.files) == 0 {
		return
	}
	step := keelson.Step{Host: h.Name, Action: "back up and renew " + count(len(w.files), "file"), Reason: "they hold certificates that are replaced", Details: details}
	w.step = p.Add("renew", step)
	p.writes = append(p.writes, w)
}

// written returns one of the files that the plan replaces, or nil.
func (p *planner) written(files []*file) *file {
	return find(files, func(f *file) bool {
		return slices.ContainsFunc(f.items, func(it *item) bool { return slices.ContainsFunc(it.certs, p.changes) })
	})
}

// handOut returns the notes on copies that only their users can replace.
func (p *planner) handOut() []keelson.Note {
	var notes []keelson.Note
	add := func(text, remedy string) { notes = append(notes, code.Note(code.HandOut, "", text, remedy)) }
	var items []*item
	for _, w := range p.writes {
		items = append(items, w.host.items()...)
	}
	replaced := func(a Authority) *x509.Certificate {
		for _, it := range items {
			old := find(it.certs, func(c *x509.Certificate) bool { return p.changes(c) && slices.Contains(p.inUse[a], p.latest(c)) })
			if old != nil {
				return old
			}
		}
		return nil
	}
	if old := replaced(KubernetesCA); old != nil {
		add("kubeconfigs outside these hosts, such as those of people and pipelines, hold the old Kubernetes CA, which "+p.ending(old),
			"hand out the new ca.crt for their certificate-authority-data, and restart pods that read their service account's ca.crt only once")
	}
	if old := replaced(FrontProxyCA); old != nil {
		add("an aggregated API server that has its own copy of the front proxy's CA holds the old one, which "+p.ending(old), "give it the new front-proxy-ca.crt")
	}
	if old := replaced(EtcdCA); old != nil {
		add("other clients of etcd, such as a network plugin, monitoring or backups, hold its old CA, which "+p.ending(old),
			"put the new one in their Secrets, files and trust stores, and restart them")
	}
	if admin := find(items, func(it *item) bool { return it.isAdmin() && p.changes(it.certs[0]) }); admin != nil {
		add("copies of admin.conf elsewhere keep the old certificate, which "+p.ending(admin.certs[0]), "copy "+adminConf+" again")
	}
	return notes
}
