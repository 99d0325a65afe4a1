package transporttest

import (
	"cmp"
	"context"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson/keelson/transport"
)

// Read implements [transport.Transport].
func (hs *Hosts) Read(ctx context.Context, host string, qs ...transport.Query) ([]transport.Info, error) {
	if len(qs) == 0 {
		return nil, nil
	}
	call := Call{Host: host, Op: "read", Args: make([]string, len(qs))}
	for i, q := range qs {
		call.Args[i] = cmp.Or(q.Name, string(q.Want))
	}
	infos := make([]transport.Info, len(qs))
	err := hs.on(ctx, call, func(h *Host) error {
		h.pollReady()
		h.mu.Lock()
		defer h.mu.Unlock()
		for i, q := range qs {
			if err := q.Validate(); err != nil {
				return err
			}
			infos[i] = h.answer(q)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return infos, nil
}

func (h *Host) answer(q transport.Query) (info transport.Info) {
	switch q.Want {
	case transport.Stat, transport.Hash:
		return h.info(q.Name, q.Want == transport.Hash, 0)
	case transport.Contents:
		return h.info(q.Name, true, transport.MaxContent)
	case transport.List, transport.ListContents:
		info = h.info(q.Name, false, 0)
		for _, base := range h.names(q.Name) {
			entry := h.info(path.Join(q.Name, base), q.Want == transport.ListContents, transport.MaxEntryContent)
			info.Entries = append(info.Entries, entry)
		}
	case transport.Clock:
		info.Clock = h.now()
	case transport.Machine:
		info.Arch, info.Hostname = h.arch, h.hostname
	case transport.Addresses:
		info.Addresses = slices.Concat([]netip.Addr{loopback()}, h.addresses, []netip.Addr{netip.IPv6Loopback()})
		if len(h.addresses) > 0 {
			info.DefaultAddress = h.addresses[0]
		}
	case transport.Listeners:
		for _, l := range h.listeners {
			info.Listeners = append(info.Listeners, l.addr)
		}
	case transport.UnitState:
		info.Unit = h.unitState(q.Name)
	case transport.Processes:
		info.Processes = h.running(func(p transport.Process) bool { return path.Base(p.Exe) == q.Name })
	case transport.PIDFile:
		if words := strings.Fields(string(h.info(q.Name, true, transport.MaxContent).Data)); len(words) > 0 {
			info.Processes = h.running(func(p transport.Process) bool { return strconv.Itoa(p.PID) == words[0] })
		}
	}
	return info
}

// running returns the processes that match, by ascending ID.
func (h *Host) running(match func(transport.Process) bool) []transport.Process {
	var found []transport.Process
	all := slices.Clone(h.processes)
	for _, u := range h.units {
		if u.main != nil {
			all = append(all, h.process(u.main))
		}
	}
	for _, p := range all {
		if match(p) {
			found = append(found, p)
		}
	}
	slices.SortFunc(found, func(a, b transport.Process) int { return a.PID - b.PID })
	return found
}

func loopback() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }
