package etcd

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/code"
)

// A memberRequest says what a new member is to be.
type memberRequest struct {
	name, version string
	// donor is the member whose settings it inherits, or nil. donorEnv is what
	// the donor's environment file will set by then.
	donor    *Host
	donorEnv map[string]string
	// peerURLs and clientURLs are those of the member that it replaces, if any.
	peerURLs, clientURLs []string
}

// newMember works out a new member's settings, less those for finding its peers.
func (c *cluster) newMember(a *agenda, h *Host, r memberRequest) newcomer {
	ports := c.hostSpec(h)
	site := config.Site{
		Address: h.address(), Access: h.access(), Addresses: h.addresses,
		ClientPort: cmp.Or(portOf(firstOf(r.clientURLs)), ports.ClientPort),
		PeerPort:   cmp.Or(portOf(firstOf(r.peerURLs)), ports.PeerPort),
	}
	env := defaultEnv(site)
	if r.donor != nil {
		env = overlay(env, c.inheritedFlags(a, r.donor, r.donorEnv, h, site))
	}
	h.keepURLs(env, r.peerURLs, r.clientURLs)
	l := c.spec.Certs.Layout.For(h.Name)
	env = overlay(env, map[string]string{
		envName:                     r.name,
		envDataDir:                  h.DataDir,
		"ETCD_TRUSTED_CA_FILE":      l.MemberCA,
		"ETCD_CERT_FILE":            l.Server.Cert,
		"ETCD_KEY_FILE":             l.Server.Key,
		"ETCD_PEER_TRUSTED_CA_FILE": l.MemberCA,
		"ETCD_PEER_CERT_FILE":       l.Peer.Cert,
		"ETCD_PEER_KEY_FILE":        l.Peer.Key,
		"ETCDCTL_ENDPOINTS":         firstOf(splitList(env[envClientURLs])),
		"ETCDCTL_CACERT":            l.MemberCA,
		"ETCDCTL_CERT":              l.Admin.Cert,
		"ETCDCTL_KEY":               l.Admin.Key,
	})
	if h.walDir != "" {
		env[envWALDir] = h.walDir
	}
	env, _ = c.configure(h, env, r.version)
	return newcomer{h, r.version, env}
}

// defaultEnv returns the settings of a member that has no peer to follow.
func defaultEnv(site config.Site) map[string]string {
	listen := []string{httpsURL(site.Address, site.ClientPort)}
	if loopback := loopbackFor(site.Address); loopback != "" {
		listen = append(listen, httpsURL(loopback, site.ClientPort))
	}
	return map[string]string{
		envClientURLs:                httpsURL(site.Access, site.ClientPort),
		envPeerURLs:                  httpsURL(site.Access, site.PeerPort),
		envListenClient:              strings.Join(listen, ","),
		envListenPeer:                httpsURL(site.Address, site.PeerPort),
		"ETCD_CLIENT_CERT_AUTH":      "true",
		"ETCD_PEER_CLIENT_CERT_AUTH": "true",
	}
}

// loopbackFor returns the loopback address on which a member also listens, or ""
// if its own address is one: several such members may share a machine.
func loopbackFor(address string) string {
	ip, err := netip.ParseAddr(address)
	switch {
	case err != nil || ip.IsLoopback():
		return ""
	case ip.Is4():
		return "127.0.0.1"
	}
	return "::1"
}

