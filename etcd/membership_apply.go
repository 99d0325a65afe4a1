package etcd

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// join makes a newcomer a voting member, on a host with no data. It leaves the
// record open.
func (x *executor) join(ctx context.Context, n newcomer, rec journal.Record) error {
	n = x.ownNewcomer(n)
	h := n.host
	rec.Name, rec.PeerURLs = n.name(), n.peerURLs()
	var id ID
	err := x.run.Change(h.Name, "add a learner", func() (err error) {
		if err := x.awaitHealthy(ctx); err != nil {
			return err
		}
		if err := x.ensure(ctx, x.dataNeeds(n)...); err != nil {
			return err
		}
		if err := x.openRecord(ctx, h, rec); err != nil {
			return err
		}
		id, err = x.addLearner(ctx, n)
		if err != nil {
			return err
		}
		// It will ask any voter for the list, and exit if it is not on it yet.
		return x.awaitHealthy(ctx)
	})
	if err != nil {
		return err
	}
	err = x.run.Change(h.Name, "install etcd "+n.version, func() error {
		peers := map[string]string{config.EnvInitialCluster: x.state.peerList(id, n.name()), config.EnvClusterState: "existing"}
		if err := x.writeMemberFiles(ctx, n, rec, peers); err != nil {
			return err
		}
		if err := x.startService(ctx, h); err != nil {
			return err
		}
		return x.failedStart(ctx, h, x.awaitUp(ctx, h, 0, n.version))
	})
	if err != nil {
		return err
	}
	return x.run.Change(h.Name, "promote the learner", func() error { return x.promote(ctx, h, id) })
}

// errAskAgain follows a request that etcd accepted.
var errAskAgain = errors.New("the member list does not show the change yet")

// changeMembers makes one change to the member list. A request whose reply was
// lost may have taken effect, so the reply never decides: done looks at a fresh
// list before each attempt, and keeps expectedMemberIDs in step with what it finds.
func (x *executor) changeMembers(ctx context.Context, host string, done func() bool, request func(context.Context, etcdapi.Endpoint) error) error {
	var told string
	lead := func(context.Context) (int64, bool) { return x.state.learnerLead() }
	return job.WaitWhileProgressing(ctx, x.spec.Timeouts.Start, lead, func(ctx context.Context) error {
		x.ask(ctx)
		leader := x.state.leader()
		if leader == nil {
			return errors.New("no leader answers")
		}
		finished := done()
		// While a change spreads, members give different lists for a moment.
		if err := x.checkOneCluster(); err != nil {
			return err
		}
		if err := x.checkMemberIDs(); finished || err != nil {
			return err
		}
		err := request(ctx, leader.at)
		switch {
		case err == nil:
			return errAskAgain
		case etcdapi.IsFinalMemberError(err):
			return job.Final(err)
		}
		if reason := waitingFor(err); reason != "" && reason != told {
			x.run.Info(host, reason)
			told = reason
		}
		return err
	})
}

// waitingFor words the refusals that pass by themselves.
func waitingFor(err error) string {
	switch {
	case errors.Is(err, etcdapi.ErrUnhealthy):
		return "waiting: etcd changes its members only when they have been connected for 5 seconds"
	case errors.Is(err, etcdapi.ErrLearnerNotReady):
		return "waiting for the learner to catch up"
	}
	return ""
}

// addLearner adds a member with no vote, and returns its ID.
func (x *executor) addLearner(ctx context.Context, n newcomer) (ID, error) {
	var id ID
	err := x.changeMembers(ctx, n.host.Name, func() bool {
		m := first(x.state.Members, func(m *Member) bool { return m.Learner && !m.started() && m.hasPeerURL(n.peerURLs()) })
		if m != nil {
			x.expectedMemberIDs = slices.Sorted(slices.Values(appendNew(x.expectedMemberIDs, m.ID)))
			id = m.ID
		}
		return m != nil
	}, func(ctx context.Context, leader etcdapi.Endpoint) error {
		return x.api.AddLearner(ctx, leader, n.peerURLs())
	})
	return id, err
}

// promote gives a learner its vote, once it has caught up.
func (x *executor) promote(ctx context.Context, h *Host, id ID) error {
	return x.changeMembers(ctx, h.Name, func() bool {
		m := x.state.member(id)
		return m != nil && !m.Learner && m.Err == nil
	}, func(ctx context.Context, leader etcdapi.Endpoint) error {
		// etcd goes by how far the learner once came, and would count a dead one.
		switch m := x.state.member(id); {
		case m.Err != nil:
			return fmt.Errorf("it is not healthy: %w", m.Err)
		case !m.Learner:
			return nil
		}
		return x.api.Promote(ctx, leader, uint64(id))
	})
}

// removeMember takes a member off the list, if the rest hold a quorum.
func (x *executor) removeMember(ctx context.Context, host string, id ID) error {
	return x.changeMembers(ctx, host, func() bool {
		gone := x.state.member(id) == nil
		if gone {
			x.expectedMemberIDs = filter(x.expectedMemberIDs, func(o ID) bool { return o != id })
		}
		return gone
	}, func(ctx context.Context, leader etcdapi.Endpoint) error {
		m := x.state.member(id)
		if err := x.state.survivesRemoval(m); err != nil {
			return err
		}
		if err := x.stepDown(ctx, m); err != nil {
			return err
		}
		return x.api.RemoveMember(ctx, leader, uint64(id))
	})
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

// confirmNoMember has a quorum confirm that a host's data is no member's. The plan
// may have had its list from one that was behind.
func (x *executor) confirmNoMember(ctx context.Context, h *Host) error {
	return x.await(ctx, func(context.Context) error {
		if h.Member != nil {
			return job.Final(fmt.Errorf("it is the member %s; plan again", h.Member.describe()))
		}
		return nil
	})
}

// decommission stops a host's etcd for good and moves its data aside.
func (x *executor) decommission(ctx context.Context, h *Host) error {
	if h.Installed() {
		if err := x.disableService(ctx, h); err != nil {
			return err
		}
	}
	// A process that was starting may have made its data since the plan.
	member := path.Join(h.DataDir, "member")
	questions := hostread.Add(nil, transport.Stat, member, h.observed.WALDir, h.otherWALDir())
	a, err := x.read(ctx, h, questions...)
	if err != nil {
		return err
	}
	h.hasMember, h.hasWALDir = a.About(transport.Stat, member).Exists, a.About(transport.Stat, h.observed.WALDir).Exists
	h.nextWAL.exists = a.About(transport.Stat, h.otherWALDir()).Exists
	if files := h.moveAside(); len(files) > 0 {
		if err := x.tr.Write(ctx, h.Name, files...); err != nil {
			return err
		}
	}
	h.HasData, h.hasMember, h.hasWALDir, h.nextWAL.exists = false, false, false, false
	return nil
}

// discardData stops a host's etcd for good and deletes its data, so that attempts
// at joining do not pile up copies.
func (x *executor) discardData(ctx context.Context, h *Host) error {
	if err := x.decommission(ctx, h); err != nil {
		return err
	}
	var aside []string
	for _, dir := range h.dataDirs() {
		aside = append(aside, dir+h.aside)
	}
	return x.removeAll(ctx, h, aside...)
}
