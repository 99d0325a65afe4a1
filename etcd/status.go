package etcd

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// A Report is what [Status] found.
type Report struct {
	// Unit is the cluster's systemd unit. It is empty for plain processes.
	Unit string `json:"unit,omitempty"`
	// ClusterID is zero if no member answered.
	ClusterID ID `json:"clusterID"`
	// Quorum reports that the cluster has a leader and serves.
	Quorum bool `json:"quorum"`
	// FaultTolerance is how many more voters can fail before quorum is lost.
	FaultTolerance int `json:"faultTolerance"`
	// Alarms are those raised, such as "NOSPACE".
	Alarms []string `json:"alarms"`
	// Members has a row for each etcd host, then for each member that has no host.
	Members []MemberStatus `json:"members"`
	// Problems need attention.
	Problems []keelson.Note `json:"problems"`
	// Warnings are worth knowing.
	Warnings []keelson.Note `json:"warnings"`
	// Neighbours has a report for each other cluster on these hosts that uses the
	// same certificates. One that has a problem counts as a problem here too.
	Neighbours []*Report `json:"neighbours,omitempty"`
}

// A MemberStatus is one row of a [Report]. What could not be learnt is zero.
type MemberStatus struct {
	// Host is the inventory name. It is empty for a member outside the inventory.
	Host string `json:"host"`
	// Name and ID are as etcd's member list has them.
	Name string `json:"name"`
	ID   ID     `json:"id"`
	// Role is "leader", "follower" or "learner". It is empty for a host that is
	// not known to be a member.
	Role string `json:"role"`
	// Healthy reports that the member is in touch with a quorum.
	Healthy bool `json:"healthy"`
	// Runtime says what runs it.
	Runtime Runtime `json:"runtime"`
	// Version is the running version. It is empty if the member did not answer.
	Version string `json:"version"`
	// RaftLag is how many entries it has yet to apply of those that the member
	// furthest ahead has. Members answer at slightly different moments, so under
	// load a few mean nothing.
	RaftLag uint64 `json:"raftLag"`
	// Revision is that of its key-value store.
	Revision int64 `json:"revision"`
	// DBSize is the size of its database, DBSizeInUse what defragmenting would
	// leave, and Quota the size at which writes stop, all in bytes.
	DBSize      int64 `json:"dbSize"`
	DBSizeInUse int64 `json:"dbSizeInUse"`
	Quota       int64 `json:"quota"`
	// CertExpiry is the end of the certificate that it serves to clients, or if
	// it does not answer, of the one on its disk.
	CertExpiry time.Time `json:"certExpiry,omitzero"`
	// LastSnapshot is when its host last took one by itself; see [PlanSchedule].
	LastSnapshot time.Time `json:"lastSnapshot,omitzero"`
}

