package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson/keelson/internal/job"
)

// errAskAgain follows a request that etcd accepted.
var errAskAgain = errors.New("the member list does not show the change yet")

// changeMembers makes one change to the member list. A request whose reply was
// lost may have taken effect, so the reply never decides: done looks at a fresh
// list before each attempt, and keeps c.roster in step with what it finds.
func (c *cluster) changeMembers(ctx context.Context, run *job.Run, host string, done func() bool, request func(context.Context, pb.ClusterClient) error) error {
	var told string
	lead := func(context.Context) (int64, bool) { return c.state.learnerLead() }
	return job.WaitWhileProgressing(ctx, c.spec.Timeouts.Start, lead, func(ctx context.Context) error {
		c.ask(ctx)
		leader := c.state.leader()
		if leader == nil {
			return errors.New("no leader answers")
		}
		finished := done()
		// While a change spreads, members give different lists for a moment.
		if h := first(c.state.Hosts, func(h *Host) bool { return h.OtherCluster != 0 && h.Name != c.subject }); h != nil {
			return fmt.Errorf("%s: %s", h.Name, c.twoClusters(h))
		}
		if err := c.checkRoster(); finished || err != nil {
			return err
		}
		err := c.api.call(ctx, leader.at, func(ctx context.Context, conn *grpc.ClientConn) error {
			return request(ctx, pb.NewClusterClient(conn))
		})
		switch {
		case err == nil:
			return errAskAgain
		case denied(err) || status.Code(err) == codes.InvalidArgument || errors.Is(err, rpctypes.ErrGRPCTooManyLearners):
			return job.Final(err)
		}
		if reason := waitingFor(err); reason != "" && reason != told {
			run.Info(host, reason)
			told = reason
		}
		return err
	})
}

// waitingFor words the refusals that pass by themselves.
func waitingFor(err error) string {
	switch {
	case errors.Is(err, rpctypes.ErrGRPCUnhealthy):
		return "waiting: etcd changes its members only when they have been connected for 5 seconds"
	case errors.Is(err, rpctypes.ErrGRPCLearnerNotReady):
		return "waiting for the learner to catch up"
	}
	return ""
}

// addLearner adds a member with no vote, and returns its ID.
func (c *cluster) addLearner(ctx context.Context, run *job.Run, n newcomer) (ID, error) {
	var id ID
	err := c.changeMembers(ctx, run, n.host.Name, func() bool {
		m := first(c.state.Members, func(m *Member) bool { return m.Learner && !m.started() && m.hasPeerURL(n.peerURLs()) })
		if m != nil && !slices.Contains(c.roster, m.ID) {
			c.roster = slices.Sorted(slices.Values(append(c.roster, m.ID)))
		}
		if m != nil {
			id = m.ID
		}
		return m != nil
	}, func(ctx context.Context, api pb.ClusterClient) error {
		_, err := api.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: n.peerURLs(), IsLearner: true})
		return err
	})
	return id, err
}

// promote gives a learner its vote, once it has caught up.
func (c *cluster) promote(ctx context.Context, run *job.Run, h *Host, id ID) error {
	return c.changeMembers(ctx, run, h.Name, func() bool {
		m := c.state.member(id)
		return m != nil && !m.Learner && m.Err == nil
	}, func(ctx context.Context, api pb.ClusterClient) error {
		// etcd goes by how far the learner once came, and would count a dead one.
		switch m := c.state.member(id); {
		case m.Err != nil:
			return fmt.Errorf("it is not healthy: %w", m.Err)
		case !m.Learner:
			return nil
		}
		_, err := api.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: uint64(id)})
		return err
	})
}

// removeMember takes a member off the list, if the rest hold a quorum.
func (c *cluster) removeMember(ctx context.Context, run *job.Run, host string, id ID) error {
	return c.changeMembers(ctx, run, host, func() bool {
		gone := c.state.member(id) == nil
		if gone {
			c.roster = filter(c.roster, func(o ID) bool { return o != id })
		}
		return gone
	}, func(ctx context.Context, api pb.ClusterClient) error {
		m := c.state.member(id)
		if err := c.state.survivesRemoval(m); err != nil {
			return err
		}
		if err := c.stepDown(ctx, run, m); err != nil {
			return err
		}
		_, err := api.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: uint64(id)})
		return err
	})
}

// survivesRemoval makes sure that the cluster has a quorum without a member.
func (s *State) survivesRemoval(m *Member) error {
	rest := filter(s.voters(), func(o *Member) bool { return o != m })
	healthy := len(s.healthyVoters(m))
	switch {
	case len(rest) == 0:
		return errors.New("it is the only voting member")
	case healthy < quorum(len(rest)):
		var down []string
		for _, o := range filter(rest, func(o *Member) bool { return o.Err != nil }) {
			down = append(down, o.label())
		}
		return fmt.Errorf("that would break the quorum: the %d voters left need %d to serve, and %d would (not %s)", len(rest), quorum(len(rest)), healthy, strings.Join(down, ", "))
	}
	return nil
}
