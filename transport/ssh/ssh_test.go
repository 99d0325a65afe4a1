//go:build linux

package ssh

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/youmark/pkcs8"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	transporttest.Conformance(t, s.transport(t, 1, nil), transporttest.Target{
		Host: "h0", Dir: s.dir, Listen: func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") },
	})
}

// TestEveryStageEnds has a host fall silent at each stage, with and without a
// jump host before it, and ends the wait in each possible way.
func TestEveryStageEnds(t *testing.T) {
	t.Parallel()
	for _, stage := range []string{atAccept, atExchange, atLogin, atOpen, atExec, atOutput} {
		for _, way := range []string{"time-out", "cancel", "Close", "cancel behind a jump host"} {
			t.Run(stage+"/"+way, func(t *testing.T) {
				t.Parallel()
				s := newServer(t)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				tr := s.transport(t, 1, func(c *inventory.Connection, cfg *Config) {
					cfg.ConnectTimeout, cfg.Timeout = time.Hour, time.Hour
					switch {
					case way == "time-out" && stage == atOutput:
						cfg.Timeout = 100 * time.Millisecond
					case way == "time-out":
						c.Timeout = 100 * time.Millisecond
					case strings.HasSuffix(way, "jump host"):
						gate := newServer(t)
						c.Jump, cfg.TrustOnFirstUse = []inventory.Connection{gate.connection()}, true
					}
				})
				s.setHook(func(at string, _ net.Conn) {
					if at != stage {
						return
					}
					if way == "Close" {
						_ = tr.Close()
					} else if way != "time-out" {
						cancel()
					}
					<-s.ctx.Done()
				})
				want := map[string]string{"time-out": "no answer", "Close": "transport is closed"}[way]
				err := runTrue(ctx, tr, "h0")
				wantError(t, err, "h0: ", want)
				if want == "" && !errors.Is(err, context.Canceled) {
					t.Errorf("got %v, want a cancellation", err)
				}
			})
		}
	}
}

func TestDroppedHandshakesAreRetriedWithABound(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	var drops atomic.Int32
	s.setHook(func(stage string, c net.Conn) {
		if stage == atAccept && drops.Add(-1) >= 0 {
			_ = c.Close()
		}
	})
	tr := s.transport(t, 2, func(c *inventory.Connection, _ *Config) { c.Timeout = 2 * time.Second })
	drops.Store(3)
	must(t, runTrue(t.Context(), tr, "h0"))
	s.wantDials(t, 4)
	drops.Store(1000)
	wantError(t, runTrue(t.Context(), tr, "h1"), "h1: unreachable", "MaxStartups")
	s.wantDials(t, 4+1+maxDrops)
}

