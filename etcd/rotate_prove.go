package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/pki"
)

// A prover finds out by handshakes what the members have loaded.
type prover struct {
	*rotationExecutor
	phase pki.Phase
	// byOld and byNext are client certificates from the two CAs. One is empty if
	// its CA cannot issue, and the CAs that a member asks for must then tell all.
	byOld, byNext tls.Certificate
}

func (r *rotationExecutor) newProver(ctx context.Context, phase pki.Phase) (*prover, error) {
	p := &prover{rotationExecutor: r, phase: phase}
	for ca, into := range map[*pki.CA]*tls.Certificate{r.old: &p.byOld, r.next: &p.byNext} {
		if spec, ok := r.issuerFor(ca, time.Now()); ok {
			config, err := r.clientTLS(ctx, spec, r.spec.User)
			if err != nil {
				return nil, err
			}
			*into = config.Certificates[0]
		}
	}
	return p, nil
}

// errNotLoaded is wrapped by what a restart would repair.
var errNotLoaded = errors.New("etcd has not loaded its CA file")

// A port is one of a member's two listeners.
type port struct {
	use  certs.Use
	addr string
}

// ports returns those of a member that speak TLS.
func (h *Host) ports() []port {
	var ports []port
	for use, setting := range map[certs.Use]string{certs.Server: config.EnvClientURLs, certs.Peer: config.EnvPeerURLs} {
		if u, err := url.Parse(firstOf(config.List(h.observed.Settings()[setting]))); err == nil && u.Scheme == "https" {
			ports = append(ports, port{use, u.Host})
		}
	}
	slices.SortFunc(ports, func(a, b port) int { return strings.Compare(string(a.use), string(b.use)) })
	return ports
}

func (p *prover) handshake(ctx context.Context, h *Host, at port, client tls.Certificate) (pki.Probe, error) {
	ctx, cancel := context.WithTimeout(ctx, p.spec.Timeouts.Request)
	defer cancel()
	conn, err := p.tr.Dial(ctx, h.Name, at.addr)
	if err != nil {
		return pki.Probe{}, err
	}
	probe, err := pki.Handshake(ctx, conn, client)
	if err != nil {
		err = fmt.Errorf("%s: TLS with %s: %w", h.Name, at.addr, err)
	}
	return probe, err
}

// loadedAtOnce returns nil if a member trusts just what its CA file says.
func (p *prover) loadedAtOnce(ctx context.Context, h *Host) error {
	for _, at := range h.ports() {
		// The peer port has further rules for its callers, so is not offered a certificate.
		var client tls.Certificate
		if at.use == certs.Server {
			client = p.byNext
		}
		probe, err := p.handshake(ctx, h, at, client)
		switch {
		case err != nil:
			return err
		case probe.Trusts == nil: // it checks no certificates
			continue
		case !probe.TrustsJust(p.heldOn(h.Name).CAs[0].Certs):
			return fmt.Errorf("%s: %w: on %s it asks for clients of other CAs", h.Name, errNotLoaded, at.addr)
		case client.Certificate != nil && probe.Rejected != nil:
			return fmt.Errorf("%s: %w: on %s it rejects the new CA: %w", h.Name, errNotLoaded, at.addr, probe.Rejected)
		case at.use == certs.Peer || p.byOld.Certificate == nil:
			continue
		}
		probe, err = p.handshake(ctx, h, at, p.byOld)
		switch {
		case err != nil:
			return err
		case p.phase == pki.Retire && probe.Rejected == nil:
			return fmt.Errorf("%s: %w: on %s it still accepts the old CA", h.Name, errNotLoaded, at.addr)
		case p.phase != pki.Retire && probe.Rejected != nil:
			return fmt.Errorf("%s: %w: on %s it rejects the old CA: %w", h.Name, errNotLoaded, at.addr, probe.Rejected)
		}
	}
	return nil
}

// notLoaded returns the members, all known to serve, that have not loaded their CA
// file. It tries again after a broken connection, which can hide a rejection's alert.
func (p *prover) notLoaded(ctx context.Context) ([]*Host, error) {
	var stale []*Host
	for _, h := range p.state.Hosts {
		err := job.Wait(ctx, p.spec.Timeouts.Request, func(ctx context.Context) error {
			err := p.loadedAtOnce(ctx, h)
			if errors.Is(err, errNotLoaded) {
				stale = append(stale, h)
				return nil
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return stale, nil
}

func (p *prover) awaitLoaded(ctx context.Context, h *Host) error {
	return job.Wait(ctx, p.spec.Timeouts.Start, func(ctx context.Context) error { return p.loadedAtOnce(ctx, h) })
}

// prove shows that each member trusts and presents what the phase wants, and that
// each host's certificates are those that the members accept.
func (p *prover) prove(ctx context.Context) error {
	signer := p.next
	if p.phase == pki.Trust {
		signer = p.old
	}
	for _, h := range p.held.Hosts {
		for _, f := range h.CAs {
			if h.Err == nil && !p.next.In(f.Certs) {
				return fmt.Errorf("%s: %s lacks the new CA", h.Name, f.Path)
			}
		}
		for _, pair := range h.Pairs {
			if h.Err == nil && p.phase != pki.Trust && (!pair.Matches || pki.Path(pair.Cert.Certs, signer.Chain) == nil) {
				return fmt.Errorf("%s: %s and its key are not from the new CA", h.Name, pair.Cert.Path)
			}
		}
	}
	return eachHost(p.state.Hosts, func(h *Host) error {
		return job.Wait(ctx, p.spec.Timeouts.Request, func(ctx context.Context) error {
			for _, at := range h.ports() {
				probe, err := p.handshake(ctx, h, at, tls.Certificate{})
				if err != nil {
					return err
				}
				if pki.Path(probe.Served, signer.Chain) == nil {
					return fmt.Errorf("%s: what etcd presents on %s is not from the CA %s", h.Name, at.addr, pki.Describe(signer.Cert()))
				}
			}
			return p.loadedAtOnce(ctx, h)
		})
	})
}
