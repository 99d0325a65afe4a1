package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// await asks the members until check passes. It stops at once if the member list
// is not the expected one: somebody else is at work, or removed members have come
// back from a stale v2 store.
func (x *executor) await(ctx context.Context, check func(context.Context) error) error {
	stop := x.nudge(ctx, x.state.voterEndpoints(nil))
	defer stop()
	return job.Wait(ctx, x.spec.Timeouts.Start, func(ctx context.Context) error {
		x.ask(ctx)
		x.askWitnesses(ctx)
		if err := x.checkOneCluster(); err != nil {
			return job.Final(err)
		}
		if len(x.state.healthyVoters(nil)) == 0 {
			if h := first(x.state.Hosts, func(h *Host) bool { return h.askErr != nil }); h != nil {
				return fmt.Errorf("no member serves; %s: %w", h.Name, h.askErr)
			}
			return errors.New("no member serves")
		}
		if err := x.checkMemberIDs(); err != nil {
			return err
		}
		return check(ctx)
	})
}

func (x *executor) checkMemberIDs() error {
	ids := x.state.ids()
	if !slices.Equal(ids, x.expectedMemberIDs) {
		return job.Final(fmt.Errorf("the members were %v and are now %v, which this run did not cause; look at the member list, then plan again", x.expectedMemberIDs, ids))
	}
	return nil
}

// checkOneCluster fails if a host other than the subject answers for another cluster.
func (v *view) checkOneCluster() error {
	if h := first(v.state.Hosts, func(h *Host) bool { return h.OtherCluster != 0 && h.Name != v.subject }); h != nil {
		return fmt.Errorf("%s: %s", h.Name, v.twoClusters(h))
	}
	return nil
}

// awaitHealthy waits until every voter serves and has caught up.
func (x *executor) awaitHealthy(ctx context.Context) error {
	return x.await(ctx, func(context.Context) error { return x.state.allHealthy() })
}

// awaitFormed waits for a cluster whose member list is not known beforehand to be
// healthy, and expects that list from then on. If size is not 0, it must have that many members.
func (x *executor) awaitFormed(ctx context.Context, size int) error {
	stop := x.nudge(ctx, x.state.voterEndpoints(nil))
	defer stop()
	return job.Wait(ctx, x.spec.Timeouts.Start, func(ctx context.Context) error {
		x.ask(ctx)
		x.expectedMemberIDs = x.state.ids()
		if size != 0 && len(x.expectedMemberIDs) != size {
			return fmt.Errorf("the cluster lists %d members, not %d", len(x.expectedMemberIDs), size)
		}
		return x.state.allHealthy()
	})
}

// awaitClusterVersion waits until all members are healthy and speak the minor
// version of the lowest, and no finished downgrade still counts as under way. etcd
// sees to both by itself, within seconds.
func (x *executor) awaitClusterVersion(ctx context.Context) error {
	return x.await(ctx, func(ctx context.Context) error {
		if err := x.state.allHealthy(); err != nil {
			return err
		}
		running := x.runningVersions()
		want := versions.Minor(slices.MinFunc(running, versions.Compare))
		if to := x.state.DowngradingTo; to != "" {
			want = to
			if !downgrading(to, running) {
				return errors.New("etcd has not yet closed the downgrade to " + to)
			}
		}
		voters := x.state.voters()
		return job.Each(len(voters), 0, func(i int) error { return x.checkClusterVersion(ctx, voters[i], want) })
	})
}

func (x *executor) checkClusterVersion(ctx context.Context, m *Member, want string) error {
	got, err := x.api.ClusterVersion(ctx, m.at)
	if err != nil {
		return err
	}
	if versions.Minor(got) != want {
		return fmt.Errorf("%s gives the cluster version as %s, not %s", m.label(), got, want)
	}
	// A member's data follows the cluster version a moment later.
	if m.StorageVersion != "" && m.StorageVersion != want {
		return fmt.Errorf("the data of %s has version %s, not %s", m.label(), m.StorageVersion, want)
	}
	return nil
}

// handOver waits until ready passes and the member does not lead, moving the
// leadership if it does. The only voter stays leader.
func (x *executor) handOver(ctx context.Context, id ID, ready func() error) error {
	return x.await(ctx, func(ctx context.Context) error {
		if err := ready(); err != nil {
			return err
		}
		return x.stepDown(ctx, x.state.member(id))
	})
}

// stepDown returns nil if the state shows that a member does not lead, or has no
// transferee. Otherwise it asks the member to hand over, and returns a reason to look again.
func (x *executor) stepDown(ctx context.Context, m *Member) error {
	transferees := x.state.healthyVoters(m)
	leader := x.state.leader()
	switch {
	case leader == nil:
		return errors.New("no leader answers") // and the silent one may be m
	case leader != m || len(transferees) == 0 || !canMoveLeader(m.Version):
		return nil
	}
	// Writes wait while the transferee catches up, so take the one furthest ahead.
	transferee := slices.MaxFunc(transferees, func(a, b *Member) int { return cmp.Compare(a.RaftIndex, b.RaftIndex) })
	x.run.Info(m.Host, "handing the leadership to "+transferee.label())
	err := x.api.MoveLeader(ctx, m.at, uint64(transferee.ID))
	if etcdapi.IsDenied(err) {
		return job.Final(err)
	}
	return errors.Join(fmt.Errorf("%s still leads", m.label()), err)
}

