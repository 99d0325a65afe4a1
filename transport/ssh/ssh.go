// Package ssh reaches an inventory's hosts over SSH.
//
// It logs in as the ssh command would: what the inventory leaves open comes from
// ~/.ssh/config, keys come from files and from the agent, and host keys are
// checked against known_hosts. It speaks the protocol itself and runs no program
// on the control node.
//
// Commands that follow one another share one connection to their host, and all
// hosts behind a jump host share one connection to that. A command that starts
// while another is running gets a connection of its own, so it never waits
// behind an upload. A connection that has dropped is dialled again, but a
// command that may have started is never repeated.
package ssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// None is the [Config.ConfigFile] or [Config.Agent] that says to use none.
const None = "none"

// ErrUnknownHost is wrapped by the error for a host that known_hosts has no key
// for. It is not wrapped for a key that has changed or was revoked.
var ErrUnknownHost = errors.New("unknown host key")

// A Config holds what is the same for all hosts. The zero value behaves like the
// user's ssh command in batch mode.
type Config struct {
	// KnownHosts is the one file of host keys to use. If it is empty, the files
	// are those of the SSH configuration.
	KnownHosts string
	// TrustOnFirstUse accepts the key of a host that has none on record, and
	// records it. A key that has changed is still refused. Nothing in an
	// inventory or in the SSH configuration turns this on.
	TrustOnFirstUse bool

	// ConfigFile is read in place of ~/.ssh/config and /etc/ssh/ssh_config, as
	// with ssh -F. It may be [None].
	ConfigFile string
	// Home is the directory that "~" stands for. The default is the user's.
	Home string
	// Agent is the path of the agent's socket, or [None]. The default comes from
	// the SSH configuration, or else from $SSH_AUTH_SOCK.
	Agent string
	// Ask puts a question to the user, whose answer is secret: the passphrase of
	// a key, asked once and only if a host may accept that key, or a second
	// factor. Calls come one at a time, and must return when ctx is done. If Ask
	// is nil, what needs it is skipped.
	Ask func(ctx context.Context, question string) (string, error)

	// Dial opens the control node's own TCP connections, as through a proxy. The
	// default is a [net.Dialer].
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// DirectDial makes [Transport.Dial] connect from the control node rather than
	// from the host. It is for hosts whose sshd forbids forwarding.
	DirectDial bool

	// ConnectTimeout bounds connecting and logging in, for hosts that have no
	// bound in the inventory and no longer one in the SSH configuration. A
	// connection on which the host has not answered for twice as long counts as
	// dropped. The default is 15 seconds.
	ConnectTimeout time.Duration
	// Timeout ends a command that has taken no input and given no output for
	// this long. The default is that of [transport.Shell].
	Timeout time.Duration
	// MaxConnections bounds the connections to hosts. At the bound, the one that
	// has been idle longest is closed; if none is idle, the call waits. Jump hosts
	// are not counted. The default is 256, and the least is 2.
	MaxConnections int

	// Logger is told of keys trusted on first use and, at debug level, of
	// connections. Nil is silent.
	Logger *zap.Logger
}

// A Transport is a [transport.Transport] over SSH. It is safe for concurrent use.
type Transport struct {
	cfg   Config
	shell transport.Shell
	hosts map[string]*host

	resolver   *resolver
	keys       *keyring
	knownHosts *knownHosts

	// Connections to jump hosts have a pool of their own, or they could fill the
	// bound and leave no room for the hosts behind them.
	hostPool, jumpPool *pool

	// Close ends open, waits for the calls, and only then ends life and with it the
	// connections. A call would otherwise report whatever their loss caused.
	open, life       context.Context
	endOpen, endLife context.CancelFunc
	calls, tasks     sync.WaitGroup // tasks counts all goroutines

	mu    sync.Mutex // guards jumps, and orders the start of a call with Close
	jumps map[string]*server
}

var _ transport.Transport = (*Transport)(nil)

// A host is one entry of the inventory.
type host struct {
	local  bool
	server func() (*server, error)
	sudo   *sudo // nil for none
	err    error
}

var errClosed = fmt.Errorf("the SSH transport is closed: %w", net.ErrClosed)

