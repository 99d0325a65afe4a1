package controlplane

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/service"
	"github.com/keelson/keelson/internal/staticpod"
)

const (
	// reloadTime is how long a healthy component has to notice a new file, and recoveryTime a broken one.
	reloadTime, recoveryTime = 15 * time.Second, 2 * time.Second
	// stopGrace is how long a unit has to stop before it is killed.
	stopGrace = time.Minute
	// workersAtOnce bounds the workers whose kubelets restart together.
	workersAtOnce = 10
	// settleTime is how long a kubelet without a health endpoint must keep running.
	settleTime = 5 * time.Second
)

// restartControlPlane first restarts together what is broken anyway, since a member or an API
// server may not recover before others do. The rest then take turns, host by host.
func (x *executor) restartControlPlane(ctx context.Context, all []*restart) error {
	var healthy []*restart
	for level := range tiers {
		peers := filter(all, func(r *restart) bool { return tier(r.name) == level })
		states := make([]outcome, len(peers))
		err := job.Each(len(peers), x.spec.Parallel, func(i int) (err error) {
			states[i], err = x.triage(ctx, peers[i])
			return err
		})
		if err != nil {
			return err
		}
		var now []*restart
		for i, r := range peers {
			switch states[i] {
			case restartNow:
				now = append(now, r)
			case restartInTurn:
				healthy = append(healthy, r)
			case reloaded:
			}
		}
		err = x.restartAll(ctx, now, x.spec.Parallel)
		if err != nil {
			return err
		}
	}
	for _, h := range x.served {
		for level := range tiers {
			own := filter(healthy, func(r *restart) bool { return r.host == h && tier(r.name) == level })
			err := job.Each(len(own), 0, func(i int) error { return x.restartInTurn(ctx, own[i]) })
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// An outcome says what is still to do for a component once its files are written.
type outcome int

const (
	reloaded outcome = iota
	restartNow
	restartInTurn
)

func (x *executor) triage(ctx context.Context, r *restart) (outcome, error) {
	if r.mayReload {
		done, err := x.awaitReload(ctx, r)
		if done || err != nil {
			return reloaded, err
		}
	}
	podsAreDown := slices.ContainsFunc(r.host.components, func(c *component) bool { return c.isPod() && !c.healthy() })
	switch {
	case r.process == nil, x.mode == RestartTogether && !r.isEtcd(), r.name == kubelet && podsAreDown:
		return restartNow, nil
	case r.name == kubelet:
		return restartInTurn, nil
	}
	// One failed probe is not enough to take a component out of its turn.
	state := probe(ctx, x.tr, r.component, x.next)
	if state.err != nil && r.healthy() {
		state.err = job.Wait(ctx, reloadTime, func(ctx context.Context) error { return probe(ctx, x.tr, r.component, x.next).err })
	}
	if state.err == nil || state.unknown() {
		return restartInTurn, context.Cause(ctx)
	}
	return restartNow, context.Cause(ctx)
}

// awaitReload reports whether a component takes up its files by itself.
func (x *executor) awaitReload(ctx context.Context, r *restart) (done bool, err error) {
	bound := reloadTime
	if !r.healthy() {
		bound = recoveryTime
	}
	run := x.run.For(r.step)
	err = run.Check(r.host.Name, r.step.Action, func() error {
		err := job.Wait(ctx, bound, func(ctx context.Context) error { return x.prove(ctx, r.component) })
		done = err == nil
		if errors.Is(err, job.ErrTimeout) {
			run.Info(r.host.Name, fmt.Sprintf("%s has to restart: %v", r.name, err))
			return nil
		}
		return err
	})
	return done, err
}

// prove returns nil if a component is healthy, and presents the certificate that is on disk.
func (x *executor) prove(ctx context.Context, c *component) error {
	h := probe(ctx, x.tr, c, x.next)
	if h.err == nil && c.serving != nil && h.served != nil && !h.served.Equal(x.next.current(c.serving.certs[0])) {
		return errors.New("it presents another certificate than " + c.serving.file.Path)
	}
	return h.err
}

func (x *executor) restartAll(ctx context.Context, all []*restart, atOnce int) error {
	return job.Each(len(all), atOnce, func(i int) error {
		return x.change(all[i], func() error { return x.restart(ctx, all[i].component) })
	})
}

func (x *executor) change(r *restart, work func() error) error {
	action := r.step.Action
	if r.mayReload {
		action = "restart " + r.name
	}
	return x.run.For(r.step).Change(r.host.Name, action, work)
}

// restartInTurn restarts a healthy component once the other hosts can cover for it.
func (x *executor) restartInTurn(ctx context.Context, r *restart) error {
	return x.change(r, func() error {
		// A stacked API server is down while its member is.
		var stacked *component
		if server := r.host.component(apiServer); r.name == etcd && server != nil && x.prove(ctx, server) == nil {
			stacked = server
		}
		err := x.awaitCover(ctx, r.component)
		if err != nil {
			return err
		}
		err = x.restart(ctx, r.component)
		if err != nil || stacked == nil {
			return err
		}
		return x.await(ctx, stacked, func(ctx context.Context) error { return probe(ctx, x.tr, stacked, x.next).err })
	})
}

func (x *executor) awaitCover(ctx context.Context, c *component) error {
	needed := x.needed(c)
	if needed == 0 {
		return nil
	}
	return job.Wait(ctx, x.spec.Timeout, func(ctx context.Context) error {
		healthy := 0
		for _, other := range x.components(c.name) {
			if other != c && healthy < needed && probe(ctx, x.tr, other, x.next).err == nil {
				healthy++
			}
		}
		if healthy < needed {
			return fmt.Errorf("%s must be healthy on %s before this one restarts, and is on %d", c.name, count(needed, "other host"), healthy)
		}
		return nil
	})
}

// restart ends a component's process, and waits until its successor is proved. A pod keeps its
// manifest throughout, so the kubelet starts it again whatever becomes of this run.
func (x *executor) restart(ctx context.Context, c *component) error {
	var err error
	switch {
	case !c.isPod():
		err = service.Systemd(c.name).Restart(ctx, x.tr, c.host.Name, stopGrace)
	case c.process != nil:
		err = x.pod(c).Restart(ctx)
	}
	if err != nil {
		return err
	}
	if c.name == kubelet {
		return x.await(ctx, c, x.kubeletCheck(c))
	}
	return x.await(ctx, c, func(ctx context.Context) error { return x.prove(ctx, c) })
}

// kubeletCheck returns a check that passes once a kubelet is healthy. Its configuration may
// move or close the health endpoint, so one that keeps running for a while passes too.
func (x *executor) kubeletCheck(c *component) func(context.Context) error {
	var pid int
	var since time.Time
	return func(ctx context.Context) error {
		unit, err := service.Read(ctx, x.tr, c.host.Name, service.Systemd(kubelet))
		switch {
		case err != nil:
			return err
		case unit.Main == nil:
			return errors.New("it does not run")
		case unit.Main.PID != pid:
			pid, since = unit.Main.PID, time.Now()
		case time.Since(since) > settleTime:
			return nil
		}
		return x.prove(ctx, c)
	}
}

func (x *executor) await(ctx context.Context, c *component, check func(context.Context) error) error {
	err := job.Wait(ctx, x.spec.Timeout, check)
	if !errors.Is(err, job.ErrTimeout) {
		return err
	}
	const lines = 5
	var logs string
	if c.isPod() {
		logs = x.pod(c).Logs(ctx, lines)
	} else {
		logs = service.Systemd(c.name).Logs(ctx, x.tr, c.host.Name, lines)
	}
	if logs != "" {
		logs = "; its logs end:\n" + strings.TrimSpace(logs)
	}
	return fmt.Errorf("%s is not healthy (%w)%s", c.name, err, logs)
}

func (x *executor) pod(c *component) staticpod.Pod {
	pod := c.pod
	pod.Transport = x.tr
	return pod
}
