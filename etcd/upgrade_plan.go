package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/code"
)

// A projectedState is where a member will stand after the steps planned so far.
type projectedState struct {
	host          *Host
	running, disk string
	env           map[string]string // what its environment file sets
	image         string            // what its manifest names, if it is a static pod
	// stale says why its process is behind its files, and drift in which settings.
	stale string
	drift []string
}

// project returns where a member stands once it has been repaired, if it is down.
func (v *view) project(h *Host, down bool) *projectedState {
	k := &projectedState{host: h, running: cmp.Or(h.RunningVersion, h.DiskVersion), disk: h.DiskVersion, env: h.observed.File.Values(), image: h.image()}
	switch {
	// With a binary that is gone or broken, starting fails and it goes back too.
	case down && h.Unfinished == journal.Restart && (v.wantsRollback(h) || h.DiskVersion == ""):
		previous := cmp.Or(h.previousFile, h.observed.File)
		k.running, k.disk = h.record.From, h.record.From
		k.env, k.image = previous.Values(), previous.Container().Image
	case down:
		k.running = h.DiskVersion
	case len(h.observed.Drift()) > 0:
		k.stale, k.drift = "it runs with older settings than "+h.EnvFile+" holds", config.Describe(h.observed.RunningEnv(), k.env, nil)
	case h.observed.Pod.Pending():
		k.stale = "an interrupted run prepared another manifest"
	case !h.inPod() && h.observed.Process != nil && h.observed.Process.ExeReplaced && k.disk == k.running:
		k.stale = "its binary was replaced while it ran"
	}
	return k
}

func (v *view) versionChange(running []string, target string) VersionChange {
	s := v.spec
	return VersionChange{
		Running: running, Target: target, Auth: v.authOn, Table: s.VersionTable, Available: v.releasesFor(v.reachable()),
		MultiHop: s.MultiHop, Downgrade: s.Downgrade, AllowPreRelease: s.AllowPreRelease, AllowDataLoss: s.AllowDataLoss,
	}
}

// checkVersions returns the hops to a version, or blocks the plan.
func (v *view) checkVersions(b *planBuilder, running []string, target string) []Hop {
	change := v.versionChange(running, target)
	path, err := CheckVersions(change)
	if refusal, ok := errors.AsType[*VersionError](err); ok {
		b.Block(refusal.Code, v.state.furthestFrom(change), refusal.Reason, refusal.Remedy)
	} else if err != nil {
		b.Block(code.VersionRefused, "", err.Error(), "")
	}
	for _, text := range path.Warnings {
		b.Warn(code.VersionRisky, "", text, "")
	}
	return path.Hops
}

// furthestFrom returns the host of the member that a refused change of version is
// about: the newest if any is above the target, and otherwise the oldest. It returns
// "" if the target would be refused whatever the members ran.
func (s *State) furthestFrom(change VersionChange) string {
	change.Running = nil
	if _, err := CheckVersions(change); err != nil {
		return ""
	}
	answering := filter(s.Members, func(m *Member) bool { return m.Version != "" })
	if len(answering) == 0 {
		return ""
	}
	byVersion := func(a, b *Member) int { return versions.Compare(a.Version, b.Version) }
	newest := slices.MaxFunc(answering, byVersion)
	if versions.Compare(newest.Version, change.Target) > 0 {
		return newest.Host
	}
	return slices.MinFunc(answering, byVersion).Host
}

