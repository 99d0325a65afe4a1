package certs

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/leaf"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// auditPresented remarks on a running etcd that does not present the pair on disk, or
// does not trust the CA file on disk.
func (j *judge) auditPresented(ctx context.Context, tr transport.Transport, h *Host, p *HeldPair, f *Finding) {
	for _, u := range []Use{Server, Peer} {
		path := h.flags[portFlag(u, "cert-file")]
		presentsAnother := path != "" && !samePath(path, p.Cert.Path)
		onlyDials := presentsAnother && h.flags.presents(u, p.Cert.Path)
		if !p.has(u) || onlyDials {
			continue
		}
		if presentsAnother {
			f.remark(Warning, code.CertUnmanaged, fmt.Sprintf("etcd's %s is %s, which a sync does not renew", portFlag(u, "cert-file"), path))
		}
		addr := h.listenAddress(u)
		if addr == "" {
			continue
		}
		probe, err := j.probe(ctx, tr, h.Name, addr)
		switch {
		case len(probe.Served) == 0:
			f.remark(Notice, code.MemberUnreachable, fmt.Sprintf("what etcd presents on %s was not seen: %s", addr, withoutHost(h.Name, err)))
			continue
		case p.leaf() == nil || !p.leaf().Equal(probe.Served[0]):
			presented := probe.Served[0]
			f.remark(Critical, code.CertNotPresented, fmt.Sprintf("etcd presents another certificate on %s: %s, until %s", addr, pki.Describe(presented), leaf.Stamp(presented.NotAfter)))
		}
		caPath, trusted := h.trustedOn(u)
		if probe.Trusts != nil && trusted != nil && !probe.TrustsJust(trusted) {
			f.remark(Warning, code.CAFileChanged, fmt.Sprintf("on %s etcd trusts other CAs than those in %s, which it reads only when it starts", addr, caPath))
		}
	}
}

// trustedOn returns the path and content of the CA file for one of etcd's ports.
func (h *Host) trustedOn(u Use) (string, []*x509.Certificate) {
	for _, f := range h.namedFiles {
		if f.flag == portFlag(u, "trusted-ca-file") && f.certs != nil {
			return f.path, f.certs
		}
	}
	return h.caFile().Path, h.caFile().Certs
}

// probe returns what was seen of a server, or an error if that is nothing.
func (c *cluster) probe(ctx context.Context, tr transport.Transport, host, addr string) (pki.Probe, error) {
	ctx, cancel := context.WithTimeout(ctx, c.handshakeTimeout)
	defer cancel()
	conn, err := tr.Dial(ctx, host, addr)
	if err != nil {
		return pki.Probe{}, err
	}
	return pki.Handshake(ctx, conn, tls.Certificate{})
}

// listenAddress returns where, on the member itself, one of etcd's ports can be
// dialled. It is empty if nothing says that the host runs etcd.
func (h *Host) listenAddress(u Use) string {
	advertise, listen := urlFlags(u)
	if urls := append(h.flags.urls(listen), h.flags.urls(advertise)...); len(urls) > 0 {
		url := urls[0]
		if addr, err := netip.ParseAddr(url.Hostname()); err == nil && addr.IsUnspecified() {
			return net.JoinHostPort("localhost", url.Port())
		}
		return url.Host
	}
	if h.unit.Active != "active" || h.flags[listen] != "" {
		return ""
	}
	port := "2379"
	if u == Peer {
		port = "2380"
	}
	return net.JoinHostPort(cmp.Or(h.host.Address, h.address, "localhost"), port)
}
