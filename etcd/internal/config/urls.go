package config

import (
	"maps"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A Site is where a member runs.
type Site struct {
	// Address is where it listens, and Access the address or name that others dial.
	Address, Access string
	// Addresses are all that its host has.
	Addresses []netip.Addr
	// ClientPort and PeerPort are its two main ports.
	ClientPort, PeerPort int
}

// MoveURLs returns the [Address] settings of a member at one site as they would
// be at another. It also returns the URLs that have no counterpart there.
func MoveURLs(env map[string]string, from, to Site) (moved map[string]string, dropped []string) {
	moved = map[string]string{}
	for _, variable := range slices.Sorted(maps.Keys(env)) {
		if MeaningOf(variable) != Address {
			continue
		}
		listens := strings.HasPrefix(FlagName(variable), "listen-")
		var urls []string
		for _, text := range List(env[variable]) {
			u, ok := moveURL(text, listens, from, to)
			switch {
			case !ok:
				dropped = append(dropped, text)
			case !slices.Contains(urls, u):
				urls = append(urls, u)
			}
		}
		if len(urls) > 0 {
			moved[variable] = strings.Join(urls, ",")
		}
	}
	return moved, dropped
}

func moveURL(text string, listens bool, from, to Site) (string, bool) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" {
		return text, true // a Unix socket is the same on every host
	}
	host, ok := moveHost(u.Hostname(), listens, from, to)
	port, _ := strconv.Atoi(u.Port())
	switch port {
	case from.ClientPort:
		port = to.ClientPort
	case from.PeerPort:
		port = to.PeerPort
	}
	return u.Scheme + "://" + net.JoinHostPort(host, strconv.Itoa(port)), ok
}

func moveHost(host string, listens bool, from, to Site) (string, bool) {
	main := to.Access
	if listens {
		main = to.Address
	}
	ip, err := netip.ParseAddr(host)
	own, _ := netip.ParseAddr(to.Address)
	local := host == "localhost" || ip.IsLoopback()
	switch {
	case host == from.Address, host == from.Access:
		return main, true
	case local && own.IsLoopback():
		return main, true // members on loopback addresses share a machine
	case local, ip.IsUnspecified():
		return host, true
	case err != nil:
		return main, true // another host's name says nothing of this one's
	}
	return counterpart(ip, to.Addresses)
}

// counterpart returns the address that shares the longest prefix with ip, if one
// is on what can be the same site's network.
func counterpart(ip netip.Addr, candidates []netip.Addr) (string, bool) {
	shortest := 16
	if ip.Is6() {
		shortest = 48
	}
	for bits := ip.BitLen(); bits >= shortest; bits-- {
		network := netip.PrefixFrom(ip, bits)
		if i := slices.IndexFunc(candidates, network.Contains); i >= 0 {
			return candidates[i].String(), true
		}
	}
	return "", false
}

// List returns the items of a setting that lists them with commas.
func List(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' })
}

// HTTPSURL returns the URL of a port on a host.
func HTTPSURL(host string, port int) string {
	return "https://" + net.JoinHostPort(host, strconv.Itoa(port))
}

// HostOf returns the host of a URL, or "".
func HostOf(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return ""
	}
	return u.Hostname()
}

// PortOf returns the port of a URL, or 0.
func PortOf(text string) int {
	u, err := url.Parse(text)
	if err != nil {
		return 0
	}
	port, _ := strconv.Atoi(u.Port())
	return port
}
