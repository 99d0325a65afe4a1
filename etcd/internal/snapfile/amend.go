package snapfile

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"go.etcd.io/bbolt"

	"github.com/keelson/keelson/etcd/internal/localfile"
	"github.com/keelson/keelson/transport"
)

// Amended returns a private copy of the snapshot, for what etcd's tools cannot do.
//
// The copy has no alarms, which name members that no longer exist and would keep
// the new cluster from serving. If revision is not zero, it counts as compacted up
// to there; etcd never starts below its last compaction, so that bumps it.
func (s *Info) Amended(ctx context.Context, revision int64) (_ transport.Content, discard func(), err error) {
	f, err := localfile.Nameless()
	if err != nil {
		return transport.Content{}, nil, err
	}
	var db *bbolt.DB
	err = s.copyDatabase(ctx, f)
	if err == nil {
		db, err = bbolt.Open("", 0o600, &bbolt.Options{NoSync: true, OpenFile: func(string, int, os.FileMode) (*os.File, error) { return f, nil }})
	}
	if err != nil {
		_ = f.Close()
		return transport.Content{}, nil, err
	}
	var size int64
	hash := sha256.New()
	measure := func(tx *bbolt.Tx) error {
		size = tx.Size()
		return nil
	}
	err = errors.Join(db.Update(func(tx *bbolt.Tx) error { return amend(tx, revision) }), db.View(measure))
	if err == nil {
		_, err = io.Copy(hash, localfile.Reader(ctx, io.NewSectionReader(f, 0, size)))
	}
	if err != nil {
		return transport.Content{}, nil, errors.Join(err, db.Close())
	}
	trailer := hash.Sum(nil)
	hash.Write(trailer)
	return transport.Content{
		Open: func() (io.ReadCloser, error) {
			return io.NopCloser(io.MultiReader(io.NewSectionReader(f, 0, size), bytes.NewReader(trailer))), nil
		},
		Size: size + sha256.Size, SHA256: hex.EncodeToString(hash.Sum(nil)),
	}, func() { _ = db.Close() }, nil
}

// copyDatabase writes the snapshot less its trailing hash, if it is still the
// file that was verified.
func (s *Info) copyDatabase(ctx context.Context, to *os.File) error {
	from, err := s.Open()
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	hash := sha256.New()
	_, err = io.Copy(io.MultiWriter(to, hash), localfile.Reader(ctx, from))
	if err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != s.SHA256 {
		return fmt.Errorf("%s has changed since it was verified", s.Path)
	}
	return to.Truncate(s.Size - sha256.Size)
}

func amend(tx *bbolt.Tx, revision int64) error {
	if tx.Bucket([]byte("alarm")) != nil {
		err := tx.DeleteBucket([]byte("alarm"))
		if err != nil {
			return err
		}
	}
	_, err := tx.CreateBucket([]byte("alarm"))
	if err != nil || revision == 0 {
		return err
	}
	meta, err := tx.CreateBucketIfNotExists([]byte("meta"))
	if err != nil {
		return err
	}
	// A revision is stored as its main part, an underscore and its sub part.
	value := binary.BigEndian.AppendUint64(append(binary.BigEndian.AppendUint64(nil, uint64(revision)), '_'), 0)
	return errors.Join(meta.Put([]byte("scheduledCompactRev"), value), meta.Put([]byte("finishedCompactRev"), value))
}
