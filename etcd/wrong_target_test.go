package etcd_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
)

func TestRestoreRefusesAMistypedUnit(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, opts := newBackedUp(t, 3, v36)
		mistyped := w.aimedAt("etcdd")
		plan := func() *keelson.Plan { return mistyped.planRestore(opts) }
		w.refusesFor(plan, code.SnapshotOfNeighbour, "etcd.service")
		wantNoNote(t, plan().Warnings, code.SnapshotOfOtherMembers)

		for _, h := range w.hosts.All() {
			must(t, h.Systemctl("stop", "etcd"))
		}
		w.refusesFor(plan, code.SnapshotOfNeighbour, "etcd.service")
	})
}

func TestRestoreRefusesAForgottenUnit(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := withEvents(t)
		events := w.aimedAt("etcd-events")
		opts := etcd.RestoreOptions{File: events.snapshot().Path}
		must(t, events.planRestore(opts).Err())
		w.refusesFor(func() *keelson.Plan { return w.planRestore(opts) }, code.SnapshotOfNeighbour, "etcd-events.service")
	})
}

func TestRestoreAcceptsALeftoverUnitWithTheSamePeerURL(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, opts := newBackedUp(t, 1, v36)
		h := w.host("h1")
		h.WriteFile(eventsEnvFile, []byte("ETCD_INITIAL_ADVERTISE_PEER_URLS="+w.env("h1")["ETCD_INITIAL_ADVERTISE_PEER_URLS"]+"\n"), 0o640)
		h.WriteFile(eventsUnitFile, []byte(eventsUnit()), 0o644)
		must(t, h.Systemctl("daemon-reload"))
		wantNote(t, w.status().Warnings, code.NeighbourFound)
		w.restore(opts, "h1=etcd1")
	})
}

func TestJobsWarnOfAUnitThatNoHostHas(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 3)
		w.spec.Version = v36
		wantNoNote(t, w.plan().Warnings, code.UnitNotFound)
		w.installed(v36)
		mistyped := w.aimedAt("etcdd")
		w.unchangedBy(func() {
			install := mistyped.plan()
			must(t, install.Err())
			wantText(t, wantNote(t, install.Warnings, code.UnitNotFound).Text, "etcdd.service", "etcd.service")
			wantText(t, install.Steps[len(install.Steps)-1].Reason, "etcdd.service")
			wantNote(t, mistyped.remove("h1")().Warnings, code.UnitNotFound)
		})
		w.refuses(mistyped.remove("h1"))

		w.apply(mistyped.plan())
		wantNoNote(t, mistyped.plan().Warnings, code.UnitNotFound)
	})
}

func TestAFinishedRotationIsJudgedByWhatTheMembersTrust(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*rotating)
		want  keelson.Code
	}{
		"another cluster's directory": {func(r *rotating) {
			other := newCluster(r.t, 1, v36)
			other.apply(other.planNewCA())
			r.spec.Certs.PKI = other.spec.Certs.PKI
		}, code.CAMismatch},
		"the old CA is trusted again": {func(r *rotating) {
			r.host("h1").WriteFile(certDir+"ca.pem", slices.Concat(r.kept("ca.pem"), r.oldCA), 0o644)
		}, code.CAMismatch},
		"a member cannot be read": {func(r *rotating) { r.host("h1").SetDown(true) }, code.HostUnreachable},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				r := newRotating(t, 1)
				r.apply(r.planRotation())
				r.unchangedBy(func() {
					rerun := r.planRotation()
					wantNote(t, rerun.Warnings, code.RotatedRecently)
					r.apply(rerun)
				})
				c.spoil(r)
				r.refuses(r.planRotation)
				plan := r.planRotation()
				wantNote(t, plan.Blockers, c.want)
				wantNoNote(t, plan.Warnings, code.RotatedRecently)
			})
		})
	}
}

func TestRemovalIsAdvisedOnlyWhileALeaderAnswers(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 4, v36)
		advisesRemoval := func(notes []keelson.Note) bool {
			return strings.Contains(wantNote(t, notes, code.HostUnreachable).Remedy, "remove")
		}
		w.host("h4").SetDown(true)
		if !advisesRemoval(w.status().Problems) {
			t.Error("removal is not advised, though it would work")
		}

		w.host("h3").SetDown(true)
		w.refuses(w.remove("h4"))
		problems := w.status().Problems
		for job, notes := range map[string][]keelson.Note{
			"status": problems,
			"remove": w.remove("h4")().Blockers,
			"apply":  w.plan().Blockers,
			"rotate": w.planNewCA().Blockers,
		} {
			if advisesRemoval(notes) {
				t.Errorf("%s advises a removal that would be refused: %v", job, notes)
			}
		}
		wantText(t, wantNote(t, problems, code.QuorumUnknown).Remedy, "h3", "h4", "Gone")

		// The way out that the note gives works.
		w.restore(etcd.RestoreOptions{File: w.snapshot().Path, Gone: []string{"h3", "h4"}}, "h1=etcd1 h2=etcd2")
	})
}

func TestNoRestoreIsAdvisedForALostMinority(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		w.host("h3").SetDown(true)
		must(t, w.sim.SetAuth("keeper"))
		if note := wantNote(t, w.status().Problems, code.QuorumUnknown); strings.Contains(note.Remedy, "restore") {
			t.Errorf("a restore is advised, though two of three serve: %v", note)
		}
	})
}

func TestStatusWaitsForAnElection(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		isolate := func(isolated bool) {
			w.sim.SetIsolated("h1", isolated)
			w.sim.SetIsolated("h2", isolated)
		}
		w.unchangedBy(func() {
			isolate(true)
			wantNote(t, w.status().Problems, code.QuorumUnknown)
			election := time.AfterFunc(w.spec.Timeouts.Request/2, func() { isolate(false) })
			defer election.Stop()
			if report := w.status(); !report.Quorum || !report.OK() {
				t.Fatalf("the election is taken for a problem:\n%s", report)
			}
		})
	})
}

func TestStatusDoesNotTakeADeniedUserForAnOutage(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v35)
		must(t, w.sim.SetAuth("keeper"))
		var report *etcd.Report
		w.unchangedBy(func() { report = w.status() })
		wantNote(t, report.Problems, code.UserDenied)
		if text := report.String(); strings.Contains(text, "does not serve") || strings.Contains(text, "No member answers") {
			t.Errorf("the cluster is said to be down:\n%s", text)
		}
	})
}
