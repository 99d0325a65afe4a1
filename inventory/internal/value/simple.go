package value

import (
	"strings"

	"github.com/keelson/keelson/inventory/internal/source"
)

// A simpleYAML reads the YAML that large inventories are written in: one document
// of maps and lists, in which every scalar and every [...] or {...} stays on its
// line. The library's node tree takes several times the time and memory.
//
// It gives up on anything else, mistakes included, and the library then reads
// the file. So it reports no errors, and must agree with the library on all that
// it accepts, which FuzzSimpleYAML checks.
type simpleYAML struct {
	rest    string // the text after the current line
	line    string // what is left of the current line
	indent  int    // the column at which the current entry starts, or -1 at the end
	pos     source.Pos
	stack   []Field // the entries of the open maps and lists
	entries int
	gaveUp  bool
}

// fromSimpleYAML returns the document, and how many entries it counts as.
func fromSimpleYAML(file source.Pos, text string) (doc Field, entries int, ok bool) {
	if strings.ContainsFunc(text, needsLibrary) {
		return Field{}, 0, false
	}
	s := simpleYAML{rest: text, pos: file}
	if s.next(); s.indent == 0 && strings.TrimRight(s.line, " ") == "---" {
		s.next()
	}
	if s.indent < 0 {
		return Field{}, 0, false
	}
	doc.Pos = s.pos
	doc.Value = s.block(0)
	return doc, s.entries, !s.gaveUp && s.indent < 0
}

// needsLibrary reports whether c is a tab, a control character, or another that
// YAML has rules for.
func needsLibrary(c rune) bool {
	if c < 0xa0 {
		return c > '~' || c < ' ' && c != '\n'
	}
	return c == 0x2028 || c == 0x2029 || c == 0xfeff || c == 0xfffe || c == 0xffff
}

func (s *simpleYAML) giveUp() Value {
	s.gaveUp, s.rest, s.line, s.indent = true, "", "", -1
	return Value{}
}

// next moves to the next line that is neither blank nor a comment.
func (s *simpleYAML) next() {
	for s.rest != "" {
		s.line, s.rest, _ = strings.Cut(s.rest, "\n")
		s.pos.Line++
		if s.indent = s.skipSpaces(); s.line != "" && s.line[0] != '#' {
			return
		}
	}
	s.line, s.indent = "", -1
}

func (s *simpleYAML) skipSpaces() (n int) {
	for n < len(s.line) && s.line[n] == ' ' {
		n++
	}
	s.line = s.line[n:]
	return n
}

// ended skips spaces, and reports whether at most a comment is left.
func (s *simpleYAML) ended() bool {
	spaces := s.skipSpaces()
	return s.line == "" || spaces > 0 && s.line[0] == '#'
}

// eat consumes an indicator, such as ":", that a space or the line's end follows.
func (s *simpleYAML) eat(indicator byte) bool {
	if !s.at(indicator) {
		return false
	}
	s.line = s.line[1:]
	return true
}

func (s *simpleYAML) at(indicator byte) bool {
	return s.line != "" && s.line[0] == indicator && (len(s.line) == 1 || s.line[1] == ' ')
}

// collect makes a map or a list of the entries above base.
func (s *simpleYAML) collect(kind Kind, base int) Value {
	fields := make([]Field, len(s.stack)-base)
	copy(fields, s.stack[base:])
	s.stack = s.stack[:base]
	if s.entries++; kind == Map && len(Unique(fields, nil)) < len(fields) {
		return s.giveUp()
	}
	return Value{Kind: kind, Fields: fields}
}

func (s *simpleYAML) push(f Field, depth int) {
	if depth >= source.MaxDepth || s.entries > source.MaxEntries {
		s.giveUp()
	}
	s.stack = append(s.stack, f)
}

