package etcd

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
)

// Clusters that share a binary change version together. Each is planned by itself,
// with all its gates, checks and snapshots. Then their rolls to each version are
// joined into one, which goes host by host.

const sharedBinary = "etcd's binary"

// A plannedRoll is a roll's place in an agenda.
type plannedRoll struct {
	// version is that of its hop, or empty for the restarts after the last hop.
	version  string
	restarts []restart
	// work is its index in the agenda's work. Its steps begin at firstStep, one for each restart.
	work, firstStep int
}

// addRoll adds a roll that may replace binaries.
func (c *cluster) addRoll(a *agenda, version string, restarts []restart, steps []keelson.Step) {
	a.rolls = append(a.rolls, plannedRoll{version: version, restarts: restarts, work: len(a.work), firstStep: len(a.Steps)})
	a.add(func(ctx context.Context, run *job.Run) error { return c.roll(ctx, run, restarts) }, steps...)
}

// carryThroughUpgrade makes a change of version include the clusters that share the binary.
func (c *cluster) carryThroughUpgrade(ctx context.Context, a *agenda) error {
	if c.spec.Version == "" {
		return nil
	}
	swaps := slices.ContainsFunc(a.shipments, func(sh shipment) bool { return sh.host.Installed() && len(sh.host.binarySharers()) > 0 })
	if swaps {
		c.refuseUnitless(a, (*Host).binarySharers, sharedBinary)
	}
	others, err := c.openNeighbours(ctx, (*Host).binarySharers)
	if err != nil {
		return err
	}
	defer closeAll(others)
	lanes := []*lane{{cluster: c, work: a.work, steps: a.Steps, rolls: a.rolls}}
	for _, other := range others {
		if !swaps && !other.lagsItsBinary() {
			continue
		}
		its := newAgenda(a.Job)
		other.planChanges(ctx, its)
		c.carry(a, other, its, sharedBinary)
		lanes = append(lanes, &lane{cluster: other, work: other.labelWork(its.work...), steps: other.labelSteps(its.Steps), rolls: its.rolls})
	}
	if len(lanes) > 1 && !a.Blocked() {
		interleave(a, lanes)
	}
	return nil
}

// lagsItsBinary reports what an interrupted change of version leaves of a cluster
// whose neighbour has come through.
func (c *cluster) lagsItsBinary() bool {
	return slices.ContainsFunc(c.reachable(), func(h *Host) bool {
		untidy := h.leftovers && h.Unfinished == "" && h.running() && h.askErr == nil
		return h.Unfinished == jobRestart || h.Unfinished == jobRepair || h.halfRestarted() || untidy
	})
}

// A lane is one cluster's part in a joint agenda.
type lane struct {
	*cluster
	work  []work
	steps []keelson.Step
	rolls []plannedRoll
	// nextWork and nextStep index the first of each that has yet to be placed.
	nextWork, nextStep int
}

// placeUpTo adds the lane's work and steps, up to those indexes, to an agenda.
func (l *lane) placeUpTo(a *agenda, workEnd, stepEnd int) {
	a.work = append(a.work, l.work[l.nextWork:workEnd]...)
	a.Steps = append(a.Steps, l.steps[l.nextStep:stepEnd]...)
	l.nextWork = workEnd
	l.nextStep = stepEnd
}

// interleave rewrites an agenda's work as that of all the lanes, its own first.
func interleave(a *agenda, lanes []*lane) {
	a.work = nil
	a.Steps = nil
	binaries := projectedBinaries{onDisk: map[string]string{}, running: map[*Host]string{}}
	binaries.placeRepairs(a, lanes)
	for _, version := range rollVersions(lanes) {
		var turns []turn
		for _, l := range lanes {
			at := slices.IndexFunc(l.rolls, func(r plannedRoll) bool { return r.version == version })
			if at < 0 {
				continue
			}
			roll := l.rolls[at]
			l.placeUpTo(a, roll.work, roll.firstStep)
			for i, r := range roll.restarts {
				turns = append(turns, turn{cluster: l.cluster, restart: r, step: l.steps[roll.firstStep+i]})
			}
			l.nextWork++
			l.nextStep += len(roll.restarts)
		}
		hosts := byHost(turns)
		for _, onHost := range hosts {
			binaries.advance(a, lanes, onHost)
			for _, t := range onHost {
				a.Steps = append(a.Steps, t.step)
			}
		}
		if len(hosts) > 0 {
			a.add(func(ctx context.Context, run *job.Run) error { return rollTogether(ctx, run, hosts) })
		}
	}
	for _, l := range lanes {
		l.placeUpTo(a, len(l.work), len(l.steps))
	}
}

// rollVersions returns the versions of the lanes' rolls, in the order of the way
// to the target. The empty one is last.
func rollVersions(lanes []*lane) []string {
	var versions []string
	for _, l := range lanes {
		for _, r := range l.rolls {
			if r.version != "" {
				versions = append(versions, r.version)
			}
		}
	}
	slices.SortFunc(versions, compareVersions)
	versions = slices.Compact(versions)
	if firstOf(versions) == lanes[0].spec.Version {
		slices.Reverse(versions)
	}
	return append(versions, "")
}

// byHost groups turns by host, in the order in which the hosts first appear.
func byHost(turns []turn) [][]turn {
	var hosts [][]turn
	for _, t := range turns {
		i := slices.IndexFunc(hosts, func(on []turn) bool { return on[0].host.Name == t.host.Name })
		if i < 0 {
			hosts = append(hosts, []turn{t})
		} else {
			hosts[i] = append(hosts[i], t)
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
func (p projectedBinaries) placeRepairs(a *agenda, lanes []*lane) {
	lead := lanes[0]
	repaired := filter(lead.state.Hosts, lead.repairsBinary)
	if len(repaired) == 0 {
		return
	}
	if len(lead.rolls) > 0 {
		lead.placeUpTo(a, lead.rolls[0].work, lead.rolls[0].firstStep)
	} else {
		lead.placeUpTo(a, len(lead.work), len(lead.steps))
	}
	for _, h := range repaired {
		p.onDisk[h.Name] = lead.spec.Version
		for _, other := range sharingOn(lanes, h.Name)[1:] {
			other.sharedVersion = lead.spec.Version
		}
	}
}

// advance settles which of a host's turns replaces the shared binary, and blocks
// if that would leave a member with another version than the one on disk.
func (p projectedBinaries) advance(a *agenda, lanes []*lane, turns []turn) {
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
			if t.to == t.cluster.spec.Version {
				a.shipments = filter(a.shipments, func(sh shipment) bool { return sh != shipment{t.host, t.to} })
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
			a.Block(code.NeighbourNotCarried, name, fmt.Sprintf("%s would run %s while the binary that it shares becomes %s", l.unitLabel(), version, p.onDisk[name]),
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
		shares := slices.ContainsFunc(own.binarySharers(), func(n neighbour) bool { return n.unit == l.spec.unitName() })
		if h != nil && shares {
			sharing = append(sharing, h)
		}
	}
	return sharing
}
