package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// PlanCluster plans whatever makes the etcd hosts match the spec:
//
//   - Where none has etcd, it installs a new cluster.
//   - It finishes what a cut run left half done.
//   - It changes the version, after a snapshot, and the settings. Members restart
//     one at a time, the leader last. One that does not come back gets its old
//     program and settings again, and the run stops.
//   - It adds new hosts as learners, one at a time, and promotes them.
//   - It syncs the members' certificates.
//
// It never removes a member, and it refuses a cluster with one that is stopped,
// unreachable or wiped: see [PlanRemove] and [PlanReplace].
func PlanCluster(ctx context.Context, tr transport.Transport, spec Spec) (*keelson.Plan, error) {
	c, err := open(ctx, tr, spec)
	if err != nil {
		return nil, err
	}
	defer c.api.close()
	a := newAgenda("etcd apply")
	var newcomers []newcomer
	if c.unformed() {
		c.refuseUnchangeable(a)
		newcomers = c.decideInstall(a)
	} else {
		c.settle(ctx)
		if c.refuseUnchangeable(a); a.blocked() {
			return c.plan(ctx, a)
		}
		newcomers = c.decideChanges(a, c.askAuth(ctx, a))
	}
	if err := c.needCerts(ctx, a, c.state.Hosts, urlsOf(newcomers)); err != nil {
		return nil, err
	}
	return c.plan(ctx, a)
}

// askAuth finds out whether authentication is on, if a change of minor version
// makes that matter.
func (c *cluster) askAuth(ctx context.Context, a *agenda) bool {
	leader := c.state.leader()
	path, _ := CheckVersions(c.versionChange(c.runningVersions(), c.spec.Version, false))
	if leader == nil || !slices.ContainsFunc(path.Hops, func(h Hop) bool { return h.NeedsAuthOff }) {
		return false
	}
	on, err := c.api.authEnabled(ctx, leader.at)
	if err != nil {
		a.block(leader.Host, "cannot tell whether etcd's authentication is on: "+err.Error(), "")
	}
	return on
}

// A triage sorts the hosts of a cluster that exists by what they need.
type triage struct {
	members []*Host // are voters, or will be by the time of a roll
	down    []*Host // of those, the ones that a cut run left not serving
	learner []*Host // of those, the ones to be promoted
	joining []*Host // are not members, or have to start over
}

// decideChanges plans the changes to a cluster that exists. It reads nothing.
func (c *cluster) decideChanges(a *agenda, auth bool) []newcomer {
	c.assumeLoneMember()
	if len(c.state.Members) == 0 {
		for _, h := range c.state.Hosts {
			if h.Err != nil || h.Installed() {
				c.refuseAiling(a, h)
			}
		}
		if !a.blocked() {
			a.block("", "only learners answer, and they do not know the member list", "list the voting members in the inventory")
		}
		return nil
	}
	t := c.triage(a)
	if slices.Contains(c.state.Alarms, "CORRUPT") {
		a.block("", "etcd has raised the alarm CORRUPT: a member's data differs from the others'", "replace that member, then disarm the alarm")
	}

	c.decideMending(a, t)
	ends := c.decideRolls(a, t, auth)
	newcomers := c.decideJoins(a, t.joining, ends)
	c.decideTidying(a, t)
	if len(newcomers)+len(t.learner) > 0 || slices.ContainsFunc(t.members, func(h *Host) bool { return h.Unfinished == jobJoin }) {
		a.add(c.tellClients)
	}
	return newcomers
}

// assumeLoneMember stands in for the member list when the one member that could
// give it is down in a restart of ours.
func (c *cluster) assumeLoneMember() {
	occupied := filter(c.state.Hosts, func(h *Host) bool { return !h.vacant() })
	if len(c.state.Members) > 0 || len(occupied) != 1 || occupied[0].Unfinished != jobRestart {
		return
	}
	h := occupied[0]
	env := h.settings()
	h.Member = &Member{
		ID: h.record.Member, Name: env[envName], Host: h.Name, Err: errors.New("it is down"),
		PeerURLs: splitList(env[envPeerURLs]), ClientURLs: splitList(env[envClientURLs]),
	}
	c.state.Members, c.roster = []*Member{h.Member}, []ID{h.Member.ID}
}

