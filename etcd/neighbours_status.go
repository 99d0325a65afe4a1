package etcd

import (
	"context"
	"fmt"
	"slices"

	"github.com/keelson/keelson/internal/code"
)

// reportNeighbours adds to a report the clusters that are under the same
// certificates and meant to run, and names every other etcd on the hosts.
func (c *cluster) reportNeighbours(ctx context.Context, r *Report) error {
	inService := func(h *Host) []neighbour {
		return filter(c.certificateSharers(h), func(n neighbour) bool { return n.pid != 0 || n.enabled })
	}
	others, err := c.openNeighbours(ctx, inService)
	if err != nil {
		return err
	}
	defer closeAll(others)
	for _, other := range others {
		its, err := other.status(ctx)
		if err != nil {
			return err
		}
		r.Neighbours = append(r.Neighbours, its)
		if !its.OK() {
			r.Problems = append(r.Problems, code.Note(code.NeighbourUnhealthy, "", "the cluster of "+its.Unit+" has problems", "see its own report"))
		}
	}
	for _, h := range c.reachable() {
		for _, n := range h.neighbours {
			reported := slices.ContainsFunc(others, func(o *cluster) bool { return o.spec.unitName() == n.unit })
			if reported {
				continue
			}
			state := "is stopped"
			if n.pid != 0 {
				state = "runs"
			}
			r.Warnings = append(r.Warnings, code.Note(code.NeighbourFound, h.Name, fmt.Sprintf("another etcd %s here: %s", state, n), ""))
		}
	}
	return nil
}
