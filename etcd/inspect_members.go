package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/keelson/keelson/internal/job"
)

// A report is what one etcd says of itself and of its cluster.
type report struct {
	at     endpoint
	status *pb.StatusResponse // nil if it did not answer
	list   []*pb.Member       // nil if it gave none, as a learner does not
	err    error              // nil if it serves
}

func (r *report) clusterID() ID { return ID(r.status.GetHeader().GetClusterId()) }
func (r *report) memberID() ID  { return ID(r.status.GetHeader().GetMemberId()) }

// agrees reports whether two answers can come from one cluster. A member that
// lost its data and began alone has the old cluster ID, but serves another list.
func (r *report) agrees(o *report) bool {
	if r.clusterID() != o.clusterID() {
		return false
	}
	current := r.err == nil && o.err == nil && r.list != nil && o.list != nil
	return !current || slices.EqualFunc(r.list, o.list, func(a, b *pb.Member) bool { return a.ID == b.ID })
}

var errNoLeader = errors.New("it knows no leader")

// probe questions one etcd. It needs no quorum, and writes nothing.
func (c *client) probe(ctx context.Context, at endpoint) *report {
	r := &report{at: at}
	r.err = c.call(ctx, at, func(ctx context.Context, conn *grpc.ClientConn) (err error) {
		r.status, err = pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
		return err
	})
	switch {
	case r.err != nil:
		r.status = nil
		return r
	case r.status.Leader == 0:
		r.err = errNoLeader
	case !r.status.IsLearner:
		// A linearizable read shows both a quorum and a member that has caught up.
		r.err = c.call(ctx, at, func(ctx context.Context, conn *grpc.ClientConn) error {
			ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)
			_, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte("health"), CountOnly: true})
			return err
		})
	}
	if !r.status.IsLearner {
		r.err = cmp.Or(r.err, c.call(ctx, at, func(ctx context.Context, conn *grpc.ClientConn) error {
			list, err := pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{})
			r.list = list.GetMembers()
			return err
		}))
		slices.SortFunc(r.list, func(a, b *pb.Member) int { return cmp.Compare(a.ID, b.ID) })
	}
	return r
}

// denied reports whether etcd's authentication turned the controller away.
func denied(err error) bool {
	return isAny(err, rpctypes.ErrGRPCPermissionDenied, rpctypes.ErrGRPCUserNotFound, rpctypes.ErrGRPCUserEmpty)
}

// ask questions the members again, and replaces what the state says of them.
func (c *cluster) ask(ctx context.Context) {
	s := c.state
	reports := make([]*report, len(s.Hosts))
	_ = job.Each(len(s.Hosts), 0, func(i int) error {
		h := s.Hosts[i]
		h.Member, h.OtherCluster, h.RunningVersion, h.askErr, h.twin = nil, 0, "", nil, ""
		if reports[i] = (&report{}); h.running() {
			reports[i] = c.api.probe(ctx, h.endpoint())
			h.RunningVersion, h.askErr = reports[i].status.GetVersion(), reports[i].err
		}
		return nil
	})
	*s = State{Hosts: s.Hosts}
	best := c.mostCredible(reports)
	if best == nil {
		return
	}
	s.ClusterID = best.clusterID()
	for _, m := range best.list {
		s.Members = append(s.Members, &Member{ID: ID(m.ID), Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, Learner: m.IsLearner})
	}

	// A host that answers says which member it is. The rest go by peer URL.
	heard := map[*Member]*report{}
	for i, h := range s.Hosts {
		switch r, m := reports[i], s.member(reports[i].memberID()); {
		case r.status == nil:
		case !best.agrees(r):
			h.OtherCluster = r.clusterID()
		case m != nil && m.Host == "":
			h.Member, m.Host, heard[m] = m, h.Name, r
		case m != nil:
			h.twin = m.Host
		}
	}
	for _, h := range s.Hosts {
		urls := c.knownPeerURLs(h)
		if m := first(s.Members, func(m *Member) bool { return m.Host == "" && m.hasPeerURL(urls) }); m != nil && h.Member == nil {
			h.Member, m.Host = m, h.Name
		}
		if m := first(s.Members, h.isSetUpAs); m != nil && h.Member == nil {
			h.twin = m.Host
		}
	}
	answered := make([]*report, len(s.Members))
	_ = job.Each(len(s.Members), 0, func(i int) error {
		if answered[i] = heard[s.Members[i]]; answered[i] == nil {
			answered[i] = c.askAbout(ctx, s.Members[i], best)
		}
		return nil
	})
	for i, m := range s.Members {
		c.learnMember(m, answered[i])
	}
	c.askLegacyAlarms(ctx)
	position := func(m *Member) uint { return uint(slices.Index(s.Hosts, s.host(m.Host))) } // none is last
	slices.SortStableFunc(s.Members, func(a, b *Member) int { return cmp.Compare(position(a), position(b)) })
}

// isSetUpAs reports whether a host's etcd announces a member's peer URL, at an
// address that the host has. One on a disk from another machine does not.
func (h *Host) isSetUpAs(m *Member) bool {
	return h.Installed() && m.hasPeerURL(filter(splitList(h.settings()[envPeerURLs]), func(u string) bool {
		ip, err := netip.ParseAddr(hostOf(u))
		return err == nil && slices.Contains(h.addresses, ip)
	}))
}

