package etcd

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
)

// A newcomer is a member that is about to be made on a host.
type newcomer struct {
	host    *Host
	version string
	env     map[string]string // all but the settings for finding its peers
}

func (n newcomer) name() string       { return n.env[envName] }
func (n newcomer) peerURLs() []string { return splitList(n.env[envPeerURLs]) }
func (n newcomer) urls() []string     { return append(n.peerURLs(), splitList(n.env[envClientURLs])...) }

func (n newcomer) details() []string {
	return []string{
		fmt.Sprintf("clients %s, peers %s", n.env[envClientURLs], n.env[envPeerURLs]),
		fmt.Sprintf("program %s, settings %s, data %s", n.host.Program, n.host.EnvFile, n.host.DataDir),
	}
}

// urlsOf returns the URLs that the newcomers' certificates must cover, by host.
func urlsOf(newcomers []newcomer) map[string][]string {
	urls := map[string][]string{}
	for _, n := range newcomers {
		urls[n.host.Name] = n.urls()
	}
	return urls
}

// nameMembers gives each host a member name that is not among the taken ones: its
// own from the inventory, else the layout's, else the lowest that is free.
func (c *cluster) nameMembers(a *agenda, hosts []*Host, taken []string) map[*Host]string {
	names := map[*Host]string{}
	claim := func(h *Host, name string) bool {
		if names[h] != "" || name == "" || slices.Contains(taken, name) {
			return false
		}
		names[h], taken = name, append(taken, name)
		return true
	}
	numbered := func(h *Host, n int) string {
		return strings.ReplaceAll(cmp.Or(c.spec.layoutFor(h.Name).MemberName, h.Name), "{n}", strconv.Itoa(n))
	}
	for _, h := range hosts {
		if name := h.listed.MemberName; name != "" && !claim(h, name) {
			a.block(h.Name, fmt.Sprintf("its member name %q is another member's", name), "give it another in the inventory")
		}
	}
	for _, h := range hosts {
		if h.Unfinished != "" {
			claim(h, h.record.Name)
		}
	}
	for _, h := range hosts {
		claim(h, numbered(h, slices.Index(c.state.Hosts, h)+1))
	}
	for _, h := range hosts {
		for n := 1; names[h] == ""; n++ {
			if !claim(h, numbered(h, n)) && numbered(h, n) == numbered(h, n+1) {
				claim(h, fmt.Sprintf("%s-%d", numbered(h, n), n+1))
			}
		}
		if strings.ContainsAny(names[h], "=,") || strings.ContainsFunc(names[h], func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
			a.block(h.Name, fmt.Sprintf("the member name %q cannot be written in a list of peers", names[h]), "choose one with no comma, equals sign or space")
		}
	}
	return names
}

// refuseUnfit blocks on what would keep new members from starting.
func (c *cluster) refuseUnfit(a *agenda, newcomers []newcomer) {
	holder := map[string]string{}
	for _, n := range newcomers {
		h := n.host
		ip, err := netip.ParseAddr(h.address())
		switch {
		case h.listed.Err != nil:
			a.block(h.Name, h.listed.Err.Error(), "")
			continue
		case h.address() == "":
			a.block(h.Name, "it has no default route from which to take its address", "give its address in the inventory")
			continue
		case err != nil:
			a.block(h.Name, fmt.Sprintf("etcd cannot listen on %q, which is not an IP address", h.address()), "give an IP address in the inventory")
			continue
		case !ip.IsLoopback() && len(h.addresses) > 0 && !slices.Contains(h.addresses, ip):
			a.block(h.Name, fmt.Sprintf("etcd cannot listen on %s, which is none of the host's addresses", ip), "correct the inventory; an address behind NAT is the access address")
		}
		c.refuseUnstartable(a, h, n.env)
		refuseForeignWALDir(a, h)
		refuseLastingDiscovery(a, h)
		for _, flag := range config.Unreproducible(n.env) {
			a.Block(code.FlagNotUnderstood, h.Name, "Keelson cannot set up a member with "+flag, "go without that setting")
		}
		if h.Runtime == Systemd && h.unit.Load == "" {
			a.block(h.Name, "the host does not run systemd", "run etcd as plain processes, or use another host")
		}
		for _, u := range n.peerURLs() {
			if m := first(c.state.Members, func(m *Member) bool { return m != h.Member && m.hasPeerURL([]string{u}) }); m != nil {
				holder[u] = m.label()
			}
			if holder[u] != "" {
				a.block(h.Name, fmt.Sprintf("its peer URL %s is also that of %s", u, holder[u]), "give each member an address or a port of its own")
			}
			holder[u] = h.Name
		}
		if taken := h.portsInUse(n.env); len(taken) > 0 && !h.running() {
			a.block(h.Name, "a port that etcd needs is in use: another program listens on "+strings.Join(taken, ", "), "stop it, or choose other ports")
		}
	}
}

