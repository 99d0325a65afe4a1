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
	programLine = "sh -s run"
)

// FitsSession reports whether the command of a [Script] can be a [Request]. One that
// streams content cannot: what it left unread would be taken for the next script.
func FitsSession(line string) bool { return line == SessionLine || line == programLine }

// A Request is one script's use of a shell that runs many, each in a subshell. That shell
// prints a mark on both streams once the subshell has ended. If a signal ended that, the
// shell exits instead: the subshell's children may still write, and its staging
// directories count as in use for as long as the shell lives.
type Request struct {
	// Stdout and Stderr take the shell's output.
	Stdout, Stderr *Stream

	line, mark string
}

// NewRequest returns a request for a command line that [FitsSession].
func NewRequest(line string, stdout, stderr io.Writer) *Request {
	mark := rand.Text()
	return &Request{Stdout: newStream(stdout, mark), Stderr: newStream(stderr, mark), line: line, mark: mark}
}

// Input returns what to send to the shell, given the command's own input.
func (r *Request) Input(script []byte) []byte {
	run := "(\n%s); s=$?; [ $s -le 128 ] || exit $s"
	if r.line == programLine {
		// A process that the program leaves behind gets pipes of its own, and so cannot
		// write into a later script's output.
		run = "(PATH=$PATH:/usr/bin:/bin; { (\n%s) 2>&1 >&3 3>&- | cat >&2; } 3>&1 | cat)"
	}
	// The mark is sent in halves, as the shell may have been told to echo its input.
	printMark := fmt.Sprintf("printf %%s %s %s", r.mark[:len(r.mark)/2], r.mark[len(r.mark)/2:])
	return fmt.Appendf(nil, "set +x; "+run+"; %s >&2; %[2]s\n", script, printMark)
}

// A Stream passes on the shell's output up to a request's mark.
type Stream struct {
	// Ended is closed at the mark.
	Ended chan struct{}

	mu         sync.Mutex
	to         io.Writer
	mark, held []byte
}

func newStream(to io.Writer, mark string) *Stream {
	return &Stream{Ended: make(chan struct{}), to: to, mark: []byte(mark)}
}

// Write never fails. The writer behind it has its own way to end the command.
func (s *Stream) Write(p []byte) (int, error) {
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
func (s *Stream) Flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pass(len(s.held))
}

func (s *Stream) pass(n int) {
	if n > 0 {
		_, _ = s.to.Write(s.held[:n])
		s.held = s.held[:copy(s.held, s.held[n:])]
	}
}
