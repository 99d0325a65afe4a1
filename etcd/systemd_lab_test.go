//go:build lab

package etcd_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
)

// neverOnline holds network-online.target back until /run/online exists, as
// systemd-networkd-wait-online does for two minutes.
const neverOnline = `[Unit]
Before=network-online.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -c 'until [ -e /run/online ]; do sleep 0.2; done'
[Install]
WantedBy=network-online.target
`

// The steps share one member on a stand-in for RHEL 7, whose network never counts
// as online. Each leaves it healthy.
func TestLabSystemd(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 0, lab.Options{})
	c.hosts = c.lab.Boot(t, lab.RHEL7(lab.Spec{
		Name: "node1", Roles: []inventory.Role{inventory.Etcd},
		Files: map[string]string{"/etc/systemd/system/wait-online.service": neverOnline},
	}))
	c.tr, c.spec.Inventory, c.spec.Settings = c.lab.Transport(t), c.lab.Inventory(), nil
	c.hosts[0].Shell(t, "systemctl mask systemd-networkd-wait-online; systemctl enable wait-online")

	for _, step := range []struct {
		name string
		do   func(*labCluster, *lab.Host)
	}{
		{"our unit does not wait for the network", labInstallOffline},
		{"certificates are renewed", labRenewOnRHEL7},
		{"a crash is seen", labCrashWithoutRestartCount},
		{"the address comes late", labLateAddress},
		{"a queued start is named", labQueuedStart},
		{"a slow start is given the time", labSlowStart},
		{"the member is upgraded", labUpgradeOnRHEL7},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.do(c.in(t), c.hosts[0]) }) {
			t.Fatal(c.hosts[0].Journal("etcd"))
		}
		c.spec.Version = lab.Etcd35
	}
	if n := c.hosts[0].MachineSyncs(t); n != 0 {
		t.Errorf("the whole machine was synced %d times", n)
	}
}

func labInstallOffline(c *labCluster, _ *lab.Host) {
	c.bringTo(lab.Etcd35)
	c.wantSettled(1, lab.Etcd35)
}

func labRenewOnRHEL7(c *labCluster, h *lab.Host) {
	spec := c.spec.Certs
	spec.Inventory = c.spec.Inventory
	h.Run(c.t, "rm", "/etc/ssl/etcd/ssl/member-node1.pem")
	c.apply(c.planned(certs.PlanSync(c.t.Context(), c.tr, spec)))
	report, err := certs.Audit(c.t.Context(), c.tr, spec)
	must(c.t, err)
	if !report.OK() {
		c.t.Errorf("the audit says:\n%s", report)
	}
}

// amendUnit adds a drop-in to etcd's unit until the test ends.
func amendUnit(t testing.TB, h *lab.Host, text string) {
	const dropIn = "/etc/systemd/system/etcd.service.d/test.conf"
	h.WriteFile(t, dropIn, text)
	h.Run(t, "systemctl", "daemon-reload")
	t.Cleanup(func() { h.Shell(t, "rm "+dropIn+"; systemctl daemon-reload") })
}

func labCrashWithoutRestartCount(c *labCluster, h *lab.Host) {
	// With no pause, the unit is hardly ever seen waiting to restart.
	amendUnit(c.t, h, "[Service]\nRestartSec=0\n")
	c.spec.Settings = map[string]string{"election-timeout": "1"}
	_, err := c.try(c.plan())
	wantText(c.t, fmt.Sprint(err), "etcd exited")
	c.spec.Settings = nil
	c.wantSettled(1, lab.Etcd35)
}

func labLateAddress(c *labCluster, h *lab.Host) {
	// The host keeps its network namespace, and so its addresses, over a boot.
	const late = "10.99.99.99"
	amendUnit(c.t, h, "[Service]\nEnvironment=ETCD_LISTEN_METRICS_URLS=http://"+late+":2381\n")
	h.Reboot(c.t)
	h.Shell(c.t, `timeout 120 sh -c 'until [ "$(systemctl show --value -p NRestarts etcd)" -gt 0 ]; do sleep 0.2; done'
		ip address add `+late+`/32 dev lo
		timeout 120 sh -c 'until systemctl -q is-active etcd; do sleep 0.2; done'`)
	c.wantSettled(1, lab.Etcd35)
}

func labQueuedStart(c *labCluster, h *lab.Host) {
	amendUnit(c.t, h, "[Unit]\nWants=network-online.target\nAfter=network-online.target\n")
	named := false
	c.spec.Settings = map[string]string{"snapshot-count": "5000"}
	_, err := c.plan().Apply(c.t.Context(), keelson.ApplyOptions{OnEvent: func(e keelson.Event) {
		if e.Kind == keelson.Info && strings.Contains(e.Action, "network-online.target, wait-online.service") {
			named = true
			_ = h.Command("touch", "/run/online").Run() // if it fails, so does the start
		}
	}})
	if err != nil || !named {
		c.t.Fatalf("the jobs ahead were named: %v; error %v", named, err)
	}
}

func labSlowStart(c *labCluster, h *lab.Host) {
	// A start takes at least an election, which here outlasts the unit's limit.
	amendUnit(c.t, h, "[Service]\nTimeoutStartSec=2\nRestartSec=10\n")
	c.spec.Settings = map[string]string{"election-timeout": "4000", "heartbeat-interval": "400", "initial-election-tick-advance": "false"}
	result := c.apply(c.plan())
	if !slices.ContainsFunc(result.Notes, func(n keelson.Note) bool { return n.Code == "start-timeout-lifted" }) {
		c.t.Errorf("the notes are %v", result.Notes)
	}
	c.wantSettled(1, lab.Etcd35)
}

func labUpgradeOnRHEL7(c *labCluster, _ *lab.Host) {
	c.spec.Settings = map[string]string{"election-timeout": "1000", "heartbeat-interval": "100"}
	c.bringTo(lab.Etcd36)
	c.wantSettled(1, lab.Etcd36)
}
