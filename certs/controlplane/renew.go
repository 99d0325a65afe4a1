package controlplane

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/transport"
)

// PlanRenew plans to renew the leaves that are due, in files and kubeconfigs, etcd's included.
// Each keeps its key, subject, usages and SANs. Every file is backed up on its host first.
//
// Components that do not reload their files are then restarted, as are any that an earlier
// renewal left running on old ones. A host that cannot be served is skipped, and so is a
// certificate whose CA's key is not at hand.
func PlanRenew(ctx context.Context, tr transport.Transport, spec Spec, opts RenewOptions) (*keelson.Plan, error) {
	spec, err := spec.complete()
	err = cmp.Or(err, spec.checkValidity(opts.Validity), opts.Restart.check())
	if err != nil {
		return nil, err
	}
	v, err := inspect(ctx, tr, spec, scope{health: opts.Restart != RestartNone})
	if err != nil {
		return nil, err
	}
	return v.planRenew(opts).build(tr), nil
}

// PlanRenewCA plans to give each CA a new certificate for the key that it has, before or after
// it expires, so that all that it signed stays valid. Every copy follows: in files and
// kubeconfigs on all nodes, in the ConfigMap cluster-info, and in [Spec.PKI]. The plan also does
// all that [PlanRenew] would.
//
// A CA is left as it is if it would gain less than a day. If some copies of it are older than
// others, as after an interrupted run, those are only brought up to date.
func PlanRenewCA(ctx context.Context, tr transport.Transport, spec Spec, opts RenewCAOptions) (*keelson.Plan, error) {
	spec, err := spec.complete()
	err = cmp.Or(err, spec.checkValidity(opts.Validity), spec.checkValidity(opts.LeafValidity), opts.Restart.check())
	if err != nil {
		return nil, err
	}
	for _, a := range opts.Only {
		if !slices.Contains(authorities(), a) {
			return nil, fmt.Errorf("unknown CA %q; use one of %q", a, authorities())
		}
	}
	live := opts.Restart != RestartNone
	v, err := inspect(ctx, tr, spec, scope{workers: true, health: live, clusterInfo: live})
	if err != nil {
		return nil, err
	}
	return v.planRenewCA(opts).build(tr), nil
}
