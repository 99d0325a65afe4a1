//go:build lab

package etcd_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/transport/transporttest"
)

// TestSweepSharedBinary upgrades two clusters that share a binary. The faults are on
// h1, which leads both and so goes last, where the cluster versions rise.
func TestSweepSharedBinary(t *testing.T) {
	archives := etcdtest.Archives(t, v36)
	inBubble(t, func(t *testing.T) {
		transporttest.Sweep(t, func(t testing.TB) transporttest.Scenario {
			w := newWorldWith(t, 3, etcdtest.Archives(t, v35)).installed(v35)
			w.apply(w.aimedAt("etcd-events").plan())
			w.spec.Artifacts.Dir = archives
			w.spec.Version = v36
			s := w.scenario(func(ctx context.Context) (*keelson.Plan, error) { return etcd.PlanCluster(ctx, w.hosts, w.spec) })
			s.State = w.describeBoth
			s.Only = func(c transporttest.Call) bool {
				return worthAFault(c) && (c.Host == "h1" || os.Getenv("KEELSON_SWEEP") == "all")
			}
			return s
		})
	})
}

// describeBoth returns each unit's state, and the binaries and records on each host.
func (w *world) describeBoth() string {
	var lines []string
	for _, h := range w.hosts.All() {
		for _, name := range []string{"etcd.service", "etcd-events.service"} {
			unit := h.Unit(name)
			lines = append(lines, fmt.Sprintln(h.Name(), name, unit.Active, unit.Main != nil && unit.Main.ExeReplaced))
			if unit.Main != nil {
				lines = append(lines, fmt.Sprintln(h.Name(), name, unit.Main.Exe))
			}
		}
		for _, dir := range []string{"/usr/local/bin", "/var/lib/keelson"} {
			for name, f := range h.Files(dir) {
				lines = append(lines, fmt.Sprintln(h.Name(), name, f.SHA256))
			}
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}
