package etcd

import (
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
)

// findOldCA returns the CA in the PKI directory, or else that of the members, or nil.
func (r *rotation) findOldCA() *pki.CA {
	if r.pkiDir.CA != nil {
		return r.pkiDir.CA
	}
	for _, h := range r.members() {
		bundle := h.CAs[0].Certs
		if way := pki.Path(h.Pairs[0].Cert.Certs, bundle); way != nil {
			return &pki.CA{Chain: pki.Chain(way[1], slices.Concat(way[2:], bundle))}
		}
	}
	return nil
}

// judgeOldCA makes sure that there is a CA to replace, and that the members belong to it.
func (r *rotationView) judgeOldCA(b *planBuilder) {
	if r.pkiDir.CA == nil && r.old != nil {
		b.Warn(code.CAKeyMissing, "", fmt.Sprintf("%s holds no CA, so the key of the cluster's CA %s counts as lost", r.pkiDir.Dir, pki.Describe(r.old.Cert())),
			"name the cluster's PKI directory if there is one, or try to adopt the CA, which looks for the key on the hosts")
	}
	for _, h := range r.members() {
		switch bundle := h.CAs[0].Certs; {
		case h.Err != nil:
			b.Block(code.OfHostError(h.Err), h.Name, h.Err.Error(), "a rotation needs every member; "+r.state.unreadRemedy(h.Err))
		case r.old == nil:
			b.Block(code.CAMissing, h.Name, fmt.Sprintf("there is no CA to replace: %s holds none, and %s is missing or did not sign %s", r.pkiDir.Dir, h.CAs[0].Path, h.Pairs[0].Cert.Path), "check the PKI directory and the layout")
		case len(bundle) > 0 && !r.old.In(bundle) && (!r.pkiDir.Rotating() || !r.next.In(bundle)):
			b.Block(code.CAMismatch, h.Name, fmt.Sprintf("it trusts %s, not the CA to be replaced, %s", pki.Describe(bundle[0]), pki.Describe(r.old.Cert())),
				"name the cluster's PKI directory, or if only this host is wrong, sync its certificates first")
		}
	}
	if r.old != nil && r.pkiDir.LoneKey != nil && !pki.Matches(r.old.Cert(), r.pkiDir.LoneKey) {
		b.Block(code.CAKeyMismatch, "", r.pkiDir.Path(pki.KeyFile)+" is not the key of the cluster's CA", "move it aside")
	}
}

// refuseNewCA blocks on a CA that cannot take the old one's place.
func (r *rotationView) refuseNewCA(b *planBuilder) {
	if r.next == nil {

		return
	}
	name := pki.Describe(r.next.Cert())
	if from, to := r.next.Dates(); r.now.Before(from) || r.now.After(to) {
		b.Block(code.CAInvalid, "", fmt.Sprintf("the new CA %s is valid only from %s to %s", name, from.Format(time.DateOnly), to.Format(time.DateOnly)), "")
	}
	// The old chain may leave its root out, but leaves are served with all of it.
	i := slices.IndexFunc(r.next.Chain, func(c *x509.Certificate) bool {
		return r.old.Has(c) || pki.Issued(c, r.old.Chain[len(r.old.Chain)-1])
	})
	switch {
	case r.old.Has(r.next.Cert()):
		b.Block(code.CAInvalid, "", "the new CA "+name+" has the old one's key", "to send out a renewed CA certificate, put it in "+r.pkiDir.Path(pki.CertFile)+" and sync")
	case i == 0:
		b.Block(code.CAInvalid, "", "the new CA "+name+" issued the old one, so the old certificates would stay valid", "give another CA, such as a new intermediate without its root")
	case i > 0:
		b.Block(code.CAInvalid, "", fmt.Sprintf("the chain of the new CA includes %s, under which the old certificates would stay valid", pki.Describe(r.next.Chain[i])),
			"give the new CA's certificate without that one")
	}
}

// refuseConstrainedCA blocks on a new CA under which the successor of some
// certificate could not work.
func (r *rotationView) refuseConstrainedCA(b *planBuilder) {
	if r.next == nil {
		return
	}
	for _, h := range r.held.Hosts {
		for _, p := range h.Pairs {
			successor := leaf.Order{Usages: []leaf.Usage{leaf.ClientAuth}}
			if isMemberCert(p) {
				successor.Usages = append(successor.Usages, leaf.ServerAuth)
			}
			// Ready-made certificates need not have the old ones' names.
			if len(p.Cert.Certs) > 0 && r.issuing.Supply == nil {
				successor.Inherit(p.Cert.Certs[0])
			}
			if err := successor.CheckCA(r.next); err != nil {
				b.Block(code.CAConstrained, h.Name, p.Cert.Path+" cannot be issued: "+err.Error(), "give a new CA that allows it")
				return
			}
		}
	}
}

