package certs

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/option"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// Inspect reads the hosts' certificates, with one command on each. It does not
// look at the PKI directory. A host that cannot be read is no error: its
// [Host.Err] says why.
func Inspect(ctx context.Context, tr transport.Transport, spec Spec) (*State, error) {
	c, err := newCluster(spec)
	if err != nil {
		return nil, err
	}
	return c.inspect(ctx, tr)
}

func (c *cluster) inspect(ctx context.Context, tr transport.Transport) (*State, error) {
	known := new(State)
	if c.detect || c.relocated {
		var err error
		known, err = c.detectLayout(ctx, tr)
		if err != nil {
			return nil, err
		}
	}
	c.exemptWorkers(ctx, tr)
	known.Hosts = slices.DeleteFunc(known.Hosts, func(h *Host) bool { return c.exempt[h.Name] })
	return c.readHosts(ctx, tr, known, func(h inventory.Host) bool {
		return h.Has(inventory.Etcd) || c.getsFiles(h) && c.within(h.Name)
	})
}

// readHosts returns the state of the wanted hosts. It reads those not yet known.
func (c *cluster) readHosts(ctx context.Context, tr transport.Transport, known *State, wanted func(inventory.Host) bool) (*State, error) {
	if tr == nil {
		return nil, errors.New("no transport was given")
	}
	s := new(State)
	var unread []*Host
	for _, listed := range c.Inventory.Hosts {
		if !wanted(listed) {
			continue
		}
		i := slices.IndexFunc(known.Hosts, func(h *Host) bool { return h.Name == listed.Name })
		if i >= 0 {
			s.Hosts = append(s.Hosts, known.Hosts[i])
			continue
		}
		h := c.newHost(listed)
		unread = append(unread, h)
		s.Hosts = append(s.Hosts, h)
	}
	var bundles bundleCache
	err := c.forEach(ctx, unread, func(_ int, h *Host) { h.Err = h.read(ctx, tr, c, &bundles) })
	if err != nil {
		return nil, err
	}
	// Slow hosts must not make a certificate issued meanwhile look premature.
	c.now = time.Now()
	return s, nil
}

// newHost lists the files that the layout gives a host.
func (c *cluster) newHost(host inventory.Host) *Host {
	l := c.Layout.For(host.Name)
	host.Connection = inventory.Connection{} // in an unexported field, its secrets would print unmasked
	h := &Host{Name: host.Name, Member: host.Has(inventory.Etcd), host: host, layout: l, plannedUser: c.Users[host.Name]}
	add := func(ca string, uses ...Use) {
		if len(h.CAs) == 0 || h.caFile().Path != path.Clean(ca) {
			h.CAs = append(h.CAs, File{Path: path.Clean(ca)})
		}
		for _, u := range uses {
			p := l.pair(u)
			i := slices.IndexFunc(h.Pairs, func(held HeldPair) bool { return held.Cert.Path == path.Clean(p.Cert) })
			if i < 0 {
				i = len(h.Pairs)
				h.Pairs = append(h.Pairs, HeldPair{Cert: File{Path: path.Clean(p.Cert)}, Key: File{Path: path.Clean(p.Key)}, cn: p.CN})
			}
			h.Pairs[i].Uses = append(h.Pairs[i].Uses, u)
		}
	}
	if h.Member {
		add(l.MemberCA, Server, Peer, Admin)
	}
	if c.isClient(host) {
		add(l.ClientCA, Client)
	}
	return h
}

// read fills in a host. Answers lead to further queries, so it goes over them again
// after each command, starting with none.
func (h *Host) read(ctx context.Context, tr transport.Transport, c *cluster, bundles *bundleCache) error {
	asked, commands := time.Now(), 0
	err := hostread.Follow(ctx, tr, h.Name, func(q *hostread.Inquiry) error {
		clock := q.About(transport.Clock, "")
		if commands == 1 {
			h.Skew = skew(clock.Clock, asked, time.Now())
		}
		commands++
		err := clock.Err
		if err == nil {
			err = h.learnLayoutFiles(q, c, bundles)
		}
		if err == nil && h.Member {
			err = h.learnFlags(q, c.Flags[h.Name])
		}
		votes := h.Member || c.detect && h.host.Has(inventory.ControlPlane)
		if err == nil && votes {
			h.learnLayout(q)
		}
		return err
	})
	for i, p := range h.Pairs {
		h.Pairs[i].Matches = err == nil && p.leaf() != nil && pki.Matches(p.leaf(), p.Key.key)
	}
	return err
}

// learnLayoutFiles reads the files that the layout gives the host, and their directories.
func (h *Host) learnLayoutFiles(q *hostread.Inquiry, c *cluster, bundles *bundleCache) error {
	h.CAs = slices.DeleteFunc(h.CAs, func(f File) bool { return f.isCopy })
	h.Pairs = slices.DeleteFunc(h.Pairs, func(p HeldPair) bool { return p.Cert.isCopy })
	if err := h.learnDirs(q); err != nil {
		return err
	}
	err := takeFiles(h.CAs, h.Pairs, bundles, func(name string) transport.Info { return q.About(transport.Contents, name) })
	if err != nil {
		return err
	}
	if h.Member && h.host.Address == "" {
		if address := q.About(transport.Addresses, "").DefaultAddress; address.IsValid() {
			h.address = address.String()
		}
	}
	if h.sharesClientPath() && len(c.controlPlanes) > 1 {
		h.learnBorrowed(q, c.controlPlanes)
	}
	if h.pairFor(Client) == nil {
		return nil
	}
	// These come last, as their answers add to the files above.
	for _, c := range h.layout.Copies {
		err = cmp.Or(err, h.takeCopy(c, q.About(transport.ListContents, c.Dir), bundles))
	}
	return err
}

