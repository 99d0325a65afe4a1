package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/lease"
	"github.com/keelson/keelson/internal/option"
	"github.com/keelson/keelson/transport"
)

// An executor applies a plan to one cluster. It owns all that is live: its own
// connections, and its own copy of the view, which it keeps current as it goes.
type executor struct {
	*inspector
	*progress
	// expectedMemberIDs holds the members that the run expects. Any other list stops it.
	expectedMemberIDs []ID
	// carried holds the executors of the neighbours' clusters that the job changes too.
	carried []*executor
	// restartedBefore holds, during a joint roll, the neighbours that have been
	// restarted with the binary that this cluster's member is about to run.
	restartedBefore []turn
}

// progress is where a run stands. The executors of one run share it.
type progress struct {
	// steps are those of the op that is running, and run reports under them.
	steps []keelson.Step
	run   *job.Run
}

// newExecutor returns the executor of a plan, with those of the clusters that it carries.
func (in *inspector) newExecutor(run *job.Run, b *planBuilder) *executor {
	shared := &progress{run: run}
	executorOf := func(in *inspector) *executor {
		own := *in.view
		own.state = in.state.clone()
		own.data = comparison{}
		return &executor{inspector: &inspector{view: &own, tr: in.tr, api: in.api.Clone()}, progress: shared, expectedMemberIDs: own.state.ids()}
	}
	x := executorOf(in)
	for _, unit := range b.carried {
		x.carried = append(x.carried, executorOf(in.neighbour(unit)))
	}
	for _, kept := range b.keptBinaries {
		x.of(kept.unit).own(kept.host).sharedVersion = kept.version
	}
	return x
}

// of returns the executor of a unit's cluster: a carried one, or else x.
func (x *executor) of(unit string) *executor {
	return cmp.Or(first(x.carried, func(o *executor) bool { return o.spec.unitName() == unit }), x)
}

// own returns the executor's copy of a planner's host.
func (x *executor) own(h *Host) *Host { return x.state.host(h.Name) }

// ownAll is [executor.own] for several hosts.
func (x *executor) ownAll(hosts []*Host) []*Host {
	own := make([]*Host, len(hosts))
	for i, h := range hosts {
		own[i] = x.own(h)
	}
	return own
}

// withCarried returns x, then the executors that it carries.
func (x *executor) withCarried() []*executor { return append([]*executor{x}, x.carried...) }

func (x *executor) close() {
	for _, each := range x.withCarried() {
		each.api.Close()
	}
}

// apply takes the lock, makes sure that the hosts are as they were, and runs the ops.
func (x *executor) apply(ctx context.Context, name string, ops []op) error {
	if len(ops) == 0 {
		return nil
	}
	return x.locked(ctx, name, func(locked context.Context) error {
		if err := x.checkUnchanged(locked); err != nil {
			return err
		}
		err := x.beginCarried(locked)
		if err == nil {
			err = x.runOps(locked, ops)
		}
		lostLock := locked.Err() != nil && ctx.Err() == nil
		if lostLock {
			return err // The scratch directories may be another control node's by now.
		}
		for _, each := range x.withCarried() {
			// After a failed run this error adds nothing, as the next plan sees what is left.
			err = cmp.Or(err, each.removeScratch(locked))
		}
		return err
	})
}

