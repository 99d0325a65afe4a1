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
func (h *Host) takeCopy(c Copy, dir *transport.Info, bundles *bundleCache) error {
	if len(dir.Entries) == 0 {
		return nil
	}
	ca, pair := File{Path: path.Join(c.Dir, c.CA)}, HeldPair{Uses: []Use{Client}, cn: h.layout.Client.CN}
	pair.Cert.Path, pair.Key.Path = path.Join(c.Dir, c.Cert), path.Join(c.Dir, c.Key)
	for f, parse := range map[*File]func(*File) error{&ca: bundles.parse, &pair.Cert: parseCertFile, &pair.Key: parseKeyFile} {
		i := slices.IndexFunc(dir.Entries, func(e transport.Info) bool { return path.Clean(e.Path) == f.Path })
		if i < 0 || dir.Entries[i].Link != "" { // a link follows by itself
			return nil
		}
		if err := f.taker(parse)(&dir.Entries[i]); err != nil {
			return err
		}
	}
	if (&pki.CA{Chain: ca.Certs}).In(h.caFile().Certs) {
		ca.isCopy, pair.Cert.isCopy = true, true
		h.CAs = append(h.CAs, ca)
		h.Pairs = append(h.Pairs, pair)
		h.dirs[path.Clean(c.Dir)] = dir
	}
	return nil
}

func link(from, to string) transport.File {
	if path.Dir(from) == path.Dir(to) {
		to = path.Base(to)
	}
	return transport.File{Path: from, Kind: transport.Symlink, Target: to}
}
