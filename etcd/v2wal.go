package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
)

// What etcdutl can find. It reads the last raft snapshot, and looks for v2 requests
// in the WAL after it without applying them.
var (
	// errV2Data is data in the raft snapshot that no later request can have deleted.
	errV2Data = errors.New("it holds some")
	// errV2Requests may be health probes, or writes.
	errV2Requests = errors.New("its WAL holds v2 requests, at which etcd 3.6 would panic")
	// errV2Both is data in the raft snapshot, which later requests may have deleted.
	errV2Both = errors.New("it holds some, and v2 requests still arrive")
)

const (
	// defaultSnapshotCount is that of etcd 3.4 and 3.5.
	defaultSnapshotCount = 100_000
	// snapshotCallers is how many requests are in flight while a raft snapshot is forced.
	snapshotCallers = 64
	// snapshotMargin is how many more are sent, as members save it in the background.
	snapshotMargin = 2 * snapshotCallers
)

// verifyV2 makes sure that the hosts' v2 stores hold no data. Where v2 requests in a
// WAL leave that open, it has the members apply them to a raft snapshot and looks
// again. The last check before the upgrade is final, and accepts no later request.
func (c *cluster) verifyV2(ctx context.Context, run *job.Run, hosts []*Host, etcdutl map[*Host]string, final bool) error {
	// One raft snapshot serves all the hosts.
	forced := false
	for _, h := range hosts {
		err := run.Check(h.Name, v2CheckAction, func() error {
			found := c.checkV2(ctx, h, etcdutl[h])
			undecided := isAny(found, errV2Requests, errV2Both)
			if undecided && !forced {
				forced = true
				if err := c.forceRaftSnapshot(ctx, run); err != nil {
					return err
				}
				found = c.checkV2(ctx, h, etcdutl[h])
			}
			switch {
			case isAny(found, errV2Data, errV2Both):
				const remedy = "with enable-v2 on, copy what you need and delete the v2 keys (also those that start with an underscore), users and roles"
				run.Note(code.Note(code.V2Data, h.Name, "the v2 store holds data", remedy))
				return fmt.Errorf("%w; %s", found, remedy)
			case errors.Is(found, errV2Requests) && !final:
				return nil
			}
			return found
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// forceRaftSnapshot makes every member save a raft snapshot, so that no start replays
// what is in its WAL now. etcd has no call for that, and saves one after
// snapshot-count entries. Filling those with reads needs no restart and no setting
// that an interrupted run would leave behind.
func (c *cluster) forceRaftSnapshot(ctx context.Context, run *job.Run) error {
	if err := c.awaitHealthy(ctx); err != nil {
		return err
	}
	var entries uint64
	for _, h := range filter(c.state.Hosts, (*Host).running) {
		count, _ := strconv.ParseUint(h.settings()["ETCD_SNAPSHOT_COUNT"], 10, 64)
		entries = max(entries, cmp.Or(count, defaultSnapshotCount)+snapshotMargin)
	}
	run.Info("", fmt.Sprintf("sending %d reads through raft, so that a raft snapshot covers the v2 requests in the WAL", entries))
	var sent atomic.Uint64
	for sent.Load() < entries {
		// An election fails the requests in flight, and is waited out.
		err := c.await(ctx, func(ctx context.Context) error {
			if err := c.state.allHealthy(); err != nil {
				return err
			}
			at := c.state.leader().at
			batchEnd := min(entries, sent.Load()+16*snapshotCallers)
			return job.Each(snapshotCallers, 0, func(int) error {
				for sent.Load() < batchEnd {
					if err := c.api.readThroughRaft(ctx, at); err != nil {
						return err
					}
					sent.Add(1)
				}
				return nil
			})
		})
		if err != nil {
			return err
		}
	}
	return c.awaitHealthy(ctx)
}

// readThroughRaft adds one entry to the raft log and changes nothing: it lists the alarms.
func (c *client) readThroughRaft(ctx context.Context, at endpoint) error {
	return c.call(ctx, at, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
		return err
	})
}
