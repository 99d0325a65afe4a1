package etcdapi

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

// Snapshot copies a member's database to w, and to the writer that meter returns
// for its size. The time-out bounds each silence, not the whole.
func (c *Client) Snapshot(ctx context.Context, at Endpoint, w io.Writer, meter func(total int64) io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(c.timeout, func() { cancel(fmt.Errorf("%s was silent for %v", at.URL, c.timeout)) })
	defer silence.Stop()

	conn, err := c.connect(ctx, at)
	var stream pb.Maintenance_SnapshotClient
	if err == nil {
		stream, err = pb.NewMaintenanceClient(conn.ClientConn).Snapshot(ctx, &pb.SnapshotRequest{}, grpc.ForceCodecV2(&streamCodec{CodecV2: encoding.GetCodecV2(proto.Name)}))
	}
	var progress io.Writer
	for err == nil {
		var part *pb.SnapshotResponse
		silence.Reset(c.timeout)
		part, err = stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			break
		}
		silence.Stop() // A slow disk is not the member's silence.
		if progress == nil {
			progress = meter(int64(len(part.Blob)) + int64(part.RemainingBytes) + sha256.Size)
		}
		_, err = io.MultiWriter(w, progress).Write(part.Blob)
	}
	c.HangUp(at)
	return cmp.Or(context.Cause(ctx), plain(err))
}

// A streamCodec decodes one stream's messages from a buffer of its own. A snapshot's are just
// over 32 KiB, so gRPC would clear a buffer of 1 MiB for each, at a sixth of all the work.
type streamCodec struct {
	encoding.CodecV2
	buffer []byte
}

func (c *streamCodec) Unmarshal(data mem.BufferSlice, message any) error {
	c.buffer = slices.Grow(c.buffer[:0], data.Len())[:data.Len()]
	data.CopyTo(c.buffer)
	return c.CodecV2.Unmarshal(mem.BufferSlice{mem.SliceBuffer(c.buffer)}, message)
}
