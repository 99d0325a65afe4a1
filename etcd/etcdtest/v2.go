package etcdtest

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
)

var errV2Request = errors.New("panic: detected disallowed v2 WAL for stage --v2-deprecation=write-only")

// probeHealth does what GET /health does to the cluster. Before 3.5, and with the v2
// API on, it is a v2 request through raft, which crashes every member from 3.6 on.
func (s *server) probeHealth() {
	c, minor := s.cluster, s.version.Minor()
	usesV2 := minor < 5 || minor == 5 && s.config.on("enable-v2")
	if !usesV2 || !c.follows(s.member) {
		return
	}
	c.index++
	c.v2Request = c.index
	for _, m := range c.members {
		if m.server != nil && m.server.version.Minor() >= 6 {
			m.server.fail(errV2Request)
		}
	}
}

// forgetV2Requests drops the last v2 request once every member must have saved a raft
// snapshot after it, whenever it saved the one before.
func (c *cluster) forgetV2Requests() {
	replays := func(m *member) bool {
		if !c.follows(m) {
			return true
		}
		count, _ := strconv.ParseUint(m.server.config.settings["snapshot-count"], 10, 64)
		return c.index-c.v2Request <= cmp.Or(count, 100_000)
	}
	if c.v2Request > 0 && !slices.ContainsFunc(c.members, replays) {
		c.v2Request = 0
	}
}

// v2Verdict returns what "etcdutl check v2store" has against a member's data.
func (c *cluster) v2Verdict() error {
	switch {
	case c.v2Data && c.v2Request > 0:
		return errors.New("detected custom v2 content in both v2store and WAL records")
	case c.v2Data:
		return errors.New("detected custom content in v2store")
	case c.v2Request > 0:
		return errors.New("detected custom v2 content in WAL records")
	}
	return nil
}
