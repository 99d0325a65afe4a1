package etcd

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
)

// decideJoins plans the new members. They get the version and the settings with
// which the rolls end.
func (c *cluster) decideJoins(a *agenda, hosts []*Host, ends []*course) []newcomer {
	if len(hosts) == 0 || len(ends) == 0 {
		return nil
	}
	c.refuseDegraded(a, "adding a member")
	c.refuseForced(a, hosts...)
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
		n := c.newMember(a, h, memberRequest{name: names[h], version: donor.running, donor: donor.host, donorEnv: donor.env})
		newcomers = append(newcomers, n)
		a.need(h, n.version)
		c.needNewMember(a, n)
		c.remarkOnSettings(a, h, n.version)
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

// refuseForced blocks the joining of hosts to a member whose next start would
// split the cluster.
func (c *cluster) refuseForced(a *agenda, joining ...*Host) {
	for _, h := range c.reachable() {
		if h.Member != nil && h.forced() && !slices.Contains(joining, h) {
			a.block(h.Name, forcedText, forcedRemedy)
		}
	}
}

// join makes a newcomer a voting member, on a host with no data. It leaves the
// record open.
func (c *cluster) join(ctx context.Context, run *job.Run, n newcomer, rec record) error {
	h := n.host
	rec.Name, rec.PeerURLs = n.name(), n.peerURLs()
	var id ID
	err := run.Change(h.Name, "add a learner", func() (err error) {
		if err := c.awaitHealthy(ctx); err != nil {
			return err
		}
		if err := c.ensure(ctx, c.dataNeeds(n)...); err != nil {
			return err
		}
		if err := c.openRecord(ctx, h, rec); err != nil {
			return err
		}
		if id, err = c.addLearner(ctx, run, n); err != nil {
			return err
		}
		// It will ask any voter for the list, and exit if it is not on it yet.
		return c.awaitHealthy(ctx)
	})
	if err != nil {
		return err
	}
	err = run.Change(h.Name, "install etcd "+n.version, func() error {
		peers := map[string]string{envInitialCluster: c.state.peerList(id, n.name()), envClusterState: "existing"}
		if err := c.layDown(ctx, n, rec, peers); err != nil {
			return err
		}
		if err := c.startService(ctx, h); err != nil {
			return err
		}
		return c.failedStart(ctx, h, c.awaitUp(ctx, h, 0, n.version))
	})
	if err != nil {
		return err
	}
	return run.Change(h.Name, "promote the learner", func() error { return c.promote(ctx, run, h, id) })
}

// peerList returns the initial cluster for a member that is about to start. Only
// its own name matters to etcd, but two that are alike would count as one member.
func (s *State) peerList(self ID, name string) string {
	var peers []string
	used := map[string]bool{name: true, "": true}
	for _, m := range s.Members {
		label := m.Name
		switch {
		case m.ID == self:
			label = name
		case used[label]:
			label = m.ID.String()
		}
		used[label] = true
		for _, u := range m.PeerURLs {
			peers = append(peers, label+"="+u)
		}
	}
	return strings.Join(peers, ",")
}

func (n newcomer) joinStep(reason string) keelson.Step {
	return keelson.Step{
		Host:    n.host.Name,
		Action:  fmt.Sprintf("install etcd %s, add it as the learner %s and promote it", n.version, n.name()),
		Reason:  reason,
		Details: n.details(),
	}
}

// tellClients notes that the endpoints have changed.
func (c *cluster) tellClients(_ context.Context, run *job.Run) error {
	run.Note(keelson.Note{
		Text:   "the client URLs are now " + strings.Join(c.state.Endpoints(), ","),
		Remedy: "give them to etcd's clients, such as kube-apiserver's --etcd-servers, which do not find out by themselves",
	})
	return nil
}
