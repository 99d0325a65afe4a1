package ssh

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

// A server is a login and the connections that were made with it. All but login
// and sessions is guarded by its pool.
type server struct {
	login    *login
	sessions atomic.Int32 // sessionsUntried, sessionsWork or sessionsFail
	conns    []*conn
	dialing  *attempt
	refused  error // a wrong password, which is never sent again
}

// An attempt is a connection being made. Those who wait for it share its failure.
type attempt struct {
	done chan struct{}
	err  error
}

// A use is what a connection is taken for.
type use bool

const (
	forCommand use = true  // one at a time
	forTunnel  use = false // any number, beside a command
)

// A pool hands out connections, and closes idle ones to stay under a bound.
type pool struct {
	limit   int
	strict  bool // at the limit with none idle, wait rather than exceed it
	connect func(context.Context, *login) (*conn, error)

	mu    sync.Mutex
	open  int     // connections, with those being made
	idle  []*conn // the longest idle first
	freed chan struct{}
}

// The pool's view of a connection, which it guards.
type pooled struct {
	pool    *pool
	server  *server
	users   int
	busy    bool // with a command
	retired bool // to be closed when its users are done
}

func newPool(limit int, strict bool, connect func(context.Context, *login) (*conn, error)) *pool {
	return &pool{limit: limit, strict: strict, connect: connect, freed: make(chan struct{})}
}

// take returns a connection to s, and whether it is new. The caller releases it.
func (p *pool) take(ctx context.Context, s *server, u use) (c *conn, fresh bool, err error) {
	for ctx.Err() == nil {
		p.mu.Lock()
		c, room := p.find(s, u)
		a, freed, refused := s.dialing, p.freed, s.refused
		switch {
		case c != nil:
			p.hold(c, u)
			p.mu.Unlock()
			return c, false, nil
		case refused != nil:
			p.mu.Unlock()
			return nil, false, refused
		case a == nil && room:
			s.dialing = &attempt{done: make(chan struct{})}
			evicted := p.makeRoom()
			p.mu.Unlock()
			if evicted != nil {
				evicted.close(errors.New("closed while idle"))
			}
			c, err := p.dial(ctx, s, u)
			return c, true, err
		}
		p.mu.Unlock()
		if a == nil {
			select {
			case <-freed:
			case <-ctx.Done():
				return nil, false, fmt.Errorf("waiting for one of %d connections to fall idle: %w", p.limit, context.Cause(ctx))
			}
			continue
		}
		select {
		case <-a.done:
			if a.err != nil {
				return nil, false, a.err
			}
		case <-freed: // the command that was in the way may have ended
		case <-ctx.Done():
		}
	}
	return nil, false, context.Cause(ctx)
}

// find returns an open connection that can be used now, or else reports whether
// another may be made.
//
// An eighth of the limit is kept for hosts that are at work already, so that a
// lock can be renewed beside an upload however many hosts wait their turn.
func (p *pool) find(s *server, u use) (c *conn, room bool) {
	limit := p.limit
	if !slices.ContainsFunc(s.conns, func(c *conn) bool { return c.users > 0 }) {
		limit -= max(1, limit/8)
	}
	room = !p.strict || p.open-len(p.idle) < limit
	for _, c := range s.conns {
		available := !c.retired && (!c.busy || u == forTunnel)
		withinLimit := room || c.users > 0
		if available && withinLimit {
			return c, room
		}
	}
	return nil, room
}

// makeRoom counts a connection that is about to be made. It returns an idle one
// that the caller must close first, or nil.
func (p *pool) makeRoom() (evicted *conn) {
	if p.open >= p.limit && len(p.idle) > 0 {
		evicted = p.idle[0]
		p.remove(evicted)
	}
	p.open++
	return evicted
}

func (p *pool) dial(ctx context.Context, s *server, u use) (*conn, error) {
	c, err := p.connect(ctx, s.login)
	p.mu.Lock()
	defer p.mu.Unlock()
	if ctx.Err() == nil { // one caller's cancellation is not the others' failure
		s.dialing.err = err
	}
	close(s.dialing.done)
	s.dialing = nil
	if err != nil {
		if errors.Is(err, errWrongPassword) {
			s.refused = err
		}
		p.open--
		p.wake()
		return nil, err
	}
	c.pool, c.server = p, s
	s.conns = append(s.conns, c)
	p.hold(c, u)
	c.watch()
	return c, nil
}

func (p *pool) hold(c *conn, u use) {
	c.users++
	c.busy = c.busy || u == forCommand
	p.idle = slices.DeleteFunc(p.idle, func(idle *conn) bool { return idle == c })
}

func (p *pool) remove(c *conn) {
	i := slices.Index(c.server.conns, c)
	if i < 0 {
		return
	}
	c.server.conns = slices.Delete(c.server.conns, i, i+1)
	c.retired = true
	p.idle = slices.DeleteFunc(p.idle, func(idle *conn) bool { return idle == c })
	p.open--
	p.wake()
}

func (p *pool) wake() {
	close(p.freed)
	p.freed = make(chan struct{})
}

// release ends one use of the connection.
func (c *conn) release(u use) {
	p := c.pool
	p.mu.Lock()
	c.users--
	c.busy = c.busy && u != forCommand
	finished := c.users == 0 && c.retired
	if c.users == 0 && !c.retired {
		p.idle = append(p.idle, c)
	}
	p.wake()
	p.mu.Unlock()
	if finished {
		c.close(errors.New("closed after an interrupted command"))
	}
}

// retire keeps a connection from being handed out again, and closes it if it is idle.
func (c *conn) retire() {
	c.pool.mu.Lock()
	c.retired = true
	idle := c.users == 0
	c.pool.mu.Unlock()
	if idle {
		c.close(errors.New("closed after the end of its shell"))
	}
}

// forget takes a closed connection out of its pool.
func (c *conn) forget() {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	c.pool.remove(c)
}
