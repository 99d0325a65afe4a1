package etcd

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
)

// diagnose says why a host's etcd does not serve the control node, if it does not.
// Only for one that is known to be down does the remedy give anything up.
func (h *Host) diagnose() (keelson.Note, bool) {
	switch {
	case h.Err != nil:
		return code.Note(code.OfHostError(h.Err), h.Name, h.Err.Error(),
			"bring the host back, or if it is gone for good, remove it from the cluster and from the inventory"), true
	case h.Service != Running && h.refusedDataVersion() != "":
		return h.wrongBinaryNote(h.refusedDataVersion()), true
	case h.Service != Running:
		return code.Note(code.MemberDown, h.Name, withLog(fmt.Sprintf("etcd is installed but not running (%s)", h.Service), h.log),
			"repair and start it, or replace the member"), true
	case h.askErr == nil:
		return keelson.Note{}, false
	}
	return diagnoseCall(h.Name, h.askErr), true
}

// diagnoseCall says what the error from calling a running member means.
func diagnoseCall(host string, err error) keelson.Note {
	cause := strings.TrimPrefix(err.Error(), host+": ")
	_, undialled := errors.AsType[dialError](err)
	switch {
	case errors.Is(err, certs.ErrNoCA):
		return code.Note(code.MemberUnauthenticated, host, "etcd runs here, and the PKI directory holds no CA with which to call it",
			"name the right directory, or adopt the cluster's CA")
	case denied(err):
		return code.Note(code.UserDenied, host, "etcd's authentication is on and turns the control node's user away: "+cause, "name a user who has the role root")
	case errors.Is(err, transport.ErrNoForwarding):
		return code.Note(code.NoForwarding, host, cause, "allow TCP forwarding in sshd, or have the transport dial directly")
	case unauthenticated(err):
		return code.Note(code.MemberUnauthenticated, host, "etcd runs, but the control node cannot authenticate with it: "+cause,
			"check the PKI directory and the layout; if the certificates have expired, sync them")
	case undialled:
		return code.Note(code.MemberUnreachable, host, "etcd runs, but the control node cannot reach it: "+cause,
			"check the route and the firewall; it may be serving its other clients")
	}
	return code.Note(code.MemberNotServing, host, "etcd runs but does not serve: "+cause, "read its logs, and check that it reaches its peers")
}

// A dialError says that no connection to a member could be opened.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

// A credentialError says that the control node has no certificate to call with,
// or that a member hung up on seeing it.
type credentialError struct{ error }

func (e credentialError) Unwrap() error { return e.error }

func unauthenticated(err error) bool {
	_, distrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, rejected := errors.AsType[credentialError](err)
	op, ok := errors.AsType[*net.OpError](err)
	alerted := ok && op.Op == "remote error" // how package tls reports the other side's alert
	return distrusted || rejected || alerted
}

// knownDown reports that the host was read, and runs no etcd.
func (h *Host) knownDown() bool { return h != nil && h.Err == nil && h.Service != Running }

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
	leaderless := len(filter(hosts, func(h *Host) bool { return h != nil && errors.Is(h.askErr, errNoLeader) }))
	needed := quorum(len(hosts))
	if down > 0 && len(hosts)-down-leaderless < needed {
		return code.Note(code.QuorumLost, "", fmt.Sprintf("there is no quorum: it takes %d of the %d voters", needed, len(hosts)),
			"bring a majority of the members back; if they are lost for good, "+lastResort)
	}
	return code.Note(code.QuorumUnknown, "", "no leader answers the control node, though a majority of the members may be running",
		"first clear up why each member does not answer, and change nothing until you know that they are down")
}

// refuseUnhealthyMember blocks on a member that a job needs. h is its host, or nil.
func refuseUnhealthyMember(a *agenda, h *Host, m *Member) {
	text := fmt.Sprintf("the member %s is not healthy", m.describe())
	if h.knownDown() || !m.started() {
		a.Block(code.MemberDown, m.Host, text+": "+m.Err.Error(), "repair it first, or remove it and add it again afterwards")
		return
	}
	n := diagnoseCall(m.Host, m.Err)
	if h == nil || h.Err != nil {
		a.Block(code.MemberUnreachable, m.Host, text+": "+m.Err.Error(), "bring it back, or if its host is gone for good, remove the member")
		return
	}
	a.Block(n.Code, m.Host, text+": "+n.Text, n.Remedy)
}