// refuseUnsuitableCerts blocks a rotation on what a trial sync found about the layout and
// the members' flags, whichever CA is in force.
func refuseUnsuitableCerts(b *planBuilder, trial *keelson.Plan) {
	misfits := []keelson.Code{code.WrongLayout, code.LayoutsDiffer, code.KeyTypeMisfit, code.NameNotAllowed, code.SeparateCA, code.CertRevoked}
	for _, n := range slices.Concat(trial.Blockers, trial.Skipped) {
		if slices.Contains(misfits, n.Code) {
			b.refuse(n)
		}
	}
}

// refuseOutage blocks a rotation that would go straight to the last phase, if the
// caller wants to stop before that or a host that may still work would be cut off.
func (r *rotationView) refuseOutage(b *planBuilder) {
	if !r.outage || r.pkiDir.Rotating() && r.pkiDir.Rotation.Phase == pki.Retire {
		return
	}
	if r.stopsAfter(pki.Swap) {
		b.Block(code.RotationCannotStop, "", fmt.Sprintf("the rotation cannot stop after phase %s, as it goes straight to the last: %s", r.opts.StopAfter, r.whyOutage), "run it without StopAfter")
	}
	if _, end := r.old.Dates(); r.now.After(end) {
		return
	}
	for _, h := range r.held.Hosts {
		if h.Err != nil {
			b.Block(code.OfHostError(h.Err), h.Name, h.Err.Error(), "a rotation all at once would cut it off from etcd; bring it back, or take it out of the inventory")
		}
	}
}

// refuseMembers blocks on members that cannot be taken through the rotation. It
// returns those that an interrupted restart left down.
func (r *rotationView) refuseMembers(b *planBuilder) (down []*Host) {
	last := r.pkiDir.Rotation
	// A certificate and key that an interrupted swap left half written are repaired by finishing the swap.
	mustServe := !r.outage && (!r.pkiDir.Rotating() || last.Phase != pki.Swap || last.Proven)
	for _, h := range r.reachable() {
		if mustServe && !r.byHook(h) && h.Unfinished == journal.Restart && (!h.running() || h.askErr != nil) {
			down = append(down, h)
		}
	}
	excused := len(r.state.Hosts)-len(down) < quorum(len(r.state.Hosts))
	for _, h := range r.state.Hosts {
		switch {
		case h.is(hostUnreachable):
			r.refuseNotServing(b, h)
		case !h.Installed() && refuseStuckPod(b, h):
		case !h.Installed():
			b.Block(code.NotInstalled, h.Name, "etcd is not installed here", "install or replace the member first")
		case h.observed.ReadOnlyReason != "" && r.opts.RestartMember == nil:
			b.Block(code.RestartHookMissing, h.Name, "etcd cannot be restarted here: "+h.observed.ReadOnlyReason, "set RestartMember")
		case h.is(hostForeign):
			b.Block(code.TwoClusters, h.Name, r.twoClusters(h), "give each cluster an inventory of its own")
		case h.Unfinished != "" && h.Unfinished != journal.Restart:
			b.Block(code.JobInterrupted, h.Name, fmt.Sprintf("its %s was interrupted", h.Unfinished), "finish that first")
		case !r.byHook(h) && refuseUnsafeRestart(b, h):
		case !r.byHook(h) && h.halfRestarted():
			b.Block(code.BinaryDiffers, h.Name, fmt.Sprintf("etcd %s runs, but a restart would start %q", h.RunningVersion, h.DiskVersion), "apply one version first")
		case mustServe && !slices.Contains(down, h) && (!excused || h.RunningVersion == ""):
			r.refuseNotServing(b, h)
		}
		refuseRival(b, h)
		r.judgeAPIServers(b, h)
		r.refuseOtherFiles(b, h)
		r.refuseUnlistedAPIServer(b, h)
		r.refuseUnstartable(b, h, h.observed.Stored())
		refuseSelfSigned(b, h)
	}
	for _, m := range r.state.Members {
		if m.Host == "" {
			b.Block(code.MemberWithoutHost, "", fmt.Sprintf("the member %s is on no etcd host of the inventory, so it would be cut off", m.describe()), "list its host, or remove the member")
		}
	}
	return down
}

