package etcd

import (
	"context"
	"errors"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/transport"
)

// PlanRemove plans to take one member, live or dead, out of the cluster. It
// refuses if the rest would have no quorum, or if the member's keys may be sound
// while another's differ. An alarm CORRUPT is cleared if the rest agree.
//
// The name is that of a host in the inventory, whatever its roles. Failing that it
// is a member's name, its ID or one of its peer URLs, which is how to remove one
// whose host has left the inventory.
//
// If the host can be reached, etcd is stopped and its unit removed, and its data
// and settings are moved aside. Binaries and certificates stay.
func PlanRemove(ctx context.Context, tr transport.Transport, spec Spec, name string) (*keelson.Plan, error) {
	if name == "" {
		return nil, errors.New("no member was named")
	}
	in, err := openFor(ctx, tr, spec, name)
	if err != nil {
		return nil, err
	}
	defer in.close()
	in.readForMembershipChange(ctx)
	if matches := in.state.membersCalled(name); in.state.host(name) == nil && len(matches) == 1 {
		in.subject = matches[0].Host
	}
	return in.assemble(ctx, in.classified().planRemove(name))
}

// readForMembershipChange lets the members settle, and compares their keys if there is a leader.
func (in *inspector) readForMembershipChange(ctx context.Context) {
	in.settle(ctx)
	if in.state.leader() != nil {
		in.data = in.compareData(ctx)
	}
}
