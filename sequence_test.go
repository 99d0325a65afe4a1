package keelson_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/lease"
	"github.com/keelson/keelson/transport/transporttest"
)

const leaseDir = "/run/test.lock"

// changing returns a plan that changes hosts under their lease.
func changing(hosts *transporttest.Hosts, names ...string) *keelson.Plan {
	b := job.NewBuilder("change")
	b.Add("write", keelson.Step{Action: "write"})
	return b.Build([]string{"a", "b"}, func(ctx context.Context, run *job.Run) error {
		return lease.Hold(ctx, hosts, lease.Request{Hosts: names, Dir: leaseDir}, func(context.Context) error {
			return run.Change(names[len(names)-1], "write", func() error { return nil })
		})
	})
}

func TestSequenceHoldsOneLeaseAndPlansLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hosts := transporttest.New("a", "b")
		var seen []string
		plan := keelson.Sequence("both",
			keelson.Stage{Step: keelson.Step{ID: "one"}, Plan: func(context.Context) (*keelson.Plan, error) { return changing(hosts, "a"), nil }},
			keelson.Stage{Step: keelson.Step{ID: "two"}, Plan: func(context.Context) (*keelson.Plan, error) {
				seen = append(seen, "planned")
				_, err := changing(hosts, "a").Apply(t.Context(), keelson.ApplyOptions{})
				if _, locked := errors.AsType[*keelson.LockedError](err); !locked {
					t.Errorf("between the stages a rival got %v", err)
				}
				return changing(hosts, "a", "b"), nil
			}})
		result, err := plan.Apply(t.Context(), keelson.ApplyOptions{
			BeforeStep: func(_ context.Context, s keelson.Step) error { seen = append(seen, s.ID); return nil },
			OnEvent: func(e keelson.Event) {
				if e.Kind == keelson.Finished {
					seen = append(seen, "done "+e.Step)
				}
			},
		})
		want := []string{"one", "one:write", "done one:write", "done one", "two", "planned", "two:write", "done two:write", "done two"}
		if err != nil || !slices.Equal(seen, want) {
			t.Errorf("saw %q, want %q; error %v", seen, want, err)
		}
		for _, h := range result.Hosts {
			if h.Status != keelson.HostChanged || hosts.Host(h.Host).Stat(leaseDir).Exists {
				t.Errorf("%s is %s, or still has a lease", h.Host, h.Status)
			}
		}
	})
}

func TestSequenceStopsAtARefusal(t *testing.T) {
	var runs int
	stage := func(id string, blockers ...keelson.Note) keelson.Stage {
		return keelson.Stage{Step: keelson.Step{ID: id}, Plan: func(context.Context) (*keelson.Plan, error) {
			return counting(keelson.Plan{Blockers: blockers}, &runs), nil
		}}
	}
	result, err := keelson.Sequence("job", stage("a"), stage("b", keelson.Note{Text: "no"}), stage("c")).Apply(t.Context(), keelson.ApplyOptions{})
	if _, blocked := errors.AsType[*keelson.BlockedError](err); !blocked || runs != 1 || !result.Hosts[0].Changed {
		t.Errorf("%d runs, result %v, error %v", runs, result, err)
	}
	if _, err := keelson.Sequence("job", stage("a"), stage("a")).Apply(t.Context(), keelson.ApplyOptions{}); err == nil || runs != 1 {
		t.Errorf("two stages with one ID: %d runs, error %v", runs, err)
	}
}

func TestUpToDateIsNotRefused(t *testing.T) {
	notes := []keelson.Note{{Text: "note"}}
	for _, p := range []*keelson.Plan{{Blockers: notes}, {Skipped: notes}, {Steps: make([]keelson.Step, 1)}} {
		if p.UpToDate() {
			t.Errorf("this plan counts as up to date:\n%s", p)
		}
	}
	if p := (&keelson.Plan{Warnings: notes}); !p.UpToDate() {
		t.Error("a warning keeps a plan from being up to date")
	}
}
