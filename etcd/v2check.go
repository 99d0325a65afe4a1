package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

const v2CheckAction = "check that the v2 store holds no data"

// decideV2Check plans to make sure that no member's v2 store holds data and no WAL
// holds a v2 request, with which 3.6 does not start. Data is looked for before
// anything changes. If v2 requests can still arrive after that, the API is turned off
// on 3.5 and the check is repeated.
func (c *cluster) decideV2Check(a *agenda, courses []*course, firstHop bool) {
	// Only the etcdutl of 3.5 has the check, and the members run 3.5 by this hop.
	early, late := map[*Host]string{}, map[*Host]string{}
	var hosts []*Host
	for _, k := range courses {
		h := k.host
		hosts, early[h], late[h] = append(hosts, h), h.tool("etcdutl"), h.tool("etcdutl")
		a.needs(c.v2CheckNeed(h, h.logBytes))
		switch {
		case h.hasEtcdutl && h.DiskVersion == k.running:
		case firstHop && h.keptEtcdutl && h.record.From == k.running:
			// The caller of a cut upgrade may have no archive of the old version.
			early[h] = h.previous("etcdutl")
		default:
			a.need(h, k.running)
			early[h] = h.staged(k.running, "etcdutl")
		}
		if k.running == cmp.Or(h.RunningVersion, h.DiskVersion) {
			late[h] = early[h] // no hop will have moved it
		}
	}
	check := func(etcdutl map[*Host]string, final bool) work {
		return func(ctx context.Context, run *job.Run) error { return c.verifyV2(ctx, run, hosts, etcdutl, final) }
	}
	step := keelson.Step{Action: v2CheckAction, Reason: "etcd 3.6 does not start with any", Details: []string{
		"on a copy of the WAL of " + strings.Join(hostNames(hosts), ", "),
		"if that holds v2 requests, such as health probes, reads are sent through raft until a raft snapshot covers them",
	}}
	// etcd 3.4 makes a v2 request of each health probe even with the API off.
	final := firstHop && !slices.ContainsFunc(courses, (*course).servesV2)
	needsRepair := slices.ContainsFunc(c.state.Members, func(m *Member) bool { return m.Err != nil })
	if needsRepair {
		a.add(check(late, final), step) // a raft snapshot takes every member
	} else {
		a.checks = append(a.checks, check(early, final))
		a.checkSteps = append(a.checkSteps, step)
	}
	if !final {
		c.decideV2Off(a, courses)
		a.add(check(late, true), step)
	}
}

// checkV2 runs etcdutl's check on a copy of a member's log and raft snapshots, as
// it cannot open those in use. It deletes the copy at once.
func (c *cluster) checkV2(ctx context.Context, h *Host, etcdutl string) error {
	h.leftovers = true
	verdict := c.addHiddenV2Keys(ctx, h, c.checkV2Copy(ctx, h, etcdutl))
	if ctx.Err() != nil {
		return cmp.Or(verdict, context.Cause(ctx)) // The end of the run deletes the copy, if it still has the lock.
	}
	return cmp.Or(c.removeAll(ctx, h, c.v2CheckDir()), verdict)
}

func (c *cluster) checkV2Copy(ctx context.Context, h *Host, etcdutl string) error {
	err := c.copyLog(ctx, h)
	if _, ok := errors.AsType[*transport.ExitError](err); ok {
		err = c.copyLog(ctx, h) // etcd purges old files as it goes
	}
	if err != nil {
		return err
	}
	var out, complaint limitedText
	args := []string{asCommand(etcdutl), "check", "v2store", "--data-dir", c.v2CheckDir()}
	err = c.tr.Run(ctx, h.Name, transport.Cmd{Args: args, Stdout: &out, Stderr: &complaint})
	if exit, ok := errors.AsType[*transport.ExitError](err); ok {
		said := strings.TrimSpace(cmp.Or(exit.Stderr, string(out)))
		switch verdict := string(out) + string(complaint); {
		case strings.Contains(verdict, "detected custom v2 content in both"):
			return errV2Both
		case strings.Contains(verdict, "detected custom v2 content in WAL"):
			return errV2Requests
		case strings.Contains(verdict, "detected custom"):
			return errV2Data
		}
		return fmt.Errorf("%s could not tell: %s", etcdutl, lastLine(said))
	}
	return err
}

func (c *cluster) copyLog(ctx context.Context, h *Host) error {
	sources := map[string]string{"snap": h.snapPath(), "wal": h.walPath()}
	a, err := c.read(ctx, h, []transport.Query{{Want: transport.List, Name: sources["snap"]}, {Want: transport.List, Name: sources["wal"]}})
	if err != nil {
		return err
	}
	if err := c.removeAll(ctx, h, c.v2CheckDir()); err != nil {
		return err
	}
	member := path.Join(c.v2CheckDir(), "member")
	if err := c.tr.Write(ctx, h.Name, privateDir(c.v2CheckDir()), privateDir(member), privateDir(member+"/snap"), privateDir(member+"/wal")); err != nil {
		return err
	}
	for _, kind := range []string{"snap", "wal"} {
		files := matching(a.about(transport.List, sources[kind]), "*."+kind)
		switch {
		case len(files) > 0:
			if err := c.ensure(ctx, c.v2CheckNeed(h, sizeOf(files))); err != nil {
				return err
			}
			cmd := transport.Cmd{Args: slices.Concat([]string{"cp", "-a"}, pathsOf(files), []string{path.Join(member, kind)}), Timeout: c.spec.Timeouts.Start}
			if err := c.tr.Run(ctx, h.Name, cmd); err != nil {
				return err
			}
		case kind == "wal":
			return fmt.Errorf("%s holds no log, and the check would pass for want of one", sources[kind])
		}
	}
	return nil
}

func lastLine(text string) string { return text[strings.LastIndexByte(text, '\n')+1:] }
