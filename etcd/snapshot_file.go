package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/keelson/keelson/transport"
)

// A SnapshotInfo describes a verified snapshot file.
type SnapshotInfo struct {
	// Path is where the file is on the controller.
	Path string `json:"path"`
	// Size is in bytes.
	Size int64 `json:"size"`
	// SHA256 is the hash of the whole file, as sha256sum prints it.
	SHA256 string `json:"sha256"`
	// Revision is that of the last write which the snapshot holds.
	Revision int64 `json:"revision"`
	// Version is the minor version of the cluster that it was taken from, such
	// as "3.6". It is empty if the snapshot does not say.
	Version string `json:"version"`
	// Auth reports that etcd's authentication was on.
	Auth bool `json:"auth"`
	// PeerURLs are those of the members that the cluster had, sorted.
	PeerURLs []string `json:"peerURLs"`
	// Alarms are those that were raised, such as "NOSPACE".
	Alarms []string `json:"alarms"`

	admins []string // the users with the role root
	// lastStored is the last revision that has an entry, from which etcd's tools
	// count a bump. It is below Revision with no writes, or a compacted deletion.
	lastStored int64
}

// String returns the description as one line for a person.
func (s *SnapshotInfo) String() string {
	text := fmt.Sprintf("%s: revision %d, %s", s.Path, s.Revision, byteSize(s.Size))
	if s.Version != "" {
		text += ", from etcd " + s.Version
	}
	return text
}

// content returns the file for sending. The host checks the hash, so a file that
// changed since it was verified is not used.
func (s *SnapshotInfo) content() transport.Content {
	return transport.Content{Open: func() (io.ReadCloser, error) { return os.Open(s.Path) }, Size: s.Size, SHA256: s.SHA256}
}

// VerifySnapshot checks that a file is a whole, undamaged snapshot, as [PlanSnapshot]
// and "etcdctl snapshot save" write them, and describes it.
func VerifySnapshot(ctx context.Context, path string) (*SnapshotInfo, error) {
	s := &SnapshotInfo{Path: path}
	if err := s.verify(ctx, path); err != nil {
		return nil, fmt.Errorf("snapshot %s: %w", path, err)
	}
	return s, nil
}

// verify fills s from a file, which is a database followed by its SHA-256.
func (s *SnapshotInfo) verify(ctx context.Context, file string) error {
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
	if err := checkSnapshotShape(f, s.Size); err != nil {
		return err
	}
	hash := sha256.New()
	if _, err := io.CopyN(hash, contextReader{ctx, f}, s.Size-sha256.Size); err != nil {
		return err
	}
	trailer := make([]byte, sha256.Size)
	if _, err := io.ReadFull(f, trailer); err != nil {
		return err
	}
	if !bytes.Equal(trailer, hash.Sum(nil)) {
		return errors.New("it is cut short or damaged: its content does not match the hash at its end")
	}
	hash.Write(trailer)
	s.SHA256 = hex.EncodeToString(hash.Sum(nil))
	return s.readDatabase(file)
}

// checkSnapshotShape tells apart the usual wrong files, to say what each is.
func checkSnapshotShape(f io.ReaderAt, size int64) error {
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
		return errors.New("it has no hash at its end: it is cut short, or is a database copied from a data folder, which cannot be verified")
	case size%sector != sha256.Size:
		return errors.New("it is cut short")
	}
	return nil
}

// readDatabase fills in what the snapshot says of itself. It touches a few
// pages, however large the file is.
func (s *SnapshotInfo) readDatabase(file string) (err error) {
	// The hash shows only that the file is what the member sent. If the member's
	// own database was damaged, bbolt panics or reads outside its mapping.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its database is damaged: %v", cause)
		}
	}()
	db, err := bbolt.Open(file, 0, &bbolt.Options{ReadOnly: true, Timeout: 5 * time.Second})
	if err != nil {
		return fmt.Errorf("its database cannot be read: %w", err)
	}
	defer func() { _ = db.Close() }()
	return db.View(s.readBuckets)
}

func (s *SnapshotInfo) readBuckets(tx *bbolt.Tx) error {
	get := func(bucket, key string) []byte {
		if b := tx.Bucket([]byte(bucket)); b != nil {
			return b.Get([]byte(key))
		}
		return nil
	}
	keys := tx.Bucket([]byte("key"))
	if keys == nil {
		return errors.New("its database is not etcd's")
	}
	last, _ := keys.Cursor().Last()
	revision := func(stored []byte) int64 {
		if len(stored) < 8 {
			return 0
		}
		return int64(binary.BigEndian.Uint64(stored))
	}
	s.lastStored = revision(last)
	s.Revision = max(1, s.lastStored, revision(get("meta", "finishedCompactRev")))
	// A downgrade lowers the cluster version a moment before the storage version.
	for _, v := range parseVersions([]string{string(get("cluster", "clusterVersion")), string(get("meta", "storageVersion"))}) {
		if minorAtLeast(v, 1) { // A new cluster calls itself 3.0 until its members agree.
			s.Version = minorName(v)
		}
	}
	s.Auth = bytes.Equal(get("auth", "authEnabled"), []byte{1})
	s.PeerURLs, s.Alarms, s.admins = []string{}, []string{}, nil
	for _, value := range bucketEntries(tx, "members") {
		var m struct{ PeerURLs []string }
		if json.Unmarshal(value, &m) == nil {
			s.PeerURLs = append(s.PeerURLs, m.PeerURLs...)
		}
	}
	slices.Sort(s.PeerURLs)
	for key := range bucketEntries(tx, "alarm") {
		var a pb.AlarmMember
		if a.Unmarshal(key) == nil && !slices.Contains(s.Alarms, a.Alarm.String()) {
			s.Alarms = append(s.Alarms, a.Alarm.String())
		}
	}
	for name, value := range bucketEntries(tx, "authUsers") {
		var user authpb.User
		if user.Unmarshal(value) == nil && slices.Contains(user.Roles, "root") {
			s.admins = append(s.admins, string(name))
		}
	}
	return nil
}

// bucketEntries yields the keys and values of a bucket, which need not exist.
func bucketEntries(tx *bbolt.Tx, name string) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		b := tx.Bucket([]byte(name))
		if b == nil {
			return
		}
		c := b.Cursor()
		for key, value := c.First(); key != nil && yield(key, value); {
			key, value = c.Next()
		}
	}
}

// byteSize writes a size for a person.
func byteSize(n int64) string {
	switch {
	case n >= 1<<30:
		return fmt.Sprintf("%.1f GiB", float64(n)/(1<<30))
	case n >= 1<<20:
		return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20))
	}
	return fmt.Sprintf("%d KiB", (n+1023)>>10)
}
