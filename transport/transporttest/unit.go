package transporttest

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/transport"
)

// A StartFunc starts a daemon for a unit, and returns at once. An error is a
// crash at start. A daemon that ends by itself later calls exit, and is then not
// asked to stop.
type StartFunc func(inv Invocation, exit func(error)) (Daemon, error)

// A Daemon is a running program. Its functions may be nil, and like a
// [StartFunc] must not start or stop units of their own host.
type Daemon struct {
	// Ready reports whether it has told systemd so, which Type=notify waits for.
	Ready func() bool
	// Stop ends it.
	Stop func()
	// IgnoresTerm reports that a stop or restart with --no-block leaves it
	// running, and its unit deactivating, until "systemctl kill".
	IgnoresTerm func() bool
	// Poll is called before each call of the Transport to its host, for a daemon
	// that acts on what it finds there, as a kubelet does.
	Poll func()
}

// SetDaemon teaches the host what runs when a unit's ExecStart names a file
// with the base name program. That file must exist and be executable.
//
// The host's systemd reads unit files and drop-ins from the usual directories. It
// honours Type, ExecStart, Environment, EnvironmentFile, Restart and the limit
// on starts, and sees a changed unit file only after daemon-reload. A unit with
// Type=oneshot runs a [Program], and a timer honours OnActiveSec and OnUnitActiveSec.
func (h *Host) SetDaemon(program string, start StartFunc) {
	h.locked(func() { h.daemons[program] = start })
}

// Daemon returns what [Host.SetDaemon] last gave a program, or nil, so that one
// simulator can build on another's.
func (h *Host) Daemon(program string) (start StartFunc) {
	h.locked(func() { start = h.daemons[program] })
	return start
}

// A unit is a service that systemd has loaded.
type unit struct {
	config  unitConfig
	enabled bool
	// main is nil unless a process runs.
	main *mainProcess
	// crashed is set from a crash to the next start, stop or reset-failed.
	crashed  bool
	restarts int
	journal  []string
	// due is when a timer starts its service next. It is zero while the timer is stopped.
	due time.Time
}

type mainProcess struct {
	transport.Process
	file   *node
	daemon Daemon
	ready  bool
	// pending is the verb, stop or restart, that waits for the process to end.
	pending string
}

// startLimit is how many quick restarts systemd allows by default.
const startLimit = 5

func (u *unit) hitLimit() bool    { return u.crashed && u.config.limited && u.restarts >= startLimit }
func (u *unit) willRestart() bool { return u.crashed && u.config.restart && !u.hitLimit() }

// RestartCrashed does what systemd would do in time: it starts again the
// crashed units that have Restart set, and the services whose timers are due. Then it polls the daemons. Each call of the
// Transport does so first.
func (h *Host) RestartCrashed() {
	h.control.Lock()
	defer h.control.Unlock()
	for _, u := range h.unitsWhere((*unit).willRestart) {
		h.locked(func() { u.restarts++ })
		h.start(u)
	}
	h.fireTimers()
	for _, u := range h.unitsWhere(func(u *unit) bool { return u.main != nil && u.main.daemon.Poll != nil }) {
		poll := func() {}
		h.locked(func() {
			if u.main != nil {
				poll = u.main.daemon.Poll
			}
		})
		poll()
	}
}

func (h *Host) unitsWhere(match func(*unit) bool) []*unit {
	h.mu.Lock()
	defer h.mu.Unlock()
	var units []*unit
	for _, name := range slices.Sorted(maps.Keys(h.units)) {
		if match(h.units[name]) {
			units = append(units, h.units[name])
		}
	}
	return units
}

func (h *Host) boot() {
	h.locked(h.reload)
	for _, u := range h.unitsWhere(func(u *unit) bool { return u.enabled }) {
		h.start(u)
	}
}

func (h *Host) stopAll() {
	for _, u := range h.unitsWhere(func(*unit) bool { return true }) {
		h.stop(u)
	}
}

