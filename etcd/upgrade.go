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
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
)

// A course is where a member will stand after the steps planned so far.
type course struct {
	host          *Host
	running, disk string
	env           map[string]string // what its environment file sets
	// stale says why its process is behind its files, and drift in which settings.
	stale string
	drift []string
}

// newCourse returns where a member stands once it has been mended, if it is down.
func (c *cluster) newCourse(h *Host, down bool) *course {
	k := &course{host: h, running: cmp.Or(h.RunningVersion, h.DiskVersion), disk: h.DiskVersion, env: h.file.values()}
	switch {
	// With a program that is gone or broken, starting fails and it goes back too.
	case down && h.Unfinished == jobRestart && (c.wantsBack(h) || h.DiskVersion == ""):
		k.running, k.disk, k.env = h.record.From, h.record.From, cmp.Or(h.previousFile, h.file).values()
	case down:
		k.running = h.DiskVersion
	case len(h.drift()) > 0:
		k.stale, k.drift = "it runs with older settings than "+h.EnvFile+" holds", describeChanges(h.runningEnv(), k.env, nil)
	case h.process != nil && h.process.ExeReplaced && k.disk == k.running:
		k.stale = "its program was replaced while it ran"
	}
	return k
}

func (c *cluster) runningVersions() []string {
	var versions []string
	for _, m := range c.state.Members {
		if m.Version != "" {
			versions = append(versions, m.Version)
		}
	}
	return versions
}

func (c *cluster) versionChange(running []string, target string, auth bool) VersionChange {
	var archs []string
	for _, h := range c.reachable() {
		archs = append(archs, h.Arch)
	}
	s := c.spec
	return VersionChange{
		Running: running, Target: target, Auth: auth, Table: s.VersionTable, Available: s.Artifacts.versions(archs...),
		MultiHop: s.MultiHop, Downgrade: s.Downgrade, AllowPreRelease: s.AllowPreRelease, AllowDataLoss: s.AllowDataLoss,
	}
}

// checkVersions returns the hops to a version, or blocks the agenda.
func (c *cluster) checkVersions(a *agenda, running []string, target string, auth bool) []Hop {
	change := c.versionChange(running, target, auth)
	path, err := CheckVersions(change)
	if refusal, ok := errors.AsType[*VersionError](err); ok {
		a.Block(code.VersionRefused, c.state.furthestFrom(change), refusal.Reason, refusal.Remedy)
	} else if err != nil {
		a.block("", err.Error(), "")
	}
	for _, text := range path.Warnings {
		a.warn("", text, "")
	}
	return path.Hops
}

// decideRolls plans the changes of version and of settings, and returns where
// each member ends. The caller's settings go in with the last hop, whose
// spelling they may need.
func (c *cluster) decideRolls(a *agenda, t triage, auth bool) []*course {
	var courses []*course
	var running []string
	for _, h := range t.members {
		k := c.newCourse(h, slices.Contains(t.down, h))
		if r, repaired := t.repairs[h]; repaired {
			k = &course{host: h, running: r.to, disk: r.to, env: r.env}
		}
		if k.running != "" {
			courses, running = append(courses, k), append(running, k.running)
		} else {
			c.refuseAiling(a, h)
		}
	}
	for _, m := range c.state.Members {
		if m.Version != "" && !slices.Contains(t.members, c.state.host(m.Host)) && !slices.Contains(t.joining, c.state.host(m.Host)) {
			running = append(running, m.Version)
		}
	}
	var hops []Hop
	if c.spec.Version != "" && len(running) > 0 {
		hops = c.checkVersions(a, running, c.spec.Version, auth)
	} else if versions := slices.Compact(slices.SortedFunc(slices.Values(running), compareVersions)); len(versions) > 1 {
		a.warn("", "the members run different versions: "+strings.Join(versions, ", "), "give a version to bring them level")
	}
	c.decideCancelling(a, running)

	for i, hop := range hops {
		c.decideHop(a, courses, hop, i == 0, i == len(hops)-1)
	}
	var restarts []restart
	var steps []keelson.Step
	for _, k := range c.inRollOrder(courses) {
		c.remarkOnSettings(a, k.host, k.running)
		if r, step, ok := c.decideRestart(a, k, k.running, true); ok {
			restarts, steps = append(restarts, r), append(steps, step)
		}
	}
	if len(restarts) > 0 {
		c.refuseDegraded(a, "a restart")
		c.addRoll(a, "", restarts, steps)
	}
	c.checkV2Mix(a, courses, len(hops) > 0)
	return courses
}

