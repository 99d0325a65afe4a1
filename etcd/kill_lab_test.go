//go:build lab

package etcd_test

import (
	"bufio"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/lab"
)

// killWhen runs the command until it prints a line that matches, calls meanwhile
// if it is set, and sends SIGKILL.
func (c *labCluster) killWhen(pattern string, meanwhile func(), args ...string) {
	c.t.Helper()
	c.kill(c.lab.Keelson(c.t, args...), pattern, meanwhile)
}

func (c *labCluster) kill(cmd *exec.Cmd, pattern string, meanwhile func()) {
	c.t.Helper()
	progress, err := cmd.StderrPipe()
	must(c.t, err)
	must(c.t, cmd.Start())
	var said strings.Builder
	wanted := regexp.MustCompile(pattern)
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		if said.WriteString(lines.Text() + "\n"); wanted.MatchString(said.String()) {
			if meanwhile != nil {
				meanwhile()
			}
			must(c.t, cmd.Process.Kill())
			break
		}
	}
	if err := cmd.Wait(); err == nil || cmd.ProcessState.Exited() {
		c.t.Fatalf("the command ended by itself (%v):\n%s", err, &said)
	}
}

// finish runs the command to its end, and requires that it had work to do.
func (c *labCluster) finish(args ...string) {
	c.t.Helper()
	out, err := c.lab.Keelson(c.t, args...).CombinedOutput()
	if c.t.Logf("\n%s", out); err != nil || strings.Contains(string(out), "nothing to do") {
		c.t.Fatalf("the second run: %v", err)
	}
}

func TestLabKilledUpgrade(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.bringTo(lab.Etcd36)
	load := c.writeGently(c.hosts...)
	c.spec.Version = lab.Etcd37
	args := []string{"etcd", "apply", "--yes", "--version", lab.Etcd37, "--artifacts", c.spec.Artifacts.Dir}

	// The followers are done, and the leader has its new files and its old process.
	c.killWhen("handing the leadership", nil, args...)
	c.finish(args...)
	c.wantSettled(3, lab.Etcd37)
	load.wantKept(c.hosts...)
}

// The released command builds the cluster and is killed in each job that leaves
// a record. Today's must finish them all.
func TestLabJobsOfTheReleaseAreFinished(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.spec.Settings = nil
	released := func(args ...string) {
		t.Helper()
		if out, err := c.lab.ReleasedKeelson(t, args...).CombinedOutput(); err != nil {
			t.Fatalf("%v:\n%s", err, out)
		}
	}
	interrupt := func(pattern string, args ...string) {
		t.Helper()
		c.kill(c.lab.ReleasedKeelson(t, args...), pattern, nil)
		for _, h := range c.hosts {
			h.Run(t, "rm", "-rf", "/run/keelson-etcd.lock") // or each job would wait for the lease to lapse
		}
		c.finish(args...)
	}
	etcd := func(args ...string) []string {
		return append(append([]string{"etcd"}, args...), "--yes", "--artifacts", c.spec.Artifacts.Dir)
	}

	released(etcd("apply", "--version", lab.Etcd36, "-i", c.lab.InventoryFile(t, "node1"))...)
	load := c.writeGently(c.hosts[0])
	// The first learner is on the member list, and has not been started.
	interrupt("add a learner: done", etcd("apply")...)
	interrupt("handing the leadership", etcd("apply", "--version", lab.Etcd37)...)
	interrupt("move its data aside: done", etcd("replace", "node3")...)
	load.wantKept(c.hosts...)
	load.stop()

	interrupt("restart etcd: done", "certs", "rotate-ca", "--yes")
	file := filepath.Join(t.TempDir(), "snapshot.db")
	released("etcd", "snapshot", file)
	interrupt("put the restored data in place: done", etcd("restore", file)...)
	c.wantSettled(3, lab.Etcd37)
	if out := c.etcdctl("node2", "get --prefix --keys-only "+load.prefix); !strings.Contains(out, load.acked[len(load.acked)-1]) {
		t.Error("the restored cluster lacks the last write")
	}
}

func TestLabSecondController(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 1, lab.Options{})
	// The first controller stays at work for as long as this program is "starting".
	c.spec.Artifacts = scriptRelease(t, lab.Etcd36, "#!/bin/sh\n[ \"$1\" = --version ] && exec echo 'etcd Version: 3.6.17'\nexec sleep 600\n")
	args := []string{"etcd", "apply", "--yes", "--version", lab.Etcd36, "--artifacts", c.spec.Artifacts.Dir, "--request-timeout", "1s"}
	for name, sum := range c.spec.Artifacts.Checksums {
		args = append(args, "--checksum", name+"="+sum)
	}
	c.killWhen("install etcd 3.6.17: done", func() {
		out, _ := c.lab.Keelson(t, args...).CombinedOutput()
		wantText(t, string(out), "keelson: ", `"etcd apply", run by`)
	}, args...)
}
