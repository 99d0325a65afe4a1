//go:build lab

package lab

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A Link is a proxy that carries SSH between the controller and the hosts.
type Link struct {
	roundTrip, sent atomic.Int64
}

// MoveAway leaves the controller no way to the hosts that have been booted, other than a
// [Link] to their port 22. Their addresses stay as they are, and they still reach each other.
func (l *Lab) MoveAway(t testing.TB) *Link {
	t.Helper()
	link := new(Link)
	check(t, ip(l.name, "link set br0 arp off"))
	for _, h := range l.all() {
		check(t, ip(l.name, "address add "+h.Address+"/32 dev lo"))
		listener, err := l.Listen("tcp", h.HostPort(22))
		check(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for {
				near, err := listener.Accept()
				if err != nil {
					return
				}
				go link.connect(t.Context(), near, h)
			}
		}()
	}
	return link
}

// SetRoundTrip delays each direction by half of d.
func (k *Link) SetRoundTrip(d time.Duration) { k.roundTrip.Store(int64(d)) }

// Sent returns how many bytes have gone to the hosts.
func (k *Link) Sent() int64 { return k.sent.Load() }

func (k *Link) connect(ctx context.Context, near net.Conn, h *Host) {
	far, err := h.Dial(ctx, "tcp", h.HostPort(22))
	if err != nil {
		_ = near.Close()
		return
	}
	hangUp := func() { _, _ = near.Close(), far.Close() }
	defer context.AfterFunc(ctx, hangUp)()
	var directions sync.WaitGroup
	directions.Go(func() { k.carry(far, near, &k.sent, hangUp) })
	directions.Go(func() { k.carry(near, far, new(atomic.Int64), hangUp) })
	directions.Wait()
}

// carry delays each piece from the time of its arrival, so that the link's rate has no limit.
func (k *Link) carry(to, from net.Conn, count *atomic.Int64, hangUp func()) {
	type piece struct {
		data []byte
		due  time.Time
	}
	underWay := make(chan piece, 1024)
	go func() {
		defer close(underWay)
		buf := make([]byte, 64<<10)
		for {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			count.Add(int64(n))
			underWay <- piece{bytes.Clone(buf[:n]), time.Now().Add(time.Duration(k.roundTrip.Load() / 2))}
		}
	}()
	defer hangUp()
	for p := range underWay {
		time.Sleep(time.Until(p.due))
		if _, err := to.Write(p.data); err != nil {
			hangUp()
		}
	}
}
