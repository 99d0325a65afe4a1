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
	"github.com/keelson/keelson/transport"
)

// diskFacts is what inspection learns of the files that take a host's space.
type diskFacts struct {
	// scratchDirs lists those that exist and that no later run needs.
	scratchDirs []string
	// defragFiles lists the copies of the database that defragmenting has begun.
	defragFiles []string
	// logBytes is the size of the WAL and the raft snapshots.
	logBytes int64
}

// learnDisk fills in a host's diskFacts.
func (c *cluster) learnDisk(h *Host, a answers) {
	h.scratchDirs = filter(c.scratchDirs(h), func(dir string) bool {
		return dir != h.previousDir() && a.about(transport.Stat, dir).Exists
	})
	snap := a.about(transport.List, h.snapPath())
	wal := a.about(transport.List, h.walPath())
	h.logBytes = sizeOf(matching(snap, "*.snap")) + sizeOf(matching(wal, "*.wal"))
	h.defragFiles = pathsOf(matching(snap, defragPattern))
	h.leftovers = h.leftovers || len(h.defragFiles) > 0
}

// defragPattern matches the copy that etcd writes while it defragments.
const defragPattern = "db.tmp.*"

// scratch returns the paths that may be deleted under the lock.
//
// etcd crashes if it loses a copy that it is still writing. It serves no read
// meanwhile, so a read that followed the listing shows that every copy is dead.
func (h *Host) scratch() []string {
	defragmenting := h.running() && h.askErr != nil
	if defragmenting || !h.Installed() || h.frozen != "" {
		return h.scratchDirs
	}
	return slices.Concat(h.scratchDirs, h.defragFiles)
}

// matching returns the entries of a directory whose names fit a pattern.
func matching(dir transport.Info, pattern string) []transport.Info {
	return filter(dir.Entries, func(e transport.Info) bool {
		fits, _ := path.Match(pattern, path.Base(e.Path))
		return fits
	})
}

func sizeOf(files []transport.Info) int64 {
	var total int64
	for _, f := range files {
		total += f.Size
	}
	return total
}

func pathsOf(files []transport.Info) []string {
	var paths []string
	for _, f := range files {
		paths = append(paths, f.Path)
	}
	return paths
}

// littered returns the hosts whose scratch data this run may delete.
func (c *cluster) littered() []*Host {
	return filter(c.reachable(), func(h *Host) bool { return len(h.scratch()) > 0 && c.spec.mayChange(h.Name) })
}

// warnOfScratch names a host's leftovers, with their sizes.
func (s *survey) warnOfScratch(b *job.Builder) {
	for _, dir := range s.scratch {
		text := dir + " is scratch data of a run that was interrupted, or is still going on"
		if used := s.paths[dir].Used; used > 0 {
			text += fmt.Sprintf(" (%s)", byteSize(used))
		}
		b.Warn(code.ScratchLeft, s.host, text, "the next job that changes the cluster deletes it first")
	}
}

const clearScratchAction = "delete scratch data"

// clearScratch deletes what interrupted runs left. It needs the lock.
func (c *cluster) clearScratch(ctx context.Context, run *job.Run) error {
	return eachHost(c.littered(), func(h *Host) error {
		return run.Change(h.Name, clearScratchAction, func() error { return c.removeAll(ctx, h, h.scratch()...) })
	})
}

// planCleanup returns the plan that only deletes scratch data, or nil if there is none.
// That data may be the very reason for which members are down and the job is refused.
func (c *cluster) planCleanup(name string) *keelson.Plan {
	b := job.NewBuilder(name + " cleanup")
	for _, h := range c.littered() {
		b.Steps = append(b.Steps, keelson.Step{Host: h.Name, Action: clearScratchAction, Reason: "an interrupted run left it", Details: h.scratch()})
	}
	if len(b.Steps) == 0 {
		return nil
	}
	return b.Build(hostNames(c.littered()), func(ctx context.Context, run *job.Run) error {
		return c.locked(ctx, run, b.Job, func(ctx context.Context) error { return c.clearScratch(ctx, run) })
	})
}

// clearDefragFiles deletes the copy that a failed defragmentation left, which older
// releases of etcd keep until it restarts.
func (c *cluster) clearDefragFiles(ctx context.Context, h *Host) error {
	ctx, cancel := job.Cleanup(ctx, c.spec.Timeouts.Request)
	defer cancel()
	a, err := c.read(ctx, h, []transport.Query{{Want: transport.List, Name: h.snapPath()}})
	if err != nil {
		return err
	}
	h.defragFiles = pathsOf(matching(a.about(transport.List, h.snapPath()), defragPattern))
	if len(h.defragFiles) == 0 {
		return nil
	}
	if err := c.api.probe(ctx, h.endpoint()).err; err != nil {
		return fmt.Errorf("%s stays, as the member may still be writing it: %w", h.defragFiles[0], err)
	}
	return c.removeAll(ctx, h, h.defragFiles...)
}

// holdsPartialCopy reports that the host's data is that of a learner which an
// interrupted run added. It has never voted, so the voters hold all that it does.
func (h *Host) holdsPartialCopy() bool {
	ours := h.Unfinished == jobJoin || h.Unfinished == jobReplace
	m := h.Member
	return ours && m != nil && m.Learner && m.ID != h.record.Member && m.hasPeerURL(h.record.PeerURLs)
}

// discardData stops a host's etcd for good and deletes its data, so that attempts
// at joining do not pile up copies.
func (c *cluster) discardData(ctx context.Context, h *Host) error {
	if err := c.vacate(ctx, h); err != nil {
		return err
	}
	var aside []string
	for _, dir := range h.dataDirs() {
		aside = append(aside, dir+h.asideSuffix())
	}
	return c.removeAll(ctx, h, aside...)
}

// dataDirs returns the directories that hold a member's data.
func (h *Host) dataDirs() []string {
	member := path.Join(h.DataDir, "member")
	if strings.HasPrefix(h.walPath(), member+"/") {
		return []string{member}
	}
	return []string{member, h.walDir}
}

// decideDiscarding plans to delete a partial copy, once its learner is off the list.
func (c *cluster) decideDiscarding(a *agenda, h *Host, reason string) {
	const action = "stop etcd and delete the learner's partial copy of the data"
	for _, dir := range h.dataDirs() {
		a.needs(need{host: h.Name, path: dir, frees: true})
	}
	a.add(func(ctx context.Context, run *job.Run) error {
		return run.Change(h.Name, action, func() error {
			if err := c.confirmNoMember(ctx, h); err != nil {
				return err
			}
			return c.discardData(ctx, h)
		})
	}, keelson.Step{Host: h.Name, Action: action, Reason: reason, Details: h.dataDirs()})
}
