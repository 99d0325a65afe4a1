package job

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/keelson/keelson"
)

// WaitWhileProgressing is [Wait] for work whose length is not known. It waits for
// another bound whenever measure has reached a new high during the last. measure is
// called a few times in each bound, so never for a wait that ends soon, and reports
// false if it has no reading.
func WaitWhileProgressing(ctx context.Context, bound time.Duration, measure func(context.Context) (int64, bool), try func(context.Context) error) error {
	var high int64
	var measured bool
	lastMeasured := time.Now()
	for {
		progressed := false
		err := Wait(ctx, bound, func(ctx context.Context) error {
			if time.Since(lastMeasured) >= bound/8 {
				lastMeasured = time.Now()
				reading, ok := measure(ctx)
				if ok && (!measured || reading > high) {
					progressed = progressed || measured
					high, measured = reading, true
				}
			}
			return try(ctx)
		})
		if !progressed || !errors.Is(err, ErrTimeout) {
			return err
		}
	}
}

// Unbounded stands in for the time-out of work under [RunWhileProgressing].
const Unbounded = 365 * 24 * time.Hour

// RunWhileProgressing runs work that says nothing until it ends. It cancels that with
// [ErrTimeout] once measure has given no new reading for a whole bound. measure is as
// for [WaitWhileProgressing], and is called beside work.
func RunWhileProgressing(ctx context.Context, bound time.Duration, measure func(context.Context) (int64, bool), work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel(nil)
	stalled := time.AfterFunc(bound, func() { cancel(fmt.Errorf("%w after %v with no progress", ErrTimeout, bound)) })
	defer stalled.Stop()
	watching.Go(func() {
		var last int64
		for measured := false; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(bound / 8):
			}
			reading, ok := measure(ctx)
			if ok && measured && reading != last && ctx.Err() == nil {
				stalled.Reset(bound)
			}
			if ok {
				last, measured = reading, true
			}
		}
	})
	return work(ctx)
}

// reportInterval is how long a wait lasts before it says why, and the least time between two such reports of a run.
const reportInterval = 8 * time.Second

type waitReportsKey struct{}

type waitReports struct {
	run   *Run
	every rate.Sometimes
}

// withWaitReports has each [Wait] under the context tell the run why it goes on.
func withWaitReports(ctx context.Context, r *Run) context.Context {
	return context.WithValue(ctx, waitReportsKey{}, &waitReports{run: r, every: rate.Sometimes{Interval: reportInterval}})
}

func reportWait(ctx context.Context, began time.Time, reason error) {
	reports, wanted := ctx.Value(waitReportsKey{}).(*waitReports)
	waited := time.Since(began)
	if !wanted || waited < reportInterval || ctx.Err() != nil {
		return
	}
	reports.every.Do(func() {
		why, _, _ := strings.Cut(reason.Error(), "\n")
		reports.run.emit(keelson.Info, keelson.Event{Action: fmt.Sprintf("waiting for %v: %s", waited.Round(time.Second), why)})
	})
}
