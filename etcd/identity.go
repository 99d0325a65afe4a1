package etcd

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/code"
)

// refuseMixUp blocks a job that takes a host's member away, if that host's entry
// in the inventory leads to another's machine, or another's to its machine.
func (c *cluster) refuseMixUp(a *agenda, subject *Host) {
	if subject == nil {
		return
	}
	for _, other := range c.state.Hosts {
		if why := cmp.Or(c.mistakenFor(subject, other), c.mistakenFor(other, subject)); why != "" {
			a.Block(code.HostsMixedUp, subject.Name, why, "correct the two hosts' addresses in the inventory")
		}
	}
}

// mistakenFor says why the machine that was reached as h is really other, or returns "".
func (c *cluster) mistakenFor(h, other *Host) string {
	// A disk that was copied from other is no mix-up: its settings do not fit the machine.
	if h == other || !h.configured() {
		return ""
	}
	env := h.settings()
	var peerHosts []string
	for _, u := range splitList(env[envPeerURLs]) {
		peerHosts = append(peerHosts, hostOf(u))
	}
	// Each sign holds what the machine has, and what the inventory expects of a host.
	signs := []struct {
		what     string
		has      []string
		expected func(*Host) string
	}{
		{"peer address", peerHosts, func(h *Host) string { return cmp.Or(h.listed.AccessAddress, h.listed.Address) }},
		{"member name", []string{env[envName]}, c.fixedMemberName},
		{"certificate", []string{env["ETCD_CERT_FILE"]}, func(h *Host) string { return c.spec.Certs.Layout.For(h.Name).Server.Cert }},
	}
	for _, sign := range signs {
		own, theirs := sign.expected(h), sign.expected(other)
		isOwn := own != "" && slices.Contains(sign.has, own)
		if theirs != "" && slices.Contains(sign.has, theirs) && !isOwn {
			return fmt.Sprintf("the etcd that is reached as %s has the %s of %s, %s", h.Name, sign.what, other.Name, theirs)
		}
	}
	return ""
}

// fixedMemberName returns the name of a host's member, or "" if that depends on
// the inventory's order.
func (c *cluster) fixedMemberName(h *Host) string {
	name := cmp.Or(h.listed.MemberName, c.spec.layoutFor(h.Name).MemberName)
	if strings.Contains(name, "{n}") {
		return ""
	}
	return name
}
