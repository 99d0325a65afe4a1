// Package service starts and stops programs on hosts, under systemd or as plain
// processes.
package service

import (
	"context"
	"strings"
	"time"
	"unicode"

	"github.com/keelson/keelson/transport"
)

// A Manager looks after one service. No method waits for the service to be
// ready, since that may depend on other hosts; each can be repeated.
type Manager interface {
	// Queries are the questions whose answers State needs. Callers add them to
	// a Read of their own.
	Queries() []transport.Query
	// State reads those answers. A plain process is described in systemd's words.
	State(answers []transport.Info) (transport.Unit, error)
	// File returns the file that defines the service.
	File(d Definition) transport.File
	// Reload makes the manager read changed files.
	Reload(ctx context.Context, tr transport.Transport, host string) error
	// Enable makes the service start at boot, and Disable undoes that.
	Enable(ctx context.Context, tr transport.Transport, host string) error
	Disable(ctx context.Context, tr transport.Transport, host string) error
	// Start starts the service unless it runs.
	Start(ctx context.Context, tr transport.Transport, host string) error
	// Stop returns once the process has ended. It kills one that outlasts grace.
	Stop(ctx context.Context, tr transport.Transport, host string, grace time.Duration) error
	// Restart is Stop and Start as one request, so that the service comes back
	// even if the caller dies. It returns once the old process has ended.
	Restart(ctx context.Context, tr transport.Transport, host string, grace time.Duration) error
	// WaitsFor says what holds back a service whose state shows a queued start
	// job. For any other state it returns "", and asks the host nothing.
	WaitsFor(ctx context.Context, tr transport.Transport, host string, u transport.Unit) string
	// Logs returns the last lines of output, or says why it cannot.
	Logs(ctx context.Context, tr transport.Transport, host string, lines int) string
}

// A Definition describes a program that takes its settings from the environment
// and tells systemd when it is ready.
type Definition struct {
	Description, Program, EnvFile string
	// User is empty for root, and Options are further directives of a unit's [Service].
	User    string
	Options map[string]string
}

// Read returns the state of a service with a Read of its own.
func Read(ctx context.Context, tr transport.Transport, host string, m Manager) (transport.Unit, error) {
	answers, err := tr.Read(ctx, host, m.Queries()...)
	if err != nil {
		return transport.Unit{}, err
	}
	return m.State(answers)
}

func run(ctx context.Context, tr transport.Transport, host string, args ...string) error {
	return tr.Run(ctx, host, transport.Cmd{Args: args})
}

// logs runs a program that prints log lines, and makes them fit for an error.
func logs(ctx context.Context, tr transport.Transport, host string, args ...string) string {
	const maxLine = 600
	out, err := transport.Output(ctx, tr, host, args...)
	if err != nil {
		return "(no log lines: " + err.Error() + ")"
	}
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	for i, l := range lines {
		if len(l) > maxLine {
			l = l[:maxLine] + "..."
		}
		lines[i] = strings.Map(func(r rune) rune {
			if unicode.IsControl(r) {
				return ' '
			}
			return r
		}, l)
	}
	return strings.Join(lines, "\n")
}
