package ssh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/crypto/ssh"

	"github.com/keelson/keelson/internal/shell"
	"github.com/keelson/keelson/transport"
)

// A command is a line for a login shell, with its streams. They may be touched
// for a moment after the command was cancelled, which [transport.Shell] allows.
type command struct {
	line           string
	stdin          io.Reader
	stdout, stderr io.Writer
	// inputBuffer is the size of the buffer through which stdin is sent.
	inputBuffer int
}

// A session keeps its buffer for as long as it lives, and sends only scripts.
const sessionBuffer, uploadBuffer = 4 << 10, 32 << 10

type (
	runFunc  func(context.Context, command) error
	wrapFunc func(context.Context, runFunc, command) error
)

// A startError says that a command has not been given its input, and so has done nothing.
type startError struct{ error }

func (e startError) Unwrap() error { return e.error }

// exec is the [transport.ExecFunc].
func (t *Transport) exec(ctx context.Context, name, line string, stdin io.Reader, stdout, stderr io.Writer) error {
	ctx, h, done, err := t.begin(ctx, name)
	if err != nil {
		return err
	}
	defer done()
	cmd := command{line, stdin, stdout, stderr, uploadBuffer}
	var s *server
	isRoot := os.Geteuid() == 0
	if !h.local {
		s, err = h.server()
		if err != nil {
			return unreachable(err)
		}
		isRoot = s.login.user == "root"
	}
	become, err := h.sudo.wrapper(isRoot)
	switch {
	case err != nil:
		return unreachable(err)
	case h.local:
		return become(ctx, t.runLocal, cmd)
	}
	return t.run(ctx, s, become, cmd)
}

// runLocal runs a command on the control node.
func (t *Transport) runLocal(ctx context.Context, cmd command) error {
	// Given any reader but a file, os/exec would wait for a read of it that
	// only the end of the command interrupts.
	r, w, err := os.Pipe()
	if err != nil {
		return unreachable(err)
	}
	defer func() { _, _ = r.Close(), w.Close() }()
	t.tasks.Go(func() {
		_, _ = io.Copy(w, cmd.stdin)
		_ = w.Close()
	})
	return transport.Local(nil).Exec(ctx, "", cmd.line, r, cmd.stdout, cmd.stderr)
}

// run runs a command over SSH.
func (t *Transport) run(ctx context.Context, s *server, become wrapFunc, cmd command) error {
	for {
		c, fresh, err := t.hostPool.take(ctx, s, forCommand)
		if err != nil {
			return unreachable(err)
		}
		if shell.FitsSession(cmd.line) && s.sessions.Load() != sessionsFail {
			err = c.runScript(ctx, become, cmd)
		} else {
			err = c.runInNewShell(ctx, become, cmd)
		}
		_, notStarted := errors.AsType[startError](err)
		if notStarted {
			c.retire()
		}
		c.release(forCommand)
		if !notStarted {
			return err
		}
		// It is safe to start it again if an old connection turned out to be dead.
		if fresh || ctx.Err() != nil {
			return unreachable(fmt.Errorf("%v: logged in, but cannot start a command: %w", s.login, err))
		}
	}
}

// runInNewShell runs a command beside the connection's session, or where the server allows
// only one, in its place.
func (c *conn) runInNewShell(ctx context.Context, become wrapFunc, cmd command) error {
	err := become(ctx, c.run, cmd)
	if refusal(err) == nil || c.session == nil {
		return err
	}
	bounded, _, cancel := withDeadline(ctx, c.login.timeout)
	defer cancel()
	c.endSession(bounded)
	return become(ctx, c.run, cmd)
}

// run runs a command on a channel of its own.
func (c *conn) run(ctx context.Context, cmd command) error {
	ch, err := c.start(ctx, cmd.line)
	if err != nil {
		return startError{err}
	}
	return c.finish(ctx, ch, cmd)
}

// start opens a session and starts a command in it.
func (c *conn) start(ctx context.Context, line string) (channel, error) {
	ctx, _, cancel := withDeadline(ctx, c.login.timeout)
	defer cancel()
	return c.await(ctx, func() (ch channel, err error) {
		// With MaxSessions 1, sshd refuses a session that arrives together with
		// the end of the last. By the time that we hear so, it has caught up.
		for range 3 {
			asked := time.Now()
			ch.Channel, ch.requests, err = c.client.OpenChannel("session", nil)
			c.timeAnswer(asked)
			if refusal(err) == nil {
				break
			}
		}
		if err != nil {
			return ch, err
		}
		asked := time.Now()
		ok, err := ch.SendRequest("exec", true, ssh.Marshal(struct{ Line string }{line}))
		c.timeAnswer(asked)
		if err == nil && !ok {
			err = errors.New("the server refuses")
		}
		return ch, err
	})
}

// finish connects a started command to its streams, and waits for its end.
func (c *conn) finish(ctx context.Context, ch channel, cmd command) error {
	c.t.tasks.Go(func() {
		_, _ = io.CopyBuffer(ch, cmd.stdin, make([]byte, cmd.inputBuffer))
		_ = ch.CloseWrite()
	})
	ended := make(chan error, 1)
	c.t.tasks.Go(func() {
		var output sync.WaitGroup
		output.Go(func() { drain(cmd.stdout, ch) })
		output.Go(func() { drain(cmd.stderr, ch.Stderr()) })
		err := exitStatus(ch.requests)
		output.Wait()
		ended <- err
	})
	select {
	case err := <-ended:
		if !errors.Is(err, errNoStatus) {
			return err
		}
		c.retire()
		if cause := context.Cause(c.life); cause != nil {
			return fmt.Errorf("the outcome of a command is unknown: %w", cause)
		}
		return err
	case <-ctx.Done():
		// The session lasts as long as its process, and may be the only one allowed.
		c.retire()
		c.t.tasks.Go(func() { _ = ch.Close() })
		return context.Cause(ctx)
	}
}

// drain copies r to w and, if w fails, reads on so that the command can end.
func drain(w io.Writer, r io.Reader) {
	if _, err := io.CopyBuffer(w, r, make([]byte, 8<<10)); err != nil {
		_, _ = io.Copy(io.Discard, r)
	}
}

var errNoStatus = errors.New("the outcome of a command is unknown: the connection was lost")

// exitStatus reads a session's requests until it closes, and returns how its
// command ended.
func exitStatus(requests <-chan *ssh.Request) error {
	err := errNoStatus
	for r := range requests {
		var status struct{ Code uint32 }
		var signal struct {
			Name string
			Rest []byte `ssh:"rest"`
		}
		switch {
		case r.Type == "exit-status" && ssh.Unmarshal(r.Payload, &status) == nil:
			err = nil
			if status.Code != 0 {
				err = fmt.Errorf("exit status %d", status.Code)
			}
		case r.Type == "exit-signal" && ssh.Unmarshal(r.Payload, &signal) == nil:
			err = errors.New("killed by SIG" + printable(signal.Name))
		}
		_ = r.Reply(false, nil) // sent only if the host wants one
	}
	return err
}

// printable makes one line of a host's words, with nothing in it that would
// steer a terminal.
func printable(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || unicode.IsControl(r) }), " ")
}
