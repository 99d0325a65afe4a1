// Package job is the bookkeeping that every workflow shares: a builder for its
// plan, and for its Apply serial events that name their step, log entries, a
// result for each host, bounded fan-out and bounded waits.
package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/keelson/keelson"
)

// A Run does the work of some of a plan's steps, and reports it. It is safe for
// concurrent use.
type Run struct {
	*report
	// steps holds the steps to which its events can belong, by host.
	steps map[string][]keelson.Step
	// first is the step for work on a host that has none, if no step is without a host.
	first keelson.Step
}

// A report collects what one Apply does.
type report struct {
	opts keelson.ApplyOptions
	// hook calls opts.BeforeStep with the context of Apply.
	hook func(keelson.Step) error
	// calling keeps the calls of OnEvent and BeforeStep from overlapping. It guards admitted.
	calling sync.Mutex
	// admitted holds what BeforeStep said of each step, by ID.
	admitted map[string]error

	mu     sync.Mutex
	result keelson.Result
	index  map[string]int
}

// Plan returns a plan whose Apply calls do. Its result lists the given hosts in
// order, then any other that a step names.
func Plan(description keelson.Plan, hosts []string, do func(context.Context, *Run) error) *keelson.Plan {
	b := Builder{Plan: description}
	return b.Build(hosts, do)
}

func newRun(ctx context.Context, opts keelson.ApplyOptions, hosts []string) *Run {
	r := &report{opts: opts, admitted: map[string]error{}, index: make(map[string]int, len(hosts))}
	r.hook = func(s keelson.Step) error {
		if opts.BeforeStep == nil || s.ID == "" {
			return nil
		}
		return opts.BeforeStep(ctx, s)
	}
	for _, h := range hosts {
		r.host(h)
	}
	return &Run{report: r}
}

// For returns a Run whose work belongs to the given steps of the plan. Work on a
// host belongs to that host's step, or else to the step that names no host.
// Among several it is the one with the same action, else the last that has begun,
// else the first.
func (r *Run) For(steps ...keelson.Step) *Run {
	scoped := &Run{report: r.report, steps: map[string][]keelson.Step{}}
	for _, s := range slices.Backward(steps) {
		scoped.steps[s.Host] = slices.Insert(scoped.steps[s.Host], 0, s)
		scoped.first = s
	}
	return scoped
}

func (r *Run) step(host, action string) keelson.Step {
	candidates := r.steps[host]
	if len(candidates) == 0 {
		candidates = r.steps[""]
	}
	if len(candidates) == 0 {
		return r.first
	}
	if same := slices.IndexFunc(candidates, func(s keelson.Step) bool { return s.Action == action }); same >= 0 {
		return candidates[same]
	}
	r.calling.Lock()
	defer r.calling.Unlock()
	for _, s := range slices.Backward(candidates) {
		if err, asked := r.admitted[s.ID]; asked && err == nil {
			return s
		}
	}
	return candidates[0]
}

// admit asks the caller's hook whether a step may begin, once for each step.
func (r *report) admit(s keelson.Step) error {
	r.calling.Lock()
	defer r.calling.Unlock()
	err, asked := r.admitted[s.ID]
	if !asked {
		err = r.hook(s)
		r.admitted[s.ID] = err
	}
	return err
}

// Change runs work that changes a host, between a Started event and a Finished
// or Failed one, and records the outcome. The error names host and action.
func (r *Run) Change(host, action string, work func() error) error {
	err := r.Check(host, action, work)
	r.record(host, err == nil, nil)
	return err
}

// Check is like [Run.Change] for work that does not count as a change: a
// verification, a wait, or staging.
func (r *Run) Check(host, action string, work func() error) error {
	step := r.step(host, action)
	if err := r.admit(step); err != nil {
		return fmt.Errorf("before the step %s: %w", step.ID, err)
	}
	event := keelson.Event{Step: step.ID, Host: host, Action: action}
	r.emit(keelson.Started, event)
	err := work()
	if err == nil {
		r.emit(keelson.Finished, event)
		return nil
	}
	event.Err = withoutHost{host, err}
	r.emit(keelson.Failed, event)
	if host == "" {
		return fmt.Errorf("%s: %w", action, err)
	}
	err = fmt.Errorf("%s: %s: %w", host, action, event.Err)
	r.record(host, false, err)
	return err
}

