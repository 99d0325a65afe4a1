//go:build linux

package ssh

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// The stages of a connection, at which a testServer can misbehave.
const (
	atAccept   = "accept"
	atExchange = "key exchange"
	atLogin    = "login"
	atOpen     = "opening a channel"
	atExec     = "starting a command"
	atOutput   = "running a command"
)

// A testServer is an SSH server on loopback that runs commands on this machine.
// Every host of its inventory leads to it.
type testServer struct {
	ctx     context.Context
	dir     string // the home of the client, and where commands run
	addr    *net.TCPAddr
	hostKey ssh.Signer
	userKey ssh.PublicKey
	keyText inventory.Secret
	tasks   sync.WaitGroup

	wantsCode atomic.Bool // a password alone is not enough

	// hook is called at each stage. It may wait, or close the connection.
	hook atomic.Pointer[func(stage string, c net.Conn)]

	mu                sync.Mutex
	dials, open, most int // the client's connections: made, open now, and open at once
}

const testPassword = "s3cret-pa55word"

func newSigner(t testing.TB) (ssh.Signer, inventory.Secret) {
	t.Helper()
	_, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	signer, err := ssh.NewSignerFromKey(private)
	must(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	must(t, err)
	return signer, inventory.Secret(pem.EncodeToMemory(block))
}

func newServer(t testing.TB) *testServer {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	s := &testServer{ctx: t.Context(), dir: t.TempDir(), addr: ln.Addr().(*net.TCPAddr)}
	s.hostKey, _ = newSigner(t)
	user, text := newSigner(t)
	s.userKey, s.keyText = user.PublicKey(), text
	s.write(t, "known_hosts", knownhosts.Line([]string{s.addr.String()}, s.hostKey.PublicKey())+"\n")
	s.tasks.Go(func() {
		for {
			c, err := ln.Accept()
			if err != nil {
				return
			}
			s.tasks.Go(func() { s.serve(c) })
		}
	})
	t.Cleanup(func() { _ = ln.Close(); s.tasks.Wait() })
	return s
}

func (s *testServer) write(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(s.dir, name)
	must(t, os.WriteFile(path, []byte(text), 0o700))
	return path
}

func (s *testServer) setHook(f func(stage string, c net.Conn)) { s.hook.Store(&f) }

func (s *testServer) reach(stage string, c net.Conn) {
	if f := s.hook.Load(); f != nil && *f != nil {
		(*f)(stage, c)
	}
}

func (s *testServer) connection() inventory.Connection {
	return inventory.Connection{Address: "127.0.0.1", Port: s.addr.Port, User: "tester", Key: s.keyText}
}

// transport returns a Transport to hosts named h0, h1 and so on.
func (s *testServer) transport(t testing.TB, hosts int, change func(*inventory.Connection, *Config)) *Transport {
	t.Helper()
	cfg := Config{Home: s.dir, ConfigFile: None, Agent: None, KnownHosts: "~/known_hosts", Dial: s.dial}
	inv := new(inventory.Inventory)
	for i := range hosts {
		c := s.connection()
		if change != nil {
			change(&c, &cfg)
		}
		inv.Hosts = append(inv.Hosts, inventory.Host{Name: fmt.Sprint("h", i), Connection: c})
	}
	tr, err := New(inv, cfg)
	must(t, err)
	t.Cleanup(func() { _ = tr.Close() })
	return tr
}

func (s *testServer) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	c, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	s.count(1)
	return countedConn{c, sync.OnceFunc(func() { s.count(-1) })}, nil
}

func (s *testServer) count(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dials += max(0, n)
	s.open += n
	s.most = max(s.most, s.open)
}

func (s *testServer) counts() (dials, open, most int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dials, s.open, s.most
}

