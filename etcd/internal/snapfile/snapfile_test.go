package snapfile

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// sample returns a snapshot of a database with one alarm, at revision 5.
func sample(t *testing.T) []byte {
	db, err := bbolt.Open(filepath.Join(t.TempDir(), "db"), 0o600, &bbolt.Options{NoSync: true})
	must(t, err)
	alarm, err := (&etcdserverpb.AlarmMember{Alarm: etcdserverpb.AlarmType_NOSPACE}).Marshal()
	must(t, err)
	keys := map[string][]byte{"key": binary.BigEndian.AppendUint64(nil, 5), "alarm": alarm, "cluster": []byte("clusterVersion")}
	for bucket, key := range keys {
		must(t, db.Update(func(tx *bbolt.Tx) error {
			b, err := tx.CreateBucket([]byte(bucket))
			must(t, err)
			return b.Put(key, []byte("3.6.0"))
		}))
	}
	var data bytes.Buffer
	must(t, db.View(func(tx *bbolt.Tx) error {
		_, err := tx.WriteTo(&data)
		return err
	}))
	must(t, db.Close())
	sum := sha256.Sum256(data.Bytes())
	return append(data.Bytes(), sum[:]...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func save(t *testing.T, dir string, from io.Reader) (*Info, error) {
	t.Helper()
	return Save(filepath.Join(dir, "snapshot.db"), func(w io.Writer) error {
		_, err := io.Copy(w, from)
		return err
	})
}

func TestAnAmendedCopyIsASnapshotWithNoAlarms(t *testing.T) {
	info, err := save(t, t.TempDir(), bytes.NewReader(sample(t)))
	must(t, err)
	if info.Revision != 5 || info.Version != "3.6" || !slices.Equal(info.Alarms, []string{"NOSPACE"}) {
		t.Errorf("saved %+v", info)
	}
	content, discard, err := info.Amended(t.Context(), 900)
	must(t, err)
	defer discard()
	r, err := content.Open()
	must(t, err)
	got, err := save(t, t.TempDir(), r)
	must(t, err)
	if got.Revision != 900 || got.LastStored != 5 || len(got.Alarms) != 0 || got.SHA256 != content.SHA256 {
		t.Errorf("amended to %+v", got)
	}
}

func TestADamagedSnapshotLeavesNoFile(t *testing.T) {
	good := sample(t)
	flipped := slices.Clone(good)
	flipped[len(good)/2] ^= 1
	for i, data := range [][]byte{nil, good[:len(good)-1], good[:len(good)-sha256.Size], flipped} {
		dir := t.TempDir()
		_, err := save(t, dir, bytes.NewReader(data))
		left, _ := os.ReadDir(dir)
		if err == nil || len(left) > 0 {
			t.Errorf("case %d: %v, leaving %v", i, err, left)
		}
	}
}