// mostCredible picks the answer whose member list counts: one that most hosts
// agree with, from a member that serves or else is furthest ahead. A restored
// cluster goes before the one that it replaced, however many of that come back.
func (c *cluster) mostCredible(reports []*report) *report {
	var best *report
	var bestScore []uint64
	for _, r := range reports {
		if r.list == nil {
			continue
		}
		var restoredAt, votes, listed uint64
		for i, o := range reports {
			if o.status == nil || o.clusterID() != r.clusterID() {
				continue
			}
			if start := c.state.Hosts[i].record.Revision; o.status.GetHeader().GetRevision() >= start {
				restoredAt = max(restoredAt, uint64(start))
			}
			if o.at.via != c.subject && r.agrees(o) {
				votes++
			}
		}
		if r.err == nil {
			listed = uint64(len(r.list))
		}
		if score := []uint64{restoredAt, votes, listed, appliedIndex(r.status)}; slices.Compare(score, bestScore) > 0 {
			best, bestScore = r, score
		}
	}
	return best
}

// knownPeerURLs returns the peer URLs by which a host's member would be listed.
func (c *cluster) knownPeerURLs(h *Host) []string {
	urls := slices.Concat(splitList(h.settings()[envPeerURLs]), h.record.PeerURLs)
	// A host that cannot be asked for its address may go by the one for SSH.
	if host := cmp.Or(h.access(), h.listed.Connection.Address, h.Name); h.listed.Err == nil {
		urls = append(urls, httpsURL(host, c.hostSpec(h).PeerPort))
	}
	return urls
}

// askAbout finds out about a member that no host answered for. One whose host is
// out of reach, or not in the inventory, may still serve, so it is dialled from
// another.
func (c *cluster) askAbout(ctx context.Context, m *Member, best *report) *report {
	switch h := c.state.host(m.Host); {
	case !m.started():
		return &report{err: errors.New("it was added but has not started")}
	case h == nil || h.Err != nil:
	case h.running() && h.RunningVersion == "":
		return &report{at: h.endpoint(), err: h.askErr}
	case h.running():
		return &report{err: errors.New("the etcd on its host is another one")}
	default:
		return &report{err: fmt.Errorf("etcd is %s on its host", h.Service)}
	}
	r := c.api.probe(ctx, endpoint{via: best.at.via, url: m.ClientURLs[0]})
	if r.status != nil && (r.memberID() != m.ID || !best.agrees(r)) {
		return &report{err: fmt.Errorf("another etcd answers at %s", r.at.url)}
	}
	return r
}

func (c *cluster) learnMember(m *Member, r *report) {
	m.at, m.Err = r.at, r.err
	status := r.status
	if status == nil {
		return
	}
	m.Version, m.StorageVersion = status.Version, minorOf(status.StorageVersion)
	m.Leader = ID(status.Leader) == m.ID
	m.RaftIndex, m.AppliedIndex, m.Revision = status.RaftIndex, appliedIndex(status), status.GetHeader().GetRevision()
	m.DBSize, m.DBSizeInUse, m.Quota = status.DbSize, status.DbSizeInUse, status.DbSizeQuota
	if h := c.state.host(m.Host); m.Quota == 0 && h != nil {
		m.Quota = quotaOf(h.settings())
	}
	m.Quota = cmp.Or(m.Quota, defaultQuota)
	m.certs = c.api.presented(r.at)
	if m.certs != nil {
		m.CertExpiry = m.certs[0].NotAfter
	}

	s := c.state
	for _, alarm := range []string{pb.AlarmType_NOSPACE.String(), pb.AlarmType_CORRUPT.String()} {
		if strings.Contains(strings.Join(status.Errors, " "), alarm) && !slices.Contains(s.Alarms, alarm) {
			s.Alarms = append(s.Alarms, alarm)
		}
	}
	if info := status.DowngradeInfo; info.GetEnabled() {
		s.DowngradingTo = minorOf(info.TargetVersion)
	}
}

// ids returns the members' IDs, sorted.
func (s *State) ids() []ID {
	ids := make([]ID, len(s.Members))
	for i, m := range s.Members {
		ids[i] = m.ID
	}
	slices.Sort(ids)
	return ids
}

// minorOf returns "3.6" for "3.6.17", and other text as it is.
func minorOf(version string) string {
	if v, err := parseVersion(version); err == nil {
		return minorName(v)
	}
	return version
}

// compareVersions orders two releases or minors. Text that is neither comes first.
func compareVersions(a, b string) int {
	full := func(s string) string {
		if strings.Count(s, ".") == 1 {
			return s + ".0"
		}
		return s
	}
	x, errX := parseVersion(full(a))
	y, errY := parseVersion(full(b))
	switch {
	case errX == nil && errY == nil:
		return x.Compare(y)
	case errX == nil:
		return 1
	case errY == nil:
		return -1
	}
	return 0
}

// authEnabled reports whether etcd's authentication is on. It tries to log in as
// nobody: AuthStatus goes through raft, where a member on 3.4 cannot apply it.
func (c *client) authEnabled(ctx context.Context, at endpoint) (bool, error) {
	err := c.call(ctx, at, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewAuthClient(conn).Authenticate(ctx, &pb.AuthenticateRequest{})
		return err
	})
	switch {
	case errors.Is(err, rpctypes.ErrGRPCAuthNotEnabled):
		return false, nil
	case err == nil || errors.Is(err, rpctypes.ErrGRPCAuthFailed) || denied(err):
		return true, nil
	}
	return false, err
}

const defaultQuota = 2 << 30

// quotaOf returns the quota that a member's settings give it. Below zero is none.
func quotaOf(env map[string]string) int64 {
	quota, _ := strconv.ParseInt(env["ETCD_QUOTA_BACKEND_BYTES"], 10, 64)
	return cmp.Or(quota, defaultQuota)
}
