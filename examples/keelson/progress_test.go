package main

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson"
)

// The display shuts itself down when its terminal is gone.
func TestWorkOutlivesTheDisplay(t *testing.T) {
	p := newProgress(io.Discard)
	p.startDisplay()
	p.display.Shutdown()
	for _, kind := range []keelson.EventKind{keelson.Started, keelson.Progress, keelson.Finished} {
		p.show(keelson.Event{Kind: kind, Host: "a", Action: "send", Done: 1, Total: 2})
	}
	p.close()
	if len(p.running) != 0 {
		t.Errorf("still running: %v", p.running)
	}
}

// A pauseMeter measures the longest time in which nothing was written to it.
type pauseMeter struct {
	strings.Builder
	last    time.Time
	longest time.Duration
}

func (m *pauseMeter) Write(p []byte) (int, error) {
	m.longest, m.last = max(m.longest, time.Since(m.last)), time.Now()
	return m.Builder.Write(p)
}

func TestACommandIsNeverSilentForTenSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &pauseMeter{last: time.Now()}
		stop := whileReading(out)
		time.Sleep(3*longestSilence + time.Second/2)
		stop()
		p := newProgress(out)
		p.show(keelson.Event{Kind: keelson.Started, Host: "a", Action: "send"})
		for done := range int64(60) {
			p.show(keelson.Event{Kind: keelson.Progress, Host: "a", Action: "send", Done: (done + 1) << 20, Total: 60 << 20})
			time.Sleep(time.Second - time.Millisecond)
		}
		time.Sleep(time.Minute)
		p.show(keelson.Event{Kind: keelson.Finished, Host: "a", Action: "send"})
		p.close()
		if out.longest > 10*time.Second || !strings.Contains(out.String(), "10 of 60 MiB, 45s") {
			t.Errorf("the longest silence was %v in:\n%s", out.longest, out)
		}
	})
}
