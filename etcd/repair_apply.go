package etcd

import (
	"context"
	"errors"
	"fmt"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// startInterrupted starts a voter that an interrupted run left down.
func (x *executor) startInterrupted(ctx context.Context, h *Host) error {
	// It may have been on its way up when the plan was made.
	if err := x.refresh(ctx, h); err != nil {
		return err
	}
	if x.wantsRollback(h) {
		return x.rollback(ctx, h)
	}
	if h.running() && x.api.Probe(ctx, h.endpoint()).Err == nil {
		return nil
	}
	if h.Unfinished == journal.Restart {
		return x.restartOrRollBack(ctx, h, h.DiskVersion)
	}
	oldPID := h.observed.PID()
	if err := x.startService(ctx, h); err != nil {
		return err
	}
	return x.failedStart(ctx, h, x.awaitUp(ctx, h, oldPID, h.DiskVersion))
}

// repairBinary replaces the binaries of a member that is down, and starts it. Its
// data is not touched. The members that a quorum needs must be started together.
func (x *executor) repairBinary(ctx context.Context, r restart) error {
	h := x.own(r.host)
	return x.run.Change(h.Name, r.step.Action, func() error {
		if err := x.openRecord(ctx, h, journal.Record{Job: journal.Repair, From: r.to}); err != nil {
			return err
		}
		if err := x.stopService(ctx, h); err != nil {
			return err
		}
		file := r.file(h)
		var files []transport.File
		if file != h.observed.File {
			files = append(files, h.observed.EnvUpdate(file))
		}
		if r.swap {
			files = append(files, h.putInPlace(r.to)...)
		}
		if err := x.tr.Write(ctx, h.Name, files...); err != nil {
			return err
		}
		h.observed.SetFile(file)
		h.DiskVersion = r.to
		if err := x.restartService(ctx, h); err != nil {
			return err
		}
		if err := x.awaitUp(ctx, h, 0, r.to); err != nil {
			return x.failedStart(ctx, h, err)
		}
		return x.closeRecord(ctx, h)
	})
}

// resumeJoin promotes a learner that an interrupted run started.
func (x *executor) resumeJoin(ctx context.Context, h *Host, id ID, catchingUp bool) error {
	if err := x.enableService(ctx, h); err != nil {
		return err
	}
	if catchingUp {
		if err := x.awaitLearner(ctx, h); err != nil {
			return err
		}
	}
	return x.promote(ctx, h, id)
}

// awaitLearner waits for a learner that is catching up to answer.
func (x *executor) awaitLearner(ctx context.Context, h *Host) error {
	err := x.awaitUp(ctx, h, 0, "")
	if errors.Is(err, job.ErrTimeout) {
		err = fmt.Errorf("it receives no data (%w); to have it join afresh, stop etcd on it and run again", err)
	}
	return x.failedStart(ctx, h, err)
}

// finishJob closes the record of a host whose member serves. After an install it
// also marks the cluster as existing, or a member that lost its data would found
// an empty one of its own at its next start.
func (x *executor) finishJob(ctx context.Context, h *Host) error {
	if h.Unfinished == "" {
		return x.startControlPlane(ctx, h)
	}
	file := h.observed.File
	var also []transport.File
	if h.Unfinished == journal.Install {
		file = file.With(config.Overlay(file.Values(), map[string]string{config.EnvClusterState: "existing"}))
		also = append(also, h.observed.EnvUpdate(file))
	}
	if err := x.closeRecord(ctx, h, also...); err != nil {
		return err
	}
	h.observed.SetFile(file)
	return nil
}

// disarm returns nil if no member shows the alarm. Otherwise it clears that if
// the voters agree, and returns a reason to look again.
func (x *executor) disarm(ctx context.Context) error {
	leader := x.state.leader()
	switch {
	case leader == nil:
		return errors.New("no leader answers")
	case !x.state.corrupt():
		return nil
	}
	data := x.compareData(ctx)
	if !data.agreeWithout(nil) {
		return errors.New("the members that stay are not seen to hold the same keys")
	}
	errs := []error{errors.New("the members still show the alarm")}
	for _, id := range data.accused {
		errs = append(errs, x.api.Disarm(ctx, leader.at, etcdapi.AlarmCorrupt, id))
	}
	return errors.Join(errs...)
}
