package certs

import (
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

	"github.com/keelson/keelson/internal/job"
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
	if c.detect {
		var err error
		known, err = c.detectLayout(ctx, tr)
		if err != nil {
			return nil, err
		}
	}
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
		h := known.host(listed.Name)
		if h == nil {
			h = newHost(listed, c.Layout.For(listed.Name))
			unread = append(unread, h)
		}
		s.Hosts = append(s.Hosts, h)
	}
	var bundles bundleCache
	err := job.Each(len(unread), c.Parallel, func(i int) error {
		unread[i].Err = unread[i].read(ctx, tr, c, &bundles)
		return nil
	})
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	// Slow hosts must not make a certificate issued meanwhile look premature.
	c.now = time.Now()
	return s, err
}

// newHost lists the files that the layout gives a host.
func newHost(host inventory.Host, l Layout) *Host {
	host.Connection = inventory.Connection{} // in an unexported field, its secrets would print unmasked
	h := &Host{Name: host.Name, Member: host.Has(inventory.Etcd), host: host, layout: l}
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
	if host.Has(l.ClientRoles...) {
		add(l.ClientCA, Client)
	}
	return h
}

// A batch is the queries of one Read, each with what to do with its answer.
type batch struct {
	queries []transport.Query
	takers  []func(*transport.Info) error
}

func (q *batch) ask(want transport.Want, name string, take func(*transport.Info) error) {
	q.queries = append(q.queries, transport.Query{Want: want, Name: name})
	q.takers = append(q.takers, take)
}

func (q *batch) send(ctx context.Context, tr transport.Transport, host string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	answers, err := tr.Read(ctx, host, q.queries...)
	if err != nil {
		return err
	}
	if len(answers) != len(q.queries) {
		return fmt.Errorf("%s: the transport gave %d answers to %d queries", host, len(answers), len(q.queries))
	}
	for i, take := range q.takers {
		if err := take(&answers[i]); err != nil {
			return fmt.Errorf("%s: %w", host, err)
		}
	}
	return nil
}

func (h *Host) read(ctx context.Context, tr transport.Transport, c *cluster, bundles *bundleCache) error {
	var q batch
	asked := time.Now()
	q.ask(transport.Clock, "", func(in *transport.Info) error {
		h.Skew = skew(in.Clock, asked, time.Now())
		return in.Err
	})
	h.dirs = map[string]*transport.Info{}
	for _, f := range h.files() {
		dir := path.Dir(f.Path)
		if _, seen := h.dirs[dir]; seen {
			continue
		}
		h.dirs[dir] = nil
		want := transport.List
		if slices.Contains(h.layout.SharedDirs, dir) {
			want = transport.Stat
		}
		q.ask(want, dir, func(in *transport.Info) error { return h.takeDir(dir, in) })
	}
	for i := range h.CAs {
		q.ask(transport.Contents, h.CAs[i].Path, h.CAs[i].taker(bundles.parse))
	}
	for i := range h.Pairs {
		p := &h.Pairs[i]
		q.ask(transport.Contents, p.Cert.Path, p.Cert.taker(parseCertFile))
		q.ask(transport.Contents, p.Key.Path, p.Key.taker(parseKeyFile))
	}
	if h.Member && h.host.Address == "" {
		q.ask(transport.Addresses, "", func(in *transport.Info) error {
			if in.DefaultAddress.IsValid() {
				h.address = in.DefaultAddress.String()
			}
			return nil
		})
	}
	if h.sharesClientPath() && len(c.controlPlanes) > 1 {
		h.askBorrowed(&q, c.controlPlanes)
	}
	if h.pairFor(Client) != nil {
		// These come last, as their answers add to the files above.
		for _, c := range h.layout.Copies {
			q.ask(transport.ListContents, c.Dir, func(in *transport.Info) error { return h.takeCopy(c, in, bundles) })
		}
	}
	if err := h.learnAll(ctx, tr, c, q); err != nil {
		return err
	}
	for i := range h.Pairs {
		p := &h.Pairs[i]
		p.Matches = p.leaf() != nil && pki.Matches(p.leaf(), p.Key.key)
	}
	return nil
}

// learnAll sends a batch with the queries about the host's flags and layout, and
// then those to which the answers lead.
func (h *Host) learnAll(ctx context.Context, tr transport.Transport, c *cluster, q batch) error {
	var l lookup
	for {
		if h.Member {
			err := h.learnFlags(&l, c.Flags[h.Name])
			if err != nil {
				return fmt.Errorf("%s: %w", h.Name, err)
			}
		}
		if h.Member || c.detect && h.host.Has(inventory.ControlPlane) {
			h.learnLayout(&l)
		}
		l.askMissing(&q)
		if len(q.queries) == 0 {
			return nil
		}
		if err := q.send(ctx, tr, h.Name); err != nil {
			return err
		}
		q = batch{}
	}
}

func (h *Host) takeDir(dir string, in *transport.Info) error {
	if err := unreadable(in); err != nil {
		return err
	}
	if in.Exists && !in.Mode.IsDir() {
		return fmt.Errorf("%s is not a directory; move it aside", dir)
	}
	h.dirs[dir] = in
	own := mapped(h.files(), func(f *File) string { return f.Path })
	for _, e := range in.Entries {
		p := path.Clean(e.Path)
		_, isDir := h.dirs[p]
		ours := isDir || slices.Contains(own, p) || slices.Contains(own, linkTarget(e)) || strings.HasPrefix(path.Base(p), ".keelson")
		if !ours && p != h.layout.EnvFile {
			h.Others = append(h.Others, p)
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
func unreadable(in *transport.Info) error {
	switch {
	case in.Err == nil:
		return nil
	case errors.Is(in.Err, fs.ErrPermission):
		return option.Suggest(option.Sudo, fmt.Errorf("cannot read %s: %w; log in as root or use sudo", in.Path, fs.ErrPermission))
	default:
		return fmt.Errorf("cannot read %s: %w", in.Path, in.Err)
	}
}

// taker returns the function that fills f from its answer. A file that is itself
// at fault gets an Err and can be repaired; one that we lack the right or the
// luck to read makes the whole host unknown.
func (f *File) taker(parse func(*File) error) func(*transport.Info) error {
	return func(in *transport.Info) error {
		f.info, f.Exists = in, in.Exists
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
type bundleCache struct {
	mu     sync.Mutex
	parsed map[string][]*x509.Certificate
}

func (b *bundleCache) parse(f *File) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	f.Certs = b.parsed[string(f.info.Data)]
	if f.Certs != nil {
		return nil
	}
	if b.parsed == nil {
		b.parsed = map[string][]*x509.Certificate{}
	}
	err := parseCertFile(f)
	b.parsed[string(f.info.Data)] = f.Certs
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
