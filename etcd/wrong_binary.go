package etcd

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// tooOldForData matches the log line with which etcd refuses newer data, and
// captures the data's minor version. Up to 3.5 that is the cluster version, and from
// 3.6 on the storage version.
var tooOldForData = regexp.MustCompile(`determined.cluster.version[": ]+(\d+\.\d+)|version \\?"(\d+\.\d+)\.\d+\\?" is not supported`)

// refusedDataVersion returns the minor version of the data that the host's etcd
// last refused as too new, or "".
func (h *Host) refusedDataVersion() string {
	for _, match := range slices.Backward(tooOldForData.FindAllStringSubmatch(h.log, -1)) {
		if minor := cmp.Or(match[1], match[2]); compareVersions(minor, minorOf(h.DiskVersion)) > 0 {
			return minor
		}
	}
	return ""
}

// isDown reports whether the host has a member's data, and an etcd that does not run.
func (h *Host) isDown() bool { return h.Installed() && h.HasData && !h.running() }

// noticeCrashes reads again the hosts whose etcd ran and has never answered, as one
// that keeps crashing runs for a moment each time.
func (c *cluster) noticeCrashes(ctx context.Context) {
	silent := filter(c.state.Hosts, func(h *Host) bool { return h.running() && h.frozen == "" && h.RunningVersion == "" })
	_ = eachHost(silent, func(h *Host) error {
		pid := h.pid()
		if err := c.pollService(ctx, h); err != nil {
			return err // what was read before stands
		}
		if h.pid() != pid {
			h.Service, h.process, h.live = Failed, nil, nil
			h.log = c.lastLines(ctx, h)
		}
		return nil
	})
}

// readDataVersion finds the minor version that can run the members that are down.
// Those that answer know it. If none does, etcd's refusal to start tells it, or the
// record of an interrupted repair.
func (c *cluster) readDataVersion(ctx context.Context) {
	down := filter(c.state.Hosts, (*Host).isDown)
	if len(down) == 0 {
		return
	}
	for _, h := range filter(c.state.Hosts, func(h *Host) bool { return h.RunningVersion != "" }) {
		answer, err := c.api.clusterVersion(ctx, h.endpoint())
		if err == nil && answer != "not_decided" {
			c.dataVersion = minorOf(answer)
			return
		}
	}
	evidence := []string{""}
	for _, h := range c.reachable() {
		evidence = append(evidence, h.refusedDataVersion())
		if h.Unfinished == jobRepair {
			evidence = append(evidence, minorOf(h.record.From))
		}
	}
	c.dataVersion = slices.MaxFunc(evidence, compareVersions)
}

// hasWrongBinary reports whether a member is down with a binary that is not of the
// data's minor version, and no other job accounts for that.
func (c *cluster) hasWrongBinary(h *Host) bool {
	if c.dataVersion == "" || !h.isDown() || c.state.DowngradingTo != "" {
		return false
	}
	differs := minorOf(h.DiskVersion) != c.dataVersion
	switch h.Unfinished {
	case "":
		return differs
	case jobRestart:
		return differs && h.DiskVersion != "" && !c.wantsBack(h)
	}
	return h.Unfinished == jobRepair
}

// repairsBinary reports whether the wanted version is the one that a member lacks.
func (c *cluster) repairsBinary(h *Host) bool {
	return c.hasWrongBinary(h) && minorOf(c.spec.Version) == c.dataVersion && c.spec.mayChange(h.Name)
}

// refuseWrongBinary blocks on a member that another version would repair, and reports that.
func (c *cluster) refuseWrongBinary(a *agenda, h *Host) bool {
	if !c.hasWrongBinary(h) {
		return false
	}
	n := h.wrongBinaryNote(c.dataVersion)
	a.Block(n.Code, n.Host, n.Text, n.Remedy)
	return true
}

func (h *Host) wrongBinaryNote(dataVersion string) keelson.Note {
	text := fmt.Sprintf("etcd is installed but not running (%s): its binary is %s, and the cluster's data is for %s", h.Service, cmp.Or(h.DiskVersion, "broken"), dataVersion)
	remedy := "apply a release of " + dataVersion + " to this host, which starts it again and loses nothing"
	return code.Note(code.WrongBinary, h.Name, withLog(text, h.log), remedy)
}

// decideBinaryRepair plans to give a member that is down the wanted version, and if
// configure is set the caller's settings.
func (c *cluster) decideBinaryRepair(a *agenda, h *Host, configure bool) (restart, keelson.Step) {
	version := c.spec.Version
	c.checkVersions(a, nil, version, false)
	k := &course{host: h, running: h.DiskVersion, disk: h.DiskVersion, env: h.file.values(), stale: "its repair was interrupted"}
	r, step, _ := c.decideRestart(a, k, version, configure)
	step.Action, step.Pause = repairAction(version), false
	if r.swap {
		step.Reason = fmt.Sprintf("it is down: its binary is %s, and the cluster's data is for %s", cmp.Or(h.DiskVersion, "broken"), c.dataVersion)
	}
	return r, step
}

func repairAction(version string) string { return "put etcd " + version + " in place and start it" }

// decideRepairOfAll plans the repair of wrong binaries where no member can give the
// member list. It reports false if there is none to repair.
func (c *cluster) decideRepairOfAll(a *agenda) bool {
	broken := filter(c.state.Hosts, c.repairsBinary)
	if len(broken) == 0 {
		return false
	}
	// A member that runs may only be waiting for a quorum.
	waiting := filter(c.state.Hosts, (*Host).running)
	for _, h := range c.state.Hosts {
		if !h.vacant() && !slices.Contains(broken, h) && !slices.Contains(waiting, h) {
			c.refuseAiling(a, h)
		}
	}
	repairs := make([]restart, len(broken))
	steps := make([]keelson.Step, len(broken))
	for i, h := range broken {
		repairs[i], steps[i] = c.decideBinaryRepair(a, h, true)
	}
	a.add(func(ctx context.Context, run *job.Run) error {
		err := job.Each(len(repairs), 0, func(i int) error { return c.repairBinary(ctx, run, repairs[i]) })
		if err != nil {
			return err
		}
		return job.Wait(ctx, c.spec.Timeouts.Start, func(ctx context.Context) error {
			c.ask(ctx)
			c.roster = c.state.ids()
			return c.state.allHealthy()
		})
	}, steps...)
	c.decideTidying(a, triage{members: waiting})
	return true
}

// repairBinary replaces the binaries of a member that is down, and starts it. Its
// data is not touched. The members that a quorum needs must be started together.
func (c *cluster) repairBinary(ctx context.Context, run *job.Run, r restart) error {
	h := r.host
	return run.Change(h.Name, repairAction(r.to), func() error {
		if err := c.openRecord(ctx, h, record{Job: jobRepair, From: r.to}); err != nil {
			return err
		}
		if err := c.stopService(ctx, h); err != nil {
			return err
		}
		file := h.file.with(r.env)
		var files []transport.File
		if file != h.file {
			files = append(files, h.envUpdate(file))
		}
		if r.swap {
			files = append(files, h.putInPlace(r.to)...)
		}
		if err := c.tr.Write(ctx, h.Name, files...); err != nil {
			return err
		}
		h.setFile(file)
		h.DiskVersion = r.to
		if err := c.restartService(ctx, h); err != nil {
			return err
		}
		if err := c.awaitUp(ctx, h, 0, r.to); err != nil {
			return c.failedStart(ctx, h, err)
		}
		return c.closeRecord(ctx, h)
	})
}
