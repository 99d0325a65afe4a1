package etcd

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/code"
)

// planReplace plans [PlanReplace] for the view's subject.
func (v *view) planReplace(opts ReplaceOptions) *planBuilder {
	b := v.newPlanBuilder("etcd replace")
	b.clientURLs = urlsStay
	v.refuseUnchangeable(b)
	if b.Blocked() || v.refuseLeaderless(b) {
		return b
	}
	h := v.state.host(v.subject)
	v.refuseMixUp(b, h)
	newcomers := v.planReplacement(b, h, opts)
	v.planClosingRestore(b)
	if len(newcomers) > 0 {
		v.data.refuseUnsoundVoters(b, h.Member)
		v.warnOfNeighbours(b, h, false)
		v.needCerts(b, []*Host{h}, newcomers)
	}
	return b
}

// planReplacement plans what a host's condition calls for, and returns its new member if it gets one.
func (v *view) planReplacement(b *planBuilder, h *Host, opts ReplaceOptions) []newcomer {
	m, rec := h.Member, h.record
	justReplaced := rec.Job == journal.Replace && h.Unfinished == "" && h.is(hostHealthy, hostLearner) && m.ID == h.recordedMember() && h.clock.Sub(rec.Done) < repeatWindow
	switch {
	case h.is(hostUnreachable):
		b.Block(code.OfHostError(h.Err), h.Name, h.Err.Error(), "a member is rebuilt on its host; if that is gone, remove the member and add another")
		return nil
	case !v.spec.mayChange(h.Name):
		b.Block(code.OutsideLimit, h.Name, "it is outside the limit", "widen the limit")
		return nil
	case h.Unfinished == journal.Replace && h.is(hostHealthy, hostLearner, hostCatchingUp):
		if m.Learner {
			planPromotion(b, h)
		}
		b.add(finishReplace(h), keelson.Step{ID: "finish", Host: h.Name, Action: "finish the replacement", Reason: "it was interrupted after the new member started"})
		return nil
	case justReplaced && !opts.Again && !v.state.corrupt():
		b.Warn(code.ReplacedRecently, h.Name, fmt.Sprintf("its member was replaced %v ago and is healthy", h.clock.Sub(rec.Done).Round(time.Second)), "to replace it once more, set Again")
		v.planLeftovers(b, []*Host{h})
		return nil
	case h.is(hostForeign) && m == nil:
		b.Block(code.TwoClusters, h.Name, v.twoClusters(h)+", which does not list it", "check the inventory; "+strayRemedy)
	case h.is(hostForeign):
		b.Warn(code.WritesLost, h.Name, v.twoClusters(h)+"; whatever was written to it alone will be lost", "its data is moved aside, not deleted")
	case refuseOtherCA(b, h):
	case m == nil:
		v.refuseUnmatched(b, h)
	}

	return v.planRebuild(b, h)
}

// planRebuild plans to remove a host's member and to join a new one in its place.
func (v *view) planRebuild(b *planBuilder, h *Host) []newcomer {
	m, rec := h.Member, h.record
	// etcd adds no member while one is down, so the old one is not removed then.
	var donor *Host
	var taken []string
	for _, o := range filter(v.state.Members, func(o *Member) bool { return o != m }) {
		taken = append(taken, o.Name)
		switch host := v.state.host(o.Host); {
		case o.Learner:
			b.Block(code.LearnerPending, o.Host, fmt.Sprintf("etcd takes one learner at a time, and has the learner %s", o.describe()), "promote or remove it first")
		case o.Err != nil:
			refuseUnhealthyMember(b, host, o)
		case host != nil && host.running() && (donor == nil || versions.Compare(o.Version, donor.RunningVersion) < 0):
			donor = host
		}
	}
	v.refuseForced(b, h)
	if m != nil && m.Err == nil && !m.Learner && !v.state.corrupt() {
		b.Warn(code.VoterShort, h.Name, "its member is healthy, and the cluster will be one voter short until the new one has caught up", "")
	}

	var want memberRequest
	next := journal.Record{Job: journal.Replace}
	if h.Unfinished == journal.Replace {
		want = memberRequest{name: rec.Name, peerURLs: rec.PeerURLs, clientURLs: rec.ClientURLs}
	}
	if m != nil {
		next.Member = journal.ID(m.ID)
	}
	if m != nil && (m.started() || h.Unfinished != journal.Replace) {
		want = memberRequest{name: m.Name, peerURLs: m.PeerURLs, clientURLs: m.ClientURLs}
	}
	if want.name == "" || slices.Contains(taken, want.name) {
		want.name = v.nameMembers(b, []*Host{h}, taken)[h]
	}
	planRecord(b, h, &next)
	v.planDecommission(b, h, "it is being replaced")
	v.planDisarming(b)
	if donor == nil {
		if !b.Blocked() {
			b.Block(code.NoDonor, "", "no other member's host can be read for the version and the settings", "")
		}
		return nil
	}
	version := donor.RunningVersion
	if v.spec.Version != "" && v.spec.Version != version {
		b.Warn(code.VersionKept, h.Name, fmt.Sprintf("the new member runs %s like the others, not %s", version, v.spec.Version), "change the version afterwards")
	}
	want.version, want.donor, want.donorEnv = version, donor, donor.observed.RunningEnv()
	var n newcomer
	if h.inPod() && h.Installed() {
		n = v.keptMember(b, h, version)
		n.schedule = v.scheduleFor(h, donor)
	} else {
		n = v.newMember(b, h, want)
		v.refuseUnstartableNewcomers(b, []newcomer{n})
	}
	next.Name, next.PeerURLs, next.ClientURLs = n.name(), n.peerURLs(), n.clientURLs()
	v.stage(b, h, version)
	v.needNewMember(b, n)
	v.warnOfUnusedSettings(b, h, version)
	b.add(func(ctx context.Context, x *executor) error { return x.join(ctx, n, next) }, n.joinStep("it takes the old member's place"))
	b.then(finishReplace(h))
	if m == nil || !slices.Equal(m.ClientURLs, next.ClientURLs) {
		b.clientURLs = urlsChange
	}
	return []newcomer{n}
}

// finishReplace returns the work that records the replacement as done.
func finishReplace(h *Host) work {
	return func(ctx context.Context, x *executor) error {
		own := x.own(h)
		return x.run.Change(h.Name, "finish the replacement", func() error {
			own.awaitsAPIServer = own.observed.Pod.StackedAPIServer
			return x.afterControlPlane(ctx, own, func() error {
				return x.recordDone(ctx, own, journal.Record{Job: journal.Replace, Member: journal.ID(own.Member.ID)})
			})
		})
	}
}
