package certs

import (
	"fmt"
	"path"
	"slices"

	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// sharesClientPath reports whether the host's API server may be configured with
// the path of another host's client pair.
func (h *HostState) sharesClientPath() bool {
	return h.Err == nil && h.layout.LinkClients && h.host.Has(inventory.ControlPlane) && h.pairFor(Client) != nil
}

// entry returns what a listed folder holds at a path, or nil.
func (h *HostState) entry(p string) *transport.Info {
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
	var sharers []*HostState
	for _, h := range s.Hosts {
		if h.sharesClientPath() {
			sharers = append(sharers, h)
		}
	}
	var links []Pair
	for _, named := range sharers {
		p := named.pairFor(Client)
		if slices.ContainsFunc(sharers, func(h *HostState) bool {
			e := h.entry(p.Cert.Path)
			return e != nil && linkTarget(*e) == h.pairFor(Client).Cert.Path
		}) {
			links = append(links, Pair{Cert: p.Cert.Path, Key: p.Key.Path})
		}
	}
	return links
}

// addLinks gives a control-plane host that gets its first client pair the links
// that the others have. They come before the pair, so that a cut run is repeated.
func (r *repair) addLinks(links []Pair) {
	h := r.host
	if !h.sharesClientPath() || h.pairFor(Client).Cert.Exists {
		return
	}
	own := h.pairFor(Client)
	for _, l := range links {
		if l.Cert != own.Cert.Path && h.entry(l.Cert) == nil {
			r.edits = slices.Insert(r.edits, r.dirEdits, edit{"missing",
				fmt.Sprintf("%s: a link to the host's own pair, as the API servers share one path", l.Cert),
				fixed(link(l.Key, own.Key.Path), link(l.Cert, own.Cert.Path))})
		}
	}
}

func link(from, to string) transport.File {
	if path.Dir(from) == path.Dir(to) {
		to = path.Base(to)
	}
	return transport.File{Path: from, Kind: transport.Symlink, Target: to}
}
