package etcd

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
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

// An endpoint is a client URL, and the host through which it is dialled.
type endpoint struct {
	via, url string
	// httpURL is where the member serves plain HTTP requests, if not at url.
	httpURL string
}

// A client calls single members through a Transport.
//
// It uses etcd's gRPC stubs without the balancing and retrying of etcd's own
// client. A workflow must know which member answered, must hear at once that one
// is down, and must never have a change of membership sent twice for it.
type client struct {
	tr      transport.Transport
	timeout time.Duration
	// tls is nil while there is no CA, and tlsErr then says why.
	tls    *tls.Config
	tlsErr error

	mu    sync.Mutex
	links map[endpoint]*link
}

// A link is one connection. It never reconnects; the client makes a new one.
type link struct {
	*grpc.ClientConn
	raw   net.Conn
	certs []*x509.Certificate
	// served is set once a request has succeeded on it.
	served atomic.Bool
}

func (l *link) close() {
	_ = l.Close()
	_ = l.raw.Close()
}

// call runs one request, within the time-out.
func (c *client) call(ctx context.Context, at endpoint, request func(context.Context, *grpc.ClientConn) error) error {
	return c.callWithin(ctx, c.timeout, at, request)
}

// callWithin is call with a bound of its own.
func (c *client) callWithin(ctx context.Context, bound time.Duration, at endpoint, request func(context.Context, *grpc.ClientConn) error) error {
	bounded, cancel := context.WithTimeout(ctx, bound)
	defer cancel()
	l, err := c.link(bounded, at)
	if err == nil {
		err = request(bounded, l.ClientConn)
	}
	if err == nil {
		l.served.Store(true)
		return nil
	}
	if s, ok := status.FromError(err); ok {
		err = rpcError{s}
	}
	if !refusal(err) {
		c.hangUp(at)
	}
	_, undialled := errors.AsType[dialError](err)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case bounded.Err() != nil && undialled:
		return dialError{fmt.Errorf("no connection to %s in %v", at.url, bound)}
	case bounded.Err() != nil:
		return fmt.Errorf("no answer from %s in %v", at.url, bound)
	case l != nil && !l.served.Load() && status.Code(err) == codes.Unavailable && !refusal(err):
		// With TLS 1.3 a rejected certificate shows only as the first request's failure.
		return credentialError{err}
	}
	return err
}

// link returns a connection, for a request that sets its own bound.
func (c *client) link(ctx context.Context, at endpoint) (*link, error) {
	c.mu.Lock()
	l := c.links[at]
	c.mu.Unlock()
	if l != nil && l.GetState() == connectivity.Ready {
		return l, nil
	}
	raw, err := c.dial(ctx, at, "h2")
	if err != nil {
		return nil, err
	}
	l = &link{raw: raw}
	if t, ok := raw.(*tls.Conn); ok {
		l.certs = t.ConnectionState().PeerCertificates
	}
	unused := make(chan net.Conn, 1)
	unused <- raw
	// To gRPC the connection is plain: dial has done the handshake, so that its
	// errors reach the caller whole.
	l.ClientConn, err = grpc.NewClient("passthrough:///etcd",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDisableRetry(),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			select {
			case conn := <-unused:
				return conn, nil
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
	if old := c.links[at]; old != nil {
		old.close()
	}
	c.links[at] = l
	return l, nil
}

func (c *client) dial(ctx context.Context, at endpoint, protocol string) (net.Conn, error) {
	u, err := url.Parse(at.url)
	switch {
	case at.url == "":
		return nil, errors.New("it has no client URL")
	case err != nil || u.Scheme != "https" && u.Scheme != "http":
		return nil, fmt.Errorf("the client URL %q cannot be dialled", at.url)
	case u.Scheme == "https" && c.tls == nil:
		return nil, credentialError{c.tlsErr}
	}
	raw, err := c.tr.Dial(ctx, at.via, u.Host)
	if err != nil {
		return nil, dialError{err}
	}
	if u.Scheme == "http" {
		return raw, nil
	}
	config := c.tls.Clone()
	config.ServerName, config.NextProtos = u.Hostname(), []string{protocol}
	conn := tls.Client(raw, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, fmt.Errorf("TLS with %s: %w", at.url, err)
	}
	return conn, nil
}

// presented returns the certificate and chain seen on the open connection, or nil.
func (c *client) presented(at endpoint) []*x509.Certificate {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := c.links[at]; l != nil {
		return l.certs
	}
	return nil
}

// hangUp closes the connection to a member. One that is stopping waits for that.
func (c *client) hangUp(at endpoint) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := c.links[at]; l != nil {
		l.close()
		delete(c.links, at)
	}
}

// close closes every connection. The client can be used again.
func (c *client) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range c.links {
		l.close()
	}
	clear(c.links)
}

// clusterVersion asks a member which version the cluster as a whole speaks.
// The answer is a version such as "3.6.0", or "not_decided".
func (c *client) clusterVersion(ctx context.Context, at endpoint) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	at.url = cmp.Or(at.httpURL, at.url)
	conn, err := c.dial(ctx, at, "http/1.1")
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(at.url, "/")+"/version", nil)
	if err == nil {
		err = request.Write(conn)
	}
	if err != nil {
		return "", err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, 64<<10)), request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	var answer struct {
		Cluster string `json:"etcdcluster"`
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Cluster == "" {
		return "", fmt.Errorf("%s gave no cluster version (%s)", request.URL, response.Status)
	}
	return answer.Cluster, nil
}

// An rpcError is a gRPC status that prints as its message alone.
type rpcError struct{ status *status.Status }

func (e rpcError) Error() string { return e.status.Message() }

// GRPCStatus lets package status see through the error.
func (e rpcError) GRPCStatus() *status.Status { return e.status }

// Is matches the ErrGRPC values of etcd's package rpctypes.
func (e rpcError) Is(target error) bool {
	s, ok := status.FromError(target)
	return ok && s.Message() == e.status.Message()
}

// refusal reports whether an error is etcd's own answer, as opposed to a broken
// connection.
func refusal(err error) bool {
	e, ok := errors.AsType[rpcError](err)
	return ok && strings.HasPrefix(e.Error(), "etcdserver: ")
}

// isAny reports whether err is one of the targets.
func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}
