//go:build lab

package lab

import (
	"path/filepath"
	"testing"
)

// The versions of etcd that the lab has as binaries, with no release archive.
const (
	Etcd32 = "3.2.21"
	Etcd33 = "3.3.15"
)

// LegacyEtcdProgram returns the path of etcd or etcdctl of [Etcd32] or [Etcd33].
func LegacyEtcdProgram(t testing.TB, version, name string) string {
	t.Helper()
	dir, err := cacheDir("etcd-" + version)
	check(t, err)
	return Need(t, filepath.Join(dir, "bin", name))
}
