package etcd

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
)

// A nextWAL is where a member that this run makes on a host keeps its WAL. It
// differs from the present member's when the caller gives wal-dir.
type nextWAL struct {
	// dir is empty for the usual place in the data directory.
	dir    string
	exists bool
	// foreign names an entry of dir that is no part of a WAL, if there is one.
	foreign string
}

// walDirOf returns the WAL directory that settings name, or "".
func walDirOf(env map[string]string) string {
	if env[envWALDir] == "" {
		return ""
	}
	return path.Clean(env[envWALDir])
}

// givenWALDir returns the caller's wal-dir for a host, or "".
func (c *cluster) givenWALDir(h *Host) string { return walDirOf(c.hostSpec(h).Settings) }

// learnNextWAL looks at the caller's wal-dir. A WAL there may have outlived the
// host's other disk, and etcd would start from it.
func (c *cluster) learnNextWAL(h *Host, a answers) {
	dir := c.givenWALDir(h)
	if dir == "" || dir == h.walDir {
		h.nextWAL = nextWAL{dir: h.walDir}
		return
	}
	listing := a.about(transport.List, dir)
	h.nextWAL = nextWAL{dir: dir, exists: listing.Exists}
	for _, entry := range listing.Entries {
		if !slices.Contains([]string{".wal", ".tmp", ".broken"}, path.Ext(entry.Path)) {
			h.nextWAL.foreign = entry.Path
		}
	}
	if !h.Installed() && h.nextWAL.foreign == "" && len(listing.Entries) > 0 {
		h.HasData = true
	}
}

// otherWALDir returns the next member's WAL directory if it has to be moved aside
// on its own account, or "".
func (h *Host) otherWALDir() string {
	dir := h.nextWAL.dir
	if dir == h.walDir || h.nextWAL.foreign != "" || h.inMemberDir(dir) {
		return ""
	}
	return dir
}

// inMemberDir reports whether a path moves with the directory "member".
func (h *Host) inMemberDir(name string) bool {
	return strings.HasPrefix(name, path.Join(h.DataDir, "member")+"/")
}

// refuseForeignWALDir blocks on a wal-dir with other files in it. etcd replaces
// the whole directory when it makes a WAL.
func refuseForeignWALDir(a *agenda, h *Host) {
	if next := h.nextWAL; next.foreign != "" {
		a.Block(code.WALDirectoryInUse, h.Name, fmt.Sprintf("wal-dir is %s, which holds %s", next.dir, next.foreign), "give a directory for the WAL alone, such as a new one inside it")
	}
}

// planWALDir takes the WAL directory from a member's final settings, in which the
// unit may have overruled the caller.
func (h *Host) planWALDir(dir string) {
	if dir != h.nextWAL.dir {
		h.nextWAL = nextWAL{dir: dir}
	}
}
