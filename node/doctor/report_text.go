package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
)

// What the text has room for. The report itself holds everything.
const (
	columns       = 80
	linesOfAKind  = 12
	hostsInAList  = 4
	expiriesShown = 3
)

// String returns the report for a person, in 80 columns and ending in a newline: each
// part, the root causes with what follows from them, warnings, and what expires next.
func (r *Report) String() string {
	var p page
	for _, s := range r.Parts {
		state := "FAIL"
		if s.OK {
			state = "ok"
		}
		p.wrap(fmt.Sprintf("%-4s  %-17s  ", state, s.Part), s.Text)
	}
	if r.OK() {
		p.WriteString("\nNo problems.\n")
	} else {
		p.WriteString("\nRoot causes:\n")
	}
	for i, kind := range groupBy(r.Problems, Finding.kind) {
		p.findings(fmt.Sprintf("%3d. ", i+1), kind)
		p.consequences(r.Consequences, kind[0].kind())
	}
	if len(r.Warnings) > 0 {
		p.WriteString("\nWarnings:\n")
	}
	for _, kind := range groupBy(r.Warnings, Finding.kind) {
		p.findings("   - ", kind)
	}
	p.expiries(r.Expiries, r.Time)
	return p.String()
}

func (f Finding) kind() Cause { return Cause{f.Part, f.Code} }

// A page is text that fits a terminal.
type page struct{ strings.Builder }

const indent = "     "

// findings writes those of one kind, with one line for the hosts that have the same.
func (p *page) findings(bullet string, kind []Finding) {
	p.wrap(bullet, fmt.Sprintf("%s: %s", kind[0].Part, kind[0].Code))
	alike := groupBy(kind, func(f Finding) string { return f.Text })
	var remedies []string
	for _, same := range alike[:min(len(alike), linesOfAKind)] {
		text := withoutOlderLogs(same[0].Text)
		if hosts := hostsOf(same); hosts != "" {
			text = hosts + ": " + text
		}
		p.wrap(indent+"- ", text)
		if remedy := same[0].Remedy; remedy != "" && !slices.Contains(remedies, remedy) {
			remedies = append(remedies, remedy)
		}
	}
	if len(alike) > linesOfAKind {
		p.wrap(indent+"- ", "and more on "+hostsOf(slices.Concat(alike[linesOfAKind:]...)))
	}
	for _, remedy := range remedies {
		p.wrap(indent+"remedy: ", remedy)
	}
}

// withoutOlderLogs keeps the first line of a text, and the last of the logs under it.
func withoutOlderLogs(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	if len(lines) <= 2 {
		return text
	}
	return lines[0] + " ... " + lines[len(lines)-1]
}

func (p *page) consequences(all []Finding, cause Cause) {
	own := slices.DeleteFunc(slices.Clone(all), func(f Finding) bool { return f.Cause == nil || *f.Cause != cause })
	var kinds []string
	for _, same := range groupBy(own, func(f Finding) string { return string(f.Code) }) {
		text := string(same[0].Code)
		if hosts := hostsOf(same); hosts != "" {
			text += " (" + hosts + ")"
		}
		kinds = append(kinds, text)
	}
	if kinds != nil {
		p.wrap(indent+"explains: ", strings.Join(kinds, ", "))
	}
}

// expiries writes the next days on which something ends, and the first on which a CA does.
func (p *page) expiries(all []Expiry, now time.Time) {
	ahead := slices.DeleteFunc(slices.Clone(all), func(e Expiry) bool { return e.NotAfter.Before(now) })
	if len(ahead) > 0 {
		p.WriteString("\nExpires next:\n")
	}
	caShown := false
	for i, same := range groupBy(ahead, func(e Expiry) string { return fmt.Sprint(day(e.NotAfter), e.CA) }) {
		first := same[0]
		if i >= expiriesShown && (caShown || !first.CA) {
			continue
		}
		text := first.Path + " on " + cmp.Or(first.Host, "the control node")
		if first.CA {
			text, caShown = "the CA in "+text, true
		}
		if len(same) > 1 {
			text += fmt.Sprintf(", and %d more that day", len(same)-1)
		}
		p.wrap(fmt.Sprintf("  %s  %-13s ", day(first.NotAfter), "in "+span(first.NotAfter.Sub(now))), text)
	}
}

// wrap writes text after a prefix, and indents further lines as far. A host's text
// cannot steer the terminal, and only a word that is longer than a line is broken.
func (p *page) wrap(prefix, text string) {
	line, margin := []rune(prefix), len(prefix)
	for _, field := range strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
		for word := range slices.Chunk([]rune(field), columns) {
			if len(line)+len(word) > columns {
				p.WriteString(strings.TrimRight(string(line), " ") + "\n")
				// A long path gives up its indent, so that it can be copied whole.
				line = []rune(strings.Repeat(" ", min(margin, columns-len(word))))
			}
			line = append(append(line, word...), ' ')
		}
	}
	p.WriteString(strings.TrimRight(string(line), " ") + "\n")
}

// groupBy keeps the order of the items, and orders the groups by their first.
func groupBy[T any, K comparable](items []T, key func(T) K) [][]T {
	var groups [][]T
	index := map[K]int{}
	for _, item := range items {
		i, known := index[key(item)]
		if !known {
			i = len(groups)
			index[key(item)] = i
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], item)
	}
	return groups
}

func hostsOf(findings []Finding) string {
	var hosts []string
	for _, same := range groupBy(findings, func(f Finding) string { return f.Host }) {
		if same[0].Host != "" {
			hosts = append(hosts, same[0].Host)
		}
	}
	if len(hosts) > hostsInAList {
		return fmt.Sprintf("%s and %d more", strings.Join(hosts[:hostsInAList-1], ", "), len(hosts)-hostsInAList+1)
	}
	return strings.Join(hosts, ", ")
}

func day(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// span rounds down, so that nobody counts on time that is not there.
func span(d time.Duration) string {
	switch {
	case d >= 48*time.Hour:
		return count(int(d.Hours())/24, "day")
	case d >= 2*time.Hour:
		return count(int(d.Hours()), "hour")
	}
	return count(int(d.Minutes()), "minute")
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