// Status reports on the cluster's health. It changes nothing and needs no
// quorum. The error is for a spec that cannot be used: all that is wrong with the
// cluster is in the report.
func Status(ctx context.Context, tr transport.Transport, spec Spec) (*Report, error) {
	in, err := open(ctx, tr, spec)
	if err != nil {
		return nil, err
	}
	defer in.close()
	others, err := in.openNeighbours(ctx, in.neighboursInService)
	if err != nil {
		return nil, err
	}
	r := in.status(ctx)
	for _, other := range others {
		r.Neighbours = append(r.Neighbours, other.status(ctx))
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	in.judgeNeighbours(r)
	return r, nil
}

// status reads the rest that one cluster's report needs, and has it judged.
func (in *inspector) status(ctx context.Context) *Report {
	in.settle(ctx)
	in.compareIfCorrupt(ctx)
	in.readSchedules(ctx)
	installed := filter(in.state.Hosts, (*Host).Installed)
	disks := make([]*survey, len(installed))
	stored := map[string][]*x509.Certificate{}
	for i, h := range installed {
		disks[i] = in.newSurvey(h.Name, nil)
		disks[i].scratch = h.scratch()
		if h.Member == nil || h.Member.certs == nil {
			stored[h.Name] = in.storedCerts(ctx, h)
		}
	}
	return in.classified().judgeStatus(stored, in.readDisks(ctx, disks))
}

// storedCerts reads a member's certificate and chain from its disk, or returns nil.
// That is the only way to see one that has expired.
func (in *inspector) storedCerts(ctx context.Context, h *Host) []*x509.Certificate {
	name := cmp.Or(h.observed.Settings()["ETCD_CERT_FILE"], in.spec.Certs.Layout.For(h.Name).Server.Cert)
	infos, err := in.tr.Read(ctx, h.Name, transport.Query{Want: transport.Contents, Name: name})
	if err != nil {
		return nil
	}
	chain, _ := pki.ParseCerts(infos[0].Data)
	return chain
}

// report returns the figures, with the rows of the hosts first and in order.
func (s *State) report() *Report {
	r := &Report{ClusterID: s.ClusterID, Alarms: append([]string{}, s.Alarms...)}
	healthy := len(s.healthyVoters(nil))
	r.Quorum, r.FaultTolerance = healthy > 0, max(0, healthy-quorum(len(s.voters())))
	var ahead uint64
	for _, m := range s.Members {
		ahead = max(ahead, m.RaftIndex, m.AppliedIndex)
	}
	for _, h := range s.Hosts {
		row := MemberStatus{Host: h.Name, Version: h.RunningVersion}
		if h.Member != nil {
			row = h.Member.row(ahead)
		}
		if h.Installed() {
			row.Runtime = h.Runtime
		}
		r.Members = append(r.Members, row)
	}
	for _, m := range s.Members {
		if m.Host == "" {
			r.Members = append(r.Members, m.row(ahead))
		}
	}
	return r
}

func (m *Member) row(ahead uint64) MemberStatus {
	row := MemberStatus{
		Host: m.Host, Name: m.Name, ID: m.ID, Role: "follower", Healthy: m.Err == nil, Version: m.Version,
		Revision: m.Revision, DBSize: m.DBSize, DBSizeInUse: m.DBSizeInUse, Quota: m.Quota,
	}
	switch {
	case m.Learner:
		row.Role = "learner"
	case m.Leader:
		row.Role = "leader"
	}
	if m.Version != "" {
		row.RaftLag = ahead - m.AppliedIndex
	}
	return row
}

// OK reports that there is no problem.
func (r *Report) OK() bool { return len(r.Problems) == 0 }

// String returns the report as a table for a person, ending in a newline.
func (r *Report) String() string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "HOST\tMEMBER\tROLE\tHEALTHY\tVERSION\tLAG\tSIZE\tIN USE\tQUOTA\tCERT EXPIRES")
	for _, m := range r.Members {
		healthy, figures, expiry := "no", "-\t-\t-\t-", "-"
		if m.Healthy {
			healthy = "yes"
		}
		if m.Quota != 0 {
			figures = fmt.Sprintf("%d\t%s\t%s\t%s", m.RaftLag, byteSize(m.DBSize), m.inUseText(), m.quotaText())
		}
		if !m.CertExpiry.IsZero() {
			expiry = m.CertExpiry.UTC().Format(time.DateOnly)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n",
			cmp.Or(m.Host, "-"), cmp.Or(m.Name, "-"), cmp.Or(m.Role, "-"), healthy, cmp.Or(m.Version, "-"), figures, expiry)
	}
	_ = w.Flush()
	noAlarms := "none"
	if r.ClusterID == 0 {
		noAlarms = "unknown"
	}
	fmt.Fprintf(&b, "\n%s Alarms: %s.\n", r.summary(), cmp.Or(strings.Join(r.Alarms, ", "), noAlarms))
	for _, part := range []struct {
		title string
		notes []keelson.Note
	}{{"Warnings", r.Warnings}, {"Problems", r.Problems}} {
		if len(part.notes) > 0 {
			fmt.Fprintf(&b, "%s:\n", part.title)
		}
		for _, n := range part.notes {
			fmt.Fprintf(&b, "  - %s\n", strings.ReplaceAll(keelson.Note{Host: n.Host, Text: n.Text}.String(), "\n", "\n      "))
			if n.Remedy != "" {
				fmt.Fprintf(&b, "    remedy: %s\n", n.Remedy)
			}
		}
	}
	for _, n := range r.Neighbours {
		fmt.Fprintf(&b, "\nAlso on these hosts, %s:\n%s", n.Unit, n)
	}
	return b.String()
}

func (m MemberStatus) inUseText() string {
	if versions.Legacy(m.Version) {
		return "-"
	}
	return byteSize(m.DBSizeInUse)
}

func (m MemberStatus) quotaText() string {
	if m.Quota < 0 {
		return "none"
	}
	return fmt.Sprintf("%d%% of %s", m.DBSize*100/m.Quota, byteSize(m.Quota))
}

func (r *Report) hasProblem(c keelson.Code) bool {
	return slices.ContainsFunc(r.Problems, func(n keelson.Note) bool { return n.Code == c })
}

func (r *Report) summary() string {
	switch {
	case r.hasProblem(code.QuorumUnknown) && r.hasProblem(code.UserDenied):
		return "The control node's user is turned away, so the cluster's health is unknown."
	case r.ClusterID == 0:
		return "No member answers."
	case !r.Quorum:
		return fmt.Sprintf("Cluster %s does not serve.", r.ClusterID)
	case r.FaultTolerance == 1:
		return fmt.Sprintf("Cluster %s has quorum and can take 1 failure.", r.ClusterID)
	}
	return fmt.Sprintf("Cluster %s has quorum and can take %d failures.", r.ClusterID, r.FaultTolerance)
}
