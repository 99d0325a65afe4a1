package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/job"
)

// ask questions the members again, and replaces what the state says of them.
func (in *inspector) ask(ctx context.Context) {
	in.learnMembers(ctx, in.startProbes(ctx)())
}

// startProbes questions the etcd of each host that runs one, while the caller goes on. The
// function that it returns must be called: it waits for the answers, in the order of the hosts.
func (in *inspector) startProbes(ctx context.Context) func() []*etcdapi.Report {
	reports := make([]*etcdapi.Report, len(in.state.Hosts))
	var probes sync.WaitGroup
	for i, h := range in.state.Hosts {
		if h.running() {
			at := h.endpoint()
			probes.Go(func() { reports[i] = in.api.Probe(ctx, at) })
		}
	}
	return func() []*etcdapi.Report {
		probes.Wait()
		return reports
	}
}

// learnMembers replaces what the state says of the members.
func (in *inspector) learnMembers(ctx context.Context, reports []*etcdapi.Report) {
	s := in.state
	for i, h := range s.Hosts {
		if !h.running() {
			reports[i] = &etcdapi.Report{}
		}
		h.Member, h.OtherCluster, h.sameMemberAs = nil, 0, ""
		h.RunningVersion, h.askErr = reports[i].Version, reports[i].Err
	}
	*s = State{Hosts: s.Hosts}
	best := in.mostCredible(reports)
	if best == nil {
		return
	}
	s.ClusterID = ID(best.ClusterID)
	for _, m := range best.Members {
		s.Members = append(s.Members, &Member{ID: ID(m.ID), Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, Learner: m.Learner})
	}

	// A host that answers says which member it is. The rest go by peer URL.
	heard := map[*Member]*etcdapi.Report{}
	for i, h := range s.Hosts {
		r := reports[i]
		m := s.member(ID(r.MemberID))
		switch {
		case !r.Answered:
		case !best.Agrees(r):
			h.OtherCluster = ID(r.ClusterID)
		case m != nil && m.Host == "":
			h.Member, m.Host, heard[m] = m, h.Name, r
		case m != nil:
			h.sameMemberAs = m.Host
		}
	}
	for _, h := range s.Hosts {
		urls := in.knownPeerURLs(h)
		if m := first(s.Members, func(m *Member) bool { return m.Host == "" && m.hasPeerURL(urls) }); m != nil && h.Member == nil {
			h.Member, m.Host = m, h.Name
		}
		if m := first(s.Members, h.isSetUpAs); m != nil && h.Member == nil {
			h.sameMemberAs = m.Host
		}
	}
	answered := make([]*etcdapi.Report, len(s.Members))
	_ = job.Each(len(s.Members), 0, func(i int) error {
		answered[i] = heard[s.Members[i]]
		if answered[i] == nil {
			answered[i] = in.askAbout(ctx, s.Members[i], best)
		}
		return nil
	})
	for i, m := range s.Members {
		in.learnMember(m, answered[i])
	}
	in.askLegacyAlarms(ctx)
	position := func(m *Member) uint { return uint(slices.Index(s.Hosts, s.host(m.Host))) } // none is last
	slices.SortStableFunc(s.Members, func(a, b *Member) int { return cmp.Compare(position(a), position(b)) })
}

// mostCredible picks the answer whose member list counts: one that most hosts
// agree with, from a member that serves or else is furthest ahead. A restored
// cluster goes before the one that it replaced, however many of that come back.
func (v *view) mostCredible(reports []*etcdapi.Report) *etcdapi.Report {
	var best *etcdapi.Report
	var bestScore []uint64
	for _, r := range reports {
		if r.Members == nil {
			continue
		}
		var restoredAt, votes, listed uint64
		for i, o := range reports {
			if !o.Answered || o.ClusterID != r.ClusterID {
				continue
			}
			if start := v.state.Hosts[i].record.Revision; o.Revision >= start {
				restoredAt = max(restoredAt, uint64(start))
			}
			if o.At.Via != v.subject && r.Agrees(o) {
				votes++
			}
		}
		if r.Err == nil {
			listed = uint64(len(r.Members))
		}
		score := []uint64{restoredAt, votes, listed, r.AppliedIndex}
		if slices.Compare(score, bestScore) > 0 {
			best, bestScore = r, score
		}
	}
	return best
}