// refuseOtherFiles blocks on a member that reads certificates which the rotation
// would not replace.
func (r *rotationView) refuseOtherFiles(b *planBuilder, h *Host) {
	held := r.heldOn(h.Name)
	if h.Err != nil || h.Runtime == Container { // a container may see the files under other paths
		return
	}
	managed := []string{held.CAs[0].Path}
	for _, p := range held.Pairs {
		managed = append(managed, p.Cert.Path)
	}
	for _, env := range []map[string]string{h.observed.Stored(), h.observed.Settings()} {
		for _, name := range slices.Sorted(maps.Keys(env)) {
			value := h.observed.HostPath(env[name])
			named := strings.HasPrefix(name, config.Prefix) && (strings.HasSuffix(name, "CERT_FILE") || strings.HasSuffix(name, "TRUSTED_CA_FILE"))
			if named && value != "" && !slices.ContainsFunc(managed, func(p string) bool { return strings.HasSuffix("/"+value, "/"+p) }) {
				b.Block(code.CertUnmanaged, h.Name, fmt.Sprintf("%s is %s, which the %s layout does not name, so it would stay with the old CA", name, value, r.spec.Certs.Layout.Name),
					"use a layout that has the member's paths")
			}
		}
	}
}

// refuseUnlistedAPIServer blocks on an API server that reads the layout's client certificate on
// a host which the inventory does not make a client.
func (r *rotationView) refuseUnlistedAPIServer(b *planBuilder, h *Host) {
	file := r.issuing.Layout.For(h.Name).Client.Cert
	reads := func(c runningClient) bool { return c.flag("--etcd-certfile") == file }
	isFile := func(p certs.HeldPair) bool { return p.Cert.Path == file }
	if file != "" && slices.ContainsFunc(r.clients[h.Name], reads) && !slices.ContainsFunc(r.heldOn(h.Name).Pairs, isFile) {
		b.Block(code.CertUnmanaged, h.Name, "its API server reads "+file+", which would stay with the old CA, as the host is not listed as a control plane",
			"add the host to the inventory's control planes")
	}
}

// refuseClocks blocks on hosts that a sync would later refuse a new certificate.
func (r *rotationView) refuseClocks(b *planBuilder) {
	for _, h := range r.held.Hosts {
		if h.Skew < -pki.DefaultBackdate {
			b.Block(code.ClockSkew, h.Name, fmt.Sprintf("its clock is %v behind the control node's, so new certificates would be not yet valid there", -h.Skew.Round(time.Second)), "set the clock that is wrong")
		}
	}
}

// refuseStaleCertificates blocks a rolling rotation on members that would go on
// presenting the old CA's certificates after the swap.
func (r *rotationView) refuseStaleCertificates(b *planBuilder) {
	for _, h := range r.state.Hosts {
		if !r.outage && !reloadsCertificates(h.RunningVersion) {
			b.Block(code.EtcdTooOld, h.Name, fmt.Sprintf("etcd %s presents a new certificate only after a restart", h.RunningVersion),
				"upgrade it to 3.2.19, 3.3.4 or a later patch, or set AllAtOnce, which pauses etcd")
		}
	}
}

// refuseOtherConstraints blocks on a neighbour that asks more of the certificates
// than the cluster's own member does, as they are issued to fit only that.
func (r *rotationView) refuseOtherConstraints(b *planBuilder, other *view) {
	for _, h := range other.reachable() {
		own, theirs := r.state.host(h.Name).observed.Stored(), h.observed.Stored()
		for _, name := range config.Differences(own, theirs) {
			if theirs[name] != "" && config.MeaningOf(name) == config.Constraint {
				b.Block(code.NeighbourNotCarried, h.Name, fmt.Sprintf("its %s differs from that of %s, so the new certificates may not suit it", name, r.unitLabel()),
					"give both the same value")
			}
		}
	}
}

// caUsers are the other things on one host that depend on the CA.
type caUsers struct {
	host   string
	stores []trustStore
	// others are the anchors that are not changed.
	others []string
	stale  []jobCertificate
	caKeys []heldCAKey
}

func (r *rotationView) judgeCAUsers(b *planBuilder) {
	for _, found := range r.users {
		for _, store := range found.stores {
			b.needs(writes(found.host, store.anchor)...)
		}
		for _, other := range found.others {
			b.Warn(code.TrustAnchorStays, found.host, "the system trust store also holds the old CA as "+other+", which is not changed",
				"unless something else needs that CA, delete the file afterwards and update the store")
		}
		r.judgeJobCertificates(b, found.host, found.stale)
	}
}
