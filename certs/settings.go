package certs

import (
	"net/url"
	"regexp"
	"strings"

	"github.com/keelson/keelson/internal/envfile"
)

// settings holds those of a member's etcd settings that bear on certificates,
// by the name of their flag.
type settings map[string]string

// urlSettings returns the settings with a port's advertised and listening URLs.
func urlSettings(u Use) []string {
	if u == Peer {
		return []string{"initial-advertise-peer-urls", "listen-peer-urls"}
	}
	return []string{"advertise-client-urls", "listen-client-urls"}
}

// fileSetting returns the setting, such as cert-file, as it is called for a port.
func fileSetting(u Use, name string) string {
	if u == Peer {
		return "peer-" + name
	}
	return name
}

func (s settings) add(name, value string) {
	if strings.HasSuffix(name, "-urls") || strings.HasSuffix(name, "-file") {
		s[name] = value
	}
}

var flagLine = regexp.MustCompile(`(?m)^[ \t]*-[ \t]+["']?--([a-z-]+)=([^\s"']+)`)

// addEnv reads an environment file.
func (s settings) addEnv(data []byte) {
	for variable, value := range envfile.Parse(data) {
		if name, ok := strings.CutPrefix(variable, "ETCD_"); ok {
			s.add(strings.ReplaceAll(strings.ToLower(name), "_", "-"), value)
		}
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
