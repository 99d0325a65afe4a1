package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/internal/shell"
)

// A Relay is the [Transport] of a [Connector] that is the only way to the hosts. It
// carries connections through the connector too, for which a host needs setsid, and bash
// or BusyBox. A call takes three calls of the connector.
//
// It keeps a directory of mode 0700 on each host until [Relay.Close]. A program that is
// killed leaves that behind, named keelson-stage-*.
type Relay struct {
	// Shell has the methods of a Transport. Only its Timeout may be changed.
	Shell

	connector Connector
	tmp       string
	// life ends at Close, and tasks are those of the connections.
	life  context.Context
	end   context.CancelCauseFunc
	tasks sync.WaitGroup

	mu     sync.Mutex
	hosts  map[string]*relayHost
	stages []*stage
}

// A relayHost holds the stage that a host's calls share.
type relayHost struct {
	// turn is a lock that a context can give up on. It guards the rest.
	turn      chan struct{}
	stage     *stage
	hasScript bool
	used      time.Time
}

// staleAfter is how long an unused stage is trusted. A host that has booted since may
// have lost it, and another user could have made a directory of that name.
const staleAfter = 30 * time.Second

// NewRelay returns a relay whose directories lie below tmp, or "/tmp" if that is empty.
func NewRelay(c Connector, tmp string) *Relay {
	r := &Relay{connector: c, tmp: tmp, hosts: map[string]*relayHost{}}
	r.life, r.end = context.WithCancelCause(context.Background())
	r.Shell = Shell{Exec: r.execOn, Dialer: r.dialFrom}
	return r
}

// Close ends the connections, and removes the directories from the hosts.
func (r *Relay) Close() error {
	r.mu.Lock()
	r.end(net.ErrClosed)
	stages := r.stages
	r.stages = nil
	r.mu.Unlock()
	r.tasks.Wait()
	var removals errgroup.Group
	removals.SetLimit(64)
	for _, s := range stages {
		removals.Go(func() error { return named(s.host, s.remove(r.life)) })
	}
	return removals.Wait()
}

func (r *Relay) execOn(ctx context.Context, host, command string, stdin io.Reader, stdout, stderr io.Writer) error {
	s, err := r.stageOn(ctx, host, false)
	if err != nil {
		return err
	}
	err = s.exec(ctx, command, stdin, stdout, stderr)
	if err == nil || ctx.Err() != nil {
		return err
	}
	r.distrust(ctx, s)
	if errors.Is(err, errNotSent) {
		_, reopenErr := r.stageOn(ctx, host, false) // which tells a host that is down from one that is full
		return cmp.Or(reopenErr, err)
	}
	return err
}

// withHost calls do with a host's lock held.
func (r *Relay) withHost(ctx context.Context, host string, do func(*relayHost) error) error {
	r.mu.Lock()
	if r.hosts[host] == nil {
		r.hosts[host] = &relayHost{turn: make(chan struct{}, 1)}
	}
	h := r.hosts[host]
	r.mu.Unlock()
	select {
	case h.turn <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { <-h.turn }()
	if r.life.Err() != nil {
		return context.Cause(r.life)
	}
	return do(h)
}

// stageOn returns a host's stage, which it makes if need be, and by request with the script for connections.
func (r *Relay) stageOn(ctx context.Context, host string, withScript bool) (s *stage, err error) {
	err = r.withHost(ctx, host, func(h *relayHost) error {
		if h.stage != nil && time.Since(h.used) > staleAfter && h.stage.run(ctx, shell.CheckStage(h.stage.dir)) != nil {
			h.stage = nil
		}
		if h.stage == nil {
			fresh, err := openStage(ctx, r.connector, host, r.tmp)
			if err != nil {
				return err
			}
			h.stage, h.hasScript = fresh, false
			r.mu.Lock()
			r.stages = append(r.stages, fresh)
			r.mu.Unlock()
		}
		s, h.used = h.stage, time.Now()
		if withScript && !h.hasScript {
			if err := s.put(ctx, s.dir+"/relay", []byte(shell.Relay)); err != nil {
				h.stage = nil
				return fmt.Errorf("%w: %w", ErrUnreachable, err)
			}
			h.hasScript = true
		}
		return nil
	})
	return s, err
}

// distrust has the next call check a stage that has failed.
func (r *Relay) distrust(ctx context.Context, s *stage) {
	_ = r.withHost(ctx, s.host, func(h *relayHost) error {
		h.used = time.Time{}
		return nil
	})
}
