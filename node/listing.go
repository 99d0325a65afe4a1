package node

import (
	"context"
	"sync"
	"time"
)

// A listing lets the nodes that wait at the same time share one list of CSRs. It
// pauses between lists for four times as long as the last one took, up to 200 ms,
// so that polling neither overloads a busy API server nor waits for an idle one.
type listing struct {
	cluster Cluster

	mu sync.Mutex
	// next is the round that has not begun yet, if any, and last is the one before.
	next, last *round
}

// A round is one list. Its other fields are set when done is closed.
type round struct {
	done        chan struct{}
	requests    map[string][]request
	err         error
	nextAllowed time.Time
}

// of returns the CSRs that name a node, from a list that was asked for after
// this call began.
func (l *listing) of(ctx context.Context, node string) ([]request, error) {
	l.mu.Lock()
	leads := l.next == nil
	if leads {
		l.next = &round{done: make(chan struct{})}
	}
	r, last := l.next, l.last
	l.mu.Unlock()
	if leads {
		l.run(ctx, r, last)
	}
	select {
	case <-r.done:
		return r.requests[node], r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (l *listing) run(ctx context.Context, r, last *round) {
	defer close(r.done)
	if last != nil {
		select {
		case <-last.done:
			select {
			case <-time.After(time.Until(last.nextAllowed)):
			case <-ctx.Done():
			}
		case <-ctx.Done():
		}
	}
	l.mu.Lock()
	l.next, l.last = nil, r
	l.mu.Unlock()
	began := time.Now()
	csrs, err := l.cluster.CSRs(ctx)
	r.requests, r.err = byNode(csrs), err
	r.nextAllowed = time.Now().Add(min(4*time.Since(began), 200*time.Millisecond))
}
