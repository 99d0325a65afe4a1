package main

import (
	"io"
	"testing"

	"github.com/keelson/keelson"
)

// The display shuts itself down when its terminal is gone.
func TestWorkOutlivesTheDisplay(t *testing.T) {
	p := &progress{out: io.Discard}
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