func (c *cluster) triage(a *agenda) triage {
	var t triage
	for _, h := range c.state.Hosts {
		m, allowed := h.Member, c.spec.mayChange(h.Name)
		// ours says that whatever etcd is there was made, or given up, by a cut run.
		ours := h.Unfinished == jobJoin || h.Unfinished == jobReplace || h.Unfinished == jobRemove && m == nil
		outside := m == nil || m.Learner && m.Err != nil || !m.started() && !h.Installed()
		switch {
		case h.Err != nil && m == nil && !allowed:
			a.warn(h.Name, h.Err.Error(), "")
		case h.Err != nil:
			c.refuseAiling(a, h)
		case outside && (ours || h.vacant()) && allowed:
			t.joining = append(t.joining, h)
		case outside && (ours || h.vacant()):
			a.warn(h.Name, "it is not a member yet, and is outside the limit", "")
		case m == nil && !h.Installed():
			refuseOldData(a, h)
		case m == nil:
			a.block(h.Name, withLog(fmt.Sprintf("etcd is installed (%s), but is not a member of the cluster", h.Service), h.log),
				"replace the host to have it join afresh, or remove it and take it out of the inventory")
		case h.Unfinished == jobReplace && m.ID == h.record.Member:
			a.block(h.Name, "a replacement was cut short here", "run it again")
		case !h.Installed():
			a.block(h.Name, fmt.Sprintf("it is listed as the member %s, but has no etcd service: it may have been wiped", m.Name), "replace the member")
		case m.Err == nil && m.Learner && !allowed:
			a.warn(h.Name, "it is a learner, and is outside the limit", "")
		case m.Err == nil && m.Learner:
			t.members, t.learner = append(t.members, h), append(t.learner, h)
		case m.Err == nil:
			t.members = append(t.members, h)
		case allowed && h.Unfinished != "" && h.Unfinished != jobRemove && (h.HasData || !m.started()):
			t.members, t.down = append(t.members, h), append(t.down, h)
		default:
			t.members = append(t.members, h)
		}
	}
	// Without the members that are down the others may have no quorum, which is
	// then no fault of theirs.
	excused := len(c.state.voters())-len(t.down) < quorum(len(c.state.voters()))
	for _, h := range t.members {
		if h.Member.Err != nil && !slices.Contains(t.down, h) && (!excused || h.RunningVersion == "") {
			c.refuseAiling(a, h)
		}
		c.remarkOn(a, h)
	}
	for _, m := range c.state.Members {
		if m.Host == "" {
			a.warn("", fmt.Sprintf("the member %s is on no etcd host of the inventory", m.describe()), "list its host again, or remove the member")
		}
	}
	return t
}

// describe names a member in every way by which it can be removed.
func (m *Member) describe() string {
	return strings.TrimSpace(fmt.Sprintf("%s (ID %s, %s)", m.Name, m.ID, strings.Join(m.PeerURLs, " ")))
}

// remarkOn warns of what differs on a member and will be left so.
func (c *cluster) remarkOn(a *agenda, h *Host) {
	m := h.Member
	if name := h.listed.MemberName; name != "" && m.Name != "" && name != m.Name {
		a.warn(h.Name, fmt.Sprintf("the member keeps its name %s, though the inventory says %s", m.Name, name), "")
	}
	named := h.listed.Address != "" || h.listed.AccessAddress != ""
	if named && !slices.ContainsFunc(m.PeerURLs, func(u string) bool { return hostOf(u) == h.access() }) {
		a.warn(h.Name, fmt.Sprintf("the member keeps its peer URL %s, though the inventory says %s", strings.Join(m.PeerURLs, " "), h.access()), "replace the member to move it")
	}
	if h.Runtime == Systemd && !h.unit.Enabled && h.Unfinished == "" {
		a.warn(h.Name, "etcd will not start at boot", "enable "+c.spec.Certs.Layout.Unit)
	}
}

// refuseDegraded blocks on voters that are down and are not about to be mended.
// Those on hosts of the inventory have been dealt with by the triage.
func (c *cluster) refuseDegraded(a *agenda, what string) {
	for _, m := range c.state.Members {
		if m.Host == "" && m.Err != nil {
			a.block("", fmt.Sprintf("%s needs a healthy cluster, and the member %s is not: %v", what, m.describe(), m.Err), "mend or remove that member first")
		}
	}
}

// decideMending plans what finishes a cut run, and has to come before all else.
func (c *cluster) decideMending(a *agenda, t triage) {
	if len(t.down) > 0 {
		action := func(h *Host) string {
			if c.wantsBack(h) {
				return "put back etcd " + h.record.From
			}
			return "start etcd"
		}
		var steps []keelson.Step
		for _, h := range t.down {
			if why := h.unsafeToRestart(); why != "" {
				a.block(h.Name, why, "correct its settings")
			}
			steps = append(steps, keelson.Step{Host: h.Name, Action: action(h), Reason: fmt.Sprintf("its %s was cut short", h.Unfinished)})
		}
		a.add(func(ctx context.Context, run *job.Run) error {
			return eachHost(t.down, func(h *Host) error {
				return run.Change(h.Name, action(h), func() error { return c.revive(ctx, run, h) })
			})
		}, steps...)
	}
	for _, h := range t.joining {
		c.decideVacating(a, h, "its joining was cut short, and starts over")
	}
	for _, h := range t.learner {
		c.decidePromotion(a, h)
	}
}

