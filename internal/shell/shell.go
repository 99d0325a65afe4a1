// Package shell holds all the shell text that Keelson sends to hosts.
//
// A script travels on standard input, so that no login shell has to parse it
// and no secret in it reaches an argument list. It is one brace group, which a
// shell runs only once it has read the whole of it.
//
// Output is framed by a random mark, which keeps it apart from whatever
// start-up files print:
//
//	\nMARK<\n            on both streams, before anything else
//	\nMARK NAME\n BODY   any number of records, from Read and Write
//	\nMARK>STATUS\n      on standard output, last
//
// Processes are what a script costs, so built-ins do whatever they can.
package shell

import (
	"crypto/rand"
	"fmt"
	"io"
	"strings"
)

// A Script is the text of one command for a host.
type Script struct {
	// Mark frames the output.
	Mark string
	// streams is set if content follows the script on standard input.
	streams bool
	// launcher is the command line of a script that streams nothing.
	launcher string
	body     strings.Builder
}

// The trap for signals prints no status: what an interrupted script did is unknown.
const prelude = `set +x
PATH=$PATH:/usr/sbin:/sbin:/usr/bin:/bin LC_ALL=C
export PATH LC_ALL
umask 022
r() { printf '\n%s %s\n' "$M" "$1"; }
clean() { :; }
trap 'c=$?; clean; printf "\n%s>%s\n" "$M" "$c"' EXIT
trap 'trap - EXIT; clean; exit 1' HUP INT TERM PIPE
printf '\n%s<\n' "$M" >&2
printf '\n%s<\n' "$M"
`

func newScript() *Script { return &Script{Mark: rand.Text(), launcher: SessionLine} }

// Command returns the command line, which every common login shell parses
// alike, and its standard input. Content is what the script streams, if any.
func (s *Script) Command(content io.Reader) (line string, stdin io.Reader) {
	group := "{\nM=" + s.Mark + "\n" + prelude + s.body.String() + "exit 0\n}"
	if !s.streams {
		return s.launcher, strings.NewReader(group + " </dev/null\n")
	}
	// A shell reads ahead in its script, so dd hands it exactly its share.
	line = fmt.Sprintf(`sh -c 'eval "$(dd bs=%d count=1 iflag=fullblock 2>/dev/null)"'`, len(group))
	// The mark after the content says that the sender met no error in it.
	return line, io.MultiReader(strings.NewReader(group), content, strings.NewReader(s.Mark+"\n"))
}

// line adds a line made of words that are already shell text.
func (s *Script) line(words ...string) {
	s.body.WriteString(strings.Join(words, " "))
	s.body.WriteByte('\n')
}

// Run returns a script that runs a program and ends with its status.
func Run(args, env []string) *Script {
	s := newScript()
	s.launcher = programLine
	exports := ""
	if len(env) > 0 {
		exports = "export " + quoteAll(env) + ";"
	}
	s.line("(", exports, "exec", quoteAll(args), "); exit")
	return s
}

// quote returns text as one word for a POSIX shell.
func quote(text string) string {
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

func quoteAll(texts []string) string {
	words := make([]string, len(texts))
	for i, t := range texts {
		words[i] = quote(t)
	}
	return strings.Join(words, " ")
}

// Operand returns a path in the form that scripts use and report, which no
// program takes for an option.
func Operand(path string) string {
	if strings.HasPrefix(path, "/") {
		return path
	}
	return "./" + path
}

func quotePath(path string) string { return quote(Operand(path)) }
