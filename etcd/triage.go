package etcd

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// A triage sorts the hosts of a cluster that exists by what they need.
type triage struct {
	members []*Host // are voters, or will be by the time of a roll
	down    []*Host // of those, the ones that a cut run left not serving
	learner []*Host // of those, the ones to be promoted
	joining []*Host // are not members, or have to start over
	// repairs holds what the members that are down with a wrong binary get.
	repairs map[*Host]restart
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
	t := triage{repairs: map[*Host]restart{}}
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
		case allowed && h.catchingUp():
			t.members, t.learner = append(t.members, h), append(t.learner, h)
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
		case c.repairsBinary(h) && !m.Learner,
			allowed && h.Unfinished != "" && h.Unfinished != jobRemove && (h.HasData || !m.started()):
			t.members, t.down = append(t.members, h), append(t.down, h)
		default:
			t.members = append(t.members, h)
		}
	}
	// Without the members that are down the others may have no quorum, which is
	// then no fault of theirs.
	excused := len(c.state.voters())-len(t.down) < quorum(len(c.state.voters()))
	for _, h := range t.members {
		expected := slices.Contains(t.down, h) || slices.Contains(t.learner, h)
		if h.Member.Err != nil && !expected && (!excused || h.RunningVersion == "") {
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
	for _, p := range []struct{ what, given, has string }{{"data", c.given.DataDir, h.DataDir}, {"programs", c.given.BinDir, path.Dir(h.Program)}} {
		if p.given != "" && path.IsAbs(p.given) == path.IsAbs(p.has) && path.Clean(p.given) != p.has {
			a.warn(h.Name, fmt.Sprintf("the member keeps its %s in %s; %s is for new members only", p.what, p.has, p.given), "")
		}
	}
	if h.Runtime == Systemd && !h.unit.Enabled && h.Unfinished == "" {
		a.warn(h.Name, "etcd will not start at boot", "enable "+c.unitLabel())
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
