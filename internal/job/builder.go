package job

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
)

// A Builder collects the steps and notes of a plan. It drops a note that it has already.
type Builder struct {
	keelson.Plan
	// causes holds the error for which a host was skipped, by host.
	causes map[string]error
	// ids counts the steps of each kind and host.
	ids map[string]int
}

// NewBuilder returns an empty plan for a job.
func NewBuilder(job string) *Builder { return &Builder{Plan: keelson.Plan{Job: job}} }

// Identify gives a step an ID that no other step has, made of its kind, such as
// "restart", and its host. A step that has an ID keeps its kind.
func (b *Builder) Identify(kind string, s keelson.Step) keelson.Step {
	if s.ID != "" {
		kind, _, _ = strings.Cut(strings.ReplaceAll(s.ID, "#", "/"), "/")
	}
	s.ID = kind
	if s.Host != "" {
		s.ID += "/" + s.Host
	}
	if b.ids == nil {
		b.ids = map[string]int{}
	}
	b.ids[s.ID]++
	if n := b.ids[s.ID]; n > 1 {
		s.ID += "#" + strconv.Itoa(n)
	}
	return s
}

// Add appends a step of a kind, and returns it with its ID for [Run.For].
func (b *Builder) Add(kind string, s keelson.Step) keelson.Step {
	s = b.Identify(kind, s)
	b.Steps = append(b.Steps, s)
	return s
}

// Block adds a reason to refuse the whole plan.
func (b *Builder) Block(c keelson.Code, host, text, remedy string) {
	b.Blockers = withNote(b.Blockers, code.Note(c, host, text, remedy))
}

// Warn adds a note that stops nothing.
func (b *Builder) Warn(c keelson.Code, host, text, remedy string) {
	b.Warnings = withNote(b.Warnings, code.Note(c, host, text, remedy))
}

// Skip leaves a host out of the run. Its result will wrap cause, whose text is the note's.
func (b *Builder) Skip(c keelson.Code, host string, cause error, remedy string) {
	b.Skipped = append(b.Skipped, code.Note(c, host, cause.Error(), remedy))
	if b.causes == nil {
		b.causes = map[string]error{}
	}
	b.causes[host] = errors.Join(b.causes[host], cause)
}

// Blocked reports whether the plan will be refused.
func (b *Builder) Blocked() bool { return len(b.Blockers) > 0 }

func withNote(notes []keelson.Note, n keelson.Note) []keelson.Note {
	if slices.Contains(notes, n) {
		return notes
	}
	return append(notes, n)
}

// Build returns a plan whose Apply calls do. Its result lists the given hosts in
// order, then any other that a step names.
func (b *Builder) Build(hosts []string, do func(context.Context, *Run) error) *keelson.Plan {
	steps := slices.Clone(b.Steps)
	skipped := slices.Clone(b.Skipped)
	return keelson.NewPlan(b.Plan, func(ctx context.Context, opts keelson.ApplyOptions) (*keelson.Result, error) {
		r := newRun(ctx, opts, hosts).For(steps...)
		err := do(withWaitReports(ctx, r), r)
		if err != nil {
			r.markNotTried(steps)
		}
		errs := []error{err}
		for _, n := range skipped {
			if h := r.host(n.Host); h.Err == nil {
				h.Err = skipError{n, b.causes[n.Host]}
				h.Status = keelson.HostSkipped
				errs = append(errs, h.Err)
			}
		}
		return &r.result, errors.Join(errs...)
	})
}

// markNotTried marks the hosts that have a step, and neither changed nor failed.
func (r *Run) markNotTried(steps []keelson.Step) {
	for _, s := range steps {
		if s.Host == "" {
			continue
		}
		h := r.host(s.Host)
		if !h.Changed && h.Err == nil {
			h.Status = keelson.HostNotTried
		}
	}
}

// A skipError reads as its note, and wraps the cause, if any.
type skipError struct {
	note  keelson.Note
	cause error
}

func (e skipError) Error() string { return e.note.String() }
func (e skipError) Unwrap() error { return e.cause }