// planRolls plans the changes of version and of settings, and returns where
// each member ends. The caller's settings go in with the last hop, whose
// spelling they may need.
func (v *view) planRolls(b *planBuilder, t triage, repairs map[*Host]restart) []*projectedState {
	var projected []*projectedState
	var running []string
	for _, h := range t.members {
		k := v.project(h, slices.Contains(t.down, h))
		if r, repaired := repairs[h]; repaired {
			k = &projectedState{host: h, running: r.to, disk: r.to, env: r.env, image: r.image}
		}
		if k.running != "" {
			projected = append(projected, k)
			running = append(running, k.running)
		} else {
			v.refuseNotServing(b, h)
		}
	}
	for _, m := range v.state.Members {
		planned := slices.Contains(slices.Concat(t.members, t.joining), v.state.host(m.Host))
		if m.Version != "" && !planned {
			running = append(running, m.Version)
		}
	}
	var hops []Hop
	if v.spec.Version != "" && len(running) > 0 {
		hops = v.checkVersions(b, running, v.spec.Version)
	} else if versionList := slices.Compact(slices.SortedFunc(slices.Values(running), versions.Compare)); len(versionList) > 1 {
		b.Warn(code.VersionsDiffer, "", "the members run different versions: "+strings.Join(versionList, ", "), "set Version to bring them level")
	}
	v.planCancelling(b, running)

	for i, hop := range hops {
		v.planHop(b, projected, hop, i == 0, i == len(hops)-1)
	}
	var restarts []restart

	for _, k := range v.inRollOrder(projected) {
		v.warnOfUnusedSettings(b, k.host, k.running)
		r, needed := v.planRestart(b, k, k.running, true)
		if needed {
			restarts = append(restarts, r)
		}
	}
	if len(restarts) > 0 {
		v.refuseDownMembersWithoutHost(b, "a restart")
		b.addRoll(restarts, &plannedRoll{"", restarts})
	}
	v.checkV2Mix(b, projected, len(hops) > 0)
	for _, k := range projected {
		adviseOfKubeadmConfig(b, k.host, k.image, k.env)
	}
	return projected
}

// inRollOrder returns the members that may be changed, the leader last.
func (v *view) inRollOrder(projected []*projectedState) []*projectedState {
	projected = filter(projected, func(k *projectedState) bool { return v.spec.mayChange(k.host.Name) })
	leads := func(k *projectedState) bool { return k.host.Member.Leader }
	return append(filter(projected, func(k *projectedState) bool { return !leads(k) }), filter(projected, leads)...)
}

// planHop plans one roll to another version.
func (v *view) planHop(b *planBuilder, projected []*projectedState, hop Hop, firstHop, lastHop bool) {
	moving := filter(v.inRollOrder(projected), func(k *projectedState) bool { return hop.moves(k.running) })
	for _, k := range projected {
		switch {
		case slices.Contains(moving, k) || !hop.moves(k.running):
		case lastHop:
			b.Warn(code.OutsideLimit, k.host.Name, fmt.Sprintf("it is outside the limit, and stays on %s", k.running), "")
		default:
			b.Block(code.OutsideLimit, k.host.Name, "it is outside the limit, and every member must reach "+hop.To+" before any goes further", "widen the limit, or go one step at a time")
		}
	}
	if len(moving) == 0 {
		return
	}
	whole := !slices.ContainsFunc(projected, func(k *projectedState) bool { return hop.moves(k.running) && !slices.Contains(moving, k) })
	v.refuseDownMembersWithoutHost(b, "a change of version")
	for _, m := range v.state.Members {
		outOfReach := m.Host == "" || m.Learner && !v.spec.mayChange(m.Host)
		if outOfReach && m.Err == nil {
			b.Block(code.MemberWithoutHost, "", fmt.Sprintf("the member %s cannot be brought to %s with the others", m.describe(), hop.To), "list its host within the limit, or remove the member")
		}
	}
	if slices.Contains(v.state.Alarms, etcdapi.AlarmNoSpace) {
		b.Block(code.NoSpaceAlarm, "", "etcd has raised the alarm NOSPACE, and a change of version needs a healthy cluster", "compact and defragment, or raise the quota first")
	}
	if hop.NeedsNoV2Data {
		v.planV2Check(b, moving, firstHop)
	}
	v.planHopSnapshot(b, hop)
	if hop.Kind == DowngradeHop {
		v.planDowngrade(b, hop)
	}

	var restarts []restart

	for _, k := range moving {
		r, _ := v.planRestart(b, k, hop.To, lastHop && !v.defersSettings(hop, projected))
		restarts = append(restarts, r)
	}
	b.addRoll(restarts, &plannedRoll{hop.To, restarts})
	if hop.Kind == PatchHop || !whole {
		return
	}
	b.then(func(ctx context.Context, x *executor) error {
		return x.run.Check("", "wait for the cluster version "+versions.Minor(hop.To), func() error { return x.awaitClusterVersion(ctx) })
	})
}

