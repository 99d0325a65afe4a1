package etcd

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// findOldMembers adds to the state the hosts that run an old member but have lost
// the etcd role, so that they can be stopped. etcd's member list says which those
// are. If no member gives it, the hosts' settings and the snapshot have to do.
func (r *restore) findOldMembers(ctx context.Context) {
	s := r.state
	r.insistOnList(ctx)
	if len(s.Members) == 0 {
		r.addHostsAt(ctx, slices.Concat(slices.Collect(maps.Keys(r.foundingPeers())), r.snapshot.PeerURLs))
	}
	var urls []string
	for _, m := range filter(s.Members, func(m *Member) bool { return m.Host == "" }) {
		urls = append(urls, m.PeerURLs...)
	}
	r.addHostsAt(ctx, urls)
}

// insistOnList asks again if members run and none gave its list, lest one lost
// reply hide an old member. It does not wait: they may never answer.
func (r *restore) insistOnList(ctx context.Context) {
	if len(r.state.Members) == 0 && slices.ContainsFunc(r.state.Hosts, (*Host).running) && r.signIn(ctx) == nil {
		r.ask(ctx)
	}
}

// foundingPeers maps the peer URLs in the hosts' initial-cluster settings to names.
func (r *restore) foundingPeers() map[string]string {
	peers := map[string]string{}
	for _, h := range filter(r.state.Hosts, (*Host).Installed) {
		for _, entry := range splitList(h.stored()[envInitialCluster]) {
			name, url, _ := strings.Cut(entry, "=")
			peers[url] = name
		}
	}
	return peers
}

// addHostsAt reads the inventory's other hosts that have one of the peer URLs.
func (r *restore) addHostsAt(ctx context.Context, urls []string) {
	var found []*Host
	for _, listed := range r.spec.Inventory.Hosts {
		h := &Host{Name: listed.Name, hostFacts: &hostFacts{listed: listed}}
		if r.state.host(h.Name) == nil && slices.ContainsFunc(r.knownPeerURLs(h), func(u string) bool { return slices.Contains(urls, u) }) {
			found = append(found, h)
		}
	}
	_ = eachHost(found, func(h *Host) error {
		h.Err = r.inspectHost(ctx, h)
		return nil
	})
	r.state.Hosts = append(r.state.Hosts, found...)
	if len(found) > 0 && slices.ContainsFunc(r.state.Hosts, (*Host).running) {
		_ = r.signIn(ctx) // each member reports the failure as its own
		r.ask(ctx)
		r.insistOnList(ctx)
	}
}

func (r *restore) namedGone(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return name != "" && slices.Contains(r.opts.Gone, name) })
}

// aliases returns every name by which a caller may know a member.
func (m *Member) aliases() []string {
	if m == nil {
		return nil
	}
	return append([]string{m.Host, m.Name, m.ID.String()}, m.PeerURLs...)
}

