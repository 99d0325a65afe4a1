package ssh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/crypto/ssh"
)

// A conn is an SSH connection that has logged in.
type conn struct {
	pooled
	t      *Transport
	login  *login
	wire   *wire
	client *ssh.Client
	life   context.Context // ends, with the reason, when the connection does
	end    context.CancelCauseFunc
	// roundTrip is the least time that the host has taken to answer, in nanoseconds, or 0.
	roundTrip atomic.Int64
	// session belongs to whoever holds the connection for a command. It may be nil.
	session *session
}

// A wire is the network connection under a conn.
type wire struct {
	net.Conn
	heard atomic.Bool // something was read since this was last cleared
	ack   func()
}

func newWire(c net.Conn) *wire { return &wire{Conn: c, ack: quickAck(c)} }

func (w *wire) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	if n > 0 {
		w.heard.Store(true)
		w.ack()
	}
	return n, err
}

// close ends the connection, and with it everything that waits on it.
func (c *conn) close(reason error) {
	c.end(reason)
	_ = c.wire.Close()
	c.forget()
}

// watch closes the connection when the host does, when the host falls silent,
// and when the Transport is closed.
func (c *conn) watch() {
	c.t.tasks.Go(func() {
		c.close(fmt.Errorf("the connection was lost: %w", c.client.Wait()))
		c.t.cfg.Logger.Debug("ssh connection ended", zap.Stringer("login", c.login), zap.Error(context.Cause(c.life)))
	})
	c.t.tasks.Go(func() { c.close(c.keepAlive()) })
}

// keepAlive asks a quiet host for a sign of life. It returns when the
// connection should end.
func (c *conn) keepAlive() error {
	const patience = 4 // ticks
	// A host that should connect quickly may still pause under load.
	interval := max(c.login.timeout/2, c.t.cfg.ConnectTimeout/2, time.Millisecond)
	tick := time.NewTicker(interval)
	defer tick.Stop()
	var asking atomic.Bool
	for silent := 0; silent < patience; {
		select {
		case <-c.life.Done():
			return context.Cause(c.life)
		case <-c.t.life.Done():
			return errClosed
		case <-tick.C:
		}
		silent++
		if c.wire.heard.Swap(false) {
			silent = 0
		} else if !asking.Swap(true) {
			c.t.tasks.Go(func() {
				_ = c.sendKeepAlive()
				asking.Store(false)
			})
		}
	}
	return fmt.Errorf("the connection was lost: no answer for %v", patience*interval)
}

func (c *conn) sendKeepAlive() error {
	_, _, err := c.client.SendRequest("keepalive@openssh.com", true, nil) // a refusal is an answer too
	return err
}

// ping waits for the host to answer.
func (c *conn) ping(ctx context.Context) error {
	ctx, _, cancel := withDeadline(ctx, c.login.timeout)
	defer cancel()
	asked := time.Now()
	answer := make(chan error, 1)
	c.t.tasks.Go(func() { answer <- c.sendKeepAlive() })
	select {
	case err := <-answer:
		c.timeAnswer(asked)
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// timeAnswer notes an answer that has just come. Only the quickest measures the link: the
// first also waits for the host to set up the login, and any may wait for a busy host.
func (c *conn) timeAnswer(asked time.Time) {
	took := int64(time.Since(asked))
	if least := c.roundTrip.Load(); least == 0 || took < least {
		c.roundTrip.Store(took)
	}
}

// A channel is a session or a forwarded connection.
type channel struct {
	ssh.Channel
	requests <-chan *ssh.Request
}

// await runs open, which waits on the host and takes no context, until ctx ends.
// A channel that opens after that is closed.
func (c *conn) await(ctx context.Context, open func() (channel, error)) (channel, error) {
	type result struct {
		channel
		err error
	}
	opened := make(chan result)
	c.t.tasks.Go(func() {
		ch, err := open()
		select {
		case opened <- result{ch, err}:
		case <-ctx.Done():
			if err == nil {
				ch.discard()
			}
		}
	})
	select {
	case r := <-opened:
		return r.channel, r.err
	case <-ctx.Done():
		return channel{}, context.Cause(ctx)
	}
}

// discard closes the channel, and waits until the host has too.
func (ch channel) discard() {
	_ = ch.Close()
	ssh.DiscardRequests(ch.requests)
}

// refusal returns the host's refusal to open a channel, or nil if err is not one.
func refusal(err error) *ssh.OpenChannelError {
	r, _ := errors.AsType[*ssh.OpenChannelError](err)
	return r
}