// inRollOrder returns the members that may be changed, the leader last.
func (c *cluster) inRollOrder(courses []*course) []*course {
	courses = filter(courses, func(k *course) bool { return c.spec.mayChange(k.host.Name) })
	leads := func(k *course) bool { return k.host.Member.Leader }
	return append(filter(courses, func(k *course) bool { return !leads(k) }), filter(courses, leads)...)
}

// decideHop plans one roll to another version.
func (c *cluster) decideHop(a *agenda, courses []*course, hop Hop, firstHop, lastHop bool) {
	moving := filter(c.inRollOrder(courses), func(k *course) bool { return hop.moves(k.running) })
	for _, k := range courses {
		switch {
		case slices.Contains(moving, k) || !hop.moves(k.running):
		case lastHop:
			a.warn(k.host.Name, fmt.Sprintf("it is outside the limit, and stays on %s", k.running), "")
		default:
			a.block(k.host.Name, "it is outside the limit, and every member must reach "+hop.To+" before any goes further", "widen the limit, or go one step at a time")
		}
	}
	if len(moving) == 0 {
		return
	}
	whole := !slices.ContainsFunc(courses, func(k *course) bool { return hop.moves(k.running) && !slices.Contains(moving, k) })
	c.refuseDegraded(a, "a change of version")
	for _, m := range c.state.Members {
		if h := c.state.host(m.Host); (h == nil || m.Learner && !c.spec.mayChange(m.Host)) && m.Err == nil {
			a.block("", fmt.Sprintf("the member %s cannot be brought to %s with the others", m.describe(), hop.To), "list its host within the limit, or remove the member")
		}
	}
	if slices.Contains(c.state.Alarms, alarmNoSpace) {
		a.block("", "etcd has raised the alarm NOSPACE, and a change of version needs a healthy cluster", "compact and defragment, or raise the quota first")
	}
	if hop.NeedsNoV2Data {
		c.decideV2Check(a, moving, firstHop)
	}
	c.decideSnapshot(a, hop)
	if hop.Kind == DowngradeHop {
		c.decideDowngrade(a, hop)
	}

	var restarts []restart
	var steps []keelson.Step
	for _, k := range moving {
		r, step, _ := c.decideRestart(a, k, hop.To, lastHop && !c.defersSettings(hop, courses))
		restarts, steps = append(restarts, r), append(steps, step)
	}
	c.addRoll(a, hop.To, restarts, steps)
	if hop.Kind == PatchHop || !whole {
		return
	}
	a.add(func(ctx context.Context, run *job.Run) error {
		return run.Check("", "wait for the cluster version "+minorOf(hop.To), func() error { return c.awaitClusterVersion(ctx) })
	})
}

