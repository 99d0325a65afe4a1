package keelson

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/option"
)

// OptionsFor names the fields that could avoid an error, as [Note.Option] does
// for a note: "ssh.Config.TrustOnFirstUse" for an unknown host key, and for a
// [*BlockedError] those of its blockers. Most errors have none.
func OptionsFor(err error) []string {
	names := option.Of(err)
	if blocked, ok := errors.AsType[*BlockedError](err); ok {
		for _, n := range blocked.Blockers {
			if n.Option != "" && !slices.Contains(names, n.Option) {
				names = append(names, n.Option)
			}
		}
	}
	return names
}

// A BlockedError says that a plan was refused, with nothing changed.
type BlockedError struct {
	// Job names the workflow.
	Job string
	// Blockers holds every reason.
	Blockers []Note
}

// Error lists the blockers.
func (e *BlockedError) Error() string {
	if len(e.Blockers) == 1 {
		return fmt.Sprintf("%s refused: %s", e.Job, e.Blockers[0])
	}
	var b strings.Builder
	writeNotes(&b, e.Job+" refused", e.Blockers)
	return strings.TrimSuffix(b.String(), "\n")
}

// A LockedError says that another control node is at work on the same hosts, and
// that nothing was changed.
type LockedError struct {
	// Host is where its lock was found.
	Host string
	// Holder describes its job, user, machine and start, for a person.
	Holder string
}

// Error names the holder.
func (e *LockedError) Error() string {
	return fmt.Sprintf("%s: locked by %s; let it finish, then plan again", e.Host, e.Holder)
}
