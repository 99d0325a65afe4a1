package etcd

import (
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/pki"
)

// findOldCA takes the old CA from the folder or else from the members, and makes
// sure that the members belong to it.
func (r *rotation) findOldCA(a *agenda) {
	r.old = r.folder.CA
	for _, h := range r.members() {
		bundle := h.CAs[0].Certs
		if way := pki.Path(h.Pairs[0].Cert.Certs, bundle); r.old == nil && way != nil {
			r.old = &pki.CA{Chain: pki.Chain(way[1], slices.Concat(way[2:], bundle))}
			a.warn("", fmt.Sprintf("%s holds no CA, so the key of the cluster's CA %s counts as lost", r.folder.Dir, pki.Describe(way[1])),
				`name the cluster's PKI folder if there is one, or try "certs adopt", which looks for the key on the hosts`)
		}
	}
	for _, h := range r.members() {
		switch bundle := h.CAs[0].Certs; {
		case h.Err != nil:
			a.block(h.Name, h.Err.Error(), "a rotation needs every member; bring the host back, or remove it from the cluster and the inventory")
		case r.old == nil:
			a.block(h.Name, fmt.Sprintf("there is no CA to replace: %s holds none, and %s is missing or did not sign %s", r.folder.Dir, h.CAs[0].Path, h.Pairs[0].Cert.Path), "check the PKI folder and the layout")
		case len(bundle) > 0 && !r.old.In(bundle) && (!r.folder.Rotating() || !r.next.In(bundle)):
			a.block(h.Name, fmt.Sprintf("it trusts %s, not the CA to be replaced, %s", pki.Describe(bundle[0]), pki.Describe(r.old.Cert())),
				"name the cluster's PKI folder, or if only this host is wrong, sync its certificates first")
		}
	}
	if r.old != nil && r.folder.LoneKey != nil && !pki.Matches(r.old.Cert(), r.folder.LoneKey) {
		a.block("", r.folder.Path(pki.KeyFile)+" is not the key of the cluster's CA", "move it aside")
	}
}

// refuseNewCA blocks on a CA that cannot take the old one's place.
func (r *rotation) refuseNewCA(a *agenda) {
	if r.next == nil {
		if r.template.Subject.String() == r.old.Cert().Subject.String() {
			// openssl, given two CAs of one name, may try only the first.
			r.template.Subject.CommonName += time.Now().UTC().Format("-20060102-150405")
		}
		return
	}
	name := pki.Describe(r.next.Cert())
	if from, to := r.next.Dates(); time.Now().Before(from) || time.Now().After(to) {
		a.block("", fmt.Sprintf("the new CA %s is valid only from %s to %s", name, from.Format(time.DateOnly), to.Format(time.DateOnly)), "")
	}
	// The old chain may leave its root out, but leaves are served with all of it.
	i := slices.IndexFunc(r.next.Chain, func(c *x509.Certificate) bool {
		return r.old.Has(c) || pki.Issued(c, r.old.Chain[len(r.old.Chain)-1])
	})
	switch {
	case r.old.Has(r.next.Cert()):
		a.block("", "the new CA "+name+" has the old one's key", "to send out a renewed CA certificate, put it in "+r.folder.Path(pki.CertFile)+" and sync")
	case i == 0:
		a.block("", "the new CA "+name+" issued the old one, so the old certificates would stay valid", "give another CA, such as a new intermediate without its root")
	case i > 0:
		a.block("", fmt.Sprintf("the chain of the new CA includes %s, under which the old certificates would stay valid", pki.Describe(r.next.Chain[i])),
			"give the new CA's certificate without that one")
	}
}

// refuseOutage blocks a rotation that would go straight to the last phase, if the
// caller wants to stop before that or a host that may still work would be cut off.
func (r *rotation) refuseOutage(a *agenda, why string) {
	if !r.outage || r.folder.Rotating() && r.folder.Rotation.Phase == pki.Retire {
		return
	}
	if r.stopsAfter(pki.Swap) {
		a.block("", fmt.Sprintf("the rotation cannot stop after phase %s, as it goes straight to the last: %s", r.opts.StopAfter, why), "run it with no stop")
	}
	if _, end := r.old.Dates(); time.Now().After(end) {
		return
	}
	for _, h := range r.held.Hosts {
		if h.Err != nil {
			a.block(h.Name, h.Err.Error(), "a rotation all at once would cut it off from etcd; bring it back, or take it out of the inventory")
		}
	}
}

