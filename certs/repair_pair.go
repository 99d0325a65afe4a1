package certs

import (
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// repairPairs repairs the pairs that are copies, or those that are not.
func (y *syncer) repairPairs(r *repair, copies bool) error {
	for i := range r.host.Pairs {
		if p := &r.host.Pairs[i]; p.Cert.isCopy == copies {
			if err := y.repairPair(r, p); err != nil {
				return err
			}
		}
	}
	return nil
}

func (y *syncer) repairPair(r *repair, p *HeldPair) error {
	h := r.host
	needed, usual, err := y.sansFor(h, p)
	if err != nil {
		return refusal{code.SANInvalid, err.Error(), ""}
	}
	separateCA := y.rulesFor(h, p).separateCA
	if p.presentedByEtcd() && separateCA == nil {
		needed = append(needed, y.policy.request.Hosts...)
	}
	v := y.pair(h, p, needed)
	r.revives = r.revives || p.presentedByEtcd() && len(v.faults) > 0
	supplied, err := y.supply(r, p, v, needed)
	if supplied || err != nil {
		return err
	}
	if separateCA != nil {
		return y.leaveAlone(h, p, v, separateCA)
	}
	if v.revocation != "" && !y.Rekey {
		return refusal{code.CertRevoked, p.Cert.Path + " is " + v.revocation, "if the host should still have a certificate, sync it with new keys"}
	}
	for _, quirk := range v.quirks {
		y.Warn(code.CertUnusual, h.Name, p.Cert.Path+": "+quirk, "")
	}
	o := y.orderFor(h, p, v, needed, usual)
	reason := y.reasonToIssue(v, o)
	if reason != "" && (y.newCA != nil || y.canIssue()) {
		return y.reissue(r, p, v, o, reason)
	}
	const noKeyRemedy = "adopt the CA's key, name an issuer, supply the certificate, or rotate the CA"
	noKey := fmt.Sprintf("%s (%s) cannot be issued, as the control node has no key for the CA", p.Cert.Path, reason)
	switch {
	case reason == "":
	case y.phase == pki.Trust:
		y.Warn(code.CAKeyMissing, h.Name, noKey, "the new CA issues it in the next phase")
	case len(v.faults) == 0 && !y.Renew && !y.Rekey:
		y.Warn(code.CAKeyMissing, h.Name, noKey, noKeyRemedy)
	default:
		return refusal{code.CAKeyMissing, noKey, noKeyRemedy}
	}
	r.repairAccess(&p.Key, true)
	r.repairAccess(&p.Cert, false)
	return nil
}

// leaveAlone reports on a pair that etcd verifies against a separate CA.
func (y *syncer) leaveAlone(h *Host, p *HeldPair, v verdict, ca *namedFile) error {
	const remedy = "have that CA issue it, then install or supply it"
	if len(v.faults) > 0 {
		text := fmt.Sprintf("%s (%s) must be from the separate CA in %s", p.Cert.Path, strings.Join(v.faults, ", "), ca)
		return refusal{code.SeparateCA, text, remedy}
	}
	if v.due || y.Renew || y.Rekey {
		text := fmt.Sprintf("%s expires in %s and is not renewed, as it is from the separate CA in %s", p.Cert.Path, span(v.ends.Sub(y.now)), ca)
		y.Warn(code.SeparateCA, h.Name, text, remedy)
	}
	return nil
}

// reissue adds the edit that fills an order, if the certificate would work.
func (y *syncer) reissue(r *repair, p *HeldPair, v verdict, o *order, reason string) error {
	h := r.host
	if err := y.admit(h, p, &o.Template); err != nil {
		y.Block(code.NameNotAllowed, h.Name, p.Cert.Path+" cannot be issued: "+err.Error(), "add a name for it to that flag on every member first")
	}
	if y.issuer != nil {
		if err := o.CheckCA(y.issuer); err != nil {
			y.Block(code.CAConstrained, h.Name, p.Cert.Path+" cannot be issued: "+err.Error(), "use a CA that allows it")
		}
	}
	if err := o.CheckWhitelist(); err != nil {
		return refusal{code.NameNotWhitelisted, err.Error(), ""}
	}
	if err := cmp.Or(y.checkClock(h, o.Template.NotBefore, o.Template.NotAfter), y.checkClock(h, y.caFrom, y.caTo)); err != nil {
		return err
	}
	if o.key != nil {
		r.repairAccess(&p.Key, true)
	}
	r.edits = append(r.edits, edit{reason, y.describe(p, o, reason), func(ctx context.Context) ([]transport.File, error) {
		certs, key, err := y.issue(ctx, y.policy, o)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p.Cert.Path, err)
		}
		if o.key != nil {
			key = nil
		}
		return h.pairFiles(p, v, certs, key)
	}})
	return nil
}

