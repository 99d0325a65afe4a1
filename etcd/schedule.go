package etcd

import (
	"context"
	"errors"
	"fmt"
	"path"
	"sync"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/transport"
)

// ScheduleOptions adjust [PlanSchedule]. A zero field keeps what the members have, or else takes its default.
type ScheduleOptions struct {
	// Every is the time between two snapshots, in whole seconds: an hour by default.
	Every time.Duration
	// Keep is how many stay on each host: 5 by default.
	Keep int
	// Dir is where they go on the hosts: /var/backups/etcd by default.
	Dir string
	// Off takes the timer away. The snapshots stay.
	Off bool
}

// PlanSchedule plans to give each member's host a timer that takes snapshots with no
// control node. It checks the free space first, verifies each snapshot, and only then
// removes the oldest. The run takes one on each host, to prove that this works.
//
// New members get their peers' schedule, and [Status] reports a snapshot that failed or is overdue.
func PlanSchedule(ctx context.Context, tr transport.Transport, spec Spec, opts ScheduleOptions) (*keelson.Plan, error) {
	const shortest = 10 * time.Second
	switch {
	case spec.Processes:
		return nil, errors.New("plain processes have no service manager to run a timer")
	case opts.Off && opts != ScheduleOptions{Off: true}:
		return nil, errors.New("a schedule that is turned off takes no other option")
	case opts.Every != 0 && opts.Every < shortest:
		return nil, fmt.Errorf("snapshots must be at least %v apart", shortest)
	case opts.Keep < 0:
		return nil, errors.New("the number of snapshots to keep is negative")
	case opts.Dir != "":
		opts.Dir = path.Clean(opts.Dir)
		if err := driver.CheckPath(opts.Dir, false); err != nil {
			return nil, err
		}
	}
	in, err := open(ctx, tr, spec)
	if err != nil {
		return nil, err
	}
	defer in.close()
	in.settle(ctx)
	in.readSchedules(ctx)
	return in.assemble(ctx, in.classified().planSchedule(opts))
}

// readSchedules reads the state of each schedule that there is.
func (in *inspector) readSchedules(ctx context.Context) {
	var mu sync.Mutex
	in.schedules = map[string]driver.ScheduleState{}
	readEach(filter(in.reachable(), func(h *Host) bool { return h.observed.Schedule.On() }), func(h *Host) error {
		state, err := in.scheduler(h).Read(ctx, h.observed)
		mu.Lock()
		defer mu.Unlock()
		in.schedules[h.Name] = state
		return err
	})
}

func (in *inspector) scheduler(h *Host) driver.Scheduler { return in.site(h).Scheduler(in.tr) }

// adoptSchedule returns the files of a new member's schedule, which starts with the member.
func (x *executor) adoptSchedule(n newcomer) []transport.File {
	if !n.schedule.On() {
		return nil
	}
	n.host.observed.Schedule = n.schedule
	return x.scheduleFiles(n.host, n.schedule, firstOf(n.clientURLs()))
}

// unschedule takes a host's timer away, if it has one.
func (x *executor) unschedule(ctx context.Context, h *Host) error {
	if !h.observed.Schedule.On() {
		return nil
	}
	err := x.scheduler(h).Remove(ctx, h.observed, len(h.neighbours) > 0)
	if err == nil {
		h.observed.Schedule = driver.Schedule{}
	}
	return err
}