// New returns a Transport to the hosts that inv has now. It connects to a host
// when that is first used, and only then reports what is wrong with its
// settings. The caller must close it.
func New(inv *inventory.Inventory, cfg Config) (*Transport, error) {
	switch {
	case inv == nil:
		return nil, errors.New("ssh: no inventory")
	case cfg.MaxConnections < 0 || cfg.MaxConnections == 1:
		return nil, fmt.Errorf("ssh: MaxConnections is %d, but must be at least 2", cfg.MaxConnections)
	case cfg.ConnectTimeout < 0 || cfg.Timeout < 0:
		return nil, errors.New("ssh: a time-out is negative")
	}
	cfg.MaxConnections = cmp.Or(cfg.MaxConnections, 256)
	cfg.ConnectTimeout = cmp.Or(cfg.ConnectTimeout, 15*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, zap.NewNop())
	if cfg.Dial == nil {
		cfg.Dial = new(net.Dialer).DialContext
	}
	if cfg.Home == "" {
		cfg.Home, _ = os.UserHomeDir() // a service may have none, and need none
	}
	resolver, err := newResolver(cfg)
	if err != nil {
		return nil, fmt.Errorf("ssh: %w", err)
	}
	t := &Transport{
		cfg: cfg, resolver: resolver, keys: newKeyring(cfg.Ask), knownHosts: newKnownHosts(),
		hosts: make(map[string]*host, len(inv.Hosts)), jumps: map[string]*server{},
	}
	t.open, t.endOpen = context.WithCancel(context.Background())
	t.life, t.endLife = context.WithCancel(context.Background())
	t.shell = transport.Shell{Exec: t.exec, Dialer: t.dial, Timeout: cfg.Timeout}
	t.hostPool = newPool(cfg.MaxConnections, true, t.connect)
	t.jumpPool = newPool(cfg.MaxConnections, false, t.connect)
	for _, h := range inv.Hosts {
		if t.hosts[h.Name] != nil {
			return nil, fmt.Errorf("ssh: the inventory lists %s twice", h.Name)
		}
		t.hosts[h.Name] = t.newHost(h.Name, h.Connection)
	}
	return t, nil
}

func (t *Transport) newHost(name string, c inventory.Connection) *host {
	return &host{local: c.Local, sudo: newSudo(c), err: c.Err, server: sync.OnceValues(func() (*server, error) {
		l, err := t.resolver.resolve(name, c)
		return &server{login: l}, err
	})}
}

// Read implements [transport.Transport].
func (t *Transport) Read(ctx context.Context, host string, qs ...transport.Query) ([]transport.Info, error) {
	return t.shell.Read(ctx, host, qs...)
}

// Write implements [transport.Transport].
func (t *Transport) Write(ctx context.Context, host string, fs ...transport.File) error {
	return t.shell.Write(ctx, host, fs...)
}

// Run implements [transport.Transport]. When ctx ends, the program loses its
// input and output but, as under the ssh command, is not killed.
func (t *Transport) Run(ctx context.Context, host string, c transport.Cmd) error {
	return t.shell.Run(ctx, host, c)
}

// Dial implements [transport.Transport]. The error wraps
// [transport.ErrNoForwarding] if the host's sshd forbids it.
func (t *Transport) Dial(ctx context.Context, host, addr string) (net.Conn, error) {
	return t.shell.Dial(ctx, host, addr)
}

// Close ends the calls in progress and closes all SSH connections, with all that
// was dialled through them. It leaves no goroutine, and always returns nil.
func (t *Transport) Close() error {
	t.mu.Lock()
	t.endOpen()
	t.mu.Unlock()
	t.calls.Wait()
	t.endLife()
	t.tasks.Wait()
	return nil
}

// begin starts a call to a host. The context that it returns also ends with
// Close, which waits for done.
func (t *Transport) begin(ctx context.Context, name string) (_ context.Context, h *host, done func(), err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h = t.hosts[name]
	switch {
	case t.open.Err() != nil:
		return nil, nil, nil, unreachable(errClosed)
	case h == nil:
		return nil, nil, nil, unreachable(errors.New("the inventory has no such host"))
	case h.err != nil:
		return nil, nil, nil, unreachable(h.err)
	}
	t.calls.Add(1)
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(t.open, func() { cancel(errClosed) })
	return ctx, h, func() { stop(); cancel(nil); t.calls.Done() }, nil
}

func unreachable(err error) error { return fmt.Errorf("%w: %w", transport.ErrUnreachable, err) }
