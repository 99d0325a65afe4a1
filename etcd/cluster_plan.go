package etcd

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/pki"
)

const jobApply = "etcd apply"

// planCluster plans all that [PlanCluster] does to a cluster that exists, apart from its neighbours.
func (v *view) planCluster(backups []hostBackupJobs) *planBuilder {
	b := v.newPlanBuilder(jobApply)
	b.clientURLs = urlsStay
	newcomers := v.planChanges(b)
	if !v.changeable() {
		return b
	}
	warnOfBackupJobs(b, backups)
	v.adviseOfVersion(b)
	for _, n := range newcomers {
		v.warnOfNeighbours(b, n.host, false)
	}
	v.needCerts(b, v.state.Hosts, newcomers)
	return b
}

// planChanges plans the repairs, rolls and joins of one cluster, and returns its new members.
func (v *view) planChanges(b *planBuilder) []newcomer {
	v.refuseUnchangeable(b)
	if b.Blocked() {
		return nil
	}
	if v.authErr != nil {
		b.Block(code.AuthUnknown, v.state.leader().Host, "cannot tell whether etcd's authentication is on: "+v.authErr.Error(), "")
	}
	if len(v.state.Members) == 0 {
		v.planWithoutMemberList(b)
		return nil
	}
	if v.spec.Image != "" && !slices.ContainsFunc(v.state.Hosts, (*Host).inPod) {
		b.Block(code.ImageUnusable, "", "an image is given, and no member is a static pod", "leave Image out")
	}
	t := v.triage(b)
	if v.state.corrupt() {
		b.Block(code.CorruptAlarm, "", "etcd has raised the alarm CORRUPT: a member's data differs from the others'", corruptRemedy)
	}
	repairs := v.planRepairs(b, t)
	ends := v.planRolls(b, t, repairs)
	newcomers := v.planJoins(b, t.joining, ends)
	v.planLeftovers(b, t.members)
	joinedBefore := slices.ContainsFunc(t.members, func(h *Host) bool { return h.Unfinished == journal.Join })
	if len(newcomers)+len(t.learners) > 0 || joinedBefore {
		b.clientURLs = urlsChange
	}
	if len(newcomers) > 0 {
		v.data.refuseUnsoundVoters(b, nil)
	}
	return newcomers
}

// A triage sorts the hosts of a cluster that exists by what they need.
type triage struct {
	members  []*Host // are voters, or will be by the time of a roll
	down     []*Host // of those, the ones that the run starts
	learners []*Host // of those, the ones to be promoted
	joining  []*Host // are not members, or have to start over
}

// joins reports whether a host gets a new member.
func (v *view) joins(h *Host) bool {
	return h.is(hostAbsent, hostHalfJoined) && v.spec.mayChange(h.Name)
}

// starts reports whether a member that is down may be started: an interrupted run
// left it so, or the wanted version repairs it. One that broke by itself is not touched.
func (v *view) starts(h *Host) bool {
	interrupted := h.Unfinished != "" && h.Unfinished != journal.Remove && (h.HasData || !h.Member.started())
	return interrupted && v.spec.mayChange(h.Name) || v.repairsBinary(h) && !h.Member.Learner
}

