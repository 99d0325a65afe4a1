package etcd_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/transport/transporttest"
)

// recordedScenarios set a world up, and return the plan to record.
func recordedScenarios() map[string]func(*testing.T) (*world, *keelson.Plan) {
	on := func(members int, version string, plan func(*world) *keelson.Plan) func(*testing.T) (*world, *keelson.Plan) {
		return func(t *testing.T) (*world, *keelson.Plan) {
			w := newCluster(t, members, version)
			must(t, w.sim.SetLeader("h1"))
			return w, plan(w)
		}
	}
	to := func(version string) func(*world) *keelson.Plan {
		return func(w *world) *keelson.Plan {
			w.spec.Version, w.spec.MultiHop, w.spec.Downgrade = version, true, true
			return w.plan()
		}
	}
	return map[string]func(*testing.T) (*world, *keelson.Plan){
		"install": func(t *testing.T) (*world, *keelson.Plan) {
			w := newWorld(t, 3)
			return w, to(v36)(w)
		},
		"takeover": func(t *testing.T) (*world, *keelson.Plan) {
			w := leftBy(t, installers()[1], foreignUnit)
			must(t, w.sim.SetLeader("h1"))
			return w, to(v36)(w)
		},
		"upgrade":   on(3, v34, to(v36)),
		"downgrade": on(3, v37, to(v36)),
		"settings": on(3, v36, func(w *world) *keelson.Plan {
			w.spec.Settings = map[string]string{"snapshot-count": "9"}
			return w.plan()
		}),
		"grow":    on(1, v36, func(w *world) *keelson.Plan { w.grow(2); return w.plan() }),
		"remove":  on(3, v36, func(w *world) *keelson.Plan { return w.remove("h1")() }),
		"replace": on(3, v36, func(w *world) *keelson.Plan { w.host("h2").Wipe(); return w.replace("h2")() }),
		"restore": on(3, v36, func(w *world) *keelson.Plan {
			file := w.snapshot().Path
			w.host("h3").Wipe()
			return w.planRestore(etcd.RestoreOptions{File: file})
		}),
		"defrag": on(3, v36, func(w *world) *keelson.Plan {
			must(w.t, w.sim.Fragment(1<<20))
			return w.planDefrag(etcd.DefragOptions{Compact: true})
		}),
		"rotate": on(3, v36, func(w *world) *keelson.Plan {
			return w.planned(etcd.PlanRotateCA(w.t.Context(), w.hosts, w.spec, etcd.RotateOptions{}))
		}),
		"refusal": on(3, v36, func(w *world) *keelson.Plan {
			w.host("h2").SetDown(true)
			must(w.t, w.host("h3").Systemctl("stop", "etcd"))
			return to(v37)(w)
		}),
	}
}

// TestRecordedPlans holds each job to the steps and notes that it plans, and to
// the changes that it makes on each host, in order. It leaves wording out. To
// accept a change, run it with KEELSON_RECORD=1 and review the difference.
func TestRecordedPlans(t *testing.T) {
	for name, scenario := range recordedScenarios() {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w, plan := scenario(t)
				t.Logf("\n%s", plan)
				got := outline(plan)
				if before := len(w.hosts.Calls()); plan.Err() == nil {
					w.apply(plan)
					got += changesIn(w.hosts.Calls()[before:])
				}
				file := "testdata/plans/" + name + ".txt"
				if os.Getenv("KEELSON_RECORD") == "1" {
					must(t, os.WriteFile(file, []byte(got), 0o644))
				}
				want, err := os.ReadFile(file)
				must(t, err)
				if diff := cmp.Diff(string(want), got); diff != "" {
					t.Errorf("%s differs:\n%s", file, diff)
				}
			})
		})
	}
}

func outline(plan *keelson.Plan) string {
	var b strings.Builder
	for _, s := range plan.Steps {
		fmt.Fprintf(&b, "step host=%s pause=%t details=%d\n", s.Host, s.Pause, len(s.Details))
	}
	for _, n := range plan.Warnings {
		fmt.Fprintf(&b, "warning host=%s\n", n.Host)
	}
	for _, n := range plan.Blockers {
		fmt.Fprintf(&b, "blocker host=%s\n", n.Host)
	}
	return b.String()
}

// changesIn lists, host by host, the calls that change something. Hosts are served
// at once, so the order between them means nothing; nor does asking again.
func changesIn(calls []transporttest.Call) string {
	changes := regexp.MustCompile(`^(write|run|etcd (Member(Add|Remove|Promote)|MoveLeader|Defragment|Compact|Downgrade|Snapshot))$`)
	random := regexp.MustCompile(`(aside-|token=keelson-)[-0-9a-z]+`)
	var lines []string
	for _, c := range calls {
		line := c.Host + ": " + c.Op
		for _, arg := range c.Args {
			if strings.Contains(arg, "\n") {
				arg = "SCRIPT"
			}
			line += " " + random.ReplaceAllString(arg, "$1*")
		}
		if changes.MatchString(c.Op) && !strings.Contains(line, ".lock") {
			lines = append(lines, line+"\n")
		}
	}
	host := func(line string) string { return strings.Fields(line)[0] }
	slices.SortStableFunc(lines, func(a, b string) int { return strings.Compare(host(a), host(b)) })
	return strings.Join(slices.Compact(lines), "")
}
