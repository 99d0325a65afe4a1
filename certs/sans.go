package certs

import (
	"cmp"
	"errors"
	"net/url"
	"slices"

	"github.com/keelson/keelson/internal/leaf"
)

// clientSAN is the SAN of a new client certificate. etcd's peer port lets in a
// certificate with no SANs from any address, and one with this from none.
const clientSAN = "etcd-client.invalid"

// sansFor returns the names without which a member's pair does not work, and
// those that a new certificate gets besides.
func (c *cluster) sansFor(h *Host, p *HeldPair) (needed, usual []string, err error) {
	if !p.presentedByEtcd() {
		return nil, nil, nil
	}
	if h.host.Err != nil {
		return nil, nil, h.host.Err
	}
	var configured []string
	for _, u := range []Use{Server, Peer} {
		if !p.has(u) {
			continue
		}
		advertise, listen := urlFlags(u)
		for _, s := range h.flagSets {
			urls := slices.Concat(s.urls(advertise), s.urls(listen))
			configured = append(configured, mapped(urls, (*url.URL).Hostname)...)
		}
	}
	// What etcd was configured with is not ours to refuse.
	configured, _ = leaf.ParseSANs(configured)
	// The default route is only a guess, which anything better overrules.
	address := h.host.Address
	if len(configured) == 0 && len(c.SANs[h.Name]) == 0 {
		address = cmp.Or(address, h.address)
		if cmp.Or(address, h.host.AccessAddress) == "" {
			return nil, nil, errors.New("it has no address in the inventory and no default route; give it an address")
		}
	}
	given := slices.DeleteFunc([]string{address, h.host.AccessAddress}, func(s string) bool { return s == "" })
	needed, err = leaf.ParseSANs(slices.Concat(given, h.host.SANs, c.SANs[h.Name], configured))
	if err != nil {
		return nil, nil, err
	}
	usual = []string{h.Name, h.address, "localhost", "127.0.0.1", "::1"}
	if p.has(Server) {
		usual = append(usual, h.layout.SANs...)
	}
	// An inventory name need not be a DNS name.
	usual, _ = leaf.ParseSANs(usual)
	return needed, usual, nil
}
