//go:build lab

package etcd_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/lab"
)

// scriptRelease returns artifacts with one release, whose programs are a script.
func scriptRelease(t *testing.T, version, script string) etcd.Artifacts {
	t.Helper()
	name := fmt.Sprintf("etcd-v%s-linux-%s", version, runtime.GOARCH)
	var archive bytes.Buffer
	zip := gzip.NewWriter(&archive)
	files := tar.NewWriter(zip)
	for _, program := range []string{"etcd", "etcdctl", "etcdutl"} {
		must(t, files.WriteHeader(&tar.Header{Name: name + "/" + program, Mode: 0o755, Size: int64(len(script))}))
		_, err := files.Write([]byte(script))
		must(t, err)
	}
	must(t, files.Close())
	must(t, zip.Close())
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, name+".tar.gz"), archive.Bytes(), 0o600))
	return etcd.Artifacts{Dir: dir, Checksums: map[string]string{name + ".tar.gz": fmt.Sprintf("%x", sha256.Sum256(archive.Bytes()))}}
}

func TestLabInstall(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.spec.Version = lab.Etcd35
	step := func(name string, test func(t *testing.T, c *labCluster)) {
		if !t.Run(name, func(t *testing.T) { test(t, c.in(t)) }) {
			t.FailNow()
		}
	}

	step("a port in use and old data are refused", func(t *testing.T, c *labCluster) {
		c.hosts[0].WriteFile(t, "/etc/systemd/system/squatter.socket", "[Socket]\nListenStream=2380\nAccept=yes\n")
		c.hosts[0].Run(t, "systemctl", "start", "squatter.socket")
		c.hosts[1].WriteFile(t, "/var/lib/etcd/member/wal/0.wal", "old")
		c.refuses("node1: a port that etcd needs is in use", "node2: /var/lib/etcd holds a member's data")
		c.hosts[0].Run(t, "systemctl", "stop", "squatter.socket")
		must(t, os.RemoveAll(c.hosts[1].Path("/var/lib/etcd")))
	})
	step("a program that does not run is refused", func(t *testing.T, c *labCluster) {
		c.spec.Artifacts = scriptRelease(t, lab.Etcd35, "\x7fELF for another machine")
		c.refuses("node1", "does not run on this host")
	})
	step("install", func(t *testing.T, c *labCluster) {
		c.unchangedBy(func() { c.plan() })
		c.apply(c.plan())
		c.etcdctl("node1", "put greeting hello")
		wantText(t, c.etcdctl("node3", "get greeting"), "hello")
		c.unchangedBy(func() { c.apply(c.plan()) })
		c.wantSettled(3, lab.Etcd35)
	})
	step("members come back after a boot", func(t *testing.T, c *labCluster) {
		for _, h := range c.hosts {
			h.PowerOff(t)
		}
		for _, h := range c.hosts {
			h.PowerOn(t)
		}
		wantText(t, c.etcdctl("node2", "get greeting"), "hello")
		c.wantSettled(3, lab.Etcd35)
	})
	step("a skipped minor is refused", func(_ *testing.T, c *labCluster) {
		c.spec.Version = lab.Etcd37
		c.refuses("skips a minor version", "3.5.36 -> 3.6.17 -> 3.7.4")
	})
	step("a lower version is refused", func(_ *testing.T, c *labCluster) {
		c.spec.Version = lab.Etcd34
		c.refuses("the target 3.4.23 is lower than the installed 3.5.36")
	})
	step("a cut archive is refused", func(t *testing.T, c *labCluster) {
		dir := t.TempDir()
		for _, name := range []string{"SHA256SUMS", fmt.Sprintf("etcd-v%s-linux-%s.tar.gz", lab.Etcd36, runtime.GOARCH)} {
			data, err := os.ReadFile(filepath.Join(c.spec.Artifacts.Dir, name))
			must(t, err)
			must(t, os.WriteFile(filepath.Join(dir, name), data[:min(len(data), 1<<20)], 0o600))
		}
		c.spec.Version, c.spec.Artifacts = lab.Etcd36, etcd.Artifacts{Dir: dir}
		c.refuses("checksum")
	})
	step("a stopped member is refused", func(t *testing.T, c *labCluster) {
		c.hosts[1].Run(t, "systemctl", "stop", "etcd")
		c.spec.Version = lab.Etcd36
		c.refuses("node2: etcd is installed but not running", "Stopped")
		c.hosts[1].Run(t, "systemctl", "start", "etcd")
	})
	step("a program that crashes is rolled back", func(t *testing.T, c *labCluster) {
		load := c.writeGently(c.hosts...)
		c.spec.Version = "3.6.99"
		c.spec.Artifacts = scriptRelease(t, "3.6.99", "#!/bin/sh\n[ \"$1\" = --version ] && exec echo 'etcd Version: 3.6.99'\necho 'panic: on purpose'; exit 2\n")
		_, err := c.try(c.plan())
		wantText(t, fmt.Sprint(err), "did not come back", "it runs 3.5.36 with its previous settings again", "panic: on purpose")
		c.spec.Version = lab.Etcd35
		c.wantSettled(3, lab.Etcd35)
		load.wantKept(c.hosts...)
	})
	step("a bad setting is rolled back", func(t *testing.T, c *labCluster) {
		c.spec.Settings = map[string]string{"snapshot-count": "plenty"}
		_, err := c.try(c.plan())
		wantText(t, fmt.Sprint(err), "did not come back", "previous settings again", "plenty")
		c.spec.Settings = nil
		c.wantSettled(3, lab.Etcd35)
	})
	step("a setting rolls", func(t *testing.T, c *labCluster) {
		c.spec.Settings = map[string]string{"quota-backend-bytes": "4294967296"}
		c.apply(c.plan())
		c.wantSettled(3, lab.Etcd35)
		for _, h := range c.hosts {
			wantText(t, h.Run(t, "cat", "/proc/"+h.MainPID(t, "etcd")+"/environ"), "ETCD_QUOTA_BACKEND_BYTES=4294967296", "ETCD_ELECTION_TIMEOUT=5000")
			if left := h.Run(t, "ls", "-A", "/usr/local/bin", "/var/lib/keelson", "/run"); strings.Contains(left, "keelson-") || strings.Contains(left, ".json") {
				t.Errorf("%s is left with:\n%s", h.Name, left)
			}
		}
	})
	step("a crashing program that somebody else put there is rolled back", func(t *testing.T, c *labCluster) {
		c.hosts[0].WriteFile(t, "/usr/local/bin/etcd.new", "#!/bin/sh\n[ \"$1\" = --version ] && exec echo 'etcd Version: 3.5.99'\nexit 2\n")
		c.hosts[0].Run(t, "mv", "/usr/local/bin/etcd.new", "/usr/local/bin/etcd")
		c.spec.Version, c.spec.Limit = "3.5.99", []string{"node1"}
		_, err := c.try(c.plan())
		wantText(t, fmt.Sprint(err), "it runs 3.5.36 with its previous settings again")
		c.spec.Version, c.spec.Limit = lab.Etcd35, nil
		c.wantSettled(3, lab.Etcd35)
	})
}

func TestLabOddNetworks(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]lab.Options{"bastion": {Bastion: true}, "IPv6": {IPv6: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := bootCluster(t, 3, opts)
			c.bringTo(lab.Etcd36)
			c.etcdctl("node1", "put greeting hello")
			c.bringTo(lab.Etcd37)
			c.wantSettled(3, lab.Etcd37)
			wantText(t, c.etcdctl("node3", "get greeting"), "hello")
		})
	}
}
