// Package snapfile saves, verifies and amends etcd's snapshot files.
package snapfile

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/keelson/keelson/etcd/internal/localfile"
	"github.com/keelson/keelson/transport"
)

// An Info describes a verified snapshot file. etcd.SnapshotInfo documents the first fields.
type Info struct {
	Path     string
	Size     int64
	SHA256   string
	Revision int64
	Version  string
	Auth     bool
	PeerURLs []string
	Alarms   []string
	// Admins are the users with the role root.
	Admins []string
	// LastStored is the last revision that has an entry, from which etcd's tools
	// count a bump. It is below Revision with no writes, or a compacted deletion.
	LastStored int64
}

// Content returns the file for sending. The host checks the hash, so a file that
// changed since it was verified is not used.
func (s *Info) Content() transport.Content {
	return transport.Content{Open: func() (io.ReadCloser, error) { return os.Open(s.Path) }, Size: s.Size, SHA256: s.SHA256}
}

// Verify checks that a file is a whole, undamaged snapshot, and describes it.
func Verify(ctx context.Context, path string) (*Info, error) {
	s := &Info{Path: path}
	err := s.verify(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("snapshot %s: %w", path, err)
	}
	return s, nil
}

// verify fills s from a file, which is a database followed by its SHA-256.
func (s *Info) verify(ctx context.Context, file string) error {
	stat, err := os.Stat(file)
	if e, ok := errors.AsType[*os.PathError](err); ok {
		return e.Err
	} else if err != nil {
		return err
	}
	if !stat.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	s.Size = stat.Size()
	err = checkShape(f, s.Size)
	if err != nil {
		return err
	}
	hash := sha256.New()
	_, err = io.CopyN(hash, localfile.Reader(ctx, f), s.Size-sha256.Size)
	if err != nil {
		return err
	}
	trailer := make([]byte, sha256.Size)
	_, err = io.ReadFull(f, trailer)
	if err != nil {
		return err
	}
	if !bytes.Equal(trailer, hash.Sum(nil)) {
		return errors.New("it is cut short or damaged: its content does not match the hash at its end")
	}
	hash.Write(trailer)
	s.SHA256 = hex.EncodeToString(hash.Sum(nil))
	return s.readDatabase(file)
}

// checkShape tells apart the usual wrong files, to say what each is.
func checkShape(f io.ReaderAt, size int64) error {
	const (
		sector    = 512 // a database is a whole number of these
		boltMagic = 0xED0CDAED
	)
	var head [20]byte
	_, _ = f.ReadAt(head[:], 0) // What a short file lacks stays zero.
	magic := head[16:]
	switch {
	case size == 0:
		return errors.New("it is empty")
	case head[0] == 0x1f && head[1] == 0x8b:
		return errors.New("it is compressed; unpack it first")
	case binary.LittleEndian.Uint32(magic) != boltMagic && binary.BigEndian.Uint32(magic) != boltMagic:
		return errors.New("it is not an etcd snapshot")
	case size%sector == 0:
		return errors.New("it has no hash at its end: it is cut short, or is a database copied from a data directory, which cannot be verified")
	case size%sector != sha256.Size:
		return errors.New("it is cut short")
	}
	return nil
}

// Save has fill write a private file, verifies it, and only then puts it at path.
func Save(ctx context.Context, path string, fill func(io.Writer) error) (*Info, error) {
	dir := filepath.Dir(path)
	part, err := localfile.NewPart(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(part.Name()) }()
	err = fill(part)
	if err == nil {
		err = part.Sync()
	}
	err = cmp.Or(err, part.Close())
	if err != nil {
		return nil, err
	}
	s := &Info{Path: path}
	err = s.verify(ctx, part.Name())
	if err != nil {
		return nil, fmt.Errorf("the snapshot that it sent is unusable: %w", err)
	}
	err = os.Rename(part.Name(), path)
	if err != nil {
		return nil, err
	}
	// Not every system can sync a directory.
	d, err := os.Open(dir)
	if err == nil {
		_, _ = d.Sync(), d.Close()
	}
	return s, nil
}
