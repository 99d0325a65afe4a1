package transporttest

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"time"

	"github.com/keelson/keelson/transport"
)

// The methods that change files are for setting a test up. They make missing
// parents, and panic when asked for what cannot be, such as a file below a file.

// WriteFile puts a file, owned by root, in place of any file or link.
func (h *Host) WriteFile(name string, data []byte, mode fs.FileMode) {
	h.must(func() error { return h.put(name, h.newFile(bytes.Clone(data), mode)) })
}

// Mkdir makes a directory, or sets the mode of one that exists.
func (h *Host) Mkdir(name string, mode fs.FileMode) {
	h.must(func() error {
		n, err := h.mkdirAll(name)
		if err == nil {
			n.mode = fs.ModeDir | mode.Perm()
		}
		return err
	})
}

// Symlink makes name a symbolic link to target.
func (h *Host) Symlink(target, name string) {
	h.must(func() error { return h.put(name, h.newLink(target)) })
}

// Chown sets a path's owner and group, where they are not empty. The host knows
// those names from then on; a Write for a name that it does not know fails.
func (h *Host) Chown(name, owner, group string) {
	h.must(func() error {
		n, _ := h.find(name, true)
		if n == nil {
			return fmt.Errorf("%s does not exist", name)
		}
		h.users[owner], h.users[group] = true, true
		n.owner, n.group = cmp.Or(owner, n.owner), cmp.Or(group, n.group)
		return nil
	})
}

// Remove removes a path and all below it, if it exists.
func (h *Host) Remove(name string) { h.locked(func() { h.unlink(name) }) }

// ReadFile returns a file's content, following links.
func (h *Host) ReadFile(name string) ([]byte, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	n, _ := h.find(name, true)
	if n == nil || !n.mode.IsRegular() {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return bytes.Clone(n.data), nil
}

// Stat answers a [transport.Hash] query.
func (h *Host) Stat(name string) transport.Info {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.info(name, true, 0)
}

// Files returns everything below a directory by path, each answered as a
// [transport.Contents] query. Comparing two results shows whether anything
// changed; the times of directories are left out for that purpose.
func (h *Host) Files(dir string) map[string]transport.Info {
	h.mu.Lock()
	defer h.mu.Unlock()
	files := map[string]transport.Info{}
	var walk func(dir string)
	walk = func(dir string) {
		for _, base := range h.names(dir) {
			name := path.Join(dir, base)
			info := h.info(name, true, transport.MaxContent)
			if info.Err != nil {
				info = h.info(name, true, 0)
			}
			if info.Mode.IsDir() {
				info.ModTime = time.Time{}
				if info.Link == "" {
					walk(name)
				}
			}
			files[name] = info
		}
	}
	walk(dir)
	return files
}

func (h *Host) must(do func() error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := do(); err != nil {
		panic("transporttest: " + h.name + ": " + err.Error())
	}
}
