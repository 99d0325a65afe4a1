package keelson

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/keep"
)

// A Stage is one plan of a [Sequence].
type Stage struct {
	// Step describes the stage in the sequence's plan. It needs an ID that no
	// other stage has.
	Step Step
	// Plan makes the stage's plan, once the stages before it have succeeded.
	Plan func(context.Context) (*Plan, error)
}

// Sequence returns a plan that applies stages in order. Each is planned when its
// turn comes, since that may be impossible before: a cluster cannot be upgraded
// until it is restored. The first stage that is refused or fails ends the run.
//
// A lease that a stage takes is held until the sequence ends, so that no other
// control node can act between two stages. Within a stage, a step's ID is that
// of the stage, a colon, and its own. The result merges those of the stages.
func Sequence(job string, stages ...Stage) *Plan {
	stages = slices.Clone(stages)
	description := Plan{Job: job}
	for _, s := range stages {
		description.Steps = append(description.Steps, s.Step)
	}
	return NewPlan(description, func(ctx context.Context, opts ApplyOptions) (*Result, error) {
		result := new(Result)
		if err := checkStages(stages); err != nil {
			return result, err
		}
		ctx, release := keep.Within(ctx)
		defer release()
		for _, s := range stages {
			if err := s.run(ctx, opts, result); err != nil {
				return result, fmt.Errorf("%s: %w", s.Step.ID, err)
			}
		}
		return result, nil
	})
}

func checkStages(stages []Stage) error {
	seen := map[string]bool{}
	for i, s := range stages {
		switch {
		case s.Plan == nil:
			return fmt.Errorf("stage %d has no Plan function", i+1)
		case s.Step.ID == "" || seen[s.Step.ID]:
			return fmt.Errorf("stage %d needs a Step.ID of its own", i+1)
		}
		seen[s.Step.ID] = true
	}
	return nil
}

// run plans and applies the stage, between events of its own.
func (s Stage) run(ctx context.Context, opts ApplyOptions, into *Result) error {
	report := func(kind EventKind, err error) {
		if opts.OnEvent != nil {
			opts.OnEvent(Event{Time: time.Now(), Kind: kind, Step: s.Step.ID, Host: s.Step.Host, Action: s.Step.Action, Err: err})
		}
	}
	if opts.BeforeStep != nil {
		if err := opts.BeforeStep(ctx, s.Step); err != nil {
			return err
		}
	}
	report(Started, nil)
	if err := s.apply(ctx, opts, into); err != nil {
		report(Failed, err)
		return err
	}
	report(Finished, nil)
	return nil
}

func (s Stage) apply(ctx context.Context, opts ApplyOptions, into *Result) error {
	plan, err := s.Plan(ctx)
	if err != nil {
		return err
	}
	if plan == nil {
		return errors.New("its Plan function returned no plan")
	}
	into.Notes = append(into.Notes, plan.Warnings...)
	result, err := plan.Apply(ctx, s.inner(opts))
	into.merge(result)
	return err
}

// inner returns the options for the stage's own plan, which qualify its steps' IDs.
func (s Stage) inner(opts ApplyOptions) ApplyOptions {
	qualified := func(id string) string {
		if id == "" {
			return s.Step.ID
		}
		return s.Step.ID + ":" + id
	}
	inner := ApplyOptions{Logger: opts.Logger}
	if opts.OnEvent != nil {
		inner.OnEvent = func(e Event) {
			e.Step = qualified(e.Step)
			opts.OnEvent(e)
		}
	}
	if opts.BeforeStep != nil {
		inner.BeforeStep = func(ctx context.Context, step Step) error {
			step.ID = qualified(step.ID)
			return opts.BeforeStep(ctx, step)
		}
	}
	return inner
}

// merge adds the result of a later stage. A host that it left unchanged keeps its entry.
func (r *Result) merge(later *Result) {
	for _, h := range later.Hosts {
		i := slices.IndexFunc(r.Hosts, func(o HostResult) bool { return o.Host == h.Host })
		switch {
		case i < 0:
			r.Hosts = append(r.Hosts, h)
		case h.Status != HostUnchanged:
			h.Changed = h.Changed || r.Hosts[i].Changed
			r.Hosts[i] = h
		}
	}
	r.Notes = append(r.Notes, later.Notes...)
	r.Snapshots = append(r.Snapshots, later.Snapshots...)
	if len(later.Endpoints) > 0 {
		r.Endpoints = later.Endpoints
	}
}