// inheritedFlags returns those of a donor's settings that a new member on h shares.
func (c *cluster) inheritedFlags(a *agenda, donor *Host, env map[string]string, h *Host, site config.Site) map[string]string {
	env = overlay(env, donor.pinned)
	refuseUnreproducible(a, donor, env)
	from := config.Site{
		Address: donor.address(), Access: donor.access(),
		ClientPort: portOf(firstOf(splitList(env[envClientURLs]))),
		PeerPort:   portOf(firstOf(splitList(env[envPeerURLs]))),
	}
	maps.DeleteFunc(env, func(name, _ string) bool {
		givenToDonorAlone := c.hostSpec(donor).Settings[name] != c.spec.Settings[name]
		return givenToDonorAlone || name == envUnsupportedArch || strings.HasPrefix(name, "ETCDCTL_")
	})
	urls, dropped := config.MoveURLs(env, from, site)
	if len(dropped) > 0 {
		a.Warn(code.URLDropped, h.Name, fmt.Sprintf("it has no address for these URLs of %s, and goes without: %s", donor.Name, strings.Join(dropped, ", ")), "")
	}
	maps.DeleteFunc(env, func(name, _ string) bool {
		return slices.Contains([]config.Meaning{config.Own, config.Credential, config.Address, config.Discovery}, config.MeaningOf(name))
	})
	return overlay(env, urls)
}

// keepURLs gives env the URLs of the member that was on the host, and listeners
// for them. An inventory that names another address moves the member instead.
func (h *Host) keepURLs(env map[string]string, peerURLs, clientURLs []string) {
	if len(peerURLs) == 0 || h.movesFrom(peerURLs) {
		return
	}
	for _, port := range []struct {
		advertise, listen string
		urls              []string
	}{{envPeerURLs, envListenPeer, peerURLs}, {envClientURLs, envListenClient, clientURLs}} {
		kept := filter(port.urls, h.mayAdvertise)
		if len(kept) == 0 {
			continue
		}
		listeners := splitList(env[port.listen])
		for _, u := range kept {
			if h.hasAddress(hostOf(u)) && !slices.ContainsFunc(listeners, func(l string) bool { return covers(l, u) }) {
				listeners = append(listeners, u)
			}
		}
		env[port.advertise] = strings.Join(kept, ",")
		env[port.listen] = strings.Join(listeners, ",")
	}
}

// movesFrom reports whether the inventory names an address that none of the URLs has.
func (h *Host) movesFrom(urls []string) bool {
	named := h.listed.Address != "" || h.listed.AccessAddress != ""
	return named && !slices.ContainsFunc(urls, func(u string) bool { return hostOf(u) == h.access() })
}

// mayAdvertise reports whether a URL can lead to the host: it has a name, or one of its addresses.
func (h *Host) mayAdvertise(url string) bool {
	_, err := netip.ParseAddr(hostOf(url))
	return err != nil || hostOf(url) == h.access() || h.hasAddress(hostOf(url))
}

func (h *Host) hasAddress(text string) bool {
	ip, err := netip.ParseAddr(text)
	return err == nil && slices.Contains(h.addresses, ip)
}

// covers reports whether a listener accepts the connections made to a URL.
func covers(listener, url string) bool {
	ip, _ := netip.ParseAddr(hostOf(listener))
	return portOf(listener) == portOf(url) && (ip.IsUnspecified() || hostOf(listener) == hostOf(url))
}

// followPorts gives new members the ports that all installed members have, where
// the caller chose none. given is the spec as the caller wrote it.
func (c *cluster) followPorts(given Spec) {
	shared := func(variable string) int {
		var ports []int
		for _, h := range filter(c.state.Hosts, (*Host).Installed) {
			if port := portOf(firstOf(splitList(h.settings()[variable]))); port != 0 && !slices.Contains(ports, port) {
				ports = append(ports, port)
			}
		}
		if len(ports) != 1 {
			return 0
		}
		return ports[0]
	}
	client, peer := cmp.Or(given.ClientPort, shared(envClientURLs)), cmp.Or(given.PeerPort, shared(envPeerURLs))
	for name, spec := range c.spec.Hosts {
		spec.ClientPort = cmp.Or(given.Hosts[name].ClientPort, client, spec.ClientPort)
		spec.PeerPort = cmp.Or(given.Hosts[name].PeerPort, peer, spec.PeerPort)
		c.spec.Hosts[name] = spec
	}
}
