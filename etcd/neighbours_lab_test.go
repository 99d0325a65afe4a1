//go:build lab

package etcd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/lab"
)

const (
	labAnchor = "/usr/local/share/ca-certificates/etcd-ca.crt"
	labBundle = "/etc/ssl/certs/ca-certificates.crt"
	// labBackup does what KubeKey 3's script does first.
	labBackup = "#!/bin/sh\nETCDCTL_PATH=/usr/local/bin/etcdctl\nexport ETCDCTL_API=2;$ETCDCTL_PATH backup --help\n"
)

// bootWithEvents returns three hosts as Kubespray leaves them with its events
// cluster, on 3.5. The first also has the CA in its trust store, and a backup timer.
func bootWithEvents(t *testing.T) *labCluster {
	c := bootCluster(t, 3, lab.Options{})
	c.spec.Settings = nil
	sync := c.spec.Certs
	sync.Inventory = c.spec.Inventory
	c.apply(c.planned(certs.PlanSync(t.Context(), c.tr, sync)))
	layout, err := certs.LayoutNamed("kubespray")
	must(t, err)
	for i, h := range c.hosts {
		for _, name := range []string{"etcd", "etcdctl", "etcdutl"} {
			binary, err := os.ReadFile(lab.EtcdProgram(t, lab.Etcd35, name))
			must(t, err)
			must(t, os.WriteFile(h.Path("/usr/local/bin/"+name), binary, 0o755))
		}
		h.WriteFile(t, "/etc/etcd.env", installers()[0].env(layout, c.spec.Inventory.Hosts, i))
		h.WriteFile(t, eventsEnvFile, eventsEnv(c.spec.Inventory.Hosts, i))
		h.WriteFile(t, "/etc/systemd/system/etcd.service", foreignUnit)
		h.WriteFile(t, eventsUnitFile, eventsUnit())
	}
	for _, h := range c.hosts {
		h.Run(t, "systemctl", "enable", "--now", "--no-block", "etcd", "etcd-events")
	}
	first := c.hosts[0]
	first.WriteFile(t, labAnchor, first.ReadFile(t, certDir+"ca.pem"))
	first.WriteFile(t, "/etc/ca-certificates.conf", "")
	first.Shell(t, "mkdir -p /etc/ssl/certs && update-ca-certificates")
	first.WriteFile(t, "/usr/local/bin/kube-scripts/etcd-backup.sh", labBackup)
	first.WriteFile(t, "/etc/systemd/system/backup-etcd.service", "[Service]\nType=oneshot\nExecStart=/usr/local/bin/kube-scripts/etcd-backup.sh\n")
	first.WriteFile(t, "/etc/systemd/system/backup-etcd.timer", "[Timer]\nOnCalendar=yearly\n")
	first.Run(t, "systemctl", "start", "etcd", "etcd-events", "backup-etcd")
	c.etcdctl(first.Name, "put cluster main")
	c.eventsEtcdctl(first, "put cluster events")
	return c
}

// wantBothOn requires both clusters healthy on a version, each with its own data.
func (c *labCluster) wantBothOn(version string) {
	c.t.Helper()
	wantHealthy(c.t, c.tr, c.spec, 3, version)
	wantHealthy(c.t, c.tr, eventsSpec(c.spec), 3, version)
	for _, h := range c.hosts {
		wantText(c.t, c.etcdctl(h.Name, "get cluster"), "main")
		wantText(c.t, c.eventsEtcdctl(h, "get cluster"), "events")
	}
	if c.t.Failed() {
		c.t.FailNow()
	}
}

func (c *labCluster) eventsEtcdctl(h *lab.Host, args string) string {
	c.t.Helper()
	return h.Shell(c.t, "set -a; . "+eventsEnvFile+"; etcdctl --dial-timeout=30s --command-timeout=60s "+args)
}

func (c *labCluster) pids() []string {
	var pids []string
	for _, h := range c.hosts {
		pids = append(pids, h.MainPID(c.t, "etcd"))
	}
	return pids
}

