package controlplane

import (
	"cmp"
	"crypto"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson/inventory"
)

// A Spec describes a cluster. Only Inventory must be set.
type Spec struct {
	// Inventory is the whole cluster.
	Inventory *inventory.Inventory
	// Limit names the hosts that may be changed, or are reported on; nil means all. Every
	// control plane and etcd member is read whatever the limit.
	Limit []string
	// RenewBefore is how long before its end a certificate is due. If zero, it is a third
	// of the certificate's life, and at most 90 days.
	RenewBefore time.Duration
	// Signers stand in for CA keys that no host holds. Each serves the CA whose public key it has.
	Signers []crypto.Signer
	// PKI is the directory of package certs, if the control node keeps etcd's CA. Its key
	// then signs, and its certificate follows a renewal. Passphrase opens that key.
	PKI        string
	Passphrase inventory.Secret
	// Parallel is how many hosts are read or written at once: 64 if zero.
	Parallel int
	// Timeout bounds the wait for a restarted component. If zero it is six minutes, which
	// outlasts the kubelet's longest back-off.
	Timeout time.Duration
}

// An Authority is one of a cluster's CAs, named after its purpose.
type Authority string

// The authorities.
const (
	// KubernetesCA signs for the API servers and their clients.
	KubernetesCA Authority = "kubernetes"
	// FrontProxyCA signs what API servers present to aggregated ones.
	FrontProxyCA Authority = "front-proxy"
	// EtcdCA signs for etcd's members and their clients.
	EtcdCA Authority = "etcd"
)

func authorities() []Authority { return []Authority{KubernetesCA, FrontProxyCA, EtcdCA} }

// Restart says how components come to use renewed files.
type Restart string

// The ways to restart.
const (
	// RestartRolling restarts one host's components at a time. Those that are broken
	// already restart first, and together.
	RestartRolling Restart = ""
	// RestartTogether is for a cluster that is down anyway. Only healthy members of etcd take turns.
	RestartTogether Restart = "together"
	// RestartNone only writes files. A later plan finds what still has to restart.
	RestartNone Restart = "none"
)

// RenewOptions adjust [PlanRenew].
type RenewOptions struct {
	// All renews every leaf, and not only those that are due.
	All bool
	// Validity is the life of each new certificate. If zero, it is that of the old one.
	Validity time.Duration
	// Restart says how components come to use the new files.
	Restart Restart
}

// RenewCAOptions adjust [PlanRenewCA].
type RenewCAOptions struct {
	// Only names the CAs to renew; nil means all.
	Only []Authority
	// DueOnly leaves alone a CA that has not expired and is not due.
	DueOnly bool
	// Validity is the life of each new CA certificate, and LeafValidity that of any leaf
	// that is due. If zero, it is that of the old one.
	Validity, LeafValidity time.Duration
	// Restart says how components come to use the new files.
	Restart Restart
}

// complete checks a Spec, and fills in its defaults.
func (s Spec) complete() (Spec, error) {
	switch {
	case s.Inventory == nil:
		return s, errors.New("the inventory is missing")
	case len(s.Inventory.With(inventory.ControlPlane)) == 0:
		return s, errors.New("no host in the inventory is a control plane; check its groups")
	case s.RenewBefore < 0 || s.Timeout < 0:
		return s, errors.New("the renewal window and the time-out cannot be negative")
	case slices.Contains(s.Signers, nil):
		return s, errors.New("one of the signers is nil")
	}
	for _, name := range s.Limit {
		if _, known := s.Inventory.Host(name); !known {
			return s, fmt.Errorf("the limit names %q, which is not in the inventory", name)
		}
	}
	s.Timeout = cmp.Or(s.Timeout, 6*time.Minute)
	return s, nil
}

func (s Spec) allows(host string) bool { return s.Limit == nil || slices.Contains(s.Limit, host) }

func (s Spec) checkValidity(validity time.Duration) error {
	switch {
	case validity < 0:
		return errors.New("the validity cannot be negative")
	case validity > 0 && validity <= s.RenewBefore:
		return fmt.Errorf("the renewal window (%v) is no shorter than the validity (%v), so every run would renew", s.RenewBefore, validity)
	}
	return nil
}

func (r Restart) check() error {
	if r != RestartRolling && r != RestartTogether && r != RestartNone {
		return fmt.Errorf("unknown way to restart %q; use %q or %q, or leave it empty", r, RestartTogether, RestartNone)
	}
	return nil
}
