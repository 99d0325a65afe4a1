package etcd_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

const (
	megabyte  = 1_000_000
	v2Scratch = "/var/lib/keelson/etcd-v2-check"
	defragTmp = "/var/lib/etcd/member/snap/db.tmp.123"
)

// hostsNoted returns the hosts of the notes that have a code.
func hostsNoted(notes []keelson.Note, c keelson.Code) string {
	var hosts []string
	for _, n := range notes {
		if n.Code == c {
			hosts = append(hosts, n.Host)
		}
	}
	slices.Sort(hosts)
	return strings.Join(slices.Compact(hosts), " ")
}

// refusesOn requires that a plan be blocked with a code on exactly some hosts, and
// that neither making nor applying it change a host.
func (w *world) refusesOn(plan func() *keelson.Plan, c keelson.Code, hosts string) {
	w.t.Helper()
	w.refuses(func() *keelson.Plan {
		p := plan()
		if got := hostsNoted(p.Blockers, c); got != hosts {
			w.t.Errorf("%s blocks on %q, want %q:\n%s", c, got, hosts, p)
		}
		return p
	})
}

func (w *world) wantNoneStarved() {
	w.t.Helper()
	if starved := w.sim.Starved(); len(starved) > 0 {
		w.t.Errorf("members crashed on full disks: %q", starved)
	}
}

// A diskJob sets a world up for a job that writes on h2, and returns its planner.
type diskJob func(t *testing.T) (*world, func() *keelson.Plan)

func diskJobs() map[string]diskJob {
	return map[string]diskJob{
		"install": func(t *testing.T) (*world, func() *keelson.Plan) {
			w := newWorld(t, 3)
			w.spec.Version = v36
			return w, w.plan
		},
		"grow": func(t *testing.T) (*world, func() *keelson.Plan) {
			w := newCluster(t, 1, v36)
			w.grow(1)
			return w, w.plan
		},
		"upgrade": func(t *testing.T) (*world, func() *keelson.Plan) {
			w := newCluster(t, 3, v35)
			w.spec.Version = v36
			return w, w.plan
		},
		"settings": func(t *testing.T) (*world, func() *keelson.Plan) {
			w := newCluster(t, 3, v36)
			w.spec.Settings = map[string]string{"snapshot-count": "9"}
			return w, w.plan
		},
		"replace": func(t *testing.T) (*world, func() *keelson.Plan) {
			w := newCluster(t, 3, v36)
			return w, w.replace("h2")
		},
		"remove": func(t *testing.T) (*world, func() *keelson.Plan) {
			w := newCluster(t, 3, v36)
			return w, w.remove("h2")
		},
		"restore": func(t *testing.T) (*world, func() *keelson.Plan) {
			w, opts := newBackedUp(t, 3, v36)
			return w, func() *keelson.Plan { return w.planRestore(opts) }
		},
		"defrag": func(t *testing.T) (*world, func() *keelson.Plan) {
			w := newCluster(t, 3, v36)
			must(t, w.sim.Fragment(10*megabyte))
			return w, func() *keelson.Plan { return w.planDefrag(etcd.DefragOptions{}) }
		},
		"rotate": func(t *testing.T) (*world, func() *keelson.Plan) {
			r := newRotating(t, 3)
			return r.world, r.planRotation
		},
	}
}

// Whichever directory is read-only, a job is refused for it or does not need it.
func TestNoJobFailsOnAReadOnlyPath(t *testing.T) {
	dirs := []string{"/etc", "/etc/ssl", "/etc/systemd", "/usr/local/bin", "/var/lib/keelson", "/var/lib/etcd"}
	for name, setup := range diskJobs() {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w, plan := setup(t)
				var spared []string
				for _, dir := range dirs {
					w.host("h2").SetReadOnly(dir, true)
					if plan().Err() == nil {
						spared = append(spared, dir)
					} else {
						w.refusesOn(plan, code.PathReadOnly, "h2")
					}
					w.host("h2").SetReadOnly(dir, false)
				}
				if len(spared) == len(dirs) {
					t.Error("it is never refused")
				}
				for _, dir := range spared {
					w.host("h2").SetReadOnly(dir, true)
				}
				w.apply(plan())
			})
		})
	}
}

