package node_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
)

// A crowded cluster has so many CSRs that each list takes a second, and counts
// the lists that began while another was under way.
type crowded struct {
	node.Cluster
	listing, overlaps atomic.Int32
}

func (c *crowded) CSRs(ctx context.Context) ([]node.CSR, error) {
	if c.listing.Add(1) > 1 {
		c.overlaps.Add(1)
	}
	defer c.listing.Add(-1)
	time.Sleep(time.Second)
	return c.Cluster.CSRs(ctx)
}

func TestRepairsShareOneListOfCSRs(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		for i := range 32 {
			w.join(fmt.Sprint("n", i), nodetest.Options{}).Expire()
		}
		cluster := &crowded{Cluster: w.cluster}
		w.spec.Cluster = cluster
		w.spec.Timeout = time.Minute
		w.run(node.PlanRebootstrap)
		same(t, "overlapping lists", cluster.overlaps.Load(), 0)
	})
}
