package etcd

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/internal/job"
)

// A State is what [Inspect] found.
type State struct {
	// Hosts are the inventory's etcd hosts, in its order.
	Hosts []*Host
	// Members is etcd's own member list. It is empty if no member answered.
	Members []*Member
	// ClusterID identifies the cluster that Members belong to.
	ClusterID ID
	// Alarms are those raised, such as "NOSPACE" and "CORRUPT".
	Alarms []string
	// DowngradingTo is the minor version, such as "3.6", to which a downgrade is
	// under way, or empty.
	DowngradingTo string
}

// A Host is what a machine holds of etcd.
type Host struct {
	// Name is the inventory name.
	Name string
	// Err says why the host could not be read. The fields below are then unknown.
	Err error
	// Arch is the architecture as Go names it.
	Arch string
	// Service says whether etcd is installed and running.
	Service ServiceState
	// Runtime says what runs it, or would.
	Runtime Runtime
	// Program is the path of etcd, and DiskVersion the version that it reports,
	// if it is installed and runs.
	Program, DiskVersion string
	// RunningVersion is what the process reports, if it answers.
	RunningVersion string
	// EnvFile and DataDir are the paths of the settings and of the data.
	EnvFile, DataDir string
	// HasData reports that a member's data is there.
	HasData bool
	// Member is the host's entry in [State.Members], or nil.
	Member *Member
	// OtherCluster is set if the host answers for a cluster other than that of
	// the rest, or for one that has split off from it.
	OtherCluster ID
	// Unfinished names the job that was interrupted here, such as "join", if any.
	Unfinished string

	// A pointer, so that printing a Host shows none of it.
	*hostFacts
}

// A ServiceState says whether etcd is installed on a host and running.
type ServiceState string

// The states of the service.
const (
	Absent  ServiceState = "absent"
	Stopped ServiceState = "stopped"
	Failed  ServiceState = "failed" // crashed, and perhaps about to be restarted
	Running ServiceState = "running"
)

// A Runtime is what runs etcd on a host.
type Runtime string

// The runtimes. Members under the first two can be changed; the rest are only read.
const (
	Systemd   Runtime = "systemd"
	Process   Runtime = "process" // see [Spec.Processes]
	StaticPod Runtime = "static pod"
	Container Runtime = "container"
	Unmanaged Runtime = "unmanaged" // a process that is not the unit's
)

// A Member is an entry in etcd's member list, and what it says of itself.
type Member struct {
	// ID identifies the member.
	ID ID
	// Name is empty for a member that was added and has never started.
	Name string
	// Host is the inventory name of its host, or empty if that is not known.
	Host string
	// PeerURLs and ClientURLs are as the member list has them.
	PeerURLs, ClientURLs []string
	// Learner reports that it does not vote, and Leader that it leads.
	Learner, Leader bool
	// Err is nil for a healthy member: a voter that served a linearizable read,
	// or a learner that knows a leader.
	Err error

	// Version is the running version. If it is empty the member did not answer,
	// and the fields below are unknown.
	Version string
	// StorageVersion is the minor version of its data, from etcd 3.6 on.
	StorageVersion string
	// RaftIndex is the last entry that it knows to be committed, and
	// AppliedIndex the last that it has applied.
	RaftIndex, AppliedIndex uint64
	// Revision is that of its key-value store.
	Revision int64
	// DBSize is the size of its database file, DBSizeInUse what defragmenting
	// would leave, and Quota the size at which writes stop, all in bytes.
	DBSize, DBSizeInUse, Quota int64
	// CertExpiry is the end of the certificate that it serves to clients.
	CertExpiry time.Time

	at etcdapi.Endpoint
	// certs is the certificate that it presents to clients, with its chain.
	certs []*x509.Certificate
}

// An ID identifies a member or a cluster. It prints in hexadecimal, as in etcdctl.
type ID uint64

// String returns the ID in hexadecimal.
func (id ID) String() string { return strconv.FormatUint(uint64(id), 16) }

// MarshalText returns the ID in hexadecimal.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads an ID in hexadecimal.
func (id *ID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	if err != nil {
		return fmt.Errorf("%q is not an etcd ID", text)
	}
	*id = ID(n)
	return nil
}

// Installed reports whether the host has etcd as a service, running or not.
func (h *Host) Installed() bool { return h.Err == nil && h.Service != Absent }

// Endpoints returns the client URLs of the voting members.
func (s *State) Endpoints() []string {
	var urls []string
	for _, m := range s.voters() {
		urls = append(urls, m.ClientURLs...)
	}
	return urls
}

// label names a member in a message.
func (m *Member) label() string {
	switch {
	case m.Host != "":
		return m.Host
	case m.Name != "":
		return m.Name
	}
	return m.ID.String()
}

// hasPeerURL reports whether one of the URLs is, as a whole, one of the member's.
func (m *Member) hasPeerURL(urls []string) bool {
	return slices.ContainsFunc(urls, func(u string) bool { return slices.Contains(m.PeerURLs, u) })
}

// started reports whether the member has ever taken part in the cluster.
func (m *Member) started() bool { return len(m.ClientURLs) > 0 }

func (s *State) host(name string) *Host {
	return first(s.Hosts, func(h *Host) bool { return h.Name == name })
}

