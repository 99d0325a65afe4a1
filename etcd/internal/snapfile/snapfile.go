// Package snapfile saves, verifies and amends etcd's snapshot files.
package snapfile

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"

	"go.etcd.io/bbolt"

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
	// Copied reports a database from a data directory, which had no hash of its own.
	Copied bool

	// trailer is the hash with which the file ends.
	trailer []byte
	// spool holds the snapshot if Path is only what it is called, and db keeps that open.
	spool *os.File
	db    *bbolt.DB
}

// Content returns the file for sending. It ends with the hash that was verified, so
// etcd's tools refuse it if the file has changed since.
func (s *Info) Content() transport.Content {
	open := func() (io.ReadCloser, error) {
		file, err := s.Open()
		if err != nil {
			return nil, err
		}
		return struct {
			io.Reader
			io.Closer
		}{io.MultiReader(io.LimitReader(file, s.Size-sha256.Size), bytes.NewReader(s.trailer)), file}, nil
	}
	return transport.Content{Open: open, Size: s.Size, SHA256: s.SHA256}
}

// Open returns the snapshot from its start.
func (s *Info) Open() (io.ReadCloser, error) {
	if s.spool == nil {
		return os.Open(s.Path)
	}
	return io.NopCloser(io.NewSectionReader(s, 0, s.Size)), nil
}

// ReadAt reads the temporary file, and keeps it from the garbage collector meanwhile.
func (s *Info) ReadAt(p []byte, offset int64) (int, error) {
	defer runtime.KeepAlive(s)
	return s.spool.ReadAt(p, offset)
}

// Close frees a temporary file now, where the garbage collector would later.
func (s *Info) Close() {
	if s.db != nil {
		_ = s.db.Close()
	}
}

// Verify checks that a file is a whole, undamaged snapshot, and describes it.
func Verify(ctx context.Context, path string) (*Info, error) {
	s := &Info{Path: path}
	err := s.verify(ctx)
	if err != nil {
		return nil, fmt.Errorf("snapshot %s: %w", path, err)
	}
	return s, nil
}

func (s *Info) verify(ctx context.Context) error {
	f, err := openRegular(s.Path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	d := newDigest()
	if _, err := io.CopyBuffer(d, localfile.Reader(ctx, f), make([]byte, 256<<10)); err != nil {
		return err
	}
	if err := s.check(d); err != nil {
		return err
	}
	return s.readDatabaseAt(s.Path)
}

// openRegular opens a file, unless it is of a kind whose reading may never end. Its errors do not name it.
func openRegular(path string) (*os.File, error) {
	stat, err := os.Stat(path)
	if e, ok := errors.AsType[*os.PathError](err); ok {
		return nil, e.Err
	}
	if err == nil && !stat.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	return os.Open(path)
}

// Save has fill write a private file, verifies it, and only then puts it at path.
func Save(path string, fill func(io.Writer) error) (*Info, error) {
	s := &Info{Path: path}
	err := localfile.Replace(path, func(part *os.File) error {
		d := newDigest()
		if err := fill(io.MultiWriter(part, d)); err != nil {
			return err
		}
		err := s.check(d)
		if err == nil {
			err = s.readDatabaseAt(part.Name())
		}
		if err != nil {
			return fmt.Errorf("the snapshot that it sent is unusable: %w", err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Spool has fill write a temporary file that has no name, and verifies that. With
// allowCopied, it may be a database from a data directory. The caller should close it.
func Spool(label string, allowCopied bool, fill func(io.Writer) error) (_ *Info, err error) {
	s := &Info{Path: label}
	s.spool, err = localfile.Nameless()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
			_ = s.spool.Close()
		}
	}()
	d := newDigest()
	both := io.MultiWriter(s.spool, d)
	if err := fill(both); err != nil {
		return nil, err
	}
	s.Copied = allowCopied && errors.Is(d.checkShape(), ErrNoHash)
	if s.Copied {
		if _, err := both.Write(d.sum()); err != nil {
			return nil, err
		}
	}
	if err := s.check(d); err != nil {
		return nil, err
	}
	// bbolt closes the file with the database, so that stays open too.
	err = s.readDatabase(func(string, int, os.FileMode) (*os.File, error) { return s.spool, nil })
	if err != nil {
		return nil, err
	}
	runtime.AddCleanup(s, func(db *bbolt.DB) { _ = db.Close() }, s.db)
	return s, nil
}

// check takes the size and the hash of a snapshot that has gone through d, if it is whole.
func (s *Info) check(d *digest) error {
	if err := d.checkShape(); err != nil {
		return err
	}
	if !bytes.Equal(d.tail, d.body.Sum(nil)) {
		return errors.New("it is cut short or damaged: its content does not match the hash at its end")
	}
	s.Size, s.SHA256 = d.size, hex.EncodeToString(d.sum())
	s.trailer = d.tail
	return nil
}
