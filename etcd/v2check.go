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

// decideV2Check plans to make sure that no member's v2 store holds data, with
// which 3.6 does not start. That is one of the first things that a run does. If
// other hops come first it is done again after them, as v2 clients may still write.
func (c *cluster) decideV2Check(a *agenda, courses []*course, firstHop bool) {
	// Only the etcdutl of 3.5 has the check, and the members run 3.5 by this hop.
	early, late := map[*Host]string{}, map[*Host]string{}
	var hosts []*Host
	for _, k := range courses {
		h := k.host
		hosts, early[h], late[h] = append(hosts, h), h.tool("etcdutl"), h.tool("etcdutl")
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
	const action = "check that the v2 store holds no data"
	check := func(programs map[*Host]string) work {
		return func(ctx context.Context, run *job.Run) error {
			return eachHost(hosts, func(h *Host) error {
				return run.Check(h.Name, action, func() error { return c.checkV2(ctx, h, programs[h]) })
			})
		}
	}
	step := keelson.Step{Action: action, Reason: "etcd 3.6 does not start with any", Details: []string{"on a copy of the log of " + strings.Join(hostNames(hosts), ", ")}}
	a.checks, a.checkSteps = append(a.checks, check(early)), append(a.checkSteps, step)
	if !firstHop {
		a.add(check(late), step)
	}
}

// checkV2 runs etcdutl's check on a copy of a member's log and raft snapshots, as
// it cannot open those in use.
func (c *cluster) checkV2(ctx context.Context, h *Host, etcdutl string) error {
	h.leftovers = true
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
		if strings.Contains(string(out)+string(complaint), "detected custom") {
			// The check also counts requests in the log, until a raft snapshot covers them.
			return fmt.Errorf("it holds some (%s); copy what you need, delete the v2 keys, users and roles, "+
				"then apply snapshot-count=1 once so that the log forgets them", lastLine(said))
		}
		return fmt.Errorf("%s could not tell: %s", etcdutl, lastLine(said))
	}
	return err
}

func (c *cluster) copyLog(ctx context.Context, h *Host) error {
	sources := map[string]string{"snap": path.Join(h.DataDir, "member", "snap"), "wal": cmp.Or(h.walDir, path.Join(h.DataDir, "member", "wal"))}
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
		var files []string
		for _, e := range a.about(transport.List, sources[kind]).Entries {
			if path.Ext(e.Path) == "."+kind {
				files = append(files, e.Path)
			}
		}
		switch {
		case len(files) > 0:
			cmd := transport.Cmd{Args: slices.Concat([]string{"cp", "-a"}, files, []string{path.Join(member, kind)}), Timeout: c.spec.Timeouts.Start}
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
