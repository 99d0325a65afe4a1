package etcd

import (
	"context"
	"errors"
	"fmt"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/option"
	"github.com/keelson/keelson/transport"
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
	in, err := open(ctx, tr, spec)
	if err != nil {
		return nil, err
	}
	defer in.close()
	in.settle(ctx)
	d := defrag{opts: opts}
	leader := in.state.leader()
	if opts.Compact && leader != nil && leader.Revision > 1 && !in.api.Compacted(ctx, leader.at, leader.Revision-1) {
		d.compactAt = leader.Revision
	}
	return in.assemble(ctx, in.classified().planDefrag(d))
}

// compact returns once every voter has freed the space. The first does the work
// for all; the others refuse, but only when their own part is done.
func (x *executor) compact(ctx context.Context, revision int64) error {
	watcher := x.api.Clone()
	defer watcher.Close()
	for _, m := range x.state.voters() {
		// Clients change the space in use too, so only a new low is progress.
		lowest := m.DBSize
		inUse := func(ctx context.Context) (int64, bool) {
			if r := watcher.Probe(ctx, m.at); r.Answered {
				lowest = min(lowest, r.DBSizeInUse)
			}
			return lowest, true
		}
		err := job.RunWhileProgressing(ctx, x.scanBound(m), inUse, func(ctx context.Context) error {
			return x.api.Compact(ctx, m.at, revision, job.Unbounded)
		})
		if err != nil && !errors.Is(err, etcdapi.ErrCompacted) {
			return fmt.Errorf("%s: %w", m.label(), err)
		}
	}
	return nil
}

// defragment blocks one member, once it does not lead and all others serve, and
// waits until it has caught up again.
func (x *executor) defragment(ctx context.Context, h *Host, id ID) error {
	if err := x.handOver(ctx, id, x.state.allHealthy); err != nil {
		return err
	}
	if err := x.ensure(ctx, h.defragNeed(x.state.member(id))); err != nil {
		return err
	}
	at := x.state.member(id).at
	err := x.whileWriting(ctx, h, []string{h.snapPath()}, func(ctx context.Context) error { return x.api.Defragment(ctx, at, job.Unbounded) })
	if err != nil {
		return errors.Join(err, x.clearDefragFiles(ctx, h))
	}
	return x.awaitHealthy(ctx)
}

// clearDefragFiles deletes the copy that a failed defragmentation left, which older
// releases of etcd keep until it restarts.
func (x *executor) clearDefragFiles(ctx context.Context, h *Host) error {
	ctx, cancel := job.Cleanup(ctx, x.spec.Timeouts.Request)
	defer cancel()
	a, err := x.read(ctx, h, transport.Query{Want: transport.List, Name: h.snapPath()})
	if err != nil {
		return err
	}
	h.defragFiles = pathsOf(matching(a.About(transport.List, h.snapPath()), defragPattern))
	if len(h.defragFiles) == 0 {
		return nil
	}
	if err := x.api.Probe(ctx, h.endpoint()).Err; err != nil {
		return fmt.Errorf("%s stays, as the member may still be writing it: %w", h.defragFiles[0], err)
	}
	return x.removeAll(ctx, h, h.defragFiles...)
}

// clearNoSpace disarms NOSPACE, which each member raises for itself, if all have room.
func (x *executor) clearNoSpace(ctx context.Context, d defrag) error {
	if err := x.awaitHealthy(ctx); err != nil {
		return err
	}
	if m := first(x.state.Members, func(m *Member) bool { return !m.hasRoom(m.DBSize) }); m != nil {
		err := fmt.Errorf("%s still takes %s of its quota of %s; %s", m.label(), byteSize(m.DBSize), byteSize(m.Quota), d.roomRemedy())
		if !d.opts.Compact {
			err = option.Suggest("etcd.DefragOptions.Compact", err)
		}
		return err
	}
	leader := x.state.leader().at
	raised, err := x.api.Alarms(ctx, leader, etcdapi.AlarmNoSpace)
	for _, id := range raised {
		if err := x.api.Disarm(ctx, leader, etcdapi.AlarmNoSpace, id); err != nil {
			return err
		}
	}
	return err
}