func TestOnlyACommandThatGotNoInputIsRetried(t *testing.T) {
	t.Parallel()
	for stage, retried := range map[string]bool{atOpen: true, atExec: true, atOutput: false} {
		s := newServer(t)
		tr := s.transport(t, 1, nil)
		// This leaves a connection that has no session.
		must(t, tr.Write(t.Context(), "h0", transport.File{Path: "large", Mode: 0o600, Content: transport.Bytes(make([]byte, 1<<20))}))
		s.setHook(func(at string, c net.Conn) {
			if at == stage {
				s.setHook(nil)
				if stage != atOutput {
					_ = c.Close()
					return
				}
				s.tasks.Go(func() { // hang up once the command has acted
					_, _ = os.ReadFile(filepath.Join(s.dir, "fifo"))
					_ = c.Close()
				})
			}
		})
		script := "echo ran >>runs"
		if !retried {
			must(t, syscall.Mkfifo(filepath.Join(s.dir, "fifo"), 0o600))
			script += "; : >fifo; exec sleep 600"
		}
		err := tr.Run(t.Context(), "h0", transport.Cmd{Args: []string{"sh", "-c", script}})
		if retried {
			must(t, err)
			s.wantDials(t, 2)
		} else if wantError(t, err, "outcome of a command is unknown"); errors.Is(err, transport.ErrUnreachable) {
			t.Error("a command that ran is reported as never sent")
		}
		if runs, _ := os.ReadFile(filepath.Join(s.dir, "runs")); string(runs) != "ran\n" {
			t.Errorf("dropped at %s: the command left %q", stage, runs)
		}
	}
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	one := &inventory.Inventory{Hosts: []inventory.Host{{Name: "a"}}}
	for want, call := range map[string]func() (*Transport, error){
		"no inventory": func() (*Transport, error) { return New(nil, Config{}) },
		"at least 2":   func() (*Transport, error) { return New(one, Config{MaxConnections: 1}) },
		"negative":     func() (*Transport, error) { return New(one, Config{Timeout: -1}) },
		"/absent":      func() (*Transport, error) { return New(one, Config{ConfigFile: "/absent"}) },
		"lists a twice": func() (*Transport, error) {
			return New(&inventory.Inventory{Hosts: []inventory.Host{{Name: "a"}, {Name: "a"}}}, Config{ConfigFile: None})
		},
	} {
		_, err := call()
		wantError(t, err, want)
	}

	s := newServer(t)
	vault := errors.New("a vault value")
	tr := s.transport(t, 1, func(c *inventory.Connection, _ *Config) { c.Err = vault })
	if err := runTrue(t.Context(), tr, "h0"); !errors.Is(err, vault) || !errors.Is(err, transport.ErrUnreachable) {
		t.Errorf("got %v, want the inventory's error", err)
	}
	wantError(t, runTrue(t.Context(), tr, "other"), "other: unreachable", "no such host")
	must(t, tr.Close())
	_, err := tr.Dial(t.Context(), "h0", "127.0.0.1:1")
	wantError(t, err, "h0: unreachable", "closed")
	s.wantDials(t, 0)
}

func TestAskingStopsTheClockAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	private, err := ssh.ParseRawPrivateKey([]byte(s.keyText))
	must(t, err)
	der, err := pkcs8.MarshalPrivateKey(*private.(*ed25519.PrivateKey), []byte(testPassword), nil)
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	tr := s.transport(t, 1, func(c *inventory.Connection, cfg *Config) {
		c.Key, c.Timeout = inventory.Secret(pem.EncodeToMemory(&pem.Block{Type: encryptedPKCS8, Bytes: der})), 2*time.Second
		cfg.Ask = func(asking context.Context, _ string) (string, error) {
			cancel()
			select {
			case <-asking.Done():
				return "", asking.Err()
			case <-time.After(c.Timeout + 100*time.Millisecond):
				return testPassword, nil
			}
		}
	})
	if err := runTrue(ctx, tr, "h0"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
	must(t, runTrue(t.Context(), tr, "h0"))
}

func TestSilentAgent(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	agent, err := net.Listen("unix", filepath.Join(s.dir, "agent"))
	must(t, err)
	defer func() { _ = agent.Close() }()
	tr := s.transport(t, 1, func(c *inventory.Connection, cfg *Config) {
		c.Key, c.Timeout, cfg.Agent = "", 200*time.Millisecond, agent.Addr().String()
	})
	wantError(t, runTrue(t.Context(), tr, "h0"), "no answer within 200ms")
}

