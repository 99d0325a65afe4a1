package etcd

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd/internal/backupfile"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/envfile"
	"github.com/keelson/keelson/inventory"
)

// A Spec describes a cluster as it should be. Inventory and Certs.PKI must be
// set, and Version for a new cluster.
type Spec struct {
	// Inventory is the whole cluster. Its hosts with the role [inventory.Etcd]
	// are the members.
	Inventory *inventory.Inventory
	// Limit names the hosts that may be changed; nil means all. Every member is
	// read and locked whatever the limit.
	Limit []string
	// Certs gives the PKI directory and the layout, and says how certificates are
	// issued. Its Inventory, Limit and Flags are not used. With no layout, the
	// members' own is detected.
	Certs certs.Spec
	// Unit is the cluster's systemd unit, on hosts that run more than one etcd.
	// If empty, it is the layout's. Another unit, such as "etcd-events", uses the
	// layout's certificates, and its new members get /etc/etcd-events.env,
	// /var/lib/etcd-events, the ports 2383 and 2382, and names ending in "-events".
	Unit string

	// Version is the release to run, such as "3.6.17". If it is empty, a running
	// cluster keeps its version, and a new one gets the one that the inventory declares.
	Version string
	// Artifacts says where releases come from.
	Artifacts Artifacts
	// Image is for members that are static pods, and needs Version: that version's
	// image, or a repository with no tag. If empty, it is each member's current
	// repository. A new tag is spelt as the current one is, such as "3.6.17-0".
	Image string
	// MultiHop allows an upgrade through several minor versions in one run.
	MultiHop bool
	// Downgrade allows a Version lower than the running one.
	Downgrade bool
	// AllowPreRelease allows a Version such as 3.7.0-rc.1.
	AllowPreRelease bool
	// AllowDataLoss allows a Version that is known to lose committed writes.
	AllowDataLoss bool
	// VersionTable holds the rules for upgrades: [DefaultVersionTable] if empty.
	VersionTable VersionTable
	// BackupDir is the directory on the control node for the snapshot that precedes
	// each change of version. If empty, it is "snapshots" in the PKI directory;
	// with neither, a change of version is refused.
	BackupDir string

	// Settings are etcd's settings for every member, named as flags
	// ("quota-backend-bytes") or as variables ("ETCD_QUOTA_BACKEND_BYTES"). An
	// empty value removes a setting. Those that are not named stay as they are,
	// and a new member inherits them.
	Settings map[string]string
	// ClientPort and PeerPort are for new members: 2379 and 2380 if zero.
	ClientPort, PeerPort int
	// Paths says where a new member's files go.
	Paths Paths
	// Service says how a new member's unit runs etcd. What it leaves out follows the other members.
	Service Service
	// UpdateAPIServers gives the members' client URLs to the API servers that are static
	// pods and have a stale list, one at a time. Otherwise those are only named.
	UpdateAPIServers bool
	// Hosts holds what differs on single hosts, by inventory name.
	Hosts map[string]HostSpec
	// Processes runs etcd as plain processes of the user who runs commands, in
	// place of systemd units. Nothing restarts those after a crash or a boot.
	Processes bool

	// User is the name under which the control node calls etcd, which matters when
	// etcd's authentication is on. It needs the role root. If empty, it is "root",
	// or where the control node cannot issue certificates, that of a member's admin certificate.
	User string
	// Timeouts bound the waits.
	Timeouts Timeouts

	// backedUp describes the backup that is being restored, if any.
	backedUp *backupfile.Description
}

// A Service says how a unit runs etcd.
type Service struct {
	// User is the user that etcd runs as. A host that lacks it gets it as a system user.
	User string
	// Options are directives of the unit's section [Service], such as "Nice" and
	// "OOMScoreAdjust". An empty value leaves out one that the other members have.
	Options map[string]string
}

