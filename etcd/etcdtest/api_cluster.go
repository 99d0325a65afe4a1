package etcdtest

import (
	"cmp"
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

func (m *member) proto() *pb.Member {
	return &pb.Member{ID: m.id, Name: m.name, PeerURLs: m.peerURLs, ClientURLs: m.clientURLs, IsLearner: m.learner}
}

// list returns the members in etcd's order, which is that of their IDs.
func (a *api) list() []*pb.Member {
	var list []*pb.Member
	for _, m := range a.cluster.members {
		list = append(list, m.proto())
	}
	slices.SortFunc(list, func(a, b *pb.Member) int { return cmp.Compare(a.ID, b.ID) })
	return list
}

func (a *api) MemberList(_ context.Context, r *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	if err := a.needLeader(); err != nil && r.Linearizable && a.version.Minor() >= 5 {
		return nil, err
	}
	return &pb.MemberListResponse{Header: a.header(), Members: a.list()}, nil
}

func (a *api) MemberAdd(_ context.Context, r *pb.MemberAddRequest) (*pb.MemberAddResponse, error) {
	urls, err := checkPeerURLs(r.PeerURLs)
	if err != nil {
		return nil, err
	}
	m, err := a.cluster.add(a.member, urls, r.IsLearner)
	if err != nil {
		return nil, err
	}
	return &pb.MemberAddResponse{Header: a.header(), Member: m.proto(), Members: a.list()}, nil
}

func (a *api) MemberPromote(_ context.Context, r *pb.MemberPromoteRequest) (*pb.MemberPromoteResponse, error) {
	err := a.cluster.promote(a.cluster.member(r.ID))
	return &pb.MemberPromoteResponse{Header: a.header(), Members: a.list()}, err
}

func (a *api) MemberRemove(_ context.Context, r *pb.MemberRemoveRequest) (*pb.MemberRemoveResponse, error) {
	m := a.cluster.member(r.ID)
	if err := a.cluster.remove(a.member, m); err != nil {
		return nil, err
	}
	if m == a.cluster.leader {
		a.sim.stall("%s was removed while it was the leader", m.host)
	}
	return &pb.MemberRemoveResponse{Header: a.header(), Members: a.list()}, nil
}

// MemberUpdate makes a voter of a learner, as it does in many releases of etcd.
func (a *api) MemberUpdate(_ context.Context, r *pb.MemberUpdateRequest) (*pb.MemberUpdateResponse, error) {
	urls, err := checkPeerURLs(r.PeerURLs)
	m := a.cluster.member(r.ID)
	switch {
	case err != nil:
		return nil, err
	case m == nil:
		return nil, rpctypes.ErrGRPCMemberNotFound
	case a.cluster.find(func(o *member) bool { return o != m && overlap(o.peerURLs, urls) }) != nil:
		return nil, rpctypes.ErrGRPCPeerURLExist
	}
	m.peerURLs, m.learner = urls, false
	return &pb.MemberUpdateResponse{Header: a.header(), Members: a.list()}, nil
}

func checkPeerURLs(urls []string) ([]string, error) {
	if len(urls) == 0 || slices.ContainsFunc(urls, func(u string) bool { return !validURL(u) }) {
		return nil, rpctypes.ErrGRPCMemberBadURLs
	}
	return slices.Sorted(slices.Values(urls)), nil
}
