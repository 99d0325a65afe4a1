package lease

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/transport"
)

// A place is one lease file on one host.
type place struct{ host, file string }

// A rival is another control node's lease that has not lapsed.
type rival struct {
	place
	holder  record
	written time.Time
	left    time.Duration
}

func (r rival) locked() error { return &keelson.LockedError{Host: r.host, Holder: r.holder.String()} }

// rivals lists the leases of others, and notes those that have lapsed.
func (l *lease) rivals(ctx context.Context) ([]rival, error) {
	var mu sync.Mutex
	var found []rival
	err := l.each(func(host string) error {
		infos, err := l.tr.Read(ctx, host, transport.Query{Want: transport.ListContents, Name: l.Dir}, transport.Query{Want: transport.Clock})
		if err != nil {
			return err
		}
		if err := cmp.Or(infos[0].Err, infos[1].Err); err != nil {
			return fmt.Errorf("%s: %w", host, err)
		}
		mu.Lock()
		defer mu.Unlock()
		for _, e := range infos[0].Entries {
			r := rival{place: place{host, e.Path}, written: e.ModTime, left: Lifetime - infos[1].Clock.Sub(e.ModTime)}
			switch {
			case e.Path == l.file || !strings.HasSuffix(e.Path, suffix) || l.lapsed[r.place]:
			case r.left <= 0:
				l.lapsed[r.place] = true
			default:
				// A file that we cannot parse, as from a later release, locks all the same.
				_ = json.Unmarshal(e.Data, &r.holder)
				found = append(found, r)
			}
		}
		return nil
	})
	slices.SortFunc(found, func(a, b rival) int { return cmp.Or(cmp.Compare(a.host, b.host), cmp.Compare(a.file, b.file)) })
	return found, err
}

// awaitFree returns once no lease is left. A lease that is renewed or released
// meanwhile has a live holder, whose work has outdated our plan.
func (l *lease) awaitFree(ctx context.Context) error {
	first, err := l.rivals(ctx)
	if err == nil && len(first) > 0 && l.Waiting != nil {
		l.Waiting(first[0].host, fmt.Sprintf("locked by %s; if that run is dead, its lock lapses in %v",
			first[0].holder, min(first[0].left, Lifetime).Round(time.Second)))
	}
	began := time.Now()
	for now := first; err == nil && len(now) > 0; {
		if err := sleep(ctx, 500*time.Millisecond); err != nil {
			return err
		}
		now, err = l.rivals(ctx)
		if err != nil {
			break
		}
		for _, r := range slices.Concat(first, now) {
			same := func(o rival) bool { return o.place == r.place && o.written.Equal(r.written) }
			counts := !l.lapsed[r.place] && slices.Contains(l.Hosts, r.host)
			unchanged := slices.ContainsFunc(first, same) && slices.ContainsFunc(now, same)
			if counts && !unchanged {
				return r.locked()
			}
		}
		// A host whose clock was set back would keep a dead lease young.
		if time.Since(began) > Lifetime {
			for _, r := range now {
				l.lapsed[r.place] = true
			}
			return nil
		}
	}
	if err != nil {
		return fmt.Errorf("reading the lock: %w", err)
	}
	return nil
}
