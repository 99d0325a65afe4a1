package node

import (
	"cmp"
	"slices"
)

// A cure is what will be done for one node. Each field adds work; the smallest
// cure that mends the node is chosen.
type cure struct {
	*assessment
	reason string
	// replace lists the certificates that are moved aside, so that the kubelet asks again.
	replace []kind
	// await lists the certificates whose requests are approved, in order.
	await []kind
	// rewrite points the live kubeconfig at the store.
	rewrite bool
	// ownBootstrap says that the host's bootstrap credential will do.
	ownBootstrap bool
	// tidy removes what this repair or an earlier one has left.
	tidy bool
	// ca is the CA bundle for the kubeconfigs that are written.
	ca []byte
	// clientCA, if set, replaces the layout's ClientCA file.
	clientCA []byte
}

func (c *cure) bootstraps() bool { return slices.Contains(c.replace, client) }
func (c *cure) restarts() bool   { return len(c.replace) > 0 || c.rewrite }

// working reports whether the kubelet does its job now. A node stays Ready for a
// while after its kubelet has died, and a dead kubelet never lets a drain end.
func (a *assessment) working() bool {
	return a.Status.Ready && (!a.dead || a.fromMemory) && !a.Started.IsZero() && !a.newCA
}

// chooseRebootstrap returns the smallest cure for a node, or nil if there is
// nothing that a cure could do.
func chooseRebootstrap(a *assessment, info ClusterInfo, spec Spec) *cure {
	c := &cure{assessment: a, tidy: true, ca: a.trust}
	// A bootstrap token of ours is deleted by the run that finds it, and the API
	// server goes on accepting a deleted one for some seconds.
	c.ownBootstrap = a.bootstrapper != "" && spec.Credential == (Credential{}) && (!a.bootstrap.ours || a.Layout.ServiceAccount != "")
	// Once a cut run has renewed the certificate, the same command only finishes it.
	renewed := a.marker.present() && a.marker.Client != a.client.fingerprint() && !a.dead
	forced := spec.IncludeHealthy && !renewed && a.live.usesCertificate()
	// A bootstrap that a cut run began is done again, so that it can be undone.
	begun := a.dead && (a.marker.present() || a.bootstrap.ours && !c.ownBootstrap)
	waits := a.waiting[client] != nil && a.repoint == "" && !begun

	switch {
	case forced || a.needs[client] != "" && !waits:
		c.reason = cmp.Or(a.needs[client], "new credentials were asked for")
		c.replace = []kind{client}
	case a.repoint != "":
		c.reason, c.rewrite = a.repoint, true
	case waits:
		c.reason, c.await = "the kubelet waits for "+a.waiting[client].Name, []kind{client}
	}
	// A kubelet without a live serving certificate asks for one as soon as it can
	// log in. One whose certificate is from another CA sees no need to.
	asking := a.waiting[serving] != nil || waits && !a.serving.usable(a.now())
	switch need := a.needs[serving]; {
	case !a.settings.servingCSR:
	case asking && !c.restarts():
		c.await = append(c.await, serving)
		if c.reason == "" {
			c.reason = "the kubelet waits for " + a.waiting[serving].Name
		}
	case need != "" || forced:
		// The restart loses a request that waits, so the kubelet has to ask anew.
		if waits && a.needs[client] != "" && !c.bootstraps() {
			c.reason, c.replace = a.needs[client], []kind{client}
		}
		c.reason, c.replace = cmp.Or(c.reason, need), append(c.replace, serving)
	}
	if c.restarts() {
		c.await = c.replace
	}
	if c.reason == "" {
		if !a.marker.present() && !a.Status.Marked {
			return nil
		}
		c.reason = a.find(Unfinished).Evidence
	}

	if a.newCA || len(certificates(c.ca)) == 0 {
		c.ca = info.CA
	}
	if file := a.Layout.ClientCA; file != "" && c.restarts() {
		// Some clusters give kubelets a client CA of their own. Only a file that is
		// missing, or holds the CA that was replaced, is ours to write.
		have, want := a.files[file].Data, info.CA
		// The controller may know the API server by a name with a CA of its own.
		if a.probe.distrusts(want) {
			want = c.ca
		}
		old := a.newCA && shareCA(have, a.trust) || a.dead && signedBy(a.client.chain, have)
		if len(certificates(have)) == 0 || old && a.health != nil && !shareCA(have, want) {
			c.clientCA = want
		}
	}
	return c
}

// chooseApproval returns the cure that only approves, or nil if the kubelet waits for nothing.
func chooseApproval(a *assessment) *cure {
	c := &cure{assessment: a}
	if r := a.waiting[client]; r != nil {
		c.reason, c.await = "the kubelet waits for "+r.Name, []kind{client}
	}
	// A kubelet that has just got its client certificate asks for the other next.
	// One that answers has its certificate in memory, and will not ask.
	soon := a.settings.servingCSR && !a.serving.usable(a.now()) && a.runsOrRestarts() &&
		(len(c.await) > 0 || !a.dead && a.serving.leaf() == nil && a.health != nil && !a.Started.IsZero())
	if r := a.waiting[serving]; r != nil {
		c.reason, c.await = cmp.Or(c.reason, "the kubelet waits for "+r.Name), append(c.await, serving)
	} else if soon {
		c.reason, c.await = cmp.Or(c.reason, a.needs[serving]), append(c.await, serving)
	}
	if len(c.await) == 0 {
		return nil
	}
	return c
}
