package job

import (
	"context"
	"errors"
	"time"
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
