package controlplane

import (
	"context"
	"crypto"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// A scope says how much an inspection takes in, beyond the files of control planes and members.
type scope struct{ workers, health, clusterInfo bool }

// inspect reads a cluster. What goes wrong with a host is in that host.
func inspect(ctx context.Context, tr transport.Transport, spec Spec, s scope) (*view, error) {
	const lockWait = 30 * time.Second
	dir, err := pki.Open(spec.PKI, string(spec.Passphrase), lockWait)
	if err != nil {
		return nil, err
	}
	v := &view{spec: spec, dir: dir}
	for _, listed := range spec.Inventory.Hosts {
		h := &host{Host: listed}
		isNode := h.Has(inventory.Worker, inventory.RouteReflector)
		if h.core() || s.workers && isNode && spec.allows(h.Name) {
			v.hosts = append(v.hosts, h)
		}
	}
	_ = job.Each(len(v.hosts), spec.Parallel, func(i int) error {
		v.hosts[i] = readHost(ctx, tr, v.hosts[i].Host)
		if s.health {
			probeHost(ctx, tr, v.hosts[i])
		}
		return nil
	})
	v.now = time.Now()
	v.findCAs()
	if s.clusterInfo {
		v.clusterInfo, v.clusterInfoErr = v.readClusterInfo(ctx, tr)
	}
	return v, context.Cause(ctx)
}

func readHost(ctx context.Context, tr transport.Transport, listed inventory.Host) *host {
	var h *host
	var clock, answered time.Time
	asked := time.Now()
	err := hostread.Follow(ctx, tr, listed.Name, func(q *hostread.Inquiry) error {
		h = &host{Host: listed}
		r := reader{host: h, q: q}
		clock = r.about(transport.Clock, "").Clock
		if answered.IsZero() && !clock.IsZero() {
			answered = time.Now()
		}
		r.readHost()
		return r.unreadable
	})
	if err != nil {
		return &host{Host: listed, err: err}
	}
	// The clock was read at some time during the first command.
	h.skew = max(clock.Sub(answered), 0) + min(clock.Sub(asked), 0)
	return h
}

// probeHost asks each running component how it is.
func probeHost(ctx context.Context, tr transport.Transport, h *host) {
	_ = job.Each(len(h.components), 0, func(i int) error {
		c := h.components[i]
		if c.process == nil || c.name == kubelet {
			return nil
		}
		c.health = probe(ctx, tr, c, nil)
		if c.name == apiServer && c.health.served != nil {
			c.loopback = loopbackCert(ctx, tr, c)
		}
		return nil
	})
}

// signers returns every CA key that is at hand, the caller's first.
func (v *view) signers() []crypto.Signer {
	keys := slices.Clone(v.spec.Signers)
	if v.dir.CA != nil {
		keys = append(keys, v.dir.CA.Key)
	}
	for _, h := range v.hosts {
		for _, k := range h.caKeys {
			keys = append(keys, k.key)
		}
	}
	return keys
}
