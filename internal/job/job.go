// Package job is the bookkeeping that every workflow's Apply shares: serial
// events, log entries, a result per host, bounded fan-out and bounded waits.
package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/keelson/keelson"
)

// A Run collects what one Apply does. It is safe for concurrent use.
type Run struct {
	opts keelson.ApplyOptions
	// emitting keeps the calls of OnEvent from overlapping.
	emitting sync.Mutex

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

// New returns a Run that reports to opts.
func New(opts keelson.ApplyOptions, hosts ...string) *Run {
	r := &Run{opts: opts, index: make(map[string]int, len(hosts))}
	for _, h := range hosts {
		r.record(h, false, nil)
	}
	return r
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
	r.emit(keelson.Event{Kind: keelson.Started, Host: host, Action: action})
	err := work()
	if err == nil {
		r.emit(keelson.Event{Kind: keelson.Finished, Host: host, Action: action})
		return nil
	}
	cause := withoutHost{host, err}
	r.emit(keelson.Event{Kind: keelson.Failed, Host: host, Action: action, Err: cause})
	if host == "" {
		return fmt.Errorf("%s: %w", action, err)
	}
	err = fmt.Errorf("%s: %s: %w", host, action, cause)
	r.record(host, false, err)
	return err
}

// Info sends a remark to the caller.
func (r *Run) Info(host, text string) {
	r.emit(keelson.Event{Kind: keelson.Info, Host: host, Action: text})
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

// Apply applies another workflow's plan as a part of this run.
func (r *Run) Apply(ctx context.Context, part *keelson.Plan) error {
	result, err := part.Apply(ctx, keelson.ApplyOptions{OnEvent: r.emit})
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
	return &meter{run: r, event: keelson.Event{Kind: keelson.Progress, Host: host, Action: action, Total: total}}
}

func (r *Run) record(host string, changed bool, err error) {
	if host == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.host(host)
	h.Changed = h.Changed || changed
	if err != nil {
		h.Err = errors.Join(h.Err, err)
	}
}

// host returns a host's entry in the result, adding it if need be.
func (r *Run) host(name string) *keelson.HostResult {
	i, ok := r.index[name]
	if !ok {
		i = len(r.result.Hosts)
		r.index[name] = i
		r.result.Hosts = append(r.result.Hosts, keelson.HostResult{Host: name})
	}
	return &r.result.Hosts[i]
}

func (r *Run) emit(e keelson.Event) {
	r.emitting.Lock()
	defer r.emitting.Unlock()
	e.Time = time.Now()
	if log := r.opts.Logger; log != nil {
		level := zap.InfoLevel
		switch e.Kind {
		case keelson.Started, keelson.Progress:
			level = zap.DebugLevel
		case keelson.Failed:
			level = zap.ErrorLevel
		}
		log.Log(level, e.Action, zap.String("event", string(e.Kind)), zap.String("host", e.Host), zap.Error(e.Err))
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
	run      *Run
	event    keelson.Event
	reported int64
}

func (m *meter) Write(p []byte) (int, error) {
	m.event.Done += int64(len(p))
	if m.event.Done-m.reported >= 1<<20 || m.event.Done == m.event.Total {
		m.reported = m.event.Done
		m.run.emit(m.event)
	}
	return len(p), nil
}
