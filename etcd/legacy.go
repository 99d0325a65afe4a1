package etcd

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/keelson/keelson/internal/code"
)

// olderThan reports whether a version is known, and lower than a release or a minor.
func olderThan(version, floor string) bool {
	return version != "" && compareVersions(version, floor) < 0
}

// legacy reports whether a version is older than 3.4. Such an etcd has no
// learners, and its status has no applied index, alarms or size in use.
func legacy(version string) bool { return olderThan(minorOf(version), "3.4") }

// canMoveLeader reports whether a version has MoveLeader. A leader on 3.2 hands
// over by itself when it is told to stop.
func canMoveLeader(version string) bool { return !olderThan(minorOf(version), "3.3") }

// reloadsCertificates reports whether a version presents a new certificate with
// no restart. Earlier ones do so only to a client that dials a host name.
func reloadsCertificates(version string) bool {
	if minorOf(version) == "3.3" {
		return !olderThan(version, "3.3.4")
	}
	return !olderThan(version, "3.2.19")
}

// appliedIndex returns the last entry that a member has applied, as far as it tells.
func appliedIndex(status *pb.StatusResponse) uint64 {
	if legacy(status.Version) {
		return status.RaftIndex
	}
	return status.RaftAppliedIndex
}

// askLegacyAlarms adds the alarms that the leader's status leaves out. Asking adds
// a raft entry, so it comes after the members have told their indexes.
func (c *cluster) askLegacyAlarms(ctx context.Context) {
	leader := c.state.leader()
	if leader == nil || !legacy(leader.Version) {
		return
	}
	for _, kind := range []pb.AlarmType{pb.AlarmType_NOSPACE, pb.AlarmType_CORRUPT} {
		raised, err := c.api.alarms(ctx, leader.at, kind)
		if err != nil {
			leader.Err = fmt.Errorf("list the alarms: %w", err)
			if h := c.state.host(leader.Host); h != nil {
				h.askErr = leader.Err
			}
			return
		}
		if len(raised) > 0 && !slices.Contains(c.state.Alarms, kind.String()) {
			c.state.Alarms = append(c.state.Alarms, kind.String())
		}
	}
}

// defragRemedy says how to defragment, which [PlanDefrag] does not do before 3.4.
func (s *State) defragRemedy() string {
	if slices.ContainsFunc(s.Members, func(m *Member) bool { return legacy(m.Version) }) {
		return "compact, defragment each member and disarm any alarm with etcdctl"
	}
	return "run etcd defrag"
}

// refuseLegacy blocks on hosts whose member is older than 3.4, unless the caller's
// version table has a row for it.
func (c *cluster) refuseLegacy(a *agenda, hosts []*Host) {
	versionOf := func(h *Host) string { return cmp.Or(h.RunningVersion, h.DiskVersion) }
	anyCurrent := slices.ContainsFunc(hosts, func(h *Host) bool { return versionOf(h) != "" && !legacy(versionOf(h)) })
	for _, h := range hosts {
		version := versionOf(h)
		// An old binary that does not run, beside current members or with no data, is a stray.
		stray := h.RunningVersion == "" && (anyCurrent || !h.HasData)
		listed := slices.ContainsFunc(c.spec.VersionTable, func(m Minor) bool { return m.Name == minorOf(version) })
		if legacy(version) && !stray && !listed {
			a.Block(code.EtcdTooOld, h.Name, fmt.Sprintf("it has etcd %s, and this job needs 3.4 or later", version),
				"use the tool that installed it; status, snapshots, certificate renewal and CA rotation work as it is")
		}
	}
}

// refuseStaleCertificates blocks a rolling rotation on members that would go on
// presenting the old CA's certificates after the swap.
func (r *rotation) refuseStaleCertificates(a *agenda) {
	for _, h := range r.state.Hosts {
		if !r.outage && !reloadsCertificates(h.RunningVersion) {
			a.Block(code.EtcdTooOld, h.Name, fmt.Sprintf("etcd %s presents a new certificate only after a restart", h.RunningVersion),
				"upgrade it to 3.2.19, 3.3.4 or a later patch, or set AllAtOnce, which pauses etcd")
		}
	}
}
