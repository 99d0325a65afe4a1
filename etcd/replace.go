package etcd

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// ReplaceOptions adjust [PlanReplace].
type ReplaceOptions struct {
	// Again allows replacing a healthy member that was replaced within the last
	// hour. Without it, such a plan is empty and says why.
	Again bool
}

// PlanReplace plans to rebuild the member on a host that was wiped or is damaged.
// The old member is removed and what is left of its data is moved aside. A new one
// joins under the same name, with the version and the settings of the others, and
// takes its data from them. They must all be healthy, and hold the same keys.
// An alarm CORRUPT is cleared once the old member is gone.
func PlanReplace(ctx context.Context, tr transport.Transport, spec Spec, host string, opts ReplaceOptions) (*keelson.Plan, error) {
	if spec.Inventory != nil {
		if h, _ := spec.Inventory.Host(host); !h.Has(inventory.Etcd) {
			return nil, fmt.Errorf("%q is not an etcd host of the inventory", host)
		}
	}
	c, err := openFor(ctx, tr, spec, host)
	if err != nil {
		return nil, err
	}
	defer c.api.close()
	c.settle(ctx)
	a, h := newAgenda("etcd replace"), c.state.host(host)
	if c.refuseUnchangeable(a); a.blocked() || c.refuseLeaderless(a) {
		return c.plan(ctx, a)
	}
	c.refuseMixUp(a, h)
	newcomers := c.decideReplace(a, h, opts)
	c.decideClosingRestore(a)
	if len(newcomers) > 0 {
		c.compareData(ctx).refuseUnsoundVoters(a, h.Member)
		c.remarkOnNeighbours(a, h, false)
		if err := c.needCerts(ctx, a, []*Host{h}, urlsOf(newcomers)); err != nil {
			return nil, err
		}
	}
	return c.plan(ctx, a)
}

func (c *cluster) decideReplace(a *agenda, h *Host, opts ReplaceOptions) []newcomer {
	m, rec := h.Member, h.record
	serves := m != nil && m.Err == nil
	switch {
	case h.Err != nil:
		a.block(h.Name, h.Err.Error(), "a member is rebuilt on its host; if that is gone, remove the member and add another")
		return nil
	case !c.spec.mayChange(h.Name):
		a.block(h.Name, "it is outside the limit", "widen the limit")
		return nil
	case h.Unfinished == jobReplace && (serves && m.ID != rec.Member || h.catchingUp()):
		if m.Learner {
			c.decidePromotion(a, h)
		}
		a.add(c.finishReplace(h), keelson.Step{Host: h.Name, Action: "finish the replacement", Reason: "it was cut short after the new member started"})
		return nil
	case rec.Job == jobReplace && h.Unfinished == "" && serves && m.ID == rec.Member && h.clock.Sub(rec.Done) < repeatWindow && !opts.Again && !c.state.corrupt():
		a.warn(h.Name, fmt.Sprintf("its member was replaced %v ago and is healthy", h.clock.Sub(rec.Done).Round(time.Second)), "to replace it once more, ask for it again by name")
		if h.leftovers {
			c.decideTidying(a, triage{members: []*Host{h}})
		}
		return nil
	case h.OtherCluster != 0 && m == nil:
		a.block(h.Name, c.twoClusters(h)+", which does not list it", "check the inventory; "+strayRemedy)
	case h.OtherCluster != 0:
		a.warn(h.Name, c.twoClusters(h)+"; whatever was written to it alone will be lost", "its data is moved aside, not deleted")
	case refuseStranger(a, h):
	case m == nil:
		c.refuseUnmatched(a, h)
	}

	// etcd adds no member while one is down, so the old one is not removed then.
	var donor *Host
	var taken []string
	for _, o := range filter(c.state.Members, func(o *Member) bool { return o != m }) {
		taken = append(taken, o.Name)
		switch host := c.state.host(o.Host); {
		case o.Learner:
			a.block(o.Host, fmt.Sprintf("etcd takes one learner at a time, and has the learner %s", o.describe()), "promote or remove it first")
		case o.Err != nil:
			refuseUnhealthyMember(a, host, o)
		case host != nil && host.running() && (donor == nil || compareVersions(o.Version, donor.RunningVersion) < 0):
			donor = host
		}
	}
	c.refuseForced(a, h)
	if serves && !m.Learner && !c.state.corrupt() {
		a.warn(h.Name, "its member is healthy, and the cluster will be one voter short until the new one has caught up", "")
	}

	var want memberRequest
	next := record{Job: jobReplace}
	if h.Unfinished == jobReplace {
		want = memberRequest{name: rec.Name, peerURLs: rec.PeerURLs, clientURLs: rec.ClientURLs}
	}
	if m != nil {
		next.Member = m.ID
	}
	if m != nil && (m.started() || h.Unfinished != jobReplace) {
		want = memberRequest{name: m.Name, peerURLs: m.PeerURLs, clientURLs: m.ClientURLs}
	}
	if want.name == "" || slices.Contains(taken, want.name) {
		want.name = c.nameMembers(a, []*Host{h}, taken)[h]
	}
	a.add(func(ctx context.Context, _ *job.Run) error { return c.openRecord(ctx, h, next) })
	c.decideVacating(a, h, "it is being replaced")
	c.decideDisarming(a)
	if donor == nil {
		if !a.blocked() {
			a.block("", "no other member's host can be read for the version and the settings", "")
		}
		return nil
	}
	version := donor.RunningVersion
	if c.spec.Version != "" && c.spec.Version != version {
		a.warn(h.Name, fmt.Sprintf("the new member runs %s like the others, not %s", version, c.spec.Version), "change the version afterwards")
	}
	want.version, want.donor, want.donorEnv = version, donor, donor.runningEnv()
	n := c.newMember(a, h, want)
	next.Name, next.PeerURLs, next.ClientURLs = n.name(), n.peerURLs(), splitList(n.env[envClientURLs])
	c.refuseUnfit(a, []newcomer{n})
	a.need(h, version)
	c.needNewMember(a, n)
	c.remarkOnSettings(a, h, version)
	a.add(func(ctx context.Context, run *job.Run) error { return c.join(ctx, run, n, next) }, n.joinStep("it takes the old member's place"))
	a.add(c.finishReplace(h))
	if m == nil || !slices.Equal(m.ClientURLs, next.ClientURLs) {
		a.add(c.tellClients)
	}
	return []newcomer{n}
}

// finishReplace leaves a record of the finished job, by which a repeat is noticed.
func (c *cluster) finishReplace(h *Host) work {
	return func(ctx context.Context, run *job.Run) error {
		return run.Change(h.Name, "finish the replacement", func() error {
			a, err := c.read(ctx, h, []transport.Query{{Want: transport.Clock}})
			if err != nil {
				return err
			}
			return c.openRecord(ctx, h, record{Job: jobReplace, Member: h.Member.ID, Done: a.about(transport.Clock, "").Clock.UTC()})
		})
	}
}
