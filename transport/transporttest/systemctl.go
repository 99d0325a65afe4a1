package transporttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelson/keelson/transport"
)

// Systemctl runs the host's systemctl from outside. It knows daemon-reload, and
// for one unit start, stop, restart, kill, reset-failed, enable and disable,
// with --no-block and --now. Unlike a command through the Transport, it does
// not wait for a notify unit to be ready.
func (h *Host) Systemctl(args ...string) error {
	return systemctl(context.Background(), Invocation{Host: h, Args: append([]string{"systemctl", "--no-block"}, args...)})
}

func systemctl(ctx context.Context, inv Invocation) error {
	h := inv.Host
	var words []string
	block, now := true, false
	for _, arg := range inv.Args[1:] {
		switch {
		case arg == "--no-block":
			block = false
		case arg == "--now":
			now = true
		case arg == "--", arg == "--quiet", strings.HasPrefix(arg, "--signal="):
		default:
			words = append(words, arg)
		}
	}
	if slices.Equal(words, []string{"daemon-reload"}) {
		h.locked(h.reload)
		return nil
	}
	if len(words) != 2 {
		return unknownUsage(inv)
	}
	verb, name := words[0], words[1]
	var u *unit
	h.locked(func() { u = h.load(name) })
	if u == nil {
		return &transport.ExitError{Code: 5, Stderr: "Unit " + name + " not found."}
	}
	if verb == "enable" || verb == "disable" {
		if err := h.setEnabled(u, verb == "enable"); err != nil {
			return err
		}
		if !now {
			return nil
		}
		verb = map[string]string{"enable": "start", "disable": "stop"}[verb]
	}
	if !block && h.ignores(verb, u) {
		return nil
	}
	if !h.steer(verb, u) {
		return unknownUsage(inv)
	}
	if block && (verb == "start" || verb == "restart") {
		return h.awaitStart(ctx, name)
	}
	return nil
}

// ignores reports that a unit's process outlives a request to end, and notes the request.
func (h *Host) ignores(verb string, u *unit) bool {
	var main *mainProcess
	var ignoresTerm func() bool
	h.locked(func() {
		main = u.main
		if main != nil {
			ignoresTerm = main.daemon.IgnoresTerm
		}
	})
	endsProcess := verb == "stop" || verb == "restart"
	if !endsProcess || ignoresTerm == nil || !ignoresTerm() {
		return false
	}
	h.locked(func() { main.pending = verb })
	return true
}

// steer carries out a verb, and reports whether it is one.
func (h *Host) steer(verb string, u *unit) bool {
	h.control.Lock()
	defer h.control.Unlock()
	var running, refused bool
	h.locked(func() {
		running, refused = u.main != nil, u.hitLimit() || h.down
		if verb == "kill" && running && u.main.pending != "" {
			verb = u.main.pending
		}
	})
	switch verb {
	case "stop":
		h.stop(u)
	case "kill":
		if running {
			h.stop(u)
			h.locked(func() { u.crashed = true })
		}
	case "reset-failed":
		h.locked(func() { u.crashed, u.restarts = u.willRestart(), 0 })
	case "start", "restart":
		if refused {
			h.locked(func() { u.log("Start request repeated too quickly.") })
		} else if !running || verb == "restart" {
			h.stop(u)
			h.locked(func() { u.restarts = 0 })
			h.start(u)
		}
	default:
		return false
	}
	return true
}

// awaitStart waits, as a blocking start does, until a notify unit is ready.
func (h *Host) awaitStart(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, 90*time.Second)
	defer cancel()
	for {
		state := h.Unit(name)
		switch {
		case state.Type == "oneshot" && state.Active == "failed":
			return errors.New("job for " + name + " failed")
		case state.Active == "active", state.Type != "notify" && state.Restarts < startLimit:
			return nil
		case state.Main == nil:
			return errors.New("job for " + name + " failed")
		}
		select {
		case <-time.After(2 * time.Millisecond):
		case <-ctx.Done():
			return errors.New("job for " + name + " timed out")
		}
	}
}

// journalctl knows --unit=NAME and --lines=N, and flags that only shape the output.
func journalctl(_ context.Context, inv Invocation) error {
	var name string
	limit := 1000
	for _, arg := range inv.Args[1:] {
		switch flag, value, _ := strings.Cut(arg, "="); flag {
		case "--unit":
			name = value
		case "--lines":
			limit, _ = strconv.Atoi(value)
		case "--no-pager", "--quiet", "--output":
		default:
			return unknownUsage(inv)
		}
	}
	var lines []string
	inv.Host.locked(func() {
		if u := inv.Host.load(name); u != nil {
			lines = slices.Clone(u.journal[max(0, len(u.journal)-limit):])
		}
	})
	for _, l := range lines {
		fmt.Fprintln(inv.Stdout, l)
	}
	return nil
}
