package etcd

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/code"
)

// refuseUnitless blocks on the neighbours that share a file and have no unit by
// which to restart them.
func (v *view) refuseUnitless(b *planBuilder, pick func(*Host) []driver.Neighbour, shared string) {
	for _, h := range v.reachable() {
		for _, n := range pick(h) {
			if n.Unit == "" {
				b.Block(code.NeighbourNotCarried, h.Name, fmt.Sprintf("%s shares %s, and has no unit by which to restart it", n, shared),
					"run it under a unit, stop it, or give it files of its own")
			}
		}
	}
}

// carry takes over the notes, checks and releases of a neighbour's plan. The
// caller places its ops.
func (v *view) carry(b *planBuilder, other *view, its *planBuilder, shared string) {
	b.carried = append(b.carried, its.unit)
	text := fmt.Sprintf("%s on %s shares %s", other.unitLabel(), strings.Join(hostNames(other.reachable()), ", "), shared)
	blockers := other.labelNotes(its.Blockers, b.Blockers)
	if len(blockers) > 0 {
		b.Block(code.NeighbourNotCarried, "", text+", and cannot be carried along",
			"repair it first, with Unit set to that unit; if it is no longer wanted, delete or mask it")
	} else {
		b.Warn(code.NeighbourCarried, "", text+", so it is carried along and its members are restarted too", "")
	}
	b.Blockers = append(b.Blockers, blockers...)
	b.Warnings = append(b.Warnings, other.labelNotes(its.Warnings, b.Warnings)...)
	b.stagings = append(b.stagings, its.stagings...)
	b.checks = append(b.checks, other.labelOps(its.checks)...)
	b.needs(its.needed...)
}

// labelNotes returns, with the unit's name, the notes that are not known already.
func (v *view) labelNotes(notes, known []keelson.Note) []keelson.Note {
	notes = filter(notes, func(n keelson.Note) bool { return !slices.Contains(known, n) })
	for i := range notes {
		notes[i].Text = v.unitLabel() + ": " + notes[i].Text
	}
	return notes
}

func (v *view) labelAction(action string) string { return action + " (" + v.unitLabel() + ")" }

// labelOps returns ops whose steps name the cluster's unit.
func (v *view) labelOps(ops []op) []op {
	ops = slices.Clone(ops)
	for i, o := range ops {
		ops[i].steps = slices.Clone(o.steps)
		for j, s := range o.steps {
			ops[i].steps[j].Action = v.labelAction(s.Action)
		}
	}
	return ops
}

func (v *view) labelError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", v.unitLabel(), err)
}

// spareNeighbours makes sure that a plan which installs etcd or moves data leaves
// alone the neighbours that it does not carry. A shared binary of the right
// version stays in place, as one that is replaced would call for a restart.
func (v *view) spareNeighbours(b *planBuilder, binaries map[string]sharedBinary) {
	for _, h := range v.reachable() {
		refuseSharedState(b, h)
	}
	for _, sh := range b.stagings {
		h := sh.host
		sharers := h.binarySharers()
		if len(sharers) == 0 || sh.unit != b.unit {
			continue
		}
		if b.carries(sharers) {
			if !h.Installed() {
				b.keptBinaries = append(b.keptBinaries, staging{h, b.unit, v.spec.Version})
			}
			continue
		}
		onDisk, err := binaries[h.Name].version, binaries[h.Name].err
		if err == nil && onDisk == sh.version {
			b.keptBinaries = append(b.keptBinaries, sh)
			continue
		}
		has := "etcd " + onDisk
		if err != nil {
			has = fmt.Sprintf("of unknown version (%v)", err)
		}
		for _, n := range sharers {
			b.Block(code.NeighbourNotCarried, h.Name, fmt.Sprintf("%s shares %s, which is %s and would be replaced by %s", n, h.Program, has, sh.version),
				"use the version that it has and change both afterwards, or first point its unit at a binary of its own")
		}
	}
}

// carries reports whether the job carries all these neighbours along.
func (b *planBuilder) carries(neighbours []driver.Neighbour) bool {
	return !slices.ContainsFunc(neighbours, func(n driver.Neighbour) bool { return !slices.Contains(b.carried, n.Unit) })
}