func TestLabEventsCluster(t *testing.T) {
	t.Parallel()
	c := bootWithEvents(t)
	first := c.hosts[0]
	step := func(name string, test func(t *testing.T, c *labCluster)) {
		if !t.Run(name, func(t *testing.T) { test(t, c.in(t)) }) {
			t.FailNow()
		}
	}
	planRotation := func(c *labCluster) *keelson.Plan {
		return c.planned(etcd.PlanRotateCA(c.t.Context(), c.tr, c.spec, etcd.RotateOptions{}))
	}

	step("a rotation", func(t *testing.T, c *labCluster) {
		old := first.ReadFile(t, labBundle)
		c.apply(planRotation(c))
		c.wantBothOn(lab.Etcd35)
		ca, err := os.ReadFile(filepath.Join(c.spec.Certs.PKI, "ca.pem"))
		must(t, err)
		if bundle := first.ReadFile(t, labBundle); bundle != string(ca) || bundle == old {
			t.Errorf("the system trusts:\n%s", bundle)
		}
		first.Run(t, "openssl", "verify", "-no-CAfile", "-no-CAstore", "-CApath", "/etc/ssl/certs", certDir+"member-node1.pem")
	})

	step("an etcd in a transient unit", func(t *testing.T, c *labCluster) {
		first.Run(t, "systemd-run", "--unit=kv", "--service-type=notify", "/usr/local/bin/etcd", "--data-dir=/var/lib/kv",
			"--listen-client-urls=http://127.0.0.1:3379", "--advertise-client-urls=http://127.0.0.1:3379", "--listen-peer-urls=http://127.0.0.1:3380")
		defer first.Run(t, "systemctl", "stop", "kv")
		c.spec.Version = lab.Etcd36
		c.unchangedBy(func() {
			plan := c.plan()
			wantText(t, wantNote(t, plan.Blockers, code.NeighbourNotCarried).Text, "kv.service")
			if _, err := c.try(plan); err == nil {
				t.Error("the plan was applied")
			}
		})
	})

	step("a member that does not come back", func(t *testing.T, c *labCluster) {
		const dropIn = "/etc/systemd/system/etcd-events.service.d/stay.conf"
		for _, h := range c.hosts {
			h.WriteFile(t, dropIn, "[Service]\nExecStartPre=/bin/sh -c '/usr/local/bin/etcd --version | grep -q \"Version: 3.5\"'\n")
			h.Run(t, "systemctl", "daemon-reload")
		}
		c.spec.Version = lab.Etcd36
		before := c.pids()
		if _, err := c.try(c.plan()); err == nil || slices.Equal(before, c.pids()) {
			t.Fatalf("the main member was not restarted before a failure: %v", err)
		}
		c.wantBothOn(lab.Etcd35)
		for _, h := range c.hosts {
			h.Shell(t, fmt.Sprintf("rm %s && systemctl daemon-reload", dropIn))
		}
	})

	step("an upgrade", func(t *testing.T, c *labCluster) {
		c.spec.Version = lab.Etcd36
		plan := c.plan()
		wantText(t, wantNote(t, plan.Warnings, code.BackupJobCommand).Text, "backup-etcd.timer")
		c.apply(plan)
		c.wantBothOn(lab.Etcd36)
		c.wantSettled(3, lab.Etcd36)
		// The warning was true.
		wantText(t, first.Shell(t, "systemctl start backup-etcd || echo failed"), "failed")
	})

	step("the command, aimed at the events cluster", func(t *testing.T, c *labCluster) {
		before := c.pids()
		c.runCommand("etcd", "replace", "node2", "--unit", "etcd-events", "--artifacts", c.spec.Artifacts.Dir, "--yes")
		c.wantBothOn(lab.Etcd36)
		if !slices.Equal(before, c.pids()) {
			t.Error("the main cluster was restarted")
		}
		c.wantSettled(3, lab.Etcd36)
		if out := c.runCommand("etcd", "status"); strings.Count(out, "leader") != 2 {
			t.Error("the status does not show both clusters")
		}
	})

	step("a downgrade", func(_ *testing.T, c *labCluster) {
		c.spec.Downgrade = true
		c.bringTo(lab.Etcd35)
		c.wantBothOn(lab.Etcd35)
	})
}