// block reads the map or list that starts at the current column.
func (s *simpleYAML) block(depth int) Value {
	if depth >= source.MaxDepth {
		return s.giveUp()
	}
	indent, base, kind := s.indent, len(s.stack), Map
	if s.at('-') {
		kind = List
	}
	for s.indent == indent && !s.gaveUp {
		if kind == Map {
			s.push(s.entry(depth+1), depth)
			continue
		}
		if !s.eat('-') {
			break // the list was not indented below its key
		}
		s.push(s.item(depth+1), depth)
	}
	if s.indent > indent {
		return s.giveUp()
	}
	return s.collect(kind, base)
}

// entry reads a key and its value.
func (s *simpleYAML) entry(depth int) Field {
	indent, f := s.indent, s.key(false)
	if !s.ended() {
		if f.Value = s.inline(false, depth); !s.ended() {
			s.giveUp()
		}
		s.next()
	} else if s.next(); !s.gaveUp && (s.indent > indent || s.indent == indent && s.at('-')) {
		f.Value = s.block(depth)
	} else {
		s.entries++
	}
	return f
}

// item reads what follows a list's "-".
func (s *simpleYAML) item(depth int) Field {
	s.indent += 1 + s.skipSpaces()
	f, line, entries := Field{Pos: s.pos}, s.line, s.entries
	if f.Value = s.inline(false, depth); s.ended() {
		s.next()
		return f
	}
	s.line, s.entries = line, entries // it was the first key of a map
	f.Value = s.block(depth)
	return f
}

func (s *simpleYAML) key(inFlow bool) Field {
	const longest = 1000 // YAML looks only about this far for the colon
	length := len(s.line)
	key := s.scalar(inFlow)
	if length-len(s.line) > longest || !s.eat(':') {
		s.giveUp()
	}
	return Field{Key: key.Text, KeyKind: key.Kind, Pos: s.pos}
}

// inline reads a scalar, [...] or {...}.
func (s *simpleYAML) inline(inFlow bool, depth int) Value {
	kind, end := List, "]"
	switch {
	case depth >= source.MaxDepth:
		return s.giveUp()
	case strings.HasPrefix(s.line, "{"):
		kind, end = Map, "}"
	case !strings.HasPrefix(s.line, "["):
		return s.scalar(inFlow)
	}
	s.line = s.line[1:]
	base := len(s.stack)
	for s.skipSpaces(); !strings.HasPrefix(s.line, end); s.skipSpaces() {
		f := Field{Pos: s.pos}
		if kind == Map {
			f = s.key(true)
			s.skipSpaces()
		}
		f.Value = s.inline(true, depth+1)
		s.push(f, depth)
		s.skipSpaces()
		var comma bool
		if s.line, comma = strings.CutPrefix(s.line, ","); !comma && !strings.HasPrefix(s.line, end) {
			return s.giveUp()
		}
	}
	s.line = s.line[1:]
	return s.collect(kind, base)
}

// scalar reads a quoted string with no escapes, or a plain scalar whose first
// character can mean nothing else.
func (s *simpleYAML) scalar(inFlow bool) Value {
	if s.line == "" || strings.IndexByte("-?:,[]{}#&*!|>%@`<", s.line[0]) >= 0 || strings.HasPrefix(s.line, "...") {
		return s.giveUp()
	}
	if quote := s.line[:1]; quote == `"` || quote == "'" {
		text, rest, closed := strings.Cut(s.line[1:], quote)
		if !closed || quote == `"` && strings.Contains(text, `\`) {
			return s.giveUp()
		}
		s.line = rest
		s.entries += weight(text)
		return Text(text)
	}
	end := 1
	for ; end < len(s.line); end++ {
		c := s.line[end]
		if c == ':' && (end+1 == len(s.line) || s.line[end+1] == ' ') || c == '#' && s.line[end-1] == ' ' || inFlow && strings.IndexByte(",?[]{}", c) >= 0 {
			break
		}
	}
	text := strings.TrimRight(s.line[:end], " ")
	s.line = s.line[len(text):]
	s.entries += weight(text)
	return plain(text)
}
