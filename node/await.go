package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/internal/service"
)

// obtain approves the kubelet's request of one kind, unless someone else does so
// first, and waits until the host holds the certificate.
func (r *repair) obtain(ctx context.Context, k kind) error {
	w := &watch{repair: r, kind: k, lastRead: time.Now()}
	err := w.follow(ctx)
	for _, line := range describeRefusals(w.refusals) {
		r.note(code.CSRRefused, line, "")
	}
	if w.uncollected && ctx.Err() == nil {
		r.note(code.CSRNotCollected, "CSR "+w.approved.Name+" was approved and issued, but the host does not hold its certificate",
			"unless the kubelet exited just then, treat the credential of "+w.approved.Requester+" as stolen")
	}
	if errors.Is(err, job.ErrTimeout) && errors.Is(err, errNoRequest) {
		if own := r.ownName(); k == client && own != r.Node {
			err = fmt.Errorf("%w; it must be for node %s, but the host calls itself %s: give the node's name if that is the right one", err, r.Node, own)
		}
		if said := lastError(ctx, r.tr, r.Host); said != "" {
			err = fmt.Errorf("%w; the kubelet last said: %s", err, said)
		}
	}
	return err
}

var errNoRequest = errors.New("the kubelet has made no request that can be approved")

// A watch follows one request from its creation to the host's disk.
type watch struct {
	*repair
	kind kind
	// approved is the request that we approved, or tried to.
	approved *request
	// uncollected reports that its certificate was issued, and is not on the host.
	uncollected bool
	// refusals are those that the plan has not reported already.
	refusals []Refusal
	// lastRead is when the host was last read.
	lastRead time.Time
}

// follow polls until the host holds the certificate. A signer answers in a moment,
// so after the first approval it polls as eagerly as at the start.
func (w *watch) follow(ctx context.Context) error {
	began := time.Now()
	var held bool
	err := job.Wait(ctx, w.spec.Timeout, func(ctx context.Context) error {
		err := w.poll(ctx)
		held = err == nil
		if w.approved != nil {
			return nil
		}
		return err
	})
	if held || err != nil {
		return err
	}
	return job.Wait(ctx, max(w.spec.Timeout-time.Since(began).Truncate(time.Second), time.Second), w.poll)
}

func (w *watch) poll(ctx context.Context) error {
	requests, err := w.csrs.of(ctx, w.Node)
	if err != nil {
		return err
	}
	requests = slices.DeleteFunc(slices.Clone(requests), func(r request) bool { return w.earlier[r.UID] || r.kind() != w.kind })
	var ours request
	if i := slices.IndexFunc(requests, func(r request) bool { return w.approved != nil && r.UID == w.approved.UID }); i >= 0 {
		ours = requests[i]
	}
	// Asking the API server is cheap and reading the host is not.
	recently := time.Since(w.lastRead) < 3*time.Second
	switch {
	case recently && len(requests) == 0:
		return errNoRequest
	case recently && ours.Approved && !ours.Issued:
		return ours.unsigned()
	}
	w.lastRead = time.Now()
	current, err := w.reread(ctx, w.tr, w.Layout.store(w.kind)...)
	if err != nil {
		return err
	}
	w.reportQueue(ctx, current)
	applicant := current.applicant(w.bootstrapper, w.spec.SANs[w.Name], requests)
	if w.bootstraps() {
		applicant.Bootstrapper = w.requester
		applicant.User = "" // Its kubeconfig is gone.
	}
	r, refusals := pick(requests, w.kind, applicant)
	w.refusals = slices.DeleteFunc(refusals, func(f Refusal) bool {
		return slices.ContainsFunc(w.assessment.refusals, func(known Refusal) bool { return known.CSR == f.CSR })
	})

	if w.renewed(current, w.kind) {
		w.started = current.Started
		w.uncollected = w.approved != nil && !pki.SamePublicKey(current.stored(w.kind).leaf().PublicKey, w.approved.key)
		return nil
	}
	w.uncollected = ours.Issued
	switch {
	case r == nil && len(w.refusals) > 0:
		return fmt.Errorf("%w: %s", errNoRequest, strings.Join(describeRefusals(w.refusals), "; "))
	case r == nil && slices.ContainsFunc(requests, func(r request) bool { return r.Denied }):
		return fmt.Errorf("%w: an earlier one was denied", errNoRequest)
	case r == nil:
		return fmt.Errorf("%w (%s)", errNoRequest, current.unitState())
	case r.Issued:
		return fmt.Errorf("CSR %s was issued, but the host does not hold its certificate", r.Name)
	case r.Approved:
		return r.unsigned()
	}
	// If another approver came first, this fails and the next poll sees why.
	w.approved = r
	if err := w.spec.Cluster.Approve(ctx, r.CSR); err != nil {
		return fmt.Errorf("approving CSR %s: %w", r.Name, err)
	}
	w.run.Info(w.Name, "approved CSR "+r.Name)
	return r.unsigned()
}

func (r *request) unsigned() error {
	return fmt.Errorf("CSR %s was approved, but no signer has issued it; %s", r.Name, remedySigner)
}

// renewed reports whether the host's store now holds a working certificate for
// this node that it did not hold when the plan was made.
func (r *repair) renewed(current *Host, k kind) bool {
	p := current.stored(k)
	return p.usable(current.now) && p.node() == r.Node && p.fingerprint() != r.stored(k).fingerprint()
}

// awaitHealth waits for proof that the running kubelet works in both directions:
// it has told the API server that it is Ready, and it answers the API server.
func (r *repair) awaitHealth(ctx context.Context) error {
	return job.Wait(ctx, r.spec.Timeout, func(ctx context.Context) error {
		if r.started.IsZero() {
			current, err := r.reread(ctx, r.tr)
			if err != nil {
				return err
			}
			if current.Started.IsZero() {
				r.reportQueue(ctx, current)
				return errors.New(current.unitState())
			}
			r.started = current.Started
		}
		status, err := r.spec.Cluster.Node(ctx, r.Node)
		switch {
		case err != nil:
			return err
		case !status.Registered:
			return fmt.Errorf("the kubelet has not registered node %s", r.Node)
		case !status.postedSince(r.started):
			return errors.New("the kubelet has not posted its status since it started")
		case !status.Ready:
			return fmt.Errorf("the node is not Ready: %s", status.Message)
		}
		return healthz(ctx, r.spec.Cluster, r.Node)
	})
}

// reportQueue says what the kubelet's start waits for, whenever that changes.
func (r *repair) reportQueue(ctx context.Context, current *Host) {
	queued := service.Systemd(r.Layout.Unit).WaitsFor(ctx, r.tr, r.Name, current.unit)
	if queued != "" && queued != r.queued {
		r.run.Info(r.Name, queued)
	}
	r.queued = queued
}