func (v *view) triage(b *planBuilder) triage {
	var t triage
	for _, h := range v.state.Hosts {
		allowed := v.spec.mayChange(h.Name)
		switch {
		case h.is(hostUnreachable) && h.Member == nil && !allowed:
			b.Warn(code.OfHostError(h.Err), h.Name, h.Err.Error(), "")
		case h.is(hostUnreachable):
			v.refuseNotServing(b, h)
		case v.joins(h):
			t.joining = append(t.joining, h)
		case h.is(hostAbsent, hostHalfJoined, hostCatchingUp) && !allowed:
			b.Warn(code.OutsideLimit, h.Name, "it is not a member yet, and is outside the limit", "")
		case h.is(hostLearner) && !allowed:
			b.Warn(code.OutsideLimit, h.Name, "it is a learner, and is outside the limit", "")
		case h.is(hostLearner, hostCatchingUp):
			t.members = append(t.members, h)
			t.learners = append(t.learners, h)
		case !h.Installed() && refuseStuckPod(b, h):
		case h.is(hostOldData):
			refuseOldData(b, h)
		case h.is(hostUnlisted):
			b.Block(code.NotAMember, h.Name, withLogs(fmt.Sprintf("etcd is installed (%s), but is not a member of the cluster", h.Service), h.logs), rejoinRemedy)
		case h.is(hostHalfReplaced):
			b.Block(code.JobInterrupted, h.Name, "a replacement was interrupted here", "run it again")
		case h.is(hostWiped):
			b.Block(code.MemberWiped, h.Name, fmt.Sprintf("it is listed as the member %s, but has no etcd service: it may have been wiped", h.Member.Name), "replace the member")
		case h.is(hostDown) && v.starts(h):
			t.members = append(t.members, h)
			t.down = append(t.down, h)
		case h.is(hostDown, hostHealthy):
			t.members = append(t.members, h)
		}
	}
	// Without the members that are down the others may have no quorum, which is
	// then no fault of theirs.
	excused := len(v.state.voters())-len(t.down) < quorum(len(v.state.voters()))
	for _, h := range t.members {
		waitsForQuorum := excused && h.RunningVersion != ""
		if h.is(hostDown) && !slices.Contains(t.down, h) && !waitsForQuorum {
			v.refuseNotServing(b, h)
		}
		v.warnOfDifferences(b, h)
	}
	for _, m := range v.state.Members {
		if m.Host == "" {
			b.Warn(code.MemberWithoutHost, "", fmt.Sprintf("the member %s is on no etcd host of the inventory", m.describe()), "list its host again, or remove the member")
		}
	}
	return t
}

// warnOfDifferences warns of what differs on a member and will be left so.
func (v *view) warnOfDifferences(b *planBuilder, h *Host) {
	m := h.Member
	if name := h.listed.MemberName; name != "" && m.Name != "" && name != m.Name {
		b.Warn(code.MemberKeepsSetup, h.Name, fmt.Sprintf("the member keeps its name %s, though the inventory says %s", m.Name, name), "")
	}
	if h.movesFrom(m.PeerURLs) {
		b.Warn(code.MemberKeepsSetup, h.Name, fmt.Sprintf("the member keeps its peer URL %s, though the inventory says %s", strings.Join(m.PeerURLs, " "), h.access()), "replace the member to move it")
	}
	for _, p := range []struct{ what, given, has string }{{"data", v.given.DataDir, h.DataDir}, {"binaries", v.given.BinDir, path.Dir(h.Program)}} {
		if p.given != "" && path.IsAbs(p.given) == path.IsAbs(p.has) && path.Clean(p.given) != p.has {
			b.Warn(code.MemberKeepsSetup, h.Name, fmt.Sprintf("the member keeps its %s in %s; %s is for new members only", p.what, p.has, p.given), "")
		}
	}
	if !h.observed.Service.With(driver.Service(v.spec.Service)).Equal(h.observed.Service) {
		b.Warn(code.MemberKeepsSetup, h.Name, "the member keeps its user and its unit options; the given ones are for new members only", "replace the member to change them")
	}
	v.warnOfDeclared(b, h)
	if h.observed.NeedsEnabling() && h.Unfinished == "" {
		b.Warn(code.NotEnabled, h.Name, "etcd will not start at boot", "enable "+v.unitLabel())
	}
}

// An installer is a tool that built a cluster, and would undo a job if it ran
// again as it is set up.
type installer string

const (
	kubespray installer = "Kubespray"
	kubekey3  installer = "KubeKey 3"
	kubekey4  installer = "KubeKey 4"
)

