package etcd

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/etcd/internal/snapfile"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
)

// No host swaps its data until all have stopped, and none starts until all have
// swapped. Until one starts, the new cluster has taken no write and the next run
// may begin afresh. From then on it must only go forward.

const jobRestoreName = "etcd restore"

// A restoration is the new cluster that a restore makes.
type restoration struct {
	opts     RestoreOptions
	snapshot *snapfile.Info
	// version, clusterToken and revision are those of the new cluster.
	version, clusterToken string
	revision              int64
	members               []*restoredMember
	// leaving are the hosts of old members that are stopped for good.
	leaving []*Host
}

// A restoredMember is a member of the new cluster.
type restoredMember struct {
	newcomer
	// kept says that the host's own unit and environment file stay in use.
	kept bool
	// tool is the host's own binary for restoring. If it is empty, the host is
	// sent a release.
	tool string
}

// A restorePlanner works a restoration out from a view.
type restorePlanner struct {
	*view
	restoration
}

// planRestore plans [PlanRestore].
func (v *view) planRestore(b *planBuilder, opts RestoreOptions, snapshot *snapfile.Info) {
	r := &restorePlanner{v, restoration{opts: opts, snapshot: snapshot}}
	if r.refuseNeighboursSnapshot(b) {
		return
	}
	r.sortHosts(b)
	r.refuseLegacy(b, r.hosts())
	if !r.chooseVersion(b) {
		return
	}
	r.describeMembers(b)
	begun, finished := r.progress()
	switch {
	case begun && !finished && (!opts.Again || v.state.leader() != nil):
		r.planFinish(b)
	case finished && !opts.Again && r.justRestored():
		b.clientURLs = urlsStay
		r.planRepeat(b)
		return
	case !finished && !opts.Again && r.startedBefore():
		r.refuseToStartOver(b)
		return
	default:
		r.planWholeRestore(b)
	}
	b.clientURLs = urlsChange
	v.needCerts(b, r.hosts(), r.newcomers())
}

func (r *restoration) hosts() []*Host {
	var hosts []*Host
	for _, m := range r.members {
		hosts = append(hosts, m.host)
	}
	return hosts
}

func (r *restoration) newcomers() []newcomer {
	var list []newcomer
	for _, m := range r.members {
		list = append(list, m.newcomer)
	}
	return list
}

// peers returns the entries of the new cluster's initial-cluster setting, sorted.
func (r *restoration) peers() []string {
	var peers []string
	for _, m := range r.members {
		for _, u := range m.peerURLs() {
			peers = append(peers, m.name()+"="+u)
		}
	}
	slices.Sort(peers)
	return peers
}

// peersDigest ends the new cluster's token. It tells a later run which members
// the data was made for, where discovery or the unit keeps that out of the settings.
func (r *restoration) peersDigest() string {
	sum := sha256.Sum256([]byte(strings.Join(r.peers(), ",")))
	return fmt.Sprintf("-%x", sum[:4])
}

// peerSettings returns what tells a member of the new cluster.
func (r *restoration) peerSettings(m *restoredMember) map[string]string {
	// With "existing", a member that loses its data never founds an empty cluster.
	env := map[string]string{config.EnvClusterToken: r.clusterToken, config.EnvClusterState: "existing"}
	if !usesDiscovery(m.env) {
		env[config.EnvInitialCluster] = strings.Join(r.peers(), ",")
	}
	return env
}

// keptFile returns the file of a member that keeps its own, as the new cluster needs it.
func (r *restoration) keptFile(m *restoredMember, image string) config.SettingsFile {
	return m.host.observed.File.With(m.host.unpinned(config.Overlay(m.env, r.peerSettings(m)))).WithImage(image)
}

// progress reports whether every host has the data of one earlier run of this
// very restore, and whether that run came to its end.
func (r *restorePlanner) progress() (begun, finished bool) {
	finished = true
	for _, m := range r.members {
		if !r.resumes(m) {
			return false, false
		}
		finished = finished && m.host.Unfinished == ""
	}
	return true, finished
}

// resumes reports whether a member's data is what this very restore would make.
func (r *restorePlanner) resumes(m *restoredMember) bool {
	h, rec := m.host, m.host.record
	sameData := h.holdsRestoredData() && rec.Snapshot == r.snapshot.SHA256 && rec.Token == r.members[0].host.record.Token
	samePeers := strings.HasSuffix(rec.Token, r.peersDigest()) || slices.Equal(config.List(h.observed.Stored()[config.EnvInitialCluster]), r.peers())
	canChangePatch := h.Unfinished != "" && h.RunningVersion == "" && versions.Minor(rec.From) == versions.Minor(r.version)
	sameVersion := h.DiskVersion == r.version || canChangePatch
	removed := r.state.leader() != nil && h.Member == nil
	return sameData && samePeers && sameVersion && !removed && m.kept && h.nextWAL.dir == h.observed.WALDir
}