// A restart is one member's part in a roll.
type restart struct {
	// unit names the cluster, and step describes the restart.
	unit string
	step keelson.Step
	host *Host
	// from is the version that runs before, and to the one that must run after.
	from, to string
	// swap says that the staged release takes the place of the one on disk.
	swap bool
	// shares reports that it runs the binary that the host's other restarts run.
	shares bool
	// env is what the environment file must set.
	env map[string]string
	// image, if not empty, is the one that a static pod must run.
	image string
}

// file returns the file with which the member is to start.
func (r restart) file(h *Host) config.SettingsFile {
	return h.observed.File.With(r.env).WithImage(r.image)
}

func (r restart) action() string {
	switch order := versions.Compare(r.to, r.from); {
	case order > 0:
		return fmt.Sprintf("upgrade etcd from %s to %s", r.from, r.to)
	case order < 0:
		return fmt.Sprintf("downgrade etcd from %s to %s", r.from, r.to)
	}
	return "restart etcd"
}

func stepsOf(restarts []restart) []keelson.Step {
	steps := make([]keelson.Step, len(restarts))
	for i, r := range restarts {
		steps[i] = r.step
	}
	return steps
}

// addRoll adds the restarts of members. joinable is nil if they replace no binary.
func (b *planBuilder) addRoll(restarts []restart, joinable *plannedRoll) {
	b.add(func(ctx context.Context, x *executor) error { return x.roll(ctx, restarts) }, stepsOf(restarts)...)
	b.ops[len(b.ops)-1].roll = joinable
}

// planRestart plans what takes one member to a version and, if configure is set,
// to the caller's settings. It reports false if the member needs no restart.
func (v *view) planRestart(b *planBuilder, k *projectedState, version string, configure bool) (restart, bool) {
	h := k.host
	before := config.Overlay(k.env, h.observed.Pinned)
	after, translations, _ := config.Translate(before, version)
	translated := after
	if configure {
		after, translations = v.configure(h, before, version)
	} else {
		after, _ = config.Merge(before, nil, version, h.Arch)
	}
	// Within a minor, a spelling that etcd has put up with is no reason to touch it.
	// Whoever left another minor's binary there may have left its settings too.
	replacesOtherMinor := version == v.spec.Version && versions.Minor(k.disk) != versions.Minor(version)
	if versions.Minor(version) == versions.Minor(k.running) && !replacesOtherMinor && len(config.Differences(translated, after)) == 0 {
		after = before
	}
	env := maps.Clone(k.env)
	for _, name := range config.Differences(before, after) {
		_, pinned := h.observed.Pinned[name]
		switch {
		case pinned:
			b.Block(code.SettingPinned, h.Name, fmt.Sprintf("%s has to change, but is given by the unit and not by %s", name, h.EnvFile), "move it into that file")
		case name == config.EnvWALDir:
			b.Block(code.SettingFixed, h.Name, name+" cannot change under a member that has data", "give it to new hosts only")
		case after[name] == "":
			delete(env, name)
		default:
			env[name] = after[name]
		}
	}

	r := restart{unit: b.unit, host: h, from: k.running, to: version, swap: k.disk != version, env: env, image: k.image}
	if r.swap || v.spec.Image != "" && version == v.spec.Version {
		r.image = v.imageFor(h, version)
	}
	r.step = keelson.Step{ID: "restart", Host: h.Name, Action: r.action(), Details: append(config.Describe(before, after, translations), k.drift...)}
	step := &r.step
	switch {
	case version != k.running && version == v.spec.Version:
		step.Reason = "the target is " + version
	case version != k.running:
		step.Reason = "it is on the way to " + v.spec.Version
	case !maps.Equal(env, k.env):
		step.Reason = "its settings change"
	case k.stale != "":
		step.Reason = k.stale
	case r.image != k.image && !r.swap:
		step.Reason = "its image changes"
	case r.swap && v.spec.Version == version:
		step.Reason = fmt.Sprintf("the binary on disk is %s, not %s", cmp.Or(k.disk, "broken"), version)
	}
	if r.swap && version == k.running && v.spec.Version != version {
		text := fmt.Sprintf("etcd %s runs, but the binary on disk is %s and would take over at the next restart", version, cmp.Or(k.disk, "broken"))
		b.Warn(code.BinaryDiffers, h.Name, text, "set Version to the one that it should run")
		if step.Reason != "" {
			b.Block(code.BinaryDiffers, h.Name, "it needs a restart ("+step.Reason+"), which would also change its version", "set Version to the one that it should run")
		}
		return r, false
	}
	if step.Reason == "" {
		return r, false
	}
	refuseUnsafeRestart(b, h)
	v.refuseUnstartable(b, h, after)
	if version != k.running {
		refuseCommandLine(b, h, version)
		refuseSilentHTTPPort(b, h)
	}
	if r.swap || r.image != k.image || h.observed.Pod.Pending() && version == h.DiskVersion {
		v.stage(b, h, version)
	}
	if r.image != k.image {
		step.Details = append(step.Details, "run the image "+r.image)
	}
	if h.inPod() {
		refuseFatalManifest(b, h, r.file(h), version)
	}
	if h.observed.Pod.StackedAPIServer {
		v.judgeAPIServers(b, h)
		step.Details = append(step.Details, "the host's API server stops with it, and is waited for")
	}
	b.needs(v.restartNeeds(h)...)
	if !maps.Equal(env, h.observed.File.Values()) || h.Unfinished == journal.Install {
		b.needs(h.envNeeds()...)
	}
	if h.Unfinished == journal.Install {
		env[config.EnvClusterState] = "existing" // the restart's record takes the place of the install's
	}
	voters := len(filter(v.state.Members, func(m *Member) bool { return !m.Learner || m.Err == nil && m.Host != "" }))
	step.Pause = voters-1 < quorum(voters)
	if voters > 1 && h.Member.Leader {
		step.Details = append(step.Details, "it leads now; the leader goes last, and hands over first")
	}
	*k = projectedState{host: h, running: version, disk: version, env: env, image: r.image}
	return r, true
}

