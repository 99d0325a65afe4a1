package etcd

import (
	"crypto/x509"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/pki"
)

const jobRotate = "certs rotate-ca"

// A rotationView is the view of a cluster whose CA is to be replaced.
type rotationView struct {
	*view
	*rotation
	// trial is the plan of a sync, which finds what is wrong with the spec and the layout.
	trial *keelson.Plan
	// sharers are the other clusters that read the same certificates or CA file.
	sharers []*view
	users   []caUsers
	clients clientsByHost
}

// planFinished plans nothing for a rotation that the PKI directory has as finished.
// The directory may be another cluster's, so the members must bear it out.
func (r *rotationView) planFinished(b *planBuilder, why string) {
	for _, h := range r.members() {
		file := h.CAs[0]
		trustsOthers := slices.ContainsFunc(file.Certs, func(c *x509.Certificate) bool { return !r.old.Has(c) })
		if trustsOthers || !r.old.In(file.Certs) {
			b.Block(code.CAMismatch, h.Name, fmt.Sprintf("by the PKI directory %s, but %s does not hold that CA alone", why, file.Path),
				"name the cluster's PKI directory; if this is it, leave only that CA in the file, and restart the member")
		}
	}
	if !b.Blocked() {
		b.Warn(code.RotatedRecently, "", why, "to replace the CA once more, set Again")
	}
}

// finishedAlready says why the PKI directory calls for no rotation, or returns "".
func (r *rotation) finishedAlready(now time.Time) string {
	last, ca := r.pkiDir.Rotation, r.pkiDir.CA
	if last == nil || last.Phase != pki.Done || ca == nil || pki.KeyID(ca.Cert()) != last.NewKey {
		return ""
	}
	same := r.next != nil && pki.SameKey(r.next.Cert(), ca.Cert())
	if same || r.next == nil && !r.opts.Again && now.Sub(last.Updated) < 24*time.Hour {
		return fmt.Sprintf("the rotation to the CA %s was finished on %s", pki.Describe(ca.Cert()), last.Updated.Format("2006-01-02 15:04 MST"))
	}
	return ""
}

// plan plans [PlanRotateCA].
func (r *rotationView) plan() *planBuilder {
	b := r.newPlanBuilder(jobRotate)
	r.judgeOldCA(b)
	if b.Blocked() {
		return b
	}
	if why := r.finishedAlready(r.now); why != "" {
		r.planFinished(b, why)
		return b
	}
	if !r.outage && r.pkiDir.CA != nil {
		b.refuse(r.trial.Blockers...)
	}
	refuseUnsuitableCerts(b, r.trial)
	r.refuseNewCA(b)
	r.refuseConstrainedCA(b)
	r.refuseOutage(b)
	r.refuseClocks(b)
	r.refuseStaleCertificates(b)
	down := r.refuseMembers(b)
	r.carryNeighbours(b)
	r.judgeCAUsers(b)
	if b.Blocked() {
		return b
	}
	r.planRepairs(b, triage{down: down})
	r.planLeftovers(b, r.state.Hosts)
	r.warnOfSideEffects(b)
	r.planPhases(b)
	return b
}

// carryNeighbours makes the rotation include the clusters that read the same
// certificates or CA file. They must pass the checks that its own cluster passes.
func (r *rotationView) carryNeighbours(b *planBuilder) {
	const shared = "the certificates"
	r.refuseUnitless(b, r.certificateSharers, shared)
	for _, other := range r.sharers {
		its := other.newPlanBuilder(b.Job)
		theirs := &rotationView{view: other, rotation: r.forNeighbour()}
		r.refuseOtherConstraints(its, other)
		theirs.refuseStaleCertificates(its)
		other.planRepairs(its, triage{down: theirs.refuseMembers(its)})
		other.planLeftovers(its, other.state.Hosts)
		for _, h := range other.reachable() {
			its.needs(other.restartNeeds(h)...)
		}
		r.carry(b, other, its, shared)
		b.ops = append(b.ops, other.labelOps(its.ops)...)
	}
}

// forNeighbour returns the rotation, as it stands, for the members of another cluster.
// The caller's hook cannot tell two members of a host apart, so it is not used for them.
func (r *rotation) forNeighbour() *rotation {
	other := *r
	other.opts.RestartMember = nil
	return &other
}

// byHook reports whether it is for the caller to restart a member.
func (r *rotation) byHook(h *Host) bool {
	return h.observed.ReadOnlyReason != "" || h.inPod() && r.opts.RestartMember != nil
}

