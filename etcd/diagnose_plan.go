package etcd

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
)

// withLogs appends a service's last lines to a text.
func withLogs(text, logs string) string {
	if logs == "" {
		return text
	}
	return text + "; its last log lines:\n" + logs
}

// diagnose says why a host's etcd does not serve the control node, if it does not.
// Only for one that is known to be down does the remedy give anything up.
func (s *State) diagnose(h *Host) (keelson.Note, bool) {
	podNote, stuck := h.podNote()
	switch {
	case stuck && !h.running():
		return podNote, true
	case h.Err != nil:
		return code.Note(code.OfHostError(h.Err), h.Name, h.Err.Error(), s.unreadRemedy(h.Err)), true
	case h.Service != Running && h.refusedDataVersion() != "":
		return h.wrongBinaryNote(h.refusedDataVersion()), true
	case h.Service != Running:
		return code.Note(code.MemberDown, h.Name, withLogs(fmt.Sprintf("etcd is installed but not running (%s)", h.Service), h.logs), h.downRemedy()), true
	case h.askErr == nil:
		return keelson.Note{}, false
	}
	return diagnoseCall(h.Name, h.askErr), true
}

func (h *Host) downRemedy() string {
	if strings.Contains(h.logs, "disallowed v2 WAL") {
		return "a v2 request crashed it; while another member runs 3.5, set Version to a release of 3.5, which loses nothing, and then upgrade again"
	}
	return "repair and start it, or replace the member"
}

// turnedDown reports whether the error from reading a host shows that it runs.
func turnedDown(err error) bool {
	return slices.Contains([]keelson.Code{code.HostKeyUnknown, code.SudoPasswordMissing, code.PermissionDenied}, code.OfHostError(err))
}

// unreadRemedy says what to do about a host that cannot be read. Only a leader
// can take a member off the list.
func (s *State) unreadRemedy(err error) string {
	switch {
	case turnedDown(err):
		return "the machine runs; correct the login"
	case s.leader() == nil:
		return "find out whether the machine still runs, and bring it back if you can"
	}
	return "bring the host back, or if it is gone for good, remove it from the cluster and from the inventory"
}

// diagnoseCall says what the error from calling a running member means.
func diagnoseCall(host string, err error) keelson.Note {
	cause := strings.TrimPrefix(err.Error(), host+": ")

	switch {
	case errors.Is(err, certs.ErrNoCA):
		return code.Note(code.MemberUnauthenticated, host, "etcd runs here, and the PKI directory holds no CA with which to call it",
			"name the right directory, or adopt the cluster's CA")
	case etcdapi.IsDenied(err):
		return code.Note(code.UserDenied, host, "etcd's authentication is on and turns the control node's user away: "+cause, "set User to one who has the role root")
	case errors.Is(err, transport.ErrNoForwarding):
		return code.Note(code.NoForwarding, host, cause, "allow TCP forwarding in sshd, or have the transport dial directly")
	case etcdapi.IsUnauthenticated(err):
		return code.Note(code.MemberUnauthenticated, host, "etcd runs, but the control node cannot authenticate with it: "+cause,
			"check the PKI directory and the layout; if the certificates have expired, sync them")
	case etcdapi.IsUnreachable(err):
		return code.Note(code.MemberUnreachable, host, "etcd runs, but the control node cannot reach it: "+cause,
			"check the route and the firewall; it may be serving its other clients")
	}
	return code.Note(code.MemberNotServing, host, "etcd runs but does not serve: "+cause, "read its logs, and check that it reaches its peers")
}

// quorumNote says why no leader answers. It offers the caller's remedy, which may
// discard data, only if too many members are known to be down for a quorum to exist.
func (s *State) quorumNote(lastResort string) keelson.Note {
	hosts := s.Hosts
	if len(s.Members) > 0 {
		hosts = nil
		for _, m := range s.voters() {
			hosts = append(hosts, s.host(m.Host))
		}
	} else {
		// A host that is to be added later is no member that is down.
		hosts = filter(hosts, func(h *Host) bool { return !h.vacant() })
	}
	down := len(filter(hosts, (*Host).knownDown))
	leaderless := len(filter(hosts, func(h *Host) bool { return h != nil && errors.Is(h.askErr, etcdapi.ErrNoLeader) }))
	needed := quorum(len(hosts))
	if down > 0 && len(hosts)-down-leaderless < needed {
		return code.Note(code.QuorumLost, "", fmt.Sprintf("there is no quorum: it takes %d of the %d voters", needed, len(hosts)),
			"bring a majority of the members back; if they are lost for good, "+lastResort)
	}
	return code.Note(code.QuorumUnknown, "", "no leader answers the control node, though a majority of the members may be running", s.unknownQuorumRemedy(hosts, len(hosts)-down-needed))
}

// unknownQuorumRemedy says what to find out first. hosts are those of the voters, of
// which the quorum can do without spare more. It names a way out only if losing the
// machines that were not read would cost the quorum.
func (s *State) unknownQuorumRemedy(hosts []*Host, spare int) string {
	unread := hostNames(filter(hosts, func(h *Host) bool { return h != nil && h.Err != nil && !turnedDown(h.Err) }))
	for _, m := range filter(s.voters(), func(m *Member) bool { return m.Host == "" && m.Version == "" }) {
		unread = append(unread, m.label())
	}
	if len(unread) <= max(spare, 0) {
		return "first clear up why each member does not answer, and change nothing until you know that they are down"
	}
	return "find out whether these machines still run, and change nothing until you know: " + strings.Join(unread, ", ") +
		"; only once they are known to be gone for good, take a snapshot from a member that answers, and restore it with them named in Gone"
}
