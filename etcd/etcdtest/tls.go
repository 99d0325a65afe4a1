package etcdtest

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/keelson/keelson/transport/transporttest"
)

// A credential is what one port of a server shows and trusts.
type credential struct {
	host              *transporttest.Host
	certFile, keyFile string
	// trusted was read at start. If it is nil, clients need no certificate.
	trusted *x509.CertPool
	// auto is the self-signed certificate of a port with auto-tls, which verifies nobody.
	auto   *tls.Certificate
	policy tlsPolicy
	// clientNames lists the host names for which a client's certificate must be valid.
	clientNames string
}

// loadCredential returns nil if the settings with that prefix name no certificate.
func loadCredential(h *transporttest.Host, s settings, prefix string) (*credential, error) {
	c := &credential{host: h, certFile: s[prefix+"cert-file"], keyFile: s[prefix+"key-file"], policy: s.tlsPolicy()}
	c.clientNames = s[prefix+"client-cert-allowed-hostname"]
	if c.certFile == "" && s.on(prefix+"auto-tls") {
		var err error
		c.auto, err = selfSigned()
		return c, err
	}
	if c.certFile == "" {
		return nil, nil
	}
	if name := s[prefix+"trusted-ca-file"]; name != "" {
		bundle, err := h.ReadFile(name)
		if err != nil {
			return nil, err
		}
		if c.trusted = x509.NewCertPool(); !c.trusted.AppendCertsFromPEM(bundle) {
			return nil, fmt.Errorf("%s holds no certificate", name)
		}
	}
	_, err := c.leaf()
	return c, err
}

// leaf reads the pair from the host, as etcd does for every handshake.
func (c *credential) leaf() (*tls.Certificate, error) {
	if c.auto != nil {
		return c.auto, nil
	}
	cert, err := c.host.ReadFile(c.certFile)
	if err != nil {
		return nil, err
	}
	key, err := c.host.ReadFile(c.keyFile)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	return &pair, err
}

func (c *credential) listener(l net.Listener) net.Listener {
	config := &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.leaf() },
		ClientCAs:      c.trusted, Time: c.host.Now,
		NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true,
		CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256}, // the quickest
		CipherSuites:     c.policy.suites, MaxVersion: c.policy.maxVersion,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) > 0 && !allowsHostname(c.clientNames, state.PeerCertificates[0]) {
				return errors.New("client certificate authentication failed")
			}
			return nil
		},
	}
	if c.trusted != nil {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return tls.NewListener(l, config)
}

// accepts returns the other's certificate if c trusts it for that use and name.
func (c *credential) accepts(other *credential, use x509.ExtKeyUsage, name string) *x509.Certificate {
	pair, err := other.leaf()
	switch {
	case err != nil, use == x509.ExtKeyUsageServerAuth && !other.policy.canPresent(pair.Leaf):
		return nil
	case c.auto != nil:
		return pair.Leaf
	case c.trusted == nil:
		return nil
	}
	opts := x509.VerifyOptions{Roots: c.trusted, Intermediates: x509.NewCertPool(), DNSName: name, CurrentTime: c.host.Now(), KeyUsages: []x509.ExtKeyUsage{use}}
	for _, der := range pair.Certificate[1:] {
		if cert, err := x509.ParseCertificate(der); err == nil {
			opts.Intermediates.AddCert(cert)
		}
	}
	if _, err := pair.Leaf.Verify(opts); err != nil {
		return nil
	}
	return pair.Leaf
}

// linked reports whether two servers talk. They connect when each accepts the
// other, and stay connected whatever then happens to their certificates.
func (s *server) linked(o *server) bool {
	switch {
	case s.sim.isolated[s.host.Name()] || s.sim.isolated[o.host.Name()]:
		s.links[o], o.links[s] = false, false
	case !s.links[o] && s.canDial(o) && o.canDial(s):
		s.links[o], o.links[s] = true, true
	}
	return s.links[o]
}

// canDial reports whether s reaches o at a peer URL that the member list has.
func (s *server) canDial(o *server) bool {
	return slices.ContainsFunc(o.member.peerURLs, func(text string) bool {
		u, err := url.Parse(text)
		switch {
		case err != nil || !o.listensAt(u):
			return false
		case u.Scheme == "http":
			return true
		case s.peerTLS == nil || s.peerTLS.accepts(o.peerTLS, x509.ExtKeyUsageServerAuth, u.Hostname()) == nil:
			return false
		}
		cert := o.peerTLS.accepts(s.peerTLS, x509.ExtKeyUsageClientAuth, "")
		return cert != nil && o.allowsPeer(cert, s.host)
	})
}

func (s *server) listensAt(u *url.URL) bool {
	addrs := s.host.Addresses()
	addr, err := netip.ParseAddr(u.Hostname())
	if err != nil && u.Hostname() == s.host.Name() && len(addrs) > 0 {
		addr = addrs[0]
	}
	return slices.Contains(addrs, addr) && slices.ContainsFunc(s.peerListenURLs(), func(text string) bool {
		l, _ := url.Parse(text) // It was checked at start.
		at, _ := netip.ParseAddr(l.Hostname())
		return l.Scheme == u.Scheme && l.Port() == u.Port() && (at == addr || at.IsUnspecified())
	})
}

// allowsPeer applies etcd's further checks on a peer's certificate: the allowed
// names, and that the peer calls from an address among its SANs.
func (s *server) allowsPeer(cert *x509.Certificate, from *transporttest.Host) bool {
	names, hostnames := s.config.settings["peer-cert-allowed-cn"], s.config.settings["peer-cert-allowed-hostname"]
	switch {
	case names != "" && !slices.Contains(strings.Split(names, ","), cert.Subject.CommonName):
		return false
	case !allowsHostname(hostnames, cert):
		return false
	case s.config.on("peer-skip-client-san-verification"), s.config.on("experimental-peer-skip-client-san-verification"):
		return true
	case len(cert.IPAddresses)+len(cert.DNSNames) == 0, cert.VerifyHostname(from.Name()) == nil:
		return true
	}
	addrs := from.Addresses()
	return len(addrs) > 0 && cert.VerifyHostname(addrs[0].String()) == nil
}
