package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// A Phase is one of the three stages in which a CA is replaced.
type Phase string

// The phases, in order.
const (
	// PhaseTrust makes every host trust both CAs.
	PhaseTrust Phase = "trust"
	// PhaseSwap gives every host new pairs from the new CA.
	PhaseSwap Phase = "swap"
	// PhaseRetire makes every host trust the new CA alone.
	PhaseRetire Phase = "retire"
)

func phases() []pki.Phase { return []pki.Phase{pki.Trust, pki.Swap, pki.Retire} }

// RotateOptions say how [PlanRotateCA] goes about it. The zero value makes a new
// CA, and stops when a client of etcd has to be restarted.
type RotateOptions struct {
	// NewCert and NewKey are the new CA, with its chain, in PEM. With no NewKey,
	// the Signer, Issue or Supply of [Spec.Certs] serves the new CA.
	NewCert, NewKey []byte
	// StopAfter ends the run after that phase. The next run goes on from there.
	StopAfter Phase

	// Clients names the programs that call etcd and must be restarted after each
	// phase. If nil, they are "kube-apiserver" and "openshift", and where a network
	// plugin has a copy of a client pair, "calico-node" and "cilium-agent".
	Clients []string
	// RestartClients restarts them on a host. It is called for one host at a
	// time, and only where one was found running.
	RestartClients func(ctx context.Context, host string) error
	// RestartMember restarts an etcd that is not a plain service, such as a static
	// pod. Without it, such a cluster is refused.
	RestartMember func(ctx context.Context, host string) error

	// AllAtOnce writes the new certificates everywhere and then restarts all
	// members together, which is a pause. That is done unasked when the old CA has
	// expired, or when its key is lost and a member's certificate no longer works.
	AllAtOnce bool
	// Again allows a rotation within a day of the last one's end.
	Again bool
}

// PlanRotateCA plans to replace the cluster's CA while etcd serves: every host
// trusts both CAs, then gets new pairs, then trusts the new CA alone. Members
// restart one at a time in the first and the last phase, and handshakes prove
// each phase before the next begins. No phase after the first begins while a host
// is unreachable, or a client has not restarted since the one before.
//
// The phase is kept in the PKI folder, so that the next run finishes a cut one
// and a certificate sync in between does no harm. At the end ca.pem and
// ca-key.pem are the new CA, and the old pair lies beside them. The old CA may
// have expired, and its key may be lost. The PKI directory must exist, if
// only empty. Other clusters on the hosts that use the same certificates are carried
// along, and so is the CA's anchor in the system trust store.
func PlanRotateCA(ctx context.Context, tr transport.Transport, spec Spec, opts RotateOptions) (*keelson.Plan, error) {
	givenLayout := spec.Certs.Layout
	spec, err := spec.complete()
	if err != nil {
		return nil, err
	}
	r, err := newRotation(spec, opts)
	if err != nil {
		return nil, err
	}
	a := newAgenda("certs rotate-ca")
	if r.refuseMissingPKI(a) {
		return a.Build(nil, func(context.Context, *job.Run) error { return nil }), nil
	}
	if why := r.finishedAlready(); why != "" {
		a.warn("", why, "to replace the CA once more, use the option to rotate again")
		return job.Plan(a.Plan, nil, func(context.Context, *job.Run) error { return nil }), nil
	}
	if spec.Certs = r.issuing; !r.folder.Rotating() {
		spec.Certs = r.specForOldCA()
	}
	spec.Certs.Layout = givenLayout
	if r.cluster, err = open(ctx, tr, spec); err != nil {
		return nil, err
	}
	defer r.api.close()
	r.issuing.Layout, r.issuing.Flags = r.spec.Certs.Layout, r.spec.Certs.Flags
	if err := r.decide(ctx, a); err != nil {
		return nil, err
	}
	return r.plan(ctx, a)
}

// A rotation is one run of the replacement of a CA.
type rotation struct {
	*cluster
	opts RotateOptions
	// issuing is the caller's spec for certificates. That of the cluster leaves
	// out what serves the new CA until the rotation has begun.
	issuing certs.Spec
	folder  *pki.Directory

	// next is nil until the CA that template describes has been made.
	old, next *pki.CA
	template  pki.CATemplate
	// outage reports that the run goes straight to the last phase.
	outage bool
	// held is what the hosts held when they were last read.
	held *certs.State
	// retired holds the CAs of earlier rotations.
	retired []*pki.CA
	anchors []anchor
}

