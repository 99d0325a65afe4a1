package certs

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// A repair is what a sync does to one host.
type repair struct {
	host *Host
	// dirEdits, of directories, and then edits go into one Write, in order.
	dirEdits, edits []edit
	// revives reports that etcd cannot work with what the host holds now, and
	// retrusts that a CA file in use is replaced.
	revives, retrusts bool
	// start reports that etcd's unit is to be started afterwards.
	start bool
	// written is set by Apply.
	written bool
}

// An edit changes one file, or one pair. Keys are made and certificates signed
// only when its files are asked for.
type edit struct {
	reason, detail string
	files          func(context.Context) ([]transport.File, error)
}

func fixed(files ...transport.File) func(context.Context) ([]transport.File, error) {
	return func(context.Context) ([]transport.File, error) { return files, nil }
}

func (r *repair) steps() []keelson.Step {
	var steps []keelson.Step
	if edits := slices.Concat(r.dirEdits, r.edits); len(edits) > 0 {
		var reasons, details []string
		for _, e := range edits {
			if !slices.Contains(reasons, e.reason) {
				reasons = append(reasons, e.reason)
			}
			if e.detail != "" {
				details = append(details, e.detail)
			}
		}
		steps = append(steps, keelson.Step{ID: "write-certs", Host: r.host.Name, Action: writeFiles, Reason: strings.Join(reasons, "; "), Details: details})
	}
	if r.start {
		steps = append(steps, keelson.Step{ID: "start", Host: r.host.Name, Action: startEtcd, Reason: "it could not run with the certificates that it had"})
	}
	return steps
}

// files makes the keys and certificates, and returns all that is to be written.
func (r *repair) files(ctx context.Context) ([]transport.File, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	edits := slices.Clone(r.dirEdits)
	if r.start {
		edits = append(edits, edit{files: fixed(r.host.startMarker())})
	}
	var files []transport.File
	for _, e := range append(edits, r.edits...) {
		made, err := e.files(ctx)
		if err != nil {
			return nil, err
		}
		for _, f := range made {
			// Two paths of the layout may lead to one CA file.
			same := func(o transport.File) bool { return o.Path == f.Path && o.Content.SHA256 == f.Content.SHA256 }
			if f.Kind != transport.Regular || !slices.ContainsFunc(files, same) {
				files = append(files, f)
			}
		}
	}
	return files, nil
}

// repairOf decides what to do to a host. An error means that it is skipped.
func (y *syncer) repairOf(h *Host, links []Pair) (*repair, error) {
	if h.Err != nil {
		return nil, h.Err
	}
	r := &repair{host: h}
	r.repairDirs()
	// A copy is known for ours by sharing a CA with the host's own file. Whatever
	// could end that comes last, so that an interrupted write hides no copy.
	err := cmp.Or(y.repairPairs(r, true), y.repairBundles(r, true), y.repairBundles(r, false), y.repairPairs(r, false))
	if err != nil {
		return nil, err
	}
	r.addLinks(links)
	y.relink(r)
	// A rotation restarts the members itself.
	failing := h.unit.Active == "failed" || h.unit.Active == "activating"
	r.start = h.awaitsStart() || r.revives && y.phase == "" && failing
	if copies := y.foreignClientPairs(h); len(copies) > 0 && h.apiCerts == nil {
		y.Warn(code.ClientCertShared, h.Name, "its API server may read "+list(copies)+", a copy of another host's certificate, which a sync does not renew",
			"adopting with the option to remove stray keys makes it a link to the host's own")
	}
	for _, f := range h.namedFiles {
		if f.isLeaf() {
			y.Warn(code.CertUnmanaged, h.Name, fmt.Sprintf("etcd's %s is %s, which a sync does not renew", f.flag, f.path),
				"renew it before "+leaf.Stamp(f.certs[0].NotAfter)+", or point the flag at one of the layout's files")
		}
	}
	if others := slices.DeleteFunc(slices.Clone(h.Others), h.signsWith); len(others) > 0 {
		y.Warn(code.OtherFiles, h.Name, "it also holds "+list(others)+", which a sync leaves alone", "an audit says whether any is a key that should not be there")
	}
	return r, nil
}

