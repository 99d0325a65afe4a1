package etcd

import (
	"context"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/etcd/internal/release"
	"github.com/keelson/keelson/internal/disk"
	"github.com/keelson/keelson/internal/job"
)

// assemble turns a planner's work into a plan. It reads what depends on that work
// (certificates, shared binaries, archives, disks and routes), and has each judged.
func (in *inspector) assemble(ctx context.Context, b *planBuilder) (*keelson.Plan, error) {
	syncCerts := op{unit: b.unit, do: func(ctx context.Context, x *executor) error { return x.syncCerts(ctx, nil) }}
	if b.certs != nil {
		plan, err := certs.PlanSync(ctx, in.tr, *b.certs)
		if err != nil {
			return nil, err
		}
		syncCerts = b.addCerts(plan)
	}
	in.warnOfUnknownUnit(b)
	in.planAPIServers(b, in.readAPIServersFor(ctx, b))
	in.spareNeighbours(b, in.readSharedBinaries(ctx, b))
	archives := in.openArchives(ctx, b.stagings)
	release := func() {
		archives.close()
		if b.snapshot != nil {
			b.snapshot.Close()
		}
	}
	stage := b.planStaging(archives)
	dialled := make(chan []error, 1)
	go func() { dialled <- in.dialRoutes(ctx, b.routes) }()
	judgeSurveys(b.Builder, in.readDisks(ctx, in.surveysWithScratch(b.needed)))
	judgeRoutes(b.Builder, b.routes, <-dialled)
	if ctx.Err() != nil {
		release()
		return nil, context.Cause(ctx)
	}

	ops := slices.Concat(stage, b.planImages(), b.checks, []op{syncCerts}, b.ops)
	switch {
	case b.Blocked():
		ops = nil
		b.Cleanup = in.planCleanup(b.Job)
		release()
	case !slices.ContainsFunc(ops, func(o op) bool { return len(o.steps) > 0 }):
		ops = nil
	default:
		ops = b.identify(slices.Concat(in.planPreparation(b), ops))
	}
	return b.Build(hostNames(in.state.Hosts), func(ctx context.Context, run *job.Run) error {
		defer release()
		x := in.newExecutor(run, b)
		defer x.close()
		err := x.apply(ctx, b.Job, ops)
		run.SetEndpoints(x.state.Endpoints())
		return err
	}), nil
}

// assembleReading is [inspector.assemble] for a job that changes no host, and so takes no lock.
func (in *inspector) assembleReading(ctx context.Context, b *planBuilder) *keelson.Plan {
	judgeSurveys(b.Builder, in.readDisks(ctx, in.surveysFor(b.needed)))
	if b.Blocked() {
		b.ops = nil
	}
	ops := b.identify(b.ops)
	return b.Build(nil, func(ctx context.Context, run *job.Run) error {
		x := in.newExecutor(run, b)
		defer x.close()
		return x.runOps(ctx, ops)
	})
}

// planPreparation returns the ops that begin every run: deleting scratch data, in
// the carried clusters too, and a last look at the disks.
func (in *inspector) planPreparation(b *planBuilder) []op {
	var ops []op
	for _, unit := range b.carried {
		other := in.neighbour(unit)
		ops = append(ops, other.labelOps(other.planClearScratch())...)
	}
	recheck := op{unit: b.unit, do: func(ctx context.Context, x *executor) error { return x.ensure(ctx, b.needed...) }}
	return append(append(ops, in.planClearScratch()...), recheck)
}

// planCleanup returns the plan that only deletes scratch data, or nil if there is none.
// That data may be the very reason for which members are down and the job is refused.
func (in *inspector) planCleanup(name string) *keelson.Plan {
	b := in.newPlanBuilder(name + " cleanup")
	ops := b.identify(in.planClearScratch())
	if len(ops) == 0 {
		return nil
	}
	return b.Build(hostNames(in.hostsWithScratch()), func(ctx context.Context, run *job.Run) error {
		x := in.newExecutor(run, b)
		return x.locked(ctx, b.Job, func(ctx context.Context) error { return x.runOps(ctx, ops) })
	})
}

// A sharedBinary is the version of an etcd binary that a neighbour runs, or why it is unknown.
type sharedBinary struct {
	version string
	err     error
}

// readSharedBinaries asks the binaries that the plan would replace under a neighbour
// for their versions, by host name.
func (in *inspector) readSharedBinaries(ctx context.Context, b *planBuilder) map[string]sharedBinary {
	found := map[string]sharedBinary{}
	for _, s := range b.stagings {
		if s.unit == b.unit && !b.carries(s.host.binarySharers()) {
			version, err := in.binaryVersion(ctx, s.host, s.host.Program)
			found[s.host.Name] = sharedBinary{version, err}
		}
	}
	return found
}

// An archive is a release for one architecture.
type archive struct {
	version, arch string
	// source says where it comes from.
	source string
	// release is nil until it has been downloaded, or if err is set.
	release *release.Release
	err     error
}

// archives are those of one plan, in order of need.
type archives []*archive

func (a *archive) serves(s staging) bool { return a.version == s.version && a.arch == s.host.Arch }

// openArchives verifies the archives that are on this machine. Downloads wait for Apply.
func (in *inspector) openArchives(ctx context.Context, stagings []staging) archives {
	source := release.Source(in.spec.Artifacts)
	var list archives
	for _, s := range stagings {
		if !slices.ContainsFunc(list, func(a *archive) bool { return a.serves(s) }) {
			list = append(list, &archive{version: s.version, arch: s.host.Arch, source: source.Describe(s.version, s.host.Arch)})
		}
	}
	_ = job.Each(len(list), 4, func(i int) error {
		a := list[i]
		a.err = source.Check(a.version, a.arch)
		if a.err == nil && !source.Downloads() {
			a.release, a.err = source.Open(ctx, a.version, a.arch, nil)
		}
		return nil
	})
	return list
}

func (list archives) close() {
	for _, a := range list {
		if a.release != nil {
			a.release.Close()
		}
	}
}

// readDisks completes and returns surveys, with one command on each host.
func (in *inspector) readDisks(ctx context.Context, surveys []*survey) []*survey {
	_ = job.Each(len(surveys), 0, func(i int) error {
		s := surveys[i]
		var paths []string
		for _, n := range slices.Concat(s.needs, s.margin) {
			paths = appendNew(paths, n.path)
		}
		if s.host != "" {
			s.paths, s.err = disk.Read(ctx, in.tr, s.host, paths, s.deleted())
			return nil
		}
		s.paths = map[string]disk.Path{}
		for _, dir := range paths {
			s.paths[dir] = disk.Local(dir)
		}
		return nil
	})
	return surveys
}

// dialRoutes dials the addresses at which new members will listen, and returns each outcome.
func (in *inspector) dialRoutes(ctx context.Context, routes []etcdapi.Endpoint) []error {
	errs := make([]error, len(routes))
	_ = job.Each(len(routes), 0, func(i int) error {
		errs[i] = in.api.CheckDial(ctx, routes[i])
		return nil
	})
	return errs
}
