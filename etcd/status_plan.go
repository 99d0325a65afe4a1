package etcd

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
)

// The points from which a figure is a problem.
const (
	quotaAlertPercent = 80
	lagAlert          = 5000 // etcd itself refuses proposals this far ahead of what it has applied
)

// judgeStatus returns one cluster's report. stored holds, by host, the certificates
// of members that presented none.
func (v *view) judgeStatus(stored map[string][]*x509.Certificate, disks []*survey) *Report {
	r := v.state.report()
	if !v.spec.Processes {
		r.Unit = v.unitLabel()
	}
	// What would block a plan is a problem.
	b := v.newPlanBuilder("")
	v.judgeCluster(b, r)
	for i := range r.Members {
		row := &r.Members[i]
		chain := stored[row.Host]
		if m := v.state.member(row.ID); m != nil && m.certs != nil {
			chain = m.certs
		}
		v.judgeCertificate(b, row, chain)
		if h := v.state.host(row.Host); h != nil {
			v.judgeSchedule(b, h, row)
			v.warnOfDeclared(b, h)
		}
	}
	for _, s := range disks {
		s.reportFullDisks(b.Builder)
		s.warnOfScratch(b.Builder)
	}
	r.Problems = append([]keelson.Note{}, b.Blockers...)
	r.Warnings = append([]keelson.Note{}, b.Warnings...)
	return r
}

func (v *view) judgeCluster(b *planBuilder, r *Report) {
	const chooseVersion = "bring the cluster to the version that you want"
	s := v.state
	switch {
	case s.corrupt():
		b.Block(code.CorruptAlarm, "", "the alarm CORRUPT is raised, so the cluster takes no writes", "")
		b.refuse(v.data.problems()...)
	case !r.Quorum && !s.allVacant():
		b.refuse(s.quorumNote("restore the cluster from a survivor's data, or else from a snapshot"))
	}
	if slices.Contains(s.Alarms, etcdapi.AlarmNoSpace) {
		b.Block(code.NoSpaceAlarm, "", "the alarm NOSPACE is raised, so the cluster takes no writes", s.defragRemedy())
	}
	b.refuse(s.hostProblems()...)
	for _, h := range s.Hosts {
		if h.Unfinished != "" {
			b.Block(code.JobInterrupted, h.Name, fmt.Sprintf("the job %q is under way or was interrupted", h.Unfinished), "if nobody is running it, run the same job again")
		}
		if stopped := h.observed.Pod.StoppedSiblings; len(stopped) > 0 {
			b.Block(code.ControlPlaneStopped, h.Name, "a job has stopped "+strings.Join(stopped, ", "), "if nobody is running it, run the same job again")
		}
		refuseRival(b, h)
		warnOfPodHost(b, h)
		if h.Installed() && h.forced() {
			b.Block(code.ForceNewCluster, h.Name, forcedText, forcedRemedy)
		}
		if h.DiskVersion != "" && h.halfRestarted() {
			b.Warn(code.BinaryDiffers, h.Name, fmt.Sprintf("it runs %s, but would restart as %s", h.RunningVersion, h.DiskVersion), chooseVersion)
		}
	}
	var running []string
	for _, m := range r.Members {
		if m.Version != "" {
			running = appendNew(running, m.Version)
		}
		if m.Host == "" {
			b.Warn(code.MemberWithoutHost, m.label(), "it is a member, but no etcd host of the inventory is", "add its host to the inventory, or remove the member")
		}
		if m.Role == "learner" {
			b.Warn(code.LearnerPending, m.label(), "it is a learner, and does not vote", "plan and apply the cluster again, which promotes it")
		}
		if m.RaftLag > lagAlert {
			b.Block(code.MemberLags, m.label(), fmt.Sprintf("it is %d entries behind", m.RaftLag), "check its disk and its network")
		}
		if m.Quota > 0 && m.DBSize*100/m.Quota >= quotaAlertPercent {
			b.Block(code.QuotaNearlyFull, m.label(), "its database takes "+m.quotaText(), s.defragRemedy()+", or raise quota-backend-bytes")
		}
	}
	if len(running) > 1 {
		slices.SortFunc(running, versions.Compare)
		b.Warn(code.VersionsDiffer, "", "the members run different versions: "+strings.Join(running, ", "), chooseVersion)
	}
	if slices.ContainsFunc(running, rejectsV2) {
		for _, h := range filter(s.Hosts, (*Host).servesV2Now) {
			b.Warn(code.V2APIOn, h.Name, "it serves the v2 API beside a member on 3.6 or later, which one health probe would crash", v2OffRemedy)
		}
	}
	if s.DowngradingTo != "" {
		b.Warn(code.DowngradeUnderWay, "", "a downgrade to "+s.DowngradingTo+" is under way", "")
	}
	if n := len(s.voters()); n > 0 && n%2 == 0 {
		b.Warn(code.EvenMemberCount, "", fmt.Sprintf("%d voters survive no more failures than %d would", n, n-1), "")
	}
}

func (m MemberStatus) label() string { return cmp.Or(m.Host, m.Name, m.ID.String()) }

