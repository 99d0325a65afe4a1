package job

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/keelson/keelson"
)

func TestFanOutCarriesOnAndReportsSerially(t *testing.T) {
	hosts := []string{"a", "b", "c", "idle"}
	plan := Plan(keelson.Plan{Job: "job"}, hosts, func(_ context.Context, r *Run) error {
		return Each(3, 0, func(i int) error {
			return r.Change(hosts[i], "write", func() error {
				if i == 0 {
					return errors.New("a: disk full")
				}
				return nil
			})
		})
	})
	events := 0 // the race detector objects if calls overlap
	core, logs := observer.New(zap.InfoLevel)
	result, err := plan.Apply(t.Context(), keelson.ApplyOptions{OnEvent: func(keelson.Event) { events++ }, Logger: zap.New(core)})
	got := fmt.Sprint(err, result.Hosts, events, logs.Len())
	if want := "a: write: disk full [{a false a: write: disk full failed} {b true <nil> changed} {c true <nil> changed} {idle false <nil> unchanged}] 6 3"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestEachKeepsItsBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Int32
		began := time.Now()
		err := Each(12, 4, func(int) error {
			defer running.Add(-1)
			if running.Add(1) > 4 {
				return errors.New("over the bound")
			}
			time.Sleep(time.Second)
			return nil
		})
		if err != nil || time.Since(began) != 3*time.Second {
			t.Errorf("error %v after %v", err, time.Since(began))
		}
	})
}

func TestWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reason := errors.New("no leader")
		err := Wait(t.Context(), time.Minute, func(context.Context) error { return reason })
		if !errors.Is(err, ErrTimeout) || !errors.Is(err, reason) {
			t.Errorf("after the bound: %v", err)
		}
		err = Wait(t.Context(), time.Minute, func(context.Context) error { return Final(reason) })
		if errors.Is(err, ErrTimeout) || !errors.Is(err, reason) {
			t.Errorf("after a final error: %v", err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		if err = Wait(ctx, time.Minute, func(context.Context) error { cancel(); return reason }); !errors.Is(err, context.Canceled) {
			t.Errorf("after a cancellation: %v", err)
		}
	})
}
