package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/cmdline"
	"github.com/keelson/keelson/internal/envfile"
	"github.com/keelson/keelson/transport"
)

// The settings that the workflows read or write.
const (
	EnvName            = "ETCD_NAME"
	EnvDataDir         = "ETCD_DATA_DIR"
	EnvWALDir          = "ETCD_WAL_DIR"
	EnvClientURLs      = "ETCD_ADVERTISE_CLIENT_URLS"
	EnvPeerURLs        = "ETCD_INITIAL_ADVERTISE_PEER_URLS"
	EnvListenClient    = "ETCD_LISTEN_CLIENT_URLS"
	EnvListenPeer      = "ETCD_LISTEN_PEER_URLS"
	EnvListenHTTP      = "ETCD_LISTEN_CLIENT_HTTP_URLS"
	EnvTrustedCA       = "ETCD_TRUSTED_CA_FILE"
	EnvPeerTrustedCA   = "ETCD_PEER_TRUSTED_CA_FILE"
	EnvInitialCluster  = "ETCD_INITIAL_CLUSTER"
	EnvClusterState    = "ETCD_INITIAL_CLUSTER_STATE"
	EnvClusterToken    = "ETCD_INITIAL_CLUSTER_TOKEN"
	EnvForceNewCluster = "ETCD_FORCE_NEW_CLUSTER"
	EnvConfigFile      = "ETCD_CONFIG_FILE"
	EnvUnsupportedArch = "ETCD_UNSUPPORTED_ARCH"
)

// FromArgs returns the flags of a command line, named as variables.
func FromArgs(args []string) map[string]string {
	env := map[string]string{}
	for flag, value := range cmdline.Flags(args) {
		if name := Variable(flag); envfile.IsVariable(name) {
			env[name] = value
		}
	}
	return env
}

// FromEntries returns etcd's settings among NAME=value entries.
func FromEntries(entries []string) map[string]string {
	env := map[string]string{}
	for _, entry := range entries {
		if name, value, ok := strings.Cut(strings.Trim(entry, `"'`), "="); ok && strings.HasPrefix(name, Prefix) {
			env[name] = value
		}
	}
	return env
}

// Overlay returns the union of the maps. Later ones win.
func Overlay(layers ...map[string]string) map[string]string {
	env := map[string]string{}
	for _, layer := range layers {
		maps.Copy(env, layer)
	}
	return env
}

// Differences lists, sorted, the names to which a and b give different values.
// To etcd an empty value is no value.
func Differences(a, b map[string]string) []string {
	names := slices.Sorted(maps.Keys(Overlay(a, b)))
	return slices.DeleteFunc(names, func(name string) bool { return a[name] == b[name] })
}

// FromProcess returns the settings with which a process was started.
func FromProcess(p transport.Process) map[string]string {
	env := map[string]string{}
	for _, entry := range p.Env {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, Prefix) {
			env[name] = value
		}
	}
	return Overlay(env, FromArgs(p.Args))
}

// IsSetting reports whether etcd reads a variable.
func IsSetting(name string) bool { return strings.HasPrefix(name, Prefix) }

// BootstrapOnly reports whether a member that has data ignores a setting.
func BootstrapOnly(name string) bool {
	return name == EnvInitialCluster || name == EnvClusterState || name == EnvClusterToken || name == EnvPeerURLs
}

// Known reports whether the table has a setting, with or without the experimental prefix.
func Known(name string) bool {
	_, known := Lookup(name)
	_, respelt := Lookup(otherSpelling(name))
	return known || respelt
}