// defragRemedy says how to defragment, which [PlanDefrag] does not do before 3.4.
func (s *State) defragRemedy() string {
	if slices.ContainsFunc(s.Members, func(m *Member) bool { return versions.Legacy(m.Version) }) {
		return "compact, defragment each member and disarm any alarm with etcdctl"
	}
	return "defragment the members"
}

// judgeCertificate puts the end of a member's certificate in its row, and reports
// one that has expired or that a sync would renew.
func (v *view) judgeCertificate(b *planBuilder, row *MemberStatus, chain []*x509.Certificate) {
	if chain == nil {
		return
	}
	row.CertExpiry = chain[0].NotAfter
	_, end := pki.Dates(chain)
	switch {
	case v.now.After(end):
		b.Block(code.CertExpired, row.label(), "its certificate expired on "+leaf.Stamp(end), "sync the certificates")
	case leaf.ExpiresSoon(chain, v.spec.Certs.RenewBefore, v.now):
		b.Block(code.CertExpiresSoon, row.label(), "its certificate expires on "+leaf.Stamp(end), "sync the certificates")
	}
}

// hostProblems says what is wrong with each host and member that does not serve.
func (s *State) hostProblems() []keelson.Note {
	var notes []keelson.Note
	for _, h := range s.Hosts {
		diagnosis, unhealthy := s.diagnose(h)
		switch {
		case h.is(hostForeign):
			notes = append(notes, code.Note(code.TwoClusters, h.Name, fmt.Sprintf("its etcd belongs to another cluster (%s) than the rest", h.OtherCluster), strayRemedy))
		case h.sameMemberAs != "":
			notes = append(notes, code.Note(code.SameMember, h.Name, "its etcd is the same member as that of "+h.sameMemberAs, ""))
		case !h.is(hostUnreachable) && !h.Installed() && !h.inPod():
			notes = append(notes, code.Note(code.NotInstalled, h.Name, "etcd is not installed", s.notInstalledRemedy(h)))
		case s.leftOut(h):
			notes = append(notes, code.Note(code.NotAMember, h.Name, "etcd is installed here, but is not in the member list and does not run",
				"do not start it; "+rejoinRemedy))
		case unhealthy:
			notes = append(notes, diagnosis)
		case h.Member == nil && len(s.Members) > 0:
			notes = append(notes, code.Note(code.NotAMember, h.Name, "etcd runs, but is not in the member list", ""))
		case h.Member == nil:
			notes = append(notes, code.Note(code.NoVoter, h.Name, "etcd runs, but no voter answers", ""))
		}
	}
	for _, m := range s.Members {
		if m.Host == "" && m.Err != nil {
			text := fmt.Sprintf("the member %s at %s does not serve: %v", m.label(), strings.Join(m.PeerURLs, ", "), m.Err)
			notes = append(notes, code.Note(code.MemberNotServing, "", text, ""))
		}
	}
	return notes
}

const rejoinRemedy = "replace the host to have it join afresh, or remove it and take it out of the inventory"

// leftOut reports whether a host's stopped etcd is known to be no member, as after a restore without it.
func (s *State) leftOut(h *Host) bool {
	allPlaced := !slices.ContainsFunc(s.Members, func(m *Member) bool { return m.Host == "" })
	return h.is(hostUnlisted) && h.Service != Running && h.Unfinished == "" && s.leader() != nil && allPlaced
}

func (s *State) allVacant() bool {
	return !slices.ContainsFunc(s.Hosts, func(h *Host) bool { return !h.vacant() })
}

func (s *State) notInstalledRemedy(h *Host) string {
	switch {
	case h.Member != nil && s.leader() != nil:
		return "replace the member"
	case s.leader() != nil:
		return "add it to the cluster, or take the host out of the inventory"
	case s.allVacant():
		return "check the inventory; then restore a backup, or install a new cluster"
	}
	return "" // the quorum comes first
}

// neighboursInService returns the etcds on a host that are under the same certificates and meant to run.
func (v *view) neighboursInService(h *Host) []driver.Neighbour {
	return filter(v.certificateSharers(h), func(n driver.Neighbour) bool { return n.PID != 0 || n.Enabled })
}

// judgeNeighbours adds a problem for each neighbour's report that has one, and names
// every other etcd on the hosts.
func (v *view) judgeNeighbours(r *Report) {
	for _, its := range r.Neighbours {
		if !its.OK() {
			r.Problems = append(r.Problems, code.Note(code.NeighbourUnhealthy, "", "the cluster of "+its.Unit+" has problems", "see its own report"))
		}
	}
	for _, h := range v.reachable() {
		for _, n := range h.neighbours {
			if slices.ContainsFunc(r.Neighbours, func(its *Report) bool { return its.Unit == n.String() }) {
				continue
			}
			state := "is stopped"
			if n.PID != 0 {
				state = "runs"
			}
			r.Warnings = append(r.Warnings, code.Note(code.NeighbourFound, h.Name, fmt.Sprintf("another etcd %s here: %s", state, n), ""))
		}
	}
}