func (r *restorePlanner) justRestored() bool {
	h := r.members[0].host
	return r.state.leader() != nil && len(r.state.Alarms) == 0 && h.clock.Sub(h.record.Done) < repeatWindow
}

// startedBefore reports whether an earlier restore's cluster may have taken
// writes, and this run may be meant as no more than its rerun.
func (r *restorePlanner) startedBefore() bool {
	return slices.ContainsFunc(r.state.Hosts, func(h *Host) bool {
		switch {
		case !h.holdsRestoredData():
			return false
		case h.Unfinished != "":
			// A restore disables each unit before the swap, and enables it just before the start.
			return h.running() || h.observed.Enabled()
		}
		return h.record.Snapshot == r.snapshot.SHA256 && r.state.leader() != nil
	})
}

func (r *restorePlanner) refuseToStartOver(b *planBuilder) {
	const again = "; to discard its writes, set Again"
	if r.state.leader() != nil {
		b.Block(code.RestoredClusterStarted, "", "the cluster of an earlier restore serves, and this restore would discard what it has taken",
			"replace or remove any member that it has lost, or run the earlier restore as it was"+again)
		return
	}
	b.Block(code.RestoredClusterStarted, "", "the cluster of an interrupted restore was started, and this restore would discard whatever it has taken",
		"bring its hosts back and run that restore as it was, or take a snapshot from a member that answers"+again)
}

// planRepeat points out that the job was just done. It refuses if doing it
// again would lose something, and otherwise has nothing to do.
func (r *restorePlanner) planRepeat(b *planBuilder) {
	const remedy = "to restore it once more, set Again"
	h := r.members[0].host
	text := fmt.Sprintf("this snapshot was restored %v ago, and the cluster serves", h.clock.Sub(h.record.Done).Round(time.Second))
	if writes := r.state.leader().Revision - h.record.Revision; writes > 0 {
		b.Block(code.RestoredRecently, "", fmt.Sprintf("%s; what was written since, in %s, would be lost", text, countOf(writes, "revision")), remedy)
		return
	}
	b.Warn(code.RestoredRecently, "", text+"; nothing was written since", remedy)
	r.planLeftovers(b, r.hosts())
}

// planFinish plans the rest of a restore whose data is in place everywhere.
func (r *restorePlanner) planFinish(b *planBuilder) {
	const reason = "a restore of this snapshot was interrupted after its data was in place"
	r.clusterToken, r.revision = r.members[0].host.record.Token, r.members[0].host.record.Revision
	r.planLeaving(b)
	var steps []keelson.Step
	for _, m := range r.members {
		refuseStuckPod(b, m.host)
		r.planFileCorrection(b, m)
		if !m.host.running() {
			steps = append(steps, keelson.Step{ID: "start", Host: m.host.Name, Action: "start etcd", Reason: reason})
		}
	}
	b.add(r.work((*restoreExecutor).start), steps...)
	b.add(r.work((*restoreExecutor).finish), keelson.Step{ID: "finish", Action: finishRestore, Reason: reason, Details: append([]string{"what was written since then stays"}, r.finishDetails()...)})
}

// planFileCorrection plans to give the binary and the settings of this run to a member
// that does not answer. Those of the last run may be why. Its data stays.
func (r *restorePlanner) planFileCorrection(b *planBuilder, m *restoredMember) {
	h := m.host
	file := r.keptFile(m, r.imageFor(h, r.version))
	otherBinary := h.DiskVersion != r.version || file.Container().Image != h.image()
	if h.RunningVersion != "" || file == h.observed.File && !otherBinary {
		return
	}
	step := keelson.Step{ID: "correct-files", Host: h.Name, Action: "correct etcd's files", Reason: "it is down, and they differ from this run's", Details: config.Describe(h.observed.File.Values(), file.Values(), nil)}
	b.needs(h.envNeeds()...)
	files := []transport.File{h.observed.EnvUpdate(file)}
	if otherBinary {
		r.stage(b, h, r.version)
		files = append(h.putInPlace(r.version), files...)
		step.Details = append(step.Details, "install etcd "+r.version)
	}
	b.add(func(ctx context.Context, x *executor) error {
		return interruptedRestore(x.run.Change(h.Name, step.Action, func() error {
			if err := x.stopService(ctx, x.own(h)); err != nil {
				return err
			}
			return x.tr.Write(ctx, h.Name, files...)
		}))
	}, step)
}

