package transport

import (
	"io/fs"
	"net/netip"
	"time"
)

// A Query is one question for [Transport.Read].
type Query struct {
	// Want says what to find out.
	Want Want
	// Name is the path, unit or program that the question is about, if any.
	Name string
}

// Want is the kind of a [Query]. Each constant says what Query.Name is, and
// which fields of [Info] hold the answer.
type Want string

// Questions about a path. They follow symbolic links, and report them.
const (
	// Stat fills Exists, Mode, Size, ModTime, Owner, Group, Link and RealPath.
	Stat Want = "stat"
	// Hash is Stat, and SHA256 for a regular file of any size.
	Hash Want = "hash"
	// Contents is Hash, and Data for a regular file of up to [MaxContent] bytes.
	Contents Want = "contents"
	// List is Stat, and for a directory Entries, each answered as by Stat.
	List Want = "list"
	// ListContents is List with each entry answered as by Contents, up to
	// [MaxEntryContent] bytes.
	ListContents Want = "list-contents"
)

// Questions about the host.
const (
	// Clock fills Clock.
	Clock Want = "clock"
	// Machine fills Arch and Hostname.
	Machine Want = "machine"
	// Addresses fills Addresses and DefaultAddress.
	Addresses Want = "addresses"
	// Listeners fills Listeners.
	Listeners Want = "listeners"
	// UnitState fills Unit for the systemd unit Name.
	UnitState Want = "unit"
	// Processes fills Processes with those of the program Name, such as "etcd".
	Processes Want = "processes"
	// PIDFile fills Processes with the live process, if any, whose ID is the
	// first word of the file Name.
	PIDFile Want = "pid-file"
)

// Limits on the content that [Transport.Read] returns for one file.
const (
	MaxContent      = 1 << 20
	MaxEntryContent = 64 << 10
)

// Info is the answer to a [Query]. Data and a process's Env may hold secrets.
type Info struct {
	// Path is the path asked about, or for an entry its directory and name.
	Path string
	// Err says why the question has no full answer: [fs.ErrPermission], a file
	// that is too large, a failed read. Exists then says nothing if false.
	Err error
	// Exists reports that something is at Path, even a dangling link.
	Exists bool
	// Mode has the type and permissions of what Path leads to. It has
	// [fs.ModeSymlink] only for a dangling link.
	Mode fs.FileMode
	// Size is in bytes.
	Size int64
	// ModTime is by the host's clock.
	ModTime time.Time
	// Owner and Group are names, or numbers where the host has no name.
	Owner, Group string
	// Link is the text of the symbolic link at Path, and RealPath the absolute
	// path at the end of its chain. Both are empty if Path is not a link.
	Link, RealPath string
	// SHA256 is the content's hash in lower-case hexadecimal.
	SHA256 string
	// Data is the content.
	Data []byte
	// Entries are a directory's entries, sorted by name.
	Entries []Info

	// Clock is the host's time.
	Clock time.Time
	// Arch is the architecture as Go names it, such as "arm64".
	Arch string
	// Hostname is the kernel's host name.
	Hostname string
	// Addresses are those of every interface, loopback and link-local included.
	Addresses []netip.Addr
	// DefaultAddress is the source address of the default route: IPv4 if there
	// is one, else IPv6, else the zero value.
	DefaultAddress netip.Addr
	// Listeners are the listening TCP sockets.
	Listeners []netip.AddrPort
	// Unit is a systemd unit's state.
	Unit Unit
	// Processes are running processes, by ascending ID.
	Processes []Process
}

// A Unit is what systemd says of a service.
type Unit struct {
	// Load is "loaded", "not-found", "masked" and so on. It is empty on a host
	// that does not run systemd.
	Load string
	// Active is "active", "activating", "deactivating", "inactive" or "failed".
	Active string
	// Sub is the finer state, such as "running", "start" or "auto-restart".
	Sub string
	// Result is how its latest run went: "success", "exit-code", "timeout" and so on.
	Result string
	// HasJob reports that a request to start or stop it is queued or under way.
	HasJob bool
	// Type is "simple", "notify" and so on.
	Type string
	// Enabled reports that the unit starts at boot.
	Enabled bool
	// NeedsReload reports that its files changed since systemd read them.
	NeedsReload bool
	// Restarts counts automatic restarts since the last start by hand. It is
	// always zero before systemd 235.
	Restarts int
	// LastPID is the ID of the latest main process, even if that has ended.
	LastPID int
	// StartTimeout is how long systemd lets it take to start, or zero for no limit.
	StartTimeout time.Duration
	// File is the path of the unit file, and DropIns those that amend it.
	File    string
	DropIns []string
	// ExecStart is the command line, split at spaces, its variables unexpanded.
	ExecStart []string
	// EnvironmentFiles are the paths from which the unit takes variables.
	EnvironmentFiles []string
	// User is empty for root.
	User string
	// Main is the main process, or nil if there is none.
	Main *Process
}

// A Process is a running program.
type Process struct {
	// PID is the process ID.
	PID int
	// Started is by the host's clock. Two readings may differ by a few
	// hundredths of a second, or by a second with BusyBox.
	Started time.Time
	// Exe is the path from which the program was started.
	Exe string
	// ExeReplaced reports that the file at Exe has since been replaced or removed.
	ExeReplaced bool
	// Args and Env are what the program was started with.
	Args, Env []string
	// Container reports that the process has another root directory than the host.
	Container bool
}
