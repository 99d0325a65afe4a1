package snapfile

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/keelson/keelson/etcd/internal/versions"
)

// readDatabaseAt is [Info.readDatabase] for a file, which it closes again.
func (s *Info) readDatabaseAt(file string) error {
	err := s.readDatabase(func(_ string, flag int, mode os.FileMode) (*os.File, error) { return os.OpenFile(file, flag, mode) })
	s.Close()
	s.db = nil
	return err
}

// readDatabase opens s.db, and fills in what the snapshot says of itself. It touches a
// few pages, however large the file is, unless that is a copy.
func (s *Info) readDatabase(open func(string, int, os.FileMode) (*os.File, error)) (err error) {
	// The hash shows only that the file is what the member sent. If the member's
	// own database was damaged, bbolt panics or reads outside its mapping.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its database is damaged: %v", cause)
		}
	}()
	s.db, err = bbolt.Open("", 0, &bbolt.Options{ReadOnly: true, Timeout: 5 * time.Second, OpenFile: open})
	if err != nil {
		return fmt.Errorf("its database cannot be read: %w", err)
	}
	if s.Copied {
		if err := s.db.View(s.walk); err != nil {
			return err
		}
	}
	return s.db.View(s.readBuckets)
}

// walk visits every entry, which stands in for the hash that a copy lacks.
func (s *Info) walk(tx *bbolt.Tx) error {
	if tx.Size() > s.Size {
		return errors.New("it is cut short")
	}
	return tx.ForEach(func(name []byte, b *bbolt.Bucket) error {
		var last []byte
		return b.ForEach(func(key, value []byte) error {
			inOrder := bytes.Compare(last, key) < 0
			last = key
			if !inOrder || string(name) == "key" && new(mvccpb.KeyValue).Unmarshal(value) != nil {
				return errors.New("its database is damaged, or was written to while it was copied")
			}
			return nil
		})
	})
}

func (s *Info) readBuckets(tx *bbolt.Tx) error {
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
	s.LastStored = revision(last)
	s.Revision = max(1, s.LastStored, revision(get("meta", "finishedCompactRev")))
	// A downgrade lowers the cluster version a moment before the storage version.
	for _, text := range [][]byte{get("cluster", "clusterVersion"), get("meta", "storageVersion")} {
		v, err := versions.Parse(string(text))
		if err == nil && versions.MinorAtLeast(v, 1) { // A new cluster calls itself 3.0 until its members agree.
			s.Version = versions.MinorName(v)
		}
	}
	s.Auth = bytes.Equal(get("auth", "authEnabled"), []byte{1})
	s.PeerURLs, s.Alarms, s.Admins = []string{}, []string{}, nil
	for _, value := range bucketEntries(tx, "members") {
		var m struct{ PeerURLs []string }
		if json.Unmarshal(value, &m) == nil {
			s.PeerURLs = append(s.PeerURLs, m.PeerURLs...)
		}
	}
	slices.Sort(s.PeerURLs)
	for key := range bucketEntries(tx, "alarm") {
		var a etcdserverpb.AlarmMember
		if a.Unmarshal(key) == nil && !slices.Contains(s.Alarms, a.Alarm.String()) {
			s.Alarms = append(s.Alarms, a.Alarm.String())
		}
	}
	for name, value := range bucketEntries(tx, "authUsers") {
		var user authpb.User
		if user.Unmarshal(value) == nil && slices.Contains(user.Roles, "root") {
			s.Admins = append(s.Admins, string(name))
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
