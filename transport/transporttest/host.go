package transporttest

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/keelson/keelson/transport"
)

// A Host is one machine in memory. Its methods set it up and look at it from
// outside: they are not recorded or intercepted, and work while it is down.
type Host struct {
	all  *Hosts
	name string

	// control keeps starts and stops of units in turn. Daemons are called with
	// it held, and never with mu held.
	control sync.Mutex

	mu        sync.Mutex
	root      *node
	users     map[string]bool
	arch      string
	hostname  string
	skew      time.Duration
	down      bool
	addresses []netip.Addr
	listeners []*listener
	conns     map[*conn]bool
	programs  map[string]Program
	daemons   map[string]StartFunc
	units     map[string]*unit
	processes []transport.Process
	lastPID   int
	// sizes holds the size of each file system that has one, by mount point.
	sizes    map[string]int64
	readOnly map[string]bool
}

func newHost(all *Hosts, name string) *Host {
	h := &Host{
		all: all, name: name, hostname: name, arch: "amd64", lastPID: 100,
		users: map[string]bool{"root": true}, conns: map[*conn]bool{},
		programs: map[string]Program{}, daemons: map[string]StartFunc{}, units: map[string]*unit{},
	}
	h.format()
	return h
}

// Name returns the name by which the Transport knows the host.
func (h *Host) Name() string { return h.name }

// Now returns the time by the host's clock.
func (h *Host) Now() time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.now()
}

func (h *Host) now() time.Time { return time.Now().Add(h.skew).Round(0) }

// SetSkew puts the host's clock ahead of the real one, or behind it.
func (h *Host) SetSkew(ahead time.Duration) { h.locked(func() { h.skew = ahead }) }

// SetArch sets the architecture, as Go names it.
func (h *Host) SetArch(arch string) { h.locked(func() { h.arch = arch }) }

// SetHostname sets the kernel's host name, which starts as [Host.Name].
func (h *Host) SetHostname(name string) { h.locked(func() { h.hostname = name }) }

// Arch returns the architecture.
func (h *Host) Arch() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.arch
}

// Hostname returns the kernel's host name.
func (h *Host) Hostname() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.hostname
}

// Addresses returns the host's addresses other than loopback. The first is that
// of the default route.
func (h *Host) Addresses() []netip.Addr {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.addresses)
}

// SetAddresses replaces the host's addresses.
func (h *Host) SetAddresses(addrs ...netip.Addr) {
	old := h.Addresses()
	h.locked(func() { h.addresses = slices.Clone(addrs) })
	h.all.mu.Lock()
	defer h.all.mu.Unlock()
	for _, a := range old {
		if h.all.byAddress[a] == h {
			delete(h.all.byAddress, a)
		}
	}
	for _, a := range addrs {
		h.all.byAddress[a] = h
	}
}

// SetProcess adds a process that no unit runs, such as a static pod's, in place
// of any that has the same Exe. A zero PID or start time is filled in. The
// function that it returns ends the process.
func (h *Host) SetProcess(p transport.Process) (end func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p.PID == 0 {
		h.lastPID++
		p.PID = h.lastPID
	}
	if p.Started.IsZero() {
		p.Started = h.now()
	}
	h.processes = append(slices.DeleteFunc(h.processes, func(o transport.Process) bool { return o.Exe == p.Exe }), p)
	return func() {
		h.locked(func() {
			h.processes = slices.DeleteFunc(h.processes, func(o transport.Process) bool { return o.PID == p.PID })
		})
	}
}

// Down reports whether the host is powered off.
func (h *Host) Down() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.down
}

// SetDown powers the host off, which ends its units and connections, or on
// again, which starts its enabled units. To cut off only the Transport, use
// [Hosts.Intercept].
func (h *Host) SetDown(down bool) {
	h.control.Lock()
	defer h.control.Unlock()
	if h.Down() == down {
		return
	}
	h.locked(func() { h.down = down })
	if down {
		h.stopAll()
		h.closeConns()
	} else {
		h.boot()
	}
}

// Wipe ends the host's units and leaves its file system as on a new host. Its
// addresses, programs and daemons stay.
func (h *Host) Wipe() {
	h.control.Lock()
	defer h.control.Unlock()
	h.stopAll()
	h.locked(func() {
		h.units, h.processes = map[string]*unit{}, nil
		h.format()
	})
}

func (h *Host) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}