// refuseSharedState blocks on a host where a job would take a neighbour's data or
// environment file for its own member's.
func refuseSharedState(b *planBuilder, h *Host) {
	for _, n := range h.neighbours {
		theirs := []string{n.EnvFile, path.Clean(n.Settings[config.EnvDataDir]), path.Clean(n.Settings[config.EnvWALDir])}
		for _, own := range []string{h.EnvFile, h.DataDir, h.observed.WALDir} {
			// Two running members may well read one file of common settings.
			common := own == h.EnvFile && h.running()
			if own != "" && !common && slices.Contains(theirs, own) {
				b.Block(code.NeighbourClash, h.Name, fmt.Sprintf("%s belongs to %s", own, n), "name that unit if it is the one meant, or choose other paths")
			}
		}
	}
}

// warnOfNeighbours names the other clusters, whose members do not follow when
// a host joins or leaves this one.
func (v *view) warnOfNeighbours(b *planBuilder, host *Host, leaves bool) {
	for _, h := range v.reachable() {
		for _, n := range h.neighbours {
			there := slices.ContainsFunc(host.neighbours, func(o driver.Neighbour) bool { return o.Unit == n.Unit })
			switch {
			case n.Unit == "" || there != leaves:
			case leaves:
				b.Warn(code.NeighbourFound, host.Name, "the member of "+n.String()+" stays on this host, and belongs to another cluster",
					"leave it as it is, unless the machine itself is to be retired")
			default:
				b.Warn(code.NeighbourFound, host.Name, "other hosts also run "+n.String()+", which gets no member here", "if it needs one, run the same job again, naming that unit")
			}
		}
	}
}

// Clusters that share a binary change version together. Each is planned by itself,
// with all its gates, checks and snapshots. Then their rolls to each version are
// joined into one, which goes host by host.

// A plannedRoll is the restarts of an op that may replace binaries.
type plannedRoll struct {
	// version is that of its hop, or empty for the restarts after the last hop.
	version  string
	restarts []restart
}

// replacesSharedBinary reports whether a member's binary is replaced that a neighbour runs too.
func (b *planBuilder) replacesSharedBinary() bool {
	return slices.ContainsFunc(b.stagings, func(s staging) bool { return s.host.Installed() && len(s.host.binarySharers()) > 0 })
}

// carryThroughUpgrade makes a change of version include the clusters that share the binary.
func (v *view) carryThroughUpgrade(b *planBuilder, others []*view) {
	const shared = "etcd's binary"
	if v.spec.Version != "" && b.replacesSharedBinary() {
		v.refuseUnitless(b, (*Host).binarySharers, shared)
	}
	lanes := []*lane{{v, b.ops}}
	for _, other := range others {
		its := other.newPlanBuilder(b.Job)
		other.planChanges(its)
		v.carry(b, other, its, shared)
		lanes = append(lanes, &lane{other, other.labelOps(its.ops)})
	}
	if len(lanes) > 1 && !b.Blocked() {
		interleave(b, lanes)
	}
}

// lagsItsBinary reports what an interrupted change of version leaves of a cluster
// whose neighbour has come through.
func (v *view) lagsItsBinary() bool {
	return slices.ContainsFunc(v.reachable(), func(h *Host) bool {
		untidy := h.leftovers && h.Unfinished == "" && h.running() && h.askErr == nil
		return h.Unfinished == journal.Restart || h.Unfinished == journal.Repair || h.halfRestarted() || untidy
	})
}

// A lane is one cluster's part in a joint plan, with the ops that have yet to be placed.
type lane struct {
	*view
	ops []op
}

// place moves the lane's first n ops to a plan.
func (l *lane) place(b *planBuilder, n int) {
	b.ops = append(b.ops, l.ops[:n]...)
	l.ops = l.ops[n:]
}

// interleave rewrites a plan's ops as those of all the lanes, its own first.
func interleave(b *planBuilder, lanes []*lane) {
	b.ops = nil
	binaries := projectedBinaries{onDisk: map[string]string{}, running: map[*Host]string{}}
	binaries.placeRepairs(b, lanes)
	for _, version := range rollVersions(lanes) {
		var restarts []restart
		for _, l := range lanes {
			at := slices.IndexFunc(l.ops, func(o op) bool { return o.roll != nil && o.roll.version == version })
			if at < 0 {
				continue
			}
			l.place(b, at)
			for i, r := range l.ops[0].roll.restarts {
				r.step = l.ops[0].steps[i]
				restarts = append(restarts, r)
			}
			l.ops = l.ops[1:]
		}
		hosts := byHost(restarts)
		for _, onHost := range hosts {
			binaries.advance(b, lanes, onHost)
		}
		if len(hosts) > 0 {
			b.addRoll(slices.Concat(hosts...), nil)
		}
	}
	for _, l := range lanes {
		l.place(b, len(l.ops))
	}
}

