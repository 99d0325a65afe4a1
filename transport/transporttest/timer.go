package transporttest

import (
	"context"
	"strings"
)

// Timers and one-shot services. The functions here need the control lock.

// startWithoutDaemon starts a timer or runs a one-shot service, and reports whether u is either.
func (h *Host) startWithoutDaemon(u *unit) bool {
	var c unitConfig
	h.locked(func() { c = u.config })
	switch {
	case strings.HasSuffix(c.name, ".timer"):
		h.locked(func() { u.due = h.now().Add(c.first) })
	case c.kind == "oneshot":
		h.runOnce(u)
	default:
		return false
	}
	return true
}

func (h *Host) runOnce(u *unit) {
	var inv Invocation
	var err error
	h.locked(func() { inv, err = h.invocation(u.config) })
	inv.Stdout, inv.Stderr = journal{h, u}, journal{h, u}
	failed := err != nil || h.run(context.Background(), inv) != 0
	h.locked(func() { u.crashed = failed })
}

func (h *Host) fireTimers() {
	isDue := func(u *unit) bool { return u.config.period > 0 && !u.due.IsZero() && !h.now().Before(u.due) }
	for _, timer := range h.unitsWhere(isDue) {
		var service *unit
		h.locked(func() {
			timer.due = h.now().Add(timer.config.period)
			service = h.load(strings.TrimSuffix(timer.config.name, ".timer"))
		})
		if service != nil {
			h.start(service)
		}
	}
}
