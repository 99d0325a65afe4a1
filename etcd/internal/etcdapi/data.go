package etcdapi

import (
	"context"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Revision returns a member's revision, once it has applied all that is committed.
func (c *Client) Revision(ctx context.Context, at Endpoint) (int64, error) {
	reply, err := c.read(ctx, at, 0)
	return reply.GetHeader().GetRevision(), err
}

// Compacted reports whether a member says that a revision has left its history.
func (c *Client) Compacted(ctx context.Context, at Endpoint, revision int64) bool {
	_, err := c.read(ctx, at, revision)
	return errors.Is(err, ErrCompacted)
}

func (c *Client) read(ctx context.Context, at Endpoint, revision int64) (*pb.RangeResponse, error) {
	return invoke(ctx, c, c.timeout, at, pb.NewKVClient, pb.KVClient.Range, emptyRead(revision))
}

// emptyRead is a linearizable read that returns no data. Revision 0 is the current one.
func emptyRead(revision int64) *pb.RangeRequest {
	return &pb.RangeRequest{Key: []byte("health"), Revision: revision, CountOnly: true}
}

// Compact discards the history before a revision, and returns once the member has
// freed the space. If that was done already, the error is [ErrCompacted].
func (c *Client) Compact(ctx context.Context, at Endpoint, revision int64, bound time.Duration) error {
	_, err := invoke(ctx, c, bound, at, pb.NewKVClient, pb.KVClient.Compact, &pb.CompactionRequest{Revision: revision, Physical: true})
	return err
}

// Defragment rewrites a member's database. The member serves nothing meanwhile.
func (c *Client) Defragment(ctx context.Context, at Endpoint, bound time.Duration) error {
	_, err := invoke(ctx, c, bound, at, pb.NewMaintenanceClient, pb.MaintenanceClient.Defragment, &pb.DefragmentRequest{})
	return err
}

// A KeyHash stands for a member's keys. Sound members give equal ones.
type KeyHash struct {
	// Revision is the one that was hashed, and Compacted where the history begins.
	Revision, Compacted int64
	Sum                 uint32
}

// HashKV hashes a member's keys up to a revision, or up to its last if that is lower.
func (c *Client) HashKV(ctx context.Context, at Endpoint, revision int64, bound time.Duration) (KeyHash, error) {
	hash := func(revision int64) (*pb.HashKVResponse, error) {
		return invoke(ctx, c, bound, at, pb.NewMaintenanceClient, pb.MaintenanceClient.HashKV, &pb.HashKVRequest{Revision: revision})
	}
	var reply *pb.HashKVResponse
	current, err := c.Revision(ctx, at)
	// Zero means the last revision. By its number, one that was compacted is
	// refused by 3.4, and answered from a cache by later versions.
	if err == nil && current <= revision {
		reply, err = hash(0)
		current = reply.GetHeader().GetRevision()
	}
	if err == nil && current > revision {
		reply, err = hash(revision)
	}
	return KeyHash{min(current, revision), reply.GetCompactRevision(), reply.GetHash()}, err
}
