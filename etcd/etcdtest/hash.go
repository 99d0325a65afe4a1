package etcdtest

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// Corrupt damages the database of the member on a host, so that the hash of its
// keys differs from every other's. A member that joins while it leads gets the
// same damage. No alarm is raised: see [Simulator.RaiseAlarm].
func (s *Simulator) Corrupt(host string) error {
	return s.withMember(host, func(_ *cluster, m *member) error {
		m.damage = m.id
		return nil
	})
}

func (a *api) HashKV(ctx context.Context, r *pb.HashKVRequest) (*pb.HashKVResponse, error) {
	c := a.cluster
	minor := a.version.Minor()
	switch {
	case minor < 3:
		return a.UnimplementedMaintenanceServer.HashKV(ctx, r)
	case r.Revision > a.member.revision:
		return nil, rpctypes.ErrGRPCFutureRev
	case r.Revision == 0:
	case r.Revision < c.compacted, r.Revision == c.compacted && minor < 5:
		return nil, rpctypes.ErrGRPCCompacted
	}
	revision := cmp.Or(r.Revision, a.member.revision)
	hash := crc32.NewIEEE()
	fmt.Fprint(hash, a.member.damage)
	for _, w := range c.log {
		if w.revision <= revision {
			fmt.Fprint(hash, w)
		}
	}
	return &pb.HashKVResponse{Header: a.header(), Hash: hash.Sum32(), CompactRevision: c.compacted}, nil
}
