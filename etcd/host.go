package etcd

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/inventory"
)

// hostFacts is the part of a [Host] that only the workflows need. Settings may
// hold secrets.
type hostFacts struct {
	// condition is set once, when inspection ends.
	condition condition

	listed    inventory.Host
	clock     time.Time
	addresses []netip.Addr
	routed    netip.Addr // the source address of the default route
	listeners []netip.AddrPort

	// observed is what the host's driver saw. See [Host.publish].
	observed   driver.Observed
	logs       string // the last lines, if it is installed and does not run
	neighbours []driver.Neighbour
	// sharedVersion, if set, is that of an etcd binary which neighbours run and
	// which is not to be installed again.
	sharedVersion string

	record journal.Record
	// previousFile is what the environment file held before an unfinished restart,
	// and keptEtcdutl says that such a restart has set the old etcdutl aside.
	previousFile config.SettingsFile
	keptEtcdutl  bool
	// stamp changes when another control node changes the host.
	stamp string

	diskFacts
	hasMember, hasWALDir, hasEtcdutl bool
	nextWAL                          nextWAL
	leftovers                        bool // it has scratch data
	// canUnpack reports that it can be sent a release as an archive.
	canUnpack bool
	// restoreTool is the host's own binary for restoring, if a restore found one.
	restoreTool string
	// stagedTool is the binary that was last copied out of an image, if any.
	stagedTool string
	// awaitsAPIServer reports a stacked API server that is ready, or is expected to be again.
	awaitsAPIServer bool
	// named holds what lies at the paths that flags name.
	named hostread.Answers
	// fileTag is [Spec.fileTag], and aside ends the names of what this run moves aside.
	fileTag, aside string

	httpErr      error  // why its own port for HTTP, if it has one, does not answer
	askErr       error  // why a running etcd does not serve
	sameMemberAs string // the other host whose member this one's etcd turns out to be
}

// publish copies what the driver observed to the exported fields.
func (h *Host) publish() {
	o := h.observed
	h.Service, h.Runtime = ServiceState(o.State), Runtime(o.Runtime)
	h.Program, h.EnvFile, h.DataDir = o.Binary, o.EnvFile, o.DataDir
}

// recordedMember returns the member that the job's record names.
func (h *Host) recordedMember() ID { return ID(h.record.Member) }

// repeatWindow is how long after its end running a job again counts as a slip.
const repeatWindow = time.Hour

// clone returns a copy that can be changed without affecting h. The slices and maps
// of a host are only ever replaced whole, so the two may share them.
func (h *Host) clone() *Host {
	own := *h
	own.hostFacts = new(*h.hostFacts)
	return &own
}

func (h *Host) running() bool { return h.Err == nil && h.Service == Running }

// vacant reports that etcd can be installed without displacing anything.
func (h *Host) vacant() bool { return h.Err == nil && h.Service == Absent && !h.HasData }

// isDown reports whether the host has a member's data, and an etcd that does not run.
func (h *Host) isDown() bool { return h.Installed() && h.HasData && !h.running() }

// knownDown reports that the host was read, and runs no etcd.
func (h *Host) knownDown() bool { return h != nil && h.Err == nil && h.Service != Running }

// halfRestarted reports a new binary on disk under an old process.
func (h *Host) halfRestarted() bool {
	return h.RunningVersion != "" && h.DiskVersion != h.RunningVersion
}

// catchingUp reports whether the host runs a learner that an interrupted run
// started, and that does not answer yet. None does before it has all the data.
func (h *Host) catchingUp() bool {
	m := h.Member
	started := h.Unfinished == journal.Join || h.Unfinished == journal.Replace && m != nil && m.ID != h.recordedMember()
	return started && h.running() && m != nil && m.Learner && m.Err != nil && h.OtherCluster == 0
}

// holdsPartialCopy reports that the host's data is that of a learner which an
// interrupted run added. It has never voted, so the voters hold all that it does.
func (h *Host) holdsPartialCopy() bool {
	ours := h.Unfinished == journal.Join || h.Unfinished == journal.Replace
	m := h.Member
	return ours && m != nil && m.Learner && m.ID != h.recordedMember() && m.hasPeerURL(h.record.PeerURLs)
}

// holdsRestoredData reports whether a restore has put its data in place on a host.
func (h *Host) holdsRestoredData() bool {
	return h.Err == nil && h.record.Job == journal.Restore && h.record.Stage == journal.StageSwapped && h.HasData
}

// configured reports whether a host has a service, and settings with which a
// member can run there. Those on a disk that came from another machine cannot.
func (h *Host) configured() bool {
	env := h.observed.Stored()
	if !h.Installed() || !h.observed.FileInfo.Exists || slices.Contains([]string{env[config.EnvName], env[config.EnvDataDir], env[config.EnvPeerURLs], env[config.EnvClientURLs]}, "") {
		return false
	}
	return !slices.ContainsFunc(config.List(env[config.EnvListenPeer]), func(u string) bool {
		ip, err := netip.ParseAddr(config.HostOf(u))
		return err == nil && !ip.IsUnspecified() && !ip.IsLoopback() && len(h.addresses) > 0 && !slices.Contains(h.addresses, ip)
	})
}

const envHeader = "# etcd's settings. Keelson keeps edits, and rolls them out at its next run.\n"

