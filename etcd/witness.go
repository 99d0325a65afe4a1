package etcd

import (
	"context"
	"errors"
	"fmt"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// A member that the control node cannot reach is unknown, not down. A witness is
// another host, through which the member's client URL is dialled instead.

// probeThroughWitness returns the answer of a host's member, if any other host sees
// it serve, or nil. It reads nothing that changes while those hosts are worked on.
func (c *cluster) probeThroughWitness(ctx context.Context, h *Host, id ID) *report {
	witnesses := filter(c.reachable(), func(o *Host) bool { return o != h })
	reports := make([]*report, len(witnesses))
	_ = job.Each(len(witnesses), 0, func(i int) error {
		at := h.endpoint()
		at.via = witnesses[i].Name
		reports[i] = c.api.probe(ctx, at)
		return nil
	})
	return first(reports, func(r *report) bool { return r.err == nil && r.memberID() == id })
}

// askWitnesses corrects the state for members that could not be dialled through
// their own hosts, and serve.
func (c *cluster) askWitnesses(ctx context.Context) {
	for _, m := range c.state.Members {
		h := c.state.host(m.Host)
		if h == nil || !h.running() {
			continue
		}
		if _, undialled := errors.AsType[dialError](h.askErr); !undialled {
			continue
		}
		if r := c.probeThroughWitness(ctx, h, m.ID); r != nil {
			c.learnMember(m, r)
		}
	}
}

// confirmRestart takes a second look at a member whose restart was not seen to
// end, and reports whether it serves. The error says that its host is out of reach,
// so that nothing may be concluded or undone.
func (c *cluster) confirmRestart(ctx context.Context, h *Host, version string) (bool, error) {
	seen := c.probeThroughWitness(ctx, h, h.record.Member)
	serves := seen != nil && seen.status.Version == version

	bounded, cancel := context.WithTimeout(ctx, c.spec.Timeouts.Request)
	defer cancel()
	err := c.pollService(bounded, h)
	switch {
	case err == nil:
		return serves, nil
	case ctx.Err() != nil:
		return false, context.Cause(ctx)
	case bounded.Err() != nil:
		err = fmt.Errorf("%w: no answer in %v", transport.ErrUnreachable, c.spec.Timeouts.Request)
	}
	state := "whether the member serves is not known"
	if serves {
		state = fmt.Sprintf("the member serves on %s, as seen from %s", version, seen.at.via)
	}
	return false, fmt.Errorf("%w; %s, and it is left as it is; run again once the host can be reached", err, state)
}
