package node

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A slowLister takes 20 ms over a list, and keeps the times at which it began one.
type slowLister struct {
	Cluster
	mu    sync.Mutex
	began []time.Time
}

func (s *slowLister) CSRs(context.Context) ([]CSR, error) {
	s.mu.Lock()
	s.began = append(s.began, time.Now())
	s.mu.Unlock()
	time.Sleep(20 * time.Millisecond)
	return nil, nil
}

func (s *slowLister) latest() (time.Time, int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.began[len(s.began)-1], len(s.began)
}

func TestNodesShareFreshListsAtAPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := new(slowLister)
		l := &listing{cluster: cluster}
		var nodes sync.WaitGroup
		for i := range 30 {
			nodes.Go(func() {
				time.Sleep(time.Duration(i) * time.Millisecond)
				for range 10 {
					asked := time.Now()
					_, err := l.of(t.Context(), "n")
					if began, _ := cluster.latest(); err != nil || began.Before(asked) {
						t.Errorf("asked at %v, got a list of %v and %v", asked, began, err)
					}
				}
			})
		}
		nodes.Wait()
		if _, n := cluster.latest(); n != 11 {
			t.Errorf("300 calls made %d lists, want the first and 10 shared ones", n)
		}
		for i, began := range cluster.began[1:] {
			if gap := began.Sub(cluster.began[i]); gap != 100*time.Millisecond {
				t.Errorf("list %d began %v after the one before", i+2, gap)
			}
		}
	})
}
