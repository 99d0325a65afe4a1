package etcd

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
)

// This file reads the other etcds and the backup jobs on the hosts.

// inspectNeighbours finds the other etcds on the hosts, once those have been inspected.
func (in *inspector) inspectNeighbours(ctx context.Context) {
	readEach(in.reachable(), func(h *Host) error { return in.readNeighbours(ctx, h) })
}

func (in *inspector) readNeighbours(ctx context.Context, h *Host) error {
	err := hostread.Inquire(ctx, in.tr, h.Name, func(s *hostread.Inquiry) { h.neighbours = in.driver(h).Neighbours(s, h.observed) })
	// The ports of a stopped neighbour are taken too.
	for _, n := range h.neighbours {
		for _, u := range config.List(n.Settings[config.EnvListenClient] + "," + n.Settings[config.EnvListenPeer]) {
			addr, parseErr := netip.ParseAddrPort(addressOf(u))
			if parseErr == nil {
				h.listeners = append(h.listeners, addr)
			}
		}
	}
	return err
}

// openNeighbours inspects the clusters of the neighbours that pick returns for
// the hosts, one for each unit.
func (in *inspector) openNeighbours(ctx context.Context, pick func(*Host) []driver.Neighbour) ([]*inspector, error) {
	var opened []*inspector
	seen := map[string]bool{"": true}
	for _, h := range in.reachable() {
		for _, n := range pick(h) {
			if seen[n.Unit] {
				continue
			}
			seen[n.Unit] = true
			other, err := in.openNeighbour(ctx, n)
			if err != nil {

				return nil, fmt.Errorf("%s: %w", n, err)
			}
			opened = append(opened, other)
			in.neighbours = append(in.neighbours, other)
		}
	}
	return opened, nil
}

// openNeighbour inspects a neighbour's cluster. It keeps its settings and its
// members: hosts that lack its unit are left out, so that none is taken to be joining.
func (in *inspector) openNeighbour(ctx context.Context, n driver.Neighbour) (*inspector, error) {
	spec := in.spec
	spec.Unit = n.Unit
	spec.Settings = nil
	spec.Hosts = nil
	spec.Service = Service{}
	spec.backedUp = nil
	spec.Paths = Paths{StateDir: spec.Paths.StateDir}
	spec.ClientPort = config.PortOf(firstOf(config.List(n.Settings[config.EnvClientURLs])))
	spec.PeerPort = config.PortOf(firstOf(config.List(n.Settings[config.EnvPeerURLs])))
	other, err := open(ctx, in.tr, spec)
	if err != nil {
		return nil, err
	}
	present := filter(other.state.Hosts, func(h *Host) bool { return h.Err != nil || h.Installed() })
	if len(present) < len(other.state.Hosts) {
		other.state.Hosts = present
		other.ask(ctx)
	}
	return other, nil
}

// neighbour returns the inspector of a unit's cluster, which must have been opened.
func (in *inspector) neighbour(unit string) *inspector {
	return first(in.neighbours, func(o *inspector) bool { return o.spec.unitName() == unit })
}

// readBinarySharers returns the clusters that a change of version has to carry along:
// all that share the binary if that is replaced, and otherwise those that lag behind it.
func (in *inspector) readBinarySharers(ctx context.Context, replaced bool) ([]*view, error) {
	if in.spec.Version == "" {
		return nil, nil
	}
	others, err := in.openNeighbours(ctx, (*Host).binarySharers)
	var views []*view
	for _, other := range others {
		if replaced || other.lagsItsBinary() {
			other.readReleases()
			other.readForChanges(ctx)
			views = append(views, other.classified())
		}
	}
	return views, err
}

// readBackupJobs finds the jobs on the hosts whose tools become 3.6 or later.
func (in *inspector) readBackupJobs(ctx context.Context) []hostBackupJobs {
	if in.spec.Processes || !rejectsV2(in.spec.Version) {
		return nil
	}
	hosts := filter(in.state.Hosts, func(h *Host) bool {
		return h.Installed() && in.spec.mayChange(h.Name) && !rejectsV2(cmp.Or(h.RunningVersion, h.DiskVersion))
	})
	found := make([]hostBackupJobs, len(hosts))
	_ = job.Each(len(hosts), 0, func(i int) error {
		f := &found[i]
		f.host = hosts[i].Name
		f.err = hostread.Inquire(ctx, in.tr, f.host, func(s *hostread.Inquiry) { f.jobs = findBackupJobs(s) })
		return nil
	})
	return found
}
