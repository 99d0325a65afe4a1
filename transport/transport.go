// Package transport is how Keelson reaches hosts.
//
// Workflows hand a [Transport] questions, file records and argument lists,
// never shell text. Few programs need to implement the interface:
//
//   - [github.com/keelson/keelson/transport/ssh] reaches hosts over SSH.
//   - [Local] is the machine that the program runs on.
//   - [Shell] builds a Transport from one function that runs a command with
//     standard input.
//   - [NewRelay] and [Staged] build one from a [Connector] that can only put,
//     fetch and run.
//   - [github.com/keelson/keelson/transport/transporttest] has hosts in
//     memory, and a conformance suite for the others.
//
// A host is Linux with a POSIX shell and coreutils or BusyBox.
//
// Paths use forward slashes. A relative path starts at the directory in which the
// host runs commands. A path with a backslash or a control character is refused.
package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// A Transport reaches hosts by their inventory names. It is safe for concurrent
// use, and one call to a host does not wait for another. The text of each error
// starts with the host's name.
type Transport interface {
	// Read answers the queries, in order, with one command on the host. A path
	// that is absent or unreadable is an answer, not an error.
	Read(ctx context.Context, host string, qs ...Query) ([]Info, error)

	// Write brings the files to the given state, with one command on the host. It stages all
	// content privately, verifies and syncs it, and checks every
	// [File.Replaces]; only then does it put the files in place, in order.
	// Each file changes atomically, though not all at the same instant.
	Write(ctx context.Context, host string, fs ...File) error

	// Run runs a program and waits for it. An [*ExitError] means that it ran
	// and failed, and [ErrUnreachable] that it did not start. After any other
	// error the outcome is unknown.
	Run(ctx context.Context, host string, c Cmd) error

	// Dial opens a TCP connection to addr as seen from the host. The context
	// bounds the dialling, not the connection.
	Dial(ctx context.Context, host, addr string) (net.Conn, error)
}

// Errors that a [Transport] wraps.
var (
	// ErrUnreachable says that the host could not be reached or logged in to,
	// so nothing was sent.
	ErrUnreachable = errors.New("unreachable")
	// ErrStale says that a path did not hold what [File.Replaces] expected, so
	// no file was put in place.
	ErrStale = errors.New("changed since it was read")
	// ErrNoForwarding says that the host refuses to open connections for us.
	ErrNoForwarding = errors.New("forwarding is forbidden")
)

// A Cmd is a program to run on a host. Its standard input is empty.
type Cmd struct {
	// Args holds the program and its arguments, which no shell interprets.
	// Other users of the host can see them, so they carry no secret.
	Args []string
	// Env holds NAME=value entries that add to the host's environment. They
	// appear in no argument list.
	Env []string
	// Stdout and Stderr receive the output as it comes. Nil discards it.
	Stdout, Stderr io.Writer
	// Timeout is how long the program may stay silent. Zero leaves that to the
	// Transport.
	Timeout time.Duration
}

// An ExitError reports a program that ran and failed.
type ExitError struct {
	// Host is the inventory name.
	Host string
	// Program is the first of the arguments.
	Program string
	// Code is the exit status: 127 for a program that was not found, 126 for
	// one that cannot be run.
	Code int
	// Stderr is the end of the program's standard error.
	Stderr string
}

// Error names the host, the program and what it last said.
func (e *ExitError) Error() string {
	s := fmt.Sprintf("%s: %s: exit status %d", e.Host, e.Program, e.Code)
	if e.Stderr != "" {
		s += ": " + e.Stderr
	}
	return s
}

// Output runs a program and returns its standard output, which may be at most
// [MaxContent] bytes.
func Output(ctx context.Context, tr Transport, host string, args ...string) ([]byte, error) {
	out := boundedBuffer{limit: MaxContent}
	err := tr.Run(ctx, host, Cmd{Args: args, Stdout: &out})
	return out.buf.Bytes(), err
}

// A boundedBuffer fails rather than grow past its limit.
type boundedBuffer struct {
	buf   bytes.Buffer
	limit int
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.buf.Len()+len(p) > b.limit {
		return 0, fmt.Errorf("more than %d bytes of output", b.limit)
	}
	return b.buf.Write(p)
}