// awaitUp waits for a host's new process to serve. oldPID is that of the process
// before, or 0. It gives up as soon as the new one ends, and not while it receives data.
func (x *executor) awaitUp(ctx context.Context, h *Host, oldPID int, version string) error {
	stop := x.nudge(ctx, x.state.voterEndpoints(h))
	defer stop()
	started := x.driver(h).Follow(x.run, oldPID)
	received := func(ctx context.Context) (int64, bool) { return x.receivedBytes(ctx, h) }
	return job.WaitWhileProgressing(ctx, x.spec.Timeouts.Start, received, func(ctx context.Context) error {
		err := started(ctx, &h.observed)
		h.publish()
		if err != nil {
			return err
		}
		r := x.api.Probe(ctx, h.endpoint())
		if id := ID(r.MemberID); r.Answered && h.Unfinished == journal.Restart && id != h.recordedMember() {
			return job.Final(fmt.Errorf("the member %s answers at its client URL %s, not %s", id, r.At.URL, h.recordedMember()))
		}
		if r.Err == nil && version != "" && r.Version != version {
			return job.Final(fmt.Errorf("etcd runs as version %s, not %s", r.Version, version))
		}
		return r.Err
	})
}

// failedStart adds a member's last log lines to the reason why it did not come up.
func (x *executor) failedStart(ctx context.Context, h *Host, cause error) error {
	if cause == nil || ctx.Err() != nil {
		return cause
	}
	return fmt.Errorf("%w%s", cause, withLogs("", x.logs(ctx, h)))
}

// receivedBytes measures how much data a member has: its database, and any that the
// leader is sending to take its place.
func (x *executor) receivedBytes(ctx context.Context, h *Host) (int64, bool) {
	dir := path.Join(h.DataDir, "member", "snap")
	a, err := x.read(ctx, h, transport.Query{Want: transport.List, Name: dir})
	var total int64
	for _, e := range a.About(transport.List, dir).Entries {
		if path.Ext(e.Path) != ".snap" {
			total += e.Size
		}
	}
	return total, err == nil
}

// A member that the control node cannot reach is unknown, not down. A witness is
// another host, through which the member's client URL is dialled instead.

// probeThroughWitness returns the answer of a host's member, if any other host sees
// it serve, or nil. It reads nothing that changes while those hosts are worked on.
func (x *executor) probeThroughWitness(ctx context.Context, h *Host, id ID) *etcdapi.Report {
	witnesses := filter(x.reachable(), func(o *Host) bool { return o != h })
	reports := make([]*etcdapi.Report, len(witnesses))
	_ = job.Each(len(witnesses), 0, func(i int) error {
		at := h.endpoint()
		at.Via = witnesses[i].Name
		reports[i] = x.api.Probe(ctx, at)
		return nil
	})
	return first(reports, func(r *etcdapi.Report) bool { return r.Err == nil && ID(r.MemberID) == id })
}

// askWitnesses corrects the state for members that could not be dialled through
// their own hosts, and serve.
func (x *executor) askWitnesses(ctx context.Context) {
	for _, m := range x.state.Members {
		h := x.state.host(m.Host)
		if h == nil || !h.running() || !etcdapi.IsUnreachable(h.askErr) {
			continue
		}
		if r := x.probeThroughWitness(ctx, h, m.ID); r != nil {
			x.learnMember(m, r)
		}
	}
}

// confirmRestart takes a second look at a member whose restart was not seen to
// end, and reports whether it serves. The error says that its host is out of reach,
// so that nothing may be concluded or undone.
func (x *executor) confirmRestart(ctx context.Context, h *Host, version string) (bool, error) {
	seen := x.probeThroughWitness(ctx, h, h.recordedMember())
	serves := seen != nil && seen.Version == version

	bounded, cancel := context.WithTimeout(ctx, x.spec.Timeouts.Request)
	defer cancel()
	err := x.refresh(bounded, h)
	switch {
	case err == nil:
		return serves, nil
	case ctx.Err() != nil:
		return false, context.Cause(ctx)
	case bounded.Err() != nil:
		err = fmt.Errorf("%w: no answer in %v", transport.ErrUnreachable, x.spec.Timeouts.Request)
	}
	state := "whether the member serves is not known"
	if serves {
		state = fmt.Sprintf("the member serves on %s, as seen from %s", version, seen.At.Via)
	}
	return false, fmt.Errorf("%w; %s, and it is left as it is; run again once the host can be reached", err, state)
}
