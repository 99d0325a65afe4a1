package etcd_test

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport/transporttest"
)

const (
	snapshotTimer = "keelson-etcd-snapshot.timer"
	snapshotDir   = "/var/backups/etcd"
)

func (w *world) planSchedule(opts etcd.ScheduleOptions) *keelson.Plan {
	w.t.Helper()
	return w.planned(etcd.PlanSchedule(w.t.Context(), w.hosts, w.spec, opts))
}

// pass lets some hours go by, in which the timers run.
func (w *world) pass(hours int) {
	for range hours {
		time.Sleep(time.Hour)
		for _, h := range w.hosts.All() {
			h.RestartCrashed()
		}
	}
}

func (w *world) wantSnapshots(host string, n int) {
	w.t.Helper()
	if got := w.host(host).Files(snapshotDir); len(got) != n {
		w.t.Errorf("%s has the snapshots %q, want %d", host, slices.Sorted(maps.Keys(got)), n)
	}
}

func TestTheScheduleFollowsTheCluster(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v35)
		w.apply(w.planSchedule(etcd.ScheduleOptions{Keep: 2}))
		w.wantSnapshots("h1", 1)
		if again := w.planSchedule(etcd.ScheduleOptions{}); !again.UpToDate() {
			t.Errorf("a second run:\n%s", again)
		}

		w.spec.Version = v36
		upgrade := w.plan()
		wantNoNote(t, upgrade.Warnings, code.BackupJobCommand)
		w.apply(upgrade)
		w.apply(w.planNewCA())
		w.grow(1)
		w.apply(w.plan())
		w.host("h2").Wipe()
		w.apply(w.replace("h2")())
		w.apply(w.remove("h3")())
		w.unlist("h3")
		w.pass(3)
		for host, n := range map[string]int{"h1": 2, "h2": 2, "h4": 2, "h3": 1} {
			w.wantSnapshots(host, n)
		}
		if r := w.status(); !r.OK() || time.Since(r.Members[1].LastSnapshot) > time.Minute {
			t.Errorf("the status is %+v", r)
		}

		w.apply(w.planSchedule(etcd.ScheduleOptions{Off: true}))
		w.unchangedBy(func() { w.pass(2) })
		w.wantSnapshots("h1", 2)
		for _, h := range w.hosts.All() {
			if h.Unit(snapshotTimer).Load != "not-found" || h.Stat("/usr/local/bin/keelson-etcd-snapshot").Exists {
				t.Errorf("%s keeps its timer", h.Name())
			}
		}
	})
}

func TestStatusReportsOnTheSchedule(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newKubeadm(t, v36)
		w.spec.Limit = []string{"h1", "h2"}
		w.apply(w.planSchedule(etcd.ScheduleOptions{}))
		w.spec.Limit = nil
		wantNoted(t, w.status().Warnings, code.ScheduleMissing, "h3")

		w.host("h1").SetFree(snapshotDir, megabyte)
		must(t, w.host("h2").Systemctl("stop", snapshotTimer))
		w.pass(1)
		wantNoted(t, w.status().Problems, code.BackupFailed, "h1")
		wantNoted(t, w.status().Problems, code.BackupOverdue, "h2")
		w.wantSnapshots("h1", 1)

		w.host("h1").SetFree(snapshotDir, 1000*megabyte)
		w.apply(w.planSchedule(etcd.ScheduleOptions{}))
		if r := w.status(); !r.OK() {
			t.Errorf("the status is\n%s", r)
		}

		w.host("h3").SetProgram("keelson-etcd-snapshot", func(context.Context, transporttest.Invocation) error { return nil })
		w.pass(1)
		wantNoNote(t, w.status().Problems, code.BackupOverdue)
		w.pass(1)
		wantNoted(t, w.status().Problems, code.BackupOverdue, "h3")
	})
}

func TestScheduleRefusesWhatCannotBe(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 1)
		for _, opts := range []etcd.ScheduleOptions{{Every: time.Second}, {Keep: -1}, {Dir: "relative"}, {Dir: "/a b"}, {Off: true, Keep: 1}} {
			if _, err := etcd.PlanSchedule(t.Context(), w.hosts, w.spec, opts); err == nil {
				t.Errorf("%+v was taken", opts)
			}
		}
		plan := func() *keelson.Plan { return w.planSchedule(etcd.ScheduleOptions{}) }
		w.blockedFor(code.NotInstalled, plan)
		w.installed(v36)
		w.host("h1").SetFree(snapshotDir, 1)
		w.blockedFor(code.DiskTooSmall, plan)
	})
}
