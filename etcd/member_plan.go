package etcd

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/internal/code"
)

// This file works out a new member, for an install, a join, a replacement or a restore.

// A newcomer is a member that is about to be made on a host.
type newcomer struct {
	host    *Host
	version string
	env     map[string]string // all but the settings for finding its peers
	// service is that of its new unit, or nil if it runs under the definition that is there.
	service  *driver.Service
	schedule driver.Schedule
}

// user returns the user as whom it will run, or "" for the default.
func (n newcomer) user() string {
	if n.service != nil {
		return n.service.User
	}
	return n.host.observed.User()
}

func (n newcomer) name() string { return n.env[config.EnvName] }

func (n newcomer) peerURLs() []string { return config.List(n.env[config.EnvPeerURLs]) }

func (n newcomer) clientURLs() []string { return config.List(n.env[config.EnvClientURLs]) }

func (n newcomer) details() []string {
	files := fmt.Sprintf("binary %s, environment file %s", n.host.Program, n.host.EnvFile)
	if n.host.inPod() {
		files = "manifest " + n.host.EnvFile
	}
	lines := []string{
		fmt.Sprintf("clients %s, peers %s", n.env[config.EnvClientURLs], n.env[config.EnvPeerURLs]),
		files + ", data " + n.host.DataDir,
	}
	if s := n.service; s != nil && (s.User != "" || len(s.Options) > 0) {
		words := []string{"user " + cmp.Or(s.User, "root")}
		for _, name := range slices.Sorted(maps.Keys(s.Options)) {
			words = append(words, name+"="+s.Options[name])
		}
		lines = append(lines, strings.Join(words, ", "))
	}
	if n.schedule.On() {
		lines = append(lines, describeSchedule(n.schedule))
	}
	return lines
}

// A memberRequest says what a new member is to be.
type memberRequest struct {
	name, version string
	// donor is the member whose settings it inherits, or nil. donorEnv is what
	// the donor's environment file will set by then.
	donor    *Host
	donorEnv map[string]string
	// fromBackup says that the donor is a member of a backup, whose settings suit its data.
	fromBackup bool
	// peerURLs and clientURLs are those of the member that it replaces, if any.
	peerURLs, clientURLs []string
}

// newMember works out a new member's settings, less those for finding its peers.
func (v *view) newMember(b *planBuilder, h *Host, r memberRequest) newcomer {
	ports := v.hostSpec(h)
	site := config.Site{
		Address: h.address(), Access: h.access(), Addresses: h.addresses,
		ClientPort: cmp.Or(config.PortOf(firstOf(r.clientURLs)), ports.ClientPort),
		PeerPort:   cmp.Or(config.PortOf(firstOf(r.peerURLs)), ports.PeerPort),
	}
	env := defaultEnv(site)
	if r.donor != nil {
		env = config.Overlay(env, v.inheritedFlags(b, r.donor, r.donorEnv, h, site))
	}
	if !r.fromBackup {
		env = v.withDeclared(b, h, env, r.version, r.donor != nil)
	}
	h.keepURLs(env, r.peerURLs, r.clientURLs)
	l := v.spec.Certs.Layout.For(h.Name)
	env = config.Overlay(env, map[string]string{
		config.EnvName:              r.name,
		config.EnvDataDir:           h.DataDir,
		"ETCD_TRUSTED_CA_FILE":      l.MemberCA,
		"ETCD_CERT_FILE":            l.Server.Cert,
		"ETCD_KEY_FILE":             l.Server.Key,
		"ETCD_PEER_TRUSTED_CA_FILE": l.MemberCA,
		"ETCD_PEER_CERT_FILE":       l.Peer.Cert,
		"ETCD_PEER_KEY_FILE":        l.Peer.Key,
		"ETCDCTL_ENDPOINTS":         firstOf(config.List(env[config.EnvClientURLs])),
		"ETCDCTL_CACERT":            l.MemberCA,
		"ETCDCTL_CERT":              l.Admin.Cert,
		"ETCDCTL_KEY":               l.Admin.Key,
	})
	if h.observed.WALDir != "" {
		env[config.EnvWALDir] = h.observed.WALDir
	}
	env, _ = v.configure(h, env, r.version)
	n := newcomer{host: h, version: r.version, env: env, service: v.serviceFor(h, r.donor), schedule: v.scheduleFor(h, r.donor)}
	if user := n.user(); n.service != nil && user != "" {
		action := "make sure that the user " + user + " exists"
		b.addCheck(func(ctx context.Context, x *executor) error {
			return x.run.Change(h.Name, action, func() error { return driver.EnsureUser(ctx, x.tr, h.Name, user) })
		}, keelson.Step{ID: "user", Host: h.Name, Action: action, Reason: "etcd will run as it"})
	}
	return n
}

