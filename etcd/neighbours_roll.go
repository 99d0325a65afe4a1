package etcd

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// A turn is the restart of one cluster's member in a joint roll.
type turn struct {
	restart
	cluster *cluster
	step    keelson.Step
	// shares reports that it runs the binary that the host's other turns run.
	shares bool
}

// rollTogether takes the hosts one at a time, those with a leader last. Before each,
// every voter of every cluster must be healthy.
func rollTogether(ctx context.Context, run *job.Run, hosts [][]turn) error {
	var clusters []*cluster
	for _, t := range slices.Concat(hosts...) {
		if !slices.Contains(clusters, t.cluster) {
			clusters = append(clusters, t.cluster)
		}
	}
	awaitAll := func() error {
		for _, c := range clusters {
			if err := c.awaitHealthy(ctx); err != nil {
				return c.labelError(err)
			}
		}
		return nil
	}
	leads := func(t turn) bool { return t.host.Member != nil && t.host.Member.Leader }
	for pending := slices.Clone(hosts); len(pending) > 0; {
		if err := awaitAll(); err != nil {
			return fmt.Errorf("no further member is restarted: %w", err)
		}
		i := max(0, slices.IndexFunc(pending, func(turns []turn) bool { return !slices.ContainsFunc(turns, leads) }))
		turns := pending[i]
		pending = slices.Delete(pending, i, i+1)
		if err := restartSharing(ctx, run, filter(turns, func(t turn) bool { return t.shares })); err != nil {
			return err
		}
		for _, t := range filter(turns, func(t turn) bool { return !t.shares }) {
			if err := run.Change(t.host.Name, t.step.Action, func() error { return t.cluster.restartMember(ctx, run, t.restart) }); err != nil {
				return err
			}
		}
	}
	return awaitAll()
}

// restartSharing restarts the members of one host that share a binary. All have a
// record before the binary is replaced, so that the next run finishes an interrupted
// one. If one fails, all are rolled back.
func restartSharing(ctx context.Context, run *job.Run, turns []turn) error {
	// The one that replaces the binary keeps the old one, so it is rolled back first.
	swaps := func(t turn) bool { return t.swap }
	turns = slices.Concat(filter(turns, swaps), filter(turns, func(t turn) bool { return !swaps(t) }))
	for i, t := range turns {
		err := run.Change(t.host.Name, t.step.Action, func() error {
			if i == 0 {
				if err := prepareSharing(ctx, run, turns); err != nil {
					return err
				}
			}
			return takeTurn(ctx, run, turns, i)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// prepareSharing puts every member's files in place, the binary last.
func prepareSharing(ctx context.Context, run *job.Run, turns []turn) error {
	for _, t := range turns {
		m := t.host.Member
		if m == nil || m.Version != t.from {
			return t.cluster.labelError(fmt.Errorf("its member has %w; plan again", errStale{}))
		}
		if err := t.cluster.handOver(ctx, run, m.ID, t.cluster.state.allHealthy); err != nil {
			return t.cluster.labelError(err)
		}
	}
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
func takeTurn(ctx context.Context, run *job.Run, turns []turn, i int) error {
	t := turns[i]
	c, h := t.cluster, t.host
	h.restartedBefore = turns[:i]
	defer func() { h.restartedBefore = nil }()
	waiting := turns[i+1:]
	err := c.handOver(ctx, run, h.record.Member, c.state.allHealthy)
	if err == nil {
		err = c.restartOrGoBack(ctx, run, h, t.to)
	} else if ctx.Err() == nil {
		waiting = turns[i:]
		err = errors.Join(err, rollBackEarlier(ctx, h))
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

// unprepare undoes [cluster.prepareRestart] for a member that has not been restarted.
func (c *cluster) unprepare(ctx context.Context, h *Host) error {
	a, err := c.read(ctx, h, []transport.Query{{Want: transport.List, Name: h.previousDir()}, {Want: transport.Contents, Name: h.previousEnv()}})
	if err != nil {
		return err
	}
	var files []transport.File
	for _, e := range slices.Backward(a.about(transport.List, h.previousDir()).Entries) {
		if name := path.Base(e.Path); slices.Contains([]string{"etcd", "etcdctl", "etcdutl"}, name) {
			files = append(files, moved(e.Path, h.tool(name)))
		}
	}
	if env := a.about(transport.Contents, h.previousEnv()); env.Exists {
		files = append(files, h.envUpdate(envFile(env.Data)))
	}
	return c.closeRecord(ctx, h, files...)
}

// rollBackEarlier rolls back the neighbours that a joint roll has restarted on a
// host before its member, which puts the old binary back.
func rollBackEarlier(ctx context.Context, h *Host) error {
	earlier := h.restartedBefore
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
		if err := t.cluster.openRecord(ctx, t.host, record{Job: jobRestart, Member: t.host.Member.ID, From: t.from}); err != nil {
			return err
		}
	}
	for _, t := range earlier {
		t.host.DiskVersion = earlier[0].host.DiskVersion
		if err := t.cluster.goBack(ctx, t.host); err != nil {
			return t.cluster.labelError(err)
		}
		h.DiskVersion = t.host.DiskVersion
	}
	return nil
}

// releaseSharedBinary makes sure that putting a member's old binary back takes the
// new one from under no neighbour that has come to run it.
func (c *cluster) releaseSharedBinary(ctx context.Context, h *Host) error {
	from := h.record.From
	if h.DiskVersion == from {
		return nil
	}
	if len(h.restartedBefore) > 0 {
		if err := c.mayRun(ctx, h, from); err != nil {
			return err
		}
		return rollBackEarlier(ctx, h)
	}
	for _, n := range filter(h.binarySharers(), func(n neighbour) bool { return n.unit != "" }) {
		spec := c.spec
		spec.Unit = n.unit
		a, err := c.read(ctx, h, []transport.Query{{Want: transport.UnitState, Name: n.String()}, {Want: transport.Contents, Name: spec.recordPath()}})
		if err != nil {
			return err
		}
		// One that is in the same restart has yet to come through it.
		rec, _ := parseRecord(a.about(transport.Contents, spec.recordPath()).Data)
		sameRestart := rec.unfinished() == jobRestart && rec.From == from
		main := a.about(transport.UnitState, n.String()).Unit.Main
		if main != nil && !main.ExeReplaced && !sameRestart {
			return fmt.Errorf("%s runs the same binary, and would lose it", n)
		}
	}
	return nil
}
