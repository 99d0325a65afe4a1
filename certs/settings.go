package certs

import (
	"net/url"
	"regexp"
	"strings"
)

// settings holds those of a member's etcd settings that bear on certificates,
// by the name of their flag.
type settings map[string]string

// The settings that name URLs and files, for each of a member's ports.
func urlSettings(u Use) []string {
	if u == Peer {
		return []string{"initial-advertise-peer-urls", "listen-peer-urls"}
	}
	return []string{"advertise-client-urls", "listen-client-urls"}
}

func fileSetting(u Use, name string) string {
	if u == Peer {
		return "peer-" + name
	}
	return name
}

func (s settings) add(name, value string) {
	if strings.HasSuffix(name, "-urls") || strings.HasSuffix(name, "-file") {
		s[name] = strings.Trim(strings.TrimSpace(value), `"'`)
	}
}

var (
	envLine  = regexp.MustCompile(`(?m)^[ \t]*(?:export[ \t]+)?ETCD_([A-Z_]+)[ \t]*=(.*)$`)
	flagLine = regexp.MustCompile(`(?m)^[ \t]*-[ \t]+["']?--([a-z-]+)=(\S+)`)
)

// addEnv reads an environment file.
func (s settings) addEnv(data []byte) {
	for _, m := range envLine.FindAllSubmatch(data, -1) {
		s.add(strings.ReplaceAll(strings.ToLower(string(m[1])), "_", "-"), string(m[2]))
	}
}

// addManifest reads the flags in a static pod's command.
func (s settings) addManifest(data []byte) {
	for _, m := range flagLine.FindAllSubmatch(data, -1) {
		s.add(string(m[1]), string(m[2]))
	}
}

// urls returns the HTTPS URLs in a setting.
func (s settings) urls(name string) []*url.URL {
	var urls []*url.URL
	for text := range strings.SplitSeq(s[name], ",") {
		if u, err := url.Parse(strings.TrimSpace(text)); err == nil && u.Scheme == "https" {
			urls = append(urls, u)
		}
	}
	return urls
}
