package etcd

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/release"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/transport"
)

// This file says where a member's files lie on its host, and which renames move them.

// tool returns the path of one of etcd's binaries.
func (h *Host) tool(name string) string { return path.Join(path.Dir(h.Program), name) }

// stagingDir lies beside the binaries, so that it allows running them and
// putting one in place is a rename.
func (h *Host) stagingDir() string { return h.tool(".keelson-staged" + h.fileTag) }

// staged returns the path of a staged binary.
func (h *Host) staged(version, name string) string { return path.Join(h.stagingDir(), version, name) }

// previousDir keeps the binaries and settings that ran before a restart, until
// the member is back.
func (h *Host) previousDir() string { return h.tool(".keelson-previous" + h.fileTag) }

func (h *Host) previous(name string) string { return path.Join(h.previousDir(), name) }

func (h *Host) previousEnv() string { return h.previous("etcd.env") }

// walPath returns the directory of the member's WAL, wherever that is.
func (h *Host) walPath() string {
	return cmp.Or(h.observed.WALDir, path.Join(h.DataDir, "member", "wal"))
}

// snapPath returns the directory of the member's database and raft snapshots.
func (h *Host) snapPath() string { return path.Join(h.DataDir, "member", "snap") }

// inMemberDir reports whether a path moves with the directory "member".
func (h *Host) inMemberDir(name string) bool {
	return strings.HasPrefix(name, path.Join(h.DataDir, "member")+"/")
}

// dataDirs returns the directories that hold a member's data.
func (h *Host) dataDirs() []string {
	member := path.Join(h.DataDir, "member")
	if strings.HasPrefix(h.walPath(), member+"/") {
		return []string{member}
	}
	return []string{member, h.observed.WALDir}
}

func (v *view) v2CheckDir() string {
	return path.Join(v.spec.Paths.StateDir, "etcd-v2-check"+v.spec.fileTag())
}

func (v *view) scratchDirs(h *Host) []string {
	return slices.Concat([]string{h.stagingDir(), v.v2CheckDir(), h.previousDir()}, h.restoreDirs(), h.observed.Pod.Scratch)
}

const restoreScratch = ".keelson-restore"

// restoreDirs returns the scratch directories of a restore: one inside the data
// directory, which may be a mount point, and one beside a WAL that lies elsewhere.
// Putting their content in place is then a rename.
func (h *Host) restoreDirs() []string {
	dirs := []string{path.Join(h.DataDir, restoreScratch)}
	if dir := h.nextWAL.dir; dir != "" && !h.inMemberDir(dir) {
		dirs = append(dirs, dir+restoreScratch)
	}
	return dirs
}

// restoredData returns the data directory that the tool makes.
func (h *Host) restoredData() string { return path.Join(h.restoreDirs()[0], "data") }

// restoredWAL returns where the tool puts the WAL, or "" for its usual place.
func (h *Host) restoredWAL() string {
	dirs := h.restoreDirs()
	switch {
	case len(dirs) > 1:
		return path.Join(dirs[1], "wal")
	case h.nextWAL.dir != "":
		return path.Join(h.restoredData(), strings.TrimPrefix(h.nextWAL.dir, h.DataDir))
	}
	return ""
}

// putInPlace returns the renames that install a staged release. etcd goes last,
// as its version stands for all. A static pod has none, as its manifest names the release.
func (h *Host) putInPlace(version string) []transport.File {
	if h.inPod() {
		return nil
	}
	var files []transport.File
	for _, name := range slices.Backward(binariesOf(version)) {
		if name != "etcd" || version != h.sharedVersion {
			files = append(files, moved(h.staged(version, name), h.tool(name)))
		}
	}
	return files
}

// binariesOf lists the binaries of a release, etcd first.
func binariesOf(version string) []string {
	v, err := versions.Parse(version)
	if err != nil {
		return []string{"etcd"}
	}
	return release.BinaryNames(v)
}

// moveAside returns the renames that put a stopped member's data out of etcd's
// sight. It stays inside the data directory, which may be a mount point.
func (h *Host) moveAside() []transport.File {
	var files []transport.File
	if h.hasWALDir && !h.inMemberDir(h.observed.WALDir) {
		files = append(files, moved(h.observed.WALDir, h.observed.WALDir+h.aside))
	}
	if dir := h.otherWALDir(); dir != "" && h.nextWAL.exists {
		files = append(files, moved(dir, dir+h.aside))
	}
	if member := path.Join(h.DataDir, "member"); h.hasMember {
		files = append(files, moved(member, member+h.aside))
	}
	return files
}

// asideDetails describes [Host.moveAside] for a plan.
func (h *Host) asideDetails() []string {
	var lines []string
	for _, f := range h.moveAside() {
		lines = append(lines, fmt.Sprintf("%s moves to %s", f.Target, f.Path))
	}
	return lines
}

// A nextWAL is where a member that this run makes on a host keeps its WAL. It
// differs from the present member's when the caller gives wal-dir.
type nextWAL struct {
	// dir is empty for the usual place in the data directory.
	dir    string
	exists bool
	// foreign names an entry of dir that is no part of a WAL, if there is one.
	foreign string
}

// walDirOf returns the host's path of the WAL directory that settings name, or "".
func (h *Host) walDirOf(env map[string]string) string {
	if env[config.EnvWALDir] == "" {
		return ""
	}
	return path.Clean(h.observed.HostPath(env[config.EnvWALDir]))
}

// givenWALDir returns the caller's wal-dir for a host, or "".
func (v *view) givenWALDir(h *Host) string { return h.walDirOf(v.hostSpec(h).Settings) }

// otherWALDir returns the next member's WAL directory if it has to be moved aside
// on its own account, or "".
func (h *Host) otherWALDir() string {
	dir := h.nextWAL.dir
	if dir == h.observed.WALDir || h.nextWAL.foreign != "" || h.inMemberDir(dir) {
		return ""
	}
	return dir
}

// diskFacts is what inspection learns of the files that take a host's space.
type diskFacts struct {
	// scratchDirs lists those that exist and that no later run needs.
	scratchDirs []string
	// defragFiles lists the copies of the database that defragmenting has begun.
	defragFiles []string
	// walBytes is the size of the WAL and the raft snapshots.
	walBytes int64
}

// defragPattern matches the copy that etcd writes while it defragments.
const defragPattern = "db.tmp.*"

// scratch returns the paths that may be deleted under the lock.
//
// etcd crashes if it loses a copy that it is still writing. It serves no read
// meanwhile, so a read that followed the listing shows that every copy is dead.
func (h *Host) scratch() []string {
	defragmenting := h.running() && h.askErr != nil
	if defragmenting || !h.Installed() || h.observed.ReadOnlyReason != "" {
		return h.scratchDirs
	}
	return slices.Concat(h.scratchDirs, h.defragFiles)
}

// hostsWithScratch returns the hosts whose scratch data this run may delete.
func (v *view) hostsWithScratch() []*Host {
	return filter(v.reachable(), func(h *Host) bool { return len(h.scratch()) > 0 && v.spec.mayChange(h.Name) })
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

func absent(name string) transport.File { return transport.File{Path: name, Kind: transport.Absent} }

func moved(from, to string) transport.File {
	return transport.File{Path: to, Kind: transport.Moved, Target: from}
}

func privateDir(name string) transport.File {
	return transport.File{Path: name, Kind: transport.Directory, Mode: 0o700}
}
