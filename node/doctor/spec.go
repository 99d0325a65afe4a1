package doctor

import (
	"errors"
	"fmt"
	"slices"

	"github.com/keelson/keelson/certs/controlplane"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
)

// A Spec names a cluster. Only Inventory must be set. The Inventory and Limit of
// the specs inside it are not used.
type Spec struct {
	// Inventory is the whole cluster.
	Inventory *inventory.Inventory
	// Limit names the hosts to work on; nil means all. etcd's members and the
	// control planes are read whatever the limit, as every node depends on them.
	Limit []string
	// Etcd says where etcd and its certificates are, if that cannot be detected.
	Etcd etcd.Spec
	// ControlPlane says when Kubernetes' own certificates are due, and who signs them.
	ControlPlane controlplane.Spec
	// Nodes says where the kubelets' files are. If it has no Cluster, the API server
	// is reached with a control-plane host's own admin kubeconfig.
	Nodes node.Spec
}

// complete checks the spec, and returns it with its inventory and its limit in
// each of the specs inside it.
func (s Spec) complete() (Spec, error) {
	if s.Inventory == nil {
		return s, errors.New("the spec has no inventory")
	}
	if err := s.Inventory.Validate(); err != nil {
		return s, err
	}
	if len(s.Inventory.With(inventory.Etcd, inventory.ControlPlane, inventory.Worker)) == 0 {
		return s, errors.New("the inventory has no etcd, control-plane or worker host; check its groups")
	}
	for _, name := range s.Limit {
		if !slices.ContainsFunc(s.Inventory.Hosts, func(h inventory.Host) bool { return h.Name == name }) {
			return s, fmt.Errorf("the limit names %q, which is not in the inventory", name)
		}
	}
	s.Etcd.Inventory, s.Etcd.Limit = s.Inventory, s.Limit
	s.Etcd.Certs.Inventory, s.Etcd.Certs.Limit = s.Inventory, s.Limit
	s.ControlPlane.Inventory, s.ControlPlane.Limit = s.Inventory, s.Limit
	s.Nodes.Inventory, s.Nodes.Limit = s.Inventory, s.Limit
	return s, nil
}
