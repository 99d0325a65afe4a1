package transporttest

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"strings"
	"syscall"

	"github.com/keelson/keelson/internal/shell"
	"github.com/keelson/keelson/transport"
)

// ample is the free space of a file system that was given no size.
const ample = 100 << 30

// runDir is in memory on real hosts, so it does not fill up with "/".
const runDir = "/run"

// SetFree makes dir a file system of its own, of such a size that so many bytes
// are free now. A Write, a copy or an [Host.Allocate] that does not fit fails with
// ENOSPC. Until then "/" and "/run" are the only ones, and never fill up.
func (h *Host) SetFree(dir string, bytes int64) {
	h.must(func() error {
		if _, err := h.mkdirAll(dir); err != nil {
			return err
		}
		_, mount := h.find(dir, true)
		if h.sizes == nil {
			h.sizes = map[string]int64{}
		}
		h.sizes[mount] = h.usedOn(mount) + bytes
		return nil
	})
}

// Free returns the free bytes of the file system on which a path is, or would be.
func (h *Host) Free(name string) int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.free(name)
}

// SetReadOnly makes every change in and below dir fail with EROFS, or ends that.
// The methods that set a test up are not held to it.
func (h *Host) SetReadOnly(dir string, readOnly bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.readOnly == nil {
		h.readOnly = map[string]bool{}
	}
	_, dir = h.find(dir, true)
	h.readOnly[dir] = readOnly
}

// Allocate makes a file, new or not, take size bytes without holding them in
// memory. Its content stays. If that does not fit, it takes what is free and fails.
func (h *Host) Allocate(name string, size int64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.writable(name); err != nil {
		return err
	}
	n, _ := h.find(name, true)
	if n == nil {
		n = h.newFile(nil, 0o600)
		if err := h.put(name, n); err != nil {
			return err
		}
	}
	n.allocated = min(size, n.size()+h.free(name))
	if n.allocated < size {
		return &fs.PathError{Op: "write", Path: name, Err: syscall.ENOSPC}
	}
	return nil
}

// The functions below need the host's lock, unless they take it.

func (n *node) size() int64 { return max(int64(len(n.data)), n.allocated) }

// total returns the size of a tree.
func (n *node) total() int64 {
	total := n.size()
	for _, child := range n.children {
		total += child.total()
	}
	return total
}

func (h *Host) isMount(dir string) bool {
	_, sized := h.sizes[dir]
	return sized || dir == "/" || dir == runDir
}

func (h *Host) mountOf(name string) string {
	_, dir := h.find(name, true)
	for !h.isMount(dir) {
		dir = path.Dir(dir)
	}
	return dir
}

// usedOn returns the size of the tree at dir, without the file systems below it.
func (h *Host) usedOn(dir string) int64 {
	var walk func(name string, n *node) int64
	walk = func(name string, n *node) int64 {
		used := n.size()
		for base, child := range n.children {
			if below := path.Join(name, base); !h.isMount(below) {
				used += walk(below, child)
			}
		}
		return used
	}
	n, _ := h.find(dir, true)
	if n == nil {
		return 0
	}
	return walk(dir, n)
}

func (h *Host) free(name string) int64 {
	if len(h.sizes) == 0 {
		return ample
	}
	mount := h.mountOf(name)
	size, sized := h.sizes[mount]
	if !sized {
		return ample
	}
	return max(0, size-h.usedOn(mount))
}

// writable fails if any of the paths is read-only.
func (h *Host) writable(names ...string) error {
	for _, name := range names {
		_, resolved := h.find(name, false)
		for dir, readOnly := range h.readOnly {
			if readOnly && strings.HasPrefix(resolved+"/", strings.TrimSuffix(dir, "/")+"/") {
				return &fs.PathError{Op: "write", Path: name, Err: syscall.EROFS}
			}
		}
	}
	return nil
}

// admit fails a Write that the disks do not allow. As on a real host, new content
// needs room beside the files that it replaces.
func (h *Host) admit(files []transport.File) error {
	staged := map[string]int64{}
	for _, f := range files {
		names := []string{f.Path}
		if f.Kind == transport.Moved {
			names = append(names, f.Target)
		}
		if err := h.writable(names...); err != nil {
			return err
		}
		if f.Kind != transport.Regular {
			continue
		}
		mount := h.mountOf(f.Path)
		staged[mount] += max(1, f.Content.Size)
		if staged[mount] > h.free(mount) {
			return &fs.PathError{Op: "write", Path: f.Path, Err: syscall.ENOSPC}
		}
	}
	return nil
}

// putCopy places a copy of a tree. As with cp, one that does not fit is left cut
// short, on a full disk.
func (h *Host) putCopy(name string, n *node) error {
	if err := h.writable(name); err != nil {
		return err
	}
	free := h.free(name)
	if n.total() <= free {
		return h.put(name, n.clone())
	}
	part := h.newFile(nil, 0o600)
	part.allocated = free
	if err := h.put(name, part); err != nil {
		return err
	}
	return &fs.PathError{Op: "write", Path: name, Err: syscall.ENOSPC}
}

// setEnabled stands for the link that systemctl makes or removes. It takes the lock.
func (h *Host) setEnabled(u *unit, enabled bool) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if u.enabled == enabled {
		return nil
	}
	if err := h.writable("/etc/systemd/system"); err != nil {
		return err
	}
	u.enabled = enabled
	return nil
}

// fillDisks leaves at most so many bytes free on each file system but "/run".
func (h *Host) fillDisks(leave int64) (undo func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	before := h.sizes
	filled := map[string]int64{"/": 0}
	maps.Copy(filled, before)
	for mount := range filled {
		if mount != runDir {
			filled[mount] = h.usedOn(mount) + min(leave, h.free(mount))
		}
	}
	h.sizes = filled
	return func() { h.locked(func() { h.sizes = before }) }
}

// diskProbe answers the script with which workflows run df, du and "test -w".
func diskProbe(_ context.Context, inv Invocation) error {
	paths, measured, _ := shell.ParseDiskProbe(inv.Args)
	h := inv.Host
	h.mu.Lock()
	defer h.mu.Unlock()
	report := func(name string, size int64) {
		access := "rw"
		if h.writable(name) != nil {
			access = "ro"
		}
		mount := h.mountOf(name)
		used, free := h.usedOn(mount), h.free(mount)
		fmt.Fprintf(inv.Stdout, "%s %d - fake %d %d %d %d%% %s\n",
			access, size>>10, max(1, (used+free)>>10), used>>10, free>>10, 100*used/max(1, used+free), mount)
	}
	for _, name := range paths {
		report(name, 0)
	}
	for _, name := range measured {
		var size int64
		if n, _ := h.find(name, false); n != nil {
			size = n.total()
		}
		report(name, size)
	}
	return nil
}

func isDiskProbe(args []string) bool {
	_, _, ok := shell.ParseDiskProbe(args)
	return ok
}
