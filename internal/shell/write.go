package shell

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// A Write builds a script that changes files in three stages: content goes to
// a private directory on the same file system; it is verified and synced, and the
// expectations are checked; then everything is renamed into place.
//
// A failed expectation gives a record "stale" with the path. Any other failure
// explains itself on standard error.
type Write struct {
	// NoSync leaves it to the kernel when the changes reach the disk.
	NoSync bool

	script *Script

	// stages maps a destination directory to the variable of its staging directory.
	stages map[string]string
	// replaced holds the paths that an earlier record moves or removes.
	replaced []string
	// made holds the records that are directories.
	made map[string]Attrs
	// modes and owners group the staged files, for one chmod or chown each.
	modes, owners groups

	bases, fill, checks, hashChecks, commit []string
	stageWords, hashed, staged, finals      []string
	dirs                                    []string

	// moving holds the staged files that one mv will put in the directory movingTo.
	moving   []string
	movingTo string
}

// Attrs are a path's permission bits and, if not empty, its owner and group.
type Attrs struct {
	Mode         fs.FileMode
	Owner, Group string
}

// NewWrite returns a script that changes nothing.
func NewWrite() *Write {
	return &Write{script: newScript(), stages: map[string]string{}, made: map[string]Attrs{}}
}

// base DIR sets b to the nearest directory that exists, and clears it of staging
// directories whose script was killed.
const writeFuncs = `die() { printf '%s\n' "$1" >&2; exit 1; }
nospace() { e=${2#*dd: }; die "cannot store $1: ${e%%
*}"; }
stale() { r stale; printf %s "$1"; exit 1; }
isdir() { [ -d "$1" ] && [ ! -L "$1" ]; }
there() { [ -e "$1" ] || [ -L "$1" ]; }
base() {
b=$1
while [ "$b" ] && [ "$b" != . ] && [ ! -d "$b" ]; do there "$b" && die "$b is not a directory"; b=${b%/*}; done
for o in "$b"/.keelson-stage-*; do
p=${o##*/.keelson-stage-}
if isdir "$o" && [ -d /proc/self ] && [ ! -d "/proc/${p%%-*}" ]; then rm -rf "$o" 2>/dev/null; fi
done
}
`

// Inline writes a small file whose bytes travel in the script.
func (w *Write) Inline(name string, data []byte, sha256 string, a Attrs) {
	staged := w.regular(name, sha256, a)
	// With no PATH, only the built-in printf can run: the bytes reach no argument list.
	w.fill = append(w.fill, fmt.Sprintf("PATH=/dev/null printf '%s' >%s || die %s",
		printfFormat(data), staged, quote("cannot store "+name+"; is the disk full?")))
}

// Stream writes a file whose bytes follow the script, in the order of the calls. With
// no hash, only their number is checked.
func (w *Write) Stream(name string, size int64, sha256 string, a Attrs) {
	const block = 1 << 20
	staged := w.regular(name, sha256, a)
	w.script.streams = true
	take := fmt.Sprintf("dd bs=%d count=%d iflag=fullblock", block, size/block)
	if size < block {
		take = ":"
	}
	if rest := size % block; rest > 0 {
		take += fmt.Sprintf(" && dd bs=%d count=1 iflag=fullblock", rest)
	}
	w.fill = append(w.fill, fmt.Sprintf(`e=$({ %s; } 2>&1 >%s) || nospace %s "$e"`, take, staged, quote(name)))
}

func (w *Write) regular(name, sha256 string, a Attrs) (staged string) {
	staged = w.stage(name, a)
	w.modes.add(fmt.Sprintf("%o", a.Mode.Perm()), staged)
	w.staged = append(w.staged, staged)
	if sha256 != "" {
		w.checkHash(staged, sha256, "die "+quote("the content for "+name+" arrived truncated or damaged"))
	}
	return staged
}

// Symlink makes a symbolic link.
func (w *Write) Symlink(name, target string, a Attrs) {
	w.fill = append(w.fill, "ln -s -- "+quote(target)+" "+w.stage(name, a)+" || exit")
}

