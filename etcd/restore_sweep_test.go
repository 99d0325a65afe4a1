//go:build lab

// These need no lab, but are too slow for every run of the tests.

package etcd_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/transport/transporttest"
)

// changesSomething leaves out of a sweep the calls that only ask, which are most,
// unless KEELSON_SWEEP is "all".
func changesSomething(c transporttest.Call) bool {
	asks := probesDisk(c) || slices.Contains([]string{"read", "dial", "etcd Status", "etcd Range", "etcd MemberList", "etcd HashKV"}, c.Op)
	return os.Getenv("KEELSON_SWEEP") == "all" || !asks
}

// The cluster has lost a member's disk, and another member's host is to leave.
func TestSweepRestore(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		transporttest.Sweep(t, func(t testing.TB) transporttest.Scenario {
			w, opts := newBackedUp(t, 3, v36)
			w.host("h2").Wipe()
			w.retire("h3")
			old := w.sim.Cluster().ID
			data := map[string]string{"h1": w.database("h1"), "h3": w.database("h3")}
			pids := map[string]int{"h1": w.host("h1").Unit("etcd.service").Main.PID, "h3": w.host("h3").Unit("etcd.service").Main.PID}
			var restored uint64
			s := transporttest.Scenario{
				Hosts: w.hosts,
				Only:  changesSomething,
				Run: planAndApply(func(ctx context.Context) (*keelson.Plan, error) {
					return etcd.PlanRestore(ctx, w.hosts, w.spec, opts)
				}),
				Check: func() error {
					c := w.sim.Cluster()
					for host, hash := range data {
						if !w.holds(host, hash) {
							return fmt.Errorf("%s lost its old data", host)
						}
						if main := w.host(host).Unit("etcd.service").Main; c.ID != old && main != nil && main.PID == pids[host] {
							return fmt.Errorf("the old member on %s runs beside the new cluster", host)
						}
					}
					if c.ID != old && restored != 0 && c.ID != restored {
						return fmt.Errorf("the restored cluster %x served, and was thrown away", restored)
					}
					if c.ID != old {
						restored = c.ID
					}
					return w.foreignKey()
				},
				State: func() string {
					c := w.sim.Cluster()
					state := fmt.Sprintln(c.ID != old, c.Data, c.Revision > 1_000_000_000, c.Version)
					for _, m := range c.Members {
						state += fmt.Sprintln(m.Host, m.Name, m.Version, m.Healthy, w.host(m.Host).Unit("etcd.service").Enabled)
					}
					left := w.host("h3").Unit("etcd.service")
					return state + fmt.Sprintln("h3:", left.Active, left.Enabled, w.database("h3") != "")
				},
			}
			return w.withDamage(s, s.Check)
		})
	})
}

func TestSweepDefrag(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		transporttest.Sweep(t, func(t testing.TB) transporttest.Scenario {
			w := newFullCluster(t)
			safe := func() error {
				if data := w.sim.Cluster().Data; data["kept"] != "safe" || len(data["big"]) != 10_000 {
					return errors.New("data was lost")
				}
				return w.keepsQuorum()
			}
			s := transporttest.Scenario{
				Hosts: w.hosts,
				Only:  changesSomething,
				Run: planAndApply(func(ctx context.Context) (*keelson.Plan, error) {
					return etcd.PlanDefrag(ctx, w.hosts, w.spec, etcd.DefragOptions{Compact: true})
				}),
				Check: func() error {
					if harm := append(w.sim.Outages(), w.sim.Stalls()...); len(harm) > 0 {
						return fmt.Errorf("writes were held up: %q", harm)
					}
					return safe()
				},
				State: func() string {
					c := w.sim.Cluster()
					state := fmt.Sprint(c.Alarms, c.Revision)
					for _, m := range c.Members {
						state += fmt.Sprint(" ", m.Name, m.Version, m.Healthy, m.Free)
					}
					return state
				},
			}
			return w.withDamage(s, safe)
		})
	})
}
