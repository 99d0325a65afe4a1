package job_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/jobtest"
	"github.com/keelson/keelson/transport"
)

func TestEachHostGetsItsStatus(t *testing.T) {
	b := job.NewBuilder("job")
	b.Steps = []keelson.Step{{Host: "done"}, {Host: "broken"}, {Host: "later"}}
	b.Skip(code.HostUnreachable, "away", fmt.Errorf("away: %w", transport.ErrUnreachable), "")
	plan := b.Build([]string{"done", "broken", "later", "fine", "away"}, func(_ context.Context, run *job.Run) error {
		return errors.Join(
			run.Change("done", "write", func() error { return nil }),
			run.Change("broken", "write", func() error { return errors.New("no") }))
	})
	result, err := plan.Apply(t.Context(), keelson.ApplyOptions{})
	got := map[string]keelson.HostStatus{}
	for _, h := range result.Hosts {
		got[h.Host] = h.Status
	}
	want := map[string]keelson.HostStatus{
		"done": keelson.HostChanged, "broken": keelson.HostFailed, "later": keelson.HostNotTried,
		"fine": keelson.HostUnchanged, "away": keelson.HostSkipped,
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if !errors.Is(err, transport.ErrUnreachable) || !errors.Is(result.Hosts[4].Err, transport.ErrUnreachable) {
		t.Errorf("the skipped host lost its cause: %v", err)
	}
}

func TestEventsNameTheirStep(t *testing.T) {
	inner := job.NewBuilder("inner")
	inner.Add("write", keelson.Step{Host: "a", Action: "write"})
	part := inner.Build(nil, func(_ context.Context, run *job.Run) error { return run.Change("a", "write", succeed) })

	b := job.NewBuilder("job")
	first := b.Add("write", keelson.Step{Host: "a", Action: "write"})
	again := b.Add("", part.Steps[0])
	all := b.Add("start", keelson.Step{Action: "start all"})
	plan := b.Build(nil, func(ctx context.Context, run *job.Run) error {
		return errors.Join(run.For(first).Change("a", "write", succeed), run.For(again).Apply(ctx, part), run.For(first, all).Change("b", "start", succeed))
	})
	var got []string
	_, err := jobtest.Apply(t.Context(), t, plan, keelson.ApplyOptions{OnEvent: func(e keelson.Event) { got = append(got, e.Step) }})
	if want := []string{"write/a", "write/a", "write/a#2", "write/a#2", "start", "start"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("the events name %q, want %q; error %v", got, want, err)
	}
}

func TestAHookKeepsAStepFromBeingTaken(t *testing.T) {
	b := job.NewBuilder("job")
	b.Add("write", keelson.Step{Host: "a"})
	plan := b.Build(nil, func(_ context.Context, run *job.Run) error {
		return run.Change("a", "write", func() error { t.Error("the step was taken"); return nil })
	})
	veto := errors.New("not now")
	result, err := plan.Apply(t.Context(), keelson.ApplyOptions{BeforeStep: func(context.Context, keelson.Step) error { return veto }})
	if !errors.Is(err, veto) || result.Hosts[0].Status != keelson.HostNotTried {
		t.Errorf("result %+v, error %v", result.Hosts, err)
	}
}

func succeed() error { return nil }

func TestALongWaitSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := job.NewBuilder("test")
		b.Add("wait", keelson.Step{Action: "wait"})
		reason := errors.New("no leader")
		plan := b.Build(nil, func(ctx context.Context, _ *job.Run) error {
			return job.Each(20, 0, func(int) error {
				return job.Wait(ctx, 30*time.Second, func(context.Context) error { return reason })
			})
		})
		var reports []string
		_, err := plan.Apply(t.Context(), keelson.ApplyOptions{OnEvent: func(e keelson.Event) { reports = append(reports, e.Action) }})
		if !errors.Is(err, reason) || len(reports) != 3 || !strings.Contains(reports[0], reason.Error()) {
			t.Errorf("twenty waits ended with %v, and said %q", err, reports)
		}
	})
}
