package transporttest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
)

// A Scenario is a workflow in a world of its own, for [Sweep].
type Scenario struct {
	// Hosts is what the workflow and its simulators make their calls through.
	Hosts *Hosts
	// Run plans and applies the workflow. It must return nil when it finds the
	// job done already.
	Run func(ctx context.Context) error
	// Check, if set, reports a broken invariant. It runs after each call, so it
	// looks at hosts and simulators directly and never through the Transport.
	Check func() error
	// State describes the end state, leaving out what may differ between good
	// runs, such as keys and times.
	State func() string
	// Between, if set, runs before the second run, to let time pass for example.
	Between func()
	// Only, if set, chooses the calls at which faults are placed, for a workflow
	// that polls too much to try them all. It is asked about each call of the run
	// with no fault, in order.
	Only func(Call) bool
	// CheckDamaged, if set, adds two faults: the call's host is powered off, or its
	// disks are full. Such a fault may break what Check holds through no fault of
	// the workflow's, so from then on this runs in its place.
	CheckDamaged func() error
	// Reserve, if set, adds a fault: the disks of the call's host fill up but for so
	// many bytes, which its daemons need. Check must go on holding.
	Reserve int64
}

// Sweep proves that a workflow survives a fault at any of its calls. It runs
// the workflow once with no fault, to learn its calls and its end state. Then,
// for each call and each of four faults, it sets the world up anew, runs the
// workflow with that fault, and runs it again with none. The faults are:
//
//   - the call fails before it acts;
//   - it fails after it acts;
//   - the context is cancelled there;
//   - the call acts and the control node dies, so that every later call fails.
//
// [Scenario.CheckDamaged] and [Scenario.Reserve] add faults that lose a host or
// fill its disks. The host is back, and the space free, for the second run.
//
// The test fails if Check ever does, if a second run does, or if a run that
// reports success leaves another State than the clean run. Sweep logs and
// returns the number of faults that it placed. A call is known by its host, its
// kind and its count, so one that a run does not reach (a last poll, say) is
// not counted.
//
// Cleanups that setup registers run when its world is done with. Call Sweep
// inside [testing/synctest.Test] to make time-outs and lapsing locks instant.
func Sweep(t testing.TB, setup func(t testing.TB) Scenario) int {
	t.Helper()
	var want string
	clean := &trial{faults: map[point][]fault{}}
	err := clean.in(t, setup, func(s Scenario) error {
		err := clean.run(t.Context(), s)
		want = s.State()
		return err
	})
	if err != nil || len(clean.points) == 0 {
		t.Errorf("sweep: the run with no fault made %d calls and ended with: %v", len(clean.points), err)
		return 0
	}
	const maxReports = 10
	placed, failures := 0, 0
	for _, at := range clean.points {
		for _, f := range clean.faults[at] {
			tr := &trial{at: at, fault: f}
			err := tr.in(t, setup, func(s Scenario) error { return tr.try(t.Context(), s, want) })
			if tr.hit != nil {
				placed++
			}
			if err == nil {
				continue
			}
			t.Errorf("sweep: when [%v] (number %d of its kind) %s: %v", cmp.Or(tr.hit, &Call{Host: at.host, Op: at.kind}), at.count, f, err)
			failures++
			if failures == maxReports {
				return placed
			}
		}
	}
	t.Logf("sweep: %d points tried, over %d calls", placed, len(clean.points))
	return placed
}

type fault string

const (
	failsBefore fault = "fails before it acts"
	failsAfter  fault = "fails after it acts"
	cancelled   fault = "is cancelled"
	killed      fault = "is the last before the control node dies"
)

// A point is a call that can be found again in another run.
type point struct {
	host, kind string
	count      int
}

// A trial is one world, with at most one fault.
type trial struct {
	at    point
	fault fault

	mu     sync.Mutex
	counts map[point]int
	points []point
	// faults holds those to place at each point. Only the run with no fault has it.
	faults map[point][]fault
	repair func() // undoes the damage to a host
	hit    *Call
	dead   bool
	cancel context.CancelFunc

	// checking keeps the calls of Check in turn.
	checking sync.Mutex
	broken   error
	damaged  bool
}

