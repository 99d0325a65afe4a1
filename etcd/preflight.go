package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/disk"
	"github.com/keelson/keelson/internal/job"
)

const (
	// smallFiles is the room for a job's records, settings and certificates.
	smallFiles = 256 << 10
	// dbGrowthStep is how much etcd adds to its database file at a time.
	dbGrowthStep = 16 << 20
)

// A survey is what one host is to be given, and what its disks can take.
type survey struct {
	host  string
	needs []need
	// margin is the room that stays free for the host's member.
	margin []need
	// scratch lists leftovers that are deleted before anything is written.
	scratch []string

	paths map[string]disk.Path
	err   error
}

// margin returns the room without which a member would soon crash: for its next
// WAL segment, and for its database to grow by a step and a tenth.
func (c *cluster) margin(h *Host) []need {
	var inUse int64
	for _, m := range c.state.Members {
		inUse = max(inUse, m.DBSizeInUse)
	}
	wal := h.walPath()
	if !h.running() {
		wal = cmp.Or(h.nextWAL.dir, wal)
	}
	return []need{
		h.space(wal, walSegment, "etcd's next WAL segment"),
		h.space(h.DataDir, dbGrowthStep+inUse/10, "the database to grow"),
	}
}

// newSurvey returns the survey of a host, which need not be an etcd host.
func (c *cluster) newSurvey(host string, needs []need) *survey {
	s := &survey{host: host, needs: filter(needs, func(n need) bool { return n.host == host })}
	if h := c.state.host(host); h != nil {
		s.margin = c.margin(h)
	}
	return s
}

// surveysFor returns a survey for each host that has a need and can be read.
func (c *cluster) surveysFor(needs []need) []*survey {
	var surveys []*survey
	for _, n := range needs {
		h := c.state.host(n.host)
		unreadable := h != nil && h.Err != nil
		known := slices.ContainsFunc(surveys, func(s *survey) bool { return s.host == n.host })
		if !unreadable && !known {
			surveys = append(surveys, c.newSurvey(n.host, needs))
		}
	}
	return surveys
}

// readDisks completes surveys, with one command on each host.
func (c *cluster) readDisks(ctx context.Context, surveys []*survey) {
	_ = job.Each(len(surveys), 0, func(i int) error {
		s := surveys[i]
		var paths []string
		for _, n := range slices.Concat(s.needs, s.margin) {
			paths = appendNew(paths, n.path)
		}
		if s.host != "" {
			s.paths, s.err = disk.Read(ctx, c.tr, s.host, paths, s.deleted())
			return nil
		}
		s.paths = map[string]disk.Path{}
		for _, dir := range paths {
			s.paths[dir] = disk.Local(dir)
		}
		return nil
	})
}

// deleted returns the paths that go before the large writes come.
func (s *survey) deleted() []string {
	paths := slices.Clone(s.scratch)
	for _, n := range s.needs {
		if n.frees {
			paths = append(paths, n.path)
		}
	}
	return paths
}

// preflight blocks the agenda on every need that the hosts do not meet.
func (c *cluster) preflight(ctx context.Context, a *agenda) {
	surveys := c.surveysFor(a.needed)
	for _, h := range c.littered() {
		s := first(surveys, func(s *survey) bool { return s.host == h.Name })
		if s == nil {
			s = c.newSurvey(h.Name, nil)
			surveys = append(surveys, s)
		}
		s.scratch = h.scratch()
	}
	c.readDisks(ctx, surveys)
	for _, s := range surveys {
		s.judge(a.Builder)
		s.warnOfScratch(a.Builder)
	}
	c.checkRoutes(ctx, a)
}

// verdictOn returns the blockers and warnings for some needs.
func (c *cluster) verdictOn(ctx context.Context, needs ...need) *job.Builder {
	surveys := c.surveysFor(needs)
	c.readDisks(ctx, surveys)
	verdict := job.NewBuilder("")
	for _, s := range surveys {
		s.judge(verdict)
	}
	return verdict
}

// ensure fails if the hosts no longer meet some needs. A plan may wait, and others
// write to the same disks, so each large write is preceded by it.
func (c *cluster) ensure(ctx context.Context, needs ...need) error {
	var errs []error
	for _, n := range c.verdictOn(ctx, needs...).Blockers {
		errs = append(errs, errors.New(n.String()))
	}
	return errors.Join(errs...)
}

// recheck returns the work of ensuring some needs.
func (c *cluster) recheck(needs ...need) work {
	return func(ctx context.Context, _ *job.Run) error { return c.ensure(ctx, needs...) }
}

