package leaf

import (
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

// ParseSANs returns the usable names among the texts, and why the others are not.
func ParseSANs(texts []string) ([]string, error) {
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

// MissingSANs returns the names that a certificate does not cover.
func MissingSANs(cert *x509.Certificate, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return slices.Contains(cert.DNSNames, name) || cert.VerifyHostname(name) == nil
	})
}

// AddSANs adds to a template the names that it does not cover.
func AddSANs(template *x509.Certificate, names []string) {
	for _, name := range names {
		if len(MissingSANs(template, []string{name})) == 0 {
			continue
		}
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
}

// SANs lists a certificate's names and addresses.
func SANs(cert *x509.Certificate) []string {
	names := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	return names
}
