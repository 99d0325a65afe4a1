//go:build lab

package etcd_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/transport/ssh"
)

// leaveFree resizes the tmpfs on a host's /var/lib.
func (c *labCluster) leaveFree(h *lab.Host, bytes int64) {
	c.t.Helper()
	// The kernel refuses a size below what is in use, and a job may write in between.
	h.Shell(c.t, fmt.Sprintf("for try in 1 2 3 4 5; do mount -o remount,size=$(($(df -Pk /var/lib | awk 'END {print $3}') + %d))k /var/lib && exit; done; exit 1", bytes>>10))
}

// refusesOn requires that a plan be blocked with a code on exactly some hosts, and
// that neither making nor applying it change a host.
func (c *labCluster) refusesOn(plan func() *keelson.Plan, want keelson.Code, hosts string) {
	c.t.Helper()
	data := func() (names string) {
		for _, h := range c.hosts {
			names += h.Shell(c.t, "find /var/lib -maxdepth 2 | sort")
		}
		return names
	}
	before := data()
	c.unchangedBy(func() {
		p := plan()
		if got := hostsNoted(p.Blockers, want); got != hosts {
			c.t.Fatalf("%s blocks on %q, want %q:\n%s", want, got, hosts, p)
		}
		if _, err := c.try(p); err == nil {
			c.t.Fatal("a refused plan was applied")
		}
	})
	if after := data(); after != before {
		c.t.Fatalf("/var/lib held\n%s\nand now holds\n%s", before, after)
	}
}

// wantNoCrash requires that no member have met a full disk.
func (c *labCluster) wantNoCrash() {
	c.t.Helper()
	for _, h := range c.hosts {
		if logs := h.Shell(c.t, "journalctl -u etcd -o cat | grep 'no space left' || true"); logs != "" {
			c.t.Errorf("%s ran out of space:\n%.1000s", h.Name, logs)
		}
	}
}

func TestLabTightDisks(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.spec.Settings = nil
	for _, h := range c.hosts {
		h.Shell(t, "mount -t tmpfs -o size=1g none /var/lib")
	}
	c.bringTo(lab.Etcd35)
	for i := range 16 {
		c.put(c.hosts[0], fmt.Sprint("key", i%8), strings.Repeat("x", megabyte))
	}
	saved := c.snapshot()
	tight := c.hosts[1]
	restore := func() *keelson.Plan { return c.planRestore(etcd.RestoreOptions{File: saved.Path}) }
	replace := func() *keelson.Plan {
		return c.planned(etcd.PlanReplace(t.Context(), c.tr, c.spec, tight.Name, etcd.ReplaceOptions{}))
	}
	defrag := func() *keelson.Plan { return c.planDefrag(etcd.DefragOptions{}) }
	upgrade := func() *keelson.Plan {
		spec := c.spec
		spec.Version = lab.Etcd36
		return c.planned(etcd.PlanCluster(t.Context(), c.tr, spec))
	}
	// onTightestDisk applies a job with the least space, to within 10 MB, that it accepts.
	onTightestDisk := func(plan func() *keelson.Plan, from int64) {
		t.Helper()
		for free := from; free < from+100*megabyte; free += 10 * megabyte {
			c.leaveFree(tight, free)
			if p := plan(); p.Err() == nil && free > from {
				c.apply(p)
				c.wantNoCrash()
				return
			} else if p.Err() == nil {
				t.Fatalf("it fits in %d bytes already:\n%s", free, p)
			}
		}
		t.Fatal("it is refused with room to spare")
	}

	t.Log("no room for a second copy")
	c.etcdctl("node1", fmt.Sprint("compact --physical ", saved.Revision))
	c.put(c.hosts[0], "after", "the compaction")
	c.leaveFree(tight, 5*megabyte)
	for _, plan := range []func() *keelson.Plan{upgrade, restore, replace, defrag} {
		c.refusesOn(plan, code.DiskTooSmall, tight.Name)
	}
	if r := c.status(); r.OK() || hostsNoted(r.Problems, code.DiskNearlyFull) != tight.Name {
		t.Error("the status misses the full disk")
	}
	c.leaveFree(tight, 500*megabyte)

	t.Log("a read-only /etc")
	tight.Shell(t, "mount --bind /etc /etc; mount -o remount,bind,ro /etc")
	c.refusesOn(restore, code.PathReadOnly, tight.Name)
	c.refusesOn(replace, code.PathReadOnly, tight.Name)
	tight.Shell(t, "umount -l /etc")

	t.Log("a refused command deletes leftovers")
	tight.Shell(t, "mkdir -p "+v2Scratch+"; fallocate -l 50M "+v2Scratch+"/copy; fallocate -l 1M "+defragTmp)
	out, err := c.lab.Keelson(t, "etcd", "apply", "--yes", "--version", lab.Etcd37, "--artifacts", c.spec.Artifacts.Dir).CombinedOutput()
	if t.Logf("\n%s", out); err == nil {
		t.Fatal("skipping a minor version was not refused")
	}
	tight.Shell(t, "test ! -e "+v2Scratch+"; test ! -e "+defragTmp)

	t.Log("each job fits the space that it asks for")
	onTightestDisk(defrag, 80*megabyte)
	onTightestDisk(upgrade, 135*megabyte)
	tight.Shell(t, "test ! -e "+v2Scratch)
	c.spec.Version = ""
	onTightestDisk(replace, 205*megabyte)
	onTightestDisk(restore, 230*megabyte)
	c.wantSettled(3, lab.Etcd36)
}

func TestLabAddressWithNoRoute(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 1, lab.Options{Bastion: true})
	c.spec.Version = lab.Etcd36
	if plan := c.plan(); plan.Err() != nil || hostsNoted(plan.Warnings, code.RouteUnknown) != "" {
		t.Fatalf("dialling from the host is doubted:\n%s", plan)
	}
	config := c.lab.SSHConfig()
	config.DirectDial = true
	direct, err := ssh.New(c.lab.Inventory(), config)
	must(t, err)
	defer func() { _ = direct.Close() }()
	c.tr = direct
	c.refusesOn(c.plan, code.NoRoute, "node1")
}
