package release

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	sampleTop     = "etcd-v3.6.17-linux-amd64"
	sampleArchive = sampleTop + ".tar.gz"
)

// packEntries returns an archive in which each regular file holds its own name.
func packEntries(t testing.TB, entries ...tar.Header) []byte {
	t.Helper()
	var buf bytes.Buffer
	zw := gzip.NewWriter(&buf)
	tw := tar.NewWriter(zw)
	for _, h := range entries {
		var body string
		if h.Typeflag == 0 {
			body = h.Name
		}
		h.Size = int64(len(body))
		err := tw.WriteHeader(&h)
		if _, err2 := io.WriteString(tw, body); err != nil || err2 != nil {
			t.Fatal(err, err2)
		}
	}
	if err := errors.Join(tw.Close(), zw.Close()); err != nil {
		t.Fatal(err)
	}
	return buf.Bytes()
}

func packSample(t testing.TB, more ...tar.Header) []byte {
	return packEntries(t, append([]tar.Header{
		{Name: sampleTop + "/", Typeflag: tar.TypeDir},
		{Name: sampleTop + "/etcd"}, {Name: sampleTop + "/Documentation/etcd"},
		{Name: sampleTop + "/etcdctl"}, {Name: sampleTop + "/etcdutl"},
	}, more...)...)
}

func sumLine(data []byte, name string) []byte {
	return fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(data), name)
}

func directoryWith(t testing.TB, files map[string][]byte) string {
	t.Helper()
	dir := t.TempDir()
	for name, data := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// wantSample checks that a release holds the binaries of packSample.
func wantSample(t *testing.T, r *Release, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	for _, name := range []string{"etcd", "etcdctl", "etcdutl", "etcd"} {
		c := r.Binaries[name]
		in, err := c.Open()
		if err != nil {
			t.Fatal(err)
		}
		data, err := io.ReadAll(in)
		if err != nil || string(data) != sampleTop+"/"+name || c.Size != int64(len(data)) || c.SHA256 != fmt.Sprintf("%x", sha256.Sum256(data)) {
			t.Errorf("%s holds %q (%v), size %d, hash %s", name, data, err, c.Size, c.SHA256)
		}
	}
}

func TestArchivesFromADirectory(t *testing.T) {
	data := packSample(t)
	sums, sum := sumLine(data, sampleArchive), sha256.Sum256(data)
	const nested = "etcd/v3.6.17/amd64/"
	for name, files := range map[string]map[string][]byte{
		"flat":             {sampleArchive: data, checksumFile: append(sumLine(nil, "x"+sampleArchive), sums...)},
		"nested":           {nested + sampleArchive: data, nested + checksumFile: sums},
		"sums at the top":  {nested + sampleArchive: data, checksumFile: sumLine(data, "./"+nested+sampleArchive)},
		"sums for Windows": {sampleArchive: data, checksumFile: fmt.Appendf(nil, "\ufeff%X *%s\r\n", sum, sampleArchive)},
	} {
		t.Run(name, func(t *testing.T) {
			r, err := Source{Dir: directoryWith(t, files) + "/"}.Open(t.Context(), "v3.6.17", "amd64", nil)
			wantSample(t, r, err)
		})
	}
	t.Run("the caller's checksum wins", func(t *testing.T) {
		dir := directoryWith(t, map[string][]byte{sampleArchive: data, checksumFile: sumLine(nil, sampleArchive)})
		r, err := Source{Dir: dir, Checksums: map[string]string{sampleArchive: fmt.Sprintf("sha256:%x", sum)}}.Open(t.Context(), "3.6.17", "amd64", nil)
		wantSample(t, r, err)
	})
}

func TestBadArchivesAreRefused(t *testing.T) {
	good := packSample(t)
	listed := func(data []byte) map[string][]byte {
		return map[string][]byte{sampleArchive: data, checksumFile: sumLine(data, sampleArchive)}
	}
	tests := []struct {
		name  string
		files map[string][]byte
		says  string
	}{
		{"absent", nil, "holds no " + sampleArchive},
		{"no checksum", map[string][]byte{sampleArchive: good}, "cannot be verified"},
		{"not listed", map[string][]byte{sampleArchive: good, checksumFile: sumLine(good, "other")}, "cannot be verified"},
		{"wrong checksum", map[string][]byte{sampleArchive: good, checksumFile: sumLine(nil, sampleArchive)}, "does not match its checksum"},
		{"short checksum", map[string][]byte{sampleArchive: good, checksumFile: []byte("abcd  " + sampleArchive)}, "64 hexadecimal digits"},
		{"two checksums", map[string][]byte{sampleArchive: good, checksumFile: append(sumLine(good, sampleArchive), sumLine(nil, sampleArchive)...)}, "two different checksums"},
		{"cut", map[string][]byte{sampleArchive: good[:len(good)/2], checksumFile: sumLine(good, sampleArchive)}, "is cut short"},
		{"a web page", listed([]byte("<html>please log in</html>")), "not a gzip file"},
		{"dot-dot", listed(packSample(t, tar.Header{Name: sampleTop + "/../../x"})), "leads out"},
		{"absolute", listed(packSample(t, tar.Header{Name: "/x"})), "leads out"},
		{"backslash", listed(packSample(t, tar.Header{Name: `..\x`})), "leads out"},
		{"symlink", listed(packSample(t, tar.Header{Name: sampleTop + "/x", Typeflag: tar.TypeSymlink, Linkname: "../../x"})), "leads out"},
		{"hard link", listed(packSample(t, tar.Header{Name: sampleTop + "/x", Typeflag: tar.TypeLink, Linkname: "/x"})), "leads out"},
		{"binary twice", listed(packSample(t, tar.Header{Name: "other/etcd"})), "two binaries named etcd"},
		{"binary is a link", listed(packEntries(t, tar.Header{Name: "a/etcd", Typeflag: tar.TypeSymlink, Linkname: "b"})), "not a regular file"},
		{"binary missing", listed(packEntries(t, tar.Header{Name: "a/etcd"}, tar.Header{Name: "a/etcdctl"})), "no binary named etcdutl"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			_, err := Source{Dir: directoryWith(t, tt.files)}.Open(t.Context(), "3.6.17", "amd64", nil)
			if err == nil || !strings.Contains(err.Error(), tt.says) {
				t.Errorf("error = %v, want one that says %q", err, tt.says)
			}
		})
	}
}

