package etcd

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// catchingUp reports whether the host runs a learner that an interrupted run
// started, and that does not answer yet. None does before it has all the data.
func (h *Host) catchingUp() bool {
	m := h.Member
	started := h.Unfinished == jobJoin || h.Unfinished == jobReplace && m != nil && m.ID != h.record.Member
	return started && h.running() && m != nil && m.Learner && m.Err != nil && h.OtherCluster == 0
}

// awaitLearner waits for a learner that is catching up to answer.
func (c *cluster) awaitLearner(ctx context.Context, h *Host) error {
	err := c.awaitUp(ctx, h, 0, "")
	if errors.Is(err, job.ErrTimeout) {
		err = fmt.Errorf("it receives no data (%w); to have it join afresh, stop etcd on it and run again", err)
	}
	return c.failedStart(ctx, h, err)
}

// receivedBytes measures how much data a member has: its database, and any that the
// leader is sending to take its place.
func (c *cluster) receivedBytes(ctx context.Context, h *Host) (int64, bool) {
	dir := path.Join(h.DataDir, "member", "snap")
	a, err := c.read(ctx, h, []transport.Query{{Want: transport.List, Name: dir}})
	var total int64
	for _, e := range a.about(transport.List, dir).Entries {
		if path.Ext(e.Path) != ".snap" {
			total += e.Size
		}
	}
	return total, err == nil
}

// learnerLead measures how far the learner is ahead of the leader, which is zero at
// best. Its own index would show progress for one that never gains on a busy leader.
func (s *State) learnerLead() (int64, bool) {
	learner := first(s.Members, func(m *Member) bool { return m.Learner && m.Version != "" })
	leader := s.leader()
	if learner == nil || leader == nil {
		return 0, false
	}
	return min(0, int64(learner.RaftIndex)-int64(leader.RaftIndex)), true
}