// members returns what the etcd hosts held.
func (r *rotation) members() []*certs.Host {
	return filter(r.held.Hosts, func(h *certs.Host) bool { return h.Member })
}

// heldOn returns what a host held.
func (r *rotation) heldOn(host string) *certs.Host {
	return first(r.held.Hosts, func(h *certs.Host) bool { return h.Name == host })
}

// isMemberCert reports whether a member presents the certificate.
func isMemberCert(p certs.HeldPair) bool {
	return slices.Contains(p.Uses, certs.Server) || slices.Contains(p.Uses, certs.Peer)
}

// outageReason says why the run must go straight to the last phase, or returns "".
func (r *rotationView) outageReason() (why string) {
	last := r.pkiDir.Rotation
	_, oldEnd := r.old.Dates()
	broken := first(r.members(), func(h *certs.Host) bool {
		return slices.ContainsFunc(h.Pairs, func(p certs.HeldPair) bool {
			_, end := pki.Dates(pki.Path(p.Cert.Certs, r.old.Chain))
			return isMemberCert(p) && (!p.Matches || r.now.After(end))
		})
	})
	_, canIssue := r.issuerFor(r.old, r.now)
	switch {
	case r.pkiDir.Rotating() && last.Outage:
		why = "an earlier run began so"
	case r.opts.AllAtOnce:
		why = "that was asked for"
	case r.pkiDir.Rotating() && last.Phase != pki.Trust:
	case r.now.After(oldEnd):
		why = "the old CA has expired, so no member accepts another"
	case broken != nil && !canIssue:
		why = fmt.Sprintf("the certificate of %s no longer works, and there is no key for the old CA with which to repair it", broken.Name)
	}

	return why
}

// issuerFor returns a spec that issues under one of the two CAs, if any can.
func (r *rotation) issuerFor(ca *pki.CA, now time.Time) (certs.Spec, bool) {
	spec := r.issuing
	spec.PKI, spec.CACert = "", pki.EncodeCerts(ca.Chain...)
	servesNext := r.next != nil && r.next.Key == nil
	switch _, end := ca.Dates(); {
	case now.After(end):
		return spec, false
	case ca.Key != nil:
		spec.Signer, spec.Issue = ca.Key, nil
	case !pki.Matches(ca.Cert(), spec.Signer):
		return spec, spec.Issue != nil && servesNext == (ca == r.next)
	}
	return spec, true
}

// The actions of a rotation.
const (
	beginRotation  = "begin the rotation"
	restartClients = "restart etcd's clients"
	finishRotation = "make the new CA the PKI directory's own"
)