// A checksum that was taken after the cut does not make a cut archive whole.
func TestAnArchiveCutAnywhereIsRefused(t *testing.T) {
	good, dir := packSample(t), t.TempDir()
	for n := range len(good) {
		if err := os.WriteFile(filepath.Join(dir, sampleArchive), good[:n], 0o600); err != nil {
			t.Fatal(err)
		}
		a := Source{Dir: dir, Checksums: map[string]string{sampleArchive: fmt.Sprintf("%x", sha256.Sum256(good[:n]))}}
		if _, err := a.Open(t.Context(), "3.6.17", "amd64", nil); err == nil || !strings.Contains(err.Error(), "cut short") {
			t.Fatalf("cut to %d of %d bytes: error = %v", n, len(good), err)
		}
	}
}

func TestAReleaseOutlivesItsArchiveAndLeavesNoFile(t *testing.T) {
	data, scratch := packSample(t), t.TempDir()
	dir := directoryWith(t, map[string][]byte{sampleArchive: data, checksumFile: sumLine(data, sampleArchive)})
	t.Setenv("TMPDIR", scratch)
	r, err := Source{Dir: dir}.Open(t.Context(), "3.6.17", "amd64", nil)
	if left, _ := os.ReadDir(scratch); len(left) > 0 {
		t.Errorf("the temporary directory holds %v", left)
	}
	wantSample(t, r, errors.Join(err, os.WriteFile(filepath.Join(dir, sampleArchive), []byte("swapped"), 0o600)))
}

func TestOpeningAnArchiveChecksItsArguments(t *testing.T) {
	data := packSample(t)
	a := Source{Dir: directoryWith(t, map[string][]byte{sampleArchive: data, checksumFile: sumLine(data, sampleArchive)})}
	if _, err := a.Open(t.Context(), "3.6.17", "../amd64", nil); err == nil || !strings.Contains(err.Error(), "architecture") {
		t.Errorf("odd architecture: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := a.Open(ctx, "3.6.17", "amd64", nil); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: %v", err)
	}
}

func TestVersionsAtHand(t *testing.T) {
	a := Source{Dir: directoryWith(t, map[string][]byte{
		"etcd-v3.5.36-linux-amd64.tar.gz": nil, sampleArchive: nil, "notes.txt": nil,
		"etcd/v3.6.17/arm64/etcd-v3.6.17-linux-arm64.tar.gz": nil,
	})}
	if got := a.Versions("amd64"); !slices.Equal(got, []string{"3.5.36", "3.6.17"}) {
		t.Errorf("for amd64: %v", got)
	}
	if got := a.Versions("amd64", "arm64"); !slices.Equal(got, []string{"3.6.17"}) {
		t.Errorf("for both: %v", got)
	}
}
