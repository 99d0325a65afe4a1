package etcd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/transport"
)

// planSchedule plans [PlanSchedule].
func (v *view) planSchedule(opts ScheduleOptions) *planBuilder {
	b := v.newPlanBuilder("etcd schedule")
	v.refuseIncoherent(b)
	had := v.scheduleFor(v.state.Hosts[0], nil)
	schedule := driver.Schedule{
		Every: cmp.Or(opts.Every.Truncate(time.Second), had.Every, time.Hour),
		Keep:  cmp.Or(opts.Keep, had.Keep, 5),
		Dir:   cmp.Or(opts.Dir, had.Dir, "/var/backups/etcd"),
	}
	for _, h := range v.state.Hosts {
		switch {
		case !v.spec.mayChange(h.Name):
		case h.is(hostUnreachable):
			b.Skip(code.OfHostError(h.Err), h.Name, h.Err, "run the job again once it can be reached")
		case opts.Off:
			v.planUnscheduling(b, h)
		case h.Installed() && strings.HasPrefix(schedule.Dir+"/", h.DataDir+"/"):
			b.Block(code.StoreUnusable, h.Name, schedule.Dir+" is in etcd's data directory, and would be lost or moved with that", "choose another directory")
		case h.is(hostHealthy):
			v.planScheduling(b, h, schedule)
		case h.is(hostLearner):
			b.Warn(code.LearnerPending, h.Name, "it is a learner, which sends no snapshot", "run the job again once it is promoted")
		case h.Installed():
			v.refuseNotServing(b, h)
		default:
			b.Block(code.NotInstalled, h.Name, "etcd is not installed", "install it first; a new member gets its peers' schedule")
		}
	}
	return b
}

func (v *view) planUnscheduling(b *planBuilder, h *Host) {
	if !h.observed.Schedule.On() {
		return
	}
	step := keelson.Step{
		ID: "unschedule", Host: h.Name, Action: "remove the timer for snapshots", Reason: "asked for",
		Details: []string{"the snapshots stay in " + h.observed.Schedule.Dir},
	}
	b.change(step, func(ctx context.Context, x *executor) error { return x.unschedule(ctx, x.own(h)) })
}

func (v *view) planScheduling(b *planBuilder, h *Host, schedule driver.Schedule) {
	state, files := v.schedules[h.Name], v.scheduleFiles(h, schedule, h.endpoint().URL)
	current := !slices.ContainsFunc(files, func(f transport.File) bool { return state.Hashes[f.Path] != f.Content.SHA256 })
	if !current || !state.Armed {
		for _, f := range files {
			b.needs(writes(h.Name, f.Path)...)
		}
		step := keelson.Step{ID: "schedule", Host: h.Name, Action: "set up the timer for snapshots", Reason: "asked for", Details: []string{describeSchedule(schedule)}}
		b.change(step, func(ctx context.Context, x *executor) error {
			if err := x.tr.Write(ctx, h.Name, files...); err != nil {
				return err
			}
			return x.scheduler(x.own(h)).Enable(ctx)
		})
	}
	proven := current && state.Failure == "" && !state.Last.IsZero() && !state.Last.Before(state.Installed) && !h.snapshotOverdue(state)
	if proven {
		return
	}
	b.needs(h.space(schedule.Dir, h.Member.DBSize, "a snapshot"))
	step := keelson.Step{ID: "snapshot", Host: h.Name, Action: "take a snapshot as the timer will", Reason: "it must be seen to work"}
	b.change(step, func(ctx context.Context, x *executor) error { return x.scheduler(x.own(h)).RunNow(ctx) })
}

func describeSchedule(s driver.Schedule) string {
	return fmt.Sprintf("a snapshot every %v into %s, which keeps the last %d", s.Every, s.Dir, s.Keep)
}

// scheduleFor returns the schedule that a member on a host is to have: its own, or the
// donor's, which may be nil, or else any other member's.
func (v *view) scheduleFor(h, donor *Host) driver.Schedule {
	having := first(slices.Concat([]*Host{h, cmp.Or(donor, h)}, v.state.Hosts), func(o *Host) bool { return o.observed.Schedule.On() })
	if having == nil || v.spec.Processes {
		return driver.Schedule{}
	}
	return having.observed.Schedule
}

// scheduleFiles names the layout's certificates, which every job keeps current.
func (v *view) scheduleFiles(h *Host, schedule driver.Schedule, endpoint string) []transport.File {
	l := v.spec.layoutFor(h.Name)
	return v.site(h).ScheduleFiles(h.observed, schedule, endpoint, driver.Credentials{CA: l.MemberCA, Cert: l.Admin.Cert, Key: l.Admin.Key})
}

// snapshotOverdue allows half a period, and at least ten minutes, for a snapshot to be taken.
func (h *Host) snapshotOverdue(state driver.ScheduleState) bool {
	every, since := h.observed.Schedule.Every, state.Last
	if since.Before(state.Installed) {
		since = state.Installed
	}
	return h.clock.Sub(since) > every+max(every/2, 10*time.Minute)
}

// judgeSchedule reports on a host's own snapshots, and puts the time of the last in its row.
func (v *view) judgeSchedule(b *planBuilder, h *Host, row *MemberStatus) {
	const remedy = "repair the cause, and run the schedule job again"
	state, scheduled := v.schedules[h.Name]
	row.LastSnapshot = state.Last
	last := "there is none yet"
	if !state.Last.IsZero() {
		last = "the last is of " + leaf.Stamp(state.Last)
	}
	switch {
	case !h.Installed():
	case !scheduled && len(v.schedules) > 0:
		b.Warn(code.ScheduleMissing, h.Name, "it takes no snapshots, as other members do", "run the schedule job")
	case !scheduled:
	case state.Failure != "":
		b.Block(code.BackupFailed, h.Name, "its scheduled snapshot failed: "+state.Failure+"; "+last, remedy)
	case !state.Armed:
		b.Block(code.BackupOverdue, h.Name, "its timer for snapshots is stopped or disabled; "+last, "run the schedule job again")
	case h.snapshotOverdue(state):
		b.Block(code.BackupOverdue, h.Name, fmt.Sprintf("it should take a snapshot every %v, and %s", h.observed.Schedule.Every, last), remedy)
	}
}
