package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/transport"
)

// A probe is what a TLS handshake from a host to its API server showed. It has
// neither a chain nor an error if the handshake could not be tried.
type probe struct {
	chain []*x509.Certificate
	err   error
}

func probeServer(ctx context.Context, tr transport.Transport, host string, e endpoint, timeout time.Duration) probe {
	if e.Server == "" || e.Proxy != "" {
		return probe{}
	}
	u, err := url.Parse(e.Server)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" {
		return probe{err: errors.New("that is not an https URL")}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := tr.Dial(ctx, host, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443")))
	if errors.Is(err, transport.ErrNoForwarding) {
		return probe{}
	}
	if err != nil {
		return probe{err: err}
	}
	defer conn.Close() //nolint:errcheck // Nothing was sent.
	// The point is to see a certificate that may be expired or from another CA.
	// It is judged later, and nothing is sent on this connection.
	session := tls.Client(conn, &tls.Config{ServerName: cmp.Or(e.ServerName, u.Hostname()), InsecureSkipVerify: true})
	if err := session.HandshakeContext(ctx); err != nil {
		return probe{err: err}
	}
	return probe{chain: session.ConnectionState().PeerCertificates}
}

// covers reports whether the API server's certificate names the address.
func (p probe) covers(addr netip.Addr) bool {
	return len(p.chain) > 0 && p.chain[0].VerifyHostname(addr.WithZone("").String()) == nil
}

// distrusts reports whether the API server is known to be outside the CA bundle.
func (p probe) distrusts(bundle []byte) bool { return len(p.chain) > 0 && !signedBy(p.chain, bundle) }

const hostsFile = "/etc/hosts"

// isSelf reports whether a name or address leads to the host itself, as that of a proxy in a static pod does.
func (h *Host) isSelf(name string) bool {
	local := func(text string) bool {
		addr, err := netip.ParseAddr(text)
		return err == nil && (addr.IsLoopback() || h.owns(addr))
	}
	for line := range strings.Lines(strings.ToLower(string(h.files[hostsFile].Data))) {
		entry, _, _ := strings.Cut(line, "#")
		fields := strings.Fields(entry)
		if len(fields) > 1 && slices.Contains(fields[1:], name) {
			return local(fields[0])
		}
	}
	return name == "localhost" || local(name)
}

// hostname returns the server's name or address, in lower case.
func (e endpoint) hostname() string {
	u, err := url.Parse(e.Server)
	if err != nil {
		return ""
	}
	return strings.ToLower(u.Hostname())
}

// shown returns the server's URL without any password.
func (e endpoint) shown() string {
	u, err := url.Parse(e.Server)
	if err != nil {
		return "its kubeconfig's server"
	}
	return u.Redacted()
}
