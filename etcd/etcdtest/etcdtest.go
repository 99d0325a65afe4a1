// Package etcdtest simulates etcd on the in-memory hosts of package
// transporttest, so that code which installs, upgrades or restores etcd can be
// tested in milliseconds.
//
// A [Simulator] teaches the hosts to run the fake programs of a [Release]. From
// there on things happen as on real hosts: systemd starts what the unit names,
// the server takes its settings from its environment, keeps a data folder, finds
// its peers, and serves etcd's gRPC API, /version and /health over TLS with the
// certificates that it finds on its host. Every request goes through
// [transporttest.Hosts.Do] with the Op "etcd " and the method's name, so it is
// recorded, and faults reach it.
//
// # What is simulated
//
//   - Members, learners, quorum and the leader, with etcd's refusals to add,
//     promote and remove.
//   - Cluster and storage versions, the downgrade API, and a server's refusal to
//     start on data that is too old or too new, on v2 data, or on a fatal setting.
//   - The v2 request that /health makes on 3.4, and on 3.5 with enable-v2. It
//     crashes members from 3.6 on until a raft snapshot covers it.
//   - A server that starts over 5,000 entries behind does not serve until the
//     cluster commits another.
//   - Keys with revisions, compaction, the quota, alarms, hashes and defragmentation.
//   - Snapshots in etcd's file format, "snapshot restore" and "check v2store".
//   - TLS: the leaf is read at each handshake and the CA bundle only at start.
//     Peers that do not trust each other form no quorum, but those that are
//     connected stay so until one restarts.
//   - Disk space: a WAL takes 64 MB, and a server crashes unless as much again is free.
//   - Authentication by the common name of a client certificate.
//   - kubeadm's static pods, with a kubelet and an API server: see [Simulator.InitKubeadm].
//
// # What differs
//
// Nothing takes time. Where etcd would leave a request hanging, as it does
// without quorum, the request fails at once. Where etcd refuses for a while, as
// it does an add after a member's start and the promotion of a new learner, the
// first request is refused. There are no watches, leases, transactions or
// configuration files.
package etcdtest

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

// A Simulator is etcd on a set of fake hosts. It is safe for concurrent use. Its
// methods look on or interfere from outside, and are not recorded as calls.
//
// The hosts may hold several clusters. Methods that name no host are about the
// one that last gained a quorum.
type Simulator struct {
	hosts *transporttest.Hosts
	// kubePKI and clusterInfo are set by InitKubeadm.
	kubePKI     *kubePKIMaker
	clusterInfo atomic.Pointer[clusterInfo]

	// mu guards all that follows, and every cluster, member and server.
	mu       sync.Mutex
	clusters []*cluster
	current  *cluster
	started  []*server
	servers  []*server // those that still run
	isolated map[string]bool
	lag      map[string]uint64
	outages  []string
	stalls   []string
	starved  []string
	nodes    map[string]*kubeNode
}

// New teaches the hosts to run fake releases of etcd. The servers are stopped
// when the test ends.
func New(t testing.TB, hosts *transporttest.Hosts) *Simulator {
	s := &Simulator{hosts: hosts, isolated: map[string]bool{}, lag: map[string]uint64{}, nodes: map[string]*kubeNode{}}
	for _, h := range hosts.All() {
		s.Teach(h)
	}
	t.Cleanup(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, srv := range s.started {
			srv.end()
			srv.hangUp()
		}
	})
	return s
}

// Teach does for a host that was added later what [New] did for the others.
func (s *Simulator) Teach(h *transporttest.Host) {
	for _, name := range []string{"etcd", "etcdctl", "etcdutl"} {
		h.SetProgram(name, s.run)
	}
	h.SetDaemon("etcd", s.start)
	h.SetProgram(driver.SnapshotScript, s.takeScheduledSnapshot)
	h.SetProgram("dd", s.copyDatabase)
}

// StartProcess runs a server that belongs to no unit, such as a static pod's.
// It takes its settings from the Args and Env of p, and shows as that process.
func (s *Simulator) StartProcess(h *transporttest.Host, r Release, p transport.Process) (stop func(), err error) {
	if len(p.Args) == 0 {
		return nil, errors.New("etcdtest: the process has no Args")
	}
	end := h.SetProcess(p)
	daemon, err := s.start(transporttest.Invocation{Host: h, Args: p.Args, Env: p.Env, Executable: r.Program("etcd")}, func(error) { end() })
	if err != nil {
		end()
		return nil, err
	}
	return func() { daemon.Stop(); end() }, nil
}

// A Cluster is a picture of the simulated cluster.
type Cluster struct {
	// ID changes with the cluster's token.
	ID uint64
	// Version is the cluster version, such as "3.6", or empty before it has one.
	Version string
	// Downgrading reports that a downgrade to Version is under way.
	Downgrading bool
	// Leader is the leader's host. It is empty without quorum.
	Leader string
	// Members are in the order in which they were added.
	Members []Member
	// Data holds the keys and their values, as of Revision.
	Data     map[string]string
	Revision int64
	// Alarms names those raised, such as "NOSPACE".
	Alarms []string
}

// A Member is an entry in a [Cluster]'s member list.
type Member struct {
	// ID is as etcd's API gives it.
	ID uint64
	// Name and Host are empty for a member that was added and never started.
	Name, Host string
	// PeerURLs are sorted.
	PeerURLs []string
	// Learner reports that it does not vote.
	Learner bool
	// Version is what it runs, or empty if it does not run.
	Version string
	// Healthy reports that it is the leader or in touch with it.
	Healthy bool
	// Free is the number of bytes that defragmenting it would release.
	Free int64
}

