package etcdtest

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

// A snapshot is a database with etcd's own buckets, as far as the simulator has
// something to put in them, followed by its SHA-256.

// A record is one entry of a database.
type record struct {
	bucket     string
	key, value []byte
}

// snapshot returns the cluster's data as far as m has followed it.
func (c *cluster) snapshot(m *member) ([]byte, error) {
	records := []record{
		{"cluster", []byte("clusterVersion"), fmt.Appendf(nil, "3.%d.0", c.version)},
		{"meta", []byte("finishedCompactRev"), revisionKey(c.compacted, 0)},
	}
	for i, w := range c.log {
		if w.revision > m.revision {
			break
		}
		key := revisionKey(w.revision, i)
		if w.deleted {
			key = append(key, 't')
		}
		value, _ := (&mvccpb.KeyValue{Key: []byte(w.key), Value: []byte(w.value), ModRevision: w.revision}).Marshal()
		records = append(records, record{"key", key, value})
	}
	for _, o := range c.members {
		value, _ := json.Marshal(struct {
			PeerURLs []string `json:"peerURLs"`
		}{o.peerURLs})
		records = append(records, record{"members", fmt.Appendf(nil, "%x", o.id), value})
	}
	for _, a := range c.alarms {
		key, _ := a.proto().Marshal()
		records = append(records, record{"alarm", key, nil})
	}
	for _, user := range c.admins {
		value, _ := (&authpb.User{Name: []byte(user), Roles: []string{"root"}}).Marshal()
		records = append(records, record{"auth", []byte("authEnabled"), []byte{1}}, record{"authUsers", []byte(user), value})
	}
	var out bytes.Buffer
	err := withDatabase(nil, func(db *bbolt.DB) error {
		if err := db.Update(func(tx *bbolt.Tx) error { return putRecords(tx, records) }); err != nil {
			return err
		}
		return db.View(func(tx *bbolt.Tx) error { _, err := tx.WriteTo(&out); return err })
	})
	sum := sha256.Sum256(out.Bytes())
	return append(out.Bytes(), sum[:]...), err
}

func putRecords(tx *bbolt.Tx, records []record) error {
	if _, err := tx.CreateBucket([]byte("key")); err != nil {
		return err
	}
	for _, r := range records {
		b, err := tx.CreateBucketIfNotExists([]byte(r.bucket))
		if err != nil {
			return err
		}
		if err := b.Put(r.key, r.value); err != nil {
			return err
		}
	}
	return nil
}

// load fills a new cluster from a snapshot. As in etcd, alarms come along.
func (c *cluster) load(snapshot []byte) error {
	if len(snapshot)%512 != sha256.Size {
		return errors.New("snapshot missing hash but --skip-hash-check=false")
	}
	data, trailer := snapshot[:len(snapshot)-sha256.Size], snapshot[len(snapshot)-sha256.Size:]
	if sum := sha256.Sum256(data); !bytes.Equal(sum[:], trailer) {
		return fmt.Errorf("expected sha256 %x, got %x", trailer, sum)
	}
	return withDatabase(data, func(db *bbolt.DB) error {
		return db.View(func(tx *bbolt.Tx) error {
			return tx.ForEach(func(bucket []byte, b *bbolt.Bucket) error {
				return b.ForEach(func(key, value []byte) error { return c.loadRecord(record{string(bucket), key, value}) })
			})
		})
	})
}

func (c *cluster) loadRecord(r record) (err error) {
	switch key := string(r.key); {
	case r.bucket == "key":
		var kv mvccpb.KeyValue
		err = kv.Unmarshal(r.value)
		w := write{int64(binary.BigEndian.Uint64(r.key)), string(kv.Key), string(kv.Value), len(key) > len(revisionKey(0, 0))}
		c.log, c.revision = append(c.log, w), max(c.revision, w.revision)
	case r.bucket == "meta" && key == "finishedCompactRev":
		c.compacted = int64(binary.BigEndian.Uint64(r.value))
		c.revision = max(c.revision, c.compacted)
	case r.bucket == "cluster" && key == "clusterVersion":
		_, err = fmt.Sscanf(string(r.value), "3.%d.", &c.dataVersion)
	case r.bucket == "alarm":
		var a pb.AlarmMember
		err = a.Unmarshal(r.key)
		c.raise(alarm{a.MemberID, a.Alarm.String()})
	case r.bucket == "authUsers":
		c.admins = append(c.admins, key)
	}
	return err
}

func revisionKey(revision int64, sub int) []byte {
	return binary.BigEndian.AppendUint64(append(binary.BigEndian.AppendUint64(nil, uint64(revision)), '_'), uint64(sub))
}

// withDatabase opens a database that starts as data. bbolt needs a real file.
func withDatabase(data []byte, use func(*bbolt.DB) error) error {
	f, err := os.CreateTemp("", "etcdtest-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(f.Name()) }()
	_, err = f.Write(data)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	db, err := bbolt.Open(f.Name(), 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true})
	if err != nil {
		return err
	}
	return errors.Join(use(db), db.Close())
}
