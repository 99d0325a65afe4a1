package job

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestWaitWhileProgressing(t *testing.T) {
	const bound, needed = time.Minute, 10 * time.Minute
	for name, tc := range map[string]struct {
		measure func(elapsed time.Duration) (int64, bool)
		want    error
	}{
		"steady":        {func(d time.Duration) (int64, bool) { return int64(d), true }, nil},
		"below zero":    {func(d time.Duration) (int64, bool) { return int64(d - needed), true }, nil},
		"stuck":         {func(time.Duration) (int64, bool) { return 7, true }, ErrTimeout},
		"stalls":        {func(d time.Duration) (int64, bool) { return int64(min(d, 3*bound)), true }, ErrTimeout},
		"starts over":   {func(d time.Duration) (int64, bool) { return int64(d % (bound / 2) / (bound / 8)), true }, ErrTimeout},
		"never a value": {func(d time.Duration) (int64, bool) { return int64(d), false }, ErrTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				measure := func(context.Context) (int64, bool) { return tc.measure(time.Since(began)) }
				err := WaitWhileProgressing(t.Context(), bound, measure, func(context.Context) error {
					if time.Since(began) < needed {
						return errors.New("not yet")
					}
					return nil
				})
				if !errors.Is(err, tc.want) {
					t.Errorf("got %v, want %v", err, tc.want)
				}
			})
		})
	}
}

func TestRunWhileProgressing(t *testing.T) {
	const bound, needed = time.Minute, 10 * time.Minute
	for name, tc := range map[string]struct {
		measure func(elapsed time.Duration) (int64, bool)
		want    error
	}{
		"grows":         {func(d time.Duration) (int64, bool) { return int64(d), true }, nil},
		"shrinks":       {func(d time.Duration) (int64, bool) { return int64(needed - d), true }, nil},
		"stuck":         {func(time.Duration) (int64, bool) { return 7, true }, ErrTimeout},
		"stalls":        {func(d time.Duration) (int64, bool) { return int64(min(d, 3*bound)), true }, ErrTimeout},
		"never a value": {func(d time.Duration) (int64, bool) { return int64(d), false }, ErrTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				measure := func(context.Context) (int64, bool) { return tc.measure(time.Since(began)) }
				err := RunWhileProgressing(t.Context(), bound, measure, func(ctx context.Context) error {
					select {
					case <-ctx.Done():
						return context.Cause(ctx)
					case <-time.After(needed):
						return nil
					}
				})
				if !errors.Is(err, tc.want) {
					t.Errorf("got %v, want %v", err, tc.want)
				}
			})
		})
	}
}
