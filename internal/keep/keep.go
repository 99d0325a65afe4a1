// Package keep lets a sequence of plans keep what its stages acquire, such as
// leases, until the sequence ends.
package keep

import (
	"context"
	"slices"
	"sync"
)

// A Resource is something that a stage would otherwise release at its own end.
type Resource interface{ Release() }

// A Set holds the resources of one sequence. It is safe for concurrent use.
type Set struct {
	mu   sync.Mutex
	held []Resource
}

type key struct{}

// Within returns a context that carries a set, and what releases its resources.
// Within an outer sequence it returns that one's, and releases nothing.
func Within(ctx context.Context) (_ context.Context, release func()) {
	if From(ctx) != nil {
		return ctx, func() {}
	}
	s := new(Set)
	return context.WithValue(ctx, key{}, s), s.Release
}

// Release releases every resource, the latest first.
func (s *Set) Release() {
	for _, r := range slices.Backward(s.Held()) {
		r.Release()
	}
}

// From returns the set that a context carries, or nil.
func From(ctx context.Context) *Set {
	s, _ := ctx.Value(key{}).(*Set)
	return s
}

// Add keeps a resource.
func (s *Set) Add(r Resource) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = append(s.held, r)
}

// Held returns the resources, in the order in which they were added.
func (s *Set) Held() []Resource {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.held)
}