func (s *testServer) wantDials(t *testing.T, want int) {
	t.Helper()
	if got, _, _ := s.counts(); got != want {
		t.Errorf("made %d connections, want %d", got, want)
	}
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error { c.closed(); return c.Conn.Close() }

// A stallingKey lets a hook stop the key exchange.
type stallingKey struct {
	ssh.Signer
	signing func()
}

func (k stallingKey) Sign(rand io.Reader, data []byte) (*ssh.Signature, error) {
	k.signing()
	return k.Signer.Sign(rand, data)
}

func (s *testServer) serve(c net.Conn) {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = c.Close() })
	s.reach(atAccept, c)
	verdict := func(ok bool) (*ssh.Permissions, error) {
		s.reach(atLogin, c)
		if !ok {
			return nil, errors.New("refused")
		}
		return new(ssh.Permissions), nil
	}
	cfg := &ssh.ServerConfig{
		PublicKeyCallback: func(_ ssh.ConnMetadata, k ssh.PublicKey) (*ssh.Permissions, error) {
			return verdict(sameKey(k, s.userKey))
		},
		PasswordCallback: func(_ ssh.ConnMetadata, p []byte) (*ssh.Permissions, error) {
			return verdict(string(p) == testPassword)
		},
	}
	cfg.KeyboardInteractiveCallback = func(_ ssh.ConnMetadata, ask ssh.KeyboardInteractiveChallenge) (*ssh.Permissions, error) {
		answers, err := ask("", "", []string{"Verification code: ", "Kennwort: "}, []bool{false, false})
		return verdict(err == nil && slices.Equal(answers, []string{"123456", testPassword}))
	}
	if s.wantsCode.Load() {
		cfg.PasswordCallback = nil
	}
	cfg.AddHostKey(stallingKey{s.hostKey, func() { s.reach(atExchange, c) }})
	_, channels, requests, err := ssh.NewServerConn(c, cfg)
	if err != nil {
		return
	}
	s.tasks.Go(func() { ssh.DiscardRequests(requests) })
	for ch := range channels {
		s.tasks.Go(func() {
			s.reach(atOpen, c)
			if ch.ChannelType() == "session" {
				s.session(ctx, c, ch)
			} else {
				s.forward(ch)
			}
		})
	}
}

func (s *testServer) session(ctx context.Context, c net.Conn, open ssh.NewChannel) {
	ch, requests, err := open.Accept()
	if err != nil {
		return
	}
	defer func() { _ = ch.Close() }()
	var start struct{ Line string }
	r := <-requests
	if r == nil || ssh.Unmarshal(r.Payload, &start) != nil {
		return
	}
	s.reach(atExec, c)
	_ = r.Reply(true, nil)
	s.reach(atOutput, c)
	cmd := exec.CommandContext(ctx, "sh", "-c", start.Line)
	cmd.Dir, cmd.Env = s.dir, []string{"PATH=" + s.dir + ":/usr/bin:/bin"}
	cmd.Stdout, cmd.Stderr = ch, ch.Stderr()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return
	}
	s.tasks.Go(func() {
		_, _ = io.Copy(stdin, ch)
		_ = stdin.Close()
	})
	_ = cmd.Run()
	_, _ = ch.SendRequest("exit-status", false, ssh.Marshal(struct{ Code uint32 }{uint32(cmd.ProcessState.ExitCode())}))
}

func (s *testServer) forward(open ssh.NewChannel) {
	var to struct {
		Host string
		Port uint32
		Rest []byte `ssh:"rest"`
	}
	if ssh.Unmarshal(open.ExtraData(), &to) != nil || to.Host != "127.0.0.1" {
		_ = open.Reject(ssh.Prohibited, "open failed")
		return
	}
	c, err := net.Dial("tcp", net.JoinHostPort(to.Host, fmt.Sprint(to.Port)))
	if err != nil {
		_ = open.Reject(ssh.ConnectionFailed, "Connection refused")
		return
	}
	defer func() { _ = c.Close() }()
	ch, _, err := open.Accept()
	if err != nil {
		return
	}
	s.tasks.Go(func() {
		_, _ = io.Copy(ch, c)
		_ = ch.Close()
	})
	_, _ = io.Copy(c, ch)
}

func runTrue(ctx context.Context, tr *Transport, host string) error {
	return tr.Run(ctx, host, transport.Cmd{Args: []string{"true"}})
}

// A writerFunc is told of output.
type writerFunc func()

func (f writerFunc) Write(p []byte) (int, error) { f(); return len(p), nil }

// occupy starts a command that runs until the returned function cancels it.
func occupy(t *testing.T, tr *Transport, host string) (stop func() error) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	started, done := make(chan struct{}), make(chan error, 1)
	go func() {
		done <- tr.Run(ctx, host, transport.Cmd{
			Args:   []string{"sh", "-c", "echo " + strings.Repeat("x", 100) + "; exec sleep 600"},
			Stdout: writerFunc(sync.OnceFunc(func() { close(started) })),
		})
	}()
	select {
	case <-started:
	case err := <-done:
		t.Fatalf("the command ended: %v", err)
	}
	return func() error { cancel(); return <-done }
}
