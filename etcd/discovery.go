package etcd

import "github.com/keelson/keelson/internal/code"

// usesDiscovery reports whether settings find the peers by other means than
// initial-cluster. etcd refuses both at once, and with data it heeds neither.
func usesDiscovery(env map[string]string) bool {
	return env["ETCD_DISCOVERY"] != "" || env["ETCD_DISCOVERY_SRV"] != "" || env["ETCD_DISCOVERY_ENDPOINTS"] != ""
}

// refuseLastingDiscovery blocks a new member on a host where a drop-in may turn
// discovery on. The member gets a new unit, but drop-ins stay.
func refuseLastingDiscovery(a *agenda, h *Host) {
	if usesDiscovery(h.pinned) && len(h.unit.DropIns) > 0 {
		a.Block(code.FlagConflict, h.Name, "its unit gives discovery-srv, discovery or discovery-endpoints, and a new member needs initial-cluster instead", "take that setting out of the unit and its drop-ins")
	}
}