// A HostSpec overrides the fields of the same name in a [Spec] for one host.
type HostSpec struct {
	// ClientPort and PeerPort count if they are not zero.
	ClientPort, PeerPort int
	// Settings are laid over those of the Spec.
	Settings map[string]string
}

// Paths are places on a host. A member that exists keeps the binary and the
// data that its unit and its settings name. The defaults for a new one are what the
// inventory declares, or else those on which all running members agree. The paths of certificates and of
// the environment file, and the unit's name, belong to the [certs.Layout].
type Paths struct {
	// BinDir holds etcd, etcdctl and etcdutl: /usr/local/bin if empty.
	BinDir string
	// DataDir is etcd's data directory: /var/lib/etcd if empty.
	DataDir string
	// StateDir holds the record of an unfinished job, and with [Spec.Processes]
	// etcd's launcher, log and process ID: /var/lib/keelson if empty. All
	// control nodes of a cluster must agree on it.
	StateDir string
}

// Timeouts bound the waits of a workflow. A zero field takes its default.
type Timeouts struct {
	// Request bounds one call to etcd: 10 seconds.
	Request time.Duration
	// Start bounds the wait for a member to start and catch up, and for the
	// cluster to accept a change: 5 minutes. A crash ends it at once, and it is
	// renewed for as long as the member receives data or gains on the leader. It
	// also bounds how long restoring or defragmenting a database may show no
	// progress. Hashing and compacting get as long for each gibibyte.
	Start time.Duration
}

// complete checks the spec, and returns it with the defaults filled in and all
// settings named as variables.
func (s Spec) complete() (Spec, error) {
	if s.Inventory == nil {
		return s, errors.New("the spec has no inventory")
	}
	if err := s.Inventory.Validate(); err != nil {
		return s, err
	}
	if len(s.Inventory.With(inventory.Etcd)) == 0 {
		return s, errors.New("the inventory has no etcd host")
	}
	s.Certs.Inventory, s.Certs.Limit = s.Inventory, s.Limit
	if !s.namesLayout() {
		s.Certs.AllClients = s.Certs.AllClients || s.Certs.Layout.ClientRoles != nil
		s.Certs.Layout = defaultLayout(s.Certs.Layout.ClientRoles)
	}
	if s.BackupDir == "" && s.Certs.PKI != "" {
		s.BackupDir = filepath.Join(s.Certs.PKI, "snapshots")
	}
	s = s.withUnitDefaults()
	s.ClientPort, s.PeerPort = cmp.Or(s.ClientPort, 2379), cmp.Or(s.PeerPort, 2380)
	s.Paths = Paths{
		BinDir:   path.Clean(cmp.Or(s.Paths.BinDir, "/usr/local/bin")),
		DataDir:  path.Clean(cmp.Or(s.Paths.DataDir, "/var/lib/etcd")),
		StateDir: path.Clean(cmp.Or(s.Paths.StateDir, "/var/lib/keelson")),
	}
	s.Timeouts = Timeouts{
		Request: cmp.Or(s.Timeouts.Request, 10*time.Second),
		Start:   cmp.Or(s.Timeouts.Start, 5*time.Minute),
	}

	errs := []error{s.checkNames(), s.unit().Check(s.Processes), driver.Service(s.Service).Check(s.Processes), s.checkPaths(), checkPorts(s.ClientPort, s.PeerPort)}
	if min(s.Timeouts.Request, s.Timeouts.Start) < 0 {
		errs = append(errs, errors.New("a time-out is negative"))
	}
	if s.Image != "" && s.Version == "" {
		errs = append(errs, errors.New("an image is given without its version"))
	}
	if strings.ContainsFunc(s.Image, unicode.IsSpace) {
		errs = append(errs, fmt.Errorf("%q is not the name of an image", s.Image))
	}
	if s.Version != "" {
		v, err := versions.Parse(s.Version)
		errs = append(errs, err)
		if err == nil {
			s.Version = v.String()
		}
	}
	var err error
	s.Settings, err = asVariables(s.Settings)
	errs = append(errs, err)

	hosts := map[string]HostSpec{}
	for _, h := range s.Inventory.With(inventory.Etcd) {
		own := s.Hosts[h.Name]
		settings, err := asVariables(own.Settings)
		full := HostSpec{cmp.Or(own.ClientPort, s.ClientPort), cmp.Or(own.PeerPort, s.PeerPort), config.Overlay(s.Settings, settings)}
		if own.ClientPort != 0 || own.PeerPort != 0 {
			err = errors.Join(err, checkPorts(full.ClientPort, full.PeerPort))
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", h.Name, err))
		}
		hosts[h.Name] = full
	}
	s.Hosts = hosts
	return s, errors.Join(errs...)
}

