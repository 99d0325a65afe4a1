// Package jobtest checks what every workflow's plans and runs must have in common.
package jobtest

import (
	"context"
	"slices"
	"testing"

	"github.com/keelson/keelson"
)

// WantCodes requires that every note have a code.
func WantCodes(t testing.TB, lists ...[]keelson.Note) {
	t.Helper()
	for _, n := range slices.Concat(lists...) {
		if n.Code == "" {
			t.Errorf("this note has no code: %s", n)
		}
	}
}

// CheckPlan requires that every note have a code, and every step an ID of its own.
func CheckPlan(t testing.TB, plan *keelson.Plan) {
	t.Helper()
	WantCodes(t, plan.Warnings, plan.Skipped, plan.Blockers)
	seen := map[string]bool{}
	for _, s := range plan.Steps {
		if s.ID == "" || seen[s.ID] {
			t.Errorf("the step %q has the ID %q, which is not its own", s.Action, s.ID)
		}
		seen[s.ID] = true
	}
}

// Apply checks and applies a plan. It requires that each event name a step for
// which the hook was called, and after a run that succeeded, that each step had events.
func Apply(ctx context.Context, t testing.TB, plan *keelson.Plan, opts keelson.ApplyOptions) (*keelson.Result, error) {
	t.Helper()
	CheckPlan(t, plan)
	announced, started := map[string]bool{}, map[string]bool{}
	checked := opts
	checked.BeforeStep = func(ctx context.Context, s keelson.Step) error {
		planned := slices.ContainsFunc(plan.Steps, func(o keelson.Step) bool { return o.ID == s.ID })
		if announced[s.ID] || !planned {
			t.Errorf("the hook was called for %q, again or without a step", s.ID)
		}
		announced[s.ID] = true
		if opts.BeforeStep == nil {
			return nil
		}
		return opts.BeforeStep(ctx, s)
	}
	checked.OnEvent = func(e keelson.Event) {
		if e.Kind != keelson.Info && !announced[e.Step] {
			t.Errorf("the event %q names the step %q, which has not begun", e, e.Step)
		}
		started[e.Step] = started[e.Step] || e.Kind == keelson.Started
		if opts.OnEvent != nil {
			opts.OnEvent(e)
		}
	}
	result, err := plan.Apply(ctx, checked)
	WantCodes(t, result.Notes)
	for _, s := range plan.Steps {
		if err == nil && !started[s.ID] {
			t.Errorf("the step %s (%s) had no event", s.ID, s.Action)
		}
	}
	return result, err
}
