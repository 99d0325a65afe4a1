package etcdtest

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// A cluster is one raft group. The simulator keeps its state once, not on each
// member: a data folder holds only a ticket to it. All access is under the
// simulator's lock.
type cluster struct {
	store
	id uint64
	// origin tells apart clusters with one ID that were restored from different data.
	origin  string
	members []*member
	leader  *member // nil without quorum
	term    uint64
	index   uint64
	// version is the cluster's minor version, as 6 for 3.6, or 0 before it has one.
	version     uint64
	downgrading bool
	v2Data      bool
	// v2Request is the index of the last v2 request that a start would replay, or 0.
	v2Request uint64
	// dataVersion is the minor version of the snapshot that it was restored from.
	dataVersion uint64
	// unsettled is set when a member starts, and makes the next add fail.
	unsettled bool
}

// A member is an entry in a cluster's member list.
type member struct {
	id         uint64
	name       string // empty until a member that was added has started
	peerURLs   []string
	clientURLs []string
	learner    bool

	host   string  // where it last ran
	server *server // nil while it does not run
	joined bool    // it has been part of a quorum, so its peers remember its log
	asked  bool    // its promotion was asked for once
	// index and revision are how far it has followed the leader.
	index    uint64
	revision int64
	// free is the space in its database that defragmentation would release.
	free int64
	// damage is zero if its database is sound. Members that share it hold the same keys.
	damage uint64
}

// hashID derives an ID as etcd does: the same words give the same ID.
func hashID(words ...string) uint64 {
	sum := sha256.Sum256([]byte(strings.Join(words, "\x00")))
	return binary.BigEndian.Uint64(sum[:])
}

// newCluster returns the cluster that an initial-cluster setting describes.
func newCluster(peers []peer, token string) *cluster {
	c := &cluster{store: store{revision: 1}, index: uint64(len(peers)), term: 1}
	var ids []string
	for _, p := range peers {
		m := &member{id: hashID(append([]string{token}, p.urls...)...), name: p.name, peerURLs: p.urls, revision: 1}
		c.members = append(c.members, m)
		ids = append(ids, fmt.Sprint(m.id))
	}
	slices.Sort(ids)
	c.id = hashID(ids...)
	return c
}

func (c *cluster) member(id uint64) *member {
	return c.find(func(m *member) bool { return m.id == id })
}

func (c *cluster) memberAt(peerURLs []string) *member {
	return c.find(func(m *member) bool { return slices.Equal(m.peerURLs, peerURLs) })
}

func (c *cluster) find(match func(*member) bool) *member {
	if i := slices.IndexFunc(c.members, match); i >= 0 {
		return c.members[i]
	}
	return nil
}

// voters counts the voting members that match.
func (c *cluster) voters(match func(*member) bool) int {
	n := 0
	for _, m := range c.members {
		if !m.learner && match(m) {
			n++
		}
	}
	return n
}

func anyMember(*member) bool { return true }

// canLead reports whether m runs and reaches a majority of the voters.
func (c *cluster) canLead(m *member) bool {
	return m != nil && !m.learner && slices.Contains(c.members, m) && c.voters(m.reaches) > c.voters(anyMember)/2
}

// follows reports whether m is the leader or is in touch with it.
func (c *cluster) follows(m *member) bool { return c.leader != nil && c.leader.reaches(m) }

// reaches reports whether both members run and can talk.
func (m *member) reaches(o *member) bool {
	return m.server != nil && o.server != nil && (m == o || m.server.linked(o.server))
}

// elect keeps the leader if it can go on, and otherwise picks the first that can.
func (c *cluster) elect() {
	if c.canLead(c.leader) {
		return
	}
	if c.leader = c.find(c.canLead); c.leader != nil {
		c.term++
		c.index++
	}
}

// replicate brings the members that follow the leader up to date, and lets
// those that were waiting for that start to serve.
func (c *cluster) replicate() {
	for _, m := range c.members {
		if !c.follows(m) {
			continue
		}
		if s := m.server; !s.serving.Load() {
			if m.learner && !m.joined {
				m.damage = c.leader.damage
			}
			m.joined = true
			if s.awaitsEntry() {
				continue
			}
			m.name, m.clientURLs = s.config.name, s.config.clientURLs
			c.index++
			s.serving.Store(true)
		}
	}
	for _, m := range c.members {
		if c.follows(m) {
			m.index, m.revision = c.index, c.revision
		}
	}
}