// planWholeRestore plans a whole restore.
func (r *restorePlanner) planWholeRestore(b *planBuilder) {
	r.clusterToken = r.token + r.peersDigest()
	r.revision = r.highestRevision() + cmp.Or(r.opts.RevisionBump, 1_000_000_000)
	r.judgeSnapshot(b)
	r.warnOfQuota(b)
	r.refuseClashes(b)
	names := strings.Join(hostNames(r.hosts()), ", ")
	b.addCheck(r.work((*restoreExecutor).prepare), keelson.Step{
		ID:     "restore-scratch",
		Action: "restore the snapshot into a scratch directory on " + names, Reason: "it must be seen to work there before anything stops",
		Details: []string{publicInfo(r.snapshot).String()},
	})
	b.add(r.work((*restoreExecutor).begin))
	r.planStoppingControlPlane(b)
	r.planLeaving(b)

	if installed := filter(r.hosts(), (*Host).Installed); len(installed) > 0 {
		b.add(r.work((*restoreExecutor).stop), keelson.Step{
			ID:     "stop",
			Action: "stop etcd on " + strings.Join(hostNames(installed), ", "), Reason: "no old member may run beside a new one", Pause: true,
		})
	}

	var swaps []keelson.Step
	for _, m := range r.members {
		if m.kept && m.host.DiskVersion == r.version {
			m.tool = m.host.restoreTool
		}
		if m.tool == "" {
			r.stage(b, m.host, r.version, restoreTools(r.version)...)
		}
		b.needs(slices.Concat(r.memberFileNeeds(m.host), r.decommissionNeeds(m.host), r.prepareNeeds(m.host))...)
		b.needsRoute(m.newcomer)
		swaps = append(swaps, r.swapStep(m))
	}
	b.add(r.work((*restoreExecutor).swap), swaps...)
	b.add(r.work((*restoreExecutor).start), keelson.Step{
		ID:     "start",
		Action: fmt.Sprintf("start etcd %s on %s", r.version, names), Reason: "they form a new cluster, which no old member can join",
		Details: append([]string{fmt.Sprintf("it starts at revision %d with no history, so that clients notice the change", r.revision)}, r.finishDetails()...),
	})
	b.then(r.work((*restoreExecutor).finish))
}

func (r *restorePlanner) swapStep(m *restoredMember) keelson.Step {
	h := m.host
	step := keelson.Step{ID: "swap-data", Host: h.Name, Action: "put the restored data in place, as member " + m.name(), Reason: "asked for", Details: h.asideDetails()}
	switch {
	case !m.kept:
		step.Details = slices.Concat(step.Details, []string{"install etcd " + r.version}, m.details())
	case h.DiskVersion != r.version:
		step.Details = append(step.Details, fmt.Sprintf("etcd %s takes the place of %s", r.version, cmp.Or(h.DiskVersion, "a binary that does not run")))
		fallthrough
	default:
		step.Details = append(step.Details, config.Describe(h.observed.Stored(), m.env, nil)...)
	}
	return step
}

func (r *restorePlanner) planLeaving(b *planBuilder) {
	var steps []keelson.Step
	for _, h := range r.leaving {
		b.needs(r.decommissionNeeds(h)...)
		steps = append(steps, keelson.Step{
			ID: "decommission", Host: h.Name, Action: "stop etcd for good and move its data aside", Reason: "it has no part in the new cluster",
			Details: h.asideDetails(), Pause: true,
		})
	}
	if len(steps) > 0 {
		b.add(r.work((*restoreExecutor).dismiss), steps...)
	}
}

// highestRevision returns the last revision that clients may have seen, as far as
// anything tells. A record does when an earlier restore started far ahead.
func (r *restorePlanner) highestRevision() int64 {
	highest := r.snapshot.Revision
	for _, m := range r.state.Members {
		highest = max(highest, m.Revision)
	}
	for _, h := range r.state.Hosts {
		highest = max(highest, h.record.Revision)
	}
	return highest
}

