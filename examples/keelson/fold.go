package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

// say prints text for a person. On a terminal it folds long lines; a pipe gets them whole.
func say(out io.Writer, text string) error {
	_, err := fmt.Fprint(out, fold(text, widthOf(out)))
	return err
}

// warn prints a warning on standard error.
func (a *app) warn(text string) {
	_ = say(a.stderr, "warning: "+text+"\n") // there is nowhere to report that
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
	// A word includes a short quotation, as that may be a command to copy.
	word      = regexp.MustCompile(`(?:\B'[^']{0,60}'|"[^"]{0,60}"|\S)+`)
	columnGap = regexp.MustCompile(`  +`)
)

// A table starts with its headings, which are in capitals, and ends at a line that has no columns.
var table = regexp.MustCompile(`(?m)^[A-Z]+(?: +[A-Z]+)*  +[A-Z][A-Z ]*\n(?:\S.*  .*\n)*`)

// fold fits text to a width, unless that is 0.
func fold(text string, width int) string {
	if width == 0 {
		return text
	}
	var b strings.Builder
	for line := range strings.Lines(table.ReplaceAllStringFunc(text, func(t string) string { return foldTable(t, width) })) {
		b.WriteString(foldLine(line, width))
	}
	return b.String()
}

// foldTable writes the cells that do not fit below their row, each with its heading. A column
// whose cells are all alike is written once, below the table.
func foldTable(table string, width int) string {
	var rows [][]rune
	widest := 0
	for row := range strings.SplitSeq(strings.TrimSuffix(table, "\n"), "\n") {
		rows = append(rows, []rune(row))
		widest = max(widest, utf8.RuneCountInString(row))
	}
	// starts has where each column begins that does not fit, and where the last ends.
	var starts []int
	for _, gap := range columnGap.FindAllStringIndex(string(rows[0]), -1) {
		if gap[1]-len("  ") <= width {
			starts = nil
		}
		starts = append(starts, gap[1])
	}
	if widest <= width || len(starts) == 0 {
		return table
	}
	starts = append(starts, widest)

	below, footer := make([]string, len(rows)), ""
	for i, start := range starts[:len(starts)-1] {
		var cells []string
		for _, row := range rows {
			cells = append(cells, cell(row, start, starts[i+1]))
		}
		heading := strings.ToLower(cells[0])
		alike := len(cells) > 2 && len(slices.Compact(slices.Clone(cells[1:]))) == 1
		for r := 1; r < len(rows); r++ {
			switch {
			case cells[r] == "" || cells[r] == "-":
			case !alike:
				below[r] += fmt.Sprintf("    %s: %s\n", heading, cells[r])
			case r == 1:
				footer += fmt.Sprintf("In every row, %s: %s\n", heading, cells[r])
			}
		}
	}
	var b strings.Builder
	for r, row := range rows {
		b.WriteString(cell(row, 0, starts[0]) + "\n" + below[r])
	}
	return b.String() + footer
}

func cell(row []rune, start, end int) string {
	return strings.TrimSpace(string(row[min(start, len(row)):min(end, len(row))]))
}

// foldLine breaks a line that is too wide between words, and indents the rest.
func foldLine(line string, width int) string {
	prefix := lead.FindString(line)
	rest, ended := strings.CutSuffix(line[len(prefix):], "\n")
	if utf8.RuneCountInString(prefix+rest) <= width {
		return line
	}
	var b strings.Builder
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
	return b.String()
}
