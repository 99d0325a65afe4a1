package etcd

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd/internal/journal"
)

// A need is a path that a step writes on a host. The plan is refused unless every
// such path is writable, and each file system has room for the sum of its needs.
type need struct {
	// host is empty for the control node.
	host, path string
	// bytes is zero for a few small files and for renames.
	bytes int64
	// purpose says what takes the bytes, such as "a copy of the WAL".
	purpose string
	// atMost marks a size that an earlier step may shrink, so that the plan only warns.
	atMost bool
	// frees marks a path that is deleted, and whose space the other needs may have.
	frees bool
}

const (
	// walSegment is the size of each WAL file. etcd keeps the next one allocated.
	walSegment = 64_000_000
	// releaseEstimate stands for the size of a release that is yet to be downloaded.
	releaseEstimate = 100 << 20
)

// writes returns the needs of small files or renames at some paths.
func writes(host string, paths ...string) []need {
	var needs []need
	for _, p := range filter(paths, func(p string) bool { return p != "" }) {
		needs = append(needs, need{host: host, path: p})
	}
	return needs
}

// space returns the need for room at a path.
func (h *Host) space(path string, bytes int64, purpose string) need {
	return need{host: h.Name, path: path, bytes: bytes, purpose: purpose}
}

// recordNeeds is what opening or closing a job's record needs.
func (v *view) recordNeeds(h *Host) []need { return writes(h.Name, v.spec.recordPath()) }

// envNeeds is what changing the environment file needs.
func (h *Host) envNeeds() []need {
	return writes(h.Name, cmp.Or(h.observed.FileInfo.RealPath, h.EnvFile), h.observed.Pod.HeldPath)
}

// unitNeeds is what writing, enabling or disabling the unit needs.
func (v *view) unitNeeds(h *Host) []need { return writes(h.Name, path.Dir(h.observed.Definition)) }

// restartNeeds is what a restart in a roll needs, unless it changes settings too.
func (v *view) restartNeeds(h *Host) []need {
	needs := append(v.recordNeeds(h), writes(h.Name, h.previousDir(), h.DataDir)...)
	if h.inPod() {
		needs = append(needs, h.envNeeds()...) // A restart moves the manifest.
	}
	return needs
}

// decommissionNeeds is what stopping a member for good and moving its data aside needs.
func (v *view) decommissionNeeds(h *Host) []need {
	needs := v.recordNeeds(h)
	if h.observed.Enabled() {
		needs = append(needs, v.unitNeeds(h)...)
	}
	for _, f := range h.moveAside() {
		needs = append(needs, writes(h.Name, f.Path)...)
	}
	return needs
}

// memberFileNeeds is what giving a host a member's unit and settings needs.
func (v *view) memberFileNeeds(h *Host) []need {
	return slices.Concat(v.recordNeeds(h), v.unitNeeds(h), h.envNeeds(), writes(h.Name, h.DataDir))
}

// dataNeeds is the room for a new member's WAL, and for the database that it is sent.
func (v *view) dataNeeds(n newcomer) []need {
	h := n.host
	needs := []need{h.space(cmp.Or(h.walDirOf(n.env), h.DataDir), 2*walSegment, "a new WAL")}
	if size := v.state.largestDB(); size > 0 {
		needs = append(needs, h.space(h.DataDir, size, "a copy of the database"))
	}
	return needs
}

// snapshotNeed is the room on the control node for a snapshot.
func (v *view) snapshotNeed(file string) need {
	return need{path: filepath.Dir(file), bytes: v.state.largestDB(), purpose: filepath.Base(file)}
}

// v2CheckNeed is the room for the copy on which the v2 store is checked.
func (v *view) v2CheckNeed(h *Host, bytes int64) need {
	return h.space(v.v2CheckDir(), bytes, "a copy of the WAL")
}

// defragNeed is the room for the copy that defragmenting makes.
func (h *Host) defragNeed(m *Member) need {
	return h.space(h.snapPath(), m.DBSizeInUse, "a defragmented copy of the database")
}

// needNewMember declares all that making a member needs, apart from its release.
func (v *view) needNewMember(b *planBuilder, n newcomer) {
	b.needs(v.memberFileNeeds(n.host)...)
	b.needsRoute(n)
	keepsData := n.host.Unfinished == journal.Install && n.host.HasData
	if !keepsData {
		b.needs(v.dataNeeds(n)...)
	}
}

// restoredNeeds is the room for the data that a restore makes of a snapshot.
func (r *restoration) restoredNeeds(h *Host) []need {
	dirs := h.restoreDirs()
	return []need{
		h.space(dirs[0], r.snapshot.Size, "the restored database"),
		h.space(dirs[len(dirs)-1], 2*walSegment, "a new WAL"),
	}
}

// prepareNeeds is the room for a snapshot and for the data made of it.
func (r *restoration) prepareNeeds(h *Host) []need {
	return append(r.restoredNeeds(h), h.space(h.restoreDirs()[0], r.snapshot.Size, "the snapshot"))
}

// releaseNeed is the room for a staged release.
func (a *archive) releaseNeed(h *Host) need {
	size := int64(releaseEstimate)
	if a.release != nil {
		size = 0
		for _, content := range a.release.Binaries {
			size += content.Size
		}
		if h.canUnpack {
			size += a.release.Archive.Size
		}
	}
	return h.space(h.stagingDir(), size, "etcd "+a.version)
}

// certNeeds is what writing a host's certificates needs.
func certNeeds(h *certs.Host) []need {
	var paths []string
	for _, f := range h.CAs {
		paths = append(paths, f.Path)
	}
	for _, p := range h.Pairs {
		paths = append(paths, p.Cert.Path, p.Key.Path)
	}
	return writes(h.Name, paths...)
}

// declareNeeds declares what a rotation writes: every host's certificates, and what
// restarting the members takes.
func (r *rotationView) declareNeeds(b *planBuilder) {
	for _, h := range r.held.Hosts {
		if h.Err == nil {
			b.needs(certNeeds(h)...)
		}
	}
	for _, h := range filter(r.reachable(), func(h *Host) bool { return !r.byHook(h) }) {
		b.needs(r.restartNeeds(h)...)
	}
}
