package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

const (
	// worthDefrag is the least free space for which a member is blocked. Even a
	// database that was just defragmented has a few free pages.
	worthDefrag = 128 << 10
	// roomPercent is how full a database may be for NOSPACE to be cleared. Any
	// fuller, and the next writes would raise it again.
	roomPercent = 95
)

// DefragOptions adjust [PlanDefrag].
type DefragOptions struct {
	// Compact first discards every revision but the current one, which is often
	// what fills a database. Clients that watch from an older revision have to
	// list again, as Kubernetes does by itself.
	Compact bool
}

// PlanDefrag plans to give the free space in each member's database back to its
// disk. A member serves nothing meanwhile, so they go one at a time, and the
// leader last, once it has handed over. A member with next to nothing to gain is
// left alone. A NOSPACE alarm is cleared when every member has room.
func PlanDefrag(ctx context.Context, tr transport.Transport, spec Spec, opts DefragOptions) (*keelson.Plan, error) {
	c, err := open(ctx, tr, spec)
	if err != nil {
		return nil, err
	}
	defer c.api.close()
	c.settle(ctx)
	d := &defrag{cluster: c, opts: opts}
	if opts.Compact {
		d.compactAt = d.uncompacted(ctx)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	a := newAgenda("etcd defrag")
	d.decide(a)
	return c.plan(ctx, a)
}

// A defrag is one run of the job.
type defrag struct {
	*cluster
	opts      DefragOptions
	compactAt int64 // 0 for no compaction
}

// roomRemedy lists the ways to make room that this run does not take.
func (d *defrag) roomRemedy() string {
	const rest = "delete keys or raise quota-backend-bytes, then defragment again"
	if d.opts.Compact {
		return rest
	}
	return "compact the history, " + rest
}

// uncompacted returns the current revision, or 0 if there is none before it.
func (d *defrag) uncompacted(ctx context.Context) int64 {
	leader := d.state.leader()
	if leader == nil || leader.Revision < 2 {
		return 0
	}
	err := d.api.call(ctx, leader.at, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte("health"), Revision: leader.Revision - 1, CountOnly: true})
		return err
	})
	if errors.Is(err, rpctypes.ErrGRPCCompacted) {
		return 0
	}
	return leader.Revision
}

func (m *Member) hasRoom(size int64) bool { return m.Quota < 0 || size <= m.Quota/100*roomPercent }

func (d *defrag) decide(a *agenda) {
	s := d.state
	if d.refuseUnwell(a); a.blocked() {
		return
	}
	if d.compactAt > 0 {
		a.add(func(ctx context.Context, run *job.Run) error {
			return run.Change("", "discard the history", func() error { return d.compact(ctx) })
		}, keelson.Step{
			Action: fmt.Sprintf("discard the history before revision %d", d.compactAt), Reason: "asked for",
			Details: []string{"current values stay; older ones can no longer be read or watched"},
		})
	}
	full := slices.Contains(s.Alarms, alarmNoSpace)
	for _, m := range leaderLast(s.Members) {
		free := m.DBSize - m.DBSizeInUse
		switch {
		case free < worthDefrag && d.compactAt == 0 && !full:
			// Under the alarm the figure is no guide: etcd may count what a
			// compaction freed only at its next write.
			continue
		case m.Host == "":
			a.warn("", "the member "+m.describe()+" is on no etcd host of the inventory, and is left alone", "")
			continue
		case m.Learner:
			a.warn(m.Host, "a learner cannot be defragmented", "")
			continue
		case !d.spec.mayChange(m.Host):
			continue
		}
		step := keelson.Step{Host: m.Host, Action: "defragment", Reason: fmt.Sprintf("%s of %s is free", byteSize(free), byteSize(m.DBSize)), Pause: len(s.voters()) < 3}
		if d.compactAt > 0 {
			step.Reason += " before the history is discarded"
		}
		if m.Leader && len(s.voters()) > 1 {
			step.Details = []string{"it hands the leadership over first"}
		}
		if full && d.compactAt == 0 && !m.hasRoom(m.DBSizeInUse) {
			a.warn(m.Host, fmt.Sprintf("%s of its quota of %s is in use, so defragmenting may not make room", byteSize(m.DBSizeInUse), byteSize(m.Quota)), d.roomRemedy())
		}
		h := s.host(m.Host)
		room := h.defragNeed(m)
		room.atMost = d.compactAt > 0
		a.needs(room)
		a.add(func(ctx context.Context, run *job.Run) error {
			return run.Change(m.Host, "defragment", func() error { return d.defragment(ctx, run, h, m.ID) })
		}, step)
	}
	if full {
		a.add(func(ctx context.Context, run *job.Run) error {
			return run.Change("", "clear the alarm NOSPACE", func() error { return d.clearAlarm(ctx) })
		}, keelson.Step{
			Action: "clear the alarm NOSPACE", Reason: "it stops all writes",
			Details: []string{fmt.Sprintf("only if every database is then within %d%% of its quota", roomPercent)},
		})
	}
}

