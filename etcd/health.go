package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/keelson/keelson/internal/job"
)

// await asks the members until check passes. It stops at once if the member list
// is not the expected one: somebody else is at work, or removed members have come
// back from a stale v2 store.
func (c *cluster) await(ctx context.Context, check func(context.Context) error) error {
	return job.Wait(ctx, c.spec.Timeouts.Start, func(ctx context.Context) error {
		c.ask(ctx)
		c.askWitnesses(ctx)
		if h := first(c.state.Hosts, func(h *Host) bool { return h.OtherCluster != 0 && h.Name != c.subject }); h != nil {
			return job.Final(fmt.Errorf("%s: %s", h.Name, c.twoClusters(h)))
		}
		if len(c.state.healthyVoters(nil)) == 0 {
			if h := first(c.state.Hosts, func(h *Host) bool { return h.askErr != nil }); h != nil {
				return fmt.Errorf("no member serves; %s: %w", h.Name, h.askErr)
			}
			return errors.New("no member serves")
		}
		if err := c.checkRoster(); err != nil {
			return err
		}
		return check(ctx)
	})
}

func (c *cluster) checkRoster() error {
	if ids := c.state.ids(); !slices.Equal(ids, c.roster) {
		return job.Final(fmt.Errorf("the members were %v and are now %v, which this run did not cause; look at the member list, then plan again", c.roster, ids))
	}
	return nil
}

// awaitHealthy waits until every voter serves and has caught up.
func (c *cluster) awaitHealthy(ctx context.Context) error {
	return c.await(ctx, func(context.Context) error { return c.state.allHealthy() })
}

func (s *State) allHealthy() error {
	if s.corrupt() {
		return job.Final(errors.New("etcd has raised the alarm CORRUPT"))
	}
	if m := first(s.voters(), func(m *Member) bool { return m.Err != nil }); m != nil {
		return fmt.Errorf("%s is not healthy: %w", m.label(), m.Err)
	}
	if s.leader() == nil {
		return errors.New("there is no leader")
	}
	return nil
}

// handOver waits until ready passes and the member does not lead, moving the
// leadership if it does. The only voter stays leader.
func (c *cluster) handOver(ctx context.Context, run *job.Run, id ID, ready func() error) error {
	return c.await(ctx, func(ctx context.Context) error {
		if err := ready(); err != nil {
			return err
		}
		return c.stepDown(ctx, run, c.state.member(id))
	})
}

// stepDown returns nil if the state shows that a member does not lead, or has no
// heir. Otherwise it asks the member to hand over, and returns a reason to look again.
func (c *cluster) stepDown(ctx context.Context, run *job.Run, m *Member) error {
	heirs := c.state.healthyVoters(m)
	switch leader := c.state.leader(); {
	case leader == nil:
		return errors.New("no leader answers") // and the silent one may be m
	case leader != m || len(heirs) == 0 || !canMoveLeader(m.Version):
		return nil
	}
	// Writes wait while the heir catches up, so take the one furthest ahead.
	heir := slices.MaxFunc(heirs, func(a, b *Member) int { return cmp.Compare(a.RaftIndex, b.RaftIndex) })
	run.Info(m.Host, "handing the leadership to "+heir.label())
	err := c.api.call(ctx, m.at, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewMaintenanceClient(conn).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: uint64(heir.ID)})
		return err
	})
	if denied(err) {
		return job.Final(err)
	}
	return errors.Join(fmt.Errorf("%s still leads", m.label()), err)
}

// awaitUp waits for a host's new process to serve. oldPID is that of the process
// before, or 0. It gives up as soon as the new one ends, and not while it receives data.
func (c *cluster) awaitUp(ctx context.Context, h *Host, oldPID int, version string) error {
	startup := c.followStartup(h, oldPID)
	received := func(ctx context.Context) (int64, bool) { return c.receivedBytes(ctx, h) }
	return job.WaitWhileProgressing(ctx, c.spec.Timeouts.Start, received, func(ctx context.Context) error {
		if err := c.pollService(ctx, h); err != nil {
			return err
		}
		if err := startup.Check(ctx, h.unit); err != nil {
			return err
		}
		r := c.api.probe(ctx, h.endpoint())
		if id := h.record.Member; r.status != nil && h.Unfinished == jobRestart && r.memberID() != id {
			return job.Final(fmt.Errorf("the member %s answers at its client URL %s, not %s", r.memberID(), r.at.url, id))
		}
		if r.err == nil && version != "" && r.status.Version != version {
			return job.Final(fmt.Errorf("etcd runs as version %s, not %s", r.status.Version, version))
		}
		return r.err
	})
}

// failedStart adds a member's last log lines to the reason why it did not come up.
func (c *cluster) failedStart(ctx context.Context, h *Host, cause error) error {
	if cause == nil || ctx.Err() != nil {
		return cause
	}
	return fmt.Errorf("%w%s", cause, withLog("", c.lastLines(ctx, h)))
}

func (h *Host) pid() int {
	if h.process == nil {
		return 0
	}
	return h.process.PID
}
