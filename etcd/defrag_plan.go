package etcd

import (
	"context"
	"fmt"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/internal/code"
)

const (
	// worthDefrag is the least free space for which a member is blocked. Even a
	// database that was just defragmented has a few free pages.
	worthDefrag = 128 << 10
	// roomPercent is how full a database may be for NOSPACE to be cleared. Any
	// fuller, and the next writes would raise it again.
	roomPercent = 95
)

// A defrag is one run of the job.
type defrag struct {
	opts      DefragOptions
	compactAt int64 // 0 for no compaction
}

// roomRemedy lists the ways to make room that this run does not take.
func (d defrag) roomRemedy() string {
	const rest = "delete keys or raise quota-backend-bytes, then defragment again"
	if d.opts.Compact {
		return rest
	}
	return "set Compact, " + rest
}

func (m *Member) hasRoom(size int64) bool { return m.Quota < 0 || size <= m.Quota/100*roomPercent }

// planDefrag plans [PlanDefrag].
func (v *view) planDefrag(d defrag) *planBuilder {
	b := v.newPlanBuilder("etcd defrag")
	s := v.state
	v.refuseUnhealthyCluster(b)
	if b.Blocked() {
		return b
	}
	if d.compactAt > 0 {
		b.change(keelson.Step{
			ID:     "compact",
			Action: fmt.Sprintf("discard the history before revision %d", d.compactAt), Reason: "asked for",
			Details: []string{"current values stay; older ones can no longer be read or watched"},
		}, func(ctx context.Context, x *executor) error { return x.compact(ctx, d.compactAt) })
	}
	full := slices.Contains(s.Alarms, etcdapi.AlarmNoSpace)
	for _, m := range leaderLast(s.Members) {
		free := m.DBSize - m.DBSizeInUse
		switch {
		case free < worthDefrag && d.compactAt == 0 && !full:
			// Under the alarm the figure is no guide: etcd may count what a
			// compaction freed only at its next write.
			continue
		case m.Host == "":
			b.Warn(code.MemberWithoutHost, "", "the member "+m.describe()+" is on no etcd host of the inventory, and is left alone", "")
			continue
		case m.Learner:
			b.Warn(code.LearnerPending, m.Host, "a learner cannot be defragmented", "")
			continue
		case !v.spec.mayChange(m.Host):
			continue
		}
		step := keelson.Step{ID: "defrag", Host: m.Host, Action: "defragment", Reason: fmt.Sprintf("%s of %s is free", byteSize(free), byteSize(m.DBSize)), Pause: len(s.voters()) < 3}
		if d.compactAt > 0 {
			step.Reason += " before the history is discarded"
		}
		if m.Leader && len(s.voters()) > 1 {
			step.Details = []string{"it hands the leadership over first"}
		}
		if full && d.compactAt == 0 && !m.hasRoom(m.DBSizeInUse) {
			b.Warn(code.QuotaNearlyFull, m.Host, fmt.Sprintf("%s of its quota of %s is in use, so defragmenting may not make room", byteSize(m.DBSizeInUse), byteSize(m.Quota)), d.roomRemedy())
		}
		h := s.host(m.Host)
		room := h.defragNeed(m)
		room.atMost = d.compactAt > 0
		if h.HasData { // A container may keep its data where the host does not show it.
			b.needs(room)
		}
		b.change(step, func(ctx context.Context, x *executor) error { return x.defragment(ctx, x.own(h), m.ID) })
	}
	if full {
		b.change(keelson.Step{
			ID:     "clear-alarm",
			Action: "clear the alarm NOSPACE", Reason: "it stops all writes",
			Details: []string{fmt.Sprintf("only if every database is then within %d%% of its quota", roomPercent)},
		}, func(ctx context.Context, x *executor) error { return x.clearNoSpace(ctx, d) })
	}
	return b
}

// refuseUnhealthyCluster refuses a cluster that cannot spare a member.
func (v *view) refuseUnhealthyCluster(b *planBuilder) {
	s := v.state
	v.refuseIncoherent(b)
	if s.corrupt() {
		b.Block(code.CorruptAlarm, "", "etcd has raised the alarm CORRUPT", corruptRemedy)
	}
	if b.Blocked() {
		return
	}
	for _, h := range s.Hosts {
		switch {
		case h.Member != nil && h.Err == nil && !h.Installed():
			b.Block(code.MemberWiped, h.Name, "it is listed as a member, but has no etcd service", "replace the member")
		case h.Member != nil, len(s.Members) == 0 && !h.vacant():
			v.refuseNotServing(b, h)
		}
	}
	v.refuseDownMembersWithoutHost(b, "defragmenting")
	if len(s.Members) == 0 && !b.Blocked() {
		b.Block(code.NoVoter, "", "no host runs a voting member", "")
	}
}