// newRotation checks what the caller brought, and reads the PKI folder.
func newRotation(spec Spec, opts RotateOptions) (*rotation, error) {
	r := &rotation{opts: opts, issuing: spec.Certs}
	// The folder says which CAs there are, and the phase what is reissued.
	r.issuing.CACert, r.issuing.Renew, r.issuing.Rekey = nil, false, false
	external := r.issuing.Signer != nil || r.issuing.Issue != nil || r.issuing.Supply != nil
	switch {
	case spec.Limit != nil:
		return nil, errors.New("a rotation takes no limit: a host that it left out would be cut off from etcd")
	case r.issuing.PKI == "":
		return nil, errors.New("no PKI folder is named; a rotation keeps its phase and its CAs there")
	case opts.StopAfter != "" && !slices.Contains(phases(), pki.Phase(opts.StopAfter)):
		return nil, fmt.Errorf("unknown phase %q; use %s, %s or %s", opts.StopAfter, PhaseTrust, PhaseSwap, PhaseRetire)
	case opts.NewCert == nil && opts.NewKey != nil:
		return nil, errors.New("the new CA's key is given without its certificate")
	}
	var err error
	if r.folder, err = pki.Open(r.issuing.PKI, string(r.issuing.Passphrase), cmp.Or(r.issuing.Timeout, 30*time.Second)); err != nil {
		return nil, err
	}
	if opts.NewCert != nil {
		if r.next, err = pki.ParseCA(opts.NewCert, opts.NewKey, string(r.issuing.Passphrase)); err != nil {
			return nil, fmt.Errorf("the new CA: %w", err)
		}
	}
	if r.folder.Rotating() {
		if r.next != nil && !pki.SameKey(r.next.Cert(), r.folder.Next.Cert()) {
			return nil, fmt.Errorf("a rotation to the CA %s is under way; finish it before one to another", pki.Describe(r.folder.Next.Cert()))
		}
		r.next = r.folder.Next
	} else if r.next, err = r.folder.Successor(r.next); err != nil {
		return nil, err
	}
	switch {
	case r.next == nil && external:
		return nil, errors.New("with a signer, an issuer or ready-made pairs, give the certificate of the new CA that they serve")
	case r.next == nil:
		r.template, err = pki.NewCATemplate(r.issuing.CFSSL.CACSR, string(r.issuing.KeyType), r.issuing.Validity, time.Now())
	case r.next.KeyErr != nil:
		err = r.next.KeyErr
	case r.next.Key == nil && r.issuing.Issue == nil && r.issuing.Supply == nil && !pki.Matches(r.next.Cert(), r.issuing.Signer):
		err = fmt.Errorf("nothing can issue under the new CA %s; give its key, a signer, an issuer or ready-made pairs", pki.Describe(r.next.Cert()))
	}
	return r, err
}

// finishedAlready says why there is nothing to do, or returns "".
func (r *rotation) finishedAlready() string {
	last, ca := r.folder.Rotation, r.folder.CA
	if last == nil || last.Phase != pki.Done || ca == nil || pki.KeyID(ca.Cert()) != last.NewKey {
		return ""
	}
	same := r.next != nil && pki.SameKey(r.next.Cert(), ca.Cert())
	if same || r.next == nil && !r.opts.Again && time.Since(last.Updated) < 24*time.Hour {
		return fmt.Sprintf("the rotation to the CA %s was finished on %s", pki.Describe(ca.Cert()), last.Updated.Format("2006-01-02 15:04 MST"))
	}
	return ""
}

// specForOldCA returns the caller's spec without what serves the new CA.
func (r *rotation) specForOldCA() certs.Spec {
	spec := r.issuing
	spec.Supply = nil
	if r.next != nil && pki.Matches(r.next.Cert(), spec.Signer) {
		spec.Signer = nil
	}
	if r.next != nil && r.next.Key == nil {
		spec.Issue = nil
	}
	return spec
}

// decide fills the agenda.
func (r *rotation) decide(ctx context.Context, a *agenda) (err error) {
	if r.held, err = certs.Inspect(ctx, r.tr, r.spec.Certs); err != nil {
		return err
	}
	if r.findOldCA(a); a.blocked() {
		return nil
	}
	// A sync's plan finds what is wrong with the spec and with the layout.
	trial, err := certs.PlanSync(ctx, r.tr, r.spec.Certs)
	if err != nil {
		return err
	}
	why := r.decideOutage()
	if !r.outage {
		r.settle(ctx)
		if r.folder.CA != nil {
			a.Blockers = append(a.Blockers, trial.Blockers...)
		}
	}
	refuseMisfits(a, trial)
	r.refuseNewCA(a)
	r.refuseConstrainedCA(a)
	r.refuseOutage(a, why)
	r.refuseClocks(a)
	r.refuseStaleCertificates(a)
	down := r.refuseMembers(a)
	if r.opts.Clients == nil {
		r.opts.Clients = r.usualClients()
	}
	if err := r.carryNeighbours(ctx, a); err != nil {
		return err
	}
	r.findCAUsers(ctx, a)
	clients := r.findClients(ctx)
	if a.blocked() {
		return nil
	}
	r.decideMending(a, triage{down: down})
	r.decideTidying(a, triage{members: r.state.Hosts})
	r.warnOfSideEffects(a)
	r.describe(a, why, clients)
	return nil
}

// members returns what the etcd hosts held.
func (r *rotation) members() []*certs.Host {
	return filter(r.held.Hosts, func(h *certs.Host) bool { return h.Member })
}

// decideOutage sets r.outage, and returns the reason for it.
func (r *rotation) decideOutage() (why string) {
	last := r.folder.Rotation
	_, oldEnd := r.old.Dates()
	broken := first(r.members(), func(h *certs.Host) bool {
		return slices.ContainsFunc(h.Pairs, func(p certs.HeldPair) bool {
			_, end := pki.Dates(pki.Path(p.Cert.Certs, r.old.Chain))
			return serves(p) && (!p.Matches || time.Now().After(end))
		})
	})
	_, canIssue := r.issuerFor(r.old)
	switch {
	case r.folder.Rotating() && last.Outage:
		why = "an earlier run began so"
	case r.opts.AllAtOnce:
		why = "that was asked for"
	case r.folder.Rotating() && last.Phase != pki.Trust:
	case time.Now().After(oldEnd):
		why = "the old CA has expired, so no member accepts another"
	case broken != nil && !canIssue:
		why = fmt.Sprintf("the certificate of %s no longer works, and there is no key for the old CA with which to mend it", broken.Name)
	}
	r.outage = why != ""
	return why
}

func serves(p certs.HeldPair) bool {
	return slices.Contains(p.Uses, certs.Server) || slices.Contains(p.Uses, certs.Peer)
}

// heldOn returns what a host held.
func (r *rotation) heldOn(host string) *certs.Host {
	return first(r.held.Hosts, func(h *certs.Host) bool { return h.Name == host })
}