// maxApplyGap is how far etcd's applied index may trail before it refuses proposals.
const maxApplyGap = 5000

// awaitsEntry reports whether a starting server cannot announce itself yet. One
// that is far behind gets a raft snapshot, which does not count as applied until
// another entry follows it.
func (s *server) awaitsEntry() bool {
	farBehind := s.cluster.index > s.member.index+maxApplyGap
	if farBehind && s.cluster.leader != s.member {
		s.snapshotIndex = s.cluster.index
	}
	return s.snapshotIndex == s.cluster.index
}

// decideVersion raises the cluster version once every member is known to run a
// later one, and ends a downgrade once every member runs its target.
func (c *cluster) decideVersion() {
	if c.leader == nil || c.find(func(m *member) bool { return !c.follows(m) }) != nil {
		return
	}
	low, high := c.leader.server.version.Minor(), uint64(0)
	for _, m := range c.members {
		low, high = min(low, m.server.version.Minor()), max(high, m.server.version.Minor())
	}
	if c.downgrading {
		c.downgrading = high != c.version
	} else {
		c.version = max(c.version, low)
	}
}

// commit appends one revision, if the member that was asked may.
func (c *cluster) commit(via *member, writes ...write) error {
	var size int64
	for _, w := range writes {
		if !w.deleted {
			size += w.size()
		}
	}
	switch {
	case !c.follows(via):
		return rpctypes.ErrGRPCNoLeader
	case c.alarmed("CORRUPT"):
		return rpctypes.ErrGRPCCorrupt
	case size > 0 && c.inUse()+via.free+size > via.server.config.quota:
		c.raise(alarm{via.id, "NOSPACE"})
		return rpctypes.ErrGRPCNoSpace
	case size > 0 && c.alarmed("NOSPACE"):
		return rpctypes.ErrGRPCNoSpace
	case len(writes) == 0:
		return nil
	}
	c.revision++
	c.index++
	for _, w := range writes {
		w.revision = c.revision
		c.log = append(c.log, w)
	}
	c.replicate()
	return nil
}

// add applies etcd's checks on a new member, as the member via sees the cluster.
func (c *cluster) add(via *member, peerURLs []string, learner bool) (*member, error) {
	voters, started := c.voters(anyMember), c.voters(func(m *member) bool { return m.name != "" })
	unsettled := c.unsettled && voters > 1
	c.unsettled = false
	switch {
	case !learner && voters > 1 && started <= (voters+1)/2:
		return nil, rpctypes.ErrGRPCMemberNotEnoughStarted
	case unsettled || c.voters(via.reaches) < voters:
		return nil, rpctypes.ErrGRPCUnhealthy
	case c.find(func(m *member) bool { return overlap(m.peerURLs, peerURLs) }) != nil:
		return nil, rpctypes.ErrGRPCPeerURLExist
	case learner && voters < len(c.members):
		return nil, rpctypes.ErrGRPCTooManyLearners
	}
	c.index++
	m := &member{id: hashID(fmt.Sprint(c.id, c.index, peerURLs)), peerURLs: peerURLs, learner: learner}
	c.members = append(c.members, m)
	return m, nil
}

// promote makes a learner a voter. The first request finds it still catching up.
func (c *cluster) promote(m *member) error {
	switch {
	case m == nil:
		return rpctypes.ErrGRPCMemberNotFound
	case !m.learner:
		return rpctypes.ErrGRPCMemberNotLearner
	case !c.follows(m) || m.server.lag() > 0:
		return rpctypes.ErrGRPCLearnerNotReady
	case !m.asked:
		m.asked = true
		return rpctypes.ErrGRPCLearnerNotReady
	}
	m.learner = false
	c.index++
	return nil
}

// remove takes m off the list unless that would leave too few live voters.
func (c *cluster) remove(via, m *member) error {
	if m == nil {
		return rpctypes.ErrGRPCMemberNotFound
	}
	left := c.voters(anyMember) - 1
	switch {
	case m.learner:
	case c.voters(func(o *member) bool { return o != m && o.name != "" }) <= left/2:
		return rpctypes.ErrGRPCMemberNotEnoughStarted
	case via.reaches(m) && c.voters(via.reaches)-1 <= left/2:
		return rpctypes.ErrGRPCUnhealthy
	}
	if c.follows(m) {
		m.server.fail(errRemoved)
	}
	c.members = slices.DeleteFunc(c.members, func(o *member) bool { return o == m })
	c.index++
	return nil
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(s string) bool { return slices.Contains(b, s) })
}