// usesDiscovery reports whether settings find the peers by other means than
// initial-cluster. etcd refuses both at once, and with data it heeds neither.
func usesDiscovery(env map[string]string) bool {
	return env["ETCD_DISCOVERY"] != "" || env["ETCD_DISCOVERY_SRV"] != "" || env["ETCD_DISCOVERY_ENDPOINTS"] != ""
}

// unpinned returns settings for the environment file. What the unit gives stays
// as the file has it, since etcd refuses a setting that comes as a flag too.
func (h *Host) unpinned(env map[string]string) map[string]string {
	env, own := config.Overlay(env), h.observed.File.Values()
	for name := range h.observed.Pinned {
		delete(env, name)
		if own[name] != "" {
			env[name] = own[name]
		}
	}
	return env
}

const (
	forcedText   = "its settings hold " + config.EnvForceNewCluster + ", so a restart would throw the other members out"
	forcedRemedy = "delete that setting on the host"
)

// forced reports that etcd would make itself the only member at its next start.
func (h *Host) forced() bool {
	force, _ := strconv.ParseBool(h.observed.Stored()[config.EnvForceNewCluster])
	return force
}

// unsafeToRestart says why the member would not come back as itself, or returns "".
func (h *Host) unsafeToRestart() string {
	stored := h.observed.Stored()
	if h.forced() {
		return forcedText
	}
	for _, name := range []string{config.EnvDataDir, config.EnvWALDir} {
		was, is := h.observed.Settings()[name], stored[name]
		if path.Clean(was) != path.Clean(is) {
			return fmt.Sprintf("it runs with %s=%s but %s now says %q, so a restart would lose sight of its data", name, was, h.EnvFile, is)
		}
	}
	return ""
}

// endpoint returns where the host's own etcd answers.
func (h *Host) endpoint() etcdapi.Endpoint {
	return etcdapi.Endpoint{Via: h.Name, URL: firstOf(config.List(h.observed.Settings()[config.EnvClientURLs])), HTTPURL: httpURL(h.observed.Settings())}
}

// httpURL returns where a member serves /version, if not on its client URL: with
// listen-client-http-urls, that one speaks gRPC alone.
func httpURL(env map[string]string) string {
	advertised := config.HostOf(firstOf(config.List(env[config.EnvClientURLs])))
	urls := config.List(env[config.EnvListenHTTP])
	for _, u := range urls {
		// Prefer the host that the member's certificate and the control node are known to work with.
		if at := withHost(u, advertised); covers(u, at) {
			return at
		}
	}
	return firstOf(urls)
}

// address returns where a new member listens, and access what others dial.
// Both are empty if unknown.
func (h *Host) address() string {
	if h.listed.Address == "" && h.routed.IsValid() {
		return h.routed.String()
	}
	return h.listed.Address
}

func (h *Host) access() string { return cmp.Or(h.listed.AccessAddress, h.address()) }

func (h *Host) hasAddress(text string) bool {
	ip, err := netip.ParseAddr(text)
	return err == nil && slices.Contains(h.addresses, ip)
}

// isSetUpAs reports whether a host's etcd announces a member's peer URL, at an
// address that the host has. One on a disk from another machine does not.
func (h *Host) isSetUpAs(m *Member) bool {
	return h.Installed() && m.hasPeerURL(filter(config.List(h.observed.Settings()[config.EnvPeerURLs]), func(u string) bool {
		return h.hasAddress(config.HostOf(u))
	}))
}

// portsInUse lists the listeners that stand in the way of an etcd with these settings.
func (h *Host) portsInUse(env map[string]string) []string {
	var taken []string
	for _, text := range config.List(env[config.EnvListenClient] + "," + env[config.EnvListenPeer] + "," + env[config.EnvListenHTTP] + "," + env["ETCD_LISTEN_METRICS_URLS"]) {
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

// withHost returns a URL with another host, and the same scheme and port.
func withHost(url, host string) string {
	scheme, _, _ := strings.Cut(url, ":")
	return scheme + strings.TrimPrefix(config.HTTPSURL(host, config.PortOf(url)), "https")
}

func addressOf(url string) string {
	_, address, _ := strings.Cut(strings.TrimSuffix(url, "/"), "://")
	return address
}

// covers reports whether a listener accepts the connections made to a URL.
func covers(listener, url string) bool {
	ip, _ := netip.ParseAddr(config.HostOf(listener))
	return config.PortOf(listener) == config.PortOf(url) && (ip.IsUnspecified() || config.HostOf(listener) == config.HostOf(url))
}

// binarySharers returns the neighbours that run the host's own etcd binary.
func (h *Host) binarySharers() []driver.Neighbour {
	return filter(h.neighbours, func(n driver.Neighbour) bool { return !h.inPod() && n.UsesAny([]string{h.Program}) })
}

// certificateSharers returns the neighbours that read one of the layout's
// certificates or its CA file.
func (v *view) certificateSharers(h *Host) []driver.Neighbour {
	l := v.spec.layoutFor(h.Name)
	files := []string{l.MemberCA, l.Server.Cert, l.Peer.Cert, l.Admin.Cert, l.ClientCA, l.Client.Cert}
	return filter(h.neighbours, func(n driver.Neighbour) bool { return n.UsesAny(files) })
}
