package transporttest

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
)

// Dial implements [transport.Transport]. It reaches what [Host.Listen] serves,
// by loopback, by any host's address, or by a host's name. No packet leaves the
// process.
func (hs *Hosts) Dial(ctx context.Context, host, addr string) (net.Conn, error) {
	var c net.Conn
	err := hs.on(ctx, Call{Host: host, Op: "dial", Args: []string{addr}}, func(h *Host) (err error) {
		c, err = h.Dial(addr)
		return err
	})
	if err != nil {
		if c != nil {
			_ = c.Close() // the reply was lost
		}
		return nil, err
	}
	return c, nil
}

// Dial connects from the host, as a program on it would.
func (h *Host) Dial(addr string) (net.Conn, error) {
	target, to, err := h.route(addr)
	if err != nil {
		return nil, fmt.Errorf("dial %s: %w", addr, err)
	}
	target.mu.Lock()
	i := slices.IndexFunc(target.listeners, func(l *listener) bool { return l.takes(to) })
	var l *listener
	if i >= 0 && !target.down {
		l = target.listeners[i]
	}
	target.mu.Unlock()
	if l != nil {
		from := to.Addr()
		if own := h.Addresses(); target != h && len(own) > 0 {
			from = own[0]
		}
		client, server := connect(h, target, netip.AddrPortFrom(from, 49152), to)
		if l.offer(server) {
			return client, nil
		}
		_, _ = client.Close(), server.Close()
	}
	return nil, fmt.Errorf("dial %s: %w", addr, syscall.ECONNREFUSED)
}

// route finds the host that an address leads to.
func (h *Host) route(addr string) (*Host, netip.AddrPort, error) {
	name, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, netip.AddrPort{}, err
	}
	if name == "localhost" {
		name = loopback().String()
	} else if named := h.all.Host(name); named != nil && len(named.Addresses()) > 0 {
		name = named.Addresses()[0].String()
	}
	to, err := netip.ParseAddrPort(net.JoinHostPort(name, port))
	if err != nil {
		return nil, to, fmt.Errorf("no such host: %w", err)
	}
	if to.Addr().IsLoopback() {
		return h, to, nil
	}
	h.all.mu.Lock()
	target := h.all.byAddress[to.Addr()]
	h.all.mu.Unlock()
	if target == nil || target.Down() {
		return nil, to, syscall.EHOSTUNREACH
	}
	return target, to, nil
}

// Listen serves an address of the host, such as "10.0.0.1:2379" or ":2379".
func (h *Host) Listen(addr string) (net.Listener, error) {
	if len(addr) > 0 && addr[0] == ':' {
		addr = "0.0.0.0" + addr
	}
	at, err := netip.ParseAddrPort(addr)
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	l := &listener{host: h, addr: at, queue: make(chan net.Conn, 128)}
	ip := at.Addr()
	if !ip.IsUnspecified() && !ip.IsLoopback() && !slices.Contains(h.addresses, ip) {
		return nil, fmt.Errorf("listen tcp %s: bind: %w", addr, syscall.EADDRNOTAVAIL)
	}
	if slices.ContainsFunc(h.listeners, func(o *listener) bool { return o.takes(at) || l.takes(o.addr) }) {
		return nil, fmt.Errorf("listen tcp %s: bind: %w", addr, syscall.EADDRINUSE)
	}
	h.listeners = append(h.listeners, l)
	return l, nil
}

func (h *Host) closeConns() {
	h.mu.Lock()
	conns := slices.Collect(maps.Keys(h.conns))
	h.mu.Unlock()
	for _, c := range conns {
		_ = c.Close()
	}
}

type listener struct {
	host  *Host
	addr  netip.AddrPort
	queue chan net.Conn

	mu     sync.Mutex
	closed bool
}

func (l *listener) takes(to netip.AddrPort) bool {
	return l.addr == to || l.addr.Port() == to.Port() && l.addr.Addr().IsUnspecified()
}

func (l *listener) offer(c net.Conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || len(l.queue) == cap(l.queue) {
		return false
	}
	l.queue <- c
	return true
}

func (l *listener) Accept() (net.Conn, error) {
	c, ok := <-l.queue
	if !ok {
		return nil, net.ErrClosed
	}
	return c, nil
}

func (l *listener) Close() error {
	l.host.locked(func() {
		l.host.listeners = slices.DeleteFunc(l.host.listeners, func(o *listener) bool { return o == l })
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.closed = true
		close(l.queue)
		for c := range l.queue {
			_ = c.Close()
		}
	}
	return nil
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.addr) }