// judgeSnapshot says what the restore will lose, and refuses a snapshot whose
// cluster would turn the control node away.
func (r *restorePlanner) judgeSnapshot(b *planBuilder) {
	s, snap := r.state, r.snapshot
	var now int64
	for _, m := range s.Members {
		now = max(now, m.Revision)
	}
	const kept = "the old data is moved aside, not deleted"
	switch {
	case s.leader() != nil && now != snap.Revision:
		b.Warn(code.WritesLost, "", fmt.Sprintf("the cluster serves, at revision %d; all that it took after the snapshot's revision %d will be lost", now, snap.Revision), "take a snapshot first; "+kept)
	case s.leader() != nil:
		b.Warn(code.WritesLost, "", "the cluster serves, at the snapshot's revision; whatever it takes from now on will be lost", "")
	case now > snap.Revision:
		b.Warn(code.WritesLost, "", fmt.Sprintf("a member holds revision %d; all after the snapshot's revision %d will be lost", now, snap.Revision), "a snapshot taken now would have it; "+kept)
	case slices.ContainsFunc(s.Hosts, func(h *Host) bool { return h.HasData }):
		b.Warn(code.WritesLost, "", fmt.Sprintf("whatever the cluster took after the snapshot's revision %d will be lost", snap.Revision), kept)
	}
	unknown := filter(snap.PeerURLs, func(u string) bool {
		isMember := slices.ContainsFunc(s.Members, func(m *Member) bool { return m.hasPeerURL([]string{u}) })
		isHost := slices.ContainsFunc(s.Hosts, func(h *Host) bool { return slices.Contains(r.knownPeerURLs(h), u) })
		return !isMember && !isHost && !r.namedGone(u, config.HostOf(u))
	})
	switch list := strings.Join(unknown, ", "); {
	case len(unknown) == 0:
	case len(s.Members) == 0:
		b.Warn(code.SnapshotOfOtherMembers, "", "the snapshot's cluster had members that are on none of these hosts, and are not stopped: "+list, "make sure that no client still uses them")
	case len(unknown) == len(snap.PeerURLs):
		b.Warn(code.SnapshotOfOtherMembers, "", "the snapshot may be another cluster's: none of its members is in this one ("+list+")", "check the file")
	}
	if snap.Copied {
		b.Warn(code.SnapshotCopied, "", "the data is a copy of a member's database, which has no hash, and lacks what that member had only in its WAL or had not yet received",
			"it holds revision "+strconv.FormatInt(snap.Revision, 10)+"; if a snapshot has a higher one, restore that")
	}
	if len(snap.Alarms) > 0 {
		b.Warn(code.SnapshotUnderAlarm, "", "the snapshot was taken under the alarm "+strings.Join(snap.Alarms, " and ")+", which is not carried over", "")
	}
	if user := cmp.Or(r.spec.User, "root"); snap.Auth && !slices.Contains(snap.Admins, user) {
		b.Block(code.UserDenied, "", fmt.Sprintf("the snapshot has etcd's authentication on, and does not give the user %q the role root", user), "set User to one that has it: "+strings.Join(snap.Admins, ", "))
	}
}

// warnOfQuota points out members that would start full. A snapshot holds no
// settings, so a raised quota is lost with the last host that had it.
func (r *restorePlanner) warnOfQuota(b *planBuilder) {
	for _, m := range r.members {
		if quota := quotaOf(m.env); quota > 0 && r.snapshot.Size >= quota {
			b.Warn(code.QuotaNearlyFull, m.host.Name, fmt.Sprintf("the snapshot's %s fill its quota of %s, so the first write will raise the alarm NOSPACE", byteSize(r.snapshot.Size), byteSize(quota)),
				"set a higher quota-backend-bytes with this restore")
		}
	}
}

// outlivesRestore reports whether a job about one member may go on, though a
// restore was interrupted on h: the restored cluster serves, so it is past undoing.
func (v *view) outlivesRestore(h *Host) bool {
	leader := v.state.leader()
	return v.subject != "" && h.record.Stage == journal.StageSwapped && leader != nil && leader.Revision >= h.record.Revision
}

// planClosingRestore plans to finish an interrupted restore on the members that
// serve, once the job has dealt with the one that it lost.
func (v *view) planClosingRestore(b *planBuilder) {
	hosts := filter(v.state.Hosts, func(h *Host) bool {
		return h.Unfinished == journal.Restore && h.Name != v.subject && h.Member != nil && h.Member.Err == nil
	})
	if len(hosts) == 0 {
		return
	}
	b.add(func(ctx context.Context, x *executor) error {
		err := eachHost(x.ownAll(hosts), func(h *Host) error { return x.closeRestore(ctx, h, h.record) })
		if err == nil {
			x.run.Note(code.Note(code.ClientsHoldNewerState, "", "the cluster was restored, and its clients may hold newer state", v.restartClientsRemedy(hosts)))
		}
		return err
	}, keelson.Step{ID: "finish-restore", Action: finishRestore, Reason: "it was interrupted after its cluster began to serve", Details: []string{"what was written since then stays"}})
}

const finishRestore = "finish the restore"