// Directory makes a directory, or sets the attributes of one that exists.
func (w *Write) Directory(name string, a Attrs) {
	p := quotePath(name)
	w.made[name] = a
	w.precheck(name, fmt.Sprintf("[ -d %s ] || ! there %[1]s || die %s", p, quote(name+" is not a directory")))
	w.then(fmt.Sprintf("if [ -d %s ]; then chmod %o %[1]s; else mkdir -p -m %[2]o %[1]s; fi || exit", p, a.Mode.Perm()))
	if a.Owner != "" || a.Group != "" {
		w.then("chown " + a.owner() + " " + p + " || exit")
	}
	w.changed(name)
}

// Absent removes a file, a link or an empty directory.
func (w *Write) Absent(name string) {
	w.then(fmt.Sprintf("if isdir %s; then rmdir %[1]s; elif there %[1]s; then rm -f %[1]s; fi || exit", quotePath(name)))
	w.replaced = append(w.replaced, name)
	w.dirs = append(w.dirs, quotePath(path.Dir(name)))
}

// Move renames source to name.
func (w *Write) Move(name, source string) {
	from, to := quotePath(source), quotePath(name)
	if !slices.Contains(w.finals, from) {
		w.precheck(source, fmt.Sprintf("there %s || die %s", from, quote(source+" does not exist")))
	}
	w.precheck(name, notDirectory(name))
	w.then(notDirectory(name))
	w.then(makeDir(path.Dir(name)))
	// Given a link to a directory, mv would move into it.
	w.then(fmt.Sprintf("[ ! -d %s ] || rm -f %[1]s || exit", to))
	w.then("mv -f " + from + " " + to + " || exit")
	w.replaced = append(w.replaced, source, name)
	w.dirs = append(w.dirs, quotePath(path.Dir(source)))
	w.changed(name)
}

// ExpectAbsent requires that nothing is at a path.
func (w *Write) ExpectAbsent(name string) {
	w.checks = append(w.checks, "! there "+quotePath(name)+" || stale "+quote(name))
}

// ExpectHash requires a file with the given hash.
func (w *Write) ExpectHash(name, sha256 string) {
	w.checks = append(w.checks, "[ -f "+quotePath(name)+" ] || stale "+quote(name))
	w.checkHash(quotePath(name), sha256, "stale "+quote(name))
}

// Script ends the script.
func (w *Write) Script() *Script {
	w.then("")
	s := w.script
	s.body.WriteString(writeFuncs)
	if w.NoSync {
		s.body.WriteString(noSyncFunc)
	} else {
		s.body.WriteString(syncFunc)
	}
	s.lines(w.bases)
	if dir, ok := w.wholeDir(); ok {
		s.line("d=" + quotePath(dir))
		s.body.WriteString(stageWhole)
		w.commit = slices.Concat([]string{"if ! whole; then"}, w.commit, []string{"fi"})
		w.finals = append(w.finals, `${top:+"$top"}`)
	} else if len(w.stageWords) > 0 {
		s.line("clean() { rm -rf", strings.Join(w.stageWords, " "), "; }")
		s.line("mkdir -m 700", strings.Join(w.stageWords, " "), "|| exit")
	}
	s.line("umask 077")
	s.lines(w.fill)
	if s.streams {
		s.line(`read -r e && [ "$e" = "$M" ] || die 'the content arrived truncated'`)
	}
	s.line("umask 022")
	s.lines(w.owners.commands("chown -h"))
	s.lines(w.modes.commands("chmod"))
	if len(w.staged) > 0 {
		s.line("flush", strings.Join(w.staged, " "), "|| exit")
	}
	s.lines(w.checks)
	if len(w.hashed) > 0 {
		s.line("h=$(sha256sum", strings.Join(w.hashed, " "), ") || exit")
		s.lines(w.hashChecks)
	}
	s.lines(w.commit)
	if len(w.finals) > 0 {
		// A staged file has the label of its directory; its final path may have a rule of its own.
		s.line("if [ -e /sys/fs/selinux/enforce ] && command -v restorecon >/dev/null; then restorecon -i -R",
			strings.Join(w.finals, " "), ">&2 || exit; fi")
	}
	s.line("clean; clean() { :; }; set --")
	slices.Sort(w.dirs)
	s.line("for d in", strings.Join(slices.Compact(w.dirs), " "), `; do [ ! -r "$d" ] || set -- "$@" "$d"; done`)
	s.line(`[ $# = 0 ] || flush "$@" || exit`)
	return s
}

