package etcd

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/internal/code"
)

// planUninstall plans [PlanUninstall]. All members stop before any loses its keys, and a
// host's record is closed last, so that the next run finds whatever is left.
func (v *view) planUninstall(opts UninstallOptions, found []*remains) *planBuilder {
	b := v.newPlanBuilder("etcd uninstall")
	var leaving []*Host
	for _, r := range found {
		h := r.host
		switch isClient := v.state.host(h.Name) == nil; {
		case isClient && r.err != nil:
			b.Skip(code.OfHostError(r.err), h.Name, r.err, "its client certificate stays; delete that once it is back")
		case isClient:
		case r.err != nil:
			b.Block(code.OfHostError(r.err), h.Name, r.err.Error(), "bring it back so that its etcd can be stopped, or take it out of the inventory")
		case v.admitUninstall(b, h, opts) && h.hasMemberToClear():
			leaving = append(leaving, h)
		}
	}
	if opts.Host == "" {
		v.planLastSnapshot(b, opts, leaving)
	}
	v.planStoppingForGood(b, opts, leaving)
	for _, r := range slices.Backward(found) { // clients first, while the members still tell the layout
		// With no member here, the clients' etcd may be elsewhere.
		if r.err == nil && (len(leaving) > 0 || v.state.host(r.host.Name) != nil) {
			v.planClearing(b, r)
		}
	}
	for _, h := range leaving {
		v.planServiceRemoval(b, h, h.observed.Overrides()...)
	}
	if opts.Host == "" {
		b.then(func(_ context.Context, x *executor) error {
			x.state.Members = nil
			return nil
		})
	}
	return b
}

// hasMemberToClear reports whether anything is left of a host's member. A package's unit stays.
func (h *Host) hasMemberToClear() bool {
	defined := h.Installed() && (!h.observed.Packaged() || h.running() || h.observed.Enabled())
	return defined || len(h.moveAside()) > 0 || h.observed.FileInfo.Exists || h.record.Job != "" || h.observed.Schedule.On()
}

// admitUninstall reports whether a host may be cleared, and otherwise blocks.
func (v *view) admitUninstall(b *planBuilder, h *Host, opts UninstallOptions) bool {
	alone := opts.Host != ""
	switch {
	case !v.spec.mayChange(h.Name):
		b.Block(code.OutsideLimit, h.Name, "it is outside the limit", "widen the limit")
	case h.readOnly(true):
		b.Block(code.ReadOnlyMember, h.Name, "etcd cannot be changed here: "+h.observed.ReadOnlyReason, "use the tool that installed it")
	case h.is(hostForeign):
		b.Block(code.TwoClusters, h.Name, v.twoClusters(h), "check the inventory; if its data is to be given up too, stop etcd on it first")
	case h.sameMemberAs != "":
		refuseSameMember(b, h)
	case refuseRival(b, h):
	case !alone:
		return len(v.state.Members) == 0 || !refuseOtherCA(b, h)
	case h.Member != nil:
		b.Block(code.StillAMember, h.Name, "it is the member "+h.Member.describe(), "remove it from the cluster first")
	case v.refuseLeaderless(b), refuseOtherCA(b, h), v.refuseUnmatched(b, h):
	default:
		v.refuseMixUp(b, h)
		return true
	}
	return false
}

func (v *view) planLastSnapshot(b *planBuilder, opts UninstallOptions, leaving []*Host) {
	for _, m := range filter(v.state.Members, func(m *Member) bool { return m.Host == "" && m.Version != "" }) {
		b.Block(code.MemberWithoutHost, "", fmt.Sprintf("the member %s is on no etcd host of the inventory, and would run on", m.describe()), "list its host, or remove the member")
	}
	if !slices.ContainsFunc(leaving, func(h *Host) bool { return h.HasData }) {
		return
	}
	b.Warn(code.WritesLost, "", "the cluster stops for good, and every API server that uses it stops serving", "its data is moved aside, not deleted")
	sources := v.soundSnapshotSources()
	begun := slices.ContainsFunc(leaving, func(h *Host) bool { return h.Unfinished == journal.Uninstall })
	switch {
	case opts.NoSnapshot, begun && v.state.leader() == nil: // the run that began it took one
	case len(sources) == 0:
		b.Block(code.NoLastSnapshot, "", "no member can send the last snapshot", "bring one back, or set NoSnapshot")
		b.refuse(v.state.hostProblems()...)
	case v.spec.BackupDir == "":
		b.Block(code.NoBackupDir, "", "there is no directory for the last snapshot", "set BackupDir, or NoSnapshot")
	default:
		file := filepath.Join(v.spec.BackupDir, fmt.Sprintf("%s-before-uninstall-%s.db", v.spec.snapshotStem(), v.now.UTC().Format("20060102-150405")))
		b.needs(v.snapshotNeed(file))
		b.add(func(ctx context.Context, x *executor) error {
			return x.takeSnapshot(ctx, SnapshotOptions{File: file, Overwrite: true})
		},
			keelson.Step{ID: "snapshot", Action: "save a snapshot to " + file, Reason: "it is the last"})
	}
}

