package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/transport"
)

// RestoreOptions say what [PlanRestore] restores.
type RestoreOptions struct {
	// File is the snapshot on the controller.
	File string
	// Gone names old members that have no part in the new cluster, by host name,
	// member name, ID or peer URL. For one that cannot be reached, it is the
	// caller's word that it will never run again with its old data.
	Gone []string
	// Again allows a restore that may be a mistaken rerun, and would discard writes:
	// over the cluster of an interrupted restore, once that has started, or over
	// one that serves and was restored from the same file. The latter needs it for
	// an hour, or for good if the hosts or the version differ.
	Again bool
	// RevisionBump is how far the new cluster starts above the highest revision
	// known of the old one, so that its clients see that all they hold is stale.
	// It must exceed the number of writes that nobody knows of. If zero, it is a
	// thousand million.
	RevisionBump int64
}

// PlanRestore plans to make the inventory's etcd hosts a new cluster that holds a
// snapshot's data. It needs no quorum, and installs etcd on hosts that lack it.
//
// The file is verified, and restored beside the data of every host, before
// anything stops. Then every old member stops, its data is moved aside, and the
// new cluster starts under a new token, which no old member can join. If the run
// is cut short, the same plan finishes it.
//
// Without a [Spec.Version], the hosts keep theirs; if none has etcd, they get a
// release of the snapshot's minor version.
func PlanRestore(ctx context.Context, tr transport.Transport, spec Spec, opts RestoreOptions) (*keelson.Plan, error) {
	switch {
	case opts.File == "":
		return nil, errors.New("no snapshot file was named")
	case opts.RevisionBump < 0 || opts.RevisionBump > 1<<50:
		return nil, fmt.Errorf("the revision bump %d is not between 0 and 2^50", opts.RevisionBump)
	}
	c, err := open(ctx, tr, spec)
	if err != nil {
		return nil, err
	}
	defer c.api.close()
	r, a := &restore{cluster: c, opts: opts}, newAgenda("etcd restore")
	if r.snapshot, err = VerifySnapshot(ctx, opts.File); err != nil {
		a.block("", err.Error(), "")
		return c.plan(ctx, a)
	}
	r.findOldMembers(ctx)
	r.sortHosts(a)
	r.refuseLegacy(a, r.hosts())
	if !r.chooseVersion(a) {
		return c.plan(ctx, a)
	}
	r.describeMembers(a)
	switch begun, finished := r.progress(); {
	case begun && !finished && (!opts.Again || c.state.leader() != nil):
		r.decideFinish(a)
	case finished && !opts.Again && r.justRestored():
		r.decideRepeat(a)
		return c.plan(ctx, a)
	case !finished && !opts.Again && r.startedBefore():
		r.refuseToStartOver(a)
		return c.plan(ctx, a)
	default:
		r.findTools(ctx)
		r.decideAfresh(a)
	}
	if err := c.needCerts(ctx, a, r.hosts(), urlsOf(r.newcomers())); err != nil {
		return nil, err
	}
	return c.plan(ctx, a)
}

// The stages of a restore, in the record on each host.
//
// No host swaps its data until all have stopped, and none starts until all have
// swapped. Until one starts, the new cluster has taken no write and the next run
// may begin afresh. From then on it must only go forward.
const (
	stageStopping = "stopping"
	stageSwapped  = "swapped"
)

// A restore is one run of the job.
type restore struct {
	*cluster
	opts     RestoreOptions
	snapshot *SnapshotInfo
	// version, token and revision are those of the new cluster.
	version, token string
	revision       int64
	members        []*restoredMember
	// leaving are the hosts of old members that are stopped for good.
	leaving []*Host
}

// A restoredMember is a member of the new cluster.
type restoredMember struct {
	newcomer
	// kept says that the host's own unit and environment file stay in use.
	kept bool
	// tool is the host's own program for restoring. If it is empty, the host is
	// sent a release.
	tool string
}

func (r *restore) hosts() []*Host {
	var hosts []*Host
	for _, m := range r.members {
		hosts = append(hosts, m.host)
	}
	return hosts
}

func (r *restore) newcomers() []newcomer {
	var list []newcomer
	for _, m := range r.members {
		list = append(list, m.newcomer)
	}
	return list
}

