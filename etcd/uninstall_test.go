package etcd_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
)

func (w *world) uninstalling(opts etcd.UninstallOptions) func() *keelson.Plan {
	return func() *keelson.Plan {
		w.t.Helper()
		return w.planned(etcd.PlanUninstall(w.t.Context(), w.hosts, w.spec, opts))
	}
}

// leftOn lists a host's files, apart from what is moved aside and the snapshots.
func (w *world) leftOn(host string) []string {
	var left []string
	for name, f := range w.host(host).Files("/") {
		if !f.Mode.IsDir() && !strings.Contains(name, ".aside-") && !strings.HasPrefix(name, snapshotDir) && !strings.HasPrefix(name, "/run/") {
			left = append(left, name)
		}
	}
	return slices.Sorted(slices.Values(left))
}

func (w *world) wantLeft(host string, want ...string) {
	w.t.Helper()
	if got := w.leftOn(host); !slices.Equal(got, want) {
		w.t.Errorf("%s has %q, want %q", host, got, want)
	}
}

// withClient adds a control plane that has its certificate.
func (w *world) withClient() *world {
	w.hosts.Add("cp")
	w.spec.Inventory.Hosts = append(w.spec.Inventory.Hosts, inventory.Host{Name: "cp", Roles: []inventory.Role{inventory.ControlPlane}})
	spec := w.spec.Certs
	spec.Inventory = w.spec.Inventory
	w.apply(w.planned(certs.PlanSync(w.t.Context(), w.hosts, spec)))
	return w
}

func TestUninstallLeavesOnlyTheData(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		const dir = "/etc/ssl/etcd/ssl/"
		w := newCluster(t, 3, v36).withClient()
		w.apply(w.planSchedule(etcd.ScheduleOptions{}))
		own, err := os.ReadFile(filepath.Join(w.spec.Certs.PKI, "ca-key.pem"))
		must(t, err)
		w.host("h1").WriteFile(dir+"ca-key.pem", own, 0o600)
		w.host("h1").WriteFile(dir+"member-h2-key.pem", []byte("a copy"), 0o600)
		w.host("h1").WriteFile("/etc/systemd/system/backup-etcd.timer", []byte("[Timer]"), 0o644)
		w.host("h1").WriteFile("/etc/systemd/system/backup-etcd.service", []byte("ExecStart=/usr/local/bin/etcdctl"), 0o644)
		w.host("h2").WriteFile(dir+"ca-key.pem", []byte("a key that only this host has"), 0o600)
		w.host("h3").WriteFile(dir+"notes", []byte("foreign"), 0o600)
		data, uninstall := w.database("h1"), w.uninstalling(etcd.UninstallOptions{})

		plan := uninstall()
		wantNoted(t, plan.Warnings, code.FilesKept, "h2")
		result := w.apply(plan)
		w.wantLeft("h1", "/etc/systemd/system/backup-etcd.service")
		w.wantLeft("h2", dir+"ca-key.pem", dir+"ca.pem")
		w.wantLeft("h3", dir+"notes")
		w.wantLeft("cp")
		if !w.holds("h1", data) || !uninstall().UpToDate() {
			t.Errorf("the data is kept: %v; a second run:\n%s", w.holds("h1", data), uninstall())
		}
		w.apply(w.planRestore(etcd.RestoreOptions{File: result.Snapshots[0].Path}))
		w.sim.Forgive()
		w.wantSettled(3, v36)
	})
}

func TestUninstallOfARemovedHost(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		w.spec.Inventory.Hosts[2].Roles = []inventory.Role{inventory.Etcd, inventory.ControlPlane}
		w.apply(w.plan())
		uninstall := w.uninstalling(etcd.UninstallOptions{Host: "h3"})
		w.blockedFor(code.StillAMember, uninstall)
		w.apply(w.remove("h3")())
		w.spec.Inventory.Hosts[2].Roles = []inventory.Role{inventory.ControlPlane}
		w.apply(uninstall())
		w.wantLeft("h3", "/etc/ssl/etcd/ssl/ca.pem", "/etc/ssl/etcd/ssl/node-h3-key.pem", "/etc/ssl/etcd/ssl/node-h3.pem")
		w.wantSettled(2, v36)
	})
}

func TestUninstallRefusals(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 2, v36)
		uninstall := w.uninstalling(etcd.UninstallOptions{})
		w.spec.Limit = []string{"h1"}
		w.blockedFor(code.OutsideLimit, uninstall)
		w.spec.Limit = nil
		all := slices.Clone(w.spec.Inventory.Hosts)
		w.unlist("h2")
		w.blockedFor(code.MemberWithoutHost, uninstall)
		w.spec.Inventory.Hosts = all
		for _, h := range w.hosts.All() {
			must(t, h.Systemctl("stop", "etcd"))
		}
		w.blockedFor(code.NoLastSnapshot, uninstall)
		w.blockedFor(code.QuorumLost, w.uninstalling(etcd.UninstallOptions{Host: "h1"}))
		w.apply(w.uninstalling(etcd.UninstallOptions{NoSnapshot: true})())
		w.wantLeft("h1")
	})
}

func TestUninstallSparesANeighbour(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v36)
		events := w.addEvents().aimedAt("etcd-events")
		w.apply(w.uninstalling(etcd.UninstallOptions{})())
		must(t, w.host("h1").Systemctl("restart", "etcd-events"))
		wantHealthy(t, w.hosts, events.spec, 1, v36)
		w.apply(events.uninstalling(etcd.UninstallOptions{})())
		w.wantLeft("h1")
	})
}

func TestAnUninstalledClusterHasNoEndpoints(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v36)
		if got := w.apply(w.uninstalling(etcd.UninstallOptions{})()).Endpoints; len(got) > 0 {
			t.Errorf("the result gives %v", got)
		}
	})
}
