package lease

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/transport/transporttest"
)

const dir = "/run/lock.d"

func request(job string) Request { return Request{Hosts: []string{"a", "b", "c"}, Dir: dir, Job: job} }

func nothing(context.Context) error { return nil }

func TestRivalIsToldWhoHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hosts := transporttest.New("a", "b", "c")
		hosts.Host("a").SetDown(true)
		hosts.Host("b").SetSkew(-48 * time.Hour)
		err := Hold(t.Context(), hosts, request("first job"), func(ctx context.Context) error {
			time.Sleep(10 * Lifetime)
			err := Hold(ctx, hosts, request("second job"), nothing)
			if locked, ok := errors.AsType[*keelson.LockedError](err); !ok || !strings.Contains(locked.Holder, "first job") {
				t.Errorf("the rival got %v", err)
			}
			return ctx.Err()
		})
		if err != nil || hosts.Host("b").Stat(dir).Exists {
			t.Errorf("error %v, or the directory is left", err)
		}
	})
}

func TestOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 20 {
			hosts := transporttest.New("a", "b", "c")
			// With slow calls, all four find the hosts free and then claim together.
			hosts.Intercept(func(_ transporttest.Call, act func() error) error {
				time.Sleep(time.Millisecond)
				return act()
			})
			var inside, won atomic.Int32
			var wg sync.WaitGroup
			for range 4 {
				wg.Go(func() {
					_ = Hold(t.Context(), hosts, request("job"), func(context.Context) error {
						won.Add(1)
						if inside.Add(1) > 1 {
							t.Error("two hold the lease")
						}
						time.Sleep(time.Minute)
						inside.Add(-1)
						return nil
					})
				})
			}
			wg.Wait()
			if won.Load() != 1 {
				t.Errorf("%d won", won.Load())
			}
		}
	})
}

func TestDeadHoldersLeaseLapses(t *testing.T) {
	stored, err := os.ReadFile("testdata/formats/v1.lease")
	if err != nil {
		t.Fatal(err)
	}
	for name, setBack := range map[string]time.Duration{"steady clock": 0, "clock set back": time.Hour} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				hosts := transporttest.New("a", "b", "c")
				hosts.Host("b").WriteFile(dir+"/dead.lease", stored, 0o644)
				hosts.Host("b").SetSkew(-setBack)
				req, told, began := request("job"), "", time.Now()
				req.Waiting = func(_, text string) { told = text }
				err := Hold(t.Context(), hosts, req, nothing)
				if waited := time.Since(began); err != nil || waited < Lifetime || waited > 30*time.Second {
					t.Errorf("error %v after %v", err, waited)
				}
				if !strings.Contains(told, `"etcd apply", run by "ops@desk" (process 4242)`) || hosts.Host("b").Stat(dir).Exists {
					t.Errorf("told %q, or the directory is left", told)
				}
			})
		})
	}
}

func TestHolderStopsBeforeItsLeaseLapses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hosts := transporttest.New("a", "b", "c")
		began := time.Now()
		err := Hold(t.Context(), hosts, request("job"), func(ctx context.Context) error {
			hosts.Intercept(transporttest.FailBefore(func(transporttest.Call) bool { return true }))
			<-ctx.Done()
			return ctx.Err()
		})
		if !errors.Is(err, errLost) || time.Since(began) >= Lifetime {
			t.Errorf("error %v after %v", err, time.Since(began))
		}
	})
}

func TestNeedsOneHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if err := Hold(t.Context(), transporttest.New(), request("job"), nothing); err == nil {
			t.Error("held a lease on no host")
		}
	})
}
