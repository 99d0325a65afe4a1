package etcd

import (
	"context"
	"errors"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/transport"
)

// PlanCluster plans whatever makes the etcd hosts match the spec:
//
//   - Where none has etcd, it installs a new cluster.
//   - It finishes what an interrupted run left half done.
//   - It gives a member that is down with a wrong binary the wanted version, if
//     that is of the data's minor.
//   - It changes the version, after a snapshot, and the settings. Members restart
//     one at a time, the leader last. One that does not come back gets its old
//     binary and settings again, and the run stops.
//   - It adds new hosts as learners, one at a time, and promotes them.
//   - It syncs the members' certificates.
//
// It never removes a member, and it refuses a cluster with one that is stopped,
// unreachable or wiped: see [PlanRemove] and [PlanReplace].
func PlanCluster(ctx context.Context, tr transport.Transport, spec Spec) (*keelson.Plan, error) {
	in, err := open(ctx, tr, spec)
	if err != nil {
		return nil, err
	}
	defer in.close()
	in.readReleases()
	if in.unformed() {
		return in.assemble(ctx, in.classified().planInstall())
	}
	in.readForChanges(ctx)
	v := in.classified()
	b := v.planCluster(in.readBackupJobs(ctx))
	if v.changeable() {
		sharers, err := in.readBinarySharers(ctx, b.replacesSharedBinary())
		if err != nil {
			return nil, err
		}
		v.carryThroughUpgrade(b, sharers)
	}
	return in.assemble(ctx, b)
}

// readForChanges reads what [view.planChanges] needs of a cluster that exists.
func (in *inspector) readForChanges(ctx context.Context) {
	in.settle(ctx)
	in.probeHTTPPorts(ctx)
	if !in.changeable() {
		return
	}
	in.noticeCrashes(ctx)
	in.probeAPIServers(ctx)
	in.readDataVersion(ctx)
	in.askAuth(ctx)
	in.assumeLoneMember()
	// Hashing holds writes up, so it is done only if a new member will copy the data.
	if slices.ContainsFunc(in.classified().state.Hosts, in.joins) {
		in.data = in.compareData(ctx)
	}
}

// probeHTTPPorts finds out whether members with a port of their own for HTTP answer on it.
func (in *inspector) probeHTTPPorts(ctx context.Context) {
	_ = eachHost(in.state.Hosts, func(h *Host) error {
		if h.running() && h.askErr == nil && h.endpoint().HTTPURL != "" {
			_, h.httpErr = in.api.ClusterVersion(ctx, h.endpoint())
		}
		return nil
	})
}

// noticeCrashes reads again the hosts whose etcd ran and has never answered, as one
// that keeps crashing runs for a moment each time.
func (in *inspector) noticeCrashes(ctx context.Context) {
	silent := filter(in.state.Hosts, func(h *Host) bool { return h.running() && h.observed.ReadOnlyReason == "" && h.RunningVersion == "" })
	_ = eachHost(silent, func(h *Host) error {
		pid := h.observed.PID()
		if err := in.refresh(ctx, h); err != nil {
			return err // what was read before stands
		}
		if h.observed.PID() != pid {
			h.observed.SetDown(driver.Failed)
			h.publish()
			h.logs = in.logs(ctx, h)
		}
		return nil
	})
}

// readDataVersion finds the minor version that can run the members that are down.
// Those that answer know it. If none does, etcd's refusal to start tells it, or the
// record of an interrupted repair.
func (in *inspector) readDataVersion(ctx context.Context) {
	down := filter(in.state.Hosts, (*Host).isDown)
	if len(down) == 0 {
		return
	}
	for _, h := range filter(in.state.Hosts, func(h *Host) bool { return h.RunningVersion != "" }) {
		answer, err := in.api.ClusterVersion(ctx, h.endpoint())
		if err == nil && answer != "not_decided" {
			in.dataVersion = versions.Minor(answer)
			return
		}
	}
	evidence := []string{""}
	for _, h := range in.reachable() {
		evidence = append(evidence, h.refusedDataVersion())
		if h.Unfinished == journal.Repair {
			evidence = append(evidence, versions.Minor(h.record.From))
		}
	}
	in.dataVersion = slices.MaxFunc(evidence, versions.Compare)
}

// askAuth finds out whether authentication is on, if a change of minor version
// makes that matter.
func (in *inspector) askAuth(ctx context.Context) {
	leader := in.state.leader()
	path, _ := CheckVersions(in.versionChange(in.runningVersions(), in.spec.Version))
	if leader != nil && slices.ContainsFunc(path.Hops, func(h Hop) bool { return h.NeedsAuthOff }) {
		in.authOn, in.authErr = in.api.AuthEnabled(ctx, leader.at)
	}
}

// assumeLoneMember stands in for the member list when the one member that could
// give it is down in a restart of ours.
func (in *inspector) assumeLoneMember() {
	occupied := filter(in.state.Hosts, func(h *Host) bool { return !h.vacant() })
	if len(in.state.Members) > 0 || len(occupied) != 1 || occupied[0].Unfinished != journal.Restart {
		return
	}
	h := occupied[0]
	env := h.observed.Settings()
	h.Member = &Member{
		ID: h.recordedMember(), Name: env[config.EnvName], Host: h.Name, Err: errors.New("it is down"),
		PeerURLs: config.List(env[config.EnvPeerURLs]), ClientURLs: config.List(env[config.EnvClientURLs]),
	}
	in.state.Members = []*Member{h.Member}
}
