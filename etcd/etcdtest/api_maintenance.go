package etcdtest

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"

	"github.com/Masterminds/semver/v3"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

func (a alarm) proto() *pb.AlarmMember {
	return &pb.AlarmMember{MemberID: a.member, Alarm: pb.AlarmType(pb.AlarmType_value[a.kind])}
}

// minorText writes a cluster or storage version.
func minorText(minor uint64) string { return fmt.Sprintf("3.%d.0", minor) }

func (a *api) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	c, m := a.cluster, a.member
	index := m.index - min(a.lag(), m.index)
	reply := &pb.StatusResponse{
		Header: a.header(), Version: a.version.String(), IsLearner: m.learner,
		DbSize: c.inUse() + m.free, DbSizeInUse: c.inUse(),
		RaftIndex: index, RaftAppliedIndex: index, RaftTerm: c.term,
	}
	if c.follows(m) {
		reply.Leader = c.leader.id
	} else {
		reply.Errors = append(reply.Errors, rpctypes.ErrNoLeader.Error())
	}
	for _, alarm := range c.alarms {
		reply.Errors = append(reply.Errors, alarm.proto().String())
	}
	if a.version.Minor() < 4 {
		reply.RaftAppliedIndex, reply.DbSizeInUse, reply.Errors = 0, 0, nil
	}
	if a.version.Minor() >= 6 {
		reply.StorageVersion, reply.DbSizeQuota = minorText(c.version), a.config.quota
		reply.DowngradeInfo = &pb.DowngradeInfo{Enabled: c.downgrading}
		if c.downgrading {
			reply.DowngradeInfo.TargetVersion = minorText(c.version)
		}
	}
	return reply, nil
}

func (a *api) MoveLeader(ctx context.Context, r *pb.MoveLeaderRequest) (*pb.MoveLeaderResponse, error) {
	if a.version.Minor() < 3 {
		return a.UnimplementedMaintenanceServer.MoveLeader(ctx, r)
	}
	c := a.cluster
	switch to := c.member(r.TargetID); {
	case c.leader != a.member:
		return nil, rpctypes.ErrGRPCNotLeader
	case to == nil || to.learner:
		return nil, rpctypes.ErrGRPCBadLeaderTransferee
	case !c.follows(to) || !c.canLead(to):
		return nil, rpctypes.ErrGRPCTimeout
	case to != c.leader:
		c.leader = to
		c.term++
		c.index++
	}
	return &pb.MoveLeaderResponse{}, nil
}

func (a *api) Defragment(context.Context, *pb.DefragmentRequest) (*pb.DefragmentResponse, error) {
	c, m := a.cluster, a.member
	others := c.voters(func(o *member) bool { return o != m && c.follows(o) })
	switch {
	case c.leader == nil:
	case others <= c.voters(anyMember)/2:
		a.sim.outage("%s was defragmented while quorum depended on it", m.host)
	case c.leader == m:
		a.sim.stall("%s was defragmented while it was the leader", m.host)
	}
	m.free = 0
	return &pb.DefragmentResponse{}, nil
}

func (a *api) Alarm(_ context.Context, r *pb.AlarmRequest) (*pb.AlarmResponse, error) {
	c, named := a.cluster, alarm{r.MemberID, r.Alarm.String()}
	reply := &pb.AlarmResponse{Header: a.header()}
	switch r.Action {
	case pb.AlarmRequest_GET:
		c.index++ // even this goes through raft
		c.forgetV2Requests()
		for _, alarm := range c.alarms {
			if r.Alarm == pb.AlarmType_NONE || alarm.kind == named.kind {
				reply.Alarms = append(reply.Alarms, alarm.proto())
			}
		}
	case pb.AlarmRequest_ACTIVATE:
		c.raise(named)
		reply.Alarms = append(reply.Alarms, named.proto())
	case pb.AlarmRequest_DEACTIVATE:
		if i := slices.Index(c.alarms, named); i >= 0 {
			c.alarms = slices.Delete(c.alarms, i, i+1)
			reply.Alarms = append(reply.Alarms, named.proto())
		}
	}
	return reply, nil
}

func (a *api) Downgrade(ctx context.Context, r *pb.DowngradeRequest) (*pb.DowngradeResponse, error) {
	if a.version.Minor() < 5 {
		return a.UnimplementedMaintenanceServer.Downgrade(ctx, r)
	}
	c := a.cluster
	reply := &pb.DowngradeResponse{Header: a.header(), Version: fmt.Sprintf("3.%d", c.version)}
	switch target, err := semver.NewVersion(r.Version); {
	case r.Action == pb.DowngradeRequest_CANCEL: // It succeeds with none under way, too.
		c.downgrading = false
	case err != nil:
		return nil, rpctypes.ErrGRPCWrongDowngradeVersionFormat
	case target.Major() != 3 || target.Minor()+1 != c.version:
		// So it is, too, for the target of a downgrade that is under way.
		return nil, rpctypes.ErrGRPCInvalidDowngradeTargetVersion
	case c.downgrading:
		return nil, rpctypes.ErrGRPCDowngradeInProcess
	case r.Action == pb.DowngradeRequest_ENABLE:
		c.downgrading, c.version, c.dataVersion = true, target.Minor(), 0
	}
	return reply, nil
}

func (a *api) Snapshot(_ *pb.SnapshotRequest, stream pb.Maintenance_SnapshotServer) error {
	var data []byte
	err := a.call(stream.Context(), "Snapshot", func() (err error) {
		if err = a.admit(stream.Context(), "Snapshot", false); err == nil {
			data, err = a.cluster.snapshot(a.member)
		}
		return err
	})
	if data == nil {
		return asStatus(err)
	}
	// A fault that strikes after the call has acted cuts the stream midway.
	database, hash := data[:len(data)-sha256.Size], data[len(data)-sha256.Size:]
	half := len(database) / 2
	if sendErr := stream.Send(&pb.SnapshotResponse{Blob: database[:half], RemainingBytes: uint64(len(database) - half)}); sendErr != nil {
		return sendErr
	}
	if err != nil {
		return asStatus(err)
	}
	if err := stream.Send(&pb.SnapshotResponse{Blob: database[half:]}); err != nil {
		return err
	}
	return stream.Send(&pb.SnapshotResponse{Blob: hash})
}

// serveHTTP answers GET /version and GET /health.
func (s *server) serveHTTP(w http.ResponseWriter, r *http.Request) {
	code, body := http.StatusOK, ""
	err := s.call(r.Context(), "GET "+r.URL.Path, func() error {
		if r.URL.Path == "/health" {
			s.probeHealth()
		}
		switch c := s.cluster; {
		case r.URL.Path == "/version" && c.version == 0:
			body = fmt.Sprintf(`{"etcdserver":%q,"etcdcluster":"not_decided"}`, s.version)
		case r.URL.Path == "/version" && s.version.Minor() < 6:
			body = fmt.Sprintf(`{"etcdserver":%q,"etcdcluster":%q}`, s.version, minorText(c.version))
		case r.URL.Path == "/version":
			body = fmt.Sprintf(`{"etcdserver":%q,"etcdcluster":%q,"storage":%[2]q}`, s.version, minorText(c.version))
		case r.URL.Path != "/health":
			code = http.StatusNotFound
		case c.follows(s.member) && len(c.alarms) == 0:
			body = `{"health":"true"}`
		default:
			code, body = http.StatusServiceUnavailable, `{"health":"false"}`
		}
		return nil
	})
	if err != nil {
		code, body = http.StatusServiceUnavailable, err.Error()
	}
	w.WriteHeader(code)
	fmt.Fprint(w, body)
}
