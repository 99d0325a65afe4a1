//go:build lab

package etcd_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/lab"
)

func (c *labCluster) planDefrag(opts etcd.DefragOptions) *keelson.Plan {
	c.t.Helper()
	return c.planned(etcd.PlanDefrag(c.t.Context(), c.tr, c.spec, opts))
}

// fill overwrites one key until the cluster is out of space.
func (c *labCluster) fill(value string) {
	c.t.Helper()
	client := c.client(c.hosts...)
	for i := 0; ; i++ {
		_, err := client.Put(c.t.Context(), "big", value)
		if errors.Is(err, rpctypes.ErrNoSpace) {
			return
		} else if i == 2000 {
			c.t.Fatalf("the cluster does not fill up; the last write gave %v", err)
		}
	}
}

func TestLabRecoverFromNoSpace(t *testing.T) {
	for _, version := range []string{lab.Etcd34, lab.Etcd37} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			c := bootCluster(t, 3, lab.Options{})
			c.spec.Settings = map[string]string{"quota-backend-bytes": fmt.Sprint(8 << 20)}
			c.bringTo(version)
			c.put(c.hosts[0], "k", "v")
			value := strings.Repeat("x", 100<<10)
			c.fill(value)
			if r := c.status(); r.OK() || !r.Quorum || !slices.Equal(r.Alarms, []string{"NOSPACE"}) || r.Members[0].Quota != 8<<20 {
				t.Errorf("the report under the alarm is %+v", r)
			}
			full := c.snapshot()

			byHand := version == lab.Etcd34
			if byHand {
				c.etcdctl("node1", fmt.Sprint("compact --physical ", full.Revision))
			}
			c.apply(c.planDefrag(etcd.DefragOptions{Compact: !byHand}))
			if plan := c.planDefrag(etcd.DefragOptions{Compact: true}); !plan.Empty() || plan.Err() != nil {
				t.Errorf("a second plan is not empty:\n%s", plan)
			}
			r := c.status()
			if !r.OK() || slices.ContainsFunc(r.Members, func(m etcd.MemberStatus) bool { return m.DBSize > 1<<20 }) {
				t.Errorf("the report afterwards is %+v", r)
			}
			last := c.put(c.hosts[1], "writes", "work again")
			for _, h := range c.hosts {
				if got := c.etcdctl(h.Name, "get --print-value-only '' --prefix"); got != value+"\nv\nwork again\n" {
					t.Errorf("%s holds %.40q, %d bytes", h.Name, got, len(got))
				}
			}

			// A snapshot carries its alarm, and the restored cluster must not.
			if !slices.Equal(full.Alarms, []string{"NOSPACE"}) {
				t.Errorf("the snapshot has the alarms %q", full.Alarms)
			}
			c.spec.Settings["quota-backend-bytes"] = fmt.Sprint(64 << 20)
			c.apply(c.planRestore(etcd.RestoreOptions{File: full.Path}))
			c.wantRestored(map[string]string{"k": "v", "big": value}, last, c.hosts...)
			c.put(c.hosts[2], "writes", "work after the restore")
		})
	}
}
