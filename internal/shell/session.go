package shell

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"sync"
)

const (
	// SessionLine starts a shell that runs what arrives on its standard input.
	SessionLine = "sh -s"
	foreignLine = "sh -s run"
)

// FitsSession reports whether the command of a [Script] can take a [Turn]. One that
// streams content cannot: what it left unread would be taken for the next script.
func FitsSession(line string) bool { return line == SessionLine || line == foreignLine }

// A Turn is one script's use of a shell that runs many, each in a subshell. That shell
// prints a mark on both streams once the subshell has ended, however it did.
type Turn struct {
	// Stdout and Stderr take the shell's output.
	Stdout, Stderr *Share

	line, mark string
}

// NewTurn returns a turn for a command line that [FitsSession].
func NewTurn(line string, stdout, stderr io.Writer) *Turn {
	mark := rand.Text()
	return &Turn{Stdout: newShare(stdout, mark), Stderr: newShare(stderr, mark), line: line, mark: mark}
}

// Input returns what to send to the shell, given the command's own input.
func (t *Turn) Input(script []byte) []byte {
	run := "(\n%s)"
	if t.line == foreignLine {
		// A process that the program leaves behind gets pipes of its own, and so cannot
		// write into a later script's output.
		run = "(PATH=$PATH:/usr/bin:/bin; { (\n%s) 2>&1 >&3 3>&- | cat >&2; } 3>&1 | cat)"
	}
	// The mark is sent in halves, as the shell may have been told to echo its input.
	printMark := fmt.Sprintf("printf %%s %s %s", t.mark[:len(t.mark)/2], t.mark[len(t.mark)/2:])
	return fmt.Appendf(nil, "set +x; "+run+"; %s >&2; %[2]s\n", script, printMark)
}

// A Share passes on a stream up to a turn's mark.
type Share struct {
	// Ended is closed at the mark.
	Ended chan struct{}

	mu         sync.Mutex
	to         io.Writer
	mark, held []byte
}

func newShare(to io.Writer, mark string) *Share {
	return &Share{Ended: make(chan struct{}), to: to, mark: []byte(mark)}
}

// Write never fails. The writer behind it has its own way to end the command.
func (s *Share) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.to == nil {
		return len(p), nil
	}
	s.held = append(s.held, p...)
	if n := bytes.Index(s.held, s.mark); n >= 0 {
		s.pass(n)
		s.to, s.held = nil, nil
		close(s.Ended)
		return len(p), nil
	}
	n := max(0, len(s.held)-len(s.mark))
	for !bytes.HasPrefix(s.mark, s.held[n:]) {
		n++
	}
	s.pass(n)
	return len(p), nil
}

// Flush passes on what was kept back from a stream that ended before its mark.
func (s *Share) Flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pass(len(s.held))
}

func (s *Share) pass(n int) {
	if n > 0 {
		_, _ = s.to.Write(s.held[:n])
		s.held = s.held[:copy(s.held, s.held[n:])]
	}
}
