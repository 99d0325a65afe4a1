package etcdapi

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/keelson/keelson/etcd/internal/versions"
)

// A Report is what one etcd says of itself and of its cluster.
type Report struct {
	At Endpoint
	// Err is nil if it serves.
	Err error
	// Answered reports that it gave its status. The fields below are otherwise zero.
	Answered bool

	ClusterID, MemberID, LeaderID uint64
	// Version is a release. StorageVersion and DowngradingTo are minor versions, or empty.
	Version, StorageVersion, DowngradingTo string
	RaftIndex, AppliedIndex                uint64
	Revision, DBSize, DBSizeInUse          int64
	// Quota is zero before etcd 3.6.
	Quota int64
	// Alarms is empty before etcd 3.4, where only [Client.Alarms] tells.
	Alarms []string
	// Members is sorted by ID. It is nil if it gave no list, as a learner does not.
	Members []Member
}

// A Member is an entry in the member list.
type Member struct {
	ID                   uint64
	Name                 string
	PeerURLs, ClientURLs []string
	Learner              bool
}

// Agrees reports whether two answers can come from one cluster. A member that
// lost its data and began alone has the old cluster ID, but serves another list.
func (r *Report) Agrees(o *Report) bool {
	if r.ClusterID != o.ClusterID {
		return false
	}
	current := r.Err == nil && o.Err == nil && r.Members != nil && o.Members != nil
	return !current || slices.EqualFunc(r.Members, o.Members, func(a, b Member) bool { return a.ID == b.ID })
}

// Probe questions one etcd. It needs no quorum, and writes nothing.
func (c *Client) Probe(ctx context.Context, at Endpoint) *Report {
	var status *pb.StatusResponse
	var list *pb.MemberListResponse
	errs := c.exchange(ctx, c.timeout, at,
		func(ctx context.Context, conn *grpc.ClientConn) (err error) {
			status, err = pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
			return err
		},
		// A linearizable read shows both a quorum and a member that has caught up.
		func(ctx context.Context, conn *grpc.ClientConn) error {
			_, err := pb.NewKVClient(conn).Range(withLeader(ctx), emptyRead(0))
			return err
		},
		func(ctx context.Context, conn *grpc.ClientConn) (err error) {
			list, err = pb.NewClusterClient(conn).MemberList(withLeader(ctx), &pb.MemberListRequest{Linearizable: true})
			return err
		})
	statusErr, readErr, listErr := errs[0], errs[1], errs[2]
	if statusErr != nil {
		return &Report{At: at, Err: statusErr}
	}
	r := newReport(at, status)
	if status.Leader == 0 {
		r.Err = ErrNoLeader
	}
	if status.IsLearner {
		return r
	}
	// Before 3.5 a list is current only if it is asked for after the read. With no quorum, any list is better than none.
	linearizable := listErr == nil && versions.Compare(r.Version, "3.5") >= 0
	if !linearizable {
		list, listErr = invoke(ctx, c, c.timeout, at, pb.NewClusterClient, pb.ClusterClient.MemberList, &pb.MemberListRequest{})
	}
	r.Members = membersOf(list)
	r.Err = cmp.Or(r.Err, readErr, listErr)
	return r
}

// withLeader has a member that knows no leader refuse a request at once.
func withLeader(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)
}

func newReport(at Endpoint, status *pb.StatusResponse) *Report {
	header := status.GetHeader()
	r := &Report{
		At: at, Answered: true, ClusterID: header.GetClusterId(), MemberID: header.GetMemberId(), LeaderID: status.Leader,
		Version: status.Version, StorageVersion: versions.Minor(status.StorageVersion),
		RaftIndex: status.RaftIndex, AppliedIndex: status.RaftAppliedIndex, Revision: header.GetRevision(),
		DBSize: status.DbSize, DBSizeInUse: status.DbSizeInUse, Quota: status.DbSizeQuota,
	}
	if versions.Legacy(r.Version) {
		r.AppliedIndex = r.RaftIndex
	}
	if status.DowngradeInfo.GetEnabled() {
		r.DowngradingTo = versions.Minor(status.DowngradeInfo.TargetVersion)
	}
	for _, alarm := range []string{AlarmNoSpace, AlarmCorrupt} {
		if strings.Contains(strings.Join(status.Errors, " "), alarm) {
			r.Alarms = append(r.Alarms, alarm)
		}
	}
	return r
}

func membersOf(reply *pb.MemberListResponse) []Member {
	var list []Member
	for _, m := range reply.GetMembers() {
		list = append(list, Member{ID: m.ID, Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, Learner: m.IsLearner})
	}
	slices.SortFunc(list, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	return list
}

// AuthEnabled reports whether etcd's authentication is on. It tries to log in as
// nobody: AuthStatus goes through raft, where a member on 3.4 cannot apply it.
func (c *Client) AuthEnabled(ctx context.Context, at Endpoint) (bool, error) {
	_, err := invoke(ctx, c, c.timeout, at, pb.NewAuthClient, pb.AuthClient.Authenticate, &pb.AuthenticateRequest{})
	switch {
	case errors.Is(err, rpctypes.ErrGRPCAuthNotEnabled):
		return false, nil
	case err == nil || errors.Is(err, rpctypes.ErrGRPCAuthFailed) || IsDenied(err):
		return true, nil
	}
	return false, err
}