// peers returns the entries of the new cluster's initial-cluster setting, sorted.
func (r *restore) peers() []string {
	var peers []string
	for _, m := range r.members {
		for _, u := range m.peerURLs() {
			peers = append(peers, m.name()+"="+u)
		}
	}
	slices.Sort(peers)
	return peers
}

// progress reports whether every host has the data of one earlier run of this
// very restore, and whether that run came to its end.
func (r *restore) progress() (begun, finished bool) {
	finished = true
	for _, m := range r.members {
		if !r.resumes(m) {
			return false, false
		}
		finished = finished && m.host.Unfinished == ""
	}
	return true, finished
}

func (r *restore) justRestored() bool {
	h := r.members[0].host
	return r.state.leader() != nil && len(r.state.Alarms) == 0 && h.clock.Sub(h.record.Done) < repeatWindow
}

// decideRepeat points out that the job was just done. It refuses if doing it
// again would lose something, and otherwise has nothing to do.
func (r *restore) decideRepeat(a *agenda) {
	const remedy = "to restore it once more, ask for it again by name"
	h := r.members[0].host
	text := fmt.Sprintf("this snapshot was restored %v ago, and the cluster serves", h.clock.Sub(h.record.Done).Round(time.Second))
	if writes := r.state.leader().Revision - h.record.Revision; writes > 0 {
		a.block("", fmt.Sprintf("%s; what was written since, in %s, would be lost", text, countOf(writes, "revision")), remedy)
		return
	}
	a.warn("", text+"; nothing was written since", remedy)
	r.decideTidying(a, triage{members: r.hosts()})
}

// decideFinish plans the rest of a restore whose data is in place everywhere.
func (r *restore) decideFinish(a *agenda) {
	const reason = "a restore of this snapshot was cut short after its data was in place"
	r.token, r.revision = r.members[0].host.record.Token, r.members[0].host.record.Revision
	r.decideLeaving(a)
	var steps []keelson.Step
	for _, m := range r.members {
		r.decideRefitting(a, m)
		if !m.host.running() {
			steps = append(steps, keelson.Step{Host: m.host.Name, Action: "start etcd", Reason: reason})
		}
	}
	a.add(r.start, steps...)
	a.add(r.finish, keelson.Step{Action: finishRestore, Reason: reason, Details: []string{"what was written since then stays"}})
}

// decideAfresh plans a whole restore.
func (r *restore) decideAfresh(a *agenda) {
	r.token, r.revision = newToken()+r.peersDigest(), r.highestRevision()+cmp.Or(r.opts.RevisionBump, 1_000_000_000)
	r.remarkOnSnapshot(a)
	r.warnOfQuota(a)
	r.refuseClashes(a)
	names := strings.Join(hostNames(r.hosts()), ", ")
	a.checks = append(a.checks, r.prepare)
	a.checkSteps = append(a.checkSteps, keelson.Step{
		Action: "restore the snapshot into a scratch folder on " + names, Reason: "it must be seen to work there before anything stops",
		Details: []string{r.snapshot.String()},
	})
	a.add(r.checkAccess)
	a.add(r.begin)
	r.decideLeaving(a)
	var stops []keelson.Step
	if installed := filter(r.hosts(), (*Host).Installed); len(installed) > 0 {
		stops = append(stops, keelson.Step{
			Action: "stop etcd on " + strings.Join(hostNames(installed), ", "), Reason: "no old member may run beside a new one", Pause: true,
		})
	}
	a.add(r.stop, stops...)
	var swaps []keelson.Step
	for _, m := range r.members {
		if m.tool == "" {
			a.need(m.host, r.version)
		}
		a.needs(slices.Concat(r.memberFileNeeds(m.host), r.vacateNeeds(m.host), r.prepareNeeds(m.host))...)
		a.needsRoute(m.newcomer)
		swaps = append(swaps, r.swapStep(m))
	}
	a.add(r.swap, swaps...)
	a.add(r.start, keelson.Step{
		Action: fmt.Sprintf("start etcd %s on %s", r.version, names), Reason: "they form a new cluster, which no old member can join",
		Details: []string{fmt.Sprintf("it starts at revision %d with no history, so that clients notice the change", r.revision)},
	})
	a.add(r.finish)
}

