//go:build lab

package ssh_test

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/ssh"
)

// onOutput is a writer that calls a function.
type onOutput func()

func (f onOutput) Write(p []byte) (int, error) { f(); return len(p), nil }

// counted returns a command that leaves a line in a file, calls started, and
// then waits for ever.
func counted(file string, started func()) transport.Cmd {
	return transport.Cmd{Args: []string{"sh", "-c", "echo ran >>" + file + "; seq 100; exec sleep infinity"}, Stdout: onOutput(started)}
}

func impatient(_ *inventory.Connection, cfg *ssh.Config) { cfg.ConnectTimeout = 3 * time.Second }

func TestLabSilentHost(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	hosts := l.Boot(t, lab.Specs("h", 4)...)

	t.Run("accepts and says nothing", func(t *testing.T) {
		t.Parallel()
		hosts[0].Run(t, "systemctl", "kill", "--signal=STOP", "sshd")
		_ = connect(t, l, impatient).wantFailure(t, "h1", "connected, but not logged in: no answer within 3s")

		ctx, cancel := context.WithCancel(t.Context())
		defer time.AfterFunc(100*time.Millisecond, cancel).Stop()
		c := connect(t, l, func(c *inventory.Connection, _ *ssh.Config) { c.Timeout = time.Hour })
		if err := c.Run(ctx, "h1", transport.Cmd{Args: []string{"true"}}); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want a cancellation", err)
		}
	})
	t.Run("falls silent in a command", func(t *testing.T) {
		t.Parallel()
		h, c := hosts[1], connect(t, l, impatient)
		tunnel, err := c.Dial(t.Context(), h.Name, "127.0.0.1:22")
		must(t, err)
		err = c.Run(t.Context(), h.Name, counted("/opt/runs", func() { h.Unplug(t) }))
		wantError(t, err, "h2: ", "outcome of a command is unknown", "no answer for 6s")
		_, _ = io.Copy(io.Discard, tunnel) // it has ended too
		h.Plug(t)
		c.wantUser(t, h.Name, "root")
		if got := h.ReadFile(t, "/opt/runs"); got != "ran\n" || errors.Is(err, transport.ErrUnreachable) {
			t.Errorf("the command left %q, and failed with %v", got, err)
		}
	})
	t.Run("an idle connection freezes", func(t *testing.T) {
		t.Parallel()
		h, c := hosts[2], connect(t, l, impatient)
		c.wantUser(t, h.Name, "root")
		h.Run(t, "pkill", "-STOP", "--parent", h.MainPID(t, "sshd"))
		c.AwaitIdle()
		c.wantUser(t, h.Name, "root")
		c.wantDials(t, 2)
	})
	t.Run("a quiet command on a live host", func(t *testing.T) {
		t.Parallel()
		c := connect(t, l, impatient)
		must(t, c.Run(t.Context(), "h4", transport.Cmd{Args: []string{"sleep", "8"}}))
		err := c.Run(t.Context(), "h4", transport.Cmd{Args: []string{"sleep", "infinity"}, Timeout: 200 * time.Millisecond})
		wantError(t, err, "h4: no answer for 200ms")
	})
}

func TestLabInterruptions(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	h := l.Boot(t, lab.Spec{Name: "a", SSHD: []string{"MaxSessions 1"}})[0]
	c := connect(t, l, nil)

	t.Run("a reboot between commands", func(t *testing.T) {
		c.wantUser(t, "a", "root")
		h.Reboot(t)
		c.AwaitIdle()
		c.wantUser(t, "a", "root")
		c.wantDials(t, 2)
	})
	t.Run("the connection drops in a command", func(t *testing.T) {
		err := c.Run(t.Context(), "a", counted("/opt/dropped", func() { _ = h.Command("pkill", "-KILL", "--parent", h.MainPID(t, "sshd")).Run() }))
		wantError(t, err, "a: ", "outcome of a command is unknown")
		c.wantUser(t, "a", "root")
		if got := h.ReadFile(t, "/opt/dropped"); got != "ran\n" || errors.Is(err, transport.ErrUnreachable) {
			t.Errorf("the command left %q, and failed with %v", got, err)
		}
	})
	t.Run("cancel a command", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		if err := c.Run(ctx, "a", counted("/opt/cancelled", cancel)); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want a cancellation", err)
		}
		c.wantUser(t, "a", "root")
	})
	t.Run("cancel an upload", func(t *testing.T) {
		must(t, os.Mkdir(h.Path("/opt/dir"), 0o755))
		ctx, cancel := context.WithCancel(t.Context())
		finish := stalledUpload(ctx, t, c, "a", "/opt/dir/upload")
		eventually(t, "the upload is staged", func() bool { return h.Run(t, "ls", "-A", "/opt/dir") != "" })
		cancel()
		eventually(t, "the host has cleaned up", func() bool { return h.Run(t, "ls", "-A", "/opt/dir") == "" })
		if err := finish(); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want a cancellation", err)
		}
	})
	t.Run("endless output", func(t *testing.T) {
		out, err := transport.Output(t.Context(), c, "a", "yes")
		wantError(t, err, "a: ", "bytes of output")
		if len(out) > transport.MaxContent {
			t.Errorf("kept %d bytes", len(out))
		}
		c.wantUser(t, "a", "root")
	})
	t.Run("a start-up file that never stops printing", func(t *testing.T) {
		h.WriteFile(t, "/home/admin/.bashrc", "yes\n")
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		err := connect(t, l, func(c *inventory.Connection, _ *ssh.Config) { c.User = "admin" }).Run(ctx, "a", transport.Cmd{Args: []string{"true"}})
		if err == nil || ctx.Err() != nil || !strings.HasPrefix(err.Error(), "a: ") {
			t.Errorf("got %.200v, want an end before the context's", err)
		}
	})
}