// refuseMembers blocks on members that cannot be taken through the rotation. It
// returns those that a cut restart left down.
func (r *rotation) refuseMembers(a *agenda) (down []*Host) {
	last := r.folder.Rotation
	// A pair that a cut swap left half written is mended by finishing the swap.
	mustServe := !r.outage && (!r.folder.Rotating() || last.Phase != pki.Swap || last.Proven)
	for _, h := range r.reachable() {
		if mustServe && h.frozen == "" && h.Unfinished == jobRestart && (!h.running() || h.askErr != nil) {
			down = append(down, h)
		}
	}
	excused := len(r.state.Hosts)-len(down) < quorum(len(r.state.Hosts))
	for _, h := range r.state.Hosts {
		switch {
		case h.Err != nil:
			r.refuseAiling(a, h)
		case !h.Installed():
			a.block(h.Name, "etcd is not installed here", "install or replace the member first")
		case h.frozen != "" && r.opts.RestartMember == nil:
			a.block(h.Name, "etcd cannot be restarted here: "+h.frozen, "give a hook or a command that restarts the member")
		case h.OtherCluster != 0:
			a.block(h.Name, r.twoClusters(h), "give each cluster an inventory of its own")
		case h.Unfinished != "" && h.Unfinished != jobRestart:
			a.block(h.Name, fmt.Sprintf("its %s was cut short", h.Unfinished), "finish that first")
		case h.frozen == "" && h.unsafeToRestart() != "":
			a.block(h.Name, h.unsafeToRestart(), "correct its settings")
		case h.frozen == "" && h.halfRestarted():
			a.block(h.Name, fmt.Sprintf("etcd %s runs, but a restart would start %q", h.RunningVersion, h.DiskVersion), "apply one version first")
		case mustServe && !slices.Contains(down, h) && (!excused || h.RunningVersion == ""):
			r.refuseAiling(a, h)
		}
		r.refuseOtherFiles(a, h)
		r.refuseUnstartable(a, h, h.stored())
		refuseSelfSigned(a, h)
	}
	for _, m := range r.state.Members {
		if m.Host == "" {
			a.block("", fmt.Sprintf("the member %s is on no etcd host of the inventory, so it would be cut off", m.describe()), "list its host, or remove the member")
		}
	}
	return down
}

// refuseOtherFiles blocks on a member that reads certificates which the rotation
// would not replace.
func (r *rotation) refuseOtherFiles(a *agenda, h *Host) {
	held := r.heldOn(h.Name)
	if h.Err != nil || h.Runtime == Container { // a container may see the files under other paths
		return
	}
	managed := []string{held.CAs[0].Path}
	for _, p := range held.Pairs {
		managed = append(managed, p.Cert.Path)
	}
	for _, env := range []map[string]string{h.stored(), h.settings()} {
		for _, name := range slices.Sorted(maps.Keys(env)) {
			value := env[name]
			named := strings.HasPrefix(name, settingPrefix) && (strings.HasSuffix(name, "CERT_FILE") || strings.HasSuffix(name, "TRUSTED_CA_FILE"))
			if named && value != "" && !slices.ContainsFunc(managed, func(p string) bool { return strings.HasSuffix("/"+value, "/"+p) }) {
				a.block(h.Name, fmt.Sprintf("%s is %s, which the %s layout does not name, so it would stay with the old CA", name, value, r.spec.Certs.Layout.Name),
					"use a layout that has the member's paths")
			}
		}
	}
}

// refuseClocks blocks on hosts that a sync would later refuse a new certificate.
func (r *rotation) refuseClocks(a *agenda) {
	for _, h := range r.held.Hosts {
		if h.Skew < -pki.DefaultBackdate {
			a.block(h.Name, fmt.Sprintf("its clock is %v behind the controller's, so new certificates would be not yet valid there", -h.Skew.Round(time.Second)), "set the clock that is wrong")
		}
	}
}