// in sets a world up, uses it and cleans it up.
func (tr *trial) in(t testing.TB, setup func(testing.TB) Scenario, use func(Scenario) error) error {
	scope := &scopedTB{TB: t}
	defer scope.clean()
	s := setup(scope)
	if s.Hosts == nil || s.Run == nil || s.State == nil {
		return errors.New("the scenario needs Hosts, Run and State")
	}
	tr.counts = map[point]int{}
	err := use(s)
	tr.checking.Lock()
	defer tr.checking.Unlock()
	return cmp.Or(tr.broken, err)
}

func (tr *trial) try(ctx context.Context, s Scenario, want string) error {
	first := tr.run(ctx, s)
	tr.undoDamage(s)
	// A workflow may rightly succeed without a host, and leave that for the next run.
	if got := s.State(); first == nil && got != want && tr.fault != hostLost {
		return fmt.Errorf("the run reported success, but left\n%s\nand not\n%s", got, want)
	}
	tr.mu.Lock()
	tr.at, tr.dead = point{}, false
	tr.mu.Unlock()
	if s.Between != nil {
		s.Between()
	}
	if err := tr.run(ctx, s); err != nil {
		return fmt.Errorf("the second run failed: %w", errors.Join(err, fmt.Errorf("the first ended with: %w", cmp.Or(first, errors.New("success")))))
	}
	if got := s.State(); got != want {
		return fmt.Errorf("the second run left\n%s\nand not\n%s", got, want)
	}
	return nil
}

func (tr *trial) run(ctx context.Context, s Scenario) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	tr.mu.Lock()
	tr.cancel = cancel
	tr.mu.Unlock()
	s.Hosts.Intercept(func(call Call, act func() error) error {
		return tr.intercept(s, call, func() error {
			defer tr.check(s, call.String())
			return act()
		})
	})
	defer s.Hosts.Intercept(nil)
	defer tr.check(s, "the run")
	return s.Run(ctx)
}

func (tr *trial) intercept(s Scenario, call Call, act func() error) error {
	p := point{host: call.Host, kind: kindOf(call)}
	tr.mu.Lock()
	tr.counts[p]++
	p.count = tr.counts[p]
	if tr.faults != nil && (s.Only == nil || s.Only(call)) {
		tr.points = append(tr.points, p)
		tr.faults[p] = s.faultsAt(call)
	}
	dead, here, cancel := tr.dead, p == tr.at && !tr.dead, tr.cancel
	if here {
		tr.hit, tr.dead = &call, tr.fault == killed
	}
	tr.mu.Unlock()
	switch {
	case dead, here && tr.fault == failsBefore:
		return ErrInjected
	case !here:
		return act()
	case tr.fault.damages():
		return tr.damage(s, call, act)
	case tr.fault == cancelled:
		cancel()
		return context.Canceled
	}
	_ = act() // its reply is lost
	if tr.fault == killed {
		cancel()
	}
	return ErrInjected
}

func (tr *trial) check(s Scenario, after string) {
	tr.checking.Lock()
	defer tr.checking.Unlock()
	check := s.Check
	if tr.damaged {
		check = s.CheckDamaged
	}
	if check == nil || tr.broken != nil {
		return
	}
	if err := check(); err != nil {
		tr.broken = fmt.Errorf("after [%s]: %w", after, err)
	}
}

// kindOf leaves out of a call what may be random: paths and most arguments.
func kindOf(call Call) string {
	if call.Op != "run" || len(call.Args) == 0 {
		return call.Op
	}
	kind := "run " + path.Base(call.Args[0])
	if len(call.Args) > 1 && !strings.Contains(call.Args[1], "/") {
		kind += " " + call.Args[1]
	}
	return kind
}

// A scopedTB runs cleanups when one world ends, not when the test does.
type scopedTB struct {
	testing.TB
	cleanups []func()
}

func (s *scopedTB) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *scopedTB) clean() {
	for _, f := range slices.Backward(s.cleanups) {
		f()
	}
}
