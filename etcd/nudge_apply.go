package etcd

import (
	"context"
	"sync"
	"time"

	"github.com/keelson/keelson/etcd/internal/etcdapi"
)

const nudgeInterval = time.Second

// nudge adds a raft entry every nudgeInterval until stop is called. The entry
// changes nothing, and every version of etcd can apply it.
//
// A starting member that has caught up from a raft snapshot needs one. etcd moves
// its applied index only with the next entry, and refuses to propose while that
// index is over 5,000 behind. So in an idle cluster the member cannot announce
// itself, and never serves.
//
// It runs beside the wait, because a probe of such a member may hang.
func (x *executor) nudge(ctx context.Context, voters []etcdapi.Endpoint) (stop func()) {
	if len(voters) == 0 {
		return func() {}
	}
	api := x.api.Clone()
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		defer api.Close()
		for next := 0; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(nudgeInterval):
			}
			// The wait reports what is wrong with the cluster.
			if err := api.ReadThroughRaft(ctx, voters[next]); err != nil {
				next = (next + 1) % len(voters)
			}
		}
	})
	return func() {
		cancel()
		wg.Wait()
	}
}

// voterEndpoints returns where the running voters were last asked, with those that
// served first. It leaves out the member of one host, which may be nil.
func (s *State) voterEndpoints(except *Host) []etcdapi.Endpoint {
	var serving, others []etcdapi.Endpoint
	for _, m := range s.voters() {
		excepted := except != nil && m.Host == except.Name
		switch {
		case excepted || m.at.URL == "":
		case m.Err == nil:
			serving = append(serving, m.at)
		default:
			others = append(others, m.at)
		}
	}
	return append(serving, others...)
}
