//go:build lab

package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/etcdbuild"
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
	dir, err := BuildEtcd(t.Context(), func(s string) { t.Log(s) })
	check(t, err)
	return dir
}

// BuildEtcd makes the archives that are missing from [EtcdArtifacts], calling say
// before each slow stage, and returns the folder.
func BuildEtcd(ctx context.Context, say func(string)) (string, error) {
	dir, err := etcdbuild.CacheDir()
	if err != nil {
		return "", err
	}
	err = etcdbuild.EnsureWith(ctx, dir, Etcd34, func(work, bin string) error {
		say("unpacking Debian's etcd " + Etcd34)
		return debianEtcd(ctx, work, bin)
	})
	if err != nil {
		return "", err
	}
	for _, version := range []string{Etcd35, Etcd36, Etcd37} {
		if err := etcdbuild.Ensure(ctx, dir, version, say); err != nil {
			return "", err
		}
	}
	return dir, nil
}

// debianEtcd takes the programs out of Debian's packages, installing no service.
// etcd 3.4 cannot be built as a Go module.
func debianEtcd(ctx context.Context, work, bin string) error {
	cmd := exec.CommandContext(ctx, "sh", "-ec", `
		apt-get -qq download etcd-server etcd-client
		for deb in *.deb; do dpkg -x "$deb" root; done
		cp root/usr/bin/etcd root/usr/bin/etcdctl "$1"
		"$1/etcd" --version`, "sh", bin)
	cmd.Dir = work
	out, err := output(cmd)
	if err == nil && !strings.Contains(out, "Version: "+Etcd34+"\n") {
		return fmt.Errorf("the lab needs the etcd of Debian 12, but this system offers:\n%s", out)
	}
	return err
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
		archive := filepath.Join(EtcdArtifacts(t), etcdbuild.ArchiveName(version))
		_, err = output(exec.Command("tar", "-xzf", archive, "--strip-components=1", "-C", staged))
		check(t, err)
		if err := os.Rename(staged, dir); !exists(dir) { // another test may have been quicker
			check(t, err)
		}
	}
	return Need(t, filepath.Join(dir, name))
}
