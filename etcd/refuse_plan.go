package etcd

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
)

// This file holds the refusals that several jobs share.

// refuseUnchangeable blocks any change to a cluster that is not one cluster, or
// not ours to change.
func (v *view) refuseUnchangeable(b *planBuilder) {
	for _, h := range v.reachable() {
		if h.readOnly(h.Name == v.subject) {
			b.Block(code.ReadOnlyMember, h.Name, "etcd cannot be changed here: "+h.observed.ReadOnlyReason, "use the tool that installed it; status, snapshot, defrag and remove work as they are")
		}
		refuseRival(b, h)
	}
	v.refuseIncoherent(b)
}

// readOnly reports whether a job may not touch the host's etcd. leaves says that its member is given up.
func (h *Host) readOnly(leaves bool) bool {
	return h.observed.ReadOnlyReason != "" && (!leaves || !h.observed.Removable())
}

// refuseIncoherent is [view.refuseUnchangeable] for a job that needs only etcd's API.
func (v *view) refuseIncoherent(b *planBuilder) {
	for _, h := range v.reachable() {
		switch {
		case h.OtherCluster != 0 && h.Name != v.subject:
			b.Block(code.TwoClusters, h.Name, v.twoClusters(h), "give each cluster an inventory of its own; "+strayRemedy)
		case h.sameMemberAs != "":
			refuseSameMember(b, h)
		case h.Unfinished == journal.Restore && !v.outlivesRestore(h):
			b.Block(code.JobInterrupted, h.Name, "a restore was interrupted here", "run the same restore again")
		case h.Unfinished == journal.Uninstall && h.listed.Has(inventory.Etcd):
			b.Block(code.JobInterrupted, h.Name, "an uninstall was interrupted here", "run it again")
		}
	}
	v.refuseLegacy(b, v.reachable())
}

// changeable reports whether [view.refuseUnchangeable] lets the cluster pass.
func (v *view) changeable() bool {
	b := v.newPlanBuilder("")
	v.refuseUnchangeable(b)
	return !b.Blocked()
}

// refuseLegacy blocks on hosts whose member is older than 3.4, unless the caller's
// version table has a row for it.
func (v *view) refuseLegacy(b *planBuilder, hosts []*Host) {
	versionOf := func(h *Host) string { return cmp.Or(h.RunningVersion, h.DiskVersion) }
	anyCurrent := slices.ContainsFunc(hosts, func(h *Host) bool { return versionOf(h) != "" && !versions.Legacy(versionOf(h)) })
	for _, h := range hosts {
		version := versionOf(h)
		// An old binary that does not run, beside current members or with no data, is a stray.
		stray := h.RunningVersion == "" && (anyCurrent || !h.HasData)
		listed := slices.ContainsFunc(v.spec.VersionTable, func(m Minor) bool { return m.Name == versions.Minor(version) })
		if versions.Legacy(version) && !stray && !listed {
			b.Block(code.EtcdTooOld, h.Name, fmt.Sprintf("it has etcd %s, and this job needs 3.4 or later", version),
				"use the tool that installed it; status, snapshots, certificate renewal and CA rotation work as it is")
		}
	}
}

// strayRemedy is for a host that belongs in this cluster, and answers for another.
const strayRemedy = "if this host began anew, or is an old member that a restore left behind, stop etcd on it and replace it"

// refuseSameMember blocks on a host that seems to have no member of its own, so that
// clearing it would stop another's.
func refuseSameMember(b *planBuilder, h *Host) {
	b.Block(code.SameMember, h.Name, "its etcd is the same member as that of "+h.sameMemberAs, "list each machine once, and have each member advertise a client URL of its own")
}

// refuseOtherCA blocks on a host whose etcd is under another CA and in no member
// list of ours, and reports that.
func refuseOtherCA(b *planBuilder, h *Host) bool {
	_, foreign := errors.AsType[x509.UnknownAuthorityError](h.askErr)
	foreign = foreign && h.Member == nil
	if foreign {
		b.Block(code.NotAMember, h.Name, "its etcd is no member, and runs under another CA: it may be another cluster's", "check the inventory; if its data is to be given up, stop etcd on it first")
	}
	return foreign
}

func (v *view) twoClusters(h *Host) string {
	var others []string
	for _, o := range v.state.Hosts {
		if o.OtherCluster == 0 && o.RunningVersion != "" {
			others = append(others, o.Name)
		}
	}
	if h.OtherCluster == v.state.ClusterID {
		return fmt.Sprintf("the hosts belong to two different clusters: it has another member list than %s, under the same cluster ID", strings.Join(others, ", "))
	}
	return fmt.Sprintf("the hosts belong to two different clusters: it is in %s, and %s in %s", h.OtherCluster, strings.Join(others, ", "), v.state.ClusterID)
}

// refuseNotServing blocks on a host that is unreachable, or whose etcd should serve
// and does not.
func (v *view) refuseNotServing(b *planBuilder, h *Host) {
	if v.hasWrongBinary(h) {
		b.refuse(h.wrongBinaryNote(v.dataVersion))
	} else if n, unhealthy := v.state.diagnose(h); unhealthy {
		b.refuse(n)
	}
}

// refuseAllNotServing blocks on every host that is unreachable or has an etcd that does not serve.
func (v *view) refuseAllNotServing(b *planBuilder) {
	for _, h := range v.state.Hosts {
		if h.is(hostUnreachable) || h.Installed() {
			v.refuseNotServing(b, h)
		}
	}
}

