package shell

import (
	"bytes"
	"errors"
	"io"
	"strconv"
)

// A Frame is a writer that passes on only what a script wrote between its
// first mark and its last.
type Frame struct {
	to          io.Writer
	begin, end  []byte
	held, noise []byte
	begun, done bool
	status      int
	// outside counts the bytes before the first mark and after the last.
	outside int
}

const (
	// maxNoise is how much is kept of the text before the first mark.
	maxNoise = 2048
	// maxOutside is how much a login may print around a script.
	maxOutside = 1 << 20
)

// Frame returns a writer for one of the script's output streams.
func (s *Script) Frame(to io.Writer) *Frame {
	return &Frame{to: to, begin: []byte("\n" + s.Mark + "<\n"), end: []byte("\n" + s.Mark + ">")}
}

func (f *Frame) Write(p []byte) (int, error) {
	if f.outside > maxOutside {
		return 0, errors.New("the login's start-up files print without end")
	}
	if f.done {
		f.outside += len(p)
		return len(p), nil
	}
	f.held = append(f.held, p...)
	if !f.begun {
		_, after, found := bytes.Cut(f.held, f.begin)
		if !found {
			f.held = f.held[max(0, len(f.held)-maxNoise):]
			f.noise, f.outside = f.held, f.outside+len(p)
			return len(p), nil
		}
		f.begun, f.held, f.noise = true, after, nil
	}
	n := bytes.Index(f.held, f.end)
	if n < 0 {
		// Keep back what may be the start of the last mark.
		n = max(0, len(f.held)-len(f.end))
	} else if status, _, whole := bytes.Cut(f.held[n+len(f.end):], []byte("\n")); whole || len(status) > 3 {
		code, err := strconv.Atoi(string(status))
		if err != nil {
			return 0, err
		}
		f.done, f.status = true, code
	}
	if err := f.pass(n); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Flush passes on what was kept back from a stream that has no last mark.
func (f *Frame) Flush() error {
	if !f.begun || f.done {
		return nil
	}
	return f.pass(len(f.held))
}

func (f *Frame) pass(n int) error {
	if n == 0 {
		return nil
	}
	_, err := f.to.Write(f.held[:n])
	f.held = f.held[:copy(f.held, f.held[n:])]
	return err
}

// Status returns the script's exit status, if it ran to its end.
func (f *Frame) Status() (code int, ended bool) { return f.status, f.done }

// Noise returns the end of the stream if the script never began.
func (f *Frame) Noise() string { return string(f.noise) }

// A Record is one part of the output of a [Read] or a [Write].
type Record struct {
	Name string
	Body []byte
}

// Records splits what came through the script's [Frame].
func (s *Script) Records(output []byte) []Record {
	parts := bytes.Split(output, []byte("\n"+s.Mark+" "))
	records := make([]Record, 0, len(parts))
	for _, part := range parts[1:] {
		name, body, _ := bytes.Cut(part, []byte("\n"))
		records = append(records, Record{string(name), body})
	}
	return records
}