// A job is refused on a tight disk, and does no harm on the tightest that it accepts.
func TestEveryJobFitsTheSpaceThatItAsksFor(t *testing.T) {
	small := []string{"settings", "remove", "rotate"}
	for name, setup := range diskJobs() {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w, plan := setup(t)
				free := int64(65 * megabyte) // A member just lives on that.
				w.host("h2").SetFree("/var/lib", free)
				if !slices.Contains(small, name) {
					w.refusesOn(plan, code.DiskTooSmall, "h2")
					for ; plan().Err() != nil && free < 400*megabyte; w.host("h2").SetFree("/var/lib", free) {
						free += 20 * megabyte
					}
				}
				w.apply(plan())
				w.wantNoneStarved()
			})
		})
	}
}

func TestNeedsAddUpForEachFileSystem(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, plan := diskJobs()["upgrade"](t)
		// The copy of the WAL fits, and so does the margin, but not both.
		w.host("h1").SetFree("/var/lib", 100*megabyte)
		w.host("h2").SetFree("/var/lib/etcd", 100*megabyte)
		w.host("h2").SetFree("/var/lib/keelson", 100*megabyte)
		w.host("h3").SetFree("/usr/local", 0)
		w.refusesOn(plan, code.DiskTooSmall, "h1 h3")
	})
}

func TestSpaceIsCheckedAgainWhenAPlanIsApplied(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, plan := diskJobs()["replace"](t)
		p := plan()
		w.host("h2").SetFree("/var/lib", 100*megabyte)
		w.unchangedBy(func() { w.fails(p) })
	})
}

func TestUnknownSpaceOnlyWarns(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, plan := diskJobs()["upgrade"](t)
		w.hosts.Intercept(transporttest.FailBefore(func(c transporttest.Call) bool { return c.Host == "h2" && probesDisk(c) }))
		p := plan()
		if got := hostsNoted(p.Warnings, code.DiskUnknown); got != "h2" {
			t.Errorf("the warning is about %q:\n%s", got, p)
		}
		w.apply(p)
		w.wantSettled(3, v36)
	})
}

func probesDisk(c transporttest.Call) bool { return c.Op == "run" && c.Args[0] == "sh" }

func TestTheV2CheckKeepsNoCopy(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, plan := diskJobs()["upgrade"](t)
		w.killAt(plan(), func(c transporttest.Call) bool { return c.Op == "etcd Snapshot" })
		for _, h := range w.hosts.All() {
			if h.Stat(v2Scratch).Exists {
				t.Errorf("%s still has the copy after the check", h.Name())
			}
		}
	})
}

func TestLeftoversMakeRoomAndGoFirst(t *testing.T) {
	for job, leftover := range map[string]string{"upgrade": v2Scratch + "/member/wal/0.wal", "restore": v2Scratch + "/x", "defrag": defragTmp} {
		t.Run(job, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w, plan := diskJobs()[job](t)
				must(t, w.host("h2").Allocate(leftover, 300*megabyte))
				w.host("h2").SetFree("/var/lib", 65*megabyte)
				if got := hostsNoted(w.status().Warnings, code.ScratchLeft); got != "h2" {
					t.Errorf("the status names leftovers on %q", got)
				}
				w.apply(plan())
				w.wantNoneStarved()
				if w.host("h2").Stat(leftover).Exists {
					t.Error("the leftover is still there")
				}
			})
		})
	}
}

func TestARefusedPlanOffersToDeleteLeftovers(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, plan := diskJobs()["upgrade"](t)
		for _, h := range w.hosts.All() {
			must(t, h.Allocate(v2Scratch+"/member/wal/0.wal", 300*megabyte))
			h.SetFree("/var/lib", 0)
		}
		if len(w.sim.Starved()) != 3 {
			t.Fatal("the members survive a full disk")
		}
		w.refuses(plan)
		p := plan()
		if got := hostsNoted(p.Warnings, code.ScratchLeft); got != "h1 h2 h3" || p.Cleanup == nil {
			t.Fatalf("it names leftovers on %q, and its cleanup is %v", got, p.Cleanup)
		}
		w.apply(p.Cleanup)
		w.sim.Forgive()
		w.apply(plan())
		w.wantSettled(3, v36)
	})
}

func TestStatusReportsANearlyFullDisk(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 3, v36)
		w.host("h1").SetFree("/var/lib", 500*megabyte)
		w.host("h2").SetFree("/var/lib", 100*megabyte)
		w.host("h3").SetFree("/var/lib/etcd/member/wal", 100*megabyte)
		r := w.status()
		if got := hostsNoted(r.Problems, code.DiskNearlyFull); got != "h2 h3" || r.OK() {
			t.Errorf("the full disks are on %q:\n%s", got, r)
		}
	})
}