func (s Spec) checkNames() error {
	known := make(map[string]bool, len(s.Inventory.Hosts))
	for _, h := range s.Inventory.Hosts {
		known[h.Name] = true
	}
	var errs []error
	for _, name := range slices.Concat(s.Limit, slices.Sorted(maps.Keys(s.Hosts))) {
		if !known[name] {
			errs = append(errs, fmt.Errorf("the spec names the host %q, which is not in the inventory", name))
		}
	}
	return errors.Join(errs...)
}

func (s Spec) checkPaths() error {
	var errs []error
	for _, p := range []string{s.Paths.BinDir, s.Paths.DataDir, s.Paths.StateDir, s.Certs.Layout.EnvFile} {
		if p == "" {
			errs = append(errs, errors.New("the layout names no environment file"))
			continue
		}
		errs = append(errs, driver.CheckPath(p, s.Processes))
	}
	return errors.Join(errs...)
}

func checkPorts(client, peer int) error {
	if min(client, peer) < 1 || max(client, peer) > 65535 || client == peer {
		return fmt.Errorf("the client port %d and the peer port %d must differ, and lie between 1 and 65535", client, peer)
	}
	return nil
}

// mayChange reports whether the limit covers a host.
func (s Spec) mayChange(host string) bool { return s.Limit == nil || slices.Contains(s.Limit, host) }

// asVariables checks a caller's settings and names them as variables.
func asVariables(settings map[string]string) (map[string]string, error) {
	env := make(map[string]string, len(settings))
	var errs []error
	for _, given := range slices.Sorted(maps.Keys(settings)) {
		name, value := config.Variable(given), settings[given]
		_, twice := env[name]
		switch why := reserved(name); {
		case !envfile.IsVariable(name) || name == config.Prefix:
			errs = append(errs, fmt.Errorf("%q is not the name of a setting; write it as in quota-backend-bytes", given))
		case why != "":
			errs = append(errs, fmt.Errorf("the setting %s cannot be given: %s", given, why))
		case twice:
			errs = append(errs, fmt.Errorf("the setting %s is given twice", given))
		case strings.ContainsFunc(value, unicode.IsControl):
			errs = append(errs, fmt.Errorf("the value of the setting %s holds a control character", given))
		}
		env[name] = value
	}
	return env, errors.Join(errs...)
}

// reserved says why a caller may not give a setting, or returns "".
func reserved(name string) string {
	switch name {
	case config.EnvName:
		return "a new member's name comes from the inventory or the layout"
	case config.EnvDataDir:
		return "the data directory is one of the spec's paths"
	case config.EnvInitialCluster, config.EnvClusterState, config.EnvPeerURLs:
		return "it follows from the inventory and the member list"
	case config.EnvClusterToken:
		return "each new cluster gets a token of its own, so that no stale member can join it"
	case config.EnvForceNewCluster:
		return "it would split the cluster; restore a snapshot instead"
	case config.EnvConfigFile:
		return "etcd would then ignore every other setting"
	}
	return ""
}

