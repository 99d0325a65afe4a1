// Package backupfile writes, reads and prunes the backups in a store.
package backupfile

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/etcd/backup"
	"github.com/keelson/keelson/etcd/internal/backupname"
	"github.com/keelson/keelson/etcd/internal/localfile"
	"github.com/keelson/keelson/etcd/internal/snapfile"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/pki"
)

// The entries of an archive.
const (
	descriptionEntry = "keelson-backup.json"
	snapshotEntry    = "snapshot.db"
	pkiEntries       = "pki/"
)

// A Description is the manifest with all that only the archive holds, as it may be secret.
type Description struct {
	backup.Manifest
	// Layout names that of the certificates.
	Layout  string   `json:"layout"`
	Members []Member `json:"members"`
}

// A Member is how one host ran its member.
type Member struct {
	Host       string   `json:"host"`
	Name       string   `json:"name"`
	PeerURLs   []string `json:"peerURLs"`
	ClientURLs []string `json:"clientURLs"`
	// Address is the one on which it listened, and Access the one that others dialled.
	Address string `json:"address"`
	Access  string `json:"access"`
	BinDir  string `json:"binDir,omitempty"`
	DataDir string `json:"dataDir"`
	// Settings are named as variables.
	Settings    map[string]string `json:"settings"`
	User        string            `json:"user,omitempty"`
	UnitOptions map[string]string `json:"unitOptions,omitempty"`
	// The rest is its schedule of snapshots, if any.
	SnapshotSeconds int64  `json:"snapshotSeconds,omitempty"`
	SnapshotsKept   int    `json:"snapshotsKept,omitempty"`
	SnapshotDir     string `json:"snapshotDir,omitempty"`
}

// Contents is what a backup holds. A snapshot that is no backup has nothing else.
type Contents struct {
	Snapshot    *snapfile.Info
	Description *Description
	// PKI holds the files of the PKI directory by name, or is empty.
	PKI map[string][]byte
}

// Write stores a backup, reads it back, and only then gives it its manifest, which it
// returns. The snapshot is shown to meter as it goes.
func Write(ctx context.Context, store backup.Store, c Contents, recipients []age.Recipient, meter io.Writer) (backup.Manifest, error) {
	d := *c.Description
	d.Format, d.Name = backupname.Format, backupname.New(d.Unit, d.Time)
	d.Revision, d.Size, d.SHA256 = c.Snapshot.Revision, c.Snapshot.Size, c.Snapshot.SHA256
	d.Encrypted, d.PKI = len(recipients) > 0, len(c.PKI) > 0
	c.Description = &d
	m, err := upload(ctx, store, c, recipients, meter)
	if err == nil {
		err = readArchive(ctx, store, m, func(io.Reader) error { return nil })
	}
	if err == nil {
		data, _ := json.MarshalIndent(m, "", "  ") // no field can fail
		err = store.Put(ctx, backupname.Manifest(m.Name), bytes.NewReader(append(data, '\n')))
	}
	if err == nil {
		return m, nil
	}
	// A put whose reply was lost may have taken effect.
	tidying, cancel := job.Cleanup(ctx, 10*time.Second)
	defer cancel()
	if store.Delete(tidying, backupname.Manifest(m.Name)) == nil {
		_ = store.Delete(tidying, backupname.Archive(m.Name, m.Encrypted)) // without a manifest it counts for nothing
	}
	return backup.Manifest{}, err
}

// upload puts the archive, and returns the manifest with its size and hash.
func upload(ctx context.Context, store backup.Store, c Contents, recipients []age.Recipient, meter io.Writer) (backup.Manifest, error) {
	m := c.Description.Manifest
	r, w := io.Pipe()
	sent := newTally()
	var packing errgroup.Group
	packing.Go(func() error {
		err := pack(io.MultiWriter(w, sent), c, recipients, meter)
		w.CloseWithError(err)
		return err
	})
	err := store.Put(ctx, backupname.Archive(m.Name, m.Encrypted), r)
	r.CloseWithError(errors.New("the store did not take the whole archive"))
	err = cmp.Or(err, packing.Wait())
	m.ArchiveSize, m.ArchiveSHA256 = sent.size, sent.sum()
	return m, err
}