// sortHosts decides which hosts form the new cluster and which are only stopped,
// and refuses if an old member might run on.
func (r *restore) sortHosts(a *agenda) {
	const (
		stayAway  = "it is named as gone, and must never run again with its old data"
		wipeFirst = "wipe it before it comes back; it can then be added as a new member"
	)
	s, known := r.state, []string(nil)
	for _, h := range s.Hosts {
		names := slices.Concat([]string{h.Name, h.settings()[envName]}, h.Member.aliases(), r.knownPeerURLs(h))
		gone := r.namedGone(names...)
		switch known = append(known, names...); {
		case h.Err != nil && gone:
			a.warn(h.Name, stayAway, wipeFirst)
		case h.Err != nil:
			a.block(h.Name, h.Err.Error(), "bring it back so that its etcd can be stopped, or name it as gone")
		case (gone || !h.listed.Has(inventory.Etcd)) && h.vacant():
		case !r.spec.mayChange(h.Name):
			a.block(h.Name, "it is outside the limit, and a restore changes every member", "widen the limit")
		case h.frozen != "":
			a.block(h.Name, "etcd cannot be changed here: "+h.frozen, "use the tool that installed it")
		case h.twin != "":
			refuseTwin(a, h)
		case gone || !h.listed.Has(inventory.Etcd):
			r.leaving = append(r.leaving, h)
		case h.OtherCluster != 0:
			a.block(h.Name, r.twoClusters(h), "check the inventory; if its data is to be given up too, stop etcd on it first")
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
		if known = append(known, m.aliases()...); gone && m.Version != "" && !m.Learner {
			runOn = append(runOn, m.label())
		}
		switch {
		case m.Host != "" || !m.started():
		case gone:
			a.warn(m.label(), stayAway, wipeFirst)
		default:
			a.block("", fmt.Sprintf("the old member %s is on no known host, so it cannot be stopped", m.describe()), "list its host with its address, or name it as gone")
		}
	}
	// A cut restore has been through this already, perhaps with a better list.
	if len(s.Members) == 0 && !slices.ContainsFunc(s.Hosts, func(h *Host) bool { return h.Unfinished == jobRestore }) {
		peers := r.foundingPeers()
		for _, u := range filter(slices.Sorted(maps.Keys(peers)), func(u string) bool { return !slices.Contains(known, u) }) {
			if known = append(known, u, peers[u]); !r.namedGone(u, peers[u]) {
				a.block("", fmt.Sprintf("no member gives the member list, and the hosts' settings name %s at %s, which is on no host of the inventory", peers[u], u), "list its host, or name it as gone")
			}
		}
	}
	if len(runOn) >= quorum(len(s.voters())) {
		a.block("", strings.Join(runOn, ", ")+" are named as gone, but still answer, and would go on taking writes as a cluster of their own", "stop them first")
	}
	for _, name := range filter(r.opts.Gone, func(name string) bool { return !slices.Contains(known, name) }) {
		a.warn("", fmt.Sprintf("%q is named as gone, but no host or member is known by that name", name), "")
	}
	if len(r.members) == 0 && !a.blocked() {
		a.block("", "every etcd host is named as gone", "list the hosts of the new cluster as etcd hosts")
	}
}

// chooseVersion settles which release the new cluster runs, and reports whether
// there is one that can take the snapshot.
func (r *restore) chooseVersion(a *agenda) bool {
	if len(r.members) == 0 {
		return false
	}
	var installed, archs []string
	for _, h := range r.hosts() {
		if h.Unfinished == jobRestore {
			installed = append(installed, h.record.From)
		} else {
			installed = append(installed, cmp.Or(h.RunningVersion, h.DiskVersion))
		}
		archs = append(archs, h.Arch)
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
	fitting := cmp.Or(latestOf(r.spec.Artifacts.versions(archs...), from), via)
	r.version = cmp.Or(r.spec.Version, latestOf(installed, from), latestOf(installed, ""), fitting)
	v, err := parseVersion(r.version)
	if err != nil {
		a.block("", "no host has etcd, and the snapshot does not tell which release to install", "give the version")
		return false
	}
	if taken, err := parseVersion(from + ".0"); err == nil && minorName(v) != from && minorName(v) != minorName(nextMinor(taken)) {
		a.block("", fmt.Sprintf("the snapshot is from etcd %s, whose data etcd %s cannot take", from, v),
			fmt.Sprintf("give a version of %s, such as %s, and change it afterwards", from, cmp.Or(fitting, "its latest")))
		return false
	}
	var running []string
	if slices.Contains(installed, r.version) {
		running = []string{r.version} // A release that is in use already is not judged again.
	}
	r.checkVersions(a, running, r.version, false)
	return true
}

// latestOf returns the highest version of a minor, or of any if that is empty.
func latestOf(versions []string, minor string) string {
	list := filter(parseVersions(versions), func(v *semver.Version) bool { return minor == "" || minorName(v) == minor })
	if len(list) == 0 {
		return ""
	}
	return slices.MaxFunc(list, (*semver.Version).Compare).String()
}

// describeMembers works out each new member's settings. A host keeps its own if
// it has them; the others inherit from such a host, and keep their old names.
func (r *restore) describeMembers(a *agenda) {
	var taken []string
	var donor *restoredMember
	names := map[*Host]string{}
	for _, m := range r.members {
		h := m.host
		m.version, m.kept = r.version, h.configured()
		r.remarkOnSettings(a, h, r.version)
		if m.kept {
			env, _ := r.configure(h, h.file.values(), r.version)
			delete(env, envForceNewCluster) // a remnant of an attempt by hand
			if usesDiscovery(overlay(env, h.pinned)) {
				delete(env, envInitialCluster)
			}
			m.env, donor = overlay(env, h.pinned), cmp.Or(donor, m)
			if slices.Contains(taken, m.name()) {
				a.block(h.Name, fmt.Sprintf("its member name %q is another member's", m.name()), "change it in "+h.EnvFile)
			}
			taken = append(taken, m.name())
		}
	}
	var nameless []*Host
	for _, m := range filter(r.members, func(m *restoredMember) bool { return !m.kept }) {
		if old := m.host.Member; old != nil && old.Name != "" && m.host.listed.MemberName == "" && !slices.Contains(taken, old.Name) {
			names[m.host], taken = old.Name, append(taken, old.Name)
		} else {
			nameless = append(nameless, m.host)
		}
	}
	given := r.nameMembers(a, nameless, taken)
	for _, m := range filter(r.members, func(m *restoredMember) bool { return !m.kept }) {
		want := memberRequest{name: cmp.Or(names[m.host], given[m.host]), version: r.version}
		if donor != nil {
			want.donor, want.donorEnv = donor.host, donor.env
		}
		if old := m.host.Member; old != nil {
			want.peerURLs, want.clientURLs = old.PeerURLs, old.ClientURLs
		}
		m.newcomer = r.newMember(a, m.host, want)
	}
	for _, m := range r.members {
		m.host.planWALDir(walDirOf(m.env))
	}
	warnOfEvenCount(a, len(r.members))
}

// configured reports whether a host has a service, and settings with which a
// member can run there. Those on a disk that came from another machine cannot.
func (h *Host) configured() bool {
	env := h.stored()
	if !h.Installed() || !h.fileInfo.Exists || slices.Contains([]string{env[envName], env[envDataDir], env[envPeerURLs], env[envClientURLs]}, "") {
		return false
	}
	return !slices.ContainsFunc(splitList(env[envListenPeer]), func(u string) bool {
		ip, err := netip.ParseAddr(hostOf(u))
		return err == nil && !ip.IsUnspecified() && !ip.IsLoopback() && len(h.addresses) > 0 && !slices.Contains(h.addresses, ip)
	})
}

// refuseClashes blocks on what would keep a member from starting on its restored data.
func (r *restore) refuseClashes(a *agenda) {
	var fresh []newcomer
	holder := map[string]string{}
	for _, m := range r.members {
		h := m.host
		for _, u := range m.peerURLs() {
			if holder[u] != "" {
				a.block(h.Name, fmt.Sprintf("its peer URL %s is also that of %s", u, holder[u]), "give each member an address or a port of its own")
			}
			holder[u] = h.Name
		}
		if !m.kept {
			fresh = append(fresh, m.newcomer)
			continue
		}
		r.refuseUnstartable(a, h, m.env)
		refuseForeignWALDir(a, h)
		if h.DiskVersion != r.version {
			refuseCommandLine(a, h, r.version)
		}
		after := Host{EnvFile: h.EnvFile, hostFacts: new(*h.hostFacts)}
		after.file = h.file.with(overlay(m.env, map[string]string{envWALDir: h.walDir})) // a new WAL may go anywhere
		if why := after.unsafeToRestart(); why != "" {
			a.block(h.Name, why, "correct its settings")
		}
		if _, changes, _ := translateSettings(h.pinned, r.version); len(changes) > 0 && minorOf(h.DiskVersion) != minorOf(r.version) {
			a.block(h.Name, fmt.Sprintf("its unit gives %s, which etcd %s does not take", changes[0].Old, r.version), "move it into "+h.EnvFile)
		}
		if taken := h.portsInUse(m.env); len(taken) > 0 && h.Service == Stopped {
			a.block(h.Name, "a port that etcd needs is in use: another program listens on "+strings.Join(taken, ", "), "stop it")
		}
	}
	r.refuseUnfit(a, fresh)
}

// restoreTools lists the programs of a release that can restore, the best first.
func restoreTools(version string) []string {
	switch minorOf(version) {
	case "3.4":
		return []string{"etcdctl"}
	case "3.5":
		return []string{"etcdutl", "etcdctl"}
	}
	return []string{"etcdutl"}
}

// findTools notes the hosts that have all they need, so that a restore in place
// does not depend on an archive being at hand.
func (r *restore) findTools(ctx context.Context) {
	_ = job.Each(len(r.members), 0, func(i int) error {
		m := r.members[i]
		if h := m.host; m.kept && h.DiskVersion == r.version {
			for _, name := range restoreTools(r.version) {
				var out limitedText
				err := r.tr.Run(ctx, h.Name, transport.Cmd{Args: []string{asCommand(h.tool(name)), "version"}, Stdout: &out})
				if err == nil && strings.HasPrefix(string(out), name+" version: "+r.version+"\n") {
					m.tool = h.tool(name)
					break
				}
			}
		}
		return nil
	})
}
