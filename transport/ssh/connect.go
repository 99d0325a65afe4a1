package ssh

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"go.uber.org/zap"
	"golang.org/x/crypto/ssh"
)

// maxDrops bounds the handshakes that a server may drop before we give up.
const maxDrops = 8

// connect makes a connection and logs in.
func (t *Transport) connect(ctx context.Context, l *login) (*conn, error) {
	auth := &authenticator{login: l, keys: t.keys}
	for drops := 0; ; {
		c, err := t.handshake(ctx, l, auth)
		switch {
		case err == nil:
			t.cfg.Logger.Debug("ssh connection made", zap.Stringer("login", l))
			return c, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case errors.Is(err, errMoreToTry):
			continue
		case !errors.Is(err, errDropped) || drops == maxDrops:
			return nil, fmt.Errorf("%v: %w", l, err)
		}
		// A busy sshd drops new connections at random (MaxStartups).
		pause := min(20*time.Millisecond<<drops, l.timeout/8)
		drops++
		select {
		case <-time.After(pause/2 + rand.N(pause+1)):
		case <-ctx.Done():
		}
	}
}

// errDropped reports a server that hung up before it had shown its key.
var errDropped = errors.New("the server keeps closing the connection before the key exchange (is it sshd, and not past MaxStartups?)")

// A deadline cancels a context after a time, in which waiting for the user does
// not count.
type deadline struct {
	timer *time.Timer
	limit time.Duration
}

func withDeadline(ctx context.Context, limit time.Duration) (context.Context, deadline, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(limit, func() { cancel(fmt.Errorf("no answer within %v", limit)) })
	return ctx, deadline{timer, limit}, func() { timer.Stop(); cancel(nil) }
}

func (d deadline) pause() (resume func()) {
	d.timer.Stop()
	return func() { d.timer.Reset(d.limit) }
}

// handshake is one try at connecting.
func (t *Transport) handshake(ctx context.Context, l *login, auth *authenticator) (*conn, error) {
	check, err := t.knownHosts.checker(l, t.cfg)
	if err != nil {
		return nil, err
	}
	raw, err := t.reach(ctx, l)
	if err != nil {
		return nil, err
	}
	ctx, clock, cancel := withDeadline(ctx, l.timeout)
	defer cancel()
	// Closing the wire is the only way to interrupt a handshake.
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	w := newWire(raw)
	sc, chans, reqs, err := ssh.NewClientConn(w, l.address, &ssh.ClientConfig{
		Config:            ssh.Config{KeyExchanges: keyExchanges()},
		User:              l.user,
		HostKeyAlgorithms: check.algorithms(),
		HostKeyCallback:   check.verify,
		AuthCallback:      auth.start(ctx, clock),
	})
	interrupted := !stop()
	shown, keyErr := check.outcome()
	if err == nil {
		auth.succeeded()
		c := &conn{t: t, login: l, wire: w, client: ssh.NewClient(sc, chans, reqs)}
		if !interrupted {
			c.life, c.end = context.WithCancelCause(context.Background())
			return c, nil
		}
	}
	_, mismatch := errors.AsType[*ssh.AlgorithmNegotiationError](err)
	switch {
	case interrupted:
		return nil, fmt.Errorf("connected, but not logged in: %w", context.Cause(ctx))
	case keyErr != nil:
		return nil, keyErr
	case shown:
		return nil, auth.explain(err)
	case mismatch:
		return nil, err
	}
	return nil, fmt.Errorf("%w: %w", errDropped, err)
}

// keyExchanges lists the methods by preference. Private keys travel on these
// connections, so the one that resists a quantum computer is first. P-256 comes
// next because sshd computes it in OpenSSL, which costs it less than Curve25519.
func keyExchanges() []string {
	return []string{
		ssh.KeyExchangeMLKEM768X25519, ssh.KeyExchangeECDHP256, ssh.KeyExchangeCurve25519,
		ssh.KeyExchangeECDHP384, ssh.KeyExchangeECDHP521,
		ssh.KeyExchangeDH14SHA256, ssh.KeyExchangeDH16SHA512, ssh.KeyExchangeDHGEXSHA256,
	}
}

// reach opens the network connection for a login, through its jump host if it
// has one.
func (t *Transport) reach(ctx context.Context, l *login) (net.Conn, error) {
	if l.via != nil {
		c, err := t.tunnel(ctx, t.jumpPool, t.jump(l.via), l.address, l.timeout)
		if err != nil {
			return nil, fmt.Errorf("jump host %w", err)
		}
		return c, nil
	}
	ctx, _, cancel := withDeadline(ctx, l.timeout)
	defer cancel()
	c, err := t.cfg.Dial(ctx, l.network, l.address)
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return c, err
}

// jump returns the server that all who jump through the same login share.
func (t *Transport) jump(l *login) *server {
	id := l.identity()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.jumps[id] == nil {
		t.jumps[id] = &server{login: l}
	}
	return t.jumps[id]
}
