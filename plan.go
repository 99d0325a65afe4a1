package keelson

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"go.uber.org/zap"
)

// A Plan says what a workflow would change and why. It holds no secret.
//
// Its fields are a description: editing them does not change what
// [Plan.Apply] does, and a plan decoded from JSON cannot be applied.
type Plan struct {
	// Job names the workflow, such as "certs sync".
	Job string `json:"job"`
	// Steps are the changes, in order. There are none when all is as wanted.
	Steps []Step `json:"steps"`
	// Warnings are worth reading, but stop nothing.
	Warnings []Note `json:"warnings"`
	// Skipped lists the hosts that cannot be served. Apply serves the others
	// and reports these as failed.
	Skipped []Note `json:"skipped"`
	// Blockers are the reasons for which Apply will refuse to start.
	Blockers []Note `json:"blockers"`
	// Cleanup is set on a plan with blockers when interrupted runs have left
	// scratch data on hosts. Applying it deletes that data and nothing else.
	Cleanup *Plan `json:"cleanup,omitempty"`

	apply func(context.Context, ApplyOptions) (*Result, error)
	// blockers and skipped are kept from the caller's edits.
	blockers, skipped []Note
	applied           *atomic.Bool
}

// A Step is one change in a [Plan].
type Step struct {
	// ID is unique in the plan, and the step's events carry it. Keelson's IDs
	// give the kind of step, then any host, then a number if that is not yet
	// unique: "snapshot", "restart/etcd1", "restart/etcd1#2". A step that has
	// become needless since the plan was made has no events.
	ID string `json:"id,omitempty"`
	// Host is empty for a step on the control node or on the cluster as a whole.
	Host string `json:"host,omitempty"`
	// Action says what is done, such as "restart etcd".
	Action string `json:"action"`
	// Reason says why.
	Reason string `json:"reason"`
	// Details are further lines: paths, dates, settings.
	Details []string `json:"details,omitempty"`
	// Pause announces that the cluster stops serving during this step.
	Pause bool `json:"pause,omitempty"`
}

// ApplyOptions say where [Plan.Apply] reports, and what it asks. The zero value is silent.
type ApplyOptions struct {
	// OnEvent receives progress. Calls never overlap and none follows the
	// return of Apply. The work waits for it, so it should be quick.
	OnEvent func(Event)
	// Logger receives the same events as log entries.
	Logger *zap.Logger
	// BeforeStep is called once before each step begins. If it returns an error
	// the step is not taken, and the run goes on as after that step's failure.
	// Calls overlap neither with each other nor with those of OnEvent.
	BeforeStep func(context.Context, Step) error
}

// NewPlan returns a plan with the given description that, when applied, calls
// apply. Workflows use it, and so can an installer for jobs of its own.
// The apply function is not called for a plan with blockers.
func NewPlan(description Plan, apply func(context.Context, ApplyOptions) (*Result, error)) *Plan {
	p := description
	p.apply, p.applied = apply, new(atomic.Bool)
	p.blockers, p.skipped = slices.Clone(p.Blockers), slices.Clone(p.Skipped)
	return &p
}

// Empty reports whether the plan has no steps. A refused plan has none either:
// see [Plan.UpToDate].
func (p *Plan) Empty() bool { return len(p.Steps) == 0 }

// UpToDate reports that every host is as wanted: the plan has no step, no blocker
// and no skipped host.
func (p *Plan) UpToDate() bool { return p.Empty() && len(p.Blockers) == 0 && len(p.Skipped) == 0 }

// Err returns a [*BlockedError] if the plan has blockers, and otherwise nil.
func (p *Plan) Err() error {
	blockers := p.blockers
	if p.apply == nil { // only a description, as from JSON
		blockers = p.Blockers
	}
	if len(blockers) == 0 {
		return nil
	}
	return &BlockedError{Job: p.Job, Blockers: slices.Clone(blockers)}
}

// Apply carries out the plan. A plan with blockers changes nothing and returns
// a [*BlockedError]. The result is never nil: after an error it says how far
// the run came. The error covers every host that failed or was skipped.
//
// A plan is applied once. To try again, plan again.
func (p *Plan) Apply(ctx context.Context, opts ApplyOptions) (*Result, error) {
	nothing := &Result{Job: p.Job}
	switch {
	case p.apply == nil:
		return nothing, errors.New("this plan is only a description; get one from a workflow's Plan function")
	case p.Err() != nil:
		return nothing, p.Err()
	case ctx.Err() != nil:
		return nothing, ctx.Err()
	case p.applied.Swap(true):
		return nothing, errors.New("this plan was applied already; plan again")
	}
	result, err := p.apply(ctx, opts)
	if result == nil {
		result = nothing
	}
	result.Job = p.Job
	err = errors.Join(err, result.skip(p.skipped))
	for i, h := range result.Hosts {
		result.Hosts[i].Status = h.status()
	}
	return result, err
}

// String returns the plan as text for a person, ending in a newline.
func (p *Plan) String() string {
	var b strings.Builder
	switch {
	case len(p.Blockers) > 0:
		fmt.Fprintf(&b, "%s: refused\n", p.Job)
	case p.Empty() && len(p.Skipped) > 0:
		fmt.Fprintf(&b, "%s: no steps, and %d skipped\n", p.Job, len(p.Skipped))
	case p.Empty():
		fmt.Fprintf(&b, "%s: nothing to do\n", p.Job)
	case len(p.Steps) == 1:
		fmt.Fprintf(&b, "%s: 1 step\n", p.Job)
	default:
		fmt.Fprintf(&b, "%s: %d steps\n", p.Job, len(p.Steps))
	}
	width := len(fmt.Sprint(len(p.Steps)))
	indent := strings.Repeat(" ", width+6)
	for i, s := range p.Steps {
		fmt.Fprintf(&b, "  %*d. %s (%s)\n", width, i+1, onHost(s.Host, s.Action), s.Reason)
		for _, d := range s.Details {
			fmt.Fprintf(&b, "%s%s\n", indent, d)
		}
		if s.Pause {
			fmt.Fprintf(&b, "%sthe cluster will pause during this step\n", indent)
		}
	}
	writeNotes(&b, "Warnings", p.Warnings)
	writeNotes(&b, "Skipped", p.Skipped)
	writeNotes(&b, "Blockers", p.Blockers)
	if p.Cleanup != nil {
		b.WriteString(p.Cleanup.String())
	}
	return b.String()
}

// MarshalJSON writes the plan's description, with [] for an empty list.
func (p *Plan) MarshalJSON() ([]byte, error) {
	type fields Plan
	f := fields(*p)
	f.Steps, f.Warnings = orEmpty(f.Steps), orEmpty(f.Warnings)
	f.Skipped, f.Blockers = orEmpty(f.Skipped), orEmpty(f.Blockers)
	return json.Marshal(f)
}

// onHost puts the host's name before a text that does not start with it.
func onHost(host, text string) string {
	if host == "" || strings.HasPrefix(text, host+": ") {
		return text
	}
	return host + ": " + text
}

func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