// judge blocks on read-only paths and on file systems that lack room.
func (s *survey) judge(b *job.Builder) {
	const unknownRemedy = "make sure by hand that there is room"
	if s.err != nil {
		b.Warn(code.DiskUnknown, s.host, fmt.Sprintf("free space and writability were not checked: %v", s.err), unknownRemedy)
		return
	}
	var readOnly, unknown, fileSystems []string
	for _, n := range s.needs {
		p := s.paths[n.path]
		switch {
		case !p.Writable:
			readOnly = appendNew(readOnly, n.path)
		case p.FileSystem == "":
			unknown = appendNew(unknown, n.path)
		default:
			fileSystems = appendNew(fileSystems, p.FileSystem)
		}
	}
	if len(readOnly) > 0 {
		b.Block(code.PathReadOnly, s.host, "the job has to write what is read-only: "+strings.Join(readOnly, ", "),
			"check the mounts, the permissions and the immutable attribute")
	}
	if len(unknown) > 0 {
		b.Warn(code.DiskUnknown, s.host, "the free space is unknown for "+strings.Join(unknown, ", "), unknownRemedy)
	}
	for _, fs := range fileSystems {
		s.judgeRoom(b, fs)
	}
}

// judgeRoom adds up the needs on one file system. Small files may use the margin,
// so that a member on a nearly full disk can still be renewed or removed.
func (s *survey) judgeRoom(b *job.Builder, fileSystem string) {
	needs := s.on(fileSystem, s.needs)
	large := filter(needs, func(n need) bool { return n.bytes > 0 })
	if len(large) == 0 {
		large = []need{{bytes: smallFiles, purpose: "small files"}}
	} else {
		large = append(large, s.on(fileSystem, s.margin)...)
	}
	p := s.paths[needs[0].path]
	free := p.Free + s.reclaimable(fileSystem)
	total := totalOf(large)
	if total <= free {
		return
	}
	var parts []string
	for _, n := range large {
		parts = append(parts, byteSize(n.bytes)+" for "+n.purpose)
	}
	place := p.Mount
	if s.host == "" {
		place = "the control node's " + place
	}
	text := fmt.Sprintf("not enough disk space on %s: %s is needed and %s is free (%s)", place, byteSize(total), byteSize(free), strings.Join(parts, ", "))
	remedy := fmt.Sprintf("free at least %s there, or enlarge it", byteSize(total-free))
	if slices.ContainsFunc(large, func(n need) bool { return n.atMost }) {
		b.Warn(code.DiskTooSmall, s.host, text, "the run will stop unless less is needed by then; "+remedy)
		return
	}
	b.Block(code.DiskTooSmall, s.host, text, remedy)
}

// on returns the needs that lie on a file system.
func (s *survey) on(fileSystem string, needs []need) []need {
	return filter(needs, func(n need) bool { return s.paths[n.path].FileSystem == fileSystem })
}

// reclaimable returns the space on a file system that the run itself frees.
func (s *survey) reclaimable(fileSystem string) int64 {
	var total int64
	for _, name := range s.deleted() {
		if p := s.paths[name]; p.FileSystem == fileSystem {
			total += p.Used
		}
	}
	return total
}

// reportFullDisks blocks on each file system of a member that has less than twice
// its margin free.
func (s *survey) reportFullDisks(b *job.Builder) {
	if s.err != nil {
		b.Warn(code.DiskUnknown, s.host, fmt.Sprintf("its free space is unknown: %v", s.err), "")
		return
	}
	for _, n := range s.margin {
		p := s.paths[n.path]
		low := 2 * totalOf(s.on(p.FileSystem, s.margin))
		switch {
		case p.FileSystem == "":
			b.Warn(code.DiskUnknown, s.host, "the free space is unknown for "+n.path, "")
		case p.Free < low:
			text := fmt.Sprintf("%s is nearly full: %s of %s is free, and etcd crashes when it runs out", p.Mount, byteSize(p.Free), byteSize(p.Size))
			b.Block(code.DiskNearlyFull, s.host, text, fmt.Sprintf("free at least %s there, or enlarge it", byteSize(low-p.Free)))
		}
	}
}

// judgeDisks adds the members' nearly full disks, and leftovers, to a report.
func (c *cluster) judgeDisks(ctx context.Context, r *Report) {
	var surveys []*survey
	for _, h := range filter(c.state.Hosts, (*Host).Installed) {
		s := c.newSurvey(h.Name, nil)
		s.scratch = h.scratch()
		surveys = append(surveys, s)
	}
	c.readDisks(ctx, surveys)
	found := job.NewBuilder("")
	for _, s := range surveys {
		s.reportFullDisks(found)
		s.warnOfScratch(found)
	}
	r.Problems = append(r.Problems, found.Blockers...)
	r.Warnings = append(r.Warnings, found.Warnings...)
}

func totalOf(needs []need) int64 {
	var total int64
	for _, n := range needs {
		total += n.bytes
	}
	return total
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
