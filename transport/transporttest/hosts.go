// Package transporttest has hosts in memory for testing code that uses a
// [transport.Transport], and tests for implementations of that interface.
//
// [Hosts] hold state: files, a clock, addresses, listeners and a small systemd.
// They record every call, fail on demand, and reject programs that they do not
// know. [Sweep] tries a workflow with a fault at each of its calls.
// [Conformance] checks that a Transport keeps the interface's promises.
//
// The hosts start no goroutine and use only the time package's clock, so inside
// a [testing/synctest] bubble a workflow's waits take no time.
package transporttest

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/keelson/keelson/transport"
)

// Hosts is a [transport.Transport] to hosts in memory. Commands run as root, in
// the directory /root.
type Hosts struct {
	mu        sync.Mutex
	byName    map[string]*Host
	byAddress map[netip.Addr]*Host
	order     []*Host
	calls     []Call
	intercept Interceptor
}

var _ transport.Transport = (*Hosts)(nil)

// New returns hosts with the given names, as [Hosts.Add] makes them.
func New(names ...string) *Hosts {
	hs := &Hosts{byName: map[string]*Host{}, byAddress: map[netip.Addr]*Host{}}
	for _, name := range names {
		hs.Add(name)
	}
	return hs
}

// Add makes an amd64 host with systemd and a nearly empty file system. The
// first has the address 10.0.0.1, the next 10.0.0.2, and so on. It panics if
// the name is taken.
func (hs *Hosts) Add(name string) *Host {
	h := newHost(hs, name)
	hs.mu.Lock()
	_, taken := hs.byName[name]
	if !taken {
		hs.byName[name], hs.order = h, append(hs.order, h)
	}
	n := len(hs.order)
	hs.mu.Unlock()
	if taken {
		panic("transporttest: host " + name + " exists")
	}
	h.SetAddresses(netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)}))
	return h
}

// Host returns the host of that name, or nil.
func (hs *Hosts) Host(name string) *Host {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return hs.byName[name]
}

// All returns the hosts in the order in which they were added.
func (hs *Hosts) All() []*Host {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return slices.Clone(hs.order)
}

// A Call is the record of one call to a host or to a simulator. It holds no
// content and no environment.
type Call struct {
	// Host is empty for a call to a cluster as a whole.
	Host string
	// Op is "read", "write", "run" or "dial", or a simulator's own word.
	Op string
	// Args are the names asked about, the paths written, the argument list, or
	// the address.
	Args []string
}

// String returns the call as "host: op args".
func (c Call) String() string {
	return strings.TrimPrefix(c.Host+": ", ": ") + strings.Join(append([]string{c.Op}, c.Args...), " ")
}

// Calls returns the calls so far, in the order in which they began.
func (hs *Hosts) Calls() []Call {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return slices.Clone(hs.calls)
}

// ResetCalls forgets the calls so far.
func (hs *Hosts) ResetCalls() {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	hs.calls = nil
}

// An Interceptor stands before every call, and returns what the caller gets.
// The call takes effect only if it calls act. It is called concurrently.
type Interceptor func(call Call, act func() error) error

// ErrInjected is the error of a call that was made to fail.
var ErrInjected = errors.New("injected fault")

// FailBefore fails the calls that match, with no effect.
func FailBefore(match func(Call) bool) Interceptor {
	return func(call Call, act func() error) error {
		if match(call) {
			return ErrInjected
		}
		return act()
	}
}

// FailAfter lets the calls that match take effect, and loses their replies.
func FailAfter(match func(Call) bool) Interceptor {
	return func(call Call, act func() error) error {
		err := act()
		if !match(call) {
			return err
		}
		return ErrInjected
	}
}

// Intercept sets the interceptor. Nil removes it.
func (hs *Hosts) Intercept(i Interceptor) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	hs.intercept = i
}

// Do records a call and lets the interceptor run act. Simulators send their own
// calls through it, so that faults and [Sweep] reach those too. It must be
// called with none of the simulator's locks held.
func (hs *Hosts) Do(ctx context.Context, call Call, act func() error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	hs.mu.Lock()
	hs.calls = append(hs.calls, call)
	intercept := hs.intercept
	hs.mu.Unlock()
	if intercept == nil {
		return act()
	}
	return intercept(call, act)
}

// on makes a call of the Transport to a host that must be up.
func (hs *Hosts) on(ctx context.Context, call Call, act func(*Host) error) error {
	err := hs.Do(ctx, call, func() error {
		h := hs.Host(call.Host)
		switch {
		case h == nil:
			return fmt.Errorf("%w: no such host", transport.ErrUnreachable)
		case h.Down():
			return fmt.Errorf("%w: the host is down", transport.ErrUnreachable)
		}
		h.RestartCrashed()
		return act(h)
	})
	if _, exited := errors.AsType[*transport.ExitError](err); err == nil || exited {
		return err
	}
	return fmt.Errorf("%s: %w", call.Host, err)
}
