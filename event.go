package keelson

import (
	"fmt"
	"time"
)

// An Event reports progress during [Plan.Apply]. It holds no secret.
type Event struct {
	// Time is the control node's clock.
	Time time.Time
	// Kind says what happened. Later releases may add kinds.
	Kind EventKind
	// Host is empty for work on the control node or on the cluster as a whole.
	Host string
	// Action names the work, and is the same in each event about it.
	Action string
	// Done and Total count bytes in a [Progress] event. Total is 0 if unknown.
	Done, Total int64
	// Err is set in a [Failed] event.
	Err error
	// Step is the [Step.ID] of the step that the work belongs to. A step may have
	// several actions, on several hosts. Only an [Info] event can belong to none.
	Step string
}

// An EventKind says what an [Event] reports.
type EventKind string

// The kinds of event. Each Started is followed by one Finished or Failed with
// the same Host and Action. Progress and Info may come at any time.
const (
	Started  EventKind = "started"
	Progress EventKind = "progress"
	Finished EventKind = "finished"
	Failed   EventKind = "failed"
	Info     EventKind = "info" // Action is a remark, such as what a wait is for
)

// String returns the event as one line for a person.
func (e Event) String() string {
	s := onHost(e.Host, e.Action)
	switch e.Kind {
	case Progress:
		if e.Total > 0 {
			return fmt.Sprintf("%s: %d of %d bytes", s, e.Done, e.Total)
		}
		return fmt.Sprintf("%s: %d bytes", s, e.Done)
	case Finished:
		return s + ": done"
	case Failed:
		return fmt.Sprintf("%s: failed: %v", s, e.Err)
	default:
		return s
	}
}
