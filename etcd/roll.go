package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// A restart is one member's part in a roll.
type restart struct {
	host *Host
	// from is the version that runs before, and to the one that must run after.
	from, to string
	// swap says that the staged release takes the place of the one on disk.
	swap bool
	// env is what the environment file must set.
	env map[string]string
}

func (r restart) action() string {
	switch order := compareVersions(r.to, r.from); {
	case order > 0:
		return fmt.Sprintf("upgrade etcd from %s to %s", r.from, r.to)
	case order < 0:
		return fmt.Sprintf("downgrade etcd from %s to %s", r.from, r.to)
	}
	return "restart etcd"
}

// roll restarts members one at a time, whoever leads last. Before each, every
// voter must serve. It stops at the first failure.
func (c *cluster) roll(ctx context.Context, run *job.Run, restarts []restart) error {
	for pending := slices.Clone(restarts); len(pending) > 0; {
		if err := c.awaitHealthy(ctx); err != nil {
			return fmt.Errorf("no further member is restarted: %w", err)
		}
		i := max(0, slices.IndexFunc(pending, func(r restart) bool { return r.host.Member != nil && !r.host.Member.Leader }))
		r := pending[i]
		pending = slices.Delete(pending, i, i+1)
		if err := run.Change(r.host.Name, r.action(), func() error { return c.restartMember(ctx, run, r) }); err != nil {
			return err
		}
	}
	return c.awaitHealthy(ctx)
}

// restartAsIs restarts members in a roll, with no change to their files.
func (c *cluster) restartAsIs(ctx context.Context, run *job.Run, hosts ...*Host) error {
	restarts := make([]restart, len(hosts))
	for i, h := range hosts {
		if why := h.unsafeToRestart(); why != "" {
			return fmt.Errorf("%s: %s", h.Name, why)
		}
		if h.RunningVersion != "" && h.DiskVersion != h.RunningVersion {
			return fmt.Errorf("%s: etcd %s runs but a restart would start %s; apply one version first", h.Name, h.RunningVersion, cmp.Or(h.DiskVersion, "a program that does not run"))
		}
		restarts[i] = restart{host: h, from: h.DiskVersion, to: h.DiskVersion, env: h.file.values()}
	}
	return c.roll(ctx, run, restarts)
}

const (
	forcedText   = "its settings hold " + envForceNewCluster + ", so a restart would throw the other members out"
	forcedRemedy = "delete that setting on the host"
)

// forced reports that etcd would make itself the only member at its next start.
func (h *Host) forced() bool {
	force, _ := strconv.ParseBool(h.stored()[envForceNewCluster])
	return force
}

// unsafeToRestart says why the member would not come back as itself, or returns "".
func (h *Host) unsafeToRestart() string {
	stored := h.stored()
	if h.forced() {
		return forcedText
	}
	for _, name := range []string{envDataDir, envWALDir} {
		if was, is := h.settings()[name], stored[name]; path.Clean(was) != path.Clean(is) {
			return fmt.Sprintf("it runs with %s=%s but %s now says %q, so a restart would lose sight of its data", name, was, h.EnvFile, is)
		}
	}
	return ""
}

func (c *cluster) restartMember(ctx context.Context, run *job.Run, r restart) error {
	h := r.host
	if h.Member == nil {
		return errors.New("it is not a member")
	}
	if h.Member.Version != r.from {
		return fmt.Errorf("it runs %s, so its version has %w; plan again", h.Member.Version, errStale{})
	}
	id := h.Member.ID
	if err := c.prepareRestart(ctx, r); err != nil {
		return err
	}
	// The files took time, so the last look at the others comes after them.
	if err := c.handOver(ctx, run, id, c.state.allHealthy); err != nil {
		return err
	}
	return c.restartOrGoBack(ctx, run, h, r.to)
}

// prepareRestart keeps what runs now for going back, and puts the new files in
// place, with one command.
func (c *cluster) prepareRestart(ctx context.Context, r restart) error {
	h := r.host
	resumed := h.Unfinished == jobRestart && h.record.From == r.from
	if h.leftovers && !resumed {
		if err := c.removeAll(ctx, h, h.previousDir()); err != nil {
			return err
		}
	}
	rec := record{Job: jobRestart, Member: h.Member.ID, From: r.from}
	files := []transport.File{
		privateDir(h.previousDir()),
		{Path: h.previousEnv(), Mode: 0o600, Content: transport.Bytes([]byte(h.file.with(h.runningEnv())))},
		c.recordFile(rec),
	}
	if r.swap && h.DiskVersion == r.from {
		a, err := c.read(ctx, h, []transport.Query{{Want: transport.Stat, Name: h.tool("etcdctl")}, {Want: transport.Stat, Name: h.tool("etcdutl")}})
		if err != nil {
			return err
		}
		for _, name := range []string{"etcdutl", "etcdctl", "etcd"} {
			if name == "etcd" || a.about(transport.Stat, h.tool(name)).Exists {
				files = append(files, moved(h.tool(name), h.previous(name)))
			}
		}
	}
	if r.swap {
		files = append(files, h.putInPlace(r.to)...)
	}
	file := h.file.with(r.env)
	if file != h.file {
		files = append(files, h.envUpdate(file))
	}
	h.leftovers, h.record, h.Unfinished = true, rec, jobRestart
	if err := c.tr.Write(ctx, h.Name, files...); err != nil {
		return err
	}
	if h.DiskVersion != r.from && !resumed && h.process != nil {
		// Somebody else replaced the program, so the old one lives on only in its
		// process. If it cannot be had from there, there is just no way back.
		_ = c.tr.Run(ctx, h.Name, transport.Cmd{Args: []string{"cp", "-L", fmt.Sprintf("/proc/%d/exe", h.pid()), h.previous("etcd")}})
	}
	h.setFile(file)
	h.DiskVersion = r.to
	return nil
}