func (x *executor) runOps(ctx context.Context, ops []op) error {
	for _, o := range ops {
		x.steps = o.steps
		x.run = x.run.For(o.steps...)
		doer := x.of(o.unit)
		err := o.do(ctx, doer)
		if err != nil && doer != x {
			return doer.labelError(err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// enter moves on to the running op's steps of one kind. If the plan has none, the
// work stays with the steps before.
func (p *progress) enter(kind string) {
	if steps := p.stepsOf(kind); len(steps) > 0 {
		p.run = p.run.For(steps...)
	}
}

func (p *progress) stepsOf(kind string) []keelson.Step {
	return filter(p.steps, func(s keelson.Step) bool { return s.ID == kind || strings.HasPrefix(s.ID, kind+"/") })
}

// locked runs work while no other control node can change the cluster.
func (x *executor) locked(ctx context.Context, name string, work func(context.Context) error) error {
	dir := lease.EtcdDir
	if x.spec.Processes {
		dir = path.Clean(x.spec.Paths.StateDir) + ".lock"
	}
	return lease.Hold(ctx, x.tr, lease.Request{Hosts: hostNames(x.reachable()), Dir: dir, Job: name, Waiting: x.run.Info}, work)
}

// checkUnchanged catches what another control node did between the plan and the lock.
func (x *executor) checkUnchanged(ctx context.Context) error {
	err := eachHost(x.reachable(), func(h *Host) error {
		a, err := x.read(ctx, h, x.stampQuestions(h)...)
		if err == nil && x.stampOf(h, a) != h.stamp {
			err = fmt.Errorf("%s: etcd's files %w; plan again", h.Name, errStale{})
		}
		return err
	})
	if err == nil && x.api.TLS != nil {
		err = x.issueClientCert(ctx) // the plan may have waited for longer than its certificate lasts
	}
	return err
}

// errStale is [transport.ErrStale], worded for a whole plan.
type errStale struct{}

func (errStale) Error() string { return "changed since the plan was made" }

func (errStale) Unwrap() error { return transport.ErrStale }

// beginCarried does for the carried clusters what a run does first for its own.
func (x *executor) beginCarried(ctx context.Context) error {
	for _, other := range x.carried {

		if other.api.TLS == nil {
			_ = other.issueClientCert(ctx) // no member ran until now; the first call reports a failure
		}
		if err := other.checkUnchanged(ctx); err != nil {
			return other.labelError(err)
		}
	}
	return nil
}

// syncCerts applies a sync, if there is one, and issues the client's certificate:
// the CA may be new, or no member may have run until now.
func (x *executor) syncCerts(ctx context.Context, plan *keelson.Plan) error {
	if plan == nil || plan.Empty() {
		if x.api.TLS == nil {
			_ = x.issueClientCert(ctx) // the first call reports it, unless the job replaces an expired CA
		}
		return nil
	}
	if err := x.run.Apply(ctx, plan); err != nil {
		return err
	}
	return x.issueClientCert(ctx)
}

// ensure fails if the hosts no longer meet some needs. A plan may wait, and others
// write to the same disks, so each large write is preceded by it.
func (x *executor) ensure(ctx context.Context, needs ...need) error {
	verdict := job.NewBuilder("")
	judgeSurveys(verdict, x.readDisks(ctx, x.surveysFor(needs)))
	return errorOf(verdict.Blockers)
}

// errorOf returns notes as an error, or nil if there are none.
func errorOf(notes []keelson.Note) error {
	var errs []error
	for _, n := range notes {
		err := errors.New(n.String())
		if n.Option != "" {
			err = option.Suggest(n.Option, err)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// clearScratch deletes what interrupted runs left.
func (x *executor) clearScratch(ctx context.Context, action string) error {
	return eachHost(x.hostsWithScratch(), func(h *Host) error {
		return x.run.Change(h.Name, action, func() error { return x.removeAll(ctx, h, h.scratch()...) })
	})
}

// removeScratch removes the scratch directories, even after a cancellation. It spares what
// an unfinished restart needs for a rollback.
func (x *executor) removeScratch(ctx context.Context) error {
	ctx, cancel := job.Cleanup(ctx, x.spec.Timeouts.Request)
	defer cancel()
	return eachHost(x.reachable(), func(h *Host) error {
		if !h.leftovers || !x.spec.mayChange(h.Name) {
			return nil
		}
		dirs := filter(x.scratchDirs(h), func(dir string) bool { return dir != h.previousDir() || h.Unfinished != journal.Restart })
		return x.removeAll(ctx, h, dirs...)
	})

}

// removeAll deletes scratch directories. It is never given anything else.
func (x *executor) removeAll(ctx context.Context, h *Host, dirs ...string) error {
	return x.tr.Run(ctx, h.Name, transport.Cmd{Args: append([]string{"rm", "-rf"}, dirs...)})
}

// closeRecord marks the job on a host as done.
func (x *executor) closeRecord(ctx context.Context, h *Host, also ...transport.File) error {
	return x.afterControlPlane(ctx, h, func() error {
		if err := x.tr.Write(ctx, h.Name, append(also, absent(x.spec.recordPath()))...); err != nil {
			return err
		}
		h.record, h.Unfinished = journal.Record{}, ""
		return nil
	})
}

// openRecord marks a job on a host as begun.
func (x *executor) openRecord(ctx context.Context, h *Host, rec journal.Record) error {
	if err := x.tr.Write(ctx, h.Name, rec.File(x.spec.recordPath())); err != nil {
		return err
	}
	h.record, h.Unfinished = rec, rec.Unfinished()
	return nil
}

// control has a host's driver stop or start its member, which waits for its clients.
func (x *executor) control(h *Host, do func(driver.Driver) error) error {
	x.api.HangUp(h.endpoint())
	defer h.publish()
	return do(x.driver(h))
}

// startService starts a member whose files have just been written, and enables it.
func (x *executor) startService(ctx context.Context, h *Host) error {
	return x.control(h, func(d driver.Driver) error { return d.Activate(ctx, h.observed) })
}

func (x *executor) restartService(ctx context.Context, h *Host) error {
	return x.control(h, func(d driver.Driver) error { return d.Restart(ctx) })
}

func (x *executor) stopService(ctx context.Context, h *Host) error {
	return x.control(h, func(d driver.Driver) error { return d.Stop(ctx, &h.observed) })
}

// disableService stops etcd, and keeps it from starting at boot.
func (x *executor) disableService(ctx context.Context, h *Host) error {
	return x.control(h, func(d driver.Driver) error { return d.Disable(ctx, &h.observed) })
}

// enableService makes etcd start at boot.
func (x *executor) enableService(ctx context.Context, h *Host) error {
	return x.driver(h).Enable(ctx, h.observed)
}

// recordDone leaves the record of a finished job, by which a repeat is noticed.
func (x *executor) recordDone(ctx context.Context, h *Host, rec journal.Record) error {
	a, err := x.read(ctx, h, transport.Query{Want: transport.Clock})
	if err != nil {
		return err
	}
	rec.Done = a.About(transport.Clock, "").Clock.UTC()
	return x.openRecord(ctx, h, rec)
}
