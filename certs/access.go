package certs

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/transport"
)

// An access is a file's mode and owners. Empty owners mean whoever runs commands.
type access struct {
	mode         fs.FileMode
	owner, group string
}

// accessFor returns the access that a file should have, and what is wrong with
// the one it has. What is safe and works stays as its installer left it.
func (h *Host) accessFor(f *File, secret bool) (want access, fault string) {
	want.mode = 0o644
	unsafe := fs.FileMode(0o002)
	if secret {
		want.mode, unsafe = 0o600, 0o027
	}
	want.owner, want.group = h.ownersIn(path.Dir(f.Path))
	if !f.Exists || !f.Mode.IsRegular() {
		return want, ""
	}
	var faults []string
	if f.Mode&unsafe == 0 && f.Mode&0o400 != 0 {
		want.mode = f.Mode.Perm()
	} else {
		faults = append(faults, fmt.Sprintf("wrong mode %04o", f.Mode.Perm()))
	}
	switch {
	case !h.mayOwn(f, want.mode):
		faults = append(faults, fmt.Sprintf("wrong owner %s:%s", f.Owner, f.Group))
	case isRoot(f.Owner) && isRoot(f.Group):
		want.owner, want.group = "", ""
	default:
		want.owner, want.group = f.Owner, f.Group
	}
	return want, strings.Join(faults, ", ")
}

// ownersIn returns the owners of a new file in a directory.
func (h *Host) ownersIn(dir string) (owner, group string) {
	if d := h.dirs[dir]; d.Exists && !isRoot(d.Owner) {
		owner, group = d.Owner, d.Group
	}
	if user := h.etcdUser(dir); user != "" && user != owner {
		owner, group = user, ""
	}
	return cmp.Or(h.layout.Owner, owner), cmp.Or(h.layout.Group, group)
}

// etcdUser returns the user other than root, if any, as whom etcd reads a directory.
func (h *Host) etcdUser(dir string) string {
	user := cmp.Or(h.plannedUser, h.unit.User)
	if user == "" || isRoot(user) || dir != path.Dir(h.pairFor(Server).Key.Path) {
		return ""
	}
	return user
}

// mayOwn reports whether a file's owners are right, given the mode it will have.
func (h *Host) mayOwn(f *File, mode fs.FileMode) bool {
	dir := path.Dir(f.Path)
	user := h.etcdUser(dir)
	switch l := h.layout; {
	case l.Group != "" && !sameUser(f.Group, l.Group):
		return false
	case l.Owner != "":
		return sameUser(f.Owner, l.Owner)
	case user != "" && f.Owner != user && mode&0o044 == 0 && h.readByEtcd(f):
		return false
	}
	return isRoot(f.Owner) || slices.Contains([]string{"etcd", user, h.dirs[dir].Owner}, f.Owner)
}

func (h *Host) readByEtcd(f *File) bool {
	server, peer := h.pairFor(Server), h.pairFor(Peer)
	return slices.Contains([]*File{h.caFile(), &server.Cert, &server.Key, &peer.Cert, &peer.Key}, f)
}

func isRoot(user string) bool { return user == "root" || user == "0" }

func sameUser(a, b string) bool { return a == b || isRoot(a) && isRoot(b) }

// dirFault says what is wrong with a directory that exists.
func dirFault(d *transport.Info) string {
	if d.Exists && d.Mode&0o002 != 0 {
		return fmt.Sprintf("wrong mode %04o: anyone can replace what it holds", d.Mode.Perm())
	}
	return ""
}
