package etcd

import (
	"context"
	"strings"

	"github.com/keelson/keelson"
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
