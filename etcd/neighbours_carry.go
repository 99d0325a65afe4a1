package etcd

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
)

// openNeighbours inspects the clusters of the neighbours that pick returns for
// the hosts, one for each unit. The caller must call closeAll.
func (c *cluster) openNeighbours(ctx context.Context, pick func(*Host) []neighbour) ([]*cluster, error) {
	var opened []*cluster
	seen := map[string]bool{"": true}
	for _, h := range c.reachable() {
		for _, n := range pick(h) {
			if seen[n.unit] {
				continue
			}
			seen[n.unit] = true
			other, err := c.openNeighbour(ctx, n)
			if err != nil {
				closeAll(opened)
				return nil, fmt.Errorf("%s: %w", n, err)
			}
			opened = append(opened, other)
		}
	}
	return opened, nil
}

// openNeighbour inspects a neighbour's cluster. It keeps its settings and its
// members: hosts that lack its unit are left out, so that none is taken to be joining.
func (c *cluster) openNeighbour(ctx context.Context, n neighbour) (*cluster, error) {
	spec := c.spec
	spec.Unit = n.unit
	spec.Settings = nil
	spec.Hosts = nil
	spec.Paths = Paths{StateDir: spec.Paths.StateDir}
	spec.ClientPort = portOf(firstOf(splitList(n.settings[envClientURLs])))
	spec.PeerPort = portOf(firstOf(splitList(n.settings[envPeerURLs])))
	other, err := open(ctx, c.tr, spec)
	if err != nil {
		return nil, err
	}
	present := filter(other.state.Hosts, func(h *Host) bool { return h.Err != nil || h.Installed() })
	if len(present) < len(other.state.Hosts) {
		other.state.Hosts = present
		other.ask(ctx)
	}
	return other, nil
}

func closeAll(clusters []*cluster) {
	for _, c := range clusters {
		c.api.close()
	}
}

// withCarried returns the cluster, then those that its job carries along.
func (c *cluster) withCarried() []*cluster { return append([]*cluster{c}, c.carried...) }

// unitLabel names the cluster's unit in a message.
func (c *cluster) unitLabel() string { return c.spec.unitName() + ".service" }

// refuseUnitless blocks on the neighbours that share a file and have no unit by
// which to restart them.
func (c *cluster) refuseUnitless(a *agenda, pick func(*Host) []neighbour, shared string) {
	for _, h := range c.reachable() {
		for _, n := range pick(h) {
			if n.unit == "" {
				a.Block(code.NeighbourNotCarried, h.Name, fmt.Sprintf("%s shares %s, and has no unit by which to restart it", n, shared),
					"run it under a systemd unit, stop it, or give it files of its own")
			}
		}
	}
}

// carry takes over the notes, checks and shipments of a neighbour's agenda. The
// caller places its work.
func (c *cluster) carry(a *agenda, other *cluster, its *agenda, shared string) {
	c.carried = append(c.carried, other)
	text := fmt.Sprintf("%s on %s shares %s", other.unitLabel(), strings.Join(hostNames(other.reachable()), ", "), shared)
	blockers := other.labelNotes(its.Blockers, a.Blockers)
	if len(blockers) > 0 {
		a.Block(code.NeighbourNotCarried, "", text+", and cannot be carried along",
			"repair it first, naming that unit; if it is no longer wanted, delete or mask it")
	} else {
		a.Warn(code.NeighbourCarried, "", text+", so it is carried along and its members are restarted too", "")
	}
	a.Blockers = append(a.Blockers, blockers...)
	a.Warnings = append(a.Warnings, other.labelNotes(its.Warnings, a.Warnings)...)
	a.shipments = append(a.shipments, its.shipments...)
	a.checkSteps = append(a.checkSteps, other.labelSteps(its.checkSteps)...)
	a.checks = append(a.checks, other.labelWork(its.checks...)...)
	a.needs(its.needed...)
}

// beginCarried does for the carried clusters what a run does first for its own.
func (c *cluster) beginCarried(ctx context.Context, run *job.Run) error {
	for _, other := range c.carried {
		other.running = run
		if other.api.tls == nil {
			_ = other.signIn(ctx) // no member ran until now; the first call reports a failure
		}
		err := other.checkUnchanged(ctx)
		if err == nil {
			err = other.clearScratch(ctx, run)
		}
		if err != nil {
			return other.labelError(err)
		}
	}
	return nil
}