func TestFirstUseRecordsAKeyOnce(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	file := s.write(t, "known_hosts", "# no last newline")
	firstUse := func(_ *inventory.Connection, cfg *Config) { cfg.TrustOnFirstUse = true }
	if err := runTrue(t.Context(), s.transport(t, 1, func(c *inventory.Connection, _ *Config) {
		c.SSHArgs = []string{"-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"}
	}), "h0"); !errors.Is(err, ErrUnknownHost) {
		t.Errorf("got %v, want ErrUnknownHost whatever the inventory says", err)
	}
	must(t, visit(t.Context(), s.transport(t, 8, firstUse), 8, 8))
	want := "# no last newline\n" + knownhosts.Line([]string{s.addr.String()}, s.hostKey.PublicKey()) + "\n"
	if got, _ := os.ReadFile(file); string(got) != want {
		t.Errorf("known_hosts holds %q, want %q", got, want)
	}

	other, _ := newSigner(t)
	s.write(t, "known_hosts", "\n"+knownhosts.Line([]string{s.addr.String()}, other.PublicKey()))
	s.setHook(func(stage string, _ net.Conn) {
		if stage == atLogin {
			t.Error("a credential was offered to a host whose key has changed")
		}
	})
	wantError(t, runTrue(t.Context(), s.transport(t, 1, firstUse), "h0"), "has changed", file+":2")
}

func TestNoSecretInErrorsOrLogs(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.write(t, "sudo", fakeSudo)
	const secret = "wrong-" + testPassword
	_, strange := newSigner(t)
	core, logs := observer.New(zap.DebugLevel)
	var text strings.Builder
	for _, change := range []func(*inventory.Connection){
		func(c *inventory.Connection) { c.Key, c.Password = strange, secret },
		func(c *inventory.Connection) { c.Key = strange[:200] },
		func(c *inventory.Connection) { c.Sudo, c.SudoPassword = true, secret },
		func(c *inventory.Connection) { c.Sudo, c.SudoPassword = true, secret+"\n" },
		func(c *inventory.Connection) { c.SSHArgs = []string{"-o", "ProxyCommand=connect --password " + secret} },
		func(c *inventory.Connection) { c.SSHArgs = []string{"-o", "ProxyCommand=sshpass", "-C", secret} },
		func(c *inventory.Connection) {
			c.SSHArgs = []string{"-o", fmt.Sprintf("ProxyCommand=sshpass -p %s ssh -W %%h:%%p -p %d u@127.0.0.1", secret, c.Port)}
		},
	} {
		tr := s.transport(t, 1, func(c *inventory.Connection, cfg *Config) { change(c); cfg.Logger = zap.New(core) })
		err := runTrue(t.Context(), tr, "h0")
		wantError(t, err, "h0: unreachable: ")
		must(t, tr.Close())
		fmt.Fprintf(&text, "%+v\n", err)
	}
	for _, entry := range logs.All() {
		fmt.Fprintln(&text, entry.Message, entry.ContextMap())
	}
	for _, s := range []string{testPassword, string(strange[130:170]), string(s.keyText[130:170])} {
		if strings.Contains(text.String(), s) || logs.Len() == 0 {
			t.Errorf("want logs, and no %q in:\n%s", s, &text)
		}
	}
}

func TestWrongPasswordIsSentOnce(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	with := func(password inventory.Secret) *Transport {
		return s.transport(t, 1, func(c *inventory.Connection, _ *Config) { c.Key, c.Password = "", password })
	}
	tr := with("wrong")
	var calls sync.WaitGroup
	for range 5 {
		calls.Go(func() { wantError(t, runTrue(t.Context(), tr, "h0"), "the password was refused") })
	}
	calls.Wait()
	s.wantDials(t, 1)
	must(t, runTrue(t.Context(), with(testPassword), "h0"))
}

func TestACodeIsAskedOfTheUser(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.wantsCode.Store(true)
	with := func(ask func(context.Context, string) (string, error)) *Transport {
		return s.transport(t, 1, func(c *inventory.Connection, cfg *Config) { c.Key, c.Password, cfg.Ask = "", testPassword, ask })
	}
	must(t, runTrue(t.Context(), with(func(_ context.Context, question string) (string, error) {
		if !strings.HasSuffix(question, ": Verification code:") {
			t.Errorf("asked %q", question)
		}
		return "123456", nil
	}), "h0"))
	wantError(t, runTrue(t.Context(), with(nil), "h0"), `asks "Verification code:": there is nobody to answer`)
}
