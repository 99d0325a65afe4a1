package etcdtest

import (
	"context"
	"path"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// An api answers etcd's gRPC calls for one server. Unary methods run under the
// simulator's lock.
type api struct {
	*server
	pb.UnimplementedKVServer
	pb.UnimplementedClusterServer
	pb.UnimplementedMaintenanceServer
	pb.UnimplementedAuthServer
}

func (s *server) grpcServer() *grpc.Server {
	a := &api{server: s}
	g := grpc.NewServer(grpc.UnaryInterceptor(a.intercept))
	pb.RegisterKVServer(g, a)
	pb.RegisterClusterServer(g, a)
	pb.RegisterMaintenanceServer(g, a)
	pb.RegisterAuthServer(g, a)
	return g
}

func (a *api) intercept(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (reply any, err error) {
	method := path.Base(info.FullMethod)
	err = a.call(ctx, method, func() error {
		r, isRange := req.(*pb.RangeRequest)
		if err := a.admit(ctx, method, isRange && r.Serializable); err != nil {
			return err
		}
		reply, err = handle(ctx, req)
		return err
	})
	return reply, asStatus(err)
}

// asStatus makes an injected fault look like the time-out of a real request,
// which also may or may not have taken effect.
func asStatus(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	return rpctypes.ErrGRPCTimeout
}

// admit applies the checks that come before any method.
func (a *api) admit(ctx context.Context, method string, serializable bool) error {
	if a.member.learner && method != "Status" && !serializable {
		return rpctypes.ErrGRPCNotSupportedForLearner
	}
	open := slices.Contains([]string{"Authenticate", "Status", "MemberList", "Alarm"}, method)
	switch user := userOf(ctx); {
	case a.cluster.admins == nil || open:
	case user == "":
		return rpctypes.ErrGRPCUserEmpty
	case !slices.Contains(a.cluster.admins, user):
		return rpctypes.ErrGRPCPermissionDenied
	}
	switch method {
	case "Status", "Snapshot", "Defragment", "MoveLeader", "MemberList", "Range":
		return nil
	}
	return a.needLeader()
}

// userOf returns the common name in the caller's certificate.
func userOf(ctx context.Context) string {
	if p, ok := grpcpeer.FromContext(ctx); ok {
		if info, ok := p.AuthInfo.(credentials.TLSInfo); ok && len(info.State.VerifiedChains) > 0 {
			return info.State.VerifiedChains[0][0].Subject.CommonName
		}
	}
	return ""
}

// needLeader fails at once where etcd would wait for a leader and time out.
func (a *api) needLeader() error {
	if !a.cluster.follows(a.member) {
		return rpctypes.ErrGRPCNoLeader
	}
	return nil
}

func (a *api) header() *pb.ResponseHeader {
	return &pb.ResponseHeader{ClusterId: a.cluster.id, MemberId: a.member.id, Revision: a.member.revision, RaftTerm: a.cluster.term}
}

func (a *api) Range(_ context.Context, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	revision := r.Revision
	switch err := a.needLeader(); {
	case len(r.Key) == 0:
		return nil, rpctypes.ErrGRPCEmptyKey
	case err != nil && !r.Serializable:
		return nil, err
	case revision <= 0:
		revision = a.member.revision
	case revision > a.member.revision:
		return nil, rpctypes.ErrGRPCFutureRev
	case revision < a.cluster.compacted:
		return nil, rpctypes.ErrGRPCCompacted
	}
	reply := &pb.RangeResponse{Header: a.header()}
	for _, w := range a.cluster.span(revision, string(r.Key), string(r.RangeEnd)) {
		kv := &mvccpb.KeyValue{Key: []byte(w.key), ModRevision: w.revision}
		if !r.KeysOnly {
			kv.Value = []byte(w.value)
		}
		switch reply.Count++; {
		case r.CountOnly:
		case r.Limit > 0 && reply.Count > r.Limit:
			reply.More = true
		default:
			reply.Kvs = append(reply.Kvs, kv)
		}
	}
	return reply, nil
}

func (a *api) Put(_ context.Context, r *pb.PutRequest) (*pb.PutResponse, error) {
	if len(r.Key) == 0 {
		return nil, rpctypes.ErrGRPCEmptyKey
	}
	err := a.cluster.commit(a.member, write{key: string(r.Key), value: string(r.Value)})
	return &pb.PutResponse{Header: a.header()}, err
}

func (a *api) DeleteRange(_ context.Context, r *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	var writes []write
	for _, w := range a.cluster.span(a.cluster.revision, string(r.Key), string(r.RangeEnd)) {
		writes = append(writes, write{key: w.key, deleted: true})
	}
	err := a.cluster.commit(a.member, writes...)
	return &pb.DeleteRangeResponse{Header: a.header(), Deleted: int64(len(writes))}, err
}

func (a *api) Compact(_ context.Context, r *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	switch {
	case r.Revision <= a.cluster.compacted:
		return nil, rpctypes.ErrGRPCCompacted
	case r.Revision > a.cluster.revision:
		return nil, rpctypes.ErrGRPCFutureRev
	}
	freed := a.cluster.compact(r.Revision)
	for _, m := range a.cluster.members {
		m.free += freed
	}
	return &pb.CompactionResponse{Header: a.header()}, nil
}

// Authenticate knows no password, so it only tells whether authentication is on.
func (a *api) Authenticate(context.Context, *pb.AuthenticateRequest) (*pb.AuthenticateResponse, error) {
	if a.cluster.admins == nil {
		return nil, rpctypes.ErrGRPCAuthNotEnabled
	}
	return nil, rpctypes.ErrGRPCAuthFailed
}

func (a *api) AuthStatus(ctx context.Context, r *pb.AuthStatusRequest) (*pb.AuthStatusResponse, error) {
	if a.version.Minor() < 5 {
		return a.UnimplementedAuthServer.AuthStatus(ctx, r)
	}
	return &pb.AuthStatusResponse{Header: a.header(), Enabled: a.cluster.admins != nil}, nil
}
