// Package lease keeps two control nodes from changing the same hosts at once.
//
// A control node renames a file of its own into a directory on every host that it
// reaches, then lists that directory. Of two that do so together at least one sees
// the other, and withdraws. The holder rewrites its file every few seconds, and
// a file that the host's clock shows to be older than [Lifetime] counts for
// nothing. So a lease needs no quorum, no open command and no agreement of clocks.
// Its files are never synced: a busy disk must not make it lapse.
package lease

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/keep"
	"github.com/keelson/keelson/transport"
)

// EtcdDir is the directory of the lease that keeps jobs on etcd's members apart.
const EtcdDir = "/run/keelson-etcd.lock"

const (
	// Lifetime is how long a lease lasts unless it is renewed.
	Lifetime = 20 * time.Second
	// renewEvery is also about how long a rival takes to see that we are alive.
	renewEvery = 2 * time.Second
	// giveUp is how long a holder works on with no renewal. It is short of
	// Lifetime, so that the holder stops before a rival starts.
	giveUp = 15 * time.Second
	suffix = ".lease"
)

// A Request says what to lock.
type Request struct {
	// Hosts get the lease. Those that prove unreachable are skipped.
	Hosts []string
	// Dir is the directory on each host, such as /run/keelson-etcd.lock. It is made
	// and removed as needed.
	Dir string
	// Job tells a rival what the holder is doing.
	Job string
	// Waiting, if set, is told when another's lease has to lapse first.
	Waiting func(host, text string)
}

// A record is the content of a lease file.
type record struct {
	Format     int       `json:"format"`
	Job        string    `json:"job"`
	User       string    `json:"user"`
	Controller string    `json:"controller"`
	PID        int       `json:"pid"`
	Since      time.Time `json:"since"`
}

func (r record) String() string {
	if r.Job == "" {
		return "another control node"
	}
	return fmt.Sprintf("%q, run by %q (process %d) since %s", r.Job, r.User+"@"+r.Controller, r.PID, r.Since.Format(time.RFC3339))
}

// errLost is the cause with which the holder's context is cancelled.
var errLost = fmt.Errorf("stopped, because the lock could not be renewed on any host for %v", giveUp)

// Hold runs work under the lease. If another control node holds it, Hold returns
// a [*keelson.LockedError] as soon as that one shows life, and otherwise waits
// for its lease to lapse. The context of work ends if the lease is lost.
//
// What was read before Hold may be out of date: work checks it again.
//
// Within a [keelson.Sequence], the lease outlasts work, and serves later stages.
func Hold(ctx context.Context, tr transport.Transport, req Request, work func(context.Context) error) error {
	kept := keep.From(ctx)
	if kept == nil {
		kept = new(keep.Set)
		defer kept.Release()
	}
	leases, err := cover(ctx, tr, req, kept)
	if err != nil {
		return err
	}
	ctx, lose := context.WithCancelCause(ctx)
	defer lose(nil)
	for _, l := range leases {
		if l.lost() {
			return errLost
		}
		defer context.AfterFunc(l.alive, func() { lose(errLost) })()
	}
	err = work(ctx)
	wasLost := errors.Is(context.Cause(ctx), errLost)
	if err != nil && wasLost && !errors.Is(err, errLost) {
		return fmt.Errorf("%w: %w", errLost, err)
	}
	return err
}

// cover returns leases for the hosts of a request: those that are kept already,
// and a new one for the other hosts.
func cover(ctx context.Context, tr transport.Transport, req Request, kept *keep.Set) ([]*lease, error) {
	var leases []*lease
	for _, r := range kept.Held() {
		l, ok := r.(*lease)
		if ok && l.Dir == req.Dir && slices.ContainsFunc(req.Hosts, l.covers) {
			leases = append(leases, l)
			req.Hosts = slices.DeleteFunc(slices.Clone(req.Hosts), l.covers)
		}
	}
	if len(leases) > 0 && len(req.Hosts) == 0 {
		return leases, nil
	}
	l, err := take(ctx, tr, req)
	switch {
	case len(leases) > 0 && errors.Is(err, transport.ErrUnreachable):
		return leases, nil
	case err != nil:
		return nil, err
	}
	kept.Add(l)
	return append(leases, l), nil
}

