package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// A Phase is one of the three stages in which a CA is replaced.
type Phase string

// The phases, in order.
const (
	// PhaseTrust makes every host trust both CAs.
	PhaseTrust Phase = "trust"
	// PhaseSwap gives every host new certificates from the new CA.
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
	// plugin has a copy of a client certificate, "calico-node" and "cilium-agent".
	Clients []string
	// RestartClients restarts them on a host. It is called for one host at a
	// time, and only where one was found running. Without it, API servers that
	// are static pods are restarted, and the run stops for any other client.
	RestartClients func(ctx context.Context, host string) error
	// RestartMember restarts an etcd that is not a plain service. Without it, static
	// pods are restarted through the kubelet, and containers are refused.
	RestartMember func(ctx context.Context, host string) error
	// ReplaceCAKeys gives the new CA's key to each host on which the installer keeps
	// the old one's, at the layout's CAPairs, so that it can go on signing. If the
	// control node does not have the new key, the old is deleted. With a layout
	// that has SignsOnHosts, as kubeadm's does, this is always done.
	ReplaceCAKeys bool

	// AllAtOnce writes the new certificates everywhere and then restarts all
	// members together, which is a pause. That is done unasked when the old CA has
	// expired, or when its key is lost and a member's certificate no longer works.
	AllAtOnce bool
	// Again allows a rotation within a day of the last one's end.
	Again bool
}

// PlanRotateCA plans to replace the cluster's CA while etcd serves: every host
// trusts both CAs, then gets new certificates, then trusts the new CA alone. Members
// restart one at a time in the first and the last phase, and handshakes prove
// each phase before the next begins. No phase after the first begins while a host
// is unreachable, or a client has not restarted since the one before.
//
// The phase is kept in the PKI directory, so that the next run finishes an interrupted one
// and a certificate sync in between does no harm. At the end ca.pem and
// ca-key.pem are the new CA, and the old certificate and key lie beside them. The old CA may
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
	_, err = os.Stat(r.pkiDir.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		// A rotation would take the key for lost, and keep the only new one in the wrong place.
		early := job.NewBuilder(jobRotate)
		early.Block(code.PKIDirectoryMissing, "", "the PKI directory "+r.pkiDir.Dir+" does not exist", "check the path; if the directory is lost, create an empty one")
		return early.Build(nil, func(context.Context, *job.Run) error { return nil }), nil
	}
	spec.Certs = r.issuing
	if !r.pkiDir.Rotating() {
		spec.Certs = r.specForOldCA()
	}
	spec.Certs.Layout = givenLayout
	in, err := open(ctx, tr, spec)
	if err != nil {
		return nil, err
	}
	defer in.close()
	r.issuing.Layout, r.issuing.Flags = in.spec.Certs.Layout, in.spec.Certs.Flags
	v := &rotationView{view: in.view, rotation: r}
	if err := in.readRotation(ctx, v); err != nil {
		return nil, err
	}
	return in.assemble(ctx, v.plan())
}

// A rotation is what is known of the replacement of a CA.
type rotation struct {
	opts RotateOptions
	// issuing is the caller's spec for certificates. That of the cluster leaves
	// out what serves the new CA until the rotation has begun.
	issuing certs.Spec
	pkiDir  *pki.Directory

	// next is nil until the CA that template describes has been made.
	old, next *pki.CA
	template  pki.CATemplate
	// outage reports that the run goes straight to the last phase.
	outage    bool
	whyOutage string
	// held is what the hosts held when they were last read.
	held *certs.State
	// retired holds the CAs of earlier rotations.
	retired []*pki.CA
	anchors []anchor
	caKeys  []heldCAKey
}