// Cluster describes the cluster. It is the zero value until one has formed.
func (s *Simulator) Cluster() Cluster {
	var out Cluster
	_ = s.withCluster(func(c *cluster) error {
		out = Cluster{ID: c.id, Downgrading: c.downgrading, Revision: c.revision, Data: map[string]string{}}
		if c.version > 0 {
			out.Version = fmt.Sprintf("3.%d", c.version)
		}
		if c.leader != nil {
			out.Leader = c.leader.host
		}
		for _, m := range c.members {
			member := Member{ID: m.id, Name: m.name, Host: m.host, PeerURLs: slices.Clone(m.peerURLs), Learner: m.learner, Healthy: c.follows(m), Free: m.free}
			if m.server != nil {
				member.Version = m.server.version.String()
			}
			out.Members = append(out.Members, member)
		}
		for key, w := range c.at(c.revision) {
			out.Data[key] = w.value
		}
		for _, a := range c.alarms {
			out.Alarms = append(out.Alarms, a.kind)
		}
		return nil
	})
	return out
}

// Outages says, in order, each time that a cluster lost its quorum and why. It
// is empty if quorum has held ever since it formed.
func (s *Simulator) Outages() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.outages)
}

// Stalls says, in order, each time that a leader was stopped, removed or
// defragmented when another member could have taken over first.
func (s *Simulator) Stalls() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.stalls)
}

// Forgive forgets the outages and stalls so far, such as those of a test's set-up.
func (s *Simulator) Forgive() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outages, s.stalls = nil, nil
}

// Put writes a key as a client would. It fails without quorum, under an alarm,
// and beyond the quota, which raises NOSPACE.
func (s *Simulator) Put(key, value string) error {
	return s.withCluster(func(c *cluster) error {
		if c.leader == nil {
			return errors.New("etcdtest: the cluster has no quorum")
		}
		return c.commit(c.leader, write{key: key, value: value})
	})
}

// SetLeader hands leadership to the member on a host.
func (s *Simulator) SetLeader(host string) error {
	return s.withMember(host, func(c *cluster, m *member) error {
		if !c.canLead(m) {
			return fmt.Errorf("etcdtest: the member on %s cannot lead", host)
		}
		c.leader = m
		c.term++
		return nil
	})
}

// RaiseAlarm raises "NOSPACE" or "CORRUPT" for the member on a host.
func (s *Simulator) RaiseAlarm(host, kind string) error {
	if kind != "NOSPACE" && kind != "CORRUPT" {
		return fmt.Errorf("etcdtest: etcd has no alarm %q", kind)
	}
	return s.withMember(host, func(c *cluster, m *member) error { c.raise(alarm{m.id, kind}); return nil })
}

// Fragment grows each member's database by bytes that defragmenting releases.
func (s *Simulator) Fragment(bytes int64) error {
	return s.withCluster(func(c *cluster) error {
		for _, m := range c.members {
			m.free += bytes
		}
		return nil
	})
}

// SetAuth turns authentication on, with the role root for the named users and no
// rights for any other. With no name it turns it off.
func (s *Simulator) SetAuth(admins ...string) error {
	return s.withCluster(func(c *cluster) error { c.admins = append([]string(nil), admins...); return nil })
}

// SetV2Data says whether the v2 store holds data of the user's, with which
// "etcdutl check v2store" fails and etcd 3.6 does not start.
func (s *Simulator) SetV2Data(present bool) error {
	return s.withCluster(func(c *cluster) error { c.v2Data = present; return nil })
}

// SetIsolated cuts a host's server off from its peers, or ends that. Clients
// still reach it.
func (s *Simulator) SetIsolated(host string, isolated bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isolated[host] = isolated
	s.settle(host + " was isolated")
}

// SetLag makes a host's server report a raft index that many entries behind.
// A learner that lags cannot be promoted.
func (s *Simulator) SetLag(host string, entries uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lag[host] = entries
}

func (s *Simulator) withCluster(do func(*cluster) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settle("")
	if s.current == nil {
		return errors.New("etcdtest: no cluster has formed")
	}
	return do(s.current)
}

func (s *Simulator) withMember(host string, do func(*cluster, *member) error) error {
	return s.withCluster(func(c *cluster) error {
		m := c.find(func(m *member) bool { return m.host == host })
		if m == nil {
			return fmt.Errorf("etcdtest: the cluster has no member on %s", host)
		}
		return do(c, m)
	})
}

// settle does at once what raft would do in time. The event is what has just
// happened, for the record if it cost a quorum.
func (s *Simulator) settle(event string) {
	s.starve()
	for _, c := range s.clusters {
		before := c.leader
		c.elect()
		switch {
		case before == nil && c.leader != nil:
			s.current = c
		case before != nil && c.leader == nil:
			s.outage("quorum was lost when %s", event)
		case before != nil && before.server == nil && slices.Contains(c.members, before):
			s.stall("%s stopped while it was the leader", before.host)
		}
		c.replicate()
		c.decideVersion()
	}
}

func (s *Simulator) outage(format, what string) {
	s.outages = append(s.outages, fmt.Sprintf(format, what))
}
func (s *Simulator) stall(format, what string) {
	s.stalls = append(s.stalls, fmt.Sprintf(format, what))
}
