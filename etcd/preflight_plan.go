package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/disk"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/option"
	"github.com/keelson/keelson/transport"
)

// planStaging returns an op for each archive, and blocks on those that are missing or bad.
func (b *planBuilder) planStaging(list archives) []op {
	var ops []op
	for _, a := range list {
		if slices.Contains(option.Of(a.err), option.Checksums) {
			b.Block(code.ChecksumMissing, "", a.err.Error(), "")
		} else if a.err != nil {
			b.Block(code.ArchiveUnusable, "", a.err.Error(), "")
		}
		stagings := filter(b.stagings, a.serves)
		var hosts []string
		for _, s := range stagings {
			hosts = appendNew(hosts, s.host.Name)
			b.needs(a.releaseNeed(s.host))
		}
		step := keelson.Step{
			ID: "stage", Action: fmt.Sprintf("stage etcd %s on %s", a.version, strings.Join(hosts, ", ")),
			Reason: "it must be seen to run there before anything changes", Details: []string{"from " + a.source},
		}
		ops = append(ops, op{unit: b.unit, steps: []keelson.Step{step}, do: func(ctx context.Context, x *executor) error { return x.stageArchive(ctx, a, stagings) }})
	}
	return ops
}

// planClearScratch returns the op that deletes what interrupted runs left, if there is any.
func (v *view) planClearScratch() []op {
	const action = "delete scratch data"
	var steps []keelson.Step
	for _, h := range v.hostsWithScratch() {
		steps = append(steps, keelson.Step{ID: "clear-scratch", Host: h.Name, Action: action, Reason: "an interrupted run left it", Details: h.scratch()})
	}
	if len(steps) == 0 {
		return nil
	}
	return []op{{unit: v.spec.unitName(), steps: steps, do: func(ctx context.Context, x *executor) error { return x.clearScratch(ctx, action) }}}
}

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
func (v *view) margin(h *Host) []need {
	var inUse int64
	for _, m := range v.state.Members {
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
func (v *view) newSurvey(host string, needs []need) *survey {
	s := &survey{host: host, needs: filter(needs, func(n need) bool { return n.host == host })}
	if h := v.state.host(host); h != nil {
		s.margin = v.margin(h)
	}
	return s
}

// surveysFor returns a survey for each host that has a need and can be read.
func (v *view) surveysFor(needs []need) []*survey {
	var surveys []*survey
	for _, n := range needs {
		h := v.state.host(n.host)
		unreadable := h != nil && h.Err != nil
		known := slices.ContainsFunc(surveys, func(s *survey) bool { return s.host == n.host })
		if !unreadable && !known {
			surveys = append(surveys, v.newSurvey(n.host, needs))
		}
	}
	return surveys
}

// surveysWithScratch is [view.surveysFor] with the scratch data that the run deletes first.
func (v *view) surveysWithScratch(needs []need) []*survey {
	surveys := v.surveysFor(needs)
	for _, h := range v.hostsWithScratch() {
		s := first(surveys, func(s *survey) bool { return s.host == h.Name })
		if s == nil {
			s = v.newSurvey(h.Name, nil)
			surveys = append(surveys, s)
		}
		s.scratch = h.scratch()
	}
	return surveys
}

// judgeSurveys blocks on every need that the hosts do not meet.
func judgeSurveys(b *job.Builder, surveys []*survey) {
	for _, s := range surveys {
		s.judge(b)
		s.warnOfScratch(b)
	}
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

func totalOf(needs []need) int64 {
	var total int64
	for _, n := range needs {
		total += n.bytes
	}
	return total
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

func judgeRoutes(b *job.Builder, routes []etcdapi.Endpoint, outcomes []error) {
	for i, at := range routes {
		judgeRoute(b, at, outcomes[i])
	}
}

// judgeRoute tells from the outcome of a dial whether an address can be reached. A
// refused connection proves that it can. An SSH server reports the cause as text only.
func judgeRoute(b *job.Builder, at etcdapi.Endpoint, err error) {
	if err == nil {
		return
	}
	says := func(words ...string) bool {
		return slices.ContainsFunc(words, func(w string) bool { return strings.Contains(strings.ToLower(err.Error()), w) })
	}
	cause, _, _ := strings.Cut(err.Error(), "\n")
	text := fmt.Sprintf("its member would listen at %s, which the transport cannot reach: %s", at.URL, cause)
	noRoute := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, errors.ErrUnsupported) || says("no route", "unreachable", "timed out", "timeout", "no such host")
	switch {
	case errors.Is(err, transport.ErrUnreachable):
		b.Block(code.HostUnreachable, at.Via, cause, "")
	case errors.Is(err, transport.ErrNoForwarding):
		b.Block(code.NoForwarding, at.Via, text, "allow TCP forwarding in sshd, or have the transport dial directly")
	case errors.Is(err, io.EOF), says("refused", "reset by peer"):
	case noRoute:
		b.Block(code.NoRoute, at.Via, text, "use a transport that dials from the host, or give the control node a route to that address")
	default:
		b.Warn(code.RouteUnknown, at.Via, fmt.Sprintf("it is not known whether the transport can reach %s: %s", at.URL, cause), "")
	}
}
