//go:build lab

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// The versions of etcd that the lab has.
const (
	Etcd34 = "3.4.23"
	Etcd35 = "3.5.36"
	Etcd36 = "3.6.17"
	Etcd37 = "3.7.4"
)

// EtcdArtifacts returns a folder with a release archive of each version, and
// their SHA256SUMS. All tests share it, so none may change it.
func EtcdArtifacts(t testing.TB) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	check(t, err)
	dir := filepath.Join(cache, "keelson", "built")
	for _, version := range []string{Etcd34, Etcd35, Etcd36, Etcd37} {
		if !exists(filepath.Join(dir, archiveName(version))) {
			t.Fatalf("lab: etcd %s is not in %s: run scripts/lab install", version, dir)
		}
	}
	return dir
}

func archiveName(version string) string {
	return fmt.Sprintf("etcd-v%s-linux-%s.tar.gz", version, runtime.GOARCH)
}

// EtcdProgram returns the path of etcd, etcdctl or (from 3.5 on) etcdutl of a
// version, for [Lab.Command] or [Spec.ReadOnlyBinds].
func EtcdProgram(t testing.TB, version, name string) string {
	t.Helper()
	parent, err := cacheDir("etcd")
	check(t, err)
	dir := filepath.Join(parent, version)
	if !exists(dir) {
		staged, err := os.MkdirTemp(parent, "unpack-")
		check(t, err)
		defer func() { _ = os.RemoveAll(staged) }()
		archive := filepath.Join(EtcdArtifacts(t), archiveName(version))
		_, err = output(exec.Command("tar", "-xzf", archive, "--strip-components=1", "-C", staged))
		check(t, err)
		if err := os.Rename(staged, dir); !exists(dir) { // another test may have been quicker
			check(t, err)
		}
	}
	return Need(t, filepath.Join(dir, name))
}