// installer returns the tool that built the cluster, or "". The layout tells it,
// if some member has an environment file that Keelson did not write.
func (v *view) installer() installer {
	foreign := filter(v.state.Hosts, func(h *Host) bool {
		return h.Installed() && h.observed.FileInfo.Exists && !strings.HasPrefix(h.observed.File.Text, envHeader)
	})
	namedByKubeKey := func(h *Host) bool { return h.observed.Settings()[config.EnvName] == "etcd-"+h.Name }
	switch layout := v.spec.Certs.Layout.Name; {
	case len(foreign) == 0:
		return ""
	case layout == "kubekey":
		return kubekey4
	case layout != "kubespray":
		return ""
	case slices.ContainsFunc(foreign, namedByKubeKey):
		return kubekey3
	}
	return kubespray
}

// adviseOfVersion says how to keep the installer from undoing a change of version.
func (v *view) adviseOfVersion(b *planBuilder) {
	version := v.spec.Version
	changes := slices.ContainsFunc(v.runningVersions(), func(v string) bool { return v != version })
	if version == "" || !changes {
		return
	}
	switch v.installer() {
	case kubespray:
		b.Warn(code.InstallerVersion, "", "Kubespray puts its own etcd version back at each run, and members do not start on data of a later minor version",
			fmt.Sprintf("before it runs again, set etcd_version to %s in its inventory (v%s up to Kubespray 2.27), and etcd_binary_checksum if it does not know that release", version, version))
	case kubekey3:
		b.Warn(code.InstallerVersion, "", "KubeKey 3 has its etcd version built in, and installs that on new etcd hosts and with --with-etcd on all",
			"do not let it upgrade etcd or add etcd hosts again; setting etcd.type to external keeps it away from etcd")
	case kubekey4:
		b.Warn(code.InstallerVersion, "", "KubeKey refuses to run with an etcd version below the installed one, and upgrades to one above it",
			fmt.Sprintf("before it runs again, set etcd.etcd_version to v%s in its configuration", version))
	}
}

// adviseOfCA says how to keep the installer from undoing a rotation, and reports
// whether it knows the installer.
func (r *rotationView) adviseOfCA(b *planBuilder) bool {
	cert, key := r.pkiDir.Path(pki.CertFile), r.pkiDir.Path(pki.KeyFile)
	dir := path.Dir(r.spec.Certs.Layout.MemberCA)
	onFirstHost := fmt.Sprintf("on the first etcd host (%s), copy %s, unencrypted, to %s/ca-key.pem, and delete from that directory every member-, admin- and node- certificate of the old CA, with its key",
		r.state.Hosts[0].Name, key, dir)
	if r.replacesCAKeys() {
		onFirstHost = fmt.Sprintf("on the first etcd host (%s), delete from %s every member-, admin- and node- certificate of the old CA, with its key", r.state.Hosts[0].Name, dir)
	}
	const when = "after the rotation and before it runs again: "
	var text, remedy string
	switch r.installer() {
	case kubespray:
		text = "Kubespray copies the first etcd host's certificates to the others, old ones included; it cannot issue with the old key, and with none makes a CA of its own"
		remedy = when + onFirstHost
	case kubekey3:
		text = "KubeKey 3 copies the first etcd host's certificates to the others, old ones included, and cannot issue with the old key"
		remedy = when + onFirstHost + "; and delete pki/etcd in KubeKey's work directory"
	case kubekey4:
		text = "KubeKey keeps the old CA as pki/root.crt in its work directory, and puts it back on the hosts"
		remedy = when + fmt.Sprintf("set etcd.ca_file to %s, and etcd.server_cert_file, etcd.server_key_file, etcd.client_cert_file and etcd.client_key_file to copies of the hosts' new files; "+
			"or, if nothing but etcd rests on root.crt, replace it with %s and root.key with %s, unencrypted, and delete pki/etcd-*", cert, cert, key)
	default:
		return false
	}
	b.Warn(code.InstallerCA, "", text, remedy)
	return true
}
