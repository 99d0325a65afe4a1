package etcd

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strconv"
	"time"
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
	// Unfinished names the job that was cut short here, such as "join", if any.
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

	at endpoint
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
