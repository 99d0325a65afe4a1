package ssh

import (
	"context"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/keelson/keelson/internal/option"
	"github.com/keelson/keelson/transport"
)

// dial connects to addr as seen from a host.
func (t *Transport) dial(ctx context.Context, name, addr string) (net.Conn, error) {
	ctx, h, done, err := t.begin(ctx, name)
	if err != nil {
		return nil, err
	}
	defer done()
	if h.local || t.cfg.DirectDial {
		return t.cfg.Dial(ctx, "tcp", addr)
	}
	s, err := h.server()
	if err != nil {
		return nil, unreachable(err)
	}
	return t.tunnel(ctx, t.hostPool, s, addr, s.login.timeout)
}

// tunnel has a server connect to addr, which may take it as long as limit. The
// text of an error starts with the login, after "unreachable" for a host.
func (t *Transport) tunnel(ctx context.Context, p *pool, s *server, addr string, limit time.Duration) (net.Conn, error) {
	request, err := forwardRequest(addr)
	if err != nil {
		return nil, err
	}
	for {
		c, fresh, err := p.take(ctx, s, forTunnel)
		if err != nil {
			if p == t.hostPool {
				err = unreachable(err)
			}
			return nil, err
		}
		ch, lost, err := c.forward(ctx, request, limit)
		if err == nil {
			return c.newTunnel(ch, addr), nil
		}
		if lost {
			c.retire()
		}
		c.release(forTunnel)
		if lost && !fresh {
			continue
		}
		switch r := refusal(err); {
		case r == nil:
		case r.Reason != ssh.Prohibited:
			err = fmt.Errorf("%s", printable(r.Message))
		case p == t.hostPool:
			err = fmt.Errorf("%w: allow it in sshd_config (AllowTcpForwarding, PermitOpen), or dial directly", transport.ErrNoForwarding)
			err = option.Suggest(option.DirectDial, err)
		default: // not ErrNoForwarding, since dialling directly is no remedy
			err = fmt.Errorf("%v: allow it in sshd_config (AllowTcpForwarding, PermitOpen)", transport.ErrNoForwarding) //nolint:errorlint // see above
		}
		return nil, fmt.Errorf("%v: dial %s: %w", s.login, addr, err)
	}
}

// forwardRequest encodes addr as in RFC 4254, section 7.2.
func forwardRequest(addr string) ([]byte, error) {
	host, portText, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, fmt.Errorf("address %s: invalid port", addr)
	}
	return ssh.Marshal(struct {
		Host       string
		Port       uint32
		Origin     string
		OriginPort uint32
	}{host, uint32(port), "127.0.0.1", 0}), nil
}

// forward opens a forwarded connection. If it fails because the SSH connection
// has, it reports that as lost.
func (c *conn) forward(ctx context.Context, request []byte, limit time.Duration) (ch channel, lost bool, err error) {
	ctx, _, cancel := withDeadline(ctx, limit)
	defer cancel()
	ch, err = c.await(ctx, func() (ch channel, err error) {
		ch.Channel, ch.requests, err = c.client.OpenChannel("direct-tcpip", request)
		return ch, err
	})
	return ch, err != nil && ctx.Err() == nil && refusal(err) == nil, err
}

// A tunnel is a forwarded connection. A pipe stands between the user and the
// channel, which has no deadlines and whose reads a close does not interrupt.
type tunnel struct {
	net.Conn
	remote tunnelAddr
	closed func()
}

// newTunnel takes over the channel and one use of c.
func (c *conn) newTunnel(ch channel, addr string) net.Conn {
	near, far := net.Pipe()
	ctx, closed := context.WithCancel(c.life)
	sent := make(chan struct{})
	c.t.tasks.Go(func() { ssh.DiscardRequests(ch.requests) })
	c.t.tasks.Go(func() {
		_, _ = io.Copy(far, ch)
		_ = far.Close()
		closed()
	})
	c.t.tasks.Go(func() {
		_, _ = io.Copy(ch, far)
		close(sent)
	})
	c.t.tasks.Go(func() {
		<-ctx.Done()
		_ = far.Close()
		select { // what was written before the close still goes out
		case <-sent:
		case <-time.After(c.login.timeout):
		}
		_ = ch.Close()
		c.release(forTunnel)
	})
	return &tunnel{Conn: near, remote: tunnelAddr(addr), closed: closed}
}

func (t *tunnel) Close() error {
	defer t.closed()
	return t.Conn.Close()
}

func (t *tunnel) RemoteAddr() net.Addr { return t.remote }

type tunnelAddr string

func (tunnelAddr) Network() string  { return "tcp" }
func (a tunnelAddr) String() string { return string(a) }
