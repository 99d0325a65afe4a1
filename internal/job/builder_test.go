package job_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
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