// rollVersions returns the versions of the lanes' rolls, in the order of the way
// to the target. The empty one is last.
func rollVersions(lanes []*lane) []string {
	var versionList []string
	for _, l := range lanes {
		for _, o := range l.ops {
			if o.roll != nil && o.roll.version != "" {
				versionList = append(versionList, o.roll.version)
			}
		}
	}
	slices.SortFunc(versionList, versions.Compare)
	versionList = slices.Compact(versionList)
	if firstOf(versionList) == lanes[0].spec.Version {
		slices.Reverse(versionList)
	}
	return append(versionList, "")
}

// byHost groups restarts by host, in the order in which the hosts first appear.
func byHost(restarts []restart) [][]restart {
	var hosts [][]restart
	for _, r := range restarts {
		i := slices.IndexFunc(hosts, func(on []restart) bool { return on[0].host.Name == r.host.Name })
		if i < 0 {
			hosts = append(hosts, []restart{r})
		} else {
			hosts[i] = append(hosts[i], r)
		}
	}
	return hosts
}

// projectedBinaries holds the versions that the rolls planned so far leave in a
// shared binary, by host name, and in each member's process.
type projectedBinaries struct {
	onDisk  map[string]string
	running map[*Host]string
}

// placeRepairs puts the first lane's repair of wrong binaries before all else, so
// that the other lanes find the right binary in place.
func (p projectedBinaries) placeRepairs(b *planBuilder, lanes []*lane) {
	lead := lanes[0]
	repaired := filter(lead.state.Hosts, lead.repairsBinary)
	if len(repaired) == 0 {
		return
	}
	firstRoll := slices.IndexFunc(lead.ops, func(o op) bool { return o.roll != nil })
	if firstRoll < 0 {
		firstRoll = len(lead.ops)
	}
	lead.place(b, firstRoll)
	for _, h := range repaired {
		p.onDisk[h.Name] = lead.spec.Version
		for _, l := range lanes[1:] {
			if other := l.state.host(h.Name); slices.Contains(sharingOn(lanes, h.Name), other) {
				b.keptBinaries = append(b.keptBinaries, staging{other, l.spec.unitName(), lead.spec.Version})
			}
		}
	}
}

// advance settles which of a host's restarts replaces the shared binary, and blocks
// if that would leave a member with another version than the one on disk.
func (p projectedBinaries) advance(b *planBuilder, lanes []*lane, turns []restart) {
	name := turns[0].host.Name
	sharing := sharingOn(lanes, name)
	replaced := false
	for i := range turns {
		t := &turns[i]
		p.running[t.host] = t.to
		t.shares = slices.Contains(sharing, t.host)
		switch {
		case !t.shares || !t.swap:
		case p.onDisk[name] != t.to:
			p.onDisk[name] = t.to
			replaced = true
		default:
			t.swap = false
			// A release on the way may still be needed for its etcdutl.
			if t.to == lanes[0].spec.Version {
				b.stagings = filter(b.stagings, func(sh staging) bool { return sh != staging{t.host, t.unit, t.to} })
			}
		}
	}
	if !replaced {
		return
	}
	for _, l := range lanes {
		h := l.state.host(name)
		if !slices.Contains(sharing, h) {
			continue
		}
		version := cmp.Or(p.running[h], h.RunningVersion, p.onDisk[name])
		if version != p.onDisk[name] {
			b.Block(code.NeighbourNotCarried, name, fmt.Sprintf("%s would run %s while the binary that it shares becomes %s", l.unitLabel(), version, p.onDisk[name]),
				"first bring both clusters to one version: the later of those that they run")
		}
	}
}

// sharingOn returns the lanes' members on a host that run the first lane's binary.
func sharingOn(lanes []*lane, name string) []*Host {
	own := lanes[0].state.host(name)
	sharing := []*Host{own}
	for _, l := range lanes[1:] {
		h := l.state.host(name)
		shares := slices.ContainsFunc(own.binarySharers(), func(n driver.Neighbour) bool { return n.Unit == l.spec.unitName() })
		if h != nil && shares {
			sharing = append(sharing, h)
		}
	}
	return sharing
}
