package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// planRemove plans [PlanRemove].
func (v *view) planRemove(name string) *planBuilder {
	b := v.newPlanBuilder("etcd remove")
	b.clientURLs = urlsStay
	v.refuseIncoherent(b)
	if b.Blocked() || v.refuseLeaderless(b) {
		return b
	}
	h, m := v.findMember(b, name)
	v.refuseMixUp(b, h)
	v.planLeaving(b, h, m)
	v.planRemovalOfData(b, m)
	v.planClosingRestore(b)
	return b
}

// planLeaving plans for a host and its member, either of which may be nil.
func (v *view) planLeaving(b *planBuilder, h *Host, m *Member) {
	switch {
	case h == nil && m == nil:
		return
	case h == nil:
	case !v.spec.mayChange(h.Name):
		b.Block(code.OutsideLimit, h.Name, "it is outside the limit", "widen the limit")
	case h.is(hostUnreachable) && !errors.Is(h.Err, transport.ErrUnreachable):
		b.Block(code.OfHostError(h.Err), h.Name, h.Err.Error(), "try again; to remove the member without clearing its host, take the host out of the inventory")
	case h.is(hostForeign):
		b.Block(code.TwoClusters, h.Name, v.twoClusters(h), "check the inventory; "+strayRemedy)
	case refuseOtherCA(b, h):
	case m == nil && h.Unfinished != journal.Remove && v.refuseUnmatched(b, h):
	case m == nil && (h.is(hostUnreachable) || h.readOnly(true) || h.is(hostAbsent) && h.Unfinished == ""):
		b.Warn(code.NotAMember, h.Name, "it is not a member", "")
		return
	}

	if m != nil {
		warnOfEvenCount(b, len(filter(v.state.voters(), func(o *Member) bool { return o != m })))
	}
	switch {
	case h != nil && h.Err == nil && !h.readOnly(true):
		v.planVacating(b, h)
	case m == nil:
	case h != nil && h.Err == nil:
		v.planRemoval(b, m, "asked for")
		b.Warn(code.HostNotCleared, h.Name, "its service and its data stay as they are, as "+h.observed.ReadOnlyReason, "the cluster will turn it away; stop it with the tool that installed it")
	default:
		v.planRemoval(b, m, "asked for")
		b.Warn(code.HostNotCleared, m.Host, "its host is not reached, so its service and its data stay as they are", "the cluster will turn it away; stop it if it comes back")
	}
	if h != nil && h.listed.Has(inventory.Etcd) {
		b.Warn(code.StillInInventory, h.Name, "the inventory still lists it as an etcd host, so later plans expect a member there", "take it out of the etcd group")
	}
	b.clientURLs = urlsChange
}

// membersCalled returns the members with a name, an ID or a peer URL.
func (s *State) membersCalled(name string) []*Member {
	return filter(s.Members, func(m *Member) bool {
		return m.Name == name || m.ID.String() == strings.TrimLeft(name, "0") || slices.Contains(m.PeerURLs, name)
	})
}

// findMember returns the host and the member that a name stands for, either of
// which may be nil. A host's name always wins, so that running a removal twice
// cannot take a second member that happens to be called the same.
func (v *view) findMember(b *planBuilder, name string) (*Host, *Member) {
	if h := v.state.host(name); h != nil {
		return h, h.Member
	}
	matches := v.state.membersCalled(name)
	switch len(matches) {
	case 0:
		b.Block(code.MemberNotFound, "", fmt.Sprintf("no host and no member is called %q; the members are %s", name, describeAll(v.state.Members)), "name one of those")
		return nil, nil
	case 1:

		return v.state.host(matches[0].Host), matches[0]
	}
	b.Block(code.MemberAmbiguous, "", fmt.Sprintf("%q is the name of several members: %s", name, describeAll(matches)), "give the ID")
	return nil, nil
}