// planPhases adds the rotation's work and its steps, as far as this run can come.
func (r *rotationView) planPhases(b *planBuilder) {
	from, proven := pki.Trust, false
	if r.pkiDir.Rotating() {
		from, proven = r.pkiDir.Rotation.Phase, r.pkiDir.Rotation.Proven
	}
	if r.outage && from != pki.Retire {
		from, proven = pki.Retire, false
	}
	var steps []keelson.Step
	if !r.pkiDir.Rotating() {
		steps = append(steps, r.beginStep())
	}
	absent := filter(r.held.Hosts, func(h *certs.Host) bool { return h.Err != nil })
	for _, h := range absent {
		remedy := "the rotation cannot pass phase " + string(from) + " without it; bring it back, or take it out of the inventory"
		if proven {
			b.Block(code.OfHostError(h.Err), h.Name, h.Err.Error(), remedy)
		} else {
			b.Skip(code.OfHostError(h.Err), h.Name, h.Err, remedy)
		}
	}
	if b.Blocked() {
		return
	}
	// ifStoppable returns a remedy that needs a stop after the swap, if one is still to be had.
	ifStoppable := func(remedy string) string {
		if from == pki.Retire || r.stopsAfter(pki.Swap) {
			return ""
		}
		return remedy
	}

	for _, phase := range phases()[slices.Index(phases(), from):] {
		due := r.clients
		if phase == from && proven {
			due = r.waiting(r.clients)
		} else {
			steps = slices.Concat(steps, r.phaseSteps(phase), r.neighbourSteps(phase), r.anchorSteps(phase))
		}
		if len(absent) > 0 {
			break
		}
		restarted, due := r.splitClients(due)
		for _, host := range restarted.hosts() {
			steps = append(steps, keelson.Step{ID: kindOf(phase, "clients"), Host: host, Action: restartClients, Reason: restarted.programs(host) + " must load what phase " + string(phase) + " wrote"})
		}
		if phase == pki.Retire {
			steps = append(steps, r.caKeySteps(b)...)
			steps = append(steps, keelson.Step{ID: "finish", Action: finishRotation, Reason: "no host trusts the old one any more",
				Details: []string{"the old CA stays in " + r.pkiDir.Path(pki.OldName(r.old)+".pem")}})
			if dropped := r.dropped(); len(dropped) > 0 {
				b.Warn(code.ExtraCA, "", "hosts also trust "+pki.Describe(dropped[0])+", and will trust the new CA alone", ifStoppable("stop after the swap if a client still needs that CA"))
			}
			break
		}
		if r.stopsAfter(phase) {
			break
		}
		if len(due) == 0 {
			continue
		}
		if phase == from && proven {
			b.Blockers = append(b.Blockers, due.notes(phase)...)
		} else {
			b.Warn(code.ClientsMustRestart, "", fmt.Sprintf("the run will stop after phase %s, for etcd's clients on %s to be restarted", phase, strings.Join(due.hosts(), ", ")),
				"for it to go on by itself, set RestartClients")
		}
		break
	}
	if len(steps) == 0 {
		if r.stopsAfter(from) {
			b.Warn(code.RotationPaused, "", fmt.Sprintf("the rotation has come through phase %s", from), "run it without StopAfter to go on")
		}
		return
	}
	b.Warn(code.CertsOutsideLayout, "", "certificates from the old CA that the layout does not name, such as those on other machines, stop working in phase retire",
		ifStoppable("stop after the swap to replace them"))
	r.declareNeeds(b)
	b.add(r.work, steps...)
}

// kindOf returns the kind of one of a phase's steps, such as "trust-write".
func kindOf(phase pki.Phase, part string) string { return string(phase) + "-" + part }

// warnOfSideEffects names what a rotation does besides replacing the CA.
func (r *rotationView) warnOfSideEffects(b *planBuilder) {
	var fresh, keepers []string
	for _, h := range r.held.Hosts {
		if h.Err != nil {
			continue
		}
		if slices.ContainsFunc(h.Pairs, func(p certs.HeldPair) bool { return slices.Contains(p.Uses, certs.Client) && !p.Cert.Exists }) {
			fresh = append(fresh, h.Name)
		}
		if slices.ContainsFunc(r.spec.Certs.Layout.For(h.Name).CAPairs, func(p certs.Pair) bool {
			return slices.Contains(h.Others, p.Key) || slices.Contains(h.Others, path.Dir(p.Key))
		}) {
			keepers = append(keepers, h.Name)
		}
	}
	if len(fresh) > 0 {
		b.Warn(code.ClientAccessGiven, "", "hosts that hold no client certificate get one, which can read and write everything unless etcd's authentication is on: "+strings.Join(fresh, ", "),
			"if they need none, narrow the client roles as for a sync")
	}
	advised := r.adviseOfCA(b)
	if !advised && len(keepers) > 0 && !r.replacesCAKeys() {
		b.Warn(code.InstallerCA, "", "what the installer keeps of the CA on "+strings.Join(keepers, ", ")+" stays with the old CA, so that installer can no longer issue etcd's certificates",
			"set ReplaceCAKeys, or from now on renew them and add nodes with a certificate sync")
	}
}

// stopsAfter reports whether the caller wants no phase after this one.
func (r *rotation) stopsAfter(phase pki.Phase) bool {
	return r.opts.StopAfter != "" && slices.Index(phases(), phase) >= slices.Index(phases(), pki.Phase(r.opts.StopAfter))
}

func (r *rotationView) beginStep() keelson.Step {
	next := fmt.Sprintf("%q, with a new %s key", r.template.Subject.CommonName, r.template.KeyType)
	end := r.template.NotAfter
	if r.next != nil {
		next = pki.Describe(r.next.Cert())
		_, end = r.next.Dates()
	}
	cost := "etcd serves throughout"
	if r.outage {
		cost = "etcd will pause: " + r.whyOutage
	} else if len(r.state.voters()) < 3 {
		cost = "etcd will pause at each restart, as it has fewer than three members"
	}
	return keelson.Step{ID: "begin", Action: beginRotation, Reason: "the CA " + pki.Describe(r.old.Cert()) + " is to be replaced",
		Details: []string{fmt.Sprintf("the new CA: %s, valid until %s", next, end.Format(time.DateOnly)), cost}}
}

