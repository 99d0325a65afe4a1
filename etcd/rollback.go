package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// restartOrGoBack restarts a member whose files are in place, and closes its
// record. If it does not come back, it gets its previous files again.
func (c *cluster) restartOrGoBack(ctx context.Context, run *job.Run, h *Host, version string) error {
	oldPID := h.pid()
	if err := c.restartService(ctx, h); err != nil {
		if ctx.Err() != nil {
			return err
		}
		_, unknown := c.confirmRestart(ctx, h, version)
		return cmp.Or(unknown, err)
	}
	err := c.awaitUp(ctx, h, oldPID, version)
	if err == nil {
		return c.closeRecord(ctx, h)
	}
	if ctx.Err() != nil {
		return err // the record stays, and the next run takes it from here
	}
	if errors.Is(err, job.ErrTimeout) {
		serves, unknown := c.confirmRestart(ctx, h, version)
		if unknown != nil {
			return unknown
		}
		if serves {
			return c.closeRecord(ctx, h)
		}
	}
	log := c.lastLines(ctx, h)
	run.Info(h.Name, "it did not come back; putting back what ran before")
	outcome := fmt.Sprintf("it runs %s with its previous settings again", h.record.From)
	if failure := c.goBack(ctx, h); failure != nil {
		outcome = fmt.Sprintf("it was not rolled back: %v; mend it and run again, or replace the member", failure)
	}
	return fmt.Errorf("the member did not come back (%w); %s", err, withLog(outcome, log))
}

// wantsBack reports that a member is down in a change of version, and that the
// version that it came from is the one asked for now.
func (c *cluster) wantsBack(h *Host) bool {
	return h.Unfinished == jobRestart && h.record.From == c.spec.Version && h.DiskVersion != c.spec.Version
}

// goBack restores the programs and settings that ran before a restart.
func (c *cluster) goBack(ctx context.Context, h *Host) error {
	if err := c.releaseSharedBinary(ctx, h); err != nil {
		return err
	}
	from, envPath := h.record.From, h.previousEnv()
	a, err := c.read(ctx, h, []transport.Query{{Want: transport.List, Name: h.previousDir()}, {Want: transport.Contents, Name: envPath}})
	if err != nil {
		return err
	}
	var files []transport.File
	for _, e := range slices.Backward(a.about(transport.List, h.previousDir()).Entries) {
		if name := path.Base(e.Path); slices.Contains([]string{"etcd", "etcdctl", "etcdutl"}, name) {
			files = append(files, moved(e.Path, h.tool(name)))
		}
	}
	if h.DiskVersion != from && !slices.ContainsFunc(files, func(f transport.File) bool { return f.Path == h.Program }) {
		return fmt.Errorf("etcd %s is no longer on the host", from)
	}
	if len(files) > 0 && !slices.Contains(programsOf(from), "etcdutl") {
		files = append([]transport.File{absent(h.tool("etcdutl"))}, files...)
	}
	file := h.file
	if info := a.about(transport.Contents, envPath); info.Exists {
		file = envFile(info.Data)
		files = append(files, h.envUpdate(file))
	}

	// The cluster version can rise for as long as the new process lives, so the
	// answer that counts is the one after the stop.
	if err := c.mayRun(ctx, h, from); err != nil {
		return err
	}
	if err := c.stopService(ctx, h); err != nil {
		return err
	}
	if err := c.mayRun(ctx, h, from); err != nil {
		return errors.Join(err, c.restartService(ctx, h))
	}
	if err := c.tr.Write(ctx, h.Name, files...); err != nil {
		return err
	}
	h.setFile(file)
	h.DiskVersion = from
	if err := c.restartService(ctx, h); err != nil {
		return err
	}
	if err := c.awaitUp(ctx, h, 0, from); err != nil {
		return fmt.Errorf("%s does not come up either: %w", from, err)
	}
	return c.closeRecord(ctx, h)
}

// mayRun makes sure that the cluster version has not risen above a release.
func (c *cluster) mayRun(ctx context.Context, h *Host, version string) error {
	if minorOf(version) == minorOf(h.DiskVersion) {
		return nil
	}
	// A lone member has nobody to ask, and no peer to harm: its old program checks
	// the data itself, and refuses what is too new.
	heard := len(c.roster) == 1
	for _, at := range c.versionSources(h) {
		answer, err := c.api.clusterVersion(ctx, at)
		if err == nil && compareVersions(minorOf(answer), minorOf(version)) > 0 {
			return fmt.Errorf("the cluster version has risen to %s, which %s cannot join", minorOf(answer), version)
		}
		heard = heard || err == nil
	}
	if !heard {
		return errors.New("no other member told the cluster version")
	}
	return nil
}

// versionSources returns where to ask for the cluster version on behalf of a host:
// at the other members that last answered, or at the only one. It does not read the
// other hosts, which may be restarting at the same time.
func (c *cluster) versionSources(h *Host) []endpoint {
	if len(c.roster) == 1 {
		return []endpoint{h.endpoint()}
	}
	var sources []endpoint
	for _, m := range c.state.Members {
		if m.Host != h.Name && m.Version != "" {
			sources = append(sources, m.at)
		}
	}
	return sources
}
