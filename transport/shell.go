package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/keelson/keelson/internal/shell"
)

// An ExecFunc runs a command line on a host, with the given streams, and
// returns when it has ended or ctx is done. It must not use a terminal, which
// would echo the input and rewrite the output. One that ignores ctx is abandoned
// two seconds after that is done, and its streams are cut off.
//
// The command is a short line that sh, tcsh, fish and zsh all accept, and that
// works with "sudo " before it. It holds no secret; the input may. The exit
// status travels in the output, so the function need not report it.
type ExecFunc func(ctx context.Context, host, command string, stdin io.Reader, stdout, stderr io.Writer) error

// Shell is the [Transport] that one [ExecFunc] makes.
type Shell struct {
	// Exec runs commands. Each Read, Write and Run calls it once.
	Exec ExecFunc
	// Dialer opens a TCP connection as seen from a host. If it is nil,
	// addresses are dialled directly from this machine.
	Dialer func(ctx context.Context, host, addr string) (net.Conn, error)
	// Timeout ends a command that has taken no input and given no output for
	// this long. The default is two minutes.
	Timeout time.Duration
}

const (
	defaultTimeout = 2 * time.Minute
	dialTimeout    = 30 * time.Second
	// execGrace is how long a caller's function may outlast its context, to clean up.
	execGrace = 2 * time.Second
	// maxStderr is how much of the end of standard error an error quotes.
	maxStderr = 4096
)

// Run implements [Transport].
func (s Shell) Run(ctx context.Context, host string, c Cmd) error {
	if err := c.Validate(); err != nil {
		return fmt.Errorf("%s: %w", host, err)
	}
	s.Timeout = cmp.Or(c.Timeout, s.Timeout)
	code, said, err := s.exec(ctx, host, shell.Run(c.Args, c.Env), nil, c.Stdout, c.Stderr)
	if err != nil || code == 0 {
		return err
	}
	return &ExitError{Host: host, Program: c.Args[0], Code: code, Stderr: said}
}

// Dial implements [Transport].
func (s Shell) Dial(ctx context.Context, host, addr string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	dial := s.Dialer
	if dial == nil {
		dial = func(ctx context.Context, _, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", addr)
		}
	}
	// Whoever swaps second learns that the other has been here: a late connection is closed.
	var settled atomic.Bool
	var conn net.Conn
	err := within(ctx, execGrace, func() (err error) {
		conn, err = dial(ctx, host, addr)
		if err == nil && settled.Swap(true) {
			return conn.Close()
		}
		return err
	})
	if connected := settled.Swap(true); connected {
		return conn, nil
	}
	return nil, named(host, err)
}

// exec runs a script, with payload after it on standard input. It returns the
// exit status and the end of standard error, or an error if the script did not
// reach its end.
func (s Shell) exec(ctx context.Context, host string, script *shell.Script, payload io.Reader, stdout, stderr io.Writer) (code int, said string, err error) {
	if s.Exec == nil {
		return 0, "", fmt.Errorf("%s: the transport's Exec function is not set", host)
	}
	if ctx.Err() != nil {
		return 0, "", named(host, context.Cause(ctx))
	}
	command, stdin := script.Command(payload)
	var last tail
	out := script.Frame(cmp.Or(stdout, io.Discard))
	errOut := script.Frame(io.MultiWriter(&last, cmp.Or(stderr, io.Discard)))

	ctx, w := watch(ctx, cmp.Or(s.Timeout, defaultTimeout))
	err = within(ctx, execGrace, func() error {
		return s.Exec(ctx, host, command, w.reader(stdin), w.writer(out), w.writer(errOut))
	})
	interrupted := context.Cause(ctx)
	sent, failed := w.stop()
	failed = cmp.Or(failed, errOut.Flush())

	said = printable(string(last) + errOut.Noise())
	code, ended := out.Status()
	switch {
	case failed != nil:
		return 0, "", named(host, failed)
	case ended:
		return code, said, nil
	case interrupted != nil:
		return 0, "", named(host, interrupted)
	case err == nil:
		err = errors.New("the command did not run to its end")
	case !sent && !errors.Is(err, ErrUnreachable):
		err = fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	// A login that runs nothing, such as nologin, explains itself on standard output.
	said = cmp.Or(said, printable(out.Noise()))
	if said != "" && !strings.Contains(err.Error(), said) {
		err = fmt.Errorf("%w: %s", err, said)
	}
	return 0, "", named(host, err)
}

// named starts an error's text with the host's name.
func named(host string, err error) error {
	if err == nil || strings.HasPrefix(err.Error(), host+": ") {
		return err
	}
	return fmt.Errorf("%s: %w", host, err)
}

// printable trims a host's words and drops what would steer a terminal.
func printable(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text))
}

// A tail keeps the last [maxStderr] bytes written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-maxStderr):]
	return len(p), nil
}
