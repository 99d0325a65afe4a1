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
	"github.com/keelson/keelson/internal/pki"
)

// The actions of a rotation.
const (
	beginRotation  = "begin the rotation"
	restartClients = "restart etcd's clients"
	finishRotation = "make the new CA the PKI folder's own"
)

// describe adds the rotation's work and its steps, as far as this run can come.
func (r *rotation) describe(a *agenda, whyOutage string, clients clientsByHost) {
	from, proven := pki.Trust, false
	if r.folder.Rotating() {
		from, proven = r.folder.Rotation.Phase, r.folder.Rotation.Proven
	}
	if r.outage && from != pki.Retire {
		from, proven = pki.Retire, false
	}
	var steps []keelson.Step
	if !r.folder.Rotating() {
		steps = append(steps, r.beginStep(whyOutage))
	}
	var absent []keelson.Note
	for _, h := range r.held.Hosts {
		if h.Err != nil {
			absent = append(absent, keelson.Note{Host: h.Name, Text: h.Err.Error(),
				Remedy: "the rotation cannot pass phase " + string(from) + " without it; bring it back, or take it out of the inventory"})
		}
	}
	if proven && len(absent) > 0 {
		a.Blockers = append(a.Blockers, absent...)
		return
	}
	a.Skipped = absent
	// ifStoppable returns a remedy that needs a stop after the swap, if one is still to be had.
	ifStoppable := func(remedy string) string {
		if from == pki.Retire || r.stopsAfter(pki.Swap) {
			return ""
		}
		return remedy
	}

	for _, phase := range phases()[slices.Index(phases(), from):] {
		due := clients
		if phase == from && proven {
			due = r.waiting(clients)
		} else {
			steps = slices.Concat(steps, r.phaseSteps(phase, whyOutage), r.neighbourSteps(phase), r.anchorSteps(phase))
		}
		if len(absent) > 0 {
			break
		}
		if r.opts.RestartClients != nil {
			for _, host := range due.hosts() {
				steps = append(steps, keelson.Step{Host: host, Action: restartClients, Reason: due.programs(host) + " must load what phase " + string(phase) + " wrote"})
			}
		}
		if phase == pki.Retire {
			steps = append(steps, keelson.Step{Action: finishRotation, Reason: "no host trusts the old one any more",
				Details: []string{"the old CA stays in " + r.folder.Path(pki.OldName(r.old)+".pem")}})
			if dropped := r.dropped(); len(dropped) > 0 {
				a.warn("", "hosts also trust "+pki.Describe(dropped[0])+", and will trust the new CA alone", ifStoppable("stop after the swap if a client still needs that CA"))
			}
			break
		}
		if r.stopsAfter(phase) {
			break
		}
		if len(due) == 0 || r.opts.RestartClients != nil {
			continue
		}
		if phase == from && proven {
			a.Blockers = append(a.Blockers, due.notes(phase)...)
		} else {
			a.warn("", fmt.Sprintf("the run will stop after phase %s, for etcd's clients on %s to be restarted", phase, strings.Join(due.hosts(), ", ")),
				"to go on by itself, it needs a hook or a command that restarts them")
		}
		break
	}
	if len(steps) == 0 {
		if r.stopsAfter(from) {
			a.warn("", fmt.Sprintf("the rotation has come through phase %s", from), "run it with no stop to go on")
		}
		return
	}
	a.warn("", "pairs from the old CA that the layout does not name, such as those on other machines, stop working in phase retire",
		ifStoppable("stop after the swap to replace them"))
	r.declareNeeds(a)
	a.add(r.apply, steps...)
}

// warnOfSideEffects names what a rotation does besides replacing the CA.
func (r *rotation) warnOfSideEffects(a *agenda) {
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
		a.warn("", "hosts that hold no client pair get one, which can read and write everything unless etcd's authentication is on: "+strings.Join(fresh, ", "),
			"if they need none, narrow the client roles as for a sync")
	}
	if advised := r.adviseOfCA(a); !advised && len(keepers) > 0 {
		a.warn("", "what the installer keeps of the CA on "+strings.Join(keepers, ", ")+" stays with the old CA, so that installer can no longer issue etcd's certificates",
			`renew them and add nodes with "certs sync" from now on`)
	}
}

// stopsAfter reports whether the caller wants no phase after this one.
func (r *rotation) stopsAfter(phase pki.Phase) bool {
	return r.opts.StopAfter != "" && slices.Index(phases(), phase) >= slices.Index(phases(), pki.Phase(r.opts.StopAfter))
}

func (r *rotation) beginStep(whyOutage string) keelson.Step {
	next := fmt.Sprintf("%q, with a new %s key", r.template.Subject.CommonName, r.template.KeyType)
	end := r.template.NotAfter
	if r.next != nil {
		next = pki.Describe(r.next.Cert())
		_, end = r.next.Dates()
	}
	cost := "etcd serves throughout"
	if whyOutage != "" {
		cost = "etcd will pause: " + whyOutage
	} else if len(r.state.voters()) < 3 {
		cost = "etcd will pause at each restart, as it has fewer than three members"
	}
	return keelson.Step{Action: beginRotation, Reason: "the CA " + pki.Describe(r.old.Cert()) + " is to be replaced",
		Details: []string{fmt.Sprintf("the new CA: %s, valid until %s", next, end.Format(time.DateOnly)), cost}}
}

func (r *rotation) phaseSteps(phase pki.Phase, whyOutage string) []keelson.Step {
	reached := len(filter(r.held.Hosts, func(h *certs.Host) bool { return h.Err == nil }))
	write := keelson.Step{Action: "phase " + string(phase) + ": " + map[pki.Phase]string{
		pki.Trust:  "add the new CA to each host's CA file",
		pki.Swap:   "give each host new pairs from the new CA",
		pki.Retire: "leave only the new CA in each host's CA file",
	}[phase], Reason: map[pki.Phase]string{
		pki.Trust:  "all must trust it before any shows it",
		pki.Swap:   "keys change; subjects and SANs stay",
		pki.Retire: "nothing rests on the old one any more",
	}[phase], Details: []string{fmt.Sprintf("hosts: %d", reached)}}
	prove := keelson.Step{Action: proveAction(phase), Reason: "files on disk do not show what etcd has loaded"}
	const reload = "it reads its CA file only when it starts"
	switch {
	case r.outage:
		write.Action, write.Reason = "give each host the new CA and new pairs", whyOutage
		return []keelson.Step{write, {Action: "restart all members together", Reason: "each reads its CA file only when it starts", Pause: true}, prove}
	case phase == pki.Swap:
		return []keelson.Step{write, prove}
	}
	return []keelson.Step{write, {Action: "restart etcd on " + strings.Join(hostNames(r.state.Hosts), ", "), Reason: reload,
		Details: []string{"one at a time, the leader last"}, Pause: len(r.state.voters()) < 3}, prove}
}

func proveAction(phase pki.Phase) string { return "prove phase " + string(phase) + " with handshakes" }

// dropped returns the CAs other than the two that some host trusts.
func (r *rotation) dropped() []*x509.Certificate {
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
