//go:build linux

package ssh

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// countShells returns how many commands the server has started.
func (s *testServer) countShells() *atomic.Int32 {
	var n atomic.Int32
	s.setHook(func(stage string, _ net.Conn) {
		if stage == atExec {
			n.Add(1)
		}
	})
	return &n
}

// skipTrial keeps a machine that stalls in the first command from costing h0 its shared shell.
func skipTrial(t *testing.T, tr *Transport) {
	t.Helper()
	server, err := tr.hosts["h0"].server()
	must(t, err)
	server.sessions.Store(sessionsWork)
}

func sh(t *testing.T, tr *Transport, script string) (string, error) {
	t.Helper()
	out, err := transport.Output(t.Context(), tr, "h0", "sh", "-c", script)
	return string(out), err
}

func TestScriptsShareAShellAndNothingElse(t *testing.T) {
	t.Parallel()
	for _, sudo := range []bool{false, true} {
		s := newServer(t)
		s.write(t, "sudo", fakeSudo)
		shells := s.countShells()
		tr := s.transport(t, 1, func(c *inventory.Connection, _ *Config) { c.Sudo, c.SudoPassword = sudo, testPassword })
		skipTrial(t, tr)
		must(t, tr.Run(t.Context(), "h0", transport.Cmd{Args: []string{"true"}, Env: []string{"LEFT=over"}}))
		must(t, tr.Write(t.Context(), "h0", transport.File{Path: "small", Mode: 0o600, Content: transport.Bytes([]byte("x"))}))
		_, err := sh(t, tr, "printf out; printf err >&2; exit 7")
		if exit, ok := errors.AsType[*transport.ExitError](err); !ok || exit.Code != 7 || exit.Stderr != "err" {
			t.Errorf("got %#v, want status 7 and the program's own words", err)
		}
		must(t, tr.Write(t.Context(), "h0", transport.File{Path: "large", Mode: 0o600, Content: transport.Bytes(make([]byte, 1<<20))}))
		if out, err := sh(t, tr, `cat; printf %s "$LEFT-$(umask)"`); out != "-0022" || err != nil {
			t.Errorf("a later script saw %q, %v", out, err)
		}
		if n := shells.Load(); n != 2 {
			t.Errorf("sudo=%v: %d shells were started, want one for the scripts and one for the upload", sudo, n)
		}
		s.wantDials(t, 1)
	}
}

func TestAProcessLeftBehindWritesIntoItsOwnCommand(t *testing.T) {
	t.Parallel()
	tr := newServer(t).transport(t, 1, nil)
	_, err := sh(t, tr, "(sleep 0.2; echo late; echo late >&2) &")
	must(t, err)
	var stdout, stderr strings.Builder
	must(t, tr.Run(t.Context(), "h0", transport.Cmd{Args: []string{"sleep", "0.4"}, Stdout: &stdout, Stderr: &stderr}))
	if stdout.Len()+stderr.Len() > 0 {
		t.Errorf("the next command printed %q and %q", &stdout, &stderr)
	}
}

func TestAKilledScriptEndsItsShell(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.write(t, "chmod", "#!/bin/sh\nrm chmod; kill -KILL $PPID\n")
	tr := s.transport(t, 1, nil)
	file := transport.File{Path: "key", Mode: 0o600, Content: transport.Bytes([]byte("secret"))}
	if err := tr.Write(t.Context(), "h0", file); err == nil {
		t.Fatal("a killed write succeeded")
	}
	must(t, tr.Write(t.Context(), "h0", file))
	if left, _ := filepath.Glob(filepath.Join(s.dir, ".keelson-stage-*")); len(left) > 0 {
		t.Errorf("the next write left %v", left)
	}
}

func TestALoginThatRedirectsOutputGetsAShellForEachCommand(t *testing.T) {
	t.Parallel()
	for _, redirection := range []string{"2>/dev/null", "2>&1", "| sed ''"} {
		t.Run(redirection, func(t *testing.T) {
			t.Parallel()
			s := newServer(t)
			s.write(t, "sh", "#!/bin/sh\n/bin/sh \"$@\" "+redirection+"\n")
			tr := s.transport(t, 1, nil)
			for range 2 {
				_, err := tr.Read(t.Context(), "h0", transport.Query{Want: transport.Clock})
				must(t, err)
			}
			if server, _ := tr.hosts["h0"].server(); server.sessions.Load() != sessionsFail {
				t.Error("each command would wait for the trial again")
			}
			s.wantDials(t, 1)
		})
	}
}

func TestAShellThatDiedIsReplaced(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.write(t, "sh", "#!/bin/sh\necho $$ >>pids\nexec /bin/sh \"$@\"\n")
	tr := s.transport(t, 1, nil)
	skipTrial(t, tr)
	must(t, runTrue(t.Context(), tr, "h0"))
	text, err := os.ReadFile(filepath.Join(s.dir, "pids"))
	must(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	must(t, err)
	must(t, syscall.Kill(pid, syscall.SIGKILL))
	<-tr.hostPool.idle[0].session.done
	must(t, runTrue(t.Context(), tr, "h0"))
	s.wantDials(t, 1)
}

func TestAScriptIsNotSentIntoAConnectionThatDiedWhileIdle(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	var mute atomic.Bool
	tr := s.transport(t, 1, func(_ *inventory.Connection, cfg *Config) { cfg.Dial = s.dialForgotten(&mute) })
	must(t, runTrue(t.Context(), tr, "h0"))
	tr.AwaitIdle()
	mute.Store(true)
	_, err := sh(t, tr, "echo ran >>runs")
	must(t, err)
	s.wantDials(t, 2)
	if runs, _ := os.ReadFile(filepath.Join(s.dir, "runs")); string(runs) != "ran\n" {
		t.Errorf("the command left %q", runs)
	}
}

func TestTheQuickestAnswerIsTheRoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c conn
		for _, took := range []time.Duration{400 * time.Millisecond, time.Millisecond, 3 * time.Second} {
			c.timeAnswer(time.Now().Add(-took))
		}
		if got := c.trustedFor(); got != 5*time.Millisecond {
			t.Errorf("after a slow login and a stall, an idle connection is trusted for %v", got)
		}
	})
}

// dialForgotten makes connections of which the first to be written to after forget is set
// breaks, as one does that a firewall has forgotten.
func (s *testServer) dialForgotten(forget *atomic.Bool) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		c, err := s.dial(ctx, network, addr)
		return forgottenConn{c, forget}, err
	}
}

type forgottenConn struct {
	net.Conn
	forget *atomic.Bool
}

func (c forgottenConn) Write(p []byte) (int, error) {
	if c.forget.Swap(false) {
		return len(p), c.Close()
	}
	return c.Conn.Write(p)
}
