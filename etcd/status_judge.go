package etcd

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
)

// The points from which a figure is a problem.
const (
	quotaAlertPercent = 80
	lagAlert          = 5000 // etcd itself refuses proposals this far ahead of what it has applied
)

const (
	alarmNoSpace = "NOSPACE"
	alarmCorrupt = "CORRUPT"
)

// judge fills in the problems and the warnings. The data is compared only under
// the alarm CORRUPT.
func (r *Report) judge(s *State, data comparison) {
	r.Problems, r.Warnings = []keelson.Note{}, []keelson.Note{}
	problem := func(host, text, remedy string) {
		r.Problems = append(r.Problems, keelson.Note{Host: host, Text: text, Remedy: remedy})
	}
	warn := func(host, text, remedy string) {
		r.Warnings = append(r.Warnings, keelson.Note{Host: host, Text: text, Remedy: remedy})
	}
	switch {
	case s.corrupt():
		r.Problems = append(r.Problems, code.Note(code.CorruptAlarm, "", "the alarm CORRUPT is raised, so the cluster takes no writes", ""))
		r.Problems = append(r.Problems, data.problems()...)
	case !r.Quorum && slices.ContainsFunc(s.Hosts, func(h *Host) bool { return !h.vacant() }):
		r.Problems = append(r.Problems, s.quorumNote("restore a snapshot, taken from a member that answers if there is one"))
	}
	if slices.Contains(s.Alarms, alarmNoSpace) {
		problem("", "the alarm NOSPACE is raised, so the cluster takes no writes", s.defragRemedy())
	}
	r.Problems = append(r.Problems, s.hostProblems()...)
	for _, h := range s.Hosts {
		if h.Unfinished != "" {
			problem(h.Name, fmt.Sprintf("the job %q is under way or was cut short", h.Unfinished), "if nobody is running it, run the same command again")
		}
		if h.Installed() && h.forced() {
			problem(h.Name, forcedText, forcedRemedy)
		}
		if h.DiskVersion != "" && h.RunningVersion != "" && h.DiskVersion != h.RunningVersion {
			warn(h.Name, fmt.Sprintf("it runs %s, but would restart as %s", h.RunningVersion, h.DiskVersion), "run etcd apply with the version that you want")
		}
	}
	var versions []string
	for _, m := range r.Members {
		who := cmp.Or(m.Host, m.Name, m.ID.String())
		if m.Version != "" && !slices.Contains(versions, m.Version) {
			versions = append(versions, m.Version)
		}
		if m.Host == "" {
			warn(who, "it is a member, but no etcd host of the inventory is", "add its host to the inventory, or remove the member")
		}
		if m.Role == "learner" {
			warn(who, "it is a learner, and does not vote", "run etcd apply to promote it")
		}
		if m.RaftLag > lagAlert {
			problem(who, fmt.Sprintf("it is %d entries behind", m.RaftLag), "check its disk and its network")
		}
		if m.Quota > 0 && m.DBSize*100/m.Quota >= quotaAlertPercent {
			problem(who, "its database takes "+m.quotaText(), s.defragRemedy()+", or raise quota-backend-bytes")
		}
	}
	if slices.SortFunc(versions, compareVersions); len(versions) > 1 {
		warn("", "the members run different versions: "+strings.Join(versions, ", "), "run etcd apply with the version that you want")
	}
	if s.DowngradingTo != "" {
		warn("", "a downgrade to "+s.DowngradingTo+" is under way", "")
	}
	if n := len(s.voters()); n > 0 && n%2 == 0 {
		warn("", fmt.Sprintf("%d voters survive no more failures than %d would", n, n-1), "")
	}
}

// hostProblems says what is wrong with each host and member that does not serve.
func (s *State) hostProblems() []keelson.Note {
	var notes []keelson.Note
	for _, h := range s.Hosts {
		if n, unhealthy := h.diagnose(); unhealthy && h.OtherCluster == 0 && h.twin == "" && (h.Err != nil || h.Installed()) {
			notes = append(notes, n)
		} else if text := s.hostProblem(h); text != "" {
			note := keelson.Note{Host: h.Name, Text: text}
			if h.OtherCluster != 0 {
				note.Remedy = strayRemedy
			}
			notes = append(notes, note)
		}
	}
	for _, m := range s.Members {
		if m.Host == "" && m.Err != nil {
			notes = append(notes, keelson.Note{Text: fmt.Sprintf("the member %s at %s does not serve: %v", m.label(), strings.Join(m.PeerURLs, ", "), m.Err)})
		}
	}
	return notes
}

func (s *State) hostProblem(h *Host) string {
	switch {
	case h.OtherCluster != 0:
		return fmt.Sprintf("its etcd belongs to another cluster (%s) than the rest", h.OtherCluster)
	case h.twin != "":
		return "its etcd is the same member as that of " + h.twin
	case h.Service == Absent:
		return "etcd is not installed"
	case h.Member == nil && len(s.Members) > 0:
		return "etcd runs, but is not in the member list"
	case h.Member == nil:
		return "etcd runs, but no voter answers"
	}
	return ""
}
