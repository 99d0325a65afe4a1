package etcdtest

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A Release describes a fake release of etcd. Its programs are a few bytes that
// a [Simulator] knows how to run.
type Release struct {
	// Version is such as "3.6.17".
	Version string
	// Arch is the architecture in the archive's name: "amd64" if empty.
	Arch string
	// Crashes makes the server exit as it starts. It still prints its version.
	Crashes bool
	// Reports, if set, is the version that the programs really are.
	Reports string
	// BuiltFor, if set, is the architecture that the programs really run on.
	BuiltFor string
}

// Program returns the content of "etcd", "etcdctl" or "etcdutl", for a test that
// puts one on a host by itself.
func (r Release) Program(name string) []byte {
	text, _ := json.Marshal(program{
		Name: name, Version: strings.TrimPrefix(cmp.Or(r.Reports, r.Version), "v"),
		Arch: cmp.Or(r.BuiltFor, r.Arch, "amd64"), Crashes: r.Crashes,
	})
	return append([]byte(programHeader), text...)
}

const programHeader = "#!etcdtest\n"

// A program is what a fake binary says of itself.
type program struct {
	Name, Version, Arch string
	Crashes             bool
}

// Archives returns a temporary folder that holds sound amd64 releases of the
// versions, for use as a folder of artifacts.
func Archives(t testing.TB, versions ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, v := range versions {
		Release{Version: v}.Pack(t, dir)
	}
	return dir
}

// Pack writes the release's archive into dir, lists it in the SHA256SUMS there
// and returns its path. It replaces an archive of the same name.
func (r Release) Pack(t testing.TB, dir string) string {
	t.Helper()
	version := strings.TrimPrefix(r.Version, "v")
	top := fmt.Sprintf("etcd-v%s-linux-%s", version, cmp.Or(r.Arch, "amd64"))
	names := []string{"etcd", "etcdctl", "etcdutl"}
	if strings.HasPrefix(version, "3.4.") {
		names = names[:2]
	}
	var archive bytes.Buffer
	zw, err := gzip.NewWriterLevel(&archive, gzip.NoCompression)
	tw := tar.NewWriter(zw)
	for _, name := range names {
		data := r.Program(name)
		headerErr := tw.WriteHeader(&tar.Header{Name: top + "/" + name, Mode: 0o755, Size: int64(len(data))})
		_, dataErr := tw.Write(data)
		err = errors.Join(err, headerErr, dataErr)
	}
	err = errors.Join(err, tw.Close(), zw.Close())

	path, list := filepath.Join(dir, top+".tar.gz"), filepath.Join(dir, "SHA256SUMS")
	sums := fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256(archive.Bytes()), top)
	old, _ := os.ReadFile(list) // The first archive finds none.
	for line := range strings.Lines(string(old)) {
		if !strings.HasSuffix(line, " "+top+".tar.gz\n") {
			sums += line
		}
	}
	if err := errors.Join(err, os.WriteFile(path, archive.Bytes(), 0o600), os.WriteFile(list, []byte(sums), 0o600)); err != nil {
		t.Fatalf("etcdtest: pack %s: %v", top, err)
	}
	return path
}
