//go:build lab

package etcd_test

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/lab"
)

func (c *labCluster) schedule(opts etcd.ScheduleOptions) {
	c.t.Helper()
	c.apply(c.planned(etcd.PlanSchedule(c.t.Context(), c.tr, c.spec, opts)))
}

func timedSnapshots(h *lab.Host) []string {
	files, _ := filepath.Glob(h.Path("/var/backups/etcd/etcd-*.db")) // the pattern is well-formed
	return files
}

// nextTimedSnapshot waits for a host's timer to save a revision, and returns a copy of the file.
func (c *labCluster) nextTimedSnapshot(h *lab.Host, revision int64) string {
	c.t.Helper()
	earlier, kept := timedSnapshots(h), filepath.Join(c.t.TempDir(), "timed.db")
	c.eventually(func() error {
		for _, file := range timedSnapshots(h) {
			if slices.Contains(earlier, file) {
				continue
			}
			data, err := os.ReadFile(file)
			must(c.t, err)
			must(c.t, os.WriteFile(kept, data, 0o600))
			info, err := etcd.VerifySnapshot(c.t.Context(), kept)
			if must(c.t, err); info.Revision >= revision {
				return nil
			}
		}
		return errors.New("the timer has saved nothing new")
	})
	return kept
}

func TestLabTimedSnapshotsRestore(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.spec.Settings, c.spec.Service.User = nil, "etcd"
	c.list("node1", "node2")
	c.bringTo(lab.Etcd35)
	c.schedule(etcd.ScheduleOptions{Every: 10 * time.Second, Keep: 2})
	c.list("node1", "node2", "node3")
	c.spec.Service.User = ""
	c.bringTo(lab.Etcd35)
	newcomer := c.hosts[2]
	if user := newcomer.Run(t, "stat", "-c", "%U", "/proc/"+newcomer.MainPID(t, "etcd")); user != "etcd\n" {
		t.Errorf("the new member runs as %s", user)
	}
	restores := func(file, value string) {
		last := c.put(c.hosts[0], "k", "too late")
		c.apply(c.planRestore(etcd.RestoreOptions{File: file}))
		c.wantRestored(map[string]string{"k": value}, last, c.hosts...)
	}
	before := c.nextTimedSnapshot(newcomer, c.put(newcomer, "k", "before"))
	restores(before, "before")

	c.bringTo(lab.Etcd36)
	c.runCommand("certs", "rotate-ca", "--yes")
	restores(c.nextTimedSnapshot(newcomer, c.put(newcomer, "k", "after")), "after")
	restores(before, "before")

	// A reinstall with a fixed token repeats the cluster's ID, at a lower revision.
	c.nextTimedSnapshot(newcomer, 0)
	own := timedSnapshots(newcomer)
	latest := own[len(own)-1]
	ahead := latest[:strings.LastIndex(latest, "-r")] + "-r999999999999.db"
	ahead = regexp.MustCompile(`\d{8}T`).ReplaceAllString(ahead, "20000101T")
	must(t, os.WriteFile(ahead, nil, 0o600))
	newcomer.Shell(t, "for i in 1 2 3; do sleep 1; systemctl start keelson-etcd-snapshot.service; done")
	if _, err := os.Stat(ahead); err != nil {
		t.Errorf("the snapshot that is ahead of the cluster was pruned: %v", err)
	}
	if _, err := os.Stat(latest); err == nil {
		t.Errorf("%s was not pruned", latest)
	}

	newcomer.Reboot(t)
	c.tr = c.lab.Transport(t)
	c.nextTimedSnapshot(newcomer, 0)
	// A start that joins a run which is under way shares its success, and the timer's next run hides a failure.
	newcomer.Shell(t, "systemctl stop keelson-etcd-snapshot.timer keelson-etcd-snapshot.service")
	newcomer.Shell(t, "mount -t tmpfs -o size=1m tmpfs /var/backups/etcd; ! systemctl start keelson-etcd-snapshot.service")
	wantNoted(t, c.status().Problems, code.BackupFailed, newcomer.Name)
}

func TestLabRestoreFromASurvivor(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.spec.Settings, c.spec.BackupDir = nil, t.TempDir()
	c.bringTo(lab.Etcd36)
	last := c.put(c.hosts[0], "k", "the last write")
	for _, h := range c.hosts[1:] {
		h.Wipe(t)
	}
	c.tr = c.lab.Transport(t)
	c.apply(c.planRestore(etcd.RestoreOptions{Survivor: "node1"}))
	c.wantRestored(map[string]string{"k": "the last write"}, last, c.hosts...)
	c.wantSettled(3, lab.Etcd36)
}

func (c kubeadmCluster) schedulesSnapshots() {
	c.schedule(etcd.ScheduleOptions{Every: 20 * time.Second})
}

func (c kubeadmCluster) takesATimedSnapshot() {
	info, err := etcd.VerifySnapshot(c.t.Context(), c.nextTimedSnapshot(c.hosts[1], 0))
	if must(c.t, err); info.Version != "3.6" {
		c.t.Errorf("the snapshot is %+v", info)
	}
	c.schedule(etcd.ScheduleOptions{Off: true})
}