func pack(w io.Writer, c Contents, recipients []age.Recipient, meter io.Writer) error {
	seal := func() error { return nil }
	if len(recipients) > 0 {
		sealed, err := age.Encrypt(w, recipients...)
		if err != nil {
			return err
		}
		w, seal = sealed, sealed.Close
	}
	buffered := bufio.NewWriterSize(w, 256<<10)
	compressed, _ := gzip.NewWriterLevel(buffered, 3) // the level is valid
	entries := tar.NewWriter(compressed)
	add := func(name string, size int64, content io.Reader) error {
		err := entries.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: c.Description.Time})
		if err == nil {
			_, err = io.Copy(entries, content)
		}
		return err
	}
	small := map[string][]byte{}
	small[descriptionEntry], _ = json.MarshalIndent(c.Description, "", "  ") // no field can fail
	for name, data := range c.PKI {
		small[pkiEntries+name] = data
	}
	for _, name := range slices.Sorted(maps.Keys(small)) {
		if err := add(name, int64(len(small[name])), bytes.NewReader(small[name])); err != nil {
			return err
		}
	}
	snapshot, err := c.Snapshot.Open()
	if err != nil {
		return err
	}
	defer func() { _ = snapshot.Close() }()
	return cmp.Or(add(snapshotEntry, c.Snapshot.Size, io.TeeReader(snapshot, meter)), entries.Close(), compressed.Close(), buffered.Flush(), seal())
}

// readArchive hands a backup's archive to use, and then checks it against the manifest.
func readArchive(ctx context.Context, store backup.Store, m backup.Manifest, use func(io.Reader) error) error {
	r, err := store.Open(ctx, backupname.Archive(m.Name, m.Encrypted))
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	got := newTally()
	source := io.TeeReader(localfile.Reader(ctx, r), got)
	useErr := use(source)
	if _, err := io.Copy(io.Discard, source); err != nil {
		return cmp.Or(useErr, err)
	}
	if got.sum() != m.ArchiveSHA256 {
		return fmt.Errorf("the archive of %s in the store is not the one that was sent: %w", m.Name, ErrDamaged)
	}
	return useErr
}

// ErrDamaged is wrapped when an archive does not match its manifest.
var ErrDamaged = errors.New("it is cut short or damaged")

// Read fetches and verifies a backup.
func Read(ctx context.Context, store backup.Store, m backup.Manifest, u snapfile.Unpacker) (*Contents, error) {
	c := new(Contents)
	u.Other = c.take
	err := readArchive(ctx, store, m, func(r io.Reader) (err error) {
		c.Snapshot, err = u.Read(ctx, m.Name, r)
		return err
	})
	if err != nil && c.Snapshot != nil {
		c.Snapshot.Close()
	}
	return c, err
}

// Open verifies a file, which is a backup's archive or any other form of a snapshot.
func Open(ctx context.Context, path string, u snapfile.Unpacker) (_ *Contents, err error) {
	c := new(Contents)
	u.Other = c.take
	c.Snapshot, err = u.Open(ctx, path)
	return c, err
}

// take keeps an entry of a backup's archive, in which the description comes first.
func (c *Contents) take(entry string, content io.Reader) error {
	name, inPKI := strings.CutPrefix(entry, pkiEntries)
	if entry != descriptionEntry && (!inPKI || c.Description == nil) {
		return nil
	}
	data, err := io.ReadAll(io.LimitReader(content, pki.MaxExported))
	switch {
	case err != nil:
		return err
	case inPKI:
		c.PKI[name] = data
		return nil
	}
	c.Description, c.PKI = new(Description), map[string][]byte{}
	err = json.Unmarshal(data, c.Description)
	if c.Description.Format > backupname.Format {
		return fmt.Errorf("it has format %d, which takes a later Keelson", c.Description.Format)
	}
	return err
}

// A tally counts and hashes what is written to it.
type tally struct {
	hash hash.Hash
	size int64
}

func newTally() *tally { return &tally{hash: sha256.New()} }

func (t *tally) Write(p []byte) (int, error) {
	t.size += int64(len(p))
	return t.hash.Write(p)
}

func (t *tally) sum() string { return hex.EncodeToString(t.hash.Sum(nil)) }
