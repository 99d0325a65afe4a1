package etcd

import (
	"context"
	"fmt"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
)

// decideMending plans what finishes a cut run, and has to come before all else.
func (c *cluster) decideMending(a *agenda, t triage) {
	if len(t.down) > 0 {
		action := func(h *Host) string {
			if c.wantsBack(h) {
				return "put back etcd " + h.record.From
			}
			return "start etcd"
		}
		var steps []keelson.Step
		for _, h := range t.down {
			if c.repairsBinary(h) {
				r, step := c.decideBinaryRepair(a, h, false)
				t.repairs[h], steps = r, append(steps, step)
				continue
			}
			if why := h.unsafeToRestart(); why != "" {
				a.block(h.Name, why, "correct its settings")
			}
			steps = append(steps, keelson.Step{Host: h.Name, Action: action(h), Reason: fmt.Sprintf("its %s was cut short", h.Unfinished)})
		}
		a.add(func(ctx context.Context, run *job.Run) error {
			return eachHost(t.down, func(h *Host) error {
				if r, ok := t.repairs[h]; ok {
					return c.repairBinary(ctx, run, r)
				}
				return run.Change(h.Name, action(h), func() error { return c.revive(ctx, run, h) })
			})
		}, steps...)
	}
	for _, h := range t.joining {
		c.decideVacating(a, h, "its joining was cut short, and starts over")
	}
	for _, h := range t.learner {
		c.decidePromotion(a, h)
	}
}

func (c *cluster) decidePromotion(a *agenda, h *Host) {
	id, catchingUp := h.Member.ID, h.catchingUp()
	a.add(func(ctx context.Context, run *job.Run) error {
		return run.Change(h.Name, "promote the learner", func() error {
			if err := c.enableService(ctx, h); err != nil {
				return err
			}
			if catchingUp {
				if err := c.awaitLearner(ctx, h); err != nil {
					return err
				}
			}
			return c.promote(ctx, run, h, id)
		})
	}, keelson.Step{Host: h.Name, Action: "promote the learner", Reason: "it runs, and has no vote yet"})
}

// revive starts a voter that a cut run left down.
func (c *cluster) revive(ctx context.Context, run *job.Run, h *Host) error {
	// It may have been on its way up when the plan was made.
	if err := c.pollService(ctx, h); err != nil {
		return err
	}
	if c.wantsBack(h) {
		return c.goBack(ctx, h)
	}
	if h.running() && c.api.probe(ctx, h.endpoint()).err == nil {
		return nil
	}
	if h.Unfinished == jobRestart {
		return c.restartOrGoBack(ctx, run, h, h.DiskVersion)
	}
	oldPID := h.pid()
	if err := c.startService(ctx, h); err != nil {
		return err
	}
	return c.failedStart(ctx, h, c.awaitUp(ctx, h, oldPID, h.DiskVersion))
}

// decideVacating plans to take a host's member off the list, if it has one, and to
// put what is left of it out of the way.
func (c *cluster) decideVacating(a *agenda, h *Host, reason string) {
	if m := h.Member; m != nil {
		c.decideRemoval(a, m, reason)
	}
	if !h.Installed() && len(h.moveAside()) == 0 {
		return
	}
	a.needs(c.vacateNeeds(h)...)
	if h.holdsPartialCopy() && h.hasMember {
		c.decideDiscarding(a, h, reason)
		return
	}
	const action = "stop etcd and move its data aside"
	a.add(func(ctx context.Context, run *job.Run) error {
		return run.Change(h.Name, action, func() error {
			if err := c.confirmNoMember(ctx, h); err != nil {
				return err
			}
			return c.vacate(ctx, h)
		})
	}, keelson.Step{Host: h.Name, Action: action, Reason: reason, Details: h.asideDetails()})
}

// confirmNoMember has a quorum confirm that a host's data is no member's. The plan
// may have had its list from one that was behind.
func (c *cluster) confirmNoMember(ctx context.Context, h *Host) error {
	return c.await(ctx, func(context.Context) error {
		if h.Member != nil {
			return job.Final(fmt.Errorf("it is the member %s; plan again", h.Member.describe()))
		}
		return nil
	})
}

// decideTidying plans the closing of records that no other step closes. Scratch
// folders go at the end of every run, which only needs to have a step.
func (c *cluster) decideTidying(a *agenda, t triage) {
	for _, h := range t.members {
		if h.Unfinished == "" && !h.leftovers || !c.spec.mayChange(h.Name) || h.Unfinished == jobRestart && h.halfRestarted() && c.spec.Version == "" {
			continue
		}
		const action = "clear away what a cut run left"
		a.add(func(ctx context.Context, run *job.Run) error {
			return run.Change(h.Name, action, func() error {
				if h.Unfinished == "" {
					return nil
				}
				return c.finishJob(ctx, h)
			})
		}, keelson.Step{Host: h.Name, Action: action, Reason: "an earlier run did not come to its end"})
	}
}

// halfRestarted reports a new program on disk under an old process.
func (h *Host) halfRestarted() bool {
	return h.RunningVersion != "" && h.DiskVersion != h.RunningVersion
}
