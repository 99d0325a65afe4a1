package transporttest

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"
)

// A conn is one end of a connection in memory. Unlike with [net.Pipe], a write
// does not wait for the reader, which TLS and HTTP/2 count on.
type conn struct {
	host          *Host
	local, remote netip.AddrPort
	in, out       *buffer
}

// A buffer carries one direction of a connection.
type buffer struct {
	mu                     sync.Mutex
	changed                sync.Cond
	data                   bytes.Buffer
	readerLeft, writerLeft bool
	deadline               time.Time
	timer                  *time.Timer
}

func connect(from, to *Host, source, dest netip.AddrPort) (client, server *conn) {
	up, down := new(buffer), new(buffer)
	up.changed.L, down.changed.L = &up.mu, &down.mu
	client = &conn{host: from, local: source, remote: dest, in: down, out: up}
	server = &conn{host: to, local: dest, remote: source, in: up, out: down}
	from.locked(func() { from.conns[client] = true })
	to.locked(func() { to.conns[server] = true })
	return client, server
}

func (b *buffer) change(do func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	do()
	b.changed.Broadcast()
}

func (c *conn) Read(p []byte) (int, error) {
	b := c.in
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		switch {
		case b.readerLeft:
			return 0, net.ErrClosed
		case !b.deadline.IsZero() && !time.Now().Before(b.deadline):
			return 0, os.ErrDeadlineExceeded
		case b.data.Len() > 0:
			return b.data.Read(p)
		case b.writerLeft:
			return 0, io.EOF
		}
		b.changed.Wait()
	}
}

func (c *conn) Write(p []byte) (n int, err error) {
	c.out.change(func() {
		switch {
		case c.out.writerLeft:
			err = net.ErrClosed
		case c.out.readerLeft:
			// As over TCP, the loss shows in the next read, after what the other end last said.
			n = len(p)
		default:
			n, err = c.out.data.Write(p)
		}
	})
	return n, err
}

func (c *conn) Close() error {
	c.host.locked(func() { delete(c.host.conns, c) })
	c.in.change(func() { c.in.readerLeft = true })
	c.out.change(func() { c.out.writerLeft = true })
	return c.SetReadDeadline(time.Time{})
}

func (c *conn) SetReadDeadline(t time.Time) error {
	b := c.in
	b.change(func() {
		if b.timer != nil {
			b.timer.Stop()
		}
		b.deadline = t
		if !t.IsZero() && !b.readerLeft {
			b.timer = time.AfterFunc(time.Until(t), func() { b.change(func() {}) })
		}
	})
	return nil
}

func (c *conn) SetDeadline(t time.Time) error    { return c.SetReadDeadline(t) }
func (c *conn) SetWriteDeadline(time.Time) error { return nil } // a write never waits
func (c *conn) LocalAddr() net.Addr              { return net.TCPAddrFromAddrPort(c.local) }
func (c *conn) RemoteAddr() net.Addr             { return net.TCPAddrFromAddrPort(c.remote) }