// planRemoval plans to take a member off the list.
func (v *view) planRemoval(b *planBuilder, m *Member, reason string) {
	if err := v.state.survivesRemoval(m); err != nil && !m.Learner {
		b.Block(code.RemovalBreaksQuorum, m.Host, fmt.Sprintf("the member %s cannot be removed: %v", m.label(), err), "repair or remove the members that are down first, or add one; a lone member is repaired by a restore")
	}
	step := keelson.Step{ID: "remove-member", Host: m.Host, Action: "remove the member " + m.describe(), Reason: reason}
	if rest := len(v.state.voters()) - 1; !m.Learner {
		step.Details = []string{fmt.Sprintf("the cluster loses its vote and its copy of the data; %d voters remain, of which %d may fail", rest, max(0, len(v.state.healthyVoters(m))-quorum(rest)))}
	}
	b.change(step, func(ctx context.Context, x *executor) error { return x.removeMember(ctx, m.Host, m.ID) })
}

// planRecord plans to open a host's record, as the start of the next step. The planner
// may go on filling the record in.
func planRecord(b *planBuilder, h *Host, rec *journal.Record) {
	b.add(func(ctx context.Context, x *executor) error {
		return x.run.Change(h.Name, "record the job", func() error { return x.openRecord(ctx, x.own(h), *rec) })
	})
}

// planVacating plans to remove a host's member and leave the host vacant.
func (v *view) planVacating(b *planBuilder, h *Host) {
	refuseRival(b, h)
	v.warnOfNeighbours(b, h, true)
	rec := journal.Record{Job: journal.Remove}
	if h.Member != nil {
		rec.Member = journal.ID(h.Member.ID)
	}
	planRecord(b, h, &rec)
	v.planDecommission(b, h, "asked for")
	v.planServiceRemoval(b, h)
}

// planServiceRemoval plans to put a stopped member's definition, its settings and some
// further files out of the way, and to close its host's record.
func (v *view) planServiceRemoval(b *planBuilder, h *Host, further ...string) {
	b.needs(slices.Concat(v.recordNeeds(h), v.unitNeeds(h), writes(h.Name, h.EnvFile))...)
	step := keelson.Step{ID: "remove-service", Host: h.Name, Action: "remove etcd's service", Reason: "it must not start again"}
	var files []transport.File
	switch {
	case h.observed.Pod.StackedAPIServer:
		b.Warn(code.ControlPlaneOrphaned, h.Name, "its API server has no other etcd, and will stop serving", "take the host out of the load balancer, run kubeadm reset on it, and delete its node")
		fallthrough
	case h.inPod():
		step.Details = []string{fmt.Sprintf("%s moves to %s", h.EnvFile, h.observed.Pod.HeldPath+h.aside)}
	case h.observed.FileInfo.Exists:
		files = append(files, moved(h.EnvFile, h.EnvFile+h.aside))
		step.Details = []string{fmt.Sprintf("%s moves to %s", h.EnvFile, files[0].Path)}
	}
	for _, name := range further {
		files = append(files, moved(name, name+h.aside))
	}
	b.change(step, func(ctx context.Context, x *executor) error {
		own := x.own(h)
		if err := x.unschedule(ctx, own); err != nil {
			return err
		}
		if err := x.driver(own).Remove(ctx, own.observed, own.aside); err != nil {
			return err
		}
		return x.closeRecord(ctx, own, files...)
	})
}

// planDecommission plans to take a host's member off the list, if it has one, and to
// put what is left of it out of the way.
func (v *view) planDecommission(b *planBuilder, h *Host, reason string) {
	if m := h.Member; m != nil {
		v.planRemoval(b, m, reason)
	}
	if !h.Installed() && len(h.moveAside()) == 0 {
		return
	}
	b.needs(v.decommissionNeeds(h)...)
	step := keelson.Step{ID: "decommission", Host: h.Name, Action: "stop etcd and move its data aside", Reason: reason, Details: h.asideDetails()}
	discard := h.holdsPartialCopy() && h.hasMember
	if discard {
		step.ID, step.Action = "discard-data", "stop etcd and delete the learner's partial copy of the data"
		step.Details = h.dataDirs()

		for _, dir := range h.dataDirs() {
			b.needs(need{host: h.Name, path: dir, frees: true})
		}
	}
	b.change(step, func(ctx context.Context, x *executor) error {
		if err := x.confirmNoMember(ctx, x.own(h)); err != nil {
			return err
		}
		if discard {
			return x.discardData(ctx, x.own(h))
		}
		return x.decommission(ctx, x.own(h))
	})
}
