package etcd

import (
	"context"
	"fmt"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/pki"
)

const sharedCertificates = "the certificates"

// on returns the rotation, as it stands, for the members of another cluster. The
// caller's hook cannot tell two members of a host apart, so it is not used for them.
func (r *rotation) on(c *cluster) *rotation {
	other := *r
	other.cluster = c
	other.opts.RestartMember = nil
	c.spec.Certs = r.spec.Certs
	return &other
}

// carryNeighbours makes the rotation include the clusters that read the same
// certificates or CA file. They must pass the checks that its own cluster passes.
func (r *rotation) carryNeighbours(ctx context.Context, a *agenda) error {
	r.refuseUnitless(a, r.certificateSharers, sharedCertificates)
	others, err := r.openNeighbours(ctx, r.certificateSharers)
	if err != nil {
		return err
	}
	defer closeAll(others)
	for _, other := range others {
		if !r.outage {
			other.settle(ctx)
		}
		its := newAgenda(a.Job)
		r.refuseOtherConstraints(its, other)
		r.on(other).refuseStaleCertificates(its)
		down := r.on(other).refuseMembers(its)
		other.decideMending(its, triage{down: down})
		other.decideTidying(its, triage{members: other.state.Hosts})
		for _, h := range other.reachable() {
			its.needs(other.restartNeeds(h)...)
		}
		r.carry(a, other, its, sharedCertificates)
		a.work = append(a.work, other.labelWork(its.work...)...)
		a.Steps = append(a.Steps, other.labelSteps(its.Steps)...)
	}
	return nil
}

// refuseOtherConstraints blocks on a neighbour that asks more of the certificates
// than the cluster's own member does, as they are issued to fit only that.
func (r *rotation) refuseOtherConstraints(a *agenda, other *cluster) {
	for _, h := range other.reachable() {
		own, theirs := r.state.host(h.Name).stored(), h.stored()
		for _, name := range differences(own, theirs) {
			if theirs[name] != "" && config.MeaningOf(name) == config.Constraint {
				a.Block(code.NeighbourNotCarried, h.Name, fmt.Sprintf("its %s differs from that of %s, so the new certificates may not suit it", name, r.unitLabel()),
					"give both the same value")
			}
		}
	}
}

// neighbourSteps returns the steps that make the carried clusters load the CA file.
func (r *rotation) neighbourSteps(phase pki.Phase) []keelson.Step {
	if phase == pki.Swap {
		return nil
	}
	var steps []keelson.Step
	for _, c := range r.carried {
		steps = append(steps, keelson.Step{
			Action: c.labelAction("restart etcd on " + strings.Join(hostNames(c.state.Hosts), ", ")),
			Reason: "it reads the same CA file, only when it starts",
			Pause:  r.outage || len(c.state.voters()) < 3,
		})
	}
	return steps
}
