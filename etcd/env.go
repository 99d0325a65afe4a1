package etcd

import (
	"maps"
	"slices"
	"strings"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/cmdline"
	"github.com/keelson/keelson/internal/envfile"
)

// The settings that the workflows read or write.
const (
	envName            = "ETCD_NAME"
	envDataDir         = "ETCD_DATA_DIR"
	envWALDir          = "ETCD_WAL_DIR"
	envClientURLs      = "ETCD_ADVERTISE_CLIENT_URLS"
	envPeerURLs        = "ETCD_INITIAL_ADVERTISE_PEER_URLS"
	envListenClient    = "ETCD_LISTEN_CLIENT_URLS"
	envListenPeer      = "ETCD_LISTEN_PEER_URLS"
	envInitialCluster  = "ETCD_INITIAL_CLUSTER"
	envClusterState    = "ETCD_INITIAL_CLUSTER_STATE"
	envClusterToken    = "ETCD_INITIAL_CLUSTER_TOKEN"
	envForceNewCluster = "ETCD_FORCE_NEW_CLUSTER"
	envConfigFile      = "ETCD_CONFIG_FILE"
	envUnsupportedArch = "ETCD_UNSUPPORTED_ARCH"
)

// An envFile is the text of an environment file.
type envFile string

// values returns what the file sets.
func (f envFile) values() map[string]string { return envfile.Parse([]byte(f)) }

// with returns the file edited to set exactly env. Its comments and its order stay.
func (f envFile) with(env map[string]string) envFile { return envFile(envfile.Edit([]byte(f), env)) }

// variableFor returns the variable that stands for a flag. A variable stays as it is.
func variableFor(flag string) string { return config.Variable(flag) }

// flagSettings returns the flags of a command line, named as variables.
func flagSettings(args []string) map[string]string {
	env := map[string]string{}
	for flag, value := range cmdline.Flags(args) {
		if name := variableFor(flag); envfile.IsVariable(name) {
			env[name] = value
		}
	}
	return env
}

// listedSettings returns etcd's settings among NAME=value entries.
func listedSettings(entries []string) map[string]string {
	env := map[string]string{}
	for _, entry := range entries {
		if name, value, ok := strings.Cut(strings.Trim(entry, `"'`), "="); ok && strings.HasPrefix(name, settingPrefix) {
			env[name] = value
		}
	}
	return env
}

// overlay returns the union of the maps. Later ones win.
func overlay(layers ...map[string]string) map[string]string {
	env := map[string]string{}
	for _, layer := range layers {
		maps.Copy(env, layer)
	}
	return env
}

// differences lists, sorted, the names to which a and b give different values.
// To etcd an empty value is no value.
func differences(a, b map[string]string) []string {
	names := slices.Sorted(maps.Keys(overlay(a, b)))
	return slices.DeleteFunc(names, func(name string) bool { return a[name] == b[name] })
}

// splitList returns the items of a setting that lists them with commas.
func splitList(value string) []string { return config.List(value) }