// Info sends a remark to the caller.
func (r *Run) Info(host, text string) {
	r.emit(keelson.Info, keelson.Event{Step: r.step(host, "").ID, Host: host, Action: text})
}

// Note adds a note to the result.
func (r *Run) Note(n keelson.Note) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Notes = append(r.result.Notes, n)
}

// SetEndpoints puts etcd's client URLs in the result.
func (r *Run) SetEndpoints(urls []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Endpoints = urls
}

// Saved adds a snapshot to the result.
func (r *Run) Saved(s keelson.Snapshot) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Snapshots = append(r.result.Snapshots, s)
}

// Apply applies another workflow's plan as a part of this run's steps.
func (r *Run) Apply(ctx context.Context, part *keelson.Plan) error {
	outer := map[string]keelson.Step{}
	for _, s := range part.Steps {
		outer[s.ID] = r.step(s.Host, s.Action)
	}
	result, err := part.Apply(ctx, keelson.ApplyOptions{
		BeforeStep: func(_ context.Context, s keelson.Step) error { return r.admit(outer[s.ID]) },
		OnEvent: func(e keelson.Event) {
			e.Step = outer[e.Step].ID
			r.emit(e.Kind, e)
		},
	})
	r.record("", result.Changed, nil)
	for _, h := range result.Hosts {
		r.record(h.Host, h.Changed, h.Err)
	}
	for _, n := range result.Notes {
		r.Note(n)
	}
	return err
}

// Meter returns a writer that reports the bytes written to it as the progress
// of an action, once a mebibyte and at the total. Use it with [io.TeeReader].
func (r *Run) Meter(host, action string, total int64) io.Writer {
	return &meter{report: r.report, event: keelson.Event{Step: r.step(host, action).ID, Host: host, Action: action, Total: total}}
}

func (r *report) record(host string, changed bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Changed = r.result.Changed || changed
	if host == "" {
		return
	}
	h := r.host(host)
	h.Changed = h.Changed || changed
	if err != nil {
		h.Err = errors.Join(h.Err, err)
	}
}

// host returns a host's entry in the result, adding it if need be.
func (r *report) host(name string) *keelson.HostResult {
	i, ok := r.index[name]
	if !ok {
		i = len(r.result.Hosts)
		r.index[name] = i
		r.result.Hosts = append(r.result.Hosts, keelson.HostResult{Host: name})
	}
	return &r.result.Hosts[i]
}

func (r *report) emit(kind keelson.EventKind, e keelson.Event) {
	r.calling.Lock()
	defer r.calling.Unlock()
	e.Kind = kind
	e.Time = time.Now()
	if log := r.opts.Logger; log != nil {
		level := zap.InfoLevel
		switch e.Kind {
		case keelson.Started, keelson.Progress:
			level = zap.DebugLevel
		case keelson.Failed:
			level = zap.ErrorLevel
		}
		log.Log(level, e.Action, zap.String("event", string(e.Kind)), zap.String("step", e.Step), zap.String("host", e.Host), zap.Error(e.Err))
	}
	if r.opts.OnEvent != nil {
		r.opts.OnEvent(e)
	}
}

// withoutHost drops a leading "host: " from an error's text, for places that
// name the host already.
type withoutHost struct {
	host string
	err  error
}

func (w withoutHost) Error() string { return strings.TrimPrefix(w.err.Error(), w.host+": ") }
func (w withoutHost) Unwrap() error { return w.err }

type meter struct {
	report   *report
	event    keelson.Event
	reported int64
}

func (m *meter) Write(p []byte) (int, error) {
	m.event.Done += int64(len(p))
	if m.event.Done-m.reported >= 1<<20 || m.event.Done == m.event.Total {
		m.reported = m.event.Done
		m.report.emit(keelson.Progress, m.event)
	}
	return len(p), nil
}
