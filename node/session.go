package node

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// A session is one Apply.
type session struct {
	tr     transport.Transport
	spec   Spec
	run    *job.Run
	csrs   listing
	failed atomic.Bool
	// coldStarts spaces the starts of kubelets that bring a control plane back.
	coldStarts *rate.Limiter
}

// apply repairs the nodes that are out of service first, since each gives the
// cluster room for the drains that follow.
func (s *session) apply(ctx context.Context, b *planBuilder) error {
	tokensErr := job.Each(len(b.tokens), s.spec.Parallel, func(i int) error { return s.deleteTokens(ctx, b.tokens[i]) })
	return errors.Join(tokensErr, s.each(ctx, b.harmless, s.spec.Parallel), s.each(ctx, b.disruptive, s.spec.ParallelReady), ctx.Err())
}

func (s *session) each(ctx context.Context, plans []*nodePlan, limit int) error {
	return job.Each(len(plans), limit, func(i int) error {
		p := plans[i]
		if s.failed.Load() || ctx.Err() != nil {
			s.run.Note(code.Note(code.NodeNotTried, p.Name, "not tried, because the run stopped", "run again"))
			return nil //nolint:nilerr // The cause is reported once, by apply.
		}
		err := (&repair{session: s, nodePlan: p}).do(ctx)
		if err != nil {
			s.failed.Store(true)
		}
		return err
	})
}

func (s *session) deleteTokens(ctx context.Context, host string) error {
	return s.run.Change(host, actionTokens, func() error {
		return s.retry(ctx, func(ctx context.Context) error { return s.spec.Cluster.DeleteTokens(ctx, host) })
	})
}

// retry makes a call that is safe to repeat up to three times, so that one lost
// reply does not leave a token or a cordon behind.
func (s *session) retry(ctx context.Context, call func(context.Context) error) error {
	tries := 0
	return job.Wait(ctx, 3*s.spec.RequestTimeout, func(ctx context.Context) error {
		err := call(ctx)
		tries++
		if tries == 3 {
			return job.Final(err)
		}
		return err
	})
}
