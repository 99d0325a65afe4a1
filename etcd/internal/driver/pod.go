package driver

import (
	"context"
	"errors"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/transport"
)

// staticPod is the driver of a member that the kubelet runs.
//
// Before it starts a changed pod, the kubelet asks its own API server to delete the old
// mirror pod. A stacked API server whose member is down leaves that request hanging for
// 34 seconds, and its other clients' too. One that is stopped refuses at once. So the
// driver stops it with the member. The executor starts it again, once the member serves.
type staticPod struct {
	systemd
	stackedAPIServer bool
}

func (d staticPod) Refresh(ctx context.Context, o *Observed) error {
	state, err := d.Pod(d.tr).Read(ctx)
	if err == nil {
		o.learnPodState(state)
	}
	return err
}

func (d staticPod) Logs(ctx context.Context, _ Observed) string {
	return excerpt(d.Pod(d.tr).Logs(ctx, linesRead))
}

func (d staticPod) Prepare(o Observed) transport.File { return o.EnvUpdate(o.File) }

func (d staticPod) Activate(ctx context.Context, o Observed) error {
	if o.Schedule.On() {
		if err := d.Scheduler(d.tr).Enable(ctx); err != nil {
			return err
		}
	}
	return d.Restart(ctx)
}

// Enable has nothing to do: a pod that runs also starts at boot.
func (staticPod) Enable(context.Context, Observed) error { return nil }

func (d staticPod) Restart(ctx context.Context) error {
	err := d.Stop(ctx, &Observed{})
	if err != nil {
		return err
	}
	return d.Pod(d.tr).Start(ctx)
}

func (d staticPod) Stop(ctx context.Context, o *Observed) error {
	if !d.stackedAPIServer {
		return d.Disable(ctx, o)
	}
	return d.stop(ctx, o, d.Pod(d.tr).Sibling(staticpod.APIServer), d.Pod(d.tr))
}

func (d staticPod) Disable(ctx context.Context, o *Observed) error {
	return d.stop(ctx, o, d.Pod(d.tr))
}

func (d staticPod) stop(ctx context.Context, o *Observed, pods ...staticpod.Pod) error {
	err := staticpod.Stop(ctx, pods...)
	if err != nil {
		return err
	}
	return d.Refresh(ctx, o)
}

func (d staticPod) Remove(ctx context.Context, _ Observed, suffix string) error {
	state, err := d.Pod(d.tr).Read(ctx)
	if err != nil || !state.Held.Exists {
		return err
	}
	held := d.Pod(d.tr).HeldPath()
	return d.tr.Write(ctx, d.Host, transport.File{Path: held + suffix, Kind: transport.Moved, Target: held})
}

// Follow also counts the container's logs, as a process that crashes at once may never be seen.
func (d staticPod) Follow(_ *job.Run, oldPID int) func(context.Context, *Observed) error {
	seen := map[string]bool{}
	looked, starts, seenPID := false, 0, 0
	return func(ctx context.Context, o *Observed) error {
		err := d.Refresh(ctx, o)
		if err != nil {
			return err
		}
		runs := o.PID() != 0 && o.PID() != oldPID
		switch {
		case seenPID != 0 && o.PID() != seenPID:
			return job.Final(errors.New("etcd exited"))
		case runs:
			seenPID = o.PID()
			return nil
		}
		files, err := d.Pod(d.tr).LogFiles(ctx)
		if err != nil {
			return err
		}
		for _, file := range files {
			if looked && !seen[file.Path] {
				starts++
			}
			seen[file.Path] = true
		}
		looked = true
		switch {
		case starts > 1:
			return job.Final(errors.New("etcd exits each time that the kubelet starts it"))
		case o.Pod.Kubelet == nil:
			return errors.New("the kubelet does not run")
		}
		return errors.New("the kubelet has not started etcd")
	}
}