func TestAFailedDefragLeavesNoCopy(t *testing.T) {
	for name, serves := range map[string]bool{"it has given up": true, "it is still at work": false} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w, plan := diskJobs()["defrag"](t)
				h := w.host("h2")
				w.hosts.Intercept(func(c transporttest.Call, act func() error) error {
					switch {
					case c.Host != "h2":
					case c.Op == "etcd Defragment":
						return errors.Join(h.Allocate(defragTmp, megabyte), syscall.ENOSPC)
					case c.Op == "etcd Range" && !serves && h.Stat(defragTmp).Exists:
						return transporttest.ErrInjected
					}
					return act()
				})
				w.fails(plan())
				if cleanup := plan().Cleanup; cleanup != nil {
					w.apply(cleanup)
				}
				if kept := h.Stat(defragTmp).Exists; kept == serves {
					t.Errorf("the copy is kept: %v", kept)
				}
			})
		})
	}
}

func TestRerunsOfReplacePileNothingUp(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, plan := diskJobs()["replace"](t)
		h, original := w.host("h2"), w.database("h2")
		h.SetFree("/var/lib", 220*megabyte) // room for one attempt
		for range 3 {
			w.killAt(plan(), func(c transporttest.Call) bool { return c.Op == "etcd MemberPromote" })
			must(t, h.Systemctl("stop", "etcd"))
		}
		w.apply(plan())
		w.wantSettled(3, v36)
		if aside := w.aside("h2"); len(aside) != 2 || !w.holds("h2", original) {
			t.Errorf("want only the old member's database and WAL, have %q", aside)
		}
	})
}

// undialling is a transport whose Dial fails for one host.
type undialling struct {
	transport.Transport
	host string
	fail func(context.Context) error
}

func (u undialling) Dial(ctx context.Context, host, addr string) (net.Conn, error) {
	if host == u.host {
		return nil, u.fail(ctx)
	}
	return u.Transport.Dial(ctx, host, addr)
}

func TestAnAddressWithNoRouteIsFoundByThePlan(t *testing.T) {
	failsWith := func(err error) func(context.Context) error { return func(context.Context) error { return err } }
	causes := []struct {
		fail func(context.Context) error
		want keelson.Code
	}{
		{func(ctx context.Context) error { <-ctx.Done(); return os.ErrDeadlineExceeded }, code.NoRoute},
		{failsWith(syscall.ENETUNREACH), code.NoRoute},
		{failsWith(errors.New("connect failed: No route to host")), code.NoRoute},
		{failsWith(errors.ErrUnsupported), code.NoRoute},
		{failsWith(fmt.Errorf("h2: %w", transport.ErrNoForwarding)), code.NoForwarding},
	}
	for _, job := range []string{"install", "grow", "replace", "restore"} {
		t.Run(job, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w, _ := diskJobs()[job](t)
				var file string
				if job == "restore" {
					file = w.snapshot().Path
				}
				w.host("h2").Wipe()
				for _, cause := range causes {
					tr := undialling{w.hosts, "h2", cause.fail}
					w.refusesOn(func() *keelson.Plan {
						switch job {
						case "replace":
							return w.planned(etcd.PlanReplace(t.Context(), tr, w.spec, "h2", etcd.ReplaceOptions{}))
						case "restore":
							return w.planned(etcd.PlanRestore(t.Context(), tr, w.spec, etcd.RestoreOptions{File: file}))
						}
						return w.planned(etcd.PlanCluster(t.Context(), tr, w.spec))
					}, cause.want, "h2")
				}
			})
		})
	}
}

func TestASnapshotNeedsRoomOnTheControlNode(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w, upgrade := diskJobs()["upgrade"](t)
		must(t, w.sim.Fragment(1<<58))
		for _, plan := range []*keelson.Plan{
			upgrade(),
			w.planned(etcd.PlanSnapshot(t.Context(), w.hosts, w.spec, etcd.SnapshotOptions{File: t.TempDir() + "/new/etcd.db"})),
		} {
			onControlNode := func(n keelson.Note) bool { return n.Code == code.DiskTooSmall && n.Host == "" }
			if !slices.ContainsFunc(plan.Blockers, onControlNode) {
				t.Errorf("it is not refused for that:\n%s", plan)
			}
		}
	})
}