// Artifacts says where etcd's release archives come from. The zero value
// downloads them from etcd's own release page. No archive is used unless its
// SHA-256 matches a checksum.
type Artifacts struct {
	// Dir holds etcd-vX.Y.Z-linux-ARCH.tar.gz, directly or under
	// etcd/vX.Y.Z/ARCH/, with SHA256SUMS beside it or in a directory above it
	// within Dir. If Dir is set, nothing is downloaded.
	Dir string
	// Checksums maps an archive's file name to its SHA-256 in hexadecimal. An
	// entry wins over SHA256SUMS.
	Checksums map[string]string

	// Mirror is the URL below which vX.Y.Z/ holds the archives and SHA256SUMS.
	// If empty, it is https://github.com/etcd-io/etcd/releases/download.
	Mirror string
	// CacheDir keeps downloads. If empty, it is keelson/etcd in the user's cache.
	CacheDir string
	// Client makes the requests. If nil, a client is used that heeds
	// HTTPS_PROXY, HTTP_PROXY and NO_PROXY.
	Client *http.Client
	// Timeout is how long a download may stay silent. If zero, it is a minute.
	Timeout time.Duration
}

// unit identifies the cluster among those on its hosts.
func (s Spec) unit() driver.Unit { return driver.Unit{Given: s.Unit, Layout: s.Certs.Layout.Unit} }

func (s Spec) unitName() string { return s.unit().Name() }

// secondary reports whether the cluster is another than the layout's own.
func (s Spec) secondary() bool { return s.unit().Secondary() }

// The ports of a cluster that is not the layout's own, as Kubespray gives them
// to its events cluster.
const (
	secondClientPort = 2383
	secondPeerPort   = 2382
)

// fileTag returns what sets the names of this cluster's job record and scratch
// directories apart from another's on the same host.
func (s Spec) fileTag() string {
	if !s.secondary() {
		return ""
	}
	return "." + s.unitName()
}

// recordPath returns the path of the cluster's job record on each host.
func (s Spec) recordPath() string { return path.Join(s.Paths.StateDir, "etcd-job"+s.fileTag()+".json") }

// snapshotStem returns what the names of the cluster's snapshots start with.
func (s Spec) snapshotStem() string {
	if !s.secondary() {
		return "etcd"
	}
	return s.unitName()
}

// withUnitDefaults fills in the defaults in which a secondary cluster differs.
func (s Spec) withUnitDefaults() Spec {
	if !s.secondary() {
		return s
	}
	s.ClientPort = cmp.Or(s.ClientPort, secondClientPort)
	s.PeerPort = cmp.Or(s.PeerPort, secondPeerPort)
	s.Paths.DataDir = cmp.Or(s.Paths.DataDir, "/var/lib/"+s.unitName())
	return s
}

// layoutFor returns a host's layout, with the environment file and the member
// name of the cluster's own unit. The certificates are the same for all units.
func (s Spec) layoutFor(host string) certs.Layout {
	l := s.Certs.Layout.For(host)
	if !s.secondary() {
		return l
	}
	l.Unit = s.unit().String()
	l.EnvFile = "/etc/" + s.unitName() + ".env"
	l.Manifest = "/etc/kubernetes/manifests/" + s.unitName() + ".yaml"
	l.MemberName = s.memberName(cmp.Or(l.MemberName, host))
	return l
}

// memberName turns the name that a host's member has in the layout's own cluster
// into the one for this cluster: "etcd1" is "etcd1-events" in etcd-events.
func (s Spec) memberName(name string) string {
	if name == "" || !s.secondary() {
		return name
	}
	return name + "-" + strings.TrimPrefix(s.unitName(), "etcd-")
}

// namesLayout reports whether the caller chose a layout.
func (s Spec) namesLayout() bool { return s.Certs.Layout.MemberCA != "" || s.Certs.Layout.Name != "" }

// defaultLayout returns the layout under which hosts are first read when the
// caller chose none.
func defaultLayout(clientRoles []inventory.Role) certs.Layout {
	l := certs.Layouts()[0]
	if clientRoles != nil {
		l.ClientRoles = clientRoles
	}
	return l
}