// portsInUse lists the listeners that stand in the way of an etcd with these settings.
func (h *Host) portsInUse(env map[string]string) []string {
	var taken []string
	for _, text := range splitList(env[envListenClient] + "," + env[envListenPeer] + "," + env[envListenHTTP] + "," + env["ETCD_LISTEN_METRICS_URLS"]) {
		u, err := url.Parse(text)
		if err != nil {
			continue
		}
		want, err := netip.ParseAddrPort(u.Host)
		for _, l := range h.listeners {
			has := l.Addr().Unmap()
			overlap := has == want.Addr() || want.Addr().IsUnspecified() || has.IsUnspecified() && (has.Is6() || want.Addr().Is4())
			if err == nil && l.Port() == want.Port() && overlap && !slices.Contains(taken, l.String()) {
				taken = append(taken, l.String())
			}
		}
	}
	return taken
}

// layDown writes all that a new member needs, its record first, with one command.
// The release must be staged. peers holds the settings for finding the others.
// Nothing is started.
func (c *cluster) layDown(ctx context.Context, n newcomer, rec record, peers map[string]string) error {
	h := n.host
	files := []transport.File{c.recordFile(rec)}
	data := privateDir(h.DataDir)
	if h.keepsUnit() {
		data.Owner = h.unit.User
	}
	files = append(append(files, data), h.putInPlace(n.version)...)
	if h.fileInfo.Exists && !strings.HasPrefix(string(h.file), envHeader) {
		files = append(files, moved(h.EnvFile, h.EnvFile+h.asideSuffix()))
	}
	file := envFile(envHeader).with(overlay(n.env, peers))
	files = append(files, transport.File{Path: h.EnvFile, Mode: 0o600, Content: transport.Bytes([]byte(file))})
	if !h.keepsUnit() {
		files, h.pinned = append(files, c.unitFile(h)), nil
	}
	if err := c.tr.Write(ctx, h.Name, files...); err != nil {
		return err
	}
	h.record, h.Unfinished, h.DiskVersion, h.fileInfo = rec, rec.unfinished(), n.version, transport.Info{}
	h.setFile(file)
	return nil
}

const envHeader = "# etcd's settings. Keelson keeps edits, and rolls them out at its next run.\n"

// keepsUnit reports whether a new member can run under the unit that is there. One
// that gives settings of its own would clash with the new ones.
func (h *Host) keepsUnit() bool {
	return h.Runtime == Systemd && h.unit.Load == "loaded" && !h.unit.NeedsReload && h.frozen == "" && len(h.pinned) == 0
}

// asideSuffix returns what the names of things moved aside end with in this run.
func (h *Host) asideSuffix() string {
	if h.aside == "" {
		h.aside = ".aside-" + h.clock.UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:4])
	}
	return h.aside
}

// moveAside returns the renames that put a stopped member's data out of etcd's
// sight. It stays inside the data folder, which may be a mount point.
func (h *Host) moveAside() []transport.File {
	var files []transport.File
	if h.hasWALDir && !h.inMemberDir(h.walDir) {
		files = append(files, moved(h.walDir, h.walDir+h.asideSuffix()))
	}
	if dir := h.otherWALDir(); dir != "" && h.nextWAL.exists {
		files = append(files, moved(dir, dir+h.asideSuffix()))
	}
	if member := path.Join(h.DataDir, "member"); h.hasMember {
		files = append(files, moved(member, member+h.asideSuffix()))
	}
	return files
}

// asideDetails describes [Host.moveAside] for a plan.
func (h *Host) asideDetails() []string {
	var lines []string
	for _, f := range h.moveAside() {
		lines = append(lines, fmt.Sprintf("%s moves to %s", f.Target, f.Path))
	}
	return lines
}

// vacate stops a host's etcd for good and moves its data aside.
func (c *cluster) vacate(ctx context.Context, h *Host) error {
	if h.Installed() {
		if err := c.disableService(ctx, h); err != nil {
			return err
		}
	}
	// A process that was starting may have made its data since the plan.
	member := path.Join(h.DataDir, "member")
	questions := []transport.Query{{Want: transport.Stat, Name: member}}
	for _, dir := range []string{h.walDir, h.otherWALDir()} {
		if dir != "" {
			questions = append(questions, transport.Query{Want: transport.Stat, Name: dir})
		}
	}
	a, err := c.read(ctx, h, questions)
	if err != nil {
		return err
	}
	h.hasMember, h.hasWALDir = a.about(transport.Stat, member).Exists, a.about(transport.Stat, h.walDir).Exists
	h.nextWAL.exists = a.about(transport.Stat, h.otherWALDir()).Exists
	if files := h.moveAside(); len(files) > 0 {
		if err := c.tr.Write(ctx, h.Name, files...); err != nil {
			return err
		}
	}
	h.HasData, h.hasMember, h.hasWALDir, h.nextWAL.exists = false, false, false, false
	return nil
}
