package ssh

import (
	"bytes"
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/shell"
)

// trustedRoundTrips is for how long after a command its connection is taken to be alive.
// Later the host is asked first, which costs a round trip: a script that is sent into a
// dead connection has an unknown outcome, where it could have gone over a new one.
const trustedRoundTrips = 5

// A session is a shell on a host that runs one script after another. A script takes one
// round trip there. In a shell of its own it takes three, and up to five with sudo.
type session struct {
	end context.CancelFunc
	// done is closed once the shell's command has returned err.
	done chan struct{}
	err  error

	// next hands over an input at the moment when the shell can take it.
	next    chan func() ([]byte, error)
	sending bytes.Reader
	turn    atomic.Pointer[shell.Turn]
	// used is when the last script ended.
	used time.Time
}

// runScript runs a command that fits a session. The caller holds c for a command.
func (c *conn) runScript(ctx context.Context, become wrapFunc, cmd command) error {
	if err := c.checkSession(ctx); err != nil {
		return startError{err}
	}
	turn := shell.NewTurn(cmd.line, cmd.stdout, cmd.stderr)
	reused := c.session != nil
	if reused {
		c.session.turn.Store(turn)
	} else {
		c.session = c.newSession(become, turn)
	}
	s := c.session
	sent, err := s.run(ctx, turn, cmd.stdin)
	if err == nil && !s.ended() {
		s.used = time.Now()
		return nil
	}
	c.session = nil
	if ctx.Err() != nil {
		c.retire()
	}
	s.end()
	if reused && !sent && ctx.Err() == nil {
		return c.runScript(ctx, become, cmd)
	}
	return err
}

// checkSession drops a session that has ended, and asks the host about one that has been idle.
func (c *conn) checkSession(ctx context.Context) error {
	if c.session == nil {
		return nil
	}
	var err error
	if time.Since(c.session.used) > trustedRoundTrips*time.Duration(c.roundTrip.Load()) {
		err = c.ping(ctx)
	}
	if c.session.ended() {
		c.session = nil
	}
	return err
}

func (c *conn) newSession(become wrapFunc, first *shell.Turn) *session {
	s := &session{done: make(chan struct{}), next: make(chan func() ([]byte, error))}
	ctx, end := context.WithCancel(c.t.life)
	s.end = end
	s.turn.Store(first)
	stdout := outputFunc(func(p []byte) (int, error) { return s.turn.Load().Stdout.Write(p) })
	stderr := outputFunc(func(p []byte) (int, error) { return s.turn.Load().Stderr.Write(p) })
	c.t.tasks.Go(func() {
		defer end()
		s.err = become(ctx, c.run, command{shell.SessionLine, s, stdout, stderr})
		close(s.done)
	})
	return s
}

// run sends a script and waits for its end. It reports whether the shell took it.
func (s *session) run(ctx context.Context, turn *shell.Turn, script io.Reader) (sent bool, err error) {
	input := func() ([]byte, error) {
		text, err := io.ReadAll(script)
		return turn.Input(text), err
	}
	next, stdout, stderr := s.next, turn.Stdout.Ended, turn.Stderr.Ended
	for stdout != nil || stderr != nil {
		select {
		case next <- input:
			next, sent = nil, true
		case <-stdout:
			stdout = nil
		case <-stderr:
			stderr = nil
		case <-s.done:
			turn.Stdout.Flush()
			turn.Stderr.Flush()
			return sent, s.err
		case <-ctx.Done():
			return sent, context.Cause(ctx)
		}
	}
	return sent, nil
}

// Read is the shell's standard input.
func (s *session) Read(p []byte) (int, error) {
	if s.sending.Len() == 0 {
		select {
		case input := <-s.next:
			text, err := input()
			if err != nil {
				return 0, err
			}
			s.sending.Reset(text)
		case <-s.done:
			return 0, io.EOF
		}
	}
	return s.sending.Read(p)
}

func (s *session) ended() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// endSession has an idle shell exit, and waits for that.
func (c *conn) endSession(ctx context.Context) {
	s := c.session
	c.session = nil
	defer s.end()
	select {
	case s.next <- func() ([]byte, error) { return nil, io.EOF }:
	case <-s.done:
	case <-ctx.Done():
	}
	select {
	case <-s.done:
	case <-ctx.Done():
	}
}

type outputFunc func([]byte) (int, error)

func (f outputFunc) Write(p []byte) (int, error) { return f(p) }
