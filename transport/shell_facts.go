package transport

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/shell"
)

// parseFacts reads the records of a question about the host.
func parseFacts(records []shell.Record) Info {
	var info Info
	var now procStat
	process := new(Process) // the one that the next records describe
	for _, r := range records {
		body := line(r.Body)
		switch r.Name {
		case "clock":
			info.Clock, info.Err = parseSeconds(body)
		case "uname":
			name, machine, _ := strings.Cut(body, " ")
			info.Hostname, info.Arch = name, goArch(machine)
		case "fib":
			info.Addresses = localIPv4(body)
		case "inet6":
			info.Addresses = append(info.Addresses, localIPv6(body)...)
		case "routes":
			info.DefaultAddress = cmp.Or(info.DefaultAddress, defaultByRoutes(body, info.Addresses))
		case "route-get":
			info.DefaultAddress = cmp.Or(info.DefaultAddress, routeSource(body))
		case "tcp":
			info.Listeners = listeners(body)
		case "unit":
			info.Unit = parseUnit(body)
		case "now":
			now = parseProcStat(body)
		case "process":
			process = new(Process)
			if s := parseProcStat(body); s.alive {
				const tick = 10 * time.Millisecond // Linux shows 100 a second on every architecture that etcd has
				started := info.Clock.Add(-time.Duration(now.start-s.start) * tick)
				info.Processes = append(info.Processes, Process{PID: s.pid, Started: started})
				process = &info.Processes[len(info.Processes)-1]
			}
		case "exe":
			process.Exe, process.ExeReplaced = strings.CutSuffix(body, " (deleted)")
		case "args":
			process.Args = splitAtZeros(r.Body)
		case "env":
			process.Env = splitAtZeros(r.Body)
		case "container":
			process.Container = true
		}
	}
	slices.SortFunc(info.Processes, func(a, b Process) int { return a.PID - b.PID })
	return info
}

func goArch(machine string) string {
	switch machine {
	case "x86_64":
		return "amd64"
	case "aarch64":
		return "arm64"
	case "i386", "i686":
		return "386"
	case "armv6l", "armv7l":
		return "arm"
	case "loongarch64":
		return "loong64"
	}
	return machine
}

// localIPv4 reads /proc/net/fib_trie, where an address of the host is followed
// by a line "/32 host LOCAL".
func localIPv4(trie string) []netip.Addr {
	var addrs []netip.Addr
	var last netip.Addr
	for l := range strings.Lines(trie) {
		l = strings.TrimSpace(l)
		if text, ok := strings.CutPrefix(l, "|-- "); ok {
			last, _ = netip.ParseAddr(text)
		} else if l == "/32 host LOCAL" && last.IsValid() && !slices.Contains(addrs, last) {
			addrs = append(addrs, last)
		}
	}
	return addrs
}