// askAbout finds out about a member that no host answered for. One whose host is
// out of reach, or not in the inventory, may still serve, so it is dialled from
// another.
func (in *inspector) askAbout(ctx context.Context, m *Member, best *etcdapi.Report) *etcdapi.Report {
	switch h := in.state.host(m.Host); {
	case !m.started():
		return &etcdapi.Report{Err: errors.New("it was added but has not started")}
	case h == nil || h.Err != nil:
	case h.running() && h.RunningVersion == "":
		return &etcdapi.Report{At: h.endpoint(), Err: h.askErr}
	case h.running():
		return &etcdapi.Report{Err: errors.New("the etcd on its host is another one")}
	default:
		return &etcdapi.Report{Err: fmt.Errorf("etcd is %s on its host", h.Service)}
	}
	r := in.api.Probe(ctx, etcdapi.Endpoint{Via: best.At.Via, URL: m.ClientURLs[0]})
	if r.Answered && (ID(r.MemberID) != m.ID || !best.Agrees(r)) {
		return &etcdapi.Report{Err: fmt.Errorf("another etcd answers at %s", r.At.URL)}
	}
	return r
}

func (in *inspector) learnMember(m *Member, r *etcdapi.Report) {
	m.at, m.Err = r.At, r.Err
	if !r.Answered {
		return
	}
	m.Version, m.StorageVersion = r.Version, r.StorageVersion
	m.Leader = ID(r.LeaderID) == m.ID
	m.RaftIndex, m.AppliedIndex, m.Revision = r.RaftIndex, r.AppliedIndex, r.Revision
	m.DBSize, m.DBSizeInUse, m.Quota = r.DBSize, r.DBSizeInUse, r.Quota
	if h := in.state.host(m.Host); m.Quota == 0 && h != nil {
		m.Quota = quotaOf(h.observed.Settings())
	}
	m.Quota = cmp.Or(m.Quota, defaultQuota)
	m.certs = in.api.Presented(r.At)
	if m.certs != nil {
		m.CertExpiry = m.certs[0].NotAfter
	}
	in.state.Alarms = appendNew(in.state.Alarms, r.Alarms...)
	in.state.DowngradingTo = cmp.Or(r.DowngradingTo, in.state.DowngradingTo)
}

// askLegacyAlarms adds the alarms that the leader's status leaves out. Asking adds
// a raft entry, so it comes after the members have told their indexes.
func (in *inspector) askLegacyAlarms(ctx context.Context) {
	leader := in.state.leader()
	if leader == nil || !versions.Legacy(leader.Version) {
		return
	}
	for _, kind := range []string{etcdapi.AlarmNoSpace, etcdapi.AlarmCorrupt} {
		raised, err := in.api.Alarms(ctx, leader.at, kind)
		if err != nil {
			leader.Err = fmt.Errorf("list the alarms: %w", err)
			if h := in.state.host(leader.Host); h != nil {
				h.askErr = leader.Err
			}
			return
		}
		if len(raised) > 0 {
			in.state.Alarms = appendNew(in.state.Alarms, kind)
		}
	}
}

const defaultQuota = 2 << 30

// quotaOf returns the quota that a member's settings give it. Below zero is none.
func quotaOf(env map[string]string) int64 {
	quota, _ := strconv.ParseInt(env["ETCD_QUOTA_BACKEND_BYTES"], 10, 64)
	return cmp.Or(quota, defaultQuota)
}

// compareData hashes the keys of every healthy voter. A member applies no writes
// while it hashes, so they go one at a time.
func (in *inspector) compareData(ctx context.Context) comparison {
	data := comparison{voters: in.state.voters()}
	leader := in.state.leader()
	if leader != nil && in.state.corrupt() {
		data.accused, _ = in.api.Alarms(ctx, leader.at, etcdapi.AlarmCorrupt) // The hashes decide without them.
	}
	const attempts = 3
	for range attempts {
		data.hashes, data.failures = in.hashKeys(ctx, in.state.healthyVoters(nil))
		if !data.crossedCompaction() {
			break
		}
	}
	return data
}

func (in *inspector) hashKeys(ctx context.Context, members []*Member) (map[*Member]etcdapi.KeyHash, map[*Member]error) {
	hashes := map[*Member]etcdapi.KeyHash{}
	failures := map[*Member]error{}
	if len(members) < 2 {
		return hashes, failures
	}
	// The highest revision also shows up a member that lacks the latest writes.
	var highest int64
	for _, m := range members {
		revision, _ := in.api.Revision(ctx, m.at) // HashKV asks again, and reports a failure.
		highest = max(highest, revision, m.Revision)
	}
	for _, m := range members {
		hash, err := in.api.HashKV(ctx, m.at, highest, in.scanBound(m))
		if err != nil {
			failures[m] = err
			continue
		}
		hashes[m] = hash
	}
	return hashes, failures
}