// start runs a unit that has no process. It needs the control lock.
func (h *Host) start(u *unit) {
	if h.startWithoutDaemon(u) {
		return
	}
	h.mu.Lock()
	inv, err := h.invocation(u.config)
	main := new(mainProcess)
	var start StartFunc
	if err == nil {
		main.file, err = h.executable(inv.Args[0])
		start = h.daemons[path.Base(inv.Args[0])]
		if err == nil && start == nil {
			err = fmt.Errorf("the fake host has no daemon for %s", inv.Args[0])
		}
	}
	if err == nil {
		h.lastPID++
		main.Process = transport.Process{PID: h.lastPID, Started: h.now(), Exe: inv.Args[0], Args: inv.Args, Env: inv.Env}
		inv.Executable, inv.Stdout, inv.Stderr = main.file.data, journal{h, u}, journal{h, u}
	}
	u.main, u.crashed = main, false
	h.mu.Unlock()

	exit := func(err error) {
		h.mu.Lock()
		defer h.mu.Unlock()
		if u.main != main {
			return
		}
		u.main, u.crashed = nil, err != nil || u.config.always
		if failed, ok := errors.AsType[*transport.ExitError](err); ok {
			u.log(failed.Stderr)
		} else if err != nil {
			u.log(err.Error())
		}
	}
	var daemon Daemon
	if err == nil {
		daemon, err = start(inv, exit)
	}
	if err != nil {
		exit(err)
		return
	}
	h.locked(func() { main.daemon, main.ready = daemon, daemon.Ready == nil })
}

// stop ends a unit's process, if any. It needs the control lock.
func (h *Host) stop(u *unit) {
	h.mu.Lock()
	main := u.main
	u.main, u.crashed, u.due = nil, u.crashed && !u.willRestart(), time.Time{}
	h.mu.Unlock()
	if main != nil && main.daemon.Stop != nil {
		main.daemon.Stop()
	}
}

// pollReady asks the daemons that were not ready whether they are by now.
func (h *Host) pollReady() {
	var waiting []*mainProcess
	h.locked(func() {
		for _, u := range h.units {
			if u.main != nil && !u.main.ready && u.main.daemon.Ready != nil {
				waiting = append(waiting, u.main)
			}
		}
	})
	for _, main := range waiting {
		if main.daemon.Ready() {
			h.locked(func() { main.ready = true })
		}
	}
}

// Unit answers a [transport.UnitState] query.
func (h *Host) Unit(name string) transport.Unit {
	h.pollReady()
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.unitState(name)
}

func (h *Host) unitState(name string) transport.Unit {
	state := transport.Unit{Load: "not-found", Active: "inactive", Sub: "dead"}
	u := h.load(name)
	if u == nil {
		return state
	}
	c := u.config
	state.Load, state.Type, state.Enabled, state.Restarts = "loaded", c.kind, u.enabled, u.restarts
	state.NeedsReload = h.readUnit(c.name).text != c.text
	state.File, state.DropIns, state.ExecStart, state.User = c.file, c.dropIns, c.execStart, c.user
	for _, f := range c.environmentFiles {
		state.EnvironmentFiles = append(state.EnvironmentFiles, strings.TrimPrefix(f, "-"))
	}
	switch {
	case u.main != nil:
		state.Active, state.Sub, state.Main = "active", "running", new(h.process(u.main))
		if c.kind == "notify" && !u.main.ready {
			state.Active, state.Sub = "activating", "start"
		}
		if u.main.pending != "" {
			state.Active, state.Sub = "deactivating", "stop-sigterm"
		}
	case !u.due.IsZero():
		state.Active, state.Sub = "active", "waiting"
	case u.willRestart():
		state.Active, state.Sub = "activating", "auto-restart"
	case u.crashed:
		state.Active, state.Sub = "failed", "failed"
	}
	return state
}

func (h *Host) process(main *mainProcess) transport.Process {
	p := main.Process
	onDisk, _ := h.find(p.Exe, true)
	p.ExeReplaced = onDisk != main.file
	return p
}

func (u *unit) log(text string) {
	u.journal = append(u.journal, strings.Split(strings.TrimSpace(text), "\n")...)
}

// A journal is the output of a unit's process.
type journal struct {
	host *Host
	unit *unit
}

func (j journal) Write(p []byte) (int, error) {
	j.host.locked(func() { j.unit.log(string(p)) })
	return len(p), nil
}
