//go:build lab

package etcd_test

import (
	"testing"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/lab"
)

// The leader's snapshot usually holds the learner's own announcement. The learner
// must then announce itself again, which etcd refuses until another entry arrives.
func TestLabLearnerJoinsAnIdleCluster(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 2, lab.Options{})
	c.list("node1")
	c.spec.Settings["snapshot-count"] = "100"
	c.bringTo(lab.Etcd36)
	// The leader keeps 5,000 entries before its last raft snapshot.
	client := c.client(c.hosts[0])
	must(t, job.Each(pastApplyGap+200, 0, func(int) error {
		_, err := client.Put(t.Context(), "key", "value")
		return err
	}))
	before := c.wantSettled(1, lab.Etcd36).Members[0].Revision

	c.list("node1", "node2")
	c.apply(c.plan())
	for _, m := range c.wantSettled(2, lab.Etcd36).Members {
		if m.Revision != before {
			t.Errorf("the revision of %s is %d, want %d", m.Name, m.Revision, before)
		}
	}
}