func (r *restore) swapStep(m *restoredMember) keelson.Step {
	h := m.host
	step := keelson.Step{Host: h.Name, Action: "put the restored data in place, as member " + m.name(), Reason: "asked for", Details: h.asideDetails()}
	switch {
	case !m.kept:
		step.Details = slices.Concat(step.Details, []string{"install etcd " + r.version}, m.details())
	case h.DiskVersion != r.version:
		step.Details = append(step.Details, fmt.Sprintf("etcd %s takes the place of %s", r.version, cmp.Or(h.DiskVersion, "a program that does not run")))
		fallthrough
	default:
		step.Details = append(step.Details, describeChanges(h.stored(), m.env, nil)...)
	}
	return step
}

func (r *restore) decideLeaving(a *agenda) {
	var steps []keelson.Step
	for _, h := range r.leaving {
		a.needs(r.vacateNeeds(h)...)
		steps = append(steps, keelson.Step{
			Host: h.Name, Action: "stop etcd for good and move its data aside", Reason: "it has no part in the new cluster",
			Details: h.asideDetails(), Pause: true,
		})
	}
	a.add(r.dismiss, steps...)
}

// highestRevision returns the last revision that clients may have seen, as far as
// anything tells. A record does when an earlier restore started far ahead.
func (r *restore) highestRevision() int64 {
	highest := r.snapshot.Revision
	for _, m := range r.state.Members {
		highest = max(highest, m.Revision)
	}
	for _, h := range r.state.Hosts {
		highest = max(highest, h.record.Revision)
	}
	return highest
}

// remarkOnSnapshot says what the restore will lose, and refuses a snapshot whose
// cluster would turn the controller away.
func (r *restore) remarkOnSnapshot(a *agenda) {
	s, snap := r.state, r.snapshot
	var now int64
	for _, m := range s.Members {
		now = max(now, m.Revision)
	}
	const kept = "the old data is moved aside, not deleted"
	switch {
	case s.leader() != nil && now != snap.Revision:
		a.warn("", fmt.Sprintf("the cluster serves, at revision %d; all that it took after the snapshot's revision %d will be lost", now, snap.Revision), "take a snapshot first; "+kept)
	case s.leader() != nil:
		a.warn("", "the cluster serves, at the snapshot's revision; whatever it takes from now on will be lost", "")
	case now > snap.Revision:
		a.warn("", fmt.Sprintf("a member holds revision %d; all after the snapshot's revision %d will be lost", now, snap.Revision), "a snapshot taken now would have it; "+kept)
	case slices.ContainsFunc(s.Hosts, func(h *Host) bool { return h.HasData }):
		a.warn("", fmt.Sprintf("whatever the cluster took after the snapshot's revision %d will be lost", snap.Revision), kept)
	}
	unknown := filter(snap.PeerURLs, func(u string) bool {
		return !r.namedGone(u, hostOf(u)) && first(s.Members, func(m *Member) bool { return m.hasPeerURL([]string{u}) }) == nil &&
			first(s.Hosts, func(h *Host) bool { return slices.Contains(r.knownPeerURLs(h), u) }) == nil
	})
	switch list := strings.Join(unknown, ", "); {
	case len(unknown) == 0:
	case len(s.Members) == 0:
		a.warn("", "the snapshot's cluster had members that are on none of these hosts, and are not stopped: "+list, "make sure that no client still uses them")
	case len(unknown) == len(snap.PeerURLs):
		a.warn("", "the snapshot may be another cluster's: none of its members is in this one ("+list+")", "check the file")
	}
	if len(snap.Alarms) > 0 {
		a.warn("", "the snapshot was taken under the alarm "+strings.Join(snap.Alarms, " and ")+", which is not carried over", "")
	}
	if user := cmp.Or(r.spec.User, "root"); snap.Auth && !slices.Contains(snap.admins, user) {
		a.block("", fmt.Sprintf("the snapshot has etcd's authentication on, and does not give the user %q the role root", user), "name one that has it: "+strings.Join(snap.admins, ", "))
	}
}

// warnOfQuota points out members that would start full. A snapshot holds no
// settings, so a raised quota is lost with the last host that had it.
func (r *restore) warnOfQuota(a *agenda) {
	for _, m := range r.members {
		if quota := quotaOf(m.env); quota > 0 && r.snapshot.Size >= quota {
			a.warn(m.host.Name, fmt.Sprintf("the snapshot's %s fill its quota of %s, so the first write will raise the alarm NOSPACE", byteSize(r.snapshot.Size), byteSize(quota)),
				"set a higher quota-backend-bytes with this restore")
		}
	}
}

func countOf(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
