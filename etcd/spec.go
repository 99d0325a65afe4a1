package etcd

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/keelson/keelson/certs"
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
	// Certs gives the PKI folder and the layout, and says how certificates are
	// issued. Its Inventory, Limit and Flags are not used. With no layout, the
	// members' own is detected.
	Certs certs.Spec
	// Unit is the cluster's systemd unit, on hosts that run more than one etcd.
	// If empty, it is the layout's. Another unit, such as "etcd-events", uses the
	// layout's certificates, and its new members get /etc/etcd-events.env,
	// /var/lib/etcd-events, the ports 2383 and 2382, and names ending in "-events".
	Unit string

	// Version is the release to run, such as "3.6.17". If it is empty, a running
	// cluster keeps its version.
	Version string
	// Artifacts says where releases come from.
	Artifacts Artifacts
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
	// BackupDir is the folder on the controller for the snapshot that precedes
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
	// Hosts holds what differs on single hosts, by inventory name.
	Hosts map[string]HostSpec
	// Processes runs etcd as plain processes of the user who runs commands, in
	// place of systemd units. Nothing restarts those after a crash or a boot.
	Processes bool

	// User is the name under which the controller calls etcd, which matters when
	// etcd's authentication is on. It needs the role root. If empty, it is "root",
	// or where the controller cannot issue certificates, that of a member's admin pair.
	User string
	// Timeouts bound the waits.
	Timeouts Timeouts
}

// A HostSpec overrides the fields of the same name in a [Spec] for one host.
type HostSpec struct {
	// ClientPort and PeerPort count if they are not zero.
	ClientPort, PeerPort int
	// Settings are laid over those of the Spec.
	Settings map[string]string
}

// Paths are places on a host. A member that exists keeps the program and the
// data that its unit and its settings name, and where all running members agree,
// those are the defaults for a new one. The paths of certificates and of
// the environment file, and the unit's name, belong to the [certs.Layout].
type Paths struct {
	// BinDir holds etcd, etcdctl and etcdutl: /usr/local/bin if empty.
	BinDir string
	// DataDir is etcd's data folder: /var/lib/etcd if empty.
	DataDir string
	// StateDir holds the record of an unfinished job, and with [Spec.Processes]
	// etcd's launcher, log and process ID: /var/lib/keelson if empty. All
	// controllers of a cluster must agree on it.
	StateDir string
}

// Timeouts bound the waits of a workflow. A zero field takes its default.
type Timeouts struct {
	// Request bounds one call to etcd: 10 seconds.
	Request time.Duration
	// Start bounds the wait for a member to start and catch up, and for the
	// cluster to accept a change: 5 minutes. A crash ends it at once, and it is
	// renewed for as long as the member receives data or gains on the leader.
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

	errs := []error{s.checkNames(), s.checkUnit(), s.checkPaths(), checkPorts(s.ClientPort, s.PeerPort)}
	if min(s.Timeouts.Request, s.Timeouts.Start) < 0 {
		errs = append(errs, errors.New("a time-out is negative"))
	}
	if s.Version != "" {
		v, err := parseVersion(s.Version)
		if errs = append(errs, err); err == nil {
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
		full := HostSpec{cmp.Or(own.ClientPort, s.ClientPort), cmp.Or(own.PeerPort, s.PeerPort), overlay(s.Settings, settings)}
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
		switch {
		case p == "":
			errs = append(errs, errors.New("the layout names no environment file"))
		case p == "/" || strings.ContainsAny(p, `\"'$%`) || strings.ContainsFunc(p, unicode.IsSpace) || strings.ContainsFunc(p, unicode.IsControl):
			errs = append(errs, fmt.Errorf("the path %q cannot be used in a unit; choose a folder with no space, quote, backslash, $ or %%", p))
		case !s.Processes && !path.IsAbs(p):
			errs = append(errs, fmt.Errorf("the path %q is relative, and systemd needs absolute ones", p))
		}
	}
	if !s.Processes && s.unitName() == "" {
		errs = append(errs, errors.New("the layout names no systemd unit; name one, or run etcd as plain processes"))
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
		name, value := variableFor(given), settings[given]
		_, twice := env[name]
		switch why := reserved(name); {
		case !envfile.IsVariable(name) || name == settingPrefix:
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
	case envName:
		return "a new member's name comes from the inventory or the layout"
	case envDataDir:
		return "the data folder is one of the spec's paths"
	case envInitialCluster, envClusterState, envPeerURLs:
		return "it follows from the inventory and the member list"
	case envClusterToken:
		return "each new cluster gets a token of its own, so that no stale member can join it"
	case envForceNewCluster:
		return "it would split the cluster; restore a snapshot instead"
	case envConfigFile:
		return "etcd would then ignore every other setting"
	}
	return ""
}