// take acquires a lease, and renews it until it is released.
func take(ctx context.Context, tr transport.Transport, req Request) (*lease, error) {
	name, _ := os.Hostname() // it is only shown to people
	data, err := json.Marshal(record{
		Format: 1, Job: req.Job, User: cmp.Or(os.Getenv("USER"), os.Getenv("USERNAME"), fmt.Sprint("uid ", os.Getuid())),
		Controller: name, PID: os.Getpid(), Since: time.Now().UTC().Truncate(time.Second),
	})
	if err != nil {
		return nil, err
	}
	l := &lease{Request: req, tr: tr, content: transport.Bytes(append(data, '\n')), lapsed: map[place]bool{}}
	if err := l.acquire(ctx); err != nil {
		return nil, err
	}
	// Renewal outlives a cancellation, as work may still be undoing things.
	l.alive, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	for _, host := range l.Hosts {
		l.renewing.Go(func() { l.renew(l.alive, host) })
	}
	l.renewing.Go(l.watch)
	return l, nil
}

func (l *lease) covers(host string) bool { return slices.Contains(l.Hosts, host) }

// Release ends the lease.
func (l *lease) Release() {
	l.stop()
	l.renewing.Wait()
	l.release(l.alive)
}

type lease struct {
	Request
	tr      transport.Transport
	content transport.Content
	// file is the path of our present claim.
	file string
	// renewed is when the latest write that succeeded began, in Unix nanoseconds.
	// The wall clock, unlike the monotonic one, runs on while a laptop sleeps.
	renewed atomic.Int64
	// lapsed holds the rivals' files that are known to count for nothing.
	lapsed map[place]bool
	// alive ends when the lease is lost or released.
	alive    context.Context
	stop     context.CancelFunc
	renewing sync.WaitGroup
}

func (l *lease) acquire(ctx context.Context) error {
	const attempts = 10
	for attempt := 1; ; attempt++ {
		if err := l.awaitFree(ctx); err != nil {
			return err
		}
		l.file = path.Join(l.Dir, rand.Text()+suffix)
		err := l.each(func(host string) error { return l.write(ctx, host) })
		var rivals []rival
		if err == nil {
			rivals, err = l.rivals(ctx)
			if err == nil && len(rivals) == 0 {
				return nil
			}
		}
		l.release(ctx)
		// A write can fail because a rival has just removed the directory, so one failure is forgiven.
		if err != nil && (attempt > 1 || ctx.Err() != nil) {
			return fmt.Errorf("taking the lock: %w", err)
		}
		if err == nil && attempt == attempts {
			return rivals[0].locked()
		}
		if err := sleep(ctx, mathrand.N(time.Duration(attempt)*50*time.Millisecond)); err != nil {
			return err
		}
	}
}

// each calls do for every host, and drops the unreachable ones for good.
func (l *lease) each(do func(host string) error) error {
	errs := make([]error, len(l.Hosts))
	all := job.Each(len(l.Hosts), 0, func(i int) error {
		errs[i] = do(l.Hosts[i])
		return errs[i]
	})
	var reached []string
	for i, err := range errs {
		if errors.Is(err, transport.ErrUnreachable) {
			errs[i] = nil
		} else {
			reached = append(reached, l.Hosts[i])
		}
	}
	if len(reached) == 0 {
		return cmp.Or(all, errors.New("no host to hold it on"))
	}
	l.Hosts = reached
	return errors.Join(errs...)
}

func (l *lease) write(ctx context.Context, host string) error {
	began := time.Now()
	err := l.tr.Write(ctx, host, transport.File{Path: l.file, Mode: 0o644, Content: l.content, NoSync: true})
	if err == nil {
		l.renewed.Store(began.UnixNano())
	}
	return err
}

// renew rewrites our file on one host until ctx is done. It lets a write that
// has begun finish, so that none lands after the release.
func (l *lease) renew(ctx context.Context, host string) {
	for sleep(ctx, renewEvery) == nil && !l.lost() {
		writing, cancel := job.Cleanup(ctx, giveUp/2)
		_ = l.write(writing, host) // watch acts when all hosts keep failing
		cancel()
	}
}

func (l *lease) lost() bool { return time.Since(time.Unix(0, l.renewed.Load())) > giveUp }

func (l *lease) watch() {
	for sleep(l.alive, 250*time.Millisecond) == nil {
		if l.lost() {
			l.stop()
		}
	}
}

// release removes our file and the lapsed ones, and the directory if that empties
// it. Whatever it fails to remove lapses by itself.
func (l *lease) release(ctx context.Context) {
	ctx, cancel := job.Cleanup(ctx, 10*time.Second)
	defer cancel()
	_ = job.Each(len(l.Hosts), 0, func(i int) error {
		host := l.Hosts[i]
		files := []transport.File{removal(l.file)}
		for p := range l.lapsed {
			if p.host == host {
				files = append(files, removal(p.file))
			}
		}
		if l.tr.Write(ctx, host, append(files, removal(l.Dir))...) == nil {
			return nil
		}
		return l.tr.Write(ctx, host, files...)
	})
}

func removal(name string) transport.File {
	return transport.File{Path: name, Kind: transport.Absent, NoSync: true}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
