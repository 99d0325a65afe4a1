package etcdtest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// settings are flags or ETCD_ variables, by flag name.
type settings map[string]string

// parseFlags splits a command line into flags and other words. A flag takes the
// next word as its value unless that is a flag too.
func parseFlags(args []string) (flags settings, words []string) {
	flags = settings{}
	for i := 0; i < len(args); i++ {
		if !strings.HasPrefix(args[i], "-") {
			words = append(words, args[i])
			continue
		}
		name, value, ok := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		if !ok {
			value = "true"
			if i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
				i++
				value = args[i]
			}
		}
		flags[name] = value
	}
	return flags, words
}

// urls returns a list of URLs, sorted.
func (s settings) urls(name, fallback string) []string {
	return slices.Sorted(strings.SplitSeq(cmp.Or(s[name], fallback), ","))
}

func (s settings) on(name string) bool {
	on, _ := strconv.ParseBool(s[name])
	return on
}

// A config is what a server was started with.
type config struct {
	settings
	name, dataDir, walDir string
	peerURLs, clientURLs  []string // as advertised
	quota                 int64
}

// readConfig takes a server's settings from its arguments and environment, and
// fails where that version of etcd would.
func readConfig(args, env []string, version *semver.Version, arch string) (config, error) {
	flags, words := parseFlags(args)
	if len(words) > 0 {
		return config{}, fmt.Errorf("%q is not a valid flag", words[0])
	}
	s := settings{}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if name, ok := strings.CutPrefix(name, "ETCD_"); ok && value != "" {
			s[strings.ReplaceAll(strings.ToLower(name), "_", "-")] = value
		}
	}
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		if flagGone(name, version.Minor()) {
			return config{}, fmt.Errorf("flag provided but not defined: -%s", name)
		}
		if _, both := s[name]; both {
			return config{}, fmt.Errorf("conflicting environment variable is shadowed by corresponding command-line flag --%s", name)
		}
		s[name] = flags[name]
	}
	c := config{
		settings: s, name: cmp.Or(s["name"], "default"), quota: 2 << 30,
		peerURLs:   s.urls("initial-advertise-peer-urls", "http://localhost:2380"),
		clientURLs: s.urls("advertise-client-urls", "http://localhost:2379"),
	}
	c.dataDir = cmp.Or(s["data-dir"], c.name+".etcd")
	c.walDir = cmp.Or(s["wal-dir"], c.dataDir+"/member/wal")
	quota, err := strconv.ParseInt(cmp.Or(s["quota-backend-bytes"], "0"), 10, 64)
	if err != nil {
		return config{}, fmt.Errorf("invalid value %q for ETCD_QUOTA_BACKEND_BYTES", s["quota-backend-bytes"])
	}
	if quota > 0 {
		c.quota = quota
	}
	if err := s.checkBootstrap(); err != nil {
		return config{}, err
	}
	return c, s.fatal(version.Minor(), arch)
}

// flagGone reports whether etcd 3.minor has lost a flag.
func flagGone(name string, minor uint64) bool {
	switch {
	case name == "debug", name == "log-output", name == "log-package-levels":
		return minor >= 5
	case name == "enable-v2", name == "proxy", strings.HasPrefix(name, "proxy-"):
		return minor >= 6
	case name == "discovery", strings.HasPrefix(name, "experimental-"):
		return minor >= 7
	}
	return false
}

// fatal returns the reason, if any, for which etcd 3.minor stops at these settings.
func (s settings) fatal(minor uint64, arch string) error {
	switch {
	case s["config-file"] != "":
		return errors.New("etcdtest does not read configuration files")
	case minor == 4 && arch != "amd64" && arch != "ppc64le" && s["unsupported-arch"] != arch:
		return fmt.Errorf("etcd on unsupported platform without ETCD_UNSUPPORTED_ARCH=%s set", arch)
	case minor >= 5 && s["logger"] == "capnslog":
		return errors.New("--logger=capnslog is removed in v3.5")
	case minor >= 6 && s["v2-deprecation"] == "not-yet":
		return errors.New(`invalid value "not-yet" for ETCD_V2_DEPRECATION`)
	}
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if _, both := s["experimental-"+name]; both && minor == 6 {
			return fmt.Errorf("cannot set --experimental-%s and --%s at the same time", name, name)
		}
	}
	return nil
}

// A peer is one member in an initial-cluster setting.
type peer struct {
	name string
	urls []string // sorted
}

// initialCluster returns the members that the settings list, having checked that
// the named one is among them with its advertised URLs.
func (s settings) initialCluster(name string, peerURLs []string) ([]peer, error) {
	var peers []peer
	for entry := range strings.SplitSeq(cmp.Or(s["initial-cluster"], name+"="+peerURLs[0]), ",") {
		name, address, _ := strings.Cut(entry, "=")
		if !validURL(address) {
			return nil, fmt.Errorf("invalid entry %q in --initial-cluster", entry)
		}
		i := slices.IndexFunc(peers, func(p peer) bool { return p.name == name })
		if i < 0 {
			i, peers = len(peers), append(peers, peer{name: name})
		}
		peers[i].urls = append(peers[i].urls, address)
		slices.Sort(peers[i].urls)
	}
	i := slices.IndexFunc(peers, func(p peer) bool { return p.name == name })
	switch {
	case i < 0:
		return nil, fmt.Errorf("couldn't find local name %q in the initial cluster configuration", name)
	case !slices.Equal(peers[i].urls, peerURLs):
		return nil, fmt.Errorf("--initial-cluster has %s=%v but --initial-advertise-peer-urls is %v", name, peers[i].urls, peerURLs)
	}
	return peers, nil
}

func (s settings) token() string { return cmp.Or(s["initial-cluster-token"], "etcd-cluster") }

func validURL(s string) bool {
	u, err := url.Parse(s)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Port() != "" && u.Path == ""
}