// serviceFor returns the service of a new member, or nil if the host's definition will do.
func (v *view) serviceFor(h, donor *Host) *driver.Service {
	given, own := driver.Service(v.spec.Service), h.observed.Service
	switch {
	case h.inPod(), h.observed.KeepsDefinition() && own.With(given).Equal(own):
		return nil
	case h.observed.KeepsDefinition() || donor == nil:
		return new(own.With(given))
	}
	return new(donor.observed.Service.With(given))
}

// defaultEnv returns the settings of a member that has no peer to follow.
func defaultEnv(site config.Site) map[string]string {
	listen := []string{config.HTTPSURL(site.Address, site.ClientPort)}
	if loopback := loopbackFor(site.Address); loopback != "" {
		listen = append(listen, config.HTTPSURL(loopback, site.ClientPort))
	}
	return map[string]string{
		config.EnvClientURLs:         config.HTTPSURL(site.Access, site.ClientPort),
		config.EnvPeerURLs:           config.HTTPSURL(site.Access, site.PeerPort),
		config.EnvListenClient:       strings.Join(listen, ","),
		config.EnvListenPeer:         config.HTTPSURL(site.Address, site.PeerPort),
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
func (v *view) inheritedFlags(b *planBuilder, donor *Host, env map[string]string, h *Host, site config.Site) map[string]string {
	env = config.Overlay(env, donor.observed.Pinned)
	refuseUnreproducible(b, donor, env)
	from := config.Site{
		Address: donor.address(), Access: donor.access(),
		ClientPort: config.PortOf(firstOf(config.List(env[config.EnvClientURLs]))),
		PeerPort:   config.PortOf(firstOf(config.List(env[config.EnvPeerURLs]))),
	}
	maps.DeleteFunc(env, func(name, _ string) bool {
		givenToDonorAlone := v.hostSpec(donor).Settings[name] != v.spec.Settings[name]
		return givenToDonorAlone || name == config.EnvUnsupportedArch || strings.HasPrefix(name, "ETCDCTL_")
	})
	urls, dropped := config.MoveURLs(env, from, site)
	if len(dropped) > 0 {
		b.Warn(code.URLDropped, h.Name, fmt.Sprintf("it has no address for these URLs of %s, and goes without: %s", donor.Name, strings.Join(dropped, ", ")), "")
	}
	maps.DeleteFunc(env, func(name, _ string) bool {
		return slices.Contains([]config.Meaning{config.Own, config.Credential, config.Address, config.Discovery}, config.MeaningOf(name))
	})
	return config.Overlay(env, urls)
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
	}{{config.EnvPeerURLs, config.EnvListenPeer, peerURLs}, {config.EnvClientURLs, config.EnvListenClient, clientURLs}} {
		kept := filter(port.urls, h.mayAdvertise)
		if len(kept) == 0 {
			continue
		}
		listeners := config.List(env[port.listen])
		for _, u := range kept {
			if h.hasAddress(config.HostOf(u)) && !slices.ContainsFunc(listeners, func(l string) bool { return covers(l, u) }) {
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
	return named && !slices.ContainsFunc(urls, func(u string) bool { return config.HostOf(u) == h.access() })
}

// mayAdvertise reports whether a URL can lead to the host: it has a name, or one of its addresses.
func (h *Host) mayAdvertise(url string) bool {
	_, err := netip.ParseAddr(config.HostOf(url))
	return err != nil || config.HostOf(url) == h.access() || h.hasAddress(config.HostOf(url))
}

// nameMembers gives each host a member name that is not among the taken ones: its
// own from the inventory, else the layout's, else the lowest that is free.
func (v *view) nameMembers(b *planBuilder, hosts []*Host, taken []string) map[*Host]string {
	names := map[*Host]string{}
	claim := func(h *Host, name string) bool {
		if names[h] != "" || name == "" || slices.Contains(taken, name) {
			return false
		}
		names[h] = name
		taken = append(taken, name)
		return true
	}
	numbered := func(h *Host, n int) string {
		return strings.ReplaceAll(cmp.Or(v.spec.layoutFor(h.Name).MemberName, h.Name), "{n}", strconv.Itoa(n))
	}
	for _, h := range hosts {
		name := h.listed.MemberName
		free := claim(h, name)
		if name != "" && !free {
			b.Block(code.MemberNameInvalid, h.Name, fmt.Sprintf("its member name %q is another member's", name), "give it another in the inventory")
		}
	}
	for _, h := range hosts {
		if h.Unfinished != "" {
			claim(h, h.record.Name)
		}
	}
	for _, h := range hosts {
		claim(h, numbered(h, slices.Index(v.state.Hosts, h)+1))
	}
	for _, h := range hosts {
		for n := 1; names[h] == ""; n++ {
			free := claim(h, numbered(h, n))
			if !free && numbered(h, n) == numbered(h, n+1) {
				claim(h, fmt.Sprintf("%s-%d", numbered(h, n), n+1))
			}
		}
		separates := func(r rune) bool { return r == '=' || r == ',' || unicode.IsSpace(r) || unicode.IsControl(r) }
		if strings.ContainsFunc(names[h], separates) {
			b.Block(code.MemberNameInvalid, h.Name, fmt.Sprintf("the member name %q cannot be written in a list of peers", names[h]), "choose one with no comma, equals sign or space")
		}
	}
	return names
}

// refuseUnstartableNewcomers blocks on what would keep new members from starting.
func (v *view) refuseUnstartableNewcomers(b *planBuilder, newcomers []newcomer) {
	holder := map[string]string{}
	for _, n := range newcomers {
		h := n.host
		ip, err := netip.ParseAddr(h.address())
		switch {
		case v.refuseUnitBesidePods(b, h):
			continue
		case h.listed.Err != nil:
			b.Block(code.AddressUnusable, h.Name, h.listed.Err.Error(), "")
			continue
		case h.address() == "":
			b.Block(code.AddressUnusable, h.Name, "it has no default route from which to take its address", "give its address in the inventory")
			continue
		case err != nil:
			b.Block(code.AddressUnusable, h.Name, fmt.Sprintf("etcd cannot listen on %q, which is not an IP address", h.address()), "give an IP address in the inventory")
			continue
		case !ip.IsLoopback() && len(h.addresses) > 0 && !slices.Contains(h.addresses, ip):
			b.Block(code.AddressUnusable, h.Name, fmt.Sprintf("etcd cannot listen on %s, which is none of the host's addresses", ip), "correct the inventory; an address behind NAT is the access address")
		}
		v.refuseDeclaredRuntime(b, h)
		v.refuseUnstartable(b, h, n.env)
		refuseForeignWALDir(b, h)
		refuseLastingDiscovery(b, h)
		for _, flag := range config.Unreproducible(n.env) {
			b.Block(code.FlagNotUnderstood, h.Name, "Keelson cannot set up a member with "+flag, "go without that setting")
		}
		if cause, remedy := h.observed.Unavailable(); cause != "" {
			b.Block(code.RuntimeUnavailable, h.Name, cause, remedy)
		}
		for _, u := range n.peerURLs() {
			if m := first(v.state.Members, func(m *Member) bool { return m != h.Member && m.hasPeerURL([]string{u}) }); m != nil {
				holder[u] = m.label()
			}
			if holder[u] != "" {
				b.Block(code.PeerURLTaken, h.Name, fmt.Sprintf("its peer URL %s is also that of %s", u, holder[u]), "give each member an address or a port of its own")
			}
			holder[u] = h.Name
		}
		if taken := h.portsInUse(n.env); len(taken) > 0 && !h.running() {
			b.Block(code.PortInUse, h.Name, "a port that etcd needs is in use: another program listens on "+strings.Join(taken, ", "), "stop it, or choose other ports")
		}
	}
}
