// Package source reads the files of an inventory as text, and keeps what every
// parser shares: positions, warnings and limits.
package source

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
)

// The limits of one inventory. They are far above real use, and exist so that a
// mistake or a hostile file ends in a message and not in an exhausted machine.
const (
	MaxFileSize  = 32 << 20  // bytes in one file
	MaxTotalSize = 128 << 20 // bytes in all files
	MaxFiles     = 500_000   // files and directories
	MaxHosts     = 250_000   // hosts, and also the names that one range may give
	MaxLine      = 1 << 20   // bytes in a line of an INI file
	MaxName      = 1024      // bytes in a host's name before ranges are expanded
	MaxDepth     = 100       // nesting of values, groups and directories
	MaxWidth     = 300_000   // entries in a map or a list and in those around it
	MaxEntries   = 5_000_000 // values and group members, with aliases, ranges and children expanded

	// Values take far more memory than their text, so they are counted by their
	// marks before they are built.
	maxWritten = 2_000_000 // in all files

	maxWarnings = 100
)

// A Pos is a place in a file. Line is 0 if it is the whole file.
type Pos struct {
	File *string // shared, since there is a Pos for every variable
	Line int
}

// In returns the position of a whole file.
func In(file string) Pos { return Pos{File: &file} }

// At returns the position of a line in the same file.
func (p Pos) At(line int) Pos { return Pos{p.File, line} }

func (p Pos) String() string {
	switch {
	case p.File == nil:
		return "inventory"
	case p.Line == 0:
		return *p.File
	}
	return fmt.Sprintf("%s:%d", *p.File, p.Line)
}

// Errorf returns an error that starts with the position.
func (p Pos) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", p, fmt.Errorf(format, args...))
}

// A Reader counts what one inventory has used of the limits, and collects its
// warnings. The zero value is ready for use.
type Reader struct {
	bytes, files, entries int
	written               int
	warnings              []string
}

// Warnf records a likely mistake, once.
func (r *Reader) Warnf(p Pos, format string, args ...any) {
	if len(r.warnings) <= maxWarnings {
		r.Warn(p.String() + ": " + fmt.Sprintf(format, args...))
	}
}

// Warn is [Reader.Warnf] for a text that starts with its position.
func (r *Reader) Warn(w string) {
	if len(r.warnings) > maxWarnings || slices.Contains(r.warnings, w) {
		return
	}
	if len(r.warnings) == maxWarnings {
		w = "further warnings are not shown"
	}
	r.warnings = append(r.warnings, w)
}

// Warnings returns the warnings in the order in which they arose.
func (r *Reader) Warnings() []string { return r.warnings }

// Spend counts n entries against MaxEntries.
func (r *Reader) Spend(p Pos, n int) error {
	r.entries += n
	if r.entries > MaxEntries {
		return p.Errorf("the inventory passes the limit of %d values and group members once its aliases, ranges and child groups are expanded", MaxEntries)
	}
	return nil
}

// SpendNested is Spend for values at a depth, which it holds to MaxDepth.
func (r *Reader) SpendNested(p Pos, n, depth int) error {
	if depth > MaxDepth {
		return p.Errorf("values are nested past the limit of %d levels", MaxDepth)
	}
	return r.Spend(p, n)
}

// Text returns a file's content as Decode gives it. The file may be a pipe.
func (r *Reader) Text(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close() //nolint:errcheck // only read
	data, err := io.ReadAll(io.LimitReader(f, MaxFileSize+1))
	if err != nil {
		return "", err
	}
	if len(data) > MaxFileSize {
		return "", In(path).Errorf("the file passes the limit of %d MiB", MaxFileSize>>20)
	}
	r.bytes += len(data)
	if r.bytes > MaxTotalSize {
		return "", In(path).Errorf("the inventory's files together pass the limit of %d MiB", MaxTotalSize>>20)
	}
	text, err := Decode(In(path), data)
	r.written += marks(text)
	if r.written > maxWritten {
		return "", In(path).Errorf("the inventory's files pass the limit of %d values as written", maxWritten)
	}
	return text, err
}

// marks counts the characters that can start an entry of a map or a list. In all
// the formats, each entry needs one.
func marks(text string) (n int) {
	for i := range len(text) {
		switch text[i] {
		case ',', '=', '?', '[', '{':
			n++
		case ':', '-':
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] > '~' { // YAML has line breaks beyond ASCII
				n++
			}
		}
	}
	return n
}

// Quote quotes a host's name for a message. It leaves out whatever follows "=",
// since a mistake can join a name to the password beside it.
func Quote(name string) string {
	const longest = 80
	if before, _, found := strings.Cut(name, "="); found {
		name = before + "=..."
	}
	if len(name) > longest {
		name = strings.ToValidUTF8(name[:longest], "") + "..."
	}
	return strconv.Quote(name)
}
