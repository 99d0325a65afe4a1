//go:build lab

package etcd_test

import (
	"bufio"
	"regexp"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/lab"
)

// killWhen runs the command until it prints a line that matches, calls meanwhile
// if it is set, and sends SIGKILL.
func (c *labCluster) killWhen(pattern string, meanwhile func(), args ...string) {
	c.t.Helper()
	cmd := c.lab.Keelson(c.t, args...)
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

func TestLabKilledGrowth(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.list("node1")
	c.bringTo(lab.Etcd36)
	c.list()
	load := c.writeGently(c.hosts[0])
	args := []string{"etcd", "apply", "--yes", "--artifacts", c.spec.Artifacts.Dir}

	// The first learner is on the member list, and has not been started.
	c.killWhen("add a learner: done", nil, args...)
	c.finish(args...)
	c.wantSettled(3, lab.Etcd36)
	load.wantKept(c.hosts...)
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
