package etcd

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
)

// foundingPeers maps the peer URLs in the hosts' initial-cluster settings to names.
func (v *view) foundingPeers() map[string]string {
	peers := map[string]string{}
	for _, h := range filter(v.state.Hosts, (*Host).Installed) {
		for _, entry := range config.List(h.observed.Stored()[config.EnvInitialCluster]) {
			name, url, _ := strings.Cut(entry, "=")
			peers[url] = name
		}
	}
	return peers
}

func (r *restoration) namedGone(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return name != "" && slices.Contains(r.opts.Gone, name) })
}

// sortHosts decides which hosts form the new cluster and which are only stopped,
// and refuses if an old member might run on.
func (r *restorePlanner) sortHosts(b *planBuilder) {
	const (
		stayAway  = "it is named as gone, and must never run again with its old data"
		wipeFirst = "wipe it before it comes back; it can then be added as a new member"
	)
	s, known := r.state, []string(nil)
	for _, h := range s.Hosts {
		names := slices.Concat([]string{h.Name, h.observed.Settings()[config.EnvName]}, h.Member.aliases(), r.knownPeerURLs(h))
		gone := r.namedGone(names...)
		known = append(known, names...)
		leaves := gone || !h.listed.Has(inventory.Etcd)
		switch {
		case h.is(hostUnreachable) && gone:
			b.Warn(code.MemberGone, h.Name, stayAway, wipeFirst)
		case h.is(hostUnreachable):
			b.Block(code.OldMemberNotStopped, h.Name, h.Err.Error(), "bring it back so that its etcd can be stopped, or name it in Gone")
		case leaves && h.vacant():
		case !r.spec.mayChange(h.Name):
			b.Block(code.OutsideLimit, h.Name, "it is outside the limit, and a restore changes every member", "widen the limit")
		case h.observed.ReadOnlyReason != "":
			b.Block(code.ReadOnlyMember, h.Name, "etcd cannot be changed here: "+h.observed.ReadOnlyReason, "use the tool that installed it")
		case refuseRival(b, h):
		case !h.Installed() && refuseStuckPod(b, h):
		case h.sameMemberAs != "":
			refuseSameMember(b, h)
		case leaves:
			r.leaving = append(r.leaving, h)
		case h.is(hostForeign) && !r.beganAnew(b, h):
			b.Block(code.TwoClusters, h.Name, r.twoClusters(h), "check the inventory; if its data is to be given up too, stop etcd on it first")
		default:
			r.members = append(r.members, &restoredMember{newcomer: newcomer{host: h}})
		}
	}
	var runOn []string
	for _, m := range s.Members {
		if h := s.host(m.Host); h != nil && h.Err == nil {
			continue
		}
		gone := r.namedGone(m.aliases()...)
		known = append(known, m.aliases()...)
		if gone && m.Version != "" && !m.Learner {
			runOn = append(runOn, m.label())
		}
		switch {
		case m.Host != "" || !m.started():
		case gone:
			b.Warn(code.MemberGone, m.label(), stayAway, wipeFirst)
		default:
			b.Block(code.OldMemberNotStopped, "", fmt.Sprintf("the old member %s is on no known host, so it cannot be stopped", m.describe()), "list its host with its address, or name it in Gone")
		}
	}
	// An interrupted restore has been through this already, perhaps with a better list.
	if len(s.Members) == 0 && !slices.ContainsFunc(s.Hosts, func(h *Host) bool { return h.Unfinished == journal.Restore }) {
		peers := r.foundingPeers()
		for _, u := range filter(slices.Sorted(maps.Keys(peers)), func(u string) bool { return !slices.Contains(known, u) }) {
			known = append(known, u, peers[u])
			if !r.namedGone(u, peers[u]) {
				b.Block(code.OldMemberNotStopped, "", fmt.Sprintf("no member gives the member list, and the hosts' settings name %s at %s, which is on no host of the inventory", peers[u], u), "list its host, or name it in Gone")
			}
		}
	}
	if len(runOn) >= quorum(len(s.voters())) {
		b.Block(code.GoneMemberAnswers, "", strings.Join(runOn, ", ")+" are named as gone, but still answer, and would go on taking writes as a cluster of their own", "stop them first")
	}
	for _, name := range filter(r.opts.Gone, func(name string) bool { return !slices.Contains(known, name) }) {
		b.Warn(code.MemberNotFound, "", fmt.Sprintf("%q is named as gone, but no host or member is known by that name", name), "")
	}
	if len(r.members) == 0 && !b.Blocked() {
		b.Block(code.NoVoter, "", "every etcd host is named as gone", "list the hosts of the new cluster as etcd hosts")
	}
}

// chooseVersion settles which release the new cluster runs, and reports whether
// there is one that can take the snapshot.
func (r *restorePlanner) chooseVersion(b *planBuilder) bool {
	if len(r.members) == 0 {
		return false
	}
	var installed []string
	for _, h := range r.hosts() {
		if h.Unfinished == journal.Restore {
			installed = append(installed, h.record.From)
		} else {
			installed = append(installed, cmp.Or(h.RunningVersion, h.DiskVersion))
		}

	}
	from := r.snapshot.Version
	table := r.spec.VersionTable
	if len(table) == 0 {
		table = DefaultVersionTable()
	}
	var via string
	if i := slices.IndexFunc(table, func(m Minor) bool { return m.Name == from }); i >= 0 {
		via = table[i].Via
	}
	atHand := r.releasesFor(r.hosts())
	var earlier []string
	if d := r.spec.backedUp; d != nil {
		earlier = append(earlier, d.Version)
	}
	earlier = filter(append(earlier, r.declaredVersion()), func(version string) bool {
		return from != "" && versions.Minor(version) == from && (r.spec.Artifacts.Dir == "" || slices.Contains(atHand, version))
	})
	fitting := cmp.Or(firstOf(earlier), latestOf(atHand, from), via)
	r.version = cmp.Or(r.spec.Version, latestOf(installed, from), latestOf(installed, ""), fitting)
	v, err := versions.Parse(r.version)
	if err != nil {
		b.Block(code.VersionMissing, "", r.absenceText()+", and the snapshot does not tell which release to install", "set Version")
		return false
	}
	taken, err := versions.Parse(from + ".0")
	if err == nil && versions.MinorName(v) != from && versions.MinorName(v) != versions.MinorName(nextMinor(taken)) {
		b.Block(code.SnapshotVersion, "", fmt.Sprintf("the snapshot is from etcd %s, whose data etcd %s cannot take", from, v),
			fmt.Sprintf("set Version to a release of %s, such as %s, and change it afterwards", from, cmp.Or(fitting, "its latest")))
		return false
	}
	var running []string
	if slices.Contains(installed, r.version) {
		running = []string{r.version} // A release that is in use already is not judged again.
	}
	r.checkVersions(b, running, r.version)
	return true
}

