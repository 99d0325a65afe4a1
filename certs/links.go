package certs

import (
	"fmt"
	"path"
	"slices"

	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// sharesClientPath reports whether the host's API server may be configured with
// the path of another host's client pair.
func (h *Host) sharesClientPath() bool {
	return h.Err == nil && h.layout.LinkClients && h.host.Has(inventory.ControlPlane) && h.pairFor(Client) != nil
}

// entry returns what a listed directory holds at a path, or nil.
func (h *Host) entry(p string) *transport.Info {
	dir := h.dirs[path.Dir(p)]
	if dir == nil {
		return nil
	}
	i := slices.IndexFunc(dir.Entries, func(e transport.Info) bool { return path.Clean(e.Path) == p })
	if i < 0 {
		return nil
	}
	return &dir.Entries[i]
}

// clientLinks returns the client pairs whose paths
// some control-plane host holds as links to its own pair.
func (s *State) clientLinks() []Pair {
	var sharers []*Host
	for _, h := range s.Hosts {
		if h.sharesClientPath() {
			sharers = append(sharers, h)
		}
	}
	var links []Pair
	for _, named := range sharers {
		p := named.pairFor(Client)
		if slices.ContainsFunc(sharers, func(h *Host) bool {
			e := h.entry(p.Cert.Path)
			return e != nil && linkTarget(*e) == h.pairFor(Client).Cert.Path
		}) {
			links = append(links, Pair{Cert: p.Cert.Path, Key: p.Key.Path})
		}
	}
	return links
}

// addLinks gives a control-plane host that gets its first client pair the links
// that the others have. They come before the pair, so that an interrupted run is repeated.
func (r *repair) addLinks(links []Pair) {
	h := r.host
	if !h.sharesClientPath() || h.pairFor(Client).Cert.Exists {
		return
	}
	own := h.pairFor(Client)
	for _, l := range links {
		if l.Cert != own.Cert.Path && h.entry(l.Cert) == nil {
			r.edits = slices.Insert(r.edits, 0, edit{"missing",
				fmt.Sprintf("%s: a link to the host's own certificate, as the API servers share one path", l.Cert),
				fixed(link(l.Key, own.Key.Path), link(l.Cert, own.Cert.Path))})
		}
	}
}

// foreignClientPairs returns the other control planes' client certificates that
// a host holds as files of their own, where it might have links.
func (c *cluster) foreignClientPairs(h *Host) []string {
	var paths []string
	for _, p := range c.controlPlanes {
		if h.sharesClientPath() && slices.Contains(h.Others, p.Cert) {
			paths = append(paths, p.Cert)
		}
	}
	return paths
}

// takeCopy adds a copy of the client's files to the host's own, if it is whole
// and of the same CA. A plugin may as well have an etcd of its own.
func (h *Host) takeCopy(c Copy, dir transport.Info, bundles *bundleCache) error {
	entries := map[string]transport.Info{}
	for _, e := range dir.Entries {
		entries[path.Clean(e.Path)] = e
	}
	file := func(name string) File { return File{Path: path.Join(c.Dir, name), isCopy: true} }
	for _, name := range []string{c.CA, c.Cert, c.Key} {
		e, found := entries[file(name).Path]
		if !found || e.Link != "" { // a link follows by itself
			return nil
		}
	}
	cas := []File{file(c.CA)}
	pairs := []HeldPair{{Uses: []Use{Client}, Cert: file(c.Cert), Key: file(c.Key), cn: h.layout.Client.CN}}
	err := takeFiles(cas, pairs, bundles, func(name string) transport.Info { return entries[name] })
	if err == nil && (&pki.CA{Chain: cas[0].Certs}).In(h.caFile().Certs) {
		h.CAs = append(h.CAs, cas...)
		h.Pairs = append(h.Pairs, pairs...)
		h.dirs[path.Clean(c.Dir)] = &dir
	}
	return err
}

func link(from, to string) transport.File {
	if path.Dir(from) == path.Dir(to) {
		to = path.Base(to)
	}
	return transport.File{Path: from, Kind: transport.Symlink, Target: to}
}
