package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

// say prints text for a person. On a terminal it folds long lines; a pipe gets them whole.
func say(out io.Writer, text string) error {
	_, err := fmt.Fprint(out, fold(text, widthOf(out)))
	return err
}

// widthOf returns the columns of a terminal, or 0 for anything else.
func widthOf(out io.Writer) int {
	f, ok := out.(*os.File)
	if !ok {
		return 0
	}
	width, _, _ := term.GetSize(int(f.Fd()))
	return width
}

var (
	// lead is a line's indentation, with its bullet or number.
	lead = regexp.MustCompile(`^ *(- |\d+\. )?`)
	// A word includes what is quoted, as that may be a command to copy.
	word = regexp.MustCompile(`(?:\B'[^']*'|"[^"]*"|\S)+`)
)

// fold breaks the lines that are wider than width between words, and indents the rest of
// each. It leaves the rows of tables alone, and everything if width is 0.
func fold(text string, width int) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		prefix := lead.FindString(line)
		rest, ended := strings.CutSuffix(line[len(prefix):], "\n")
		fits := width == 0 || utf8.RuneCountInString(prefix+rest) <= width
		inTable := strings.Contains(rest, "  ")
		if fits || inTable {
			b.WriteString(line)
			continue
		}
		b.WriteString(prefix)
		indent := strings.Repeat(" ", max(2, len(prefix)))
		column := len(prefix)
		for i, w := range word.FindAllString(rest, -1) {
			size := utf8.RuneCountInString(w)
			switch {
			case i == 0:
			case column+1+size > width:
				b.WriteString("\n" + indent)
				column = len(indent)
			default:
				b.WriteString(" ")
				column++
			}
			b.WriteString(w)
			column += size
		}
		if ended {
			b.WriteString("\n")
		}
	}
	return b.String()
}