// refuseLeaderless blocks if the member list cannot be changed, and reports that.
func (v *view) refuseLeaderless(b *planBuilder) bool {
	if v.state.leader() != nil {
		return false
	}
	b.refuse(v.state.quorumNote("restore a snapshot"))
	v.refuseAllNotServing(b)
	return true
}

// refuseDownMembersWithoutHost blocks on voters that are down and are not about to be repaired.
// Those on hosts of the inventory have been dealt with by the triage.
func (v *view) refuseDownMembersWithoutHost(b *planBuilder, what string) {
	for _, m := range v.state.Members {
		if m.Host == "" && m.Err != nil {
			b.Block(code.MemberNotServing, "", fmt.Sprintf("%s needs a healthy cluster, and the member %s is not: %v", what, m.describe(), m.Err), "repair or remove that member first")
		}
	}
}

// refuseUnmatched blocks if a host that seems to have no member may be that of one
// whose host is unknown, and reports that.
func (v *view) refuseUnmatched(b *planBuilder, h *Host) bool {
	strays := filter(v.state.Members, func(m *Member) bool { return m.Host == "" && (m.Err != nil || h.Err != nil) })
	if len(strays) > 0 {
		b.Block(code.MemberWithoutHost, h.Name, fmt.Sprintf("no member has its peer URL, but it may be the host of %s", describeAll(strays)), "if so, remove that member by its ID first")
	}
	return len(strays) > 0
}

// refuseForced blocks the joining of hosts to a member whose next start would
// split the cluster.
func (v *view) refuseForced(b *planBuilder, joining ...*Host) {
	for _, h := range v.reachable() {
		if h.Member != nil && h.forced() && !slices.Contains(joining, h) {
			b.Block(code.ForceNewCluster, h.Name, forcedText, forcedRemedy)
		}
	}
}

func refuseOldData(b *planBuilder, h *Host) {
	b.Block(code.OldData, h.Name, fmt.Sprintf("%s holds a member's data, but there is no etcd service", h.DataDir), "move it away if it is old; if it is this cluster's, replace the member")
}

func warnOfEvenCount(b *planBuilder, voters int) {
	if voters%2 == 0 {
		b.Warn(code.EvenMemberCount, "", fmt.Sprintf("%d members survive no more failures than %d would", voters, voters-1), "use an odd number")
	}
}

// refuseUnsafeRestart blocks on a member that would not come back as itself, and reports that.
func refuseUnsafeRestart(b *planBuilder, h *Host) bool {
	if refuseStuckPod(b, h) {
		return true
	}
	why := h.unsafeToRestart()
	if why != "" {
		b.Block(code.RestartUnsafe, h.Name, why, "correct its settings")
	}
	return why != ""
}

// refuseUnhealthyMember blocks on a member that a job needs. h is its host, or nil.
func refuseUnhealthyMember(b *planBuilder, h *Host, m *Member) {
	text := fmt.Sprintf("the member %s is not healthy", m.describe())
	if h.knownDown() || !m.started() {
		b.Block(code.MemberDown, m.Host, text+": "+m.Err.Error(), "repair it first, or remove it and add it again afterwards")
		return
	}
	n := diagnoseCall(m.Host, m.Err)
	if h == nil || h.Err != nil {
		b.Block(code.MemberUnreachable, m.Host, text+": "+m.Err.Error(), "bring it back, or if its host is gone for good, remove the member")
		return
	}
	b.Block(n.Code, m.Host, text+": "+n.Text, n.Remedy)
}

// refuseMixUp blocks a job that takes a host's member away, if that host's entry
// in the inventory leads to another's machine, or another's to its machine.
func (v *view) refuseMixUp(b *planBuilder, subject *Host) {
	if subject == nil {
		return
	}
	for _, other := range v.state.Hosts {
		if why := cmp.Or(v.mistakenFor(subject, other), v.mistakenFor(other, subject)); why != "" {
			b.Block(code.HostsMixedUp, subject.Name, why, "correct the two hosts' addresses in the inventory")
		}
	}
}

// mistakenFor says why the machine that was reached as h is really other, or returns "".
func (v *view) mistakenFor(h, other *Host) string {
	// A disk that was copied from other is no mix-up: its settings do not fit the machine.
	if h == other || !h.configured() {
		return ""
	}
	env := h.observed.Settings()
	var peerHosts []string
	for _, u := range config.List(env[config.EnvPeerURLs]) {
		peerHosts = append(peerHosts, config.HostOf(u))
	}
	// Each sign holds what the machine has, and what the inventory expects of a host.
	signs := []struct {
		what     string
		has      []string
		expected func(*Host) string
	}{
		{"peer address", peerHosts, func(h *Host) string { return cmp.Or(h.listed.AccessAddress, h.listed.Address) }},
		{"member name", []string{env[config.EnvName]}, v.fixedMemberName},
		{"certificate", []string{env["ETCD_CERT_FILE"]}, func(h *Host) string { return v.spec.Certs.Layout.For(h.Name).Server.Cert }},
	}
	for _, sign := range signs {
		own, theirs := sign.expected(h), sign.expected(other)
		isOwn := own != "" && slices.Contains(sign.has, own)
		if theirs != "" && slices.Contains(sign.has, theirs) && !isOwn {
			return fmt.Sprintf("the etcd that is reached as %s has the %s of %s, %s", h.Name, sign.what, other.Name, theirs)
		}
	}
	return ""
}

// fixedMemberName returns the name of a host's member, or "" if that depends on
// the inventory's order.
func (v *view) fixedMemberName(h *Host) string {
	name := cmp.Or(h.listed.MemberName, v.spec.layoutFor(h.Name).MemberName)
	if strings.Contains(name, "{n}") {
		return ""
	}
	return name
}
