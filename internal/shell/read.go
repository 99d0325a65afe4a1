package shell

import "strconv"

// A Read builds a script that answers questions. The records of each answer
// follow a record "query". What stat says of every path comes last.
type Read struct {
	script *Script
	// defined holds the function texts that the script has so far.
	defined map[string]bool
	// stats are the words for the one run of stat.
	stats []string
}

// NewRead returns a script with no questions.
func NewRead() *Read { return &Read{script: newScript(), defined: map[string]bool{}} }

// A Depth says how much of a regular file to report.
type Depth string

// The depths that send no content.
const (
	StatOnly Depth = "stat"
	HashOnly Depth = "hash"
)

// Head is the depth that sends a file's first n bytes.
func Head(n int) Depth { return Depth(strconv.Itoa(n)) }

// look DEPTH PATH. A path below a directory that we may not search is unknown, not
// absent, so the nearest parent that exists is checked.
const lookFunc = `look() {
if [ -L "$2" ]; then r link; readlink "$2"; r real; readlink -f "$2"; fi
if [ -e "$2" ]; then
S=1; r exists
[ "$1" != stat ] && [ -f "$2" ] || return 0
if [ ! -r "$2" ]; then r denied
elif [ "$1" = hash ]; then r hash; sha256sum <"$2" || r failed
else r data; head -c "$1" <"$2" || r failed; fi
else
u=${2%/*}
while [ "$u" ] && [ "$u" != . ] && [ ! -e "$u" ]; do u=${u%/*}; done
if [ -d "$u/" ] && [ ! -x "$u/" ]; then r denied; fi
fi
}
`

// list DEPTH PATH.
const listFunc = `list() {
[ -d "$2" ] || return 0
[ -r "$2" ] && [ -x "$2" ] || { r denied; return; }
for f in "$2"/* "$2"/.[!.]* "$2"/..?*; do
if [ -e "$f" ] || [ -L "$f" ]; then r entry; printf %s "${f##*/}"; look "$1" "$f"; fi
done
}
`

// Path asks about one path: records link, real, exists, then hash or data, or
// denied or failed.
func (r *Read) Path(path string, depth Depth) {
	r.query(lookFunc)
	r.script.line("look", string(depth), quotePath(path))
	r.stats = append(r.stats, quotePath(path))
}

// Dir is like Path, then gives each entry as a record "entry" with its name,
// followed by the records of Path.
func (r *Read) Dir(path string, depth Depth) {
	r.Path(path, StatOnly)
	r.define(listFunc)
	p := quotePath(path)
	r.script.line("list", string(depth), p)
	r.stats = append(r.stats, p+"/*", p+"/.[!.]*", p+"/..?*")
}

const clockLine = "r clock; date +%s.%N || r failed\n"

// Clock asks for the time: record clock.
func (r *Read) Clock() {
	r.query()
	r.script.body.WriteString(clockLine)
}

// Machine asks for the host name and architecture: record uname.
func (r *Read) Machine() {
	r.query()
	r.script.line("r uname; uname -nm || r failed")
}

// Addresses asks for the kernel's tables: records fib, inet6 and routes, and
// route-get where the host has ip. Looking up a route sends no packet.
func (r *Read) Addresses() {
	r.query()
	r.script.line(`r fib; cat /proc/net/fib_trie || r failed
r inet6; [ ! -e /proc/net/if_inet6 ] || cat /proc/net/if_inet6
r route-get; { ip route get 203.0.113.1 || { r routes; cat /proc/net/route; r route-get; ip -6 route get 2001:db8::1; }; } 2>/dev/null`)
}

// Listeners asks for the kernel's TCP tables: record tcp.
func (r *Read) Listeners() {
	r.query()
	r.script.line("r tcp; cat /proc/net/tcp || r failed; [ ! -e /proc/net/tcp6 ] || cat /proc/net/tcp6")
}

// proc PID. A process's start is known in ticks since boot. The start of a
// process made right after date gives the same scale for the present.
const procFunc = `proc() {
IFS= read -r s <"/proc/$1/stat" || return 0
` + clockLine + `r now; cat /proc/self/stat
r process; printf %s "$s"
r exe; readlink "/proc/$1/exe"
r args; cat "/proc/$1/cmdline"
r env; cat "/proc/$1/environ"
if [ -e "/proc/$1/root" ] && [ ! "/proc/$1/root" -ef / ]; then r container; fi
} 2>/dev/null
`

// unit NAME. On RHEL 7, systemctl prints the properties that it knows and exits 1
// for the others, so only its output tells whether it worked.
const unitFunc = `unit() {
[ -d /run/systemd/system ] || return 0
o="
$(systemctl show -p ` + unitProperties + ` -- "$1")"
case $o in *LoadState=*) ;; *) r failed; return;; esac
r unit; printf %s "$o"
o=${o##*"
MainPID="}; o=${o%%[!0-9]*}
[ "${o:-0}" = 0 ] || proc "$o"
}
`

const unitProperties = "LoadState,ActiveState,SubState,Result,Job,Type,UnitFileState,NeedDaemonReload,NRestarts,TimeoutStartUSec," +
	"FragmentPath,DropInPaths,ExecStart,EnvironmentFile,EnvironmentFiles,User,MainPID,ExecMainPID"

// Unit asks systemd about a unit: record unit, then those of its main process.
func (r *Read) Unit(name string) {
	r.query(procFunc, unitFunc)
	r.script.line("unit", quote(name))
}

// Processes asks for the processes of a program. Each gives the records clock,
// now, process, exe, args, env, and perhaps container.
func (r *Read) Processes(program string) {
	const commLength = 15 // the kernel keeps no more of a name
	r.query(procFunc)
	r.script.line(`for p in /proc/[0-9]*; do if IFS= read -r n <"$p/comm" && [ "$n" =`,
		quote(program[:min(len(program), commLength)]), `]; then proc "${p#/proc/}"; fi; done 2>/dev/null`)
}

// PIDFile asks for the process whose ID a file holds.
func (r *Read) PIDFile(path string) {
	r.query(procFunc)
	p := quotePath(path)
	r.script.line("if [ -r", p, "]; then n=; read -r n _ <"+p+`; case $n in ''|*[!0-9]*) ;; *) proc "$n";; esac; elif [ -e`, p, "]; then r denied; fi")
}

// Script ends the script. After a record "stats" come records "stat", each
// MODE|SIZE|SECONDS|TIME|UID|GID|USER|GROUP|PATH with the mode in hexadecimal.
func (r *Read) Script() *Script {
	r.script.line("r stats")
	if len(r.stats) > 0 {
		words := append([]string{`[ -z "$S" ] || stat -L -c "` + "\n$M stat\n" + `%f|%s|%Y|%y|%u|%g|%U|%G|%n"`}, r.stats...)
		r.script.line(append(words, "2>/dev/null")...)
	}
	return r.script
}

func (r *Read) query(functions ...string) {
	r.define("S=\n")
	for _, f := range functions {
		r.define(f)
	}
	r.script.line("r query")
}

func (r *Read) define(text string) {
	if !r.defined[text] {
		r.defined[text] = true
		r.script.body.WriteString(text)
	}
}