func (r *rotationView) phaseSteps(phase pki.Phase) []keelson.Step {
	reached := len(filter(r.held.Hosts, func(h *certs.Host) bool { return h.Err == nil }))
	write := keelson.Step{ID: kindOf(phase, "write"), Action: "phase " + string(phase) + ": " + map[pki.Phase]string{
		pki.Trust:  "add the new CA to each host's CA file",
		pki.Swap:   "give each host new certificates from the new CA",
		pki.Retire: "leave only the new CA in each host's CA file",
	}[phase], Reason: map[pki.Phase]string{
		pki.Trust:  "every host must trust the new CA before any presents a certificate from it",
		pki.Swap:   "keys change; subjects and SANs stay",
		pki.Retire: "no certificate from the old CA is in use any more",
	}[phase], Details: []string{fmt.Sprintf("hosts: %d", reached)}}
	prove := keelson.Step{ID: kindOf(phase, "prove"), Action: proveAction(phase), Reason: "files on disk do not show what etcd has loaded"}
	const reload = "it reads its CA file only when it starts"
	switch {
	case r.outage:
		write.Action, write.Reason = "give each host the new CA and new certificates", r.whyOutage
		return []keelson.Step{write, {ID: kindOf(phase, "restart"), Action: "restart all members together", Reason: "each reads its CA file only when it starts", Pause: true}, prove}
	case phase == pki.Swap:
		return []keelson.Step{write, prove}
	}
	return []keelson.Step{write, {ID: kindOf(phase, "restart"), Action: "restart etcd on " + strings.Join(hostNames(r.state.Hosts), ", "), Reason: reload,
		Details: []string{"one at a time, the leader last"}, Pause: len(r.state.voters()) < 3}, prove}
}

// neighbourSteps returns the steps that make the carried clusters load the CA file.
func (r *rotationView) neighbourSteps(phase pki.Phase) []keelson.Step {
	if phase == pki.Swap {
		return nil
	}
	var steps []keelson.Step
	for _, c := range r.sharers {
		steps = append(steps, keelson.Step{
			ID:     kindOf(phase, "restart-"+c.spec.unitName()),
			Action: c.labelAction("restart etcd on " + strings.Join(hostNames(c.state.Hosts), ", ")),
			Reason: "it reads the same CA file, only when it starts",
			Pause:  r.outage || len(c.state.voters()) < 3,
		})
	}
	return steps
}

// anchorSteps describes [rotationExecutor.updateAnchors].
func (r *rotationView) anchorSteps(phase pki.Phase) []keelson.Step {
	if len(r.anchors) == 0 || phase == pki.Swap {
		return nil
	}
	step := keelson.Step{ID: kindOf(phase, "trust-store"), Action: updateTrustStore, Reason: "it holds etcd's CA too"}
	for _, store := range trustStores() {
		n := len(filter(r.anchors, func(an anchor) bool { return an.anchor == store.anchor }))
		if n > 0 {
			step.Details = append(step.Details, fmt.Sprintf("%s on %s, then %s", store.anchor, countOf(int64(n), "host"), strings.Join(store.update, " ")))
		}
	}
	return []keelson.Step{step}
}

func proveAction(phase pki.Phase) string { return "prove phase " + string(phase) + " with handshakes" }

// dropped returns the CAs other than the two that some host trusts.
func (r *rotationView) dropped() []*x509.Certificate {
	var others []*x509.Certificate
	for _, h := range r.held.Hosts {
		for _, f := range h.CAs {
			others = pki.Distinct(append(others, filter(f.Certs, func(c *x509.Certificate) bool {
				return !r.old.Has(c) && (r.next == nil || !r.next.Has(c))
			})...))
		}
	}
	return others
}

// usualClients returns the programs that are taken to call etcd. A network plugin
// counts only if it has been given a certificate, as most keep their data elsewhere.
func (r *rotation) usualClients() []string {
	programs := []string{"kube-apiserver", "openshift"}
	if slices.ContainsFunc(r.held.Hosts, func(h *certs.Host) bool {
		return len(filter(h.Pairs, func(p certs.HeldPair) bool { return slices.Contains(p.Uses, certs.Client) })) > 1
	}) {
		programs = append(programs, "calico-node", "cilium-agent")
	}
	return programs
}