// stage returns the word for the path at which a file or link waits, and
// queues its rename.
func (w *Write) stage(name string, a Attrs) string {
	dir := path.Dir(name)
	near := dir
	// A staging directory must not sit in a directory that this script moves.
	for _, p := range w.replaced {
		if within(near, p) {
			near = path.Dir(p)
		}
	}
	v, ok := w.stages[dir]
	if !ok {
		v = fmt.Sprintf("s%d", len(w.stages))
		w.stages[dir] = v
		w.bases = append(w.bases, fmt.Sprintf(`base %s; b%s=$b/; %[2]s=$b/.keelson-stage-$$-%[2]s-$M`, quotePath(near), v))
		w.stageWords = append(w.stageWords, `"$`+v+`"`)
		w.dirs = append(w.dirs, `"$b`+v+`"`)
	}
	staged := `"$` + v + `"/` + quote(path.Base(name))
	if a.Owner != "" || a.Group != "" {
		w.owners.add(a.owner(), staged)
	}
	w.precheck(name, notDirectory(name))
	if dir != w.movingTo {
		w.then("")
	}
	w.moving, w.movingTo = append(w.moving, staged), dir
	w.changed(name)
	return staged
}

// then adds a line to the last stage, after the renames that are queued.
func (w *Write) then(line string) {
	if len(w.moving) > 0 {
		w.commit = append(w.commit, makeDir(w.movingTo),
			"mv -f "+strings.Join(w.moving, " ")+" "+quotePath(w.movingTo)+"/ || exit")
		w.moving = nil
	}
	if line != "" {
		w.commit = append(w.commit, line)
	}
}

// precheck adds a check on a path that no earlier record changes.
func (w *Write) precheck(name, line string) {
	if !slices.ContainsFunc(w.replaced, func(p string) bool { return within(name, p) }) {
		w.checks = append(w.checks, line)
	}
}

func (w *Write) checkHash(word, sha256, otherwise string) {
	w.hashed = append(w.hashed, word)
	w.hashChecks = append(w.hashChecks, fmt.Sprintf("case $h'\n' in *%s%s'\n'*) ;; *) %s;; esac", quote(sha256+"  "), word, otherwise))
}

func (w *Write) changed(name string) {
	w.finals = append(w.finals, quotePath(name))
	w.dirs = append(w.dirs, quotePath(path.Dir(name)))
}

func (s *Script) lines(lines []string) {
	for _, l := range lines {
		s.line(l)
	}
}

func (a Attrs) owner() string {
	return quote(strings.TrimSuffix(a.Owner+":"+a.Group, ":"))
}

func within(name, dir string) bool { return name == dir || strings.HasPrefix(name, dir+"/") }

func notDirectory(name string) string {
	return "! isdir " + quotePath(name) + " || die " + quote(name+" is a directory")
}

func makeDir(dir string) string {
	return fmt.Sprintf("[ -d %s ] || mkdir -p %[1]s || exit", quotePath(dir))
}

// printfFormat returns the format, safe in single quotes, that prints data.
func printfFormat(data []byte) string {
	var b strings.Builder
	for i, c := range data {
		plain := c == '\n' || c >= ' ' && c <= '~' && !strings.ContainsRune(`'\%`, rune(c))
		if plain && (i > 0 || c != '-') {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, `\%03o`, c)
		}
	}
	return b.String()
}

// groups collects the operands of a command by its first argument.
type groups struct {
	keys     []string
	operands map[string][]string
}

func (g *groups) add(key, operand string) {
	if g.operands == nil {
		g.operands = map[string][]string{}
	}
	if g.operands[key] == nil {
		g.keys = append(g.keys, key)
	}
	g.operands[key] = append(g.operands[key], operand)
}

func (g *groups) commands(program string) []string {
	var lines []string
	for _, k := range g.keys {
		lines = append(lines, program+" "+k+" "+strings.Join(g.operands[k], " ")+" || exit")
	}
	return lines
}