// decideRestart plans what takes one member to a version and, if configure is set,
// to the caller's settings. It reports false if the member needs no restart.
func (c *cluster) decideRestart(a *agenda, k *course, version string, configure bool) (restart, keelson.Step, bool) {
	h := k.host
	before := overlay(k.env, h.pinned)
	after, translations, _ := translateSettings(before, version)
	translated := after
	if configure {
		after, translations = c.configure(h, before, version)
	} else if needsUnsupportedArch(version, h.Arch) {
		after[envUnsupportedArch] = h.Arch
	}
	// Within a minor, a spelling that etcd has put up with is no reason to touch it.
	// Whoever left another minor's binary there may have left its settings too.
	replacesOtherMinor := version == c.spec.Version && minorOf(k.disk) != minorOf(version)
	if minorOf(version) == minorOf(k.running) && !replacesOtherMinor && len(differences(translated, after)) == 0 {
		after = before
	}
	env := maps.Clone(k.env)
	for _, name := range differences(before, after) {
		_, pinned := h.pinned[name]
		switch {
		case pinned:
			a.block(h.Name, fmt.Sprintf("%s has to change, but is given by the unit and not by %s", name, h.EnvFile), "move it into that file")
		case name == envWALDir:
			a.block(h.Name, name+" cannot change under a member that has data", "give it to new hosts only")
		case after[name] == "":
			delete(env, name)
		default:
			env[name] = after[name]
		}
	}

	r := restart{host: h, from: k.running, to: version, swap: k.disk != version, env: env}
	step := keelson.Step{Host: h.Name, Action: r.action(), Details: append(describeChanges(before, after, translations), k.drift...)}
	switch {
	case version != k.running && version == c.spec.Version:
		step.Reason = "the target is " + version
	case version != k.running:
		step.Reason = "it is on the way to " + c.spec.Version
	case !maps.Equal(env, k.env):
		step.Reason = "its settings change"
	case k.stale != "":
		step.Reason = k.stale
	case r.swap && c.spec.Version == version:
		step.Reason = fmt.Sprintf("the program on disk is %s, not %s", cmp.Or(k.disk, "broken"), version)
	}
	if r.swap && version == k.running && c.spec.Version != version {
		text := fmt.Sprintf("etcd %s runs, but the program on disk is %s and would take over at the next restart", version, cmp.Or(k.disk, "broken"))
		if a.warn(h.Name, text, "give the version that it should run"); step.Reason != "" {
			a.block(h.Name, "it needs a restart ("+step.Reason+"), which would also change its version", "give the version that it should run")
		}
		return r, step, false
	}
	if step.Reason == "" {
		return r, step, false
	}
	if why := h.unsafeToRestart(); why != "" {
		a.block(h.Name, why, "correct its settings")
	}
	c.refuseUnstartable(a, h, after)
	if version != k.running {
		refuseCommandLine(a, h, version)
		refuseSilentHTTPPort(a, h)
	}
	if r.swap {
		a.need(h, version)
	}
	a.needs(c.restartNeeds(h)...)
	if !maps.Equal(env, h.file.values()) || h.Unfinished == jobInstall {
		a.needs(h.envNeeds()...)
	}
	if h.Unfinished == jobInstall {
		env[envClusterState] = "existing" // the restart's record takes the place of the install's
	}
	voters := len(filter(c.state.Members, func(m *Member) bool { return !m.Learner || m.Err == nil && m.Host != "" }))
	step.Pause = voters-1 < quorum(voters)
	if voters > 1 && h.Member.Leader {
		step.Details = append(step.Details, "it leads now; the leader goes last, and hands over first")
	}
	*k = course{host: h, running: version, disk: version, env: env}
	return r, step, true
}

// decideSnapshot plans the snapshot before a hop. It also waits for the hop before
// to have run its course, which a cut run may not have seen.
func (c *cluster) decideSnapshot(a *agenda, hop Hop) {
	if c.spec.BackupDir == "" {
		a.Block(code.NoBackupDir, "", "a change of version takes a snapshot first, and there is no PKI directory to keep it in", "set Spec.BackupDir")
	}
	name := fmt.Sprintf("%s-%s-%s-before-%s.db", c.spec.snapshotStem(), time.Now().UTC().Format("20060102-150405.000"), hop.From, hop.To)
	file := filepath.Join(c.spec.BackupDir, name)
	a.needs(c.snapshotNeed(file))
	a.add(func(ctx context.Context, run *job.Run) error {
		if err := c.awaitClusterVersion(ctx); err != nil {
			return err
		}
		if _, err := c.saveSnapshot(ctx, run, file); err != nil {
			return err
		}
		run.Note(keelson.Note{Text: fmt.Sprintf("the snapshot from before %s is %s", hop.To, file)})
		return nil
	}, keelson.Step{Action: "take and verify a snapshot", Reason: "it is the way back from " + hop.To, Details: []string{file}})
}

// awaitClusterVersion waits until all members are healthy and speak the minor
// version of the lowest, and no finished downgrade still counts as under way. etcd
// sees to both by itself, within seconds.
func (c *cluster) awaitClusterVersion(ctx context.Context) error {
	return c.await(ctx, func(ctx context.Context) error {
		if err := c.state.allHealthy(); err != nil {
			return err
		}
		running := c.runningVersions()
		want := minorOf(slices.MinFunc(running, compareVersions))
		if to := c.state.DowngradingTo; to != "" {
			if want = to; !downgrading(to, running) {
				return errors.New("etcd has not yet closed the downgrade to " + to)
			}
		}
		for _, m := range c.state.voters() {
			got, err := c.api.clusterVersion(ctx, m.at)
			if err != nil {
				return err
			}
			if minorOf(got) != want {
				return fmt.Errorf("%s gives the cluster version as %s, not %s", m.label(), got, want)
			}
			// A member's data follows the cluster version a moment later.
			if m.StorageVersion != "" && m.StorageVersion != want {
				return fmt.Errorf("the data of %s has version %s, not %s", m.label(), m.StorageVersion, want)
			}
		}
		return nil
	})
}