// newRotation checks what the caller brought, and reads the PKI directory.
func newRotation(spec Spec, opts RotateOptions) (*rotation, error) {
	r := &rotation{opts: opts, issuing: spec.Certs}
	// The directory says which CAs there are, and the phase what is reissued.
	r.issuing.CACert, r.issuing.Renew, r.issuing.Rekey = nil, false, false
	external := r.issuing.Signer != nil || r.issuing.Issue != nil || r.issuing.Supply != nil
	switch {
	case spec.Limit != nil:
		return nil, errors.New("a rotation takes no limit: a host that it left out would be cut off from etcd")
	case r.issuing.PKI == "":
		return nil, errors.New("no PKI directory is named; a rotation keeps its phase and its CAs there")
	case opts.StopAfter != "" && !slices.Contains(phases(), pki.Phase(opts.StopAfter)):
		return nil, fmt.Errorf("unknown phase %q; use %s, %s or %s", opts.StopAfter, PhaseTrust, PhaseSwap, PhaseRetire)
	case opts.NewCert == nil && opts.NewKey != nil:
		return nil, errors.New("the new CA's key is given without its certificate")
	}
	var err error
	r.pkiDir, err = pki.Open(r.issuing.PKI, string(r.issuing.Passphrase), cmp.Or(r.issuing.Timeout, 30*time.Second))
	if err != nil {
		return nil, err
	}
	if opts.NewCert != nil {
		r.next, err = pki.ParseCA(opts.NewCert, opts.NewKey, string(r.issuing.Passphrase))
		if err != nil {
			return nil, fmt.Errorf("the new CA: %w", err)
		}
	}
	if r.pkiDir.Rotating() {
		if r.next != nil && !pki.SameKey(r.next.Cert(), r.pkiDir.Next.Cert()) {
			return nil, fmt.Errorf("a rotation to the CA %s is under way; finish it before one to another", pki.Describe(r.pkiDir.Next.Cert()))
		}
		r.next = r.pkiDir.Next
	} else {
		r.next, err = r.pkiDir.Successor(r.next)
	}
	if err != nil {
		return nil, err
	}
	switch {
	case r.next == nil && external:
		return nil, errors.New("with a signer, an issuer or ready-made certificates, give the certificate of the new CA that they serve")
	case r.next == nil:
		r.template, err = pki.NewCATemplate(r.issuing.CFSSL.CACSR, string(r.issuing.KeyType), r.issuing.Validity, time.Now())
	case r.next.KeyErr != nil:
		err = r.next.KeyErr
	case r.next.Key == nil && r.issuing.Issue == nil && r.issuing.Supply == nil && !pki.Matches(r.next.Cert(), r.issuing.Signer):
		err = fmt.Errorf("nothing can issue under the new CA %s; give its key, a signer, an issuer or ready-made certificates", pki.Describe(r.next.Cert()))
	}
	return r, err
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

// readRotation completes the view of a rotation.
func (in *inspector) readRotation(ctx context.Context, r *rotationView) (err error) {
	r.held, err = certs.Inspect(ctx, in.tr, in.spec.Certs)
	if err != nil {
		return err
	}
	r.old = r.findOldCA()
	draft := in.newPlanBuilder("")
	r.judgeOldCA(draft)
	if draft.Blocked() || r.finishedAlready(in.now) != "" {
		return nil
	}
	r.trial, err = certs.PlanSync(ctx, in.tr, in.spec.Certs)
	if err != nil {
		return err
	}
	if r.next == nil && r.template.Subject.String() == r.old.Cert().Subject.String() {
		// openssl, given two CAs of one name, may try only the first.
		r.template.Subject.CommonName += in.now.UTC().Format("-20060102-150405")
	}
	r.whyOutage = r.outageReason()
	r.outage = r.whyOutage != ""
	if r.opts.Clients == nil {
		r.opts.Clients = r.usualClients()
	}
	others, err := in.openNeighbours(ctx, in.certificateSharers)
	if err != nil {
		return err
	}
	for _, each := range append([]*inspector{in}, others...) {
		if !r.outage {
			each.settle(ctx)
			each.probeAPIServers(ctx)
		}
		if v := each.classified(); each != in {
			r.sharers = append(r.sharers, v)
		}
	}
	in.findCAUsers(ctx, r)
	r.clients = r.findClients(ctx, in.tr)
	return nil
}

// findCAUsers looks on every host for trust anchors, keys and backup jobs that depend on the CA.
func (in *inspector) findCAUsers(ctx context.Context, r *rotationView) {
	// Hosts that are directories have nothing to do with this machine's /etc.
	if in.spec.Processes || !path.IsAbs(in.spec.Certs.Layout.MemberCA) {
		return
	}
	r.retired = r.pkiDir.Retired()
	r.users = make([]caUsers, len(r.held.Hosts))
	_ = job.Each(len(r.users), r.issuing.Parallel, func(i int) error {
		h, found := r.held.Hosts[i], &r.users[i]
		if h.Err != nil {
			return nil //nolint:nilerr // The plan reports the host's error.
		}
		found.host = h.Name
		listed, _ := in.spec.Inventory.Host(h.Name)
		h.Err = hostread.Inquire(ctx, in.tr, h.Name, func(s *hostread.Inquiry) {
			found.stores, found.others = r.findAnchors(s)
			found.caKeys = r.findCAKeys(s, h.Name)
			if listed.Has(inventory.Etcd, inventory.ControlPlane) {
				found.stale = r.oldCertificatesOfJobs(s, h)
			}
		})
		return nil
	})
	for _, found := range r.users {
		r.caKeys = append(r.caKeys, found.caKeys...)
		for _, store := range found.stores {
			r.anchors = append(r.anchors, anchor{store, found.host})
		}
	}
}