func (c *cluster) decidePromotion(a *agenda, h *Host) {
	id := h.Member.ID
	a.add(func(ctx context.Context, run *job.Run) error {
		return run.Change(h.Name, "promote the learner", func() error {
			if err := c.enableService(ctx, h); err != nil {
				return err
			}
			return c.promote(ctx, run, h, id)
		})
	}, keelson.Step{Host: h.Name, Action: "promote the learner", Reason: "it runs, and has no vote yet"})
}

// revive starts a voter that a cut run left down.
func (c *cluster) revive(ctx context.Context, run *job.Run, h *Host) error {
	// It may have been on its way up when the plan was made.
	if err := c.pollService(ctx, h); err != nil {
		return err
	}
	if c.wantsBack(h) {
		return c.goBack(ctx, h)
	}
	if h.running() && c.api.probe(ctx, h.endpoint()).err == nil {
		return nil
	}
	if h.Unfinished == jobRestart {
		return c.restartOrGoBack(ctx, run, h, h.DiskVersion)
	}
	oldPID := h.pid()
	if err := c.startService(ctx, h); err != nil {
		return err
	}
	return c.failedStart(ctx, h, c.awaitUp(ctx, h, oldPID, h.DiskVersion))
}

// decideVacating plans to take a host's member off the list, if it has one, and to
// put what is left of it out of the way.
func (c *cluster) decideVacating(a *agenda, h *Host, reason string) {
	if m := h.Member; m != nil {
		c.decideRemoval(a, m, reason)
	}
	if !h.Installed() && !h.hasMember && !h.hasWALDir {
		return
	}
	const action = "stop etcd and move its data aside"
	a.add(func(ctx context.Context, run *job.Run) error {
		return run.Change(h.Name, action, func() error { return c.vacate(ctx, h) })
	}, keelson.Step{Host: h.Name, Action: action, Reason: reason, Details: h.asideDetails()})
}

// decideJoins plans the new members. They get the version and the settings with
// which the rolls end.
func (c *cluster) decideJoins(a *agenda, hosts []*Host, ends []*course) []newcomer {
	if len(hosts) == 0 || len(ends) == 0 {
		return nil
	}
	c.refuseDegraded(a, "adding a member")
	leaving := func(m *Member) bool { return slices.Contains(hosts, c.state.host(m.Host)) }
	var taken []string
	for _, m := range filter(c.state.Members, func(m *Member) bool { return !leaving(m) }) {
		taken = append(taken, m.Name)
		if m.Learner && (m.Host == "" || !c.spec.mayChange(m.Host)) {
			a.block("", fmt.Sprintf("etcd takes one learner at a time, and has the learner %s", m.describe()), "promote or remove it first")
		}
	}
	warnOfEvenCount(a, len(taken)+len(hosts))
	donor := slices.MinFunc(ends, func(a, b *course) int { return compareVersions(a.running, b.running) })
	names := c.nameMembers(a, hosts, taken)
	var newcomers []newcomer
	for _, h := range hosts {
		n := newcomer{h, donor.running, c.newMemberEnv(h, names[h], donor.running, c.hostSpec(h), c.bequest(donor.host, donor.env, h))}
		newcomers = append(newcomers, n)
		a.need(h, n.version)
		a.add(func(ctx context.Context, run *job.Run) error {
			if err := c.join(ctx, run, n, record{Job: jobJoin}); err != nil {
				return err
			}
			return c.closeRecord(ctx, h)
		}, n.joinStep("it is not a member"))
	}
	c.refuseUnfit(a, newcomers)
	return newcomers
}

// decideTidying plans the closing of records that no other step closes. Scratch
// folders go at the end of every run, which only needs to have a step.
func (c *cluster) decideTidying(a *agenda, t triage) {
	for _, h := range t.members {
		if h.Unfinished == "" && !h.leftovers || !c.spec.mayChange(h.Name) || h.Unfinished == jobRestart && h.halfRestarted() && c.spec.Version == "" {
			continue
		}
		const action = "clear away what a cut run left"
		a.add(func(ctx context.Context, run *job.Run) error {
			return run.Change(h.Name, action, func() error {
				if h.Unfinished == "" {
					return nil
				}
				return c.finishJob(ctx, h)
			})
		}, keelson.Step{Host: h.Name, Action: action, Reason: "an earlier run did not come to its end"})
	}
}

// halfRestarted reports a new program on disk under an old process.
func (h *Host) halfRestarted() bool {
	return h.RunningVersion != "" && h.DiskVersion != h.RunningVersion
}