func (v *view) planStoppingForGood(b *planBuilder, opts UninstallOptions, leaving []*Host) {
	var steps []keelson.Step
	const action = "stop etcd and move its data aside"
	for _, h := range leaving {
		b.needs(v.decommissionNeeds(h)...)
		steps = append(steps, keelson.Step{ID: "decommission", Host: h.Name, Action: action, Reason: "asked for", Details: h.asideDetails(), Pause: opts.Host == "" && h.running()})
	}
	if len(steps) == 0 {
		return
	}
	b.add(func(ctx context.Context, x *executor) error {
		hosts := x.ownAll(leaving)
		err := eachHost(hosts, func(h *Host) error {
			return x.run.Change(h.Name, "record the job", func() error {
				if opts.Host != "" {
					if err := x.confirmNoMember(ctx, h); err != nil {
						return err
					}
				}
				return x.openRecord(ctx, h, journal.Record{Job: journal.Uninstall})
			})
		})
		if err != nil {
			return err
		}
		return stopLeaderLast(hosts, func(h *Host) error {
			return x.run.Change(h.Name, action, func() error { return x.decommission(ctx, h) })
		})
	}, steps...)
}

// planClearing plans to delete a host's binaries and keys, as far as no other etcd needs them.
func (v *view) planClearing(b *planBuilder, r *remains) {
	h := r.host
	keep := func(paths *[]string, what, why string) {
		if len(*paths) > 0 {
			b.Warn(code.FilesKept, h.Name, what+" stay, as "+why, "")
		}
		*paths = nil
	}
	binaries, credentials, caKeys := r.binaries, r.credentials, r.caKeys
	sharers := v.certificateSharers(h)
	if v.subject == "" {
		sharers = nil
		for _, o := range v.reachable() {
			sharers = append(sharers, v.certificateSharers(o)...)
		}
	}
	switch {
	case len(sharers) > 0:
		keep(&credentials, "its certificates", sharers[0].String()+" uses the same ones")
	case !v.spec.mayChange(h.Name):
		keep(&credentials, "its certificates", "it is outside the limit")
	default:
		keep(&caKeys, strings.Join(caKeys, ", ")+" and its certificate", "the PKI directory does not hold that key")
	}
	if others := h.binarySharers(); len(others) > 0 {
		keep(&binaries, "its binaries", others[0].String()+" runs them")
	}
	var timers []backupJob
	details := slices.Concat(credentials, binaries)
	for _, j := range r.jobs {
		// Any other job may do more than back etcd up.
		ofKubeKey := j.timer != "" && j.name == "backup-etcd.timer"
		if !ofKubeKey || len(h.neighbours) > 0 {
			b.Warn(code.FilesKept, h.Name, j.name+" runs etcd's tools, and stays", "remove it if it was for this cluster")
			continue
		}
		timers, details = append(timers, j), append(details, j.name+" is stopped and moved aside")
	}
	if len(details) == 0 {
		return
	}
	paths := slices.Concat(credentials, binaries)
	b.needs(writes(h.Name, paths...)...)
	step := keelson.Step{ID: "delete-files", Host: h.Name, Action: "delete etcd's keys, certificates and binaries", Reason: "asked for", Details: details}
	b.change(step, func(ctx context.Context, x *executor) error { return x.clearHost(ctx, h, timers, paths) })
}
