package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// A turn is a restart with the executor of its cluster, and that executor's copy of its host.
type turn struct {
	restart
	cluster *executor
}

// roll restarts members one host at a time, hosts with a leader last. Before each,
// every voter of every cluster must be healthy. It stops at the first failure.
func (x *executor) roll(ctx context.Context, restarts []restart) error {
	var clusters []*executor
	var pending [][]turn
	for _, onHost := range byHost(restarts) {
		var turns []turn
		for _, r := range onHost {
			t := turn{r, x.of(r.unit)}
			t.host = t.cluster.own(r.host)
			turns = append(turns, t)
			clusters = appendNew(clusters, t.cluster)
		}
		pending = append(pending, turns)
	}
	awaitAll := func() error {
		for _, each := range clusters {
			err := each.awaitServing(ctx)
			if err != nil && len(x.carried) > 0 {
				return each.labelError(err)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	leads := func(t turn) bool { return t.host.leads() }
	for len(pending) > 0 {
		if err := awaitAll(); err != nil {
			return fmt.Errorf("no further member is restarted: %w", err)
		}
		i := max(0, slices.IndexFunc(pending, func(turns []turn) bool { return !slices.ContainsFunc(turns, leads) }))
		turns := pending[i]
		pending = slices.Delete(pending, i, i+1)
		if err := x.restartSharing(ctx, filter(turns, func(t turn) bool { return t.shares })); err != nil {
			return err
		}
		for _, t := range filter(turns, func(t turn) bool { return !t.shares }) {
			err := x.run.Change(t.host.Name, t.step.Action, func() error { return t.cluster.restartMember(ctx, t.restart) })
			if err != nil {
				return err
			}
		}
	}
	return awaitAll()
}

// awaitServing waits for every voter, and for the stacked API servers that are expected to be ready.
func (x *executor) awaitServing(ctx context.Context) error {
	if err := x.awaitHealthy(ctx); err != nil {
		return err
	}
	return eachHost(filter(x.state.Hosts, func(h *Host) bool { return h.awaitsAPIServer }), func(h *Host) error { return x.resumeControlPlane(ctx, h) })
}

func (h *Host) leads() bool { return h.Member != nil && h.Member.Leader }

// restartAsIs restarts members in a roll, with no change to their files.
func (x *executor) restartAsIs(ctx context.Context, hosts ...*Host) error {
	restarts := make([]restart, len(hosts))
	for i, h := range hosts {
		if why := h.unsafeToRestart(); why != "" {
			return fmt.Errorf("%s: %s", h.Name, why)
		}
		if h.halfRestarted() {
			return fmt.Errorf("%s: etcd %s runs but a restart would start %s; apply one version first", h.Name, h.RunningVersion, cmp.Or(h.DiskVersion, "a binary that does not run"))
		}
		restarts[i] = restart{unit: x.spec.unitName(), step: keelson.Step{Action: "restart etcd"}, host: h, from: h.DiskVersion, to: h.DiskVersion, env: h.observed.File.Values()}
	}
	if len(hosts) == 0 {
		return x.awaitServing(ctx)
	}
	return x.roll(ctx, restarts)
}

func (x *executor) restartMember(ctx context.Context, r restart) error {
	h := r.host
	if h.Member == nil {
		return errors.New("it is not a member")
	}
	if h.Member.Version != r.from {
		return fmt.Errorf("it runs %s, so its version has %w; plan again", h.Member.Version, errStale{})
	}
	id := h.Member.ID
	if err := x.prepareRestart(ctx, r); err != nil {
		return err
	}
	// The files took time, so the last look at the others comes after them.
	if err := x.handOver(ctx, id, x.state.allHealthy); err != nil {
		return err
	}
	return x.restartOrRollBack(ctx, h, r.to)
}

// prepareRestart keeps what runs now for a rollback, and puts the new files in
// place, with one command.
func (x *executor) prepareRestart(ctx context.Context, r restart) error {
	h := r.host
	resumed := h.Unfinished == journal.Restart && h.record.From == r.from
	a, err := x.read(ctx, h, hostread.Add(nil, transport.Stat, h.previousDir(), h.tool("etcdctl"), h.tool("etcdutl"))...)
	if err != nil {
		return err
	}
	if a.About(transport.Stat, h.previousDir()).Exists && !resumed {
		if err := x.removeAll(ctx, h, h.previousDir()); err != nil {
			return err
		}
	}
	rec := journal.Record{Job: journal.Restart, Member: journal.ID(h.Member.ID), From: r.from, APIServer: h.awaitsAPIServer}
	files := []transport.File{
		privateDir(h.previousDir()),
		{Path: h.previousEnv(), Mode: 0o600, Content: transport.Bytes([]byte(h.observed.RunningFile().Text))},
		rec.File(x.spec.recordPath()),
	}
	if r.swap && h.DiskVersion == r.from && !h.inPod() {
		for _, name := range []string{"etcdutl", "etcdctl", "etcd"} {
			if name == "etcd" || a.About(transport.Stat, h.tool(name)).Exists {
				files = append(files, moved(h.tool(name), h.previous(name)))
			}
		}
	}
	if r.swap {
		files = append(files, h.putInPlace(r.to)...)
	}
	file := r.file(h)
	if file != h.observed.File {
		files = append(files, h.observed.EnvUpdate(file))
	}
	h.leftovers = true
	h.record, h.Unfinished = rec, journal.Restart
	if err := x.tr.Write(ctx, h.Name, files...); err != nil {
		return err
	}
	if h.DiskVersion != r.from && !resumed && h.observed.Process != nil && !h.inPod() {
		// Somebody else replaced the binary, so the old one lives on only in its
		// process. If it cannot be had from there, there is just no way back.
		_ = x.tr.Run(ctx, h.Name, transport.Cmd{Args: []string{"cp", "-L", fmt.Sprintf("/proc/%d/exe", h.observed.PID()), h.previous("etcd")}})
	}
	h.observed.SetFile(file)
	h.DiskVersion = r.to
	return nil
}

// restartOrRollBack restarts a member whose files are in place, and closes its
// record. If it does not come back, it gets its previous files again.
func (x *executor) restartOrRollBack(ctx context.Context, h *Host, version string) error {
	oldPID := h.observed.PID()
	if err := x.restartService(ctx, h); err != nil {
		if ctx.Err() != nil {
			return err
		}
		_, unknown := x.confirmRestart(ctx, h, version)
		return cmp.Or(unknown, err)
	}
	err := x.awaitUp(ctx, h, oldPID, version)
	if err == nil {
		return x.closeRecord(ctx, h)
	}
	if ctx.Err() != nil {
		return err // the record stays, and the next run takes it from here
	}
	if errors.Is(err, job.ErrTimeout) {
		serves, unknown := x.confirmRestart(ctx, h, version)
		if unknown != nil {
			return unknown
		}
		if serves {
			return x.closeRecord(ctx, h)
		}
	}
	logs := x.logs(ctx, h)
	x.run.Info(h.Name, "it did not come back; putting back what ran before")
	outcome := fmt.Sprintf("it runs %s with its previous settings again", h.record.From)
	if failure := x.rollback(ctx, h); failure != nil {
		outcome = fmt.Sprintf("it was not rolled back: %v; repair it and run again, or replace the member", failure)
	}
	return fmt.Errorf("the member did not come back (%w); %s", err, withLogs(outcome, logs))
}

// readPrevious returns the renames that put back the binaries that ran before a
// restart, and the answer about the environment file that they ran with.
func (x *executor) readPrevious(ctx context.Context, h *Host) ([]transport.File, transport.Info, error) {
	a, err := x.read(ctx, h, transport.Query{Want: transport.List, Name: h.previousDir()}, transport.Query{Want: transport.Contents, Name: h.previousEnv()})
	var files []transport.File
	for _, e := range slices.Backward(a.About(transport.List, h.previousDir()).Entries) {
		if name := path.Base(e.Path); slices.Contains([]string{"etcd", "etcdctl", "etcdutl"}, name) {
			files = append(files, moved(e.Path, h.tool(name)))
		}
	}
	return files, a.About(transport.Contents, h.previousEnv()), err
}

// rollback restores the binaries and settings that ran before a restart.
func (x *executor) rollback(ctx context.Context, h *Host) error {
	if err := x.releaseSharedBinary(ctx, h); err != nil {
		return err
	}
	from := h.record.From
	files, env, err := x.readPrevious(ctx, h)
	if err != nil {
		return err
	}
	keptBinary := slices.ContainsFunc(files, func(f transport.File) bool { return f.Path == h.Program })
	keptManifest := h.inPod() && env.Exists
	if h.DiskVersion != from && !keptBinary && !keptManifest {
		return fmt.Errorf("etcd %s is no longer on the host", from)
	}
	if len(files) > 0 && !slices.Contains(binariesOf(from), "etcdutl") {
		files = append([]transport.File{absent(h.tool("etcdutl"))}, files...)
	}
	file := h.observed.File
	if env.Exists {
		file = file.Holding(env.Data)
		files = append(files, h.observed.EnvUpdate(file))
	}

	// The cluster version can rise for as long as the new process lives, so the
	// answer that counts is the one after the stop.
	if err := x.mayRun(ctx, h, from); err != nil {
		return err
	}
	if err := x.stopService(ctx, h); err != nil {
		return err
	}
	if err := x.mayRun(ctx, h, from); err != nil {
		return errors.Join(err, x.restartService(ctx, h))
	}
	if err := x.tr.Write(ctx, h.Name, files...); err != nil {
		return err
	}
	h.observed.SetFile(file)
	h.DiskVersion = from
	if err := x.restartService(ctx, h); err != nil {
		return err
	}
	if err := x.awaitUp(ctx, h, 0, from); err != nil {
		return fmt.Errorf("%s does not come up either: %w", from, err)
	}
	return x.closeRecord(ctx, h)
}

// mayRun makes sure that the cluster version has not risen above a release.
func (x *executor) mayRun(ctx context.Context, h *Host, version string) error {
	if versions.Minor(version) == versions.Minor(h.DiskVersion) {
		return nil
	}
	// A lone member has nobody to ask, and no peer to harm: its old binary checks
	// the data itself, and refuses what is too new.
	heard := len(x.expectedMemberIDs) == 1
	for _, at := range x.versionSources(h) {
		answer, err := x.api.ClusterVersion(ctx, at)
		if err == nil && versions.Compare(versions.Minor(answer), versions.Minor(version)) > 0 {
			return fmt.Errorf("the cluster version has risen to %s, which %s cannot join", versions.Minor(answer), version)
		}
		heard = heard || err == nil
	}
	if !heard {
		return errors.New("no other member told the cluster version")
	}
	return nil
}

// versionSources returns where to ask for the cluster version on behalf of a host:
// at the other members that last answered, or at the only one. It does not read the
// other hosts, which may be restarting at the same time.
func (x *executor) versionSources(h *Host) []etcdapi.Endpoint {
	if len(x.expectedMemberIDs) == 1 {
		return []etcdapi.Endpoint{h.endpoint()}
	}
	var sources []etcdapi.Endpoint
	for _, m := range x.state.Members {
		if m.Host != h.Name && m.Version != "" {
			sources = append(sources, m.at)
		}
	}
	return sources
}

func (x *executor) enableDowngrade(ctx context.Context, to string) error {
	enabled := func() bool {
		// While a member runs the older minor, the cluster has never left it.
		return x.state.DowngradingTo == to || slices.ContainsFunc(x.runningVersions(), func(v string) bool { return versions.Minor(v) == to })
	}
	return x.changeDowngrade(ctx, enabled, func(ctx context.Context, at etcdapi.Endpoint) error { return x.api.EnableDowngrade(ctx, at, to) })
}

func (x *executor) cancelDowngrade(ctx context.Context) error {
	return x.changeDowngrade(ctx, func() bool { return x.state.DowngradingTo == "" }, x.api.CancelDowngrade)
}

// changeDowngrade sends a request to a member on the newest version until the members
// show it as done, and then waits for the cluster version to follow.
func (x *executor) changeDowngrade(ctx context.Context, done func() bool, request func(context.Context, etcdapi.Endpoint) error) error {
	err := x.await(ctx, func(ctx context.Context) error {
		if done() {
			return nil
		}
		newest := slices.MaxFunc(x.state.healthyVoters(nil), func(a, b *Member) int { return versions.Compare(a.Version, b.Version) })
		err := request(ctx, newest.at)
		if etcdapi.IsFinalDowngradeError(err) {
			return job.Final(err)
		}
		return cmp.Or(err, errors.New("the members do not show the change to the downgrade yet"))
	})
	if err != nil {
		return err
	}
	return x.awaitClusterVersion(ctx)
}
