package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// needsRoute declares that the run will call a member that does not exist yet.
func (a *agenda) needsRoute(n newcomer) {
	at := endpoint{via: n.host.Name, url: firstOf(splitList(n.env[envClientURLs]))}
	if hostOf(at.url) != "" && !slices.Contains(a.routes, at) {
		a.routes = append(a.routes, at)
	}
}

// checkRoutes dials the addresses at which new members will listen.
func (c *cluster) checkRoutes(ctx context.Context, a *agenda) {
	errs := make([]error, len(a.routes))
	_ = job.Each(len(a.routes), 0, func(i int) error {
		errs[i] = c.api.knock(ctx, a.routes[i])
		return nil
	})
	for i, at := range a.routes {
		judgeRoute(a.Builder, at, errs[i])
	}
}

// knock opens a connection and closes it again.
func (c *client) knock(ctx context.Context, at endpoint) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	conn, err := c.tr.Dial(ctx, at.via, addressOf(at.url))
	if err != nil {
		return errors.Join(err, ctx.Err())
	}
	_ = conn.Close()
	return nil
}

// judgeRoute tells from the outcome of a dial whether an address can be reached. A
// refused connection proves that it can. An SSH server reports the cause as text only.
func judgeRoute(b *job.Builder, at endpoint, err error) {
	if err == nil {
		return
	}
	says := func(words ...string) bool {
		return slices.ContainsFunc(words, func(w string) bool { return strings.Contains(strings.ToLower(err.Error()), w) })
	}
	cause, _, _ := strings.Cut(err.Error(), "\n")
	text := fmt.Sprintf("its member would listen at %s, which the transport cannot reach: %s", at.url, cause)
	noRoute := isAny(err, context.DeadlineExceeded, errors.ErrUnsupported) || says("no route", "unreachable", "timed out", "timeout", "no such host")
	switch {
	case errors.Is(err, transport.ErrUnreachable):
		b.Block(code.HostUnreachable, at.via, cause, "")
	case errors.Is(err, transport.ErrNoForwarding):
		b.Block(code.NoForwarding, at.via, text, "allow TCP forwarding in sshd, or have the transport dial directly")
	case errors.Is(err, io.EOF), says("refused", "reset by peer"):
	case noRoute:
		b.Block(code.NoRoute, at.via, text, "use a transport that dials from the host, or give the control node a route to that address")
	default:
		b.Warn(code.RouteUnknown, at.via, fmt.Sprintf("it is not known whether the transport can reach %s: %s", at.url, cause), "")
	}
}
