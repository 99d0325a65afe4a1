package etcd

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"

	"github.com/keelson/keelson/certs"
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

// needs declares what the agenda's steps write.
func (a *agenda) needs(needs ...need) {
	for _, n := range needs {
		if !slices.Contains(a.needed, n) {
			a.needed = append(a.needed, n)
		}
	}
}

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

// walPath returns the directory of the member's WAL, wherever that is.
func (h *Host) walPath() string { return cmp.Or(h.walDir, path.Join(h.DataDir, "member", "wal")) }

// snapPath returns the directory of the member's database and raft snapshots.
func (h *Host) snapPath() string { return path.Join(h.DataDir, "member", "snap") }

// recordNeeds is what opening or closing a job's record needs.
func (c *cluster) recordNeeds(h *Host) []need { return writes(h.Name, c.recordPath()) }

// envNeeds is what changing the environment file needs.
func (h *Host) envNeeds() []need { return writes(h.Name, cmp.Or(h.fileInfo.RealPath, h.EnvFile)) }

// unitNeeds is what writing, enabling or disabling the unit needs.
func (c *cluster) unitNeeds(h *Host) []need { return writes(h.Name, path.Dir(c.unitFile(h).Path)) }

// restartNeeds is what a restart in a roll needs, unless it changes settings too.
func (c *cluster) restartNeeds(h *Host) []need {
	return append(c.recordNeeds(h), writes(h.Name, h.previousDir(), h.DataDir)...)
}

// vacateNeeds is what stopping a member for good and moving its data aside needs.
func (c *cluster) vacateNeeds(h *Host) []need {
	needs := c.recordNeeds(h)
	if h.unit.Enabled {
		needs = append(needs, c.unitNeeds(h)...)
	}
	for _, f := range h.moveAside() {
		needs = append(needs, writes(h.Name, f.Path)...)
	}
	return needs
}

// memberFileNeeds is what giving a host a member's unit and settings needs.
func (c *cluster) memberFileNeeds(h *Host) []need {
	return slices.Concat(c.recordNeeds(h), c.unitNeeds(h), h.envNeeds(), writes(h.Name, h.DataDir))
}

// dataNeeds is the room for a new member's WAL, and for the database that it is sent.
func (c *cluster) dataNeeds(n newcomer) []need {
	h := n.host
	needs := []need{h.space(cmp.Or(n.env[envWALDir], h.DataDir), 2*walSegment, "a new WAL")}
	if size := c.state.largestDB(); size > 0 {
		needs = append(needs, h.space(h.DataDir, size, "a copy of the database"))
	}
	return needs
}

func (s *State) largestDB() int64 {
	var largest int64
	for _, m := range s.Members {
		largest = max(largest, m.DBSize)
	}
	return largest
}

// snapshotNeed is the room on the control node for a snapshot.
func (c *cluster) snapshotNeed(file string) need {
	return need{path: filepath.Dir(file), bytes: c.state.largestDB(), purpose: filepath.Base(file)}
}

// v2CheckNeed is the room for the copy on which the v2 store is checked.
func (c *cluster) v2CheckNeed(h *Host, bytes int64) need {
	return h.space(c.v2CheckDir(), bytes, "a copy of the WAL")
}

// defragNeed is the room for the copy that defragmenting makes.
func (h *Host) defragNeed(m *Member) need {
	return h.space(h.snapPath(), m.DBSizeInUse, "a defragmented copy of the database")
}

// needNewMember declares all that making a member needs, apart from its release.
func (c *cluster) needNewMember(a *agenda, n newcomer) {
	a.needs(c.memberFileNeeds(n.host)...)
	a.needsRoute(n)
	keepsData := n.host.Unfinished == jobInstall && n.host.HasData
	if !keepsData {
		a.needs(c.dataNeeds(n)...)
	}
}

// restoredNeeds is the room for the data that a restore makes of a snapshot.
func (r *restore) restoredNeeds(h *Host) []need {
	dirs := h.restoreDirs()
	return []need{
		h.space(dirs[0], r.snapshot.Size, "the restored database"),
		h.space(dirs[len(dirs)-1], 2*walSegment, "a new WAL"),
	}
}

// prepareNeeds is the room for a snapshot and for the data made of it.
func (r *restore) prepareNeeds(h *Host) []need {
	return append(r.restoredNeeds(h), h.space(h.restoreDirs()[0], r.snapshot.Size, "the snapshot"))
}

// releaseNeed is the room for a staged release.
func (s *stock) releaseNeed(sh shipment) need {
	size := int64(releaseEstimate)
	if r := s.releases[build{sh.version, sh.host.Arch}]; r != nil {
		size = 0
		for _, content := range r.programs {
			size += content.Size
		}
	}
	return sh.host.space(sh.host.stagingDir(), size, "etcd "+sh.version)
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
func (r *rotation) declareNeeds(a *agenda) {
	for _, h := range r.held.Hosts {
		if h.Err == nil {
			a.needs(certNeeds(h)...)
		}
	}
	for _, h := range filter(r.reachable(), func(h *Host) bool { return h.frozen == "" }) {
		a.needs(r.restartNeeds(h)...)
	}
}
