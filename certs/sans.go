package certs

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// clientSAN is the SAN of a new client certificate. etcd's peer port lets in a
// certificate with no SANs from any address, and one with this from none.
const clientSAN = "etcd-client.invalid"

var (
	dnsName     = regexp.MustCompile(`^(\*\.)?([a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?\.)*[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?$`)
	numericName = regexp.MustCompile(`^[0-9.]+$`)
)

// parseSAN returns the name or address in a text, which may be a URL. For an
// address that stands for all, such as 0.0.0.0, it returns "".
func parseSAN(text string) (string, error) {
	name := text
	if u, err := url.Parse(text); err == nil && strings.Contains(text, "://") {
		name = u.Hostname()
	}
	if addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(name, "["), "]")); err == nil {
		if addr.IsUnspecified() {
			return "", nil
		}
		return addr.WithZone("").Unmap().String(), nil
	}
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	if len(name) > 253 || !dnsName.MatchString(name) || numericName.MatchString(name) {
		return "", fmt.Errorf("%q cannot go in a certificate: it is neither an IP address nor a DNS name", text)
	}
	return name, nil
}

// parseSANs returns the usable names among the texts, and why the others are not.
func parseSANs(texts []string) ([]string, error) {
	var names []string
	var errs []error
	for _, text := range texts {
		name, err := parseSAN(text)
		if name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
		errs = append(errs, err)
	}
	return names, errors.Join(errs...)
}

// sansFor returns the names without which a member's pair does not work, and
// those that a new certificate gets besides.
func (c *cluster) sansFor(h *Host, p *HeldPair) (needed, usual []string, err error) {
	if !p.serves() {
		return nil, nil, nil
	}
	if h.host.Err != nil {
		return nil, nil, h.host.Err
	}
	var configured []string
	for _, u := range []Use{Server, Peer} {
		if !p.has(u) {
			continue
		}
		advertise, listen := urlFlags(u)
		for _, s := range h.flagSets {
			urls := slices.Concat(s.urls(advertise), s.urls(listen))
			configured = append(configured, mapped(urls, (*url.URL).Hostname)...)
		}
	}
	// What etcd was configured with is not ours to refuse.
	configured, _ = parseSANs(configured)
	// The default route is only a guess, which anything better overrules.
	address := h.host.Address
	if len(configured) == 0 && len(c.SANs[h.Name]) == 0 {
		address = cmp.Or(address, h.address)
		if cmp.Or(address, h.host.AccessAddress) == "" {
			return nil, nil, errors.New("it has no address in the inventory and no default route; give it an address")
		}
	}
	given := slices.DeleteFunc([]string{address, h.host.AccessAddress}, func(s string) bool { return s == "" })
	if needed, err = parseSANs(slices.Concat(given, h.host.SANs, c.SANs[h.Name], configured)); err != nil {
		return nil, nil, err
	}
	usual = []string{h.Name, h.address, "localhost", "127.0.0.1", "::1"}
	if p.has(Server) {
		usual = append(usual, h.layout.SANs...)
	}
	// An inventory name need not be a DNS name.
	usual, _ = parseSANs(usual)
	return needed, usual, nil
}

// missingSANs returns the names that a certificate does not cover.
func missingSANs(cert *x509.Certificate, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return slices.Contains(cert.DNSNames, name) || cert.VerifyHostname(name) == nil
	})
}

// addSANs adds to a template the names that it does not cover.
func addSANs(template *x509.Certificate, names []string) {
	for _, name := range names {
		if len(missingSANs(template, []string{name})) == 0 {
			continue
		}
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
}

// sansOf lists a certificate's names and addresses.
func sansOf(cert *x509.Certificate) []string {
	return slices.Concat(cert.DNSNames, mapped(cert.IPAddresses, net.IP.String))
}