// pairFiles returns the records for a certificate and, unless it is nil, a key.
// The key goes first. If the write is interrupted between the two, the old certificate
// is still there to pass its subject and SANs on to the next run.
func (h *Host) pairFiles(p *HeldPair, v verdict, certs []*x509.Certificate, key crypto.Signer) ([]transport.File, error) {
	cert := h.replace(&p.Cert, pki.EncodeCerts(certs...), false, v.inherit)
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
	case v.due && o.Template.NotAfter.After(v.ends):
		return "it expires in " + span(v.ends.Sub(y.now))
	}
	return ""
}

// orderFor describes the certificate that would replace a pair's.
func (y *syncer) orderFor(h *Host, p *HeldPair, v verdict, needed, usual []string) *order {
	o := y.newOrder(y.policy, h.Name, p.use(), y.caTo)
	o.Skew = h.Skew
	t := &o.Template
	keyIsSound := v.keepKey && leaf.WeakKey(p.leaf()) == nil && pki.Plain(p.Key.info.Data)
	if keyIsSound && !y.Rekey {
		o.key = p.Key.key
	}
	if v.inherit {
		o.Inherit(p.leaf())
		leaf.AddSANs(t, needed)
		return o
	}
	t.Subject = y.policy.request.Subject
	t.Subject.CommonName = p.cn
	leaf.AddSANs(t, needed)
	// A CA that restricts names is asked only for those that are needed.
	constrained := y.issuer != nil && slices.ContainsFunc(y.issuer.Chain, leaf.ConstrainsNames)
	switch {
	case constrained || o.Signing.NameWhitelist != nil:
	case p.presentedByEtcd():
		leaf.AddSANs(t, usual)
	case !y.remote:
		leaf.AddSANs(t, []string{clientSAN})
	}
	return o
}

// describe returns an order's line in the plan.
func (y *syncer) describe(p *HeldPair, o *order, reason string) string {
	key := "same key"
	if o.key == nil {
		key = fmt.Sprintf("new %s key in %s", o.keyType, path.Base(p.Key.Path))
	}
	dates := fmt.Sprintf("valid %s to %s", leaf.Stamp(o.Template.NotBefore), leaf.Stamp(o.Template.NotAfter))
	if y.remote {
		dates = "dated by the issuer"
	}
	line := fmt.Sprintf("%s: CN %s, %s, %s", p.Cert.Path, o.Template.Subject.CommonName, key, dates)
	if p.presentedByEtcd() {
		line += ", for " + strings.Join(leaf.SANs(&o.Template), " ")
	}
	return fmt.Sprintf("%s (%s)", line, reason)
}

// checkClock refuses a certificate that the host's clock would not call valid.
func (c *cluster) checkClock(h *Host, from, to time.Time) error {
	var text string
	switch clock := c.now.Add(h.Skew); {
	case clock.Before(from):
		text = fmt.Sprintf("its clock is %s behind the control node's, so a certificate that starts on %s would be not yet valid there", span(h.Skew), leaf.Stamp(from))
	case clock.After(to):
		text = fmt.Sprintf("its clock is %s ahead of the control node's, so a certificate that ends on %s would be expired there", span(h.Skew), leaf.Stamp(to))
	default:
		return nil
	}
	return refusal{code.ClockSkew, text, "set the clock that is wrong"}
}
