package etcd

import (
	"context"
	"fmt"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// ReplaceOptions adjust [PlanReplace].
type ReplaceOptions struct {
	// Again allows replacing a healthy member that was replaced within the last
	// hour. Without it, such a plan is empty and says why.
	Again bool
}

// PlanReplace plans to rebuild the member on a host that was wiped or is damaged.
// The old member is removed and what is left of its data is moved aside. A new one
// joins under the same name, with the version and the settings of the others, and
// takes its data from them. They must all be healthy, and hold the same keys.
// An alarm CORRUPT is cleared once the old member is gone.
func PlanReplace(ctx context.Context, tr transport.Transport, spec Spec, host string, opts ReplaceOptions) (*keelson.Plan, error) {
	if spec.Inventory != nil {
		if h, _ := spec.Inventory.Host(host); !h.Has(inventory.Etcd) {
			return nil, fmt.Errorf("%q is not an etcd host of the inventory", host)
		}
	}
	in, err := openFor(ctx, tr, spec, host)
	if err != nil {
		return nil, err
	}
	defer in.close()
	in.readForMembershipChange(ctx)
	return in.assemble(ctx, in.classified().planReplace(opts))
}
