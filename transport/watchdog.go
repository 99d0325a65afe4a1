package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

// A watchdog stands between an [ExecFunc] and its streams. It cancels a command
// that falls silent or whose stream fails, and cuts the streams off at the end,
// so that a goroutine which the function left behind cannot touch them.
type watchdog struct {
	timeout time.Duration
	timer   *time.Timer
	cancel  context.CancelCauseFunc

	// Input and output have a lock each, as either may wait for the other.
	in, out stream
}

type stream struct {
	sync.Mutex
	used, closed bool
	err          error
}

func watch(ctx context.Context, timeout time.Duration) (context.Context, *watchdog) {
	ctx, cancel := context.WithCancelCause(ctx)
	w := &watchdog{timeout: timeout, cancel: cancel}
	w.timer = time.AfterFunc(timeout, func() {
		cancel(fmt.Errorf("no answer for %v: %w", timeout, context.DeadlineExceeded))
	})
	return ctx, w
}

// stop reports whether any input was taken, and the first failure of a stream.
func (w *watchdog) stop() (sent bool, failed error) {
	for _, s := range []*stream{&w.in, &w.out} {
		s.Lock()
		s.closed = true
		s.Unlock()
	}
	w.timer.Stop()
	w.cancel(nil)
	return w.in.used, cmp.Or(w.in.err, w.out.err)
}

func (w *watchdog) reader(r io.Reader) io.Reader { return w.guard(&w.in, r.Read) }
func (w *watchdog) writer(x io.Writer) io.Writer { return w.guard(&w.out, x.Write) }

func (w *watchdog) guard(s *stream, transfer ioFunc) ioFunc {
	return func(p []byte) (int, error) {
		s.Lock()
		defer s.Unlock()
		if s.closed || s.err != nil {
			return 0, io.ErrClosedPipe
		}
		n, err := transfer(p)
		s.used = true
		w.timer.Reset(w.timeout)
		if err != nil && !errors.Is(err, io.EOF) {
			s.err = err
			w.cancel(err)
		}
		return n, err
	}
}

// An ioFunc is a reader or a writer, as the function is.
type ioFunc func([]byte) (int, error)

func (f ioFunc) Read(p []byte) (int, error)  { return f(p) }
func (f ioFunc) Write(p []byte) (int, error) { return f(p) }

// within returns when call does, but no later than grace after ctx is done. A call that
// ignores its context is then left to itself.
func within(ctx context.Context, grace time.Duration, call func() error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(grace):
		return context.Cause(ctx)
	}
}