// localIPv6 reads /proc/net/if_inet6.
func localIPv6(table string) []netip.Addr {
	var addrs []netip.Addr
	for l := range strings.Lines(table) {
		text, _, _ := strings.Cut(l, " ")
		raw, _ := hex.DecodeString(text)
		if a, ok := netip.AddrFromSlice(raw); ok && !slices.Contains(addrs, a) {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

// routeSource reads the output of "ip route get".
func routeSource(output string) netip.Addr {
	words := strings.Fields(output)
	if i := slices.Index(words, "src"); i >= 0 && i+1 < len(words) {
		a, _ := netip.ParseAddr(words[i+1])
		return a
	}
	return netip.Addr{}
}

// defaultByRoutes is for hosts without ip. From /proc/net/route it finds an
// address in a subnet of the default route's interface.
func defaultByRoutes(table string, addrs []netip.Addr) netip.Addr {
	var device string
	subnets := map[string][]netip.Prefix{}
	for l := range strings.Lines(table) {
		f := strings.Fields(l)
		if len(f) < 8 {
			continue
		}
		mask, err := strconv.ParseUint(f[7], 16, 32)
		switch {
		case err != nil:
		case mask == 0:
			device = cmp.Or(device, f[0]) // the table lists the lowest metric first
		default:
			subnets[f[0]] = append(subnets[f[0]], netip.PrefixFrom(kernelAddr(f[1]), bits.OnesCount64(mask)))
		}
	}
	for _, subnet := range subnets[device] {
		if i := slices.IndexFunc(addrs, subnet.Contains); i >= 0 {
			return addrs[i]
		}
	}
	return netip.Addr{}
}

// listeners reads /proc/net/tcp and tcp6.
func listeners(table string) []netip.AddrPort {
	const listening = "0A"
	var found []netip.AddrPort
	for l := range strings.Lines(table) {
		if f := strings.Fields(l); len(f) > 3 && f[3] == listening {
			addr, portText, _ := strings.Cut(f[1], ":")
			port, _ := strconv.ParseUint(portText, 16, 16)
			found = append(found, netip.AddrPortFrom(kernelAddr(addr).Unmap(), uint16(port)))
		}
	}
	return found
}

// kernelAddr reads an address that a little-endian kernel printed as 32-bit words.
func kernelAddr(text string) netip.Addr {
	raw, _ := hex.DecodeString(text)
	for i := 0; i+4 <= len(raw); i += 4 {
		binary.BigEndian.PutUint32(raw[i:], binary.LittleEndian.Uint32(raw[i:]))
	}
	a, _ := netip.AddrFromSlice(raw)
	return a
}

// parseUnit reads the output of "systemctl show".
func parseUnit(properties string) Unit {
	var u Unit
	for l := range strings.Lines(properties) {
		key, value, _ := strings.Cut(strings.TrimSpace(l), "=")
		switch key {
		case "LoadState":
			u.Load = value
		case "ActiveState":
			u.Active = value
		case "SubState":
			u.Sub = value
		case "Result":
			u.Result = value
		case "Job":
			u.HasJob = value != "" && value != "0"
		case "ExecMainPID":
			u.LastPID, _ = strconv.Atoi(value)
		case "TimeoutStartUSec":
			u.StartTimeout = parseTimeSpan(value)
		case "Type":
			u.Type = value
		case "UnitFileState":
			u.Enabled = value == "enabled"
		case "NeedDaemonReload":
			u.NeedsReload = value == "yes"
		case "NRestarts":
			u.Restarts, _ = strconv.Atoi(value)
		case "FragmentPath":
			u.File = value
		case "DropInPaths":
			u.DropIns = append(u.DropIns, strings.Fields(value)...)
		case "ExecStart":
			_, argv, _ := strings.Cut(value, " argv[]=")
			argv, _, _ = strings.Cut(argv, " ; ignore_errors=")
			u.ExecStart = strings.Fields(argv)
		case "EnvironmentFile", "EnvironmentFiles":
			if name, _, _ := strings.Cut(value, " (ignore_errors="); name != "" {
				u.EnvironmentFiles = append(u.EnvironmentFiles, name)
			}
		case "User":
			u.User = value
		}
	}
	return u
}

// parseTimeSpan reads a span such as "1min 30s". It returns zero for "infinity",
// and for a day or more, which is as good as no limit.
func parseTimeSpan(text string) time.Duration {
	span, _ := time.ParseDuration(strings.NewReplacer("min", "m", " ", "").Replace(text))
	return span
}

// A procStat is what we need of /proc/PID/stat.
type procStat struct {
	pid   int
	alive bool
	start int64 // ticks since boot
}

func parseProcStat(text string) procStat {
	// The name in parentheses may hold spaces and parentheses of its own.
	f := strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
	if len(f) < 20 {
		return procStat{}
	}
	id, _, _ := strings.Cut(text, " ")
	s := procStat{alive: f[0] != "Z" && f[0] != "X"}
	s.pid, _ = strconv.Atoi(id)
	s.start, _ = strconv.ParseInt(f[19], 10, 64)
	return s
}

func splitAtZeros(data []byte) []string {
	if len(data) == 0 {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")
}
