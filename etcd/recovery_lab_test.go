//go:build lab

package etcd_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/transport/ssh"
)

func (c *labCluster) planRebuild(host string) *keelson.Plan {
	c.t.Helper()
	return c.planned(etcd.PlanReplace(c.t.Context(), c.tr, c.spec, host, etcd.ReplaceOptions{Again: true}))
}

// wantValue requires that every member hold the value.
func (c *labCluster) wantValue(key, value string) {
	c.t.Helper()
	for _, h := range c.hosts {
		if got := c.etcdctl(h.Name, "get --print-value-only "+key); got != value+"\n" {
			c.t.Errorf("on %s, %s is %q, want %q", h.Name, key, got, value)
		}
	}
}

// Each part leaves three healthy members for the next.
func TestLabRecovery(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.spec.Settings = nil
	c.bringTo(lab.Etcd36)
	c.put(c.hosts[0], "k", "the sound value")
	opts := etcd.RestoreOptions{File: c.snapshot().Path}

	t.Run("swapped addresses", func(t *testing.T) {
		c := c.in(t)
		c.spec.Inventory = c.lab.Inventory()
		hosts := c.spec.Inventory.Hosts
		hosts[0].Name, hosts[1].Name = hosts[1].Name, hosts[0].Name
		tr, err := ssh.New(c.spec.Inventory, c.lab.SSHConfig())
		must(t, err)
		defer func() { _ = tr.Close() }()
		c.unchangedBy(func() {
			wantNoted(t, c.planned(etcd.PlanRemove(t.Context(), tr, c.spec, "node1")).Blockers, code.HostsMixedUp, "node1")
		})
	})
	t.Run("a damaged leader", func(t *testing.T) { c.in(t).replaceADamagedLeader() })
	t.Run("a restore that loses a host", func(t *testing.T) { c.in(t).loseAHostInARestore(opts) })
}

func (c *labCluster) replaceADamagedLeader() {
	t, bad := c.t, c.hosts[0]
	id := c.wantSettled(3, lab.Etcd36).Members[0].ID
	bad.Run(t, "systemctl", "stop", "etcd")
	database := bad.Path("/var/lib/etcd/member/snap/db")
	data, err := os.ReadFile(database)
	must(t, err)
	must(t, os.WriteFile(database, bytes.ReplaceAll(data, []byte("the sound value"), []byte("the wrong value")), 0o600))
	bad.Shell(t, "echo ETCD_CORRUPT_CHECK_TIME=1s >>/etc/etcd.env; systemctl start etcd")
	wantText(t, c.etcdctl(bad.Name, "get k"), "the wrong value")

	// Only a leader checks, and it takes its own data for the truth.
	must(t, job.Wait(t.Context(), 2*time.Minute, func(ctx context.Context) error {
		state, err := etcd.Inspect(ctx, c.tr, c.spec)
		if err != nil || slices.Contains(state.Alarms, "CORRUPT") {
			return err
		}
		for _, m := range state.Members {
			if m.Leader && m.ID != id {
				c.etcdctl(m.Host, "move-leader "+id.String()+" || true")
			}
		}
		return errors.New("no alarm is raised")
	}))
	problems := c.status().Problems
	wantNoted(t, problems, code.DataDiffers, bad.Name)
	wantNoted(t, problems, code.NamedByAlarm)
	c.unchangedBy(func() {
		wantNoted(t, c.planRebuild("node2").Blockers, code.DataDiffers, bad.Name)
		wantNoted(t, c.planned(etcd.PlanRemove(t.Context(), c.tr, c.spec, "node3")).Blockers, code.DataDiffers, bad.Name)
	})
	c.apply(c.planRebuild(bad.Name))
	c.wantValue("k", "the sound value")
	c.put(bad, "writes", "work")
}

// node1 finds its peers by discovery-srv in its file, node2 in its unit, and node3
// is wiped. All are given a WAL directory.
func (c *labCluster) loseAHostInARestore(opts etcd.RestoreOptions) {
	t, lost := c.t, c.hosts[2]
	c.hosts[0].Shell(t, "sed -i /^ETCD_INITIAL_CLUSTER=/d /etc/etcd.env; echo ETCD_DISCOVERY_SRV=cluster.example >>/etc/etcd.env")
	c.hosts[1].WriteFile(t, "/etc/systemd/system/etcd.service.d/srv.conf", "[Service]\nExecStart=\nExecStart=/usr/local/bin/etcd --discovery-srv=cluster.example\n")
	c.hosts[1].Shell(t, "sed -i /^ETCD_INITIAL_CLUSTER=/d /etc/etcd.env; systemctl daemon-reload")
	lost.Wipe(t)
	c.spec.Settings = map[string]string{"wal-dir": "/srv/fast/wal"}
	c.apply(c.planRestore(opts))
	c.wantValue("k", "the sound value")
	for _, h := range c.hosts {
		h.Shell(t, "ls /srv/fast/wal/*.wal")
	}

	again := opts
	again.Again = true
	powerOff := sync.OnceFunc(func() { lost.PowerOff(t) })
	_, err := c.planRestore(again).Apply(t.Context(), keelson.ApplyOptions{OnEvent: func(e keelson.Event) {
		if e.Host == lost.Name && e.Action == "start etcd" {
			powerOff()
		}
	}})
	if err == nil {
		t.Fatal("the restore did not miss its host")
	}
	c.put(c.hosts[0], "taken", "by-the-new-cluster")
	opts.Gone = []string{lost.Name}
	wantNoted(t, c.planRestore(opts).Blockers, code.RestoredClusterStarted, "")
	must(t, c.planned(etcd.PlanRemove(t.Context(), c.tr, c.spec, lost.Name)).Err())

	// It comes back with a new system disk, and the WAL still on the other.
	lost.PowerOn(t)
	lost.Shell(t, "rm -rf /var/lib/etcd /var/lib/keelson /etc/etcd.env /etc/systemd/system/etcd.service; systemctl daemon-reload")
	c.apply(c.planRebuild(lost.Name))
	c.wantValue("taken", "by-the-new-cluster")
	c.wantSettled(3, lab.Etcd36)
}
