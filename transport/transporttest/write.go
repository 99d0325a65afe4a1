package transporttest

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/keelson/keelson/transport"
)

// Write implements [transport.Transport].
func (hs *Hosts) Write(ctx context.Context, host string, files ...transport.File) error {
	if len(files) == 0 {
		return nil
	}
	call := Call{Host: host, Op: "write", Args: make([]string, len(files))}
	for i, f := range files {
		call.Args[i] = f.Path
	}
	return hs.on(ctx, call, func(h *Host) error {
		contents, err := readContents(files)
		if err != nil {
			return err
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		for _, f := range files {
			if err := h.expect(f); err != nil {
				return err
			}
		}
		if err := h.admit(files); err != nil {
			return fmt.Errorf("writing files: %w", err)
		}
		// Try the change on a copy first, so that a failure leaves all as it was.
		tree := h.root
		h.root = tree.clone()
		err = h.apply(files, contents)
		h.root = tree
		if err != nil {
			return fmt.Errorf("writing files: %w", err)
		}
		return h.apply(files, contents)
	})
}

func readContents(files []transport.File) ([][]byte, error) {
	contents := make([][]byte, len(files))
	staged := map[string]bool{}
	for i, f := range files {
		if err := f.Validate(); err != nil {
			return nil, err
		}
		if f.Kind == transport.Regular || f.Kind == transport.Symlink {
			if staged[path.Clean(f.Path)] {
				return nil, fmt.Errorf("%s is given twice", f.Path)
			}
			staged[path.Clean(f.Path)] = true
		}
		if f.Kind != transport.Regular || f.Content.Open == nil {
			continue
		}
		r, err := f.Content.Open()
		if err == nil {
			contents[i], err = io.ReadAll(r)
			err = cmp.Or(err, r.Close())
		}
		if err != nil {
			return nil, fmt.Errorf("reading the content for %s: %w", f.Path, err)
		}
		if got := transport.Bytes(contents[i]); got.Size != f.Content.Size || got.SHA256 != f.Content.SHA256 {
			return nil, fmt.Errorf("the content for %s arrived truncated or damaged", f.Path)
		}
	}
	return contents, nil
}

// expect checks what a real host checks before it changes anything.
func (h *Host) expect(f transport.File) error {
	for _, name := range []string{f.Owner, f.Group} {
		if strings.Trim(name, "0123456789") != "" && !h.users[name] {
			return fmt.Errorf("writing files: chown: invalid user: %q", name)
		}
	}
	info := h.info(f.Path, true, 0)
	absentAsExpected := f.Replaces == transport.Nothing && !info.Exists
	if f.Replaces == "" || f.Replaces == info.SHA256 || absentAsExpected {
		return nil
	}
	return fmt.Errorf("%s %w; plan again", f.Path, transport.ErrStale)
}

func (h *Host) apply(files []transport.File, contents [][]byte) (err error) {
	for i, f := range files {
		var n *node
		switch f.Kind {
		case transport.Regular:
			n = h.newFile(contents[i], f.Mode)
			err = h.put(f.Path, n)
		case transport.Symlink:
			n = h.newLink(f.Target)
			err = h.put(f.Path, n)
		case transport.Directory:
			n, err = h.mkdirAll(f.Path)
			if err == nil {
				n.mode = fs.ModeDir | f.Mode.Perm()
			}
		case transport.Moved:
			err = h.move(f.Target, f.Path)
		case transport.Absent:
			if old, _ := h.find(f.Path, false); old != nil && len(old.children) > 0 {
				return fmt.Errorf("%s: Directory not empty", f.Path)
			}
			h.unlink(f.Path)
		}
		if err != nil {
			return err
		}
		if n != nil {
			n.owner, n.group = cmp.Or(f.Owner, n.owner), cmp.Or(f.Group, n.group)
		}
	}
	return nil
}