// refuseUnwell refuses a cluster that cannot spare a member, or is not ours to change.
func (d *defrag) refuseUnwell(a *agenda) {
	s := d.state
	if d.refuseUnchangeable(a); s.corrupt() {
		a.block("", "etcd has raised the alarm CORRUPT", corruptRemedy)
	}
	if a.blocked() {
		return
	}
	for _, h := range s.Hosts {
		switch {
		case h.Member != nil && h.Err == nil && !h.Installed():
			a.block(h.Name, "it is listed as a member, but has no etcd service", "replace the member")
		case h.Member != nil, len(s.Members) == 0 && !h.vacant():
			d.refuseAiling(a, h)
		}
	}
	if d.refuseDegraded(a, "defragmenting"); len(s.Members) == 0 && !a.blocked() {
		a.block("", "no host runs a voting member", "")
	}
}

// compact returns once every voter has freed the space. The first does the work
// for all; the others refuse, but only when their own part is done.
func (d *defrag) compact(ctx context.Context) error {
	for _, m := range d.state.voters() {
		err := d.api.callWithin(ctx, d.spec.Timeouts.Start, m.at, func(ctx context.Context, conn *grpc.ClientConn) error {
			_, err := pb.NewKVClient(conn).Compact(ctx, &pb.CompactionRequest{Revision: d.compactAt, Physical: true})
			return err
		})
		if err != nil && !errors.Is(err, rpctypes.ErrGRPCCompacted) {
			return fmt.Errorf("%s: %w", m.label(), err)
		}
	}
	return nil
}

// defragment blocks one member, once it does not lead and all others serve, and
// waits until it has caught up again.
func (d *defrag) defragment(ctx context.Context, run *job.Run, h *Host, id ID) error {
	if err := d.handOver(ctx, run, id, d.state.allHealthy); err != nil {
		return err
	}
	if err := d.ensure(ctx, h.defragNeed(d.state.member(id))); err != nil {
		return err
	}
	err := d.api.callWithin(ctx, d.spec.Timeouts.Start, d.state.member(id).at, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewMaintenanceClient(conn).Defragment(ctx, &pb.DefragmentRequest{})
		return err
	})
	if err != nil {
		return errors.Join(err, d.clearDefragFiles(ctx, h))
	}
	return d.awaitHealthy(ctx)
}

// clearAlarm disarms NOSPACE, which each member raises for itself, if all have room.
func (d *defrag) clearAlarm(ctx context.Context) error {
	if err := d.awaitHealthy(ctx); err != nil {
		return err
	}
	if m := first(d.state.Members, func(m *Member) bool { return !m.hasRoom(m.DBSize) }); m != nil {
		return fmt.Errorf("%s still takes %s of its quota of %s; %s", m.label(), byteSize(m.DBSize), byteSize(m.Quota), d.roomRemedy())
	}
	return d.api.call(ctx, d.state.leader().at, func(ctx context.Context, conn *grpc.ClientConn) error {
		api := pb.NewMaintenanceClient(conn)
		raised, err := api.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET, Alarm: pb.AlarmType_NOSPACE})
		for _, a := range raised.GetAlarms() {
			if _, err := api.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: a.MemberID, Alarm: a.Alarm}); err != nil {
				return err
			}
		}
		return err
	})
}
