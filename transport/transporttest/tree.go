package transporttest

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/transport"
)

// The file system of a host. Every function here needs the host's lock.

// A node is a file, a directory or a link. Its data is never changed in place.
type node struct {
	mode         fs.FileMode
	owner, group string
	modTime      time.Time
	data         []byte
	allocated    int64 // the space that it takes, if that is more than its data
	sha256       string
	link         string
	children     map[string]*node
}

const home = "/root"

var errNotDir = errors.New("not a directory")

func (h *Host) format() {
	h.root = h.newNode(fs.ModeDir | 0o755)
	for _, dir := range []string{home, "/tmp", "/run", "/var/lib", "/usr/local/bin", "/etc/systemd/system"} {
		_, _ = h.mkdirAll(dir) // cannot fail in an empty tree
	}
}

func (h *Host) newNode(mode fs.FileMode) *node {
	n := &node{mode: mode, owner: "root", group: "root", modTime: h.now()}
	if mode.IsDir() {
		n.children = map[string]*node{}
	}
	return n
}

func (h *Host) newFile(data []byte, mode fs.FileMode) *node {
	n := h.newNode(mode.Perm())
	sum := sha256.Sum256(data)
	n.data, n.sha256 = data, hex.EncodeToString(sum[:])
	return n
}

func (h *Host) newLink(target string) *node {
	n := h.newNode(fs.ModeSymlink | fs.ModePerm)
	n.link = target
	return n
}

func absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(home, name)
}

// find returns the node at a path, or nil, and the path with links resolved.
func (h *Host) find(name string, followLast bool) (n *node, resolved string) {
	name = absolute(name)
restart:
	for range 40 { // as many links as Linux follows
		n, resolved = h.root, "/"
		parts := strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
		for i, part := range parts {
			child, rest := n.children[part], path.Join(parts[i+1:]...)
			if child == nil {
				return nil, path.Join(resolved, part, rest)
			}
			if child.link != "" && (followLast || rest != "") {
				name = path.Join(child.link, rest)
				if !path.IsAbs(name) {
					name = path.Join(resolved, name)
				}
				continue restart
			}
			n, resolved = child, path.Join(resolved, part)
		}
		return n, resolved
	}
	return nil, name
}

func (h *Host) mkdirAll(dir string) (*node, error) {
	n, _ := h.find(dir, true)
	if n == nil {
		if link, _ := h.find(dir, false); link != nil {
			return nil, fmt.Errorf("%s is %w", dir, errNotDir)
		}
		n = h.newNode(fs.ModeDir | 0o755)
		return n, h.put(dir, n)
	}
	if !n.mode.IsDir() {
		return nil, fmt.Errorf("%s is %w", dir, errNotDir)
	}
	return n, nil
}

// put places a node at a path that is not a directory, making its parents.
func (h *Host) put(name string, n *node) error {
	dir, base := path.Split(absolute(name))
	parent, err := h.mkdirAll(dir)
	if err != nil {
		return err
	}
	if old := parent.children[base]; old != nil && old.mode.IsDir() {
		return fmt.Errorf("%s is a directory", name)
	}
	parent.children[base], parent.modTime = n, h.now()
	return nil
}

func (h *Host) unlink(name string) {
	dir, base := path.Split(absolute(name))
	if parent, _ := h.find(dir, true); parent != nil && parent.children[base] != nil {
		delete(parent.children, base)
		parent.modTime = h.now()
	}
}

func (h *Host) move(from, to string) error {
	n, resolved := h.find(from, false)
	if n == nil {
		return fmt.Errorf("%s does not exist", from)
	}
	if _, dest := h.find(to, false); strings.HasPrefix(dest+"/", resolved+"/") {
		return fmt.Errorf("cannot move %s into itself", from)
	}
	if err := h.put(to, n); err != nil {
		return err
	}
	h.unlink(from)
	return nil
}

// clone copies a tree, sharing the data.
func (n *node) clone() *node {
	c := *n
	c.children = maps.Clone(n.children)
	for name, child := range n.children {
		c.children[name] = child.clone()
	}
	return &c
}

// info answers a question about a path. It gives content of up to limit bytes,
// and with a limit of zero only the hash.
func (h *Host) info(name string, hash bool, limit int) transport.Info {
	info := transport.Info{Path: name}
	n, _ := h.find(name, false)
	if n == nil {
		return info
	}
	info.Exists, info.Mode = true, n.mode
	info.Link = n.link
	if n.link != "" {
		n, info.RealPath = h.find(name, true)
		if n == nil {
			return info
		}
	}
	info.Mode, info.Size, info.ModTime = n.mode, n.size(), n.modTime
	info.Owner, info.Group = n.owner, n.group
	switch {
	case !hash || !n.mode.IsRegular():
	case limit == 0:
		info.SHA256 = n.sha256
	case len(n.data) > limit:
		info.Err = fmt.Errorf("%s is larger than %d bytes", name, limit)
	default:
		info.SHA256, info.Data = n.sha256, append([]byte{}, n.data...)
	}
	return info
}

// names returns a directory's entries in order.
func (h *Host) names(dir string) []string {
	n, _ := h.find(dir, true)
	if n == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(n.children))
}
