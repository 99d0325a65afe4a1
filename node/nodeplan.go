package node

import (
	"cmp"
	"slices"
)

// A nodePlan is what will be done for one node. Each field adds work.
type nodePlan struct {
	*assessment
	reason string
	// replace lists the certificates that are moved aside, so that the kubelet asks again.
	replace []kind
	// await lists the certificates whose requests are approved, in order.
	await []kind
	// issues gives the kubelet a client certificate, in place of a bootstrap.
	issues bool
	// rewrite points the live kubeconfig at the store.
	rewrite bool
	// ownBootstrap says that the host's bootstrap credential will do.
	ownBootstrap bool
	// cleansUp removes what this repair or an earlier one has left.
	cleansUp bool
	// ca is the CA bundle for the kubeconfigs that are written.
	ca []byte
	// clientCA, if set, replaces the layout's ClientCA file.
	clientCA []byte
}

func (p *nodePlan) bootstraps() bool { return slices.Contains(p.replace, client) }
func (p *nodePlan) restarts() bool   { return len(p.replace) > 0 || p.rewrite }

// working reports whether the kubelet does its job now. A node stays Ready for a
// while after its kubelet has died, and a dead kubelet never lets a drain end.
func (a *assessment) working() bool {
	canLogIn := (!a.dead || a.fromMemory) && !a.newCA
	return a.Status.Ready && canLogIn && !a.Started.IsZero()
}

// chooseRebootstrap returns the least work that repairs a node, or nil if there is none to do.
func chooseRebootstrap(a *assessment, info ClusterInfo, spec Spec) *nodePlan {
	p := &nodePlan{assessment: a, cleansUp: true, ca: a.trust}
	// A bootstrap token of ours is deleted by the run that finds it, and the API
	// server goes on accepting a deleted one for some seconds.
	temporary := a.bootstrap.ours && a.Layout.ServiceAccount == ""
	p.ownBootstrap = a.bootstrapper != "" && spec.Credential == (Credential{}) && !temporary
	// Once an interrupted run has renewed the certificate, a rerun only finishes it.
	renewed := a.marker.present() && a.marker.Client != a.client.fingerprint() && !a.dead
	forced := spec.IncludeHealthy && !renewed && a.live.usesCertificate()
	// A bootstrap that an interrupted run began is done again, so that it can be undone.
	begun := a.dead && (a.marker.present() || a.bootstrap.ours && !p.ownBootstrap)
	waits := a.waiting[client] != nil && a.repoint == "" && !begun
	canIssue := a.signingCA != nil || a.issuer != nil
	embedded := a.find(EmbeddedCertificate)

	switch {
	case canIssue && (forced || a.needs[client] != ""):
		p.reason = cmp.Or(a.needs[client], "new credentials were asked for")
		p.issues, p.rewrite = true, true
	case forced || a.needs[client] != "" && !waits:
		p.reason = cmp.Or(a.needs[client], "new credentials were asked for")
		p.replace = []kind{client}
	case a.repoint != "":
		p.reason, p.rewrite = a.repoint, true
	case waits:
		p.reason, p.await = a.waiting[client].awaited(), []kind{client}
	case embedded != nil && !a.Started.IsZero():
		p.reason, p.rewrite = embedded.Evidence, true
	}
	// A kubelet without a live serving certificate asks for one as soon as it can
	// log in. One whose certificate is from another CA sees no need to.
	asking := a.waiting[serving] != nil || waits && !a.serving.usable(a.now)
	switch need := a.needs[serving]; {
	case !a.settings.servingCSR:
	case asking && !p.restarts():
		p.await = append(p.await, serving)
		p.reason = cmp.Or(p.reason, a.waiting[serving].awaited())
	case need != "" || forced:
		// The restart loses a request that waits, so the kubelet has to ask anew.
		if waits && a.needs[client] != "" && !p.bootstraps() && !p.issues {
			p.reason, p.replace = a.needs[client], []kind{client}
		}
		p.reason, p.replace = cmp.Or(p.reason, need), append(p.replace, serving)
	}
	if p.restarts() {
		p.await = p.replace
		// Whatever else is repaired, the kubeconfig ends up following the store.
		p.rewrite = p.rewrite || embedded != nil && !p.bootstraps()
	}
	if p.reason == "" {
		if !a.marker.present() && !a.Status.Marked {
			return nil
		}
		p.reason = a.find(Unfinished).Evidence
	}

	if a.newCA || len(certificates(p.ca)) == 0 {
		p.ca = info.CA
	}
	if ca := a.signingCA; ca != nil && !slices.ContainsFunc(certificates(p.ca), ca.Cert().Equal) {
		p.ca = a.files[a.Layout.ClientCA].Data // The CA has been renewed.
	}
	if a.Layout.ClientCA != "" && p.restarts() {
		p.clientCA = p.newClientCA(info)
	}
	return p
}

// newClientCA returns nil unless the ClientCA file is missing, or holds the CA
// that was replaced. Some clusters give kubelets a client CA of their own.
func (p *nodePlan) newClientCA(info ClusterInfo) []byte {
	have, want := p.files[p.Layout.ClientCA].Data, info.CA
	// The control node may know the API server by a name with a CA of its own.
	if p.probe.distrusts(want) {
		want = p.ca
	}
	wasClusterCA := p.newCA && shareCA(have, p.trust) || p.dead && signedBy(p.client.chain, have)
	outdated := wasClusterCA && p.health != nil && !shareCA(have, want)
	if outdated || len(certificates(have)) == 0 {
		return want
	}
	return nil
}

// chooseApproval returns a plan that only approves, or nil if the kubelet waits for nothing.
func chooseApproval(a *assessment) *nodePlan {
	p := &nodePlan{assessment: a, reason: cmp.Or(a.waiting[client].awaited(), a.waiting[serving].awaited(), a.needs[serving])}
	if a.waiting[client] != nil {
		p.await = []kind{client}
	}
	// A kubelet that has just got its client certificate asks for the other next.
	// One that answers has its certificate in memory, and will not ask.
	lacksServing := a.settings.servingCSR && !a.serving.usable(a.now)
	silent := !a.Started.IsZero() && a.health != nil && a.serving.leaf() == nil
	willAsk := lacksServing && (a.waiting[client] != nil || !a.dead && silent)
	if a.waiting[serving] != nil || willAsk {
		p.await = append(p.await, serving)
	}
	if len(p.await) == 0 {
		return nil
	}
	return p
}