func (s *State) member(id ID) *Member {
	return first(s.Members, func(m *Member) bool { return m.ID == id })
}

// leader returns the leader, or nil.
func (s *State) leader() *Member {
	return first(s.Members, func(m *Member) bool { return m.Leader && m.Err == nil })
}

func (s *State) voters() []*Member {
	return filter(s.Members, func(m *Member) bool { return !m.Learner })
}

// healthyVoters returns those that serve, apart from one, which may be nil.
func (s *State) healthyVoters(except *Member) []*Member {
	return filter(s.voters(), func(m *Member) bool { return m != except && m.Err == nil })
}

// quorum returns how many of n voters must agree.
func quorum(n int) int { return n/2 + 1 }

// first returns the first item that passes the test, or nil.
func first[T any](list []*T, test func(*T) bool) *T {
	if i := slices.IndexFunc(list, test); i >= 0 {
		return list[i]
	}
	return nil
}

// filter returns a new list of the items that pass the test.
func filter[T any](list []T, test func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !test(item) })
}

// describe names a member in every way by which it can be removed.
func (m *Member) describe() string {
	return strings.TrimSpace(fmt.Sprintf("%s (ID %s, %s)", m.Name, m.ID, strings.Join(m.PeerURLs, " ")))
}

func describeAll(members []*Member) string {
	texts := make([]string, len(members))
	for i, m := range members {
		texts[i] = m.describe()
	}
	return strings.Join(texts, ", ")
}

// aliases returns every name by which a caller may know a member.
func (m *Member) aliases() []string {
	if m == nil {
		return nil
	}
	return append([]string{m.Host, m.Name, m.ID.String()}, m.PeerURLs...)
}

// ids returns the members' IDs, sorted.
func (s *State) ids() []ID {
	ids := make([]ID, len(s.Members))
	for i, m := range s.Members {
		ids[i] = m.ID
	}
	slices.Sort(ids)
	return ids
}

func (s *State) corrupt() bool { return slices.Contains(s.Alarms, etcdapi.AlarmCorrupt) }

func (s *State) largestDB() int64 {
	var largest int64
	for _, m := range s.Members {
		largest = max(largest, m.DBSize)
	}
	return largest
}

func leaderLast(members []*Member) []*Member {
	return slices.Concat(filter(members, func(m *Member) bool { return !m.Leader }), filter(members, func(m *Member) bool { return m.Leader }))
}

func (s *State) allHealthy() error {
	if s.corrupt() {
		return job.Final(errors.New("etcd has raised the alarm CORRUPT"))
	}
	if m := first(s.voters(), func(m *Member) bool { return m.Err != nil }); m != nil {
		return fmt.Errorf("%s is not healthy: %w", m.label(), m.Err)
	}
	if s.leader() == nil {
		return errors.New("there is no leader")
	}
	return nil
}

// survivesRemoval makes sure that the cluster has a quorum without a member.
func (s *State) survivesRemoval(m *Member) error {
	rest := filter(s.voters(), func(o *Member) bool { return o != m })
	healthy := len(s.healthyVoters(m))
	switch {
	case len(rest) == 0:
		return errors.New("it is the only voting member")
	case healthy < quorum(len(rest)):
		var down []string
		for _, o := range filter(rest, func(o *Member) bool { return o.Err != nil }) {
			down = append(down, o.label())
		}
		return fmt.Errorf("that would break the quorum: the %d voters left need %d to serve, and %d would (not %s)", len(rest), quorum(len(rest)), healthy, strings.Join(down, ", "))
	}
	return nil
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

// snapshotSources returns the members to take a snapshot from, the best first:
// healthy ones with the leader last, as it has enough to do, or else the one
// that is furthest ahead.
func (s *State) snapshotSources() []*Member {
	if healthy := s.healthyVoters(nil); len(healthy) > 0 {
		return leaderLast(healthy)
	}
	answering := filter(s.voters(), func(m *Member) bool { return m.Version != "" })
	if len(answering) == 0 {
		return nil
	}
	return []*Member{slices.MaxFunc(answering, func(a, b *Member) int { return cmp.Compare(a.AppliedIndex, b.AppliedIndex) })}
}

func hostNames(hosts []*Host) []string {
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.Name
	}
	return names
}

// appendNew appends the items that the list does not have yet.
func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

func firstOf(list []string) string {
	if len(list) == 0 {
		return ""
	}
	return list[0]
}

func countOf(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// byteSize writes a size for a person.
func byteSize(n int64) string {
	switch {
	case n >= 1<<30:
		return fmt.Sprintf("%.1f GiB", float64(n)/(1<<30))
	case n >= 1<<20:
		return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20))
	}
	return fmt.Sprintf("%d KiB", (n+1023)>>10)
}

// clone returns a copy that can be changed without affecting s.
func (s *State) clone() *State {
	own := *s
	own.Hosts, own.Members = nil, nil
	own.Alarms = slices.Clone(s.Alarms)
	for _, m := range s.Members {
		own.Members = append(own.Members, new(*m))
	}
	for _, h := range s.Hosts {
		h = h.clone()
		if h.Member != nil {
			h.Member = own.member(h.Member.ID)
		}
		own.Hosts = append(own.Hosts, h)
	}
	return &own
}
