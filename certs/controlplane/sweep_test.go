package controlplane_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs/controlplane"
	"github.com/keelson/keelson/transport/transporttest"
)

// state describes each file by the years that its certificates have left, and what still runs on older ones.
func (w *world) state() string {
	files := w.files(kubeDir)
	files["cluster-info"] = w.sim.ClusterInfo()
	var b strings.Builder
	for _, place := range slices.Sorted(maps.Keys(files)) {
		for _, c := range certsIn(place, []byte(files[place])) {
			fmt.Fprintln(&b, place, c.Subject, int(time.Until(c.NotAfter).Round(year)/year))
		}
	}
	fmt.Fprintln(&b, len(w.cas()), "CAs; stale:", w.stale())
	return b.String()
}

// sampled chooses cp2's first change of files and its first signal, or every call if KEELSON_SWEEP is "all".
func sampled() func(transporttest.Call) bool {
	seen := map[string]bool{}
	return func(c transporttest.Call) bool {
		changes := c.Op == "run" || c.Op == "write" && strings.HasPrefix(c.Args[0], "/var/backups")
		first := c.Host == "cp2" && changes && !seen[c.Op]
		seen[c.Op] = seen[c.Op] || first
		return first || os.Getenv("KEELSON_SWEEP") == "all"
	}
}

func sweep(t *testing.T, age time.Duration, plan func(context.Context, *world) (*keelson.Plan, error)) {
	synctest.Test(t, func(t *testing.T) {
		placed := transporttest.Sweep(t, func(t testing.TB) transporttest.Scenario {
			w := newWorld(t)
			w.age(age)
			w.spec.Timeout = 3 * time.Second
			return transporttest.Scenario{
				Hosts: w.hosts, State: w.state, Only: sampled(), Check: w.serving,
				Between: func() { time.Sleep(time.Second) },
				Run: func(ctx context.Context) error {
					p, err := plan(ctx, w)
					if err != nil {
						return err
					}
					_, err = p.Apply(ctx, keelson.ApplyOptions{})
					return err
				},
			}
		})
		if placed == 0 {
			t.Error("no fault was placed")
		}
	})
}

func TestSweepRenew(t *testing.T) {
	sweep(t, 300*day, func(ctx context.Context, w *world) (*keelson.Plan, error) {
		return controlplane.PlanRenew(ctx, w.hosts, w.spec, controlplane.RenewOptions{})
	})
}

func TestSweepRenewCA(t *testing.T) {
	sweep(t, day, func(ctx context.Context, w *world) (*keelson.Plan, error) {
		return controlplane.PlanRenewCA(ctx, w.hosts, w.spec, forTwentyYears)
	})
}
