package etcd_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"filippo.io/age"
	"filippo.io/age/armor"
	"github.com/klauspost/compress/zstd"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
)

func TestRestoreTakesSnapshotsAsTheyAreKept(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, id := newCluster(t, 1, v36), newIdentity(t)
		plain, err := os.ReadFile(w.snapshot().Path)
		must(t, err)
		copied := plain[:len(plain)-32]
		through := func(data []byte, wrap func(io.Writer) (io.WriteCloser, error)) []byte {
			var out bytes.Buffer
			layer, err := wrap(&out)
			must(t, err)
			_, err = layer.Write(data)
			must(t, errors.Join(err, layer.Close()))
			return out.Bytes()
		}
		gz := func(data []byte) []byte {
			return through(data, func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil })
		}
		archived := func(entries ...[]byte) []byte {
			var out bytes.Buffer
			archive := tar.NewWriter(&out)
			for i, data := range entries {
				must(t, archive.WriteHeader(&tar.Header{Name: fmt.Sprint("dir/", i), Size: int64(len(data))}))
				_, _ = archive.Write(data)
			}
			must(t, archive.Close())
			return out.Bytes()
		}
		var zipped bytes.Buffer
		archive := zip.NewWriter(&zipped)
		entry, _ := archive.Create("snapshot")
		_, _ = entry.Write(plain)
		must(t, archive.Close())
		sealed := through(gz(plain), func(w io.Writer) (io.WriteCloser, error) { return age.Encrypt(w, id.Recipient()) })
		scrambled := bytes.Clone(copied)
		clear(scrambled[2*os.Getpagesize():])

		for name, c := range map[string]struct {
			data        []byte
			allowCopied bool
			want        keelson.Code
		}{
			"gzip":                {data: gz(plain)},
			"zstd":                {data: through(plain, func(w io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(w) })},
			"zip":                 {data: zipped.Bytes()},
			"tar.gz among others": {data: gz(archived([]byte("notes"), gz([]byte("logs")), []byte("\xfd7zXZ"), gz(plain)))},
			"age":                 {data: sealed},
			"age as text":         {data: through(sealed, func(w io.Writer) (io.WriteCloser, error) { return armor.NewWriter(w), nil })},
			"a copy":              {data: copied, allowCopied: true},
			"a data directory":    {data: gz(archived([]byte("wal"), copied)), allowCopied: true},
			"a copy, not allowed": {data: copied, want: code.SnapshotUnhashed},
			"a copy, cut short":   {data: copied[:len(copied)-os.Getpagesize()], allowCopied: true, want: code.SnapshotInvalid},
			"a copy, scrambled":   {data: scrambled, allowCopied: true, want: code.SnapshotInvalid},
			"gzip, cut short":     {data: gz(plain)[:len(gz(plain))-4], want: code.SnapshotInvalid},
			"two snapshots":       {data: archived(plain, plain), want: code.SnapshotInvalid},
			"none":                {data: archived([]byte("notes")), want: code.SnapshotInvalid},
			"xz":                  {data: []byte("\xfd7zXZ\x00"), want: code.SnapshotInvalid},
		} {
			opts := etcd.RestoreOptions{File: filepath.Join(t.TempDir(), "kept"), AllowCopiedDatabase: c.allowCopied, Identities: []age.Identity{id}, Again: true}
			must(t, os.WriteFile(opts.File, c.data, 0o600))
			t.Log(name)
			if c.want != "" {
				w.blockedFor(c.want, w.restoring(opts))
				continue
			}
			must(t, w.sim.Put("after", "the snapshot"))
			if c.allowCopied {
				wantNote(t, w.planRestore(opts).Warnings, code.SnapshotCopied)
			}
			w.restore(opts, "h1=etcd1")
		}
		w.restore(etcd.RestoreOptions{File: "testdata/snapshot.db.bz2"}, "h1=etcd1")
	})
}