// planHopSnapshot plans the snapshot before a hop. It also waits for the hop before
// to have ended, which an interrupted run may not have seen.
func (v *view) planHopSnapshot(b *planBuilder, hop Hop) {
	if v.spec.BackupDir == "" {
		b.Block(code.NoBackupDir, "", "a change of version takes a snapshot first, and there is no PKI directory to keep it in", "set BackupDir")
	}
	name := fmt.Sprintf("%s-%s-%s-before-%s.db", v.spec.snapshotStem(), v.now.UTC().Format("20060102-150405.000"), hop.From, hop.To)
	file := filepath.Join(v.spec.BackupDir, name)
	b.needs(v.snapshotNeed(file))
	b.add(func(ctx context.Context, x *executor) error {
		if err := x.awaitClusterVersion(ctx); err != nil {
			return err
		}
		_, err := x.saveSnapshot(ctx, file)
		if err == nil {
			x.run.Note(code.Note(code.SnapshotSaved, "", fmt.Sprintf("the snapshot from before %s is %s", hop.To, file), ""))
		}
		return err
	}, keelson.Step{ID: "snapshot", Action: "take and verify a snapshot", Reason: "it is the way back from " + hop.To, Details: []string{file}})
}

// downgrading reports whether a downgrade to a minor has members left to move.
func downgrading(to string, running []string) bool {
	return to != "" && slices.ContainsFunc(running, func(v string) bool { return versions.Compare(versions.Minor(v), to) > 0 })
}

// planDowngrade plans to have etcd lower its cluster version and its data, which
// must come before any older binary starts.
func (v *view) planDowngrade(b *planBuilder, hop Hop) {
	to := versions.Minor(hop.To)
	step := keelson.Step{ID: "enable-downgrade", Action: "enable the downgrade to " + to, Reason: "every member's data must first be in a form that " + to + " can read"}
	b.change(step, func(ctx context.Context, x *executor) error { return x.enableDowngrade(ctx, to) })
}

// planCancelling deals with a downgrade that is under way and no longer wanted.
func (v *view) planCancelling(b *planBuilder, running []string) {
	to := v.state.DowngradingTo
	switch {
	case !downgrading(to, running):
	case v.spec.Version == "":
		b.Warn(code.DowngradeUnderWay, "", "a downgrade to "+to+" is under way", "set Version to a release of "+to+" to finish it, or to the newer one to cancel it")
	case versions.Compare(versions.Minor(v.spec.Version), to) > 0:
		step := keelson.Step{ID: "cancel-downgrade", Action: "cancel the downgrade to " + to, Reason: "the target is " + v.spec.Version}
		b.change(step, func(ctx context.Context, x *executor) error { return x.cancelDowngrade(ctx) })
	}
}
