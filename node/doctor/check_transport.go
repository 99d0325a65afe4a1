package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// batchWindow is how long a read waits for other parts of the check to add their
// queries. It is less than starting one more command over SSH costs.
const batchWindow = 10 * time.Millisecond

// A sharedReader is the transport of a check, whose parts run at once and ask much the
// same. It sends each query once, joins those that wait for one host into one command,
// waits only once for a host that is down, and refuses to write.
type sharedReader struct {
	transport.Transport
	hosts map[string]*hostReader
}

type hostReader struct {
	// turn is held by the caller whose command is being gathered or is under way.
	turn chan struct{}

	mu          sync.Mutex
	answers     map[transport.Query]answer
	waiting     []transport.Query
	unreachable error
}

type answer struct {
	transport.Info
	received time.Time
}

func newSharedReader(tr transport.Transport, inv *inventory.Inventory) *sharedReader {
	s := &sharedReader{Transport: tr, hosts: map[string]*hostReader{}}
	for _, h := range inv.Hosts {
		s.hosts[h.Name] = &hostReader{turn: make(chan struct{}, 1), answers: map[transport.Query]answer{}}
	}
	return s
}

func (s *sharedReader) Write(_ context.Context, host string, _ ...transport.File) error {
	return fmt.Errorf("%s: a check does not write", host)
}

func (s *sharedReader) Read(ctx context.Context, host string, queries ...transport.Query) ([]transport.Info, error) {
	h := s.hosts[host]
	if h == nil {
		return s.Transport.Read(ctx, host, queries...)
	}
	if len(h.enqueue(queries)) == 0 {
		return h.recall(queries), nil
	}
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
	case <-ctx.Done():
		return nil, fmt.Errorf("%s: %w", host, context.Cause(ctx))
	}
	own := h.enqueue(queries)
	if len(own) == 0 {
		return h.recall(queries), nil
	}
	if err := h.whyUnreachable(); err != nil {
		return nil, err
	}
	time.Sleep(batchWindow)
	batch := h.dequeue()
	err := s.ask(ctx, host, batch)
	mayBeAnothersFault := err != nil && len(batch) > len(own) && !errors.Is(err, transport.ErrUnreachable)
	if mayBeAnothersFault {
		err = s.ask(ctx, host, own)
	}
	if err != nil {
		return nil, err
	}
	return h.recall(queries), nil
}

// ask runs one command, and keeps what it shows.
func (s *sharedReader) ask(ctx context.Context, host string, queries []transport.Query) error {
	infos, err := hostread.Ask(ctx, s.Transport, host, queries...)
	h := s.hosts[host]
	h.mu.Lock()
	defer h.mu.Unlock()
	if errors.Is(err, transport.ErrUnreachable) && ctx.Err() == nil {
		h.unreachable = err
	}
	if err != nil {
		return err
	}
	for i, q := range queries {
		h.answers[q] = answer{infos[i], time.Now()}
	}
	return nil
}

// enqueue puts the queries that have no answer into the next command, and returns them.
func (h *hostReader) enqueue(queries []transport.Query) []transport.Query {
	h.mu.Lock()
	defer h.mu.Unlock()
	var open []transport.Query
	for _, q := range queries {
		if _, answered := h.answers[q]; answered || slices.Contains(open, q) {
			continue
		}
		open = append(open, q)
		if !slices.Contains(h.waiting, q) {
			h.waiting = append(h.waiting, q)
		}
	}
	return open
}

// dequeue returns the queries for the next command.
func (h *hostReader) dequeue() []transport.Query {
	h.mu.Lock()
	defer h.mu.Unlock()
	batch := slices.DeleteFunc(h.waiting, func(q transport.Query) bool {
		_, answered := h.answers[q]
		return answered
	})
	h.waiting = nil
	return batch
}

// recall returns answers that are known.
func (h *hostReader) recall(queries []transport.Query) []transport.Info {
	h.mu.Lock()
	defer h.mu.Unlock()
	infos := make([]transport.Info, len(queries))
	for i, q := range queries {
		a := h.answers[q]
		infos[i] = a.Info
		// The host's clock has run on, and an old reading would pass for skew.
		if !a.Clock.IsZero() {
			infos[i].Clock = a.Clock.Add(time.Since(a.received))
		}
	}
	return infos
}

func (h *hostReader) whyUnreachable() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.unreachable
}
