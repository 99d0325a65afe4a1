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

// trialTime is how long a host's first script may take before its shell is told to exit.
// A login that redirects or buffers output shows a script's end in no other way.
const trialTime = 2 * time.Second

// What is known of sessions on a server.
const (
	sessionsUntried = iota
	sessionsWork
	sessionsFail
)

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
	request atomic.Pointer[shell.Request]
	// used is when the last script ended.
	used time.Time
	// trial, unless zero, is how long a script may take before the input is closed.
	trial   time.Duration
	closing bool
}

// runScript runs a command that fits a session. The caller holds c for a command.
func (c *conn) runScript(ctx context.Context, become wrapFunc, cmd command) error {
	if err := c.checkSession(ctx); err != nil {
		return startError{err}
	}
	request := shell.NewRequest(cmd.line, cmd.stdout, cmd.stderr)
	reused := c.session != nil
	if reused {
		c.session.request.Store(request)
	} else {
		c.session = c.newSession(become, request)
	}
	s := c.session
	sent, err := s.run(ctx, request, cmd.stdin)
	if err == nil && !s.ended() && !s.closing {
		s.used = time.Now()
		s.trial = 0
		c.server.sessions.Store(sessionsWork)
		return nil
	}
	if s.closing {
		c.server.sessions.CompareAndSwap(sessionsUntried, sessionsFail)
	}
	c.session = nil
	if ctx.Err() != nil {
		c.retire()
	}
	s.end()
	diedWhileIdle := reused && !sent && ctx.Err() == nil
	if diedWhileIdle {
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
	if time.Since(c.session.used) > c.trustedFor() {
		err = c.ping(ctx)
	}
	if c.session.ended() {
		c.session = nil
	}
	return err
}

func (c *conn) trustedFor() time.Duration {
	return trustedRoundTrips * time.Duration(c.roundTrip.Load())
}

func (c *conn) newSession(become wrapFunc, first *shell.Request) *session {
	s := &session{done: make(chan struct{}), next: make(chan func() ([]byte, error))}
	ctx, end := context.WithCancel(c.t.life)
	s.end = end
	s.request.Store(first)
	if c.server.sessions.Load() == sessionsUntried {
		s.trial = trialTime
	}
	stdout := outputFunc(func(p []byte) (int, error) { return s.request.Load().Stdout.Write(p) })
	stderr := outputFunc(func(p []byte) (int, error) { return s.request.Load().Stderr.Write(p) })
	c.t.tasks.Go(func() {
		defer end()
		s.err = become(ctx, c.run, command{shell.SessionLine, s, stdout, stderr, sessionBuffer})
		close(s.done)
	})
	return s
}

// run sends a script and waits for its end. It reports whether the shell took it.
func (s *session) run(ctx context.Context, request *shell.Request, script io.Reader) (sent bool, err error) {
	input := func() ([]byte, error) {
		text, err := io.ReadAll(script)
		return request.Input(text), err
	}
	next, stdout, stderr := s.next, request.Stdout.Ended, request.Stderr.Ended
	var trialEnd <-chan time.Time
	// A shell that has been told to exit is waited for, or the connection could not be used again.
	for stdout != nil || stderr != nil || s.closing {
		select {
		case next <- input:
			next, sent = nil, true
			if s.trial > 0 && !s.closing {
				trialEnd = time.After(s.trial)
			}
		case <-trialEnd:
			next, input, s.closing = s.next, endOfInput, true
		case <-stdout:
			stdout = nil
		case <-stderr:
			stderr = nil
		case <-s.done:
			request.Stdout.Flush()
			request.Stderr.Flush()
			return sent, s.err
		case <-ctx.Done():
			return sent, context.Cause(ctx)
		}
	}
	return sent, nil
}

func endOfInput() ([]byte, error) { return nil, io.EOF }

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
	n, err := s.sending.Read(p)
	if s.sending.Len() == 0 {
		s.sending.Reset(nil)
	}
	return n, err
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
	case s.next <- endOfInput:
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
