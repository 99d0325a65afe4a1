package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

// DefaultParallel is how many hosts are served at once unless a caller says otherwise.
const DefaultParallel = 64

// Each calls do for every index below n, at most limit at once (0 means
// [DefaultParallel]). A failure stops no other call. The errors are joined in
// order of index.
func Each(n, limit int, do func(i int) error) error {
	if limit <= 0 {
		limit = DefaultParallel
	}
	errs := make([]error, n)
	var g errgroup.Group
	g.SetLimit(limit)
	for i := range n {
		g.Go(func() error {
			errs[i] = do(i)
			return nil
		})
	}
	return errors.Join(g.Wait(), errors.Join(errs...))
}

// ErrTimeout is wrapped by the error of a [Wait] that ran out of time.
var ErrTimeout = errors.New("gave up")

// Wait calls try until it returns nil or an error marked by [Final]. It asks
// again quickly at first, then four times a second. After the bound it returns
// [ErrTimeout] with the last reason that try gave.
func Wait(ctx context.Context, bound time.Duration, try func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, bound)
	defer cancel()
	var last error
	began := time.Now()
	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, 250*time.Millisecond) {
		err := try(bounded)
		if err == nil {
			return nil
		}
		if f, ok := errors.AsType[final](err); ok {
			return f.error
		}
		// An attempt that the bound interrupted says less than the one before.
		if last == nil || bounded.Err() == nil {
			last = err
		}
		reportWait(ctx, began, last)
		select {
		case <-time.After(pause):
		case <-bounded.Done():
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return fmt.Errorf("%w after %v: %w", ErrTimeout, bound, last)
		}
	}
}

// Final marks an error that waiting will not repair.
func Final(err error) error {
	if err == nil {
		return nil
	}
	return final{err}
}

type final struct{ error }

func (f final) Unwrap() error { return f.error }

// Cleanup returns a context for undoing work. It outlives the cancellation of
// ctx, up to the bound.
func Cleanup(ctx context.Context, bound time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), bound)
}
