package etcdtest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/keelson/keelson/transport/transporttest"
)

// A ticket is the content of a member's database file and of its log. Whoever
// holds it has the member's data.
type ticket struct {
	// Cluster is an index into the simulator's clusters.
	Cluster int
	Member  uint64
	// Restored is set until a server has run on the folder.
	Restored bool `json:",omitempty"`
}

const (
	databaseFile = "/member/snap/db"
	logFile      = "/0000000000000000-0000000000000000.wal"
)

func (s *Simulator) writeData(h *transporttest.Host, dataDir, walDir string, c *cluster, m *member, restored bool) {
	text, _ := json.Marshal(ticket{slices.Index(s.clusters, c), m.id, restored})
	for _, dir := range []string{dataDir, dataDir + "/member", path.Dir(dataDir + databaseFile), walDir} {
		if !h.Stat(dir).Exists {
			h.Mkdir(dir, 0o700)
		}
	}
	h.WriteFile(dataDir+databaseFile, text, 0o600)
	h.WriteFile(walDir+logFile, text, 0o600)
	_ = h.Allocate(walDir+logFile, walSegment) // If that fills the disk, no server lasts on it.
}

// readLog returns the ticket in a log folder, and whether there is a log.
func (s *Simulator) readLog(h *transporttest.Host, walDir string) (t ticket, found bool, err error) {
	if !h.Stat(walDir + logFile).Exists {
		return t, false, nil
	}
	text, err := h.ReadFile(walDir + logFile)
	if err != nil || json.Unmarshal(text, &t) != nil || t.Cluster < 0 || t.Cluster >= len(s.clusters) {
		return t, true, errors.New("failed to read WAL: walpb: crc mismatch")
	}
	return t, true, nil
}

// enter finds the server's place: from its data folder if it has one, and only
// otherwise from its initial settings.
func (s *server) enter() error {
	if err := s.roomToStart(); err != nil {
		return err
	}
	t, found, err := s.sim.readLog(s.host, s.config.walDir)
	switch {
	case err != nil:
	case found:
		err = s.resume(t)
	case s.config.settings["initial-cluster-state"] == "existing":
		err = s.join()
	default:
		err = s.bootstrap()
	}
	if err == nil {
		err = s.checkData()
	}
	if err == nil && (!found || t.Restored) {
		s.sim.writeData(s.host, s.config.dataDir, s.config.walDir, s.cluster, s.member, false)
	}
	return err
}

func (s *server) resume(t ticket) error {
	log, _ := s.host.ReadFile(s.config.walDir + logFile)
	if database, err := s.host.ReadFile(s.config.dataDir + databaseFile); err != nil || !slices.Equal(database, log) {
		return errors.New("panic: failed to recover v3 backend from snapshot: the database is missing or does not fit the log")
	}
	s.cluster = s.sim.clusters[t.Cluster]
	if s.member = s.cluster.member(t.Member); s.member == nil {
		return errRemoved
	}
	if t.Restored && s.member.joined {
		return errLostLog
	}
	if s.config.on("force-new-cluster") {
		return errors.New("etcdtest does not simulate force-new-cluster")
	}
	return nil
}

// errLostLog is what happens to a member whose peers remember more of its log
// than it does.
var errLostLog = errors.New("panic: tocommit is out of range. Was the raft log corrupted, truncated, or lost?")

// bootstrap founds a cluster, together with the others that have the same
// initial members and token.
func (s *server) bootstrap() error {
	peers, err := s.config.initialCluster(s.config.name, s.config.peerURLs)
	if err != nil {
		return err
	}
	fresh := newCluster(peers, s.config.token())
	id := fresh.memberAt(s.config.peerURLs).id
	s.cluster = s.sim.register(fresh, id)
	if s.member = s.cluster.member(id); s.member == nil {
		return errRemoved
	}
	if s.member.joined {
		return fmt.Errorf("member %x has already been bootstrapped", id)
	}
	return nil
}

// register returns the known cluster that fresh describes, or else fresh. A
// cluster in which the member has served before and nobody runs is history.
func (s *Simulator) register(fresh *cluster, id uint64) *cluster {
	for _, c := range slices.Backward(s.clusters) {
		if c.id != fresh.id || c.origin != fresh.origin {
			continue
		}
		if m := c.member(id); m != nil && !m.joined || c.find(func(m *member) bool { return m.server != nil }) != nil {
			return c
		}
		break
	}
	s.clusters = append(s.clusters, fresh)
	return fresh
}

// join asks a peer for the member list, which must be the one in the settings.
func (s *server) join() error {
	peers, err := s.config.initialCluster(s.config.name, s.config.peerURLs)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(s.sim.servers, func(o *server) bool {
		listed := slices.ContainsFunc(peers, func(p peer) bool { return overlap(p.urls, o.member.peerURLs) })
		return listed && !s.sim.isolated[s.host.Name()] && s.canDial(o)
	})
	if i < 0 {
		return errors.New("cannot fetch cluster info from peer urls: could not retrieve cluster information from the given URLs")
	}
	c := s.sim.servers[i].cluster
	if len(peers) != len(c.members) {
		return errors.New("error validating peerURLs: member count is unequal")
	}
	for _, p := range peers {
		if c.memberAt(p.urls) == nil {
			return fmt.Errorf("error validating peerURLs: PeerURLs: no match found for %v", p.urls)
		}
	}
	s.cluster, s.member = c, c.memberAt(s.config.peerURLs)
	if s.member.joined {
		return errLostLog
	}
	return nil
}

// checkData refuses to run this version of etcd on the cluster's data.
func (s *server) checkData() error {
	c, minor := s.cluster, s.version.Minor()
	switch data := cmp.Or(c.version, c.dataVersion); {
	case s.member.server != nil:
		return errors.New("another server runs as this member")
	case minor < data:
		return fmt.Errorf("invalid downgrade; server version %s is lower than determined cluster version 3.%d", s.version, data)
	case data > 0 && minor > data+1:
		return fmt.Errorf("server version %s is incompatible with cluster version 3.%d", s.version, data)
	case minor >= 6 && c.v2Data:
		return errors.New("illegal v2store content: detected disallowed custom content in v2store")
	case minor >= 6 && c.v2Request > 0:
		return errV2Request
	}
	return nil
}