// learnDirs fills h.dirs and h.Others.
func (h *Host) learnDirs(q *hostread.Inquiry) error {
	h.dirs, h.Others = map[string]*transport.Info{}, nil
	own := mapped(h.files(), func(f *File) string { return f.Path })
	dirs := mapped(own, path.Dir)
	for _, dir := range dirs {
		if h.dirs[dir] != nil {
			continue
		}
		want := transport.List
		if slices.Contains(h.layout.SharedDirs, dir) {
			want = transport.Stat
		}
		in := q.About(want, dir)
		if err := unreadable(in); err != nil {
			return err
		}
		if in.Exists && !in.Mode.IsDir() {
			return fmt.Errorf("%s is not a directory; move it aside", dir)
		}
		h.dirs[dir] = &in
		for _, e := range in.Entries {
			p := path.Clean(e.Path)
			ours := slices.Contains(dirs, p) || slices.Contains(own, p) || slices.Contains(own, linkTarget(e)) || strings.HasPrefix(path.Base(p), ".keelson")
			if !ours && p != h.layout.EnvFile {
				h.Others = append(h.Others, p)
			}
		}
	}
	return nil
}

// linkTarget returns the path that a symbolic link names, or "" for no link.
func linkTarget(in transport.Info) string {
	if in.Link == "" || path.IsAbs(in.Link) {
		return in.Link
	}
	return path.Join(path.Dir(in.Path), in.Link)
}

// unreadable returns the error of an answer that leaves a path unknown.
func unreadable(in transport.Info) error {
	switch {
	case in.Err == nil:
		return nil
	case errors.Is(in.Err, fs.ErrPermission):
		return option.Suggest(option.Sudo, fmt.Errorf("cannot read %s: %w; log in as root or use sudo", in.Path, fs.ErrPermission))
	default:
		return fmt.Errorf("cannot read %s: %w", in.Path, in.Err)
	}
}

// takeFiles fills CA files and pairs from the answers about their paths.
func takeFiles(cas []File, pairs []HeldPair, bundles *bundleCache, about func(path string) transport.Info) error {
	for i := range cas {
		if err := cas[i].take(about(cas[i].Path), bundles.parse); err != nil {
			return err
		}
	}
	for i := range pairs {
		cert, key := &pairs[i].Cert, &pairs[i].Key
		if err := cmp.Or(cert.take(about(cert.Path), parseCertFile), key.take(about(key.Path), parseKeyFile)); err != nil {
			return err
		}
	}
	return nil
}

// take fills f from its answer. A file that is itself at fault gets an Err and can
// be repaired; one that we lack the right or the luck to read makes the whole host unknown.
func (f *File) take(in transport.Info, parse func(*File) error) error {
	f.info, f.Exists = &in, in.Exists
	f.Mode, f.Owner, f.Group, f.ModTime = in.Mode, in.Owner, in.Group, in.ModTime
	switch {
	case !in.Exists:
		return unreadable(in)
	case in.Mode&fs.ModeSymlink != 0:
		f.Err = fmt.Errorf("a link to %s, which is not there", in.Link)
	case !in.Mode.IsRegular():
		return fmt.Errorf("%s is not a regular file; move it aside", f.Path)
	case in.Size > transport.MaxContent:
		f.Err = fmt.Errorf("%d bytes are too many", in.Size)
	case in.Err != nil && in.Mode&0o400 == 0:
		f.Err = fmt.Errorf("mode %04o lets nobody read it", in.Mode.Perm())
	case in.Err != nil:
		return unreadable(in)
	default:
		f.Err = parse(f)
	}
	return nil
}

func parseCertFile(f *File) (err error) {
	f.Certs, err = pki.ParseCerts(f.info.Data)
	return err
}

func parseKeyFile(f *File) (err error) {
	f.key, err = pki.ParseKey(f.info.Data, "")
	if errors.Is(err, pki.ErrPassphrase) {
		return pki.ErrPassphrase
	}
	if key, ok := f.key.(ed25519.PrivateKey); ok {
		f.key = &key // the one type that is no pointer, and would print
	}
	return err
}

// A bundleCache parses a CA file once, however many hosts hold it.
type bundleCache struct{ parsed sync.Map }

func (b *bundleCache) parse(f *File) (err error) {
	parse := sync.OnceValues(func() ([]*x509.Certificate, error) { return pki.ParseCerts(f.info.Data) })
	first, _ := b.parsed.LoadOrStore(string(f.info.Data), parse)
	f.Certs, err = first.(func() ([]*x509.Certificate, error))()
	return err
}

// skew returns the least difference between clocks that explains a reading
// taken, perhaps in whole seconds, at some time between asked and answered.
func skew(reading, asked, answered time.Time) time.Duration {
	if reading.After(answered) {
		return reading.Sub(answered)
	}
	return min(0, reading.Add(time.Second).Sub(asked))
}
