package etcd

import (
	"cmp"
	"slices"
	"time"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/etcd/internal/journal"
)

// A view is what inspection found out for one job. It holds values only: its
// methods, the planners, can read neither hosts, disk nor clock, and never change it.
type view struct {
	spec  Spec // completed
	state *State
	// given is the paths as the caller gave them.
	given Paths
	// schedules holds the state of the hosts' own snapshots, by name, for the jobs that need it.
	schedules map[string]driver.ScheduleState
	// subject names the host that is being removed or replaced, if any. Where
	// hosts disagree on what the cluster is, it has no say.
	subject string
	// now is when inspection began, and token is for a cluster that the job founds.
	now   time.Time
	token string
	// hasCA reports that the caller has a CA, in the PKI directory or elsewhere.
	hasCA bool

	// The rest is read only for the jobs that need it.

	// releases lists the versions whose archives are at hand, by architecture.
	releases map[string][]string
	// dataVersion is the minor version that members which are down need, if known.
	dataVersion string
	// authOn reports that etcd's authentication is on, and authErr why that is unknown.
	authOn  bool
	authErr error
	// data holds the hashes of the voters' keys.
	data comparison
}

// A condition is what a host is to the cluster. Each host has exactly one.
type condition string

const (
	hostUnreachable  condition = "unreachable"   // it could not be read, so nothing is known
	hostForeign      condition = "foreign"       // its etcd answers for another cluster
	hostAbsent       condition = "absent"        // no etcd, no data and no member
	hostOldData      condition = "old data"      // data, but no etcd and no member
	hostUnlisted     condition = "unlisted"      // etcd is installed, and not in the member list
	hostHalfJoined   condition = "half joined"   // an interrupted run left it with no working member
	hostCatchingUp   condition = "catching up"   // a learner of an interrupted run that is receiving data
	hostHalfReplaced condition = "half replaced" // an interrupted replacement left its old member listed
	hostWiped        condition = "wiped"         // a member whose host has no etcd
	hostLearner      condition = "learner"       // a healthy learner
	hostHealthy      condition = "healthy"       // a healthy voter
	hostDown         condition = "down"          // a member that is installed, and not healthy
)

// classify returns the condition of a host whose member has been looked for.
func classify(h *Host) condition {
	m := h.Member
	leftByInterruptedRun := h.Unfinished == journal.Join || h.Unfinished == journal.Replace || h.Unfinished == journal.Remove && m == nil
	noWorkingMember := m == nil || m.Learner && m.Err != nil || !m.started() && !h.Installed()
	switch {
	case h.Err != nil:
		return hostUnreachable
	case h.OtherCluster != 0:
		return hostForeign
	case h.catchingUp():
		return hostCatchingUp
	case m == nil && h.vacant():
		return hostAbsent
	case noWorkingMember && (leftByInterruptedRun || h.vacant()):
		return hostHalfJoined
	case m == nil && !h.Installed():
		return hostOldData
	case m == nil:
		return hostUnlisted
	case h.Unfinished == journal.Replace && m.ID == h.recordedMember():
		return hostHalfReplaced
	case !h.Installed():
		return hostWiped
	case m.Err != nil:
		return hostDown
	case m.Learner:
		return hostLearner
	}
	return hostHealthy
}

// classified ends inspection: it gives each host its condition, and returns v.
func (v *view) classified() *view {
	for _, h := range v.state.Hosts {
		h.condition = classify(h)
	}
	return v
}

// is reports whether the host is in one of the conditions.
func (h *Host) is(conditions ...condition) bool { return slices.Contains(conditions, h.condition) }

func (v *view) reachable() []*Host {
	return filter(v.state.Hosts, func(h *Host) bool { return h.Err == nil })
}

// hostSpec returns the ports and the settings for a host.
func (v *view) hostSpec(h *Host) HostSpec {
	if own, ok := v.spec.Hosts[h.Name]; ok {
		return own
	}
	return HostSpec{ClientPort: v.spec.ClientPort, PeerPort: v.spec.PeerPort}
}

// knownPeerURLs returns the peer URLs by which a host's member would be listed.
func (v *view) knownPeerURLs(h *Host) []string {
	urls := slices.Concat(config.List(h.observed.Settings()[config.EnvPeerURLs]), h.record.PeerURLs)
	// A host that cannot be asked for its address may go by the one for SSH.
	if host := cmp.Or(h.access(), h.listed.Connection.Address, h.Name); h.listed.Err == nil {
		urls = append(urls, config.HTTPSURL(host, v.hostSpec(h).PeerPort))
	}
	return urls
}

// unitLabel names the cluster's unit in a message.
func (v *view) unitLabel() string { return v.spec.unit().String() }

func (v *view) runningVersions() []string {
	var versionList []string
	for _, m := range v.state.Members {
		if m.Version != "" {
			versionList = append(versionList, m.Version)
		}
	}
	return versionList
}

// releasesFor lists the versions whose archives are at hand for all the hosts.
func (v *view) releasesFor(hosts []*Host) []string {
	if len(hosts) == 0 {
		return nil
	}
	versionList := v.releases[hosts[0].Arch]
	for _, h := range hosts {
		versionList = filter(versionList, func(version string) bool { return slices.Contains(v.releases[h.Arch], version) })
	}
	return versionList
}