// repairBundles repairs the CA files that are copies, or those that are not.
func (y *syncer) repairBundles(r *repair, copies bool) error {
	for i := range r.host.CAs {
		if f := &r.host.CAs[i]; f.isCopy == copies {
			if err := y.repairBundle(r, f); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *repair) repairDirs() {
	h := r.host
	for _, dir := range slices.Sorted(maps.Keys(h.dirs)) {
		file := transport.File{Path: dir, Kind: transport.Directory, Mode: h.layout.dirMode(dir)}
		if fault := dirFault(h.dirs[dir]); fault != "" {
			r.dirEdits = append(r.dirEdits, edit{fault, fmt.Sprintf("%s: set mode %04o", dir, file.Mode), fixed(file)})
		} else if !h.dirs[dir].Exists {
			file.Owner, file.Group = h.ownersIn(dir)
			r.dirEdits = append(r.dirEdits, edit{"missing", "", fixed(file)})
		} else if user := h.etcdUser(dir); user != "" && user != h.dirs[dir].Owner && h.dirs[dir].Mode&0o011 == 0 {
			file.Mode, file.Owner = h.dirs[dir].Mode.Perm(), user
			r.dirEdits = append(r.dirEdits, edit{"etcd's user cannot enter its directory", dir + ": set owner " + user, fixed(file)})
		}
	}
}

func (y *syncer) repairBundle(r *repair, f *File) error {
	h := r.host
	want, fault := y.bundle(f)
	if fault == "" {
		if extra := y.extraCAs(f); len(extra) > 0 {
			y.Warn(code.ExtraCA, h.Name, f.Path+" also trusts "+list(mapped(extra, pki.Describe))+", which is kept", "")
		}
		r.repairAccess(f, false)
		return nil
	}
	from := y.caFrom
	if y.phase != "" {
		from, _ = y.pkiDir.Next.Dates()
	}
	if err := y.checkClock(h, from, y.caTo); err != nil {
		return err
	}
	ours := y.knownIn(f.Certs)
	r.revives = r.revives || h.Member && f == h.caFile()
	r.retrusts = r.retrusts || f.Exists
	r.edits = append(r.edits, edit{fault, fmt.Sprintf("%s: the CA certificate (%s)", f.Path, fault), func(context.Context) ([]transport.File, error) {
		certs := want
		if y.newCA != nil {
			certs = y.issuer.Chain
		}
		return []transport.File{h.replace(f, pki.EncodeCerts(certs...), false, ours)}, nil
	}})
	return nil
}

// repairAccess rewrites a sound file whose mode or owner is wrong.
func (r *repair) repairAccess(f *File, secret bool) {
	if want, fault := r.host.accessFor(f, secret); fault != "" && f.Err == nil {
		detail := fmt.Sprintf("%s: set mode %04o and owner %s (%s)", f.Path, want.mode, cmp.Or(want.owner, "root"), fault)
		r.edits = append(r.edits, edit{fault, detail, fixed(r.host.replace(f, f.info.Data, secret, true))})
	}
}

// replace returns the record that gives a file new content. A link is followed
// only if it is known to lead to what is ours, as it may lead anywhere, and not
// if another of the host's files is there too, as that has a use of its own.
func (h *Host) replace(f *File, data []byte, secret, ours bool) transport.File {
	a, _ := h.accessFor(f, secret)
	file := transport.File{Path: f.Path, Mode: a.mode, Owner: a.owner, Group: a.group, Content: transport.Bytes(data), Replaces: f.info.SHA256}
	if !f.Exists {
		file.Replaces = transport.Nothing
	}
	leadsToOurs := ours && f.Err == nil && f.info.RealPath != ""
	if leadsToOurs && (f.info.Link == "" || !h.aliased(f)) {
		file.Path = f.info.RealPath
	}
	return file
}

// aliased reports whether another of the host's files is the same file. Two CA
// files may be one, as they hold the same.
func (h *Host) aliased(f *File) bool {
	return slices.ContainsFunc(h.Pairs, func(p HeldPair) bool {
		return slices.ContainsFunc([]File{p.Cert, p.Key}, func(o File) bool {
			return o.Path != f.Path && cmp.Or(o.info.RealPath, o.Path) == f.info.RealPath
		})
	})
}
