package etcd

import (
	"context"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/transport"
)

// PlanCluster plans whatever makes the etcd hosts match the spec:
//
//   - Where none has etcd, it installs a new cluster.
//   - It finishes what a cut run left half done.
//   - It gives a member that is down with a wrong binary the wanted version, if
//     that is of the data's minor.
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
		var changeable bool
		newcomers, changeable = c.planChanges(ctx, a)
		if !changeable {
			return c.plan(ctx, a)
		}
		c.warnOfBackupJobs(ctx, a)
		c.adviseOfVersion(a)
		for _, n := range newcomers {
			c.remarkOnNeighbours(a, n.host, false)
		}
		if err := c.carryThroughUpgrade(ctx, a); err != nil {
			return nil, err
		}
	}
	if err := c.needCerts(ctx, a, c.state.Hosts, urlsOf(newcomers)); err != nil {
		return nil, err
	}
	return c.plan(ctx, a)
}

// planChanges reads what a cluster that exists needs, and plans it. It reports
// false for one that cannot be changed at all.
func (c *cluster) planChanges(ctx context.Context, a *agenda) (newcomers []newcomer, changeable bool) {
	c.settle(ctx)
	c.probeHTTPPorts(ctx)
	if c.refuseUnchangeable(a); a.blocked() {
		return nil, false
	}
	c.noticeCrashes(ctx)
	c.readDataVersion(ctx)
	newcomers = c.decideChanges(a, c.askAuth(ctx, a))
	if len(newcomers) > 0 {
		c.compareData(ctx).refuseUnsoundVoters(a, nil)
	}
	return newcomers, true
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

// decideChanges plans the changes to a cluster that exists. It reads nothing.
func (c *cluster) decideChanges(a *agenda, auth bool) []newcomer {
	c.assumeLoneMember()
	if len(c.state.Members) == 0 {
		if c.decideRepairOfAll(a) {
			return nil
		}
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
	if c.state.corrupt() {
		a.block("", "etcd has raised the alarm CORRUPT: a member's data differs from the others'", corruptRemedy)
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
