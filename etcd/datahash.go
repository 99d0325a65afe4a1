package etcd

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
)

// A keyHash stands for a member's keys. Sound members give equal ones.
type keyHash struct {
	// revision is the one that was hashed, and compacted where the history begins.
	revision, compacted int64
	sum                 uint32
}

// A comparison holds the voters' hashes at one revision.
//
// etcd's periodic check takes the leader's data for the truth, so its alarm names
// a follower when the leader is damaged. Only a majority of hashes tells who is right.
type comparison struct {
	voters   []*Member
	hashes   map[*Member]keyHash
	failures map[*Member]error
	// accused are the members that the alarm CORRUPT names.
	accused []ID
}

// compareData hashes the keys of every healthy voter. A member applies no writes
// while it hashes, so they go one at a time.
func (c *cluster) compareData(ctx context.Context) comparison {
	data := comparison{voters: c.state.voters()}
	leader := c.state.leader()
	if leader != nil && c.state.corrupt() {
		data.accused, _ = c.api.alarms(ctx, leader.at, pb.AlarmType_CORRUPT) // The hashes decide without them.
	}
	const attempts = 3
	for range attempts {
		data.hashes, data.failures = c.hashKeys(ctx, c.state.healthyVoters(nil))
		if !data.crossedCompaction() {
			break
		}
	}
	return data
}

func (c *cluster) hashKeys(ctx context.Context, members []*Member) (map[*Member]keyHash, map[*Member]error) {
	hashes := map[*Member]keyHash{}
	failures := map[*Member]error{}
	if len(members) < 2 {
		return hashes, failures
	}
	// The highest revision also shows up a member that lacks the latest writes.
	var highest int64
	for _, m := range members {
		revision, _ := c.api.revision(ctx, m.at) // hashKV asks again, and reports a failure.
		highest = max(highest, revision, m.Revision)
	}
	for _, m := range members {
		hash, err := c.api.hashKV(ctx, m.at, highest, c.spec.Timeouts.Start)
		if err != nil {
			failures[m] = err
			continue
		}
		hashes[m] = hash
	}
	return hashes, failures
}

// crossedCompaction reports whether a compaction came between two hashes.
func (d comparison) crossedCompaction() bool {
	starts := map[int64]bool{}
	for _, hash := range d.hashes {
		starts[hash.compacted] = true
	}
	compacted := func(err error) bool { return errors.Is(err, rpctypes.ErrGRPCCompacted) }
	return len(starts) > 1 || slices.ContainsFunc(slices.Collect(maps.Values(d.failures)), compacted)
}

func (d comparison) compared(m *Member) bool {
	_, found := d.hashes[m]
	return found
}

// alike returns the voters that gave the same hash as m, with m among them.
func (d comparison) alike(m *Member) []*Member {
	return filter(d.voters, func(o *Member) bool { return d.compared(m) && d.compared(o) && d.hashes[o] == d.hashes[m] })
}

// majority returns the voters that agree, if they are more than half of all.
func (d comparison) majority() []*Member {
	for _, m := range d.voters {
		if group := d.alike(m); len(group) >= quorum(len(d.voters)) {
			return group
		}
	}
	return nil
}

// outvoted returns the voters that differ from the majority.
func (d comparison) outvoted() []*Member {
	majority := d.majority()
	if majority == nil {
		return nil
	}
	return filter(d.voters, func(m *Member) bool { return d.compared(m) && !slices.Contains(majority, m) })
}

// disputed reports whether hashes differ with no majority.
func (d comparison) disputed() bool {
	dissents := func(m *Member) bool { return d.compared(m) && len(d.alike(m)) < len(d.hashes) }
	return d.majority() == nil && slices.ContainsFunc(d.voters, dissents)
}

// agreeWithout reports whether all the voters but one, which may be nil, are known to agree.
func (d comparison) agreeWithout(leaving *Member) bool {
	rest := filter(d.voters, func(m *Member) bool { return m != leaving })
	if len(rest) < 2 {
		return true
	}
	group := d.alike(rest[0])
	return !slices.ContainsFunc(rest, func(m *Member) bool { return !slices.Contains(group, m) })
}

// suspects returns the voters that the alarm names, unless the hashes point to
// another, or clear them and leave another open.
func (d comparison) suspects() []*Member {
	if d.disputed() || len(d.outvoted()) > 0 {
		return nil
	}
	allCompared := len(d.hashes) == len(d.voters)
	return filter(d.voters, func(m *Member) bool {
		return slices.Contains(d.accused, m.ID) && (allCompared || !d.compared(m))
	})
}

// revision returns a member's revision, once it has applied all that is committed.
func (c *client) revision(ctx context.Context, at endpoint) (int64, error) {
	var reply *pb.RangeResponse
	err := c.call(ctx, at, func(ctx context.Context, conn *grpc.ClientConn) (err error) {
		reply, err = pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte("health"), CountOnly: true})
		return err
	})
	return reply.GetHeader().GetRevision(), err
}

// hashKV hashes a member's keys up to a revision, or up to its last if that is lower.
func (c *client) hashKV(ctx context.Context, at endpoint, revision int64, bound time.Duration) (keyHash, error) {
	var reply *pb.HashKVResponse
	ask := func(revision int64) error {
		return c.callWithin(ctx, bound, at, func(ctx context.Context, conn *grpc.ClientConn) (err error) {
			reply, err = pb.NewMaintenanceClient(conn).HashKV(ctx, &pb.HashKVRequest{Revision: revision})
			return err
		})
	}
	current, err := c.revision(ctx, at)
	// Zero means the last revision. By its number, one that was compacted is
	// refused by 3.4, and answered from a cache by later versions.
	if err == nil && current <= revision {
		err = ask(0)
		current = reply.GetHeader().GetRevision()
	}
	if err == nil && current > revision {
		err = ask(revision)
	}
	return keyHash{min(current, revision), reply.GetCompactRevision(), reply.GetHash()}, err
}

// alarms returns the members for which an alarm is raised. The request goes through raft.
func (c *client) alarms(ctx context.Context, at endpoint, kind pb.AlarmType) ([]ID, error) {
	var ids []ID
	err := c.call(ctx, at, func(ctx context.Context, conn *grpc.ClientConn) error {
		raised, err := pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET, Alarm: kind})
		for _, alarm := range raised.GetAlarms() {
			ids = append(ids, ID(alarm.MemberID))
		}
		return err
	})
	return ids, err
}

func (c *client) disarm(ctx context.Context, at endpoint, kind pb.AlarmType, id ID) error {
	return c.call(ctx, at, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: uint64(id), Alarm: kind})
		return err
	})
}
