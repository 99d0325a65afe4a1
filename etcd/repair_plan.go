package etcd

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
)

// planRepairs plans what finishes an interrupted run, and has to come before all
// else. It returns what the members that are down with a wrong binary get.
func (v *view) planRepairs(b *planBuilder, t triage) map[*Host]restart {
	repairs := map[*Host]restart{}
	var steps []keelson.Step
	for _, h := range t.down {
		step := keelson.Step{ID: "start", Host: h.Name, Action: "start etcd", Reason: fmt.Sprintf("its %s was interrupted", h.Unfinished)}
		if v.wantsRollback(h) {
			step.ID, step.Action = "rollback", "put back etcd "+h.record.From
		}
		if v.repairsBinary(h) {
			repairs[h] = v.planBinaryRepair(b, h, false)
			step = repairs[h].step
		} else {
			refuseUnsafeRestart(b, h)
		}
		steps = append(steps, step)
	}
	if len(steps) > 0 {
		b.add(func(ctx context.Context, x *executor) error {
			return job.Each(len(steps), 0, func(i int) error {
				h := t.down[i]
				if r, ok := repairs[h]; ok {
					return x.repairBinary(ctx, r)
				}
				return x.run.Change(h.Name, steps[i].Action, func() error { return x.startInterrupted(ctx, x.own(h)) })
			})
		}, steps...)
	}
	for _, h := range t.joining {
		v.planDecommission(b, h, "its joining was interrupted, and starts over")
	}
	for _, h := range t.learners {
		planPromotion(b, h)
	}
	return repairs
}

// wantsRollback reports that a member is down in a change of version, and that the
// version that it came from is the one asked for now.
func (v *view) wantsRollback(h *Host) bool {
	return h.Unfinished == journal.Restart && h.record.From == v.spec.Version && h.DiskVersion != v.spec.Version
}

func planPromotion(b *planBuilder, h *Host) {
	id, catchingUp := h.Member.ID, h.is(hostCatchingUp)
	step := keelson.Step{ID: "promote", Host: h.Name, Action: "promote the learner", Reason: "it runs, and has no vote yet"}
	b.change(step, func(ctx context.Context, x *executor) error { return x.resumeJoin(ctx, x.own(h), id, catchingUp) })
}

// planLeftovers plans the closing of records that no other step closes. Scratch
// directories go at the end of every run, which only needs to have a step.
func (v *view) planLeftovers(b *planBuilder, hosts []*Host) {
	for _, h := range hosts {
		tidy := h.Unfinished == "" && !h.leftovers && len(h.observed.Pod.StoppedSiblings) == 0
		versionUndecided := h.Unfinished == journal.Restart && h.halfRestarted() && v.spec.Version == ""
		if tidy || versionUndecided || !v.spec.mayChange(h.Name) {
			continue
		}
		step := keelson.Step{ID: "tidy", Host: h.Name, Action: "clear away what an interrupted run left", Reason: "an earlier run did not come to its end"}
		b.change(step, func(ctx context.Context, x *executor) error { return x.finishJob(ctx, x.own(h)) })
	}
}

// tooOldForData matches the log line with which etcd refuses newer data, and
// captures the data's minor version. Up to 3.5 that is the cluster version, and from
// 3.6 on the storage version.
var tooOldForData = regexp.MustCompile(`determined.cluster.version[": ]+(\d+\.\d+)|version \\?"(\d+\.\d+)\.\d+\\?" is not supported`)

// refusedDataVersion returns the minor version of the data that the host's etcd
// last refused as too new, or "".
func (h *Host) refusedDataVersion() string {
	for _, match := range slices.Backward(tooOldForData.FindAllStringSubmatch(h.logs, -1)) {
		if minor := cmp.Or(match[1], match[2]); versions.Compare(minor, versions.Minor(h.DiskVersion)) > 0 {
			return minor
		}
	}
	return ""
}

// hasWrongBinary reports whether a member is down with a binary that is not of the
// data's minor version, and no other job accounts for that.
func (v *view) hasWrongBinary(h *Host) bool {
	if v.dataVersion == "" || !h.isDown() || v.state.DowngradingTo != "" {
		return false
	}
	differs := versions.Minor(h.DiskVersion) != v.dataVersion
	switch h.Unfinished {
	case "":
		return differs
	case journal.Restart:
		return differs && h.DiskVersion != "" && !v.wantsRollback(h)
	}
	return h.Unfinished == journal.Repair
}

// repairsBinary reports whether the wanted version is the one that a member lacks.
func (v *view) repairsBinary(h *Host) bool {
	return v.hasWrongBinary(h) && versions.Minor(v.spec.Version) == v.dataVersion && v.spec.mayChange(h.Name)
}

func (h *Host) wrongBinaryNote(dataVersion string) keelson.Note {
	text := fmt.Sprintf("etcd is installed but not running (%s): its binary is %s, and the cluster's data is for %s", h.Service, cmp.Or(h.DiskVersion, "broken"), dataVersion)
	remedy := "set Version to a release of " + dataVersion + ", which starts it again and loses nothing"
	return code.Note(code.WrongBinary, h.Name, withLogs(text, h.logs), remedy)
}

// planBinaryRepair plans to give a member that is down the wanted version, and if
// configure is set the caller's settings.
func (v *view) planBinaryRepair(b *planBuilder, h *Host, configure bool) restart {
	version := v.spec.Version
	v.checkVersions(b, nil, version)
	k := &projectedState{host: h, running: h.DiskVersion, disk: h.DiskVersion, env: h.observed.File.Values(), image: h.image(), stale: "its repair was interrupted"}
	r, _ := v.planRestart(b, k, version, configure)
	r.step.ID, r.step.Action = "repair-binary", "put etcd "+version+" in place and start it"
	r.step.Pause = false
	if r.swap {
		r.step.Reason = fmt.Sprintf("it is down: its binary is %s, and the cluster's data is for %s", cmp.Or(h.DiskVersion, "broken"), v.dataVersion)
	}
	return r
}

// planWithoutMemberList plans for a cluster in which no voter answers. All that can
// be done is to repair wrong binaries.
func (v *view) planWithoutMemberList(b *planBuilder) {
	broken := filter(v.state.Hosts, v.repairsBinary)
	if len(broken) == 0 {
		v.refuseAllNotServing(b)
		if !b.Blocked() {
			b.Block(code.NoVoter, "", "only learners answer, and they do not know the member list", "list the voting members in the inventory")
		}
		return
	}
	// A member that runs may only be waiting for a quorum.
	for _, h := range v.state.Hosts {
		if !h.vacant() && !h.running() && !slices.Contains(broken, h) {
			v.refuseNotServing(b, h)
		}
	}
	var repairs []restart
	for _, h := range broken {
		repairs = append(repairs, v.planBinaryRepair(b, h, true))
	}
	b.add(func(ctx context.Context, x *executor) error {
		return job.Each(len(repairs), 0, func(i int) error { return x.repairBinary(ctx, repairs[i]) })
	}, stepsOf(repairs)...)
	b.then(func(ctx context.Context, x *executor) error { return x.awaitFormed(ctx, 0) })
	v.planLeftovers(b, filter(v.state.Hosts, (*Host).running))
}
