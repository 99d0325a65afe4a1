package etcd

import (
	"context"
	"crypto/tls"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/leaf"
)

// plannedFlags returns what package certs cannot read from the hosts: the
// caller's settings, and the limit of a release that has no TLS 1.3.
func (c *cluster) plannedFlags() map[string]map[string]string {
	planned := map[string]map[string]string{}
	for _, h := range c.state.Hosts {
		flags := map[string]string{}
		for name, value := range c.hostSpec(h).Settings {
			flags[config.FlagName(name)] = value
		}
		if lacksTLS13(h.DiskVersion) || lacksTLS13(c.spec.Version) {
			flags["tls-max-version"] = "TLS1.2"
		}
		planned[h.Name] = flags
	}
	return planned
}

func lacksTLS13(version string) bool {
	v, err := parseVersion(version)
	if err != nil {
		return false
	}
	minor, patch := v.Minor(), v.Patch()
	return minor < 4 || minor == 4 && patch < 25 || minor == 5 && patch < 8
}

// constrainsClients reports whether a member's flags may turn away a plain client
// certificate from the layout's CA.
func (c *cluster) constrainsClients(h *Host) bool {
	layoutCA := c.spec.Certs.Layout.For(h.Name).MemberCA
	for _, env := range []map[string]string{h.settings(), h.stored(), c.hostSpec(h).Settings} {
		for name, value := range env {
			separateCA := name == "ETCD_TRUSTED_CA_FILE" && value != layoutCA
			if separateCA || name == envConfigFile || config.MeaningOf(name) == config.Constraint {
				return true
			}
		}
	}
	return false
}

// clientTLS is [certs.ClientTLS], which reads the members only where that matters.
func (c *cluster) clientTLS(ctx context.Context, spec certs.Spec, user string) (*tls.Config, error) {
	if !slices.ContainsFunc(c.reachable(), c.constrainsClients) {
		config, err := certs.ClientTLS(ctx, nil, spec, user)
		if err == nil {
			return config, nil
		}
	}
	return certs.ClientTLS(ctx, c.tr, spec, user)
}

// refuseMisfits blocks a rotation on what a trial sync found about the layout and
// the members' flags, whichever CA is in force.
func refuseMisfits(a *agenda, trial *keelson.Plan) {
	misfits := []keelson.Code{code.WrongLayout, code.LayoutsDiffer, code.KeyTypeMisfit, code.NameNotAllowed, code.SeparateCA, code.CertRevoked}
	for _, n := range slices.Concat(trial.Blockers, trial.Skipped) {
		if slices.Contains(misfits, n.Code) {
			a.Block(n.Code, n.Host, n.Text, n.Remedy)
		}
	}
}

// refuseConstrainedCA blocks on a new CA under which the successor of some
// certificate could not work.
func (r *rotation) refuseConstrainedCA(a *agenda) {
	if r.next == nil {
		return
	}
	for _, h := range r.held.Hosts {
		for _, p := range h.Pairs {
			successor := leaf.Order{Usages: []leaf.Usage{leaf.ClientAuth}}
			if serves(p) {
				successor.Usages = append(successor.Usages, leaf.ServerAuth)
			}
			// Ready-made certificates need not have the old ones' names.
			if len(p.Cert.Certs) > 0 && r.issuing.Supply == nil {
				successor.Inherit(p.Cert.Certs[0])
			}
			if err := successor.CheckCA(r.next); err != nil {
				a.Block(code.CAConstrained, h.Name, p.Cert.Path+" cannot be issued: "+err.Error(), "give a new CA that allows it")
				return
			}
		}
	}
}
