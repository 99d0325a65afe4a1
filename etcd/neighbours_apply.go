package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/transport"
)

// restartSharing restarts the members of one host that share a binary. All have a
// record before the binary is replaced, so that the next run finishes an interrupted
// one. If one fails, all are rolled back.
func (x *executor) restartSharing(ctx context.Context, turns []turn) error {
	// The one that replaces the binary keeps the old one, so it is rolled back first.
	swaps := func(t turn) bool { return t.swap }
	turns = slices.Concat(filter(turns, swaps), filter(turns, func(t turn) bool { return !swaps(t) }))
	for _, t := range turns {
		err := x.run.Check(t.host.Name, t.step.Action, func() error { return t.cluster.labelError(t.handOver(ctx)) })
		if err != nil {
			return err
		}
	}
	for i, t := range turns {
		err := x.run.Change(t.host.Name, t.step.Action, func() error {
			if i == 0 {
				if err := prepareSharing(ctx, turns); err != nil {
					return err
				}
			}
			return takeTurn(ctx, turns, i)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// handOver makes sure that the member is as the plan saw it, and does not lead.
func (t turn) handOver(ctx context.Context) error {
	m := t.host.Member
	if m == nil || m.Version != t.from {
		return fmt.Errorf("its member has %w; plan again", errStale{})
	}
	return t.cluster.handOver(ctx, m.ID, t.cluster.state.allHealthy)
}

// prepareSharing puts every member's files in place, the binary last.
func prepareSharing(ctx context.Context, turns []turn) error {
	for _, t := range slices.Backward(turns) {
		h := t.host
		// A later run checks this member's v2 store again, perhaps with no archive of 3.5.
		keepsEtcdutl := !t.swap && h.hasEtcdutl && h.DiskVersion == t.from && !rejectsV2(t.from) && rejectsV2(t.to)
		if err := t.cluster.prepareRestart(ctx, t.restart); err != nil {
			return err
		}
		if keepsEtcdutl {
			if err := t.cluster.tr.Run(ctx, h.Name, transport.Cmd{Args: []string{"cp", "-a", h.tool("etcdutl"), h.previous("etcdutl")}}); err != nil {
				return err
			}
		}
	}
	return nil
}

// takeTurn restarts one of a host's prepared members.
func takeTurn(ctx context.Context, turns []turn, i int) error {
	t := turns[i]
	x, h := t.cluster, t.host
	x.restartedBefore = turns[:i]
	defer func() { x.restartedBefore = nil }()
	waiting := turns[i+1:]
	err := x.handOver(ctx, h.recordedMember(), x.state.allHealthy)
	if err == nil {
		err = x.restartOrRollBack(ctx, h, t.to)
	} else if ctx.Err() == nil {
		waiting = turns[i:]
		err = errors.Join(err, x.rollBackEarlier(ctx, h))
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	// Members that were not restarted get their files back, if the old binary is
	// in place again or one of them still keeps it.
	lead := turns[0]
	if len(waiting) < len(turns) && lead.host.DiskVersion != lead.from {
		return err
	}
	for _, w := range waiting {
		if failure := w.cluster.unprepare(ctx, w.host); failure != nil {
			return errors.Join(err, failure)
		}
	}
	return err
}

// unprepare undoes [executor.prepareRestart] for a member that has not been restarted.
func (x *executor) unprepare(ctx context.Context, h *Host) error {
	files, env, err := x.readPrevious(ctx, h)
	if err != nil {
		return err
	}
	if env.Exists {
		files = append(files, h.observed.EnvUpdate(h.observed.File.Holding(env.Data)))
	}
	return x.closeRecord(ctx, h, files...)
}

// rollBackEarlier rolls back the neighbours that a joint roll has restarted on a
// host before its member, which puts the old binary back.
func (x *executor) rollBackEarlier(ctx context.Context, h *Host) error {
	earlier := x.restartedBefore
	for _, t := range earlier {
		err := t.cluster.awaitHealthy(ctx)
		if err == nil {
			err = t.cluster.mayRun(ctx, t.host, t.from)
		}
		if err != nil {
			return fmt.Errorf("it shares its binary with %w", t.cluster.labelError(err))
		}
	}
	for _, t := range earlier {
		if err := t.cluster.openRecord(ctx, t.host, journal.Record{Job: journal.Restart, Member: journal.ID(t.host.Member.ID), From: t.from}); err != nil {
			return err
		}
	}
	for _, t := range earlier {
		t.host.DiskVersion = earlier[0].host.DiskVersion
		if err := t.cluster.rollback(ctx, t.host); err != nil {
			return t.cluster.labelError(err)
		}
		h.DiskVersion = t.host.DiskVersion
	}
	return nil
}

// releaseSharedBinary makes sure that putting a member's old binary back takes the
// new one from under no neighbour that has come to run it.
func (x *executor) releaseSharedBinary(ctx context.Context, h *Host) error {
	from := h.record.From
	if h.DiskVersion == from {
		return nil
	}
	if len(x.restartedBefore) > 0 {
		if err := x.mayRun(ctx, h, from); err != nil {
			return err
		}
		return x.rollBackEarlier(ctx, h)
	}
	for _, n := range filter(h.binarySharers(), func(n driver.Neighbour) bool { return n.Unit != "" }) {
		spec := x.spec
		spec.Unit = n.Unit
		a, err := x.read(ctx, h, n.Query(), transport.Query{Want: transport.Contents, Name: spec.recordPath()})
		if err != nil {
			return err
		}
		// One that is in the same restart has yet to come through it.
		rec, _ := journal.Parse(a.About(transport.Contents, spec.recordPath()).Data)
		sameRestart := rec.Unfinished() == journal.Restart && rec.From == from
		if n.RunsBinaryOnDisk(a) && !sameRestart {
			return fmt.Errorf("%s runs the same binary, and would lose it", n)
		}
	}
	return nil
}
