// Package etcdapi makes every gRPC and HTTP call to an etcd member.
package etcdapi

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/keelson/keelson/transport"
)

// An Endpoint is a member's client URL, and the host through which it is dialled.
type Endpoint struct {
	Via, URL string
	// HTTPURL is where the member serves plain HTTP requests, if not at URL.
	HTTPURL string
}

// A Client calls single members through a Transport.
//
// It uses etcd's gRPC stubs without the balancing and retrying of etcd's own
// client. A workflow must know which member answered, must hear at once that one
// is down, and must never have a change of membership sent twice for it.
type Client struct {
	// TLS is nil while there is no client certificate, and TLSErr then says why.
	// Neither may change during a call.
	TLS    *tls.Config
	TLSErr error

	tr      transport.Transport
	timeout time.Duration

	mu    sync.Mutex
	conns map[Endpoint]*connection
}

// New returns a client whose requests end after timeout. Until TLS is set, calls
// to an https URL fail with tlsErr.
func New(tr transport.Transport, timeout time.Duration, tlsErr error) *Client {
	return &Client{TLSErr: tlsErr, tr: tr, timeout: timeout, conns: map[Endpoint]*connection{}}
}

// Clone returns a client like c with connections of its own, for use beside it: a
// request that fails closes its connection.
func (c *Client) Clone() *Client {
	other := New(c.tr, c.timeout, c.TLSErr)
	other.TLS = c.TLS
	return other
}

// window is how much a member may send ahead of what has been read.
const window = 8 << 20

// A connection never reconnects; the client makes a new one.
type connection struct {
	*grpc.ClientConn
	raw   net.Conn
	certs []*x509.Certificate
	// served is set once a request has succeeded on it.
	served atomic.Bool
}

func (conn *connection) close() {
	_ = conn.Close()
	_ = conn.raw.Close()
}

// invoke sends one request, within a bound. It takes the constructor of one of
// etcd's gRPC stubs, and the method of that stub.
func invoke[Stub, Request, Reply any](ctx context.Context, c *Client, bound time.Duration, at Endpoint,
	newStub func(*grpc.ClientConn) Stub, method func(Stub, context.Context, Request, ...grpc.CallOption) (*Reply, error), request Request,
) (*Reply, error) {
	var reply *Reply
	errs := c.exchange(ctx, bound, at, func(ctx context.Context, conn *grpc.ClientConn) (err error) {
		reply, err = method(newStub(conn), ctx, request)
		return err
	})
	return reply, errs[0]
}

// exchange sends requests all at once on one connection, within a bound, and returns the error of each.
func (c *Client) exchange(ctx context.Context, bound time.Duration, at Endpoint, requests ...func(context.Context, *grpc.ClientConn) error) []error {
	bounded, cancel := context.WithTimeout(ctx, bound)
	defer cancel()
	conn, err := c.connect(bounded, at)
	errs := slices.Repeat([]error{err}, len(requests))
	if err == nil {
		var sending sync.WaitGroup
		for i, send := range requests {
			sending.Go(func() { errs[i] = send(bounded, conn.ClientConn) })
		}
		sending.Wait()
	}
	if slices.Contains(errs, nil) {
		conn.served.Store(true)
	}
	for i, err := range errs {
		if err == nil {
			continue
		}
		err = plain(err)
		if !refusal(err) {
			c.HangUp(at)
		}
		// With TLS 1.3 a rejected certificate shows only as the first request's failure.
		rejected := conn != nil && !conn.served.Load() && status.Code(err) == codes.Unavailable && !refusal(err)
		late := bounded.Err() != nil && !refusal(err)
		switch {
		case ctx.Err() != nil:
			err = context.Cause(ctx)
		case late && IsUnreachable(err):
			err = dialError{fmt.Errorf("no connection to %s in %v", at.URL, bound)}
		case late:
			err = fmt.Errorf("no answer from %s in %v", at.URL, bound)
		case rejected:
			err = credentialError{err}
		}
		errs[i] = err
	}
	return errs
}

// connect returns a connection, for a request that sets its own bound.
func (c *Client) connect(ctx context.Context, at Endpoint) (*connection, error) {
	c.mu.Lock()
	conn := c.conns[at]
	c.mu.Unlock()
	if conn != nil && conn.GetState() == connectivity.Ready {
		return conn, nil
	}
	raw, err := c.dial(ctx, at, "h2")
	if err != nil {
		return nil, err
	}
	conn = &connection{raw: raw}
	if t, ok := raw.(*tls.Conn); ok {
		conn.certs = t.ConnectionState().PeerCertificates
	}
	unused := make(chan net.Conn, 1)
	unused <- raw
	// To gRPC the connection is plain: dial has done the handshake, so that its
	// errors reach the caller whole.
	conn.ClientConn, err = grpc.NewClient("passthrough:///etcd",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDisableRetry(),
		// A snapshot would otherwise spend its first round trips finding out how much may be in flight.
		grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			select {
			case first := <-unused:
				return first, nil
			default:
				return nil, errors.New("the member closed the connection")
			}
		}))
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.conns[at]; old != nil {
		old.close()
	}
	c.conns[at] = conn
	return conn, nil
}

func (c *Client) dial(ctx context.Context, at Endpoint, protocol string) (net.Conn, error) {
	u, err := url.Parse(at.URL)
	switch {
	case at.URL == "":
		return nil, errors.New("it has no client URL")
	case err != nil || u.Scheme != "https" && u.Scheme != "http":
		return nil, fmt.Errorf("the client URL %q cannot be dialled", at.URL)
	case u.Scheme == "https" && c.TLS == nil:
		return nil, credentialError{c.TLSErr}
	}
	raw, err := c.tr.Dial(ctx, at.Via, u.Host)
	if err != nil {
		return nil, dialError{err}
	}
	if u.Scheme == "http" {
		return raw, nil
	}
	config := c.TLS.Clone()
	config.ServerName, config.NextProtos = u.Hostname(), []string{protocol}
	conn := tls.Client(raw, config)
	err = conn.HandshakeContext(ctx)
	if err != nil {
		_ = raw.Close()
		return nil, fmt.Errorf("TLS with %s: %w", at.URL, err)
	}
	return conn, nil
}

// Presented returns the certificate and chain seen on the open connection, or nil.
func (c *Client) Presented(at Endpoint) []*x509.Certificate {
	c.mu.Lock()
	defer c.mu.Unlock()
	if conn := c.conns[at]; conn != nil {
		return conn.certs
	}
	return nil
}

// HangUp closes the connection to a member. One that is stopping waits for that.
func (c *Client) HangUp(at Endpoint) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if conn := c.conns[at]; conn != nil {
		conn.close()
		delete(c.conns, at)
	}
}

// Close closes every connection. The client can be used again.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		conn.close()
	}
	clear(c.conns)
}

// CheckDial opens a TCP connection to an endpoint, and closes it again.
func (c *Client) CheckDial(ctx context.Context, at Endpoint) error {
	u, err := url.Parse(at.URL)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	conn, err := c.tr.Dial(ctx, at.Via, u.Host)
	if err != nil {
		return errors.Join(err, ctx.Err())
	}
	_ = conn.Close()
	return nil
}
