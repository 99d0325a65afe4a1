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

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
)

// errAskAgain follows a request that etcd accepted.
var errAskAgain = errors.New("the member list does not show the change yet")

// changeMembers makes one change to the member list. A request whose reply was
// lost may have taken effect, so the reply never decides: done looks at a fresh
// list before each attempt, and keeps c.roster in step with what it finds.
func (c *cluster) changeMembers(ctx context.Context, run *job.Run, host string, done func() bool, request func(context.Context, pb.ClusterClient) error) error {
	var told string
	return job.Wait(ctx, c.spec.Timeouts.Start, func(ctx context.Context) error {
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

// join makes a newcomer a voting member, on a host with no data. It leaves the
// record open.
func (c *cluster) join(ctx context.Context, run *job.Run, n newcomer, rec record) error {
	h := n.host
	rec.Name, rec.PeerURLs = n.name(), n.peerURLs()
	var id ID
	err := run.Change(h.Name, "add a learner", func() (err error) {
		if err := c.awaitHealthy(ctx); err != nil {
			return err
		}
		if err := c.openRecord(ctx, h, rec); err != nil {
			return err
		}
		if id, err = c.addLearner(ctx, run, n); err != nil {
			return err
		}
		// It will ask any voter for the list, and exit if it is not on it yet.
		return c.awaitHealthy(ctx)
	})
	if err != nil {
		return err
	}
	err = run.Change(h.Name, "install etcd "+n.version, func() error {
		peers := map[string]string{envInitialCluster: c.state.peerList(id, n.name()), envClusterState: "existing"}
		if err := c.layDown(ctx, n, rec, peers); err != nil {
			return err
		}
		if err := c.startService(ctx, h); err != nil {
			return err
		}
		return c.failedStart(ctx, h, c.awaitUp(ctx, h, 0, n.version))
	})
	if err != nil {
		return err
	}
	return run.Change(h.Name, "promote the learner", func() error { return c.promote(ctx, run, h, id) })
}

// peerList returns the initial cluster for a member that is about to start. Only
// its own name matters to etcd, but two that are alike would count as one member.
func (s *State) peerList(self ID, name string) string {
	var peers []string
	used := map[string]bool{name: true, "": true}
	for _, m := range s.Members {
		label := m.Name
		switch {
		case m.ID == self:
			label = name
		case used[label]:
			label = m.ID.String()
		}
		used[label] = true
		for _, u := range m.PeerURLs {
			peers = append(peers, label+"="+u)
		}
	}
	return strings.Join(peers, ",")
}

func (n newcomer) joinStep(reason string) keelson.Step {
	return keelson.Step{
		Host:    n.host.Name,
		Action:  fmt.Sprintf("install etcd %s, add it as the learner %s and promote it", n.version, n.name()),
		Reason:  reason,
		Details: n.details(),
	}
}

// tellClients notes that the endpoints have changed.
func (c *cluster) tellClients(_ context.Context, run *job.Run) error {
	run.Note(keelson.Note{
		Text:   "the client URLs are now " + strings.Join(c.state.Endpoints(), ","),
		Remedy: "give them to etcd's clients, such as kube-apiserver's --etcd-servers, which do not find out by themselves",
	})
	return nil
}
