package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// PlanRemove plans to take one member, live or dead, out of the cluster. It
// refuses if the rest would have no quorum, or if the member's keys may be sound
// while another's differ. An alarm CORRUPT is cleared if the rest agree.
//
// The name is that of a host in the inventory, whatever its roles. Failing that it
// is a member's name, its ID or one of its peer URLs, which is how to remove one
// whose host has left the inventory.
//
// If the host can be reached, etcd is stopped and its unit removed, and its data
// and settings are moved aside. Programs and certificates stay.
func PlanRemove(ctx context.Context, tr transport.Transport, spec Spec, name string) (*keelson.Plan, error) {
	if name == "" {
		return nil, errors.New("no member was named")
	}
	c, err := openFor(ctx, tr, spec, name)
	if err != nil {
		return nil, err
	}
	defer c.api.close()
	c.settle(ctx)
	a := newAgenda("etcd remove")
	if c.refuseUnchangeable(a); !a.blocked() && !c.refuseLeaderless(a) {
		h, m := c.findMember(a, name)
		c.refuseMixUp(a, h)
		c.decideRemove(a, h, m)
		c.decideRemovalOfData(a, c.compareData(ctx), m)
		c.decideClosingRestore(a)
	}
	return c.plan(ctx, a)
}

// refuseLeaderless blocks if the member list cannot be changed, and reports that.
func (c *cluster) refuseLeaderless(a *agenda) bool {
	if c.state.leader() != nil {
		return false
	}
	a.Blockers = append(a.Blockers, c.state.quorumNote("restore a snapshot"))
	for _, h := range c.state.Hosts {
		if h.Err != nil || h.Installed() {
			c.refuseAiling(a, h)
		}
	}
	return true
}

func (c *cluster) decideRemove(a *agenda, h *Host, m *Member) {
	switch {
	case h == nil && m == nil:
		return
	case h != nil && !c.spec.mayChange(h.Name):
		a.block(h.Name, "it is outside the limit", "widen the limit")
	case h != nil && h.Err != nil && !errors.Is(h.Err, transport.ErrUnreachable):
		a.block(h.Name, h.Err.Error(), "try again; to remove the member without clearing its host, take the host out of the inventory")
	case h != nil && h.OtherCluster != 0:
		a.block(h.Name, c.twoClusters(h), "check the inventory; "+strayRemedy)
	case h != nil && refuseStranger(a, h):
	case m == nil && h.Unfinished != jobRemove && c.refuseUnmatched(a, h):
	case m == nil && (h.Err != nil || h.vacant() && h.Unfinished == ""):
		a.warn(h.Name, "it is not a member", "")
		return
	}

	if m != nil {
		warnOfEvenCount(a, len(filter(c.state.voters(), func(o *Member) bool { return o != m })))
	}
	if h == nil || h.Err != nil {
		if m != nil {
			c.decideRemoval(a, m, "asked for")
			a.warn(m.Host, "its host is not reached, so its service and its data stay as they are", "the cluster will turn it away; stop it if it comes back")
		}
	} else {
		c.decideUninstall(a, h)
	}
	if h != nil && h.listed.Has(inventory.Etcd) {
		a.warn(h.Name, "the inventory still lists it as an etcd host, so the next apply would add it again", "take it out of the etcd group")
	}
	a.add(c.tellClients)
}

// findMember returns the host and the member that a name stands for, either of
// which may be nil. A host's name always wins, so that running a removal twice
// cannot take a second member that happens to be called the same.
func (c *cluster) findMember(a *agenda, name string) (*Host, *Member) {
	if h := c.state.host(name); h != nil {
		return h, h.Member
	}
	matches := filter(c.state.Members, func(m *Member) bool {
		return m.Name == name || m.ID.String() == strings.TrimLeft(name, "0") || slices.Contains(m.PeerURLs, name)
	})
	switch len(matches) {
	case 0:
		a.block("", fmt.Sprintf("no host and no member is called %q; the members are %s", name, describeAll(c.state.Members)), "name one of those")
		return nil, nil
	case 1:
		c.subject = matches[0].Host
		return c.state.host(matches[0].Host), matches[0]
	}
	a.block("", fmt.Sprintf("%q is the name of several members: %s", name, describeAll(matches)), "give the ID")
	return nil, nil
}

// refuseUnmatched blocks if a host that seems to have no member may be that of one
// whose host is unknown, and reports that.
func (c *cluster) refuseUnmatched(a *agenda, h *Host) bool {
	strays := filter(c.state.Members, func(m *Member) bool { return m.Host == "" && (m.Err != nil || h.Err != nil) })
	if len(strays) > 0 {
		a.block(h.Name, fmt.Sprintf("no member has its peer URL, but it may be the host of %s", describeAll(strays)), "if so, remove that member by its ID first")
	}
	return len(strays) > 0
}

func describeAll(members []*Member) string {
	texts := make([]string, len(members))
	for i, m := range members {
		texts[i] = m.describe()
	}
	return strings.Join(texts, ", ")
}

// decideRemoval plans to take a member off the list.
func (c *cluster) decideRemoval(a *agenda, m *Member, reason string) {
	if err := c.state.survivesRemoval(m); err != nil && !m.Learner {
		a.block(m.Host, fmt.Sprintf("the member %s cannot be removed: %v", m.label(), err), "mend or remove the members that are down first, or add one; a lone member is mended by a restore")
	}
	step := keelson.Step{Host: m.Host, Action: "remove the member " + m.describe(), Reason: reason}
	if rest := len(c.state.voters()) - 1; !m.Learner {
		step.Details = []string{fmt.Sprintf("the cluster loses its vote and its copy of the data; %d voters remain, of which %d may fail", rest, max(0, len(c.state.healthyVoters(m))-quorum(rest)))}
	}
	a.add(func(ctx context.Context, run *job.Run) error {
		return run.Change(m.Host, "remove the member "+m.ID.String(), func() error { return c.removeMember(ctx, run, m.Host, m.ID) })
	}, step)
}

// decideUninstall plans to remove a host's member and leave the host vacant.
func (c *cluster) decideUninstall(a *agenda, h *Host) {
	c.remarkOnNeighbours(a, h, true)
	rec := record{Job: jobRemove}
	if h.Member != nil {
		rec.Member = h.Member.ID
	}
	a.add(func(ctx context.Context, _ *job.Run) error { return c.openRecord(ctx, h, rec) })
	c.decideVacating(a, h, "asked for")
	a.needs(slices.Concat(c.recordNeeds(h), c.unitNeeds(h), writes(h.Name, h.EnvFile))...)
	const action = "remove etcd's service"
	step := keelson.Step{Host: h.Name, Action: action, Reason: "it must not start again"}
	var files []transport.File
	if h.fileInfo.Exists {
		files = append(files, moved(h.EnvFile, h.EnvFile+h.asideSuffix()))
		step.Details = []string{fmt.Sprintf("%s moves to %s", h.EnvFile, files[0].Path)}
	}
	a.add(func(ctx context.Context, run *job.Run) error {
		return run.Change(h.Name, action, func() error {
			if err := c.removeService(ctx, h); err != nil {
				return err
			}
			return c.closeRecord(ctx, h, files...)
		})
	}, step)
}
