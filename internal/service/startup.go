package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// The ways in which a [Startup] fails.
var (
	// ErrExited says that the new process ended.
	ErrExited = errors.New("exited")
	// ErrStartTimeout says that systemd ended it for not being ready in time.
	ErrStartTimeout = errors.New("was killed by systemd for not being ready within its unit's TimeoutStartSec")
)

// A Startup follows a service from a request to start it until it is ready. It
// notices a crash, says what a queued start waits for, and keeps systemd from
// killing a process that is only slow.
type Startup struct {
	Manager   Manager
	Transport transport.Transport
	Host      string
	// Name is what errors call the service.
	Name string
	// OldPID is the process from before the request, or 0.
	OldPID int
	// Grace is how long a process gets to stop, should it have to be restarted.
	Grace time.Duration
	// Run is told of a queued start and of a lifted limit.
	Run *job.Run

	// first is the first state seen.
	first *transport.Unit
	// pid is the new process, once it has been seen, and seen is when that was.
	pid  int
	seen time.Time
	// queued describes the queued start job, as of the time asked.
	queued string
	asked  time.Time
	// limit is the unit's own limit on the time to start, if it has one.
	limit time.Duration
	// The stages of overriding that limit.
	lifting, lifted, restarted bool
}

// Check takes the service's latest state, for use in [job.Wait]. It returns nil
// while the new process runs, and an error marked [job.Final] if it never will.
func (s *Startup) Check(ctx context.Context, u transport.Unit) error {
	s.first = cmp.Or(s.first, &u)
	s.limit = cmp.Or(s.limit, u.StartTimeout)
	switch {
	case u.Main != nil && u.Main.PID == s.OldPID:
		return errors.New("the old process has not stopped")
	case s.limit > 0 && u.Result == "timeout" && !isQueued(u):
		return s.retryWithoutLimit(ctx, u)
	case s.exited(u):
		return job.Final(fmt.Errorf("%s %w", s.Name, ErrExited))
	case u.Main == nil:
		s.reportQueue(ctx, u)
		return fmt.Errorf("%s has not started", s.Name)
	}
	if s.pid == 0 {
		s.pid, s.seen = u.Main.PID, time.Now()
	}
	halfUsed := s.limit > 0 && u.Sub == "start" && time.Since(s.seen) > s.limit/2
	if halfUsed && s.canLift(u) {
		return s.liftLimit(ctx)
	}
	return nil
}

// exited does not rely on the count of restarts, which RHEL 7 lacks.
func (s *Startup) exited(u transport.Unit) bool {
	_, unsupervised := s.Manager.(process)
	failed := u.Active == "failed" && !isQueued(u) || u.Sub == "auto-restart"
	restarted := u.Restarts > s.first.Restarts
	if u.Main != nil {
		replaced := s.pid != 0 && u.Main.PID != s.pid
		return failed || restarted || replaced
	}
	ranUnseen := u.LastPID != 0 && u.LastPID != s.first.LastPID
	return failed || restarted || unsupervised || s.pid != 0 || ranUnseen
}

// reportQueue says what a queued start waits for, whenever that changes.
func (s *Startup) reportQueue(ctx context.Context, u transport.Unit) {
	const askEvery = 5 * time.Second
	if !isQueued(u) || time.Since(s.asked) < askEvery {
		return
	}
	queued := s.Manager.WaitsFor(ctx, s.Transport, s.Host, u)
	if queued != "" && queued != s.queued {
		s.Run.Info(s.Host, queued)
	}
	s.queued, s.asked = queued, time.Now()
}

// canLift is false if the reload would also put somebody's edits into effect.
func (s *Startup) canLift(u transport.Unit) bool { return s.lifting || !u.NeedsReload }

// liftLimit also applies to the start that is under way.
func (s *Startup) liftLimit(ctx context.Context) error {
	unit, ok := s.Manager.(systemd)
	if !ok || s.lifted {
		return nil
	}
	s.lifting = true
	dropIn := unit.noStartTimeout()
	if err := s.Transport.Write(ctx, s.Host, dropIn); err != nil {
		return err
	}
	if err := unit.Reload(ctx, s.Transport, s.Host); err != nil {
		return err
	}
	s.lifted = true
	s.Run.Note(code.Note(code.StartTimeoutLifted, s.Host,
		fmt.Sprintf("%s is slow to start and %s allows it %v, so %s lifts that limit until the next boot", s.Name, unit, s.limit, dropIn.Path),
		"set TimeoutStartSec=0 in the unit, or it may fail to start after a boot"))
	return nil
}

// retryWithoutLimit gives a service that systemd has already killed one more start.
func (s *Startup) retryWithoutLimit(ctx context.Context, u transport.Unit) error {
	if s.restarted || !s.canLift(u) {
		return job.Final(fmt.Errorf("%s %w of %v; set TimeoutStartSec=0 in the unit and reload systemd", s.Name, ErrStartTimeout, s.limit))
	}
	if err := s.liftLimit(ctx); err != nil {
		return err
	}
	if err := s.Manager.Restart(ctx, s.Transport, s.Host, s.Grace); err != nil {
		return err
	}
	s.restarted, s.first, s.pid = true, nil, 0
	return fmt.Errorf("%s is starting again", s.Name)
}
