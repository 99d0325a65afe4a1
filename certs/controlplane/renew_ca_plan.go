package controlplane

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/pki"
)

func (v *view) planRenewCA(opts RenewCAOptions) *planner {
	p := v.newPlanner("controlplane renew-ca", opts.Restart)
	wanted := opts.Only
	if len(wanted) == 0 {
		wanted = authorities()
	}
	for _, a := range wanted {
		p.following = pki.Distinct(append(p.following, v.inUse[a]...))
	}
	// What an earlier run began is finished first, or each try would start a new round of restarts.
	unfinished := p.copiesLag()
	for _, ca := range p.following {
		if v.due(ca) || !opts.DueOnly && !unfinished {
			p.orderCA(ca, opts.Validity)
		}
	}
	if len(p.orders) > 0 {
		p.judgeLimit()
	}
	p.judgeCAs()
	p.orderLeaves(false, opts.LeafValidity)
	p.addSteps()
	p.addClusterInfo()
	p.warnOfUnknownMembers()
	return p
}

// copiesLag reports whether a component or cluster-info has an older copy of a CA than the control plane has.
func (p *planner) copiesLag() bool {
	lags := func(it *item) bool { return !it.copy && slices.ContainsFunc(it.certs, p.follows) }
	return slices.ContainsFunc(p.clusterInfo.cas(), p.follows) ||
		slices.ContainsFunc(p.served, func(h *host) bool { return slices.ContainsFunc(h.items(), lags) })
}

func (p *planner) orderCA(ca *x509.Certificate, validity time.Duration) {
	from, to := pki.RenewedDates(ca, validity, p.now)
	holder, path := p.holder(ca)
	gains := to.Sub(ca.NotAfter) >= min(24*time.Hour, to.Sub(from)/3)
	switch {
	case !gains:
		text := fmt.Sprintf("the %s CA %s, and a new certificate would hardly outlast that", p.authorityOf(ca), p.ending(ca))
		p.Warn(code.CANotRenewed, "", text, "")
	case p.signer(ca) != nil:
		p.orders = append(p.orders, order{ca, from, to})
	case holder == nil:
	case !p.valid(ca):
		p.block(signatureNeeded(holder, p.signingRequest(path, ca)))
	case p.due(ca) || p.issues(KubernetesCA, ca):
		p.skip(signatureNeeded(holder, p.signingRequest(path, ca)))
	default:
		p.warn(signatureNeeded(holder, p.signingRequest(path, ca)))
	}
}

// issues reports whether a CA is the one that signs an authority's leaves, and not one above that.
func (p *planner) issues(a Authority, ca *x509.Certificate) bool {
	return len(p.inUse[a]) > 0 && p.inUse[a][0] == ca
}

// holder returns the first place on a host that has a certificate of a CA.
func (v *view) holder(ca *x509.Certificate) (*host, string) {
	for _, h := range v.hosts {
		for _, it := range h.items() {
			if slices.ContainsFunc(it.certs, func(c *x509.Certificate) bool { return sameCA(c, ca) }) {
				return h, it.file.Path
			}
		}
	}
	return nil, ""
}

// judgeLimit keeps a new CA certificate from going only to workers, whose copies later runs do not believe.
func (p *planner) judgeLimit() {
	for _, h := range p.spec.Inventory.Hosts {
		listed := &host{Host: h}
		switch {
		case p.spec.allows(h.Name):
		case listed.core():
			p.Block(code.OutsideLimit, h.Name, "a renewed CA must go to every control plane and member, and the limit excludes this one", "widen the limit")
		default:
			p.Warn(code.OutsideLimit, "", "the nodes outside the limit keep the old CA certificate", "run this again for them")
		}
	}
}

func (p *planner) addClusterInfo() {
	var renewed bool
	for _, w := range p.writes {
		for _, it := range w.host.items() {
			renewed = renewed || slices.ContainsFunc(it.certs, func(c *x509.Certificate) bool { return p.changes(c) && p.authorityOf(c) == KubernetesCA })
		}
	}
	const again = "renew the CA again once an API server is up; that only updates the copies"
	// After the restarts, an API server that runs now should answer.
	willAnswer := len(p.restarts) > 0 && slices.ContainsFunc(p.components(apiServer), func(c *component) bool { return c.process != nil })
	switch {
	case p.mode == RestartNone:
		if renewed {
			p.Warn(code.ClusterInfoUnknown, "", clusterInfoName+" keeps the old CA for now", again)
		}
	case slices.ContainsFunc(p.clusterInfo.cas(), p.changes), p.clusterInfoErr != nil && willAnswer && p.canAdminister():
		p.clusterInfoStep = p.Add("cluster-info", keelson.Step{Action: "update the CA in " + clusterInfoName, Reason: "joining nodes take it from there"})
	case p.clusterInfoErr != nil:
		p.warn(p.clusterInfoUnknown(again))
	}
}

// canAdminister reports whether some administrator's certificate is valid once the plan has run.
func (p *planner) canAdminister() bool {
	usable := func(it *item) bool { return it.isAdmin() && (p.valid(it.certs[0]) || p.changes(it.certs[0])) }
	return slices.ContainsFunc(p.served, func(h *host) bool { return slices.ContainsFunc(h.items(), usable) })
}

// warnOfUnknownMembers names the members that get a new CA, and that nothing here can restart.
func (p *planner) warnOfUnknownMembers() {
	if !slices.ContainsFunc(p.inUse[EtcdCA], p.changes) {
		return
	}
	for _, h := range p.served {
		c := h.component(etcd)
		if h.isMember() && (c == nil || len(c.files()) == 0) {
			const text = "found no static pod or unit whose flags name etcd's CA"
			p.Warn(code.RestartNeeded, h.Name, text, "see that the member gets the new CA certificate, and restart it")
		}
	}
}
