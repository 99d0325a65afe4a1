package etcd_test

import (
	"slices"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/code"
)

// newLegacy returns three members of a version that Keelson does not install.
func newLegacy(t *testing.T, version string) *world {
	in := installers()[0]
	w := certified(t, in.layout)
	for i, h := range w.hosts.All() {
		h.WriteFile("/usr/local/bin/etcd", etcdtest.Release{Version: version}.Program("etcd"), 0o755)
		h.WriteFile("/etc/etcd.env", []byte(in.env(w.spec.Certs.Layout, w.spec.Inventory.Hosts, i)), 0o640)
		h.WriteFile("/etc/systemd/system/etcd.service", []byte(foreignUnit), 0o644)
		must(t, h.Systemctl("daemon-reload"))
		must(t, h.Systemctl("enable", "--now", "etcd"))
	}
	must(t, w.sim.Put("kept", "safe"))
	return w
}

func TestLegacyEtcd(t *testing.T) {
	for _, version := range []string{"3.2.21", "3.3.15"} {
		t.Run(version+" status", func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newLegacy(t, version)
				w.sim.SetLag("h3", 2)
				if r := w.status(); !r.OK() || r.Members[0].RaftLag != 0 || r.Members[2].RaftLag != 2 {
					t.Errorf("the report is\n%s", r)
				}
				must(t, w.sim.RaiseAlarm("h2", "NOSPACE"))
				if r := w.status(); r.OK() || !slices.Equal(r.Alarms, []string{"NOSPACE"}) {
					t.Errorf("the report under NOSPACE is\n%s", r)
				}
			})
		})
		t.Run(version+" rotation", func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newLegacy(t, version)
				w.apply(w.planned(etcd.PlanRotateCA(t.Context(), w.hosts, w.spec, etcd.RotateOptions{})))
				if r := w.status(); !r.OK() || len(w.sim.Outages()) > 0 {
					t.Errorf("the outages are %q, and the report is\n%s", w.sim.Outages(), r)
				}
			})
		})
		t.Run(version+" refusals", func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newLegacy(t, version)
				restore := w.restoring(etcd.RestoreOptions{File: w.snapshot().Path})
				defrag := func() *keelson.Plan {
					return w.planned(etcd.PlanDefrag(t.Context(), w.hosts, w.spec, etcd.DefragOptions{}))
				}
				must(t, w.host("h3").Systemctl("stop", "etcd"))
				for _, w.spec.Version = range []string{"", v34} {
					for _, plan := range []func() *keelson.Plan{w.plan, w.remove("h3"), w.replace("h3"), defrag, restore} {
						w.refusesNaming(plan, code.EtcdTooOld, "h1", "h2", "h3")
					}
				}
			})
		})
	}
}

func TestARotationNeedsMembersThatReloadCertificates(t *testing.T) {
	for _, version := range []string{"3.2.18", "3.3.3"} {
		t.Run(version, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newLegacy(t, version)
				rotate := func(opts etcd.RotateOptions) *keelson.Plan {
					return w.planned(etcd.PlanRotateCA(t.Context(), w.hosts, w.spec, opts))
				}
				w.refusesNaming(func() *keelson.Plan { return rotate(etcd.RotateOptions{}) }, code.EtcdTooOld, "h1", "h2", "h3")
				w.apply(rotate(etcd.RotateOptions{AllAtOnce: true}))
			})
		})
	}
}