// describeMembers works out each new member's settings. A host keeps its own if
// it has them; the others inherit from such a host, and keep their old names.
func (r *restorePlanner) describeMembers(b *planBuilder) {
	var taken []string
	var donor *restoredMember
	names := map[*Host]string{}
	for _, m := range r.members {
		h := m.host
		m.version, m.kept = r.version, h.configured()
		r.warnOfUnusedSettings(b, h, r.version)
		if m.kept {
			env, _ := r.configure(h, h.observed.File.Values(), r.version)
			delete(env, config.EnvForceNewCluster) // a remnant of an attempt by hand
			if usesDiscovery(config.Overlay(env, h.observed.Pinned)) {
				delete(env, config.EnvInitialCluster)
			}
			m.env = config.Overlay(env, h.observed.Pinned)
			donor = cmp.Or(donor, m)
			if slices.Contains(taken, m.name()) {
				b.Block(code.MemberNameInvalid, h.Name, fmt.Sprintf("its member name %q is another member's", m.name()), "change it in "+h.EnvFile)
			}
			taken = append(taken, m.name())
		}
	}
	var nameless []*Host
	for _, m := range filter(r.members, func(m *restoredMember) bool { return !m.kept }) {
		var old string
		if m.host.Member != nil {
			old = m.host.Member.Name
		} else if backedUp := r.backedUp(m.host); backedUp.Host == m.host.Name {
			old = backedUp.Name
		}
		if old != "" && m.host.listed.MemberName == "" && !slices.Contains(taken, old) {
			names[m.host] = old
			taken = append(taken, old)
		} else {
			nameless = append(nameless, m.host)
		}
	}
	given := r.nameMembers(b, nameless, taken)
	for _, m := range filter(r.members, func(m *restoredMember) bool { return !m.kept }) {
		var want memberRequest
		if r.backedUp(m.host).Host != "" {
			want = r.backedUpRequest(m.host)
		}
		if donor != nil {
			want.donor, want.donorEnv = donor.host, donor.env
		}
		want.name, want.version = cmp.Or(names[m.host], given[m.host]), r.version
		if old := m.host.Member; old != nil {
			want.peerURLs, want.clientURLs = old.PeerURLs, old.ClientURLs
		}
		m.newcomer = r.newMember(b, m.host, want)
	}
	for _, m := range r.members {
		// The unit may have overruled the caller's wal-dir. The view's host stays as it is.
		if dir := m.host.walDirOf(m.env); dir != m.host.nextWAL.dir {
			m.host = m.host.clone()
			m.host.nextWAL = nextWAL{dir: dir}
		}
	}
	warnOfEvenCount(b, len(r.members))
}

// refuseClashes blocks on what would keep a member from starting on its restored data.
func (r *restorePlanner) refuseClashes(b *planBuilder) {
	var fresh []newcomer
	holder := map[string]string{}
	for _, m := range r.members {
		h := m.host
		for _, u := range m.peerURLs() {
			if holder[u] != "" {
				b.Block(code.PeerURLTaken, h.Name, fmt.Sprintf("its peer URL %s is also that of %s", u, holder[u]), "give each member an address or a port of its own")
			}
			holder[u] = h.Name
		}
		if !m.kept {
			fresh = append(fresh, m.newcomer)
			continue
		}
		r.refuseUnstartable(b, h, m.env)
		refuseForeignWALDir(b, h)
		if h.DiskVersion != r.version {
			refuseCommandLine(b, h, r.version)
		}
		if h.inPod() {
			refuseFatalManifest(b, h, h.observed.File.With(m.env), r.version)
			adviseOfKubeadmConfig(b, h, r.imageFor(h, r.version), m.env)
		}
		after := h.clone()
		after.observed.File = h.observed.File.With(config.Overlay(m.env, map[string]string{config.EnvWALDir: h.observed.Settings()[config.EnvWALDir]})) // a new WAL may go anywhere
		refuseUnsafeRestart(b, after)
		_, changes, _ := config.Translate(h.observed.Pinned, r.version)
		if len(changes) > 0 && versions.Minor(h.DiskVersion) != versions.Minor(r.version) {
			b.Block(code.SettingPinned, h.Name, fmt.Sprintf("its unit gives %s, which etcd %s does not take", changes[0].Old, r.version), "move it into "+h.EnvFile)
		}
		if taken := h.portsInUse(m.env); len(taken) > 0 && h.Service == Stopped && h.observed.Pod.Process == nil {
			b.Block(code.PortInUse, h.Name, "a port that etcd needs is in use: another program listens on "+strings.Join(taken, ", "), "stop it")
		}
	}
	r.refuseUnstartableNewcomers(b, fresh)
}