// labelNotes returns, with the unit's name, the notes that are not known already.
func (c *cluster) labelNotes(notes, known []keelson.Note) []keelson.Note {
	notes = filter(notes, func(n keelson.Note) bool { return !slices.Contains(known, n) })
	for i := range notes {
		notes[i].Text = c.unitLabel() + ": " + notes[i].Text
	}
	return notes
}

func (c *cluster) labelAction(action string) string { return action + " (" + c.unitLabel() + ")" }

func (c *cluster) labelSteps(steps []keelson.Step) []keelson.Step {
	steps = slices.Clone(steps)
	for i := range steps {
		steps[i].Action = c.labelAction(steps[i].Action)
	}
	return steps
}

// labelWork makes errors name the unit.
func (c *cluster) labelWork(all ...work) []work {
	labelled := make([]work, len(all))
	for i, do := range all {
		labelled[i] = func(ctx context.Context, run *job.Run) error { return c.labelError(do(ctx, run)) }
	}
	return labelled
}

func (c *cluster) labelError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", c.unitLabel(), err)
}

// spareNeighbours makes sure that a plan which installs etcd or moves data leaves
// alone the neighbours that it does not carry. A shared binary of the right
// version stays in place, as one that is replaced would call for a restart.
func (c *cluster) spareNeighbours(ctx context.Context, a *agenda) {
	for _, h := range c.reachable() {
		refuseSharedState(a, h)
	}
	for _, sh := range a.shipments {
		h := sh.host
		sharers := h.binarySharers()
		if len(sharers) == 0 || c.state.host(h.Name) != h {
			continue
		}
		if c.carries(sharers) {
			if !h.Installed() {
				h.sharedVersion = c.spec.Version
			}
			continue
		}
		onDisk, err := c.programVersion(ctx, h, h.Program)
		if err == nil && onDisk == sh.version {
			h.sharedVersion = onDisk
			continue
		}
		has := "etcd " + onDisk
		if err != nil {
			has = fmt.Sprintf("of unknown version (%v)", err)
		}
		for _, n := range sharers {
			a.Block(code.NeighbourNotCarried, h.Name, fmt.Sprintf("%s shares %s, which is %s and would be replaced by %s", n, h.Program, has, sh.version),
				"use the version that it has and change both afterwards, or first point its unit at a binary of its own")
		}
	}
}

// carries reports whether the job carries all these neighbours along.
func (c *cluster) carries(neighbours []neighbour) bool {
	left := filter(neighbours, func(n neighbour) bool {
		return !slices.ContainsFunc(c.carried, func(o *cluster) bool { return o.spec.unitName() == n.unit })
	})
	return len(left) == 0
}

// refuseSharedState blocks on a host where a job would take a neighbour's data or
// environment file for its own member's.
func refuseSharedState(a *agenda, h *Host) {
	for _, n := range h.neighbours {
		theirs := []string{n.envFile, path.Clean(n.settings[envDataDir]), path.Clean(n.settings[envWALDir])}
		for _, own := range []string{h.EnvFile, h.DataDir, h.walDir} {
			// Two running members may well read one file of common settings.
			common := own == h.EnvFile && h.running()
			if own != "" && !common && slices.Contains(theirs, own) {
				a.Block(code.NeighbourClash, h.Name, fmt.Sprintf("%s belongs to %s", own, n), "name that unit if it is the one meant, or choose other paths")
			}
		}
	}
}

// remarkOnNeighbours names the other clusters, whose members do not follow when
// a host joins or leaves this one.
func (c *cluster) remarkOnNeighbours(a *agenda, host *Host, leaves bool) {
	for _, h := range c.reachable() {
		for _, n := range h.neighbours {
			there := slices.ContainsFunc(host.neighbours, func(o neighbour) bool { return o.unit == n.unit })
			switch {
			case n.unit == "" || there != leaves:
			case leaves:
				a.Warn(code.NeighbourFound, host.Name, "the member of "+n.String()+" stays on this host", "remove it too, naming that unit, before the host leaves the inventory")
			default:
				a.Warn(code.NeighbourFound, host.Name, "other hosts also run "+n.String()+", which gets no member here", "if it needs one, run the same job again, naming that unit")
			}
		}
	}
}
