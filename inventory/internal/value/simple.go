package value

import (
	"strings"

	"github.com/keelson/keelson/inventory/internal/source"
)

// A simpleYAML reads the YAML that large inventories are written in: one document
// of maps and lists, with anchors and merge keys, in which every [...] or {...}
// and every scalar but a "|" block stays on its line. The library's node tree
// takes several times the time and memory.
//
// It gives up on anything else, mistakes included, and the library then reads
// the file. So its only error is a limit, and it must agree with the library on all that
// it accepts, which FuzzSimpleYAML checks.
type simpleYAML struct {
	rest    string // the text after the current line
	line    string // what is left of the current line
	indent  int    // the column at which the current entry starts, or -1 at the end
	pos     source.Pos
	stack   []Field            // the entries of the open maps and lists
	merged  []Field            // room for collect to work in
	anchors map[string]*anchor // nil for one whose value is still being read
	entries int
	deepest int // the greatest depth below the nearest open anchor
	gaveUp  bool
	err     error // the limit that made it give up, if one did
}

// fromSimpleYAML returns the document, or nothing if the text is for the library.
func fromSimpleYAML(r *source.Reader, file source.Pos, text string) ([]Field, error) {
	if strings.ContainsFunc(text, needsLibrary) {
		return nil, nil
	}
	s := simpleYAML{rest: text, pos: file, anchors: map[string]*anchor{}}
	if s.next(); s.indent == 0 && strings.TrimRight(s.line, " ") == "---" {
		s.next()
	}
	if s.indent < 0 {
		return nil, nil
	}
	doc := Field{Pos: s.pos}
	doc.Value = s.block(0)
	if (s.gaveUp || s.indent >= 0) && s.entries <= source.MaxEntries {
		return nil, s.err
	}
	return []Field{doc}, r.Spend(s.pos, s.entries)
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
	own, merged := s.stack[base:base], s.merged[:0]
	for _, f := range s.stack[base:] {
		var ok bool
		if f.KeyKind != mergeKey {
			own = append(own, f)
		} else if merged, ok = appendMerged(merged, f.Value); !ok {
			return s.giveUp()
		}
	}
	s.stack = s.stack[:base]
	if s.entries++; s.gaveUp || kind == Map && len(Unique(own, nil)) < len(own) {
		return s.giveUp()
	}
	if len(merged) > 0 {
		merged = append(merged, own...)
		own, s.merged = Unique(merged, nil), merged
	}
	return Value{Kind: kind, Fields: append(make([]Field, 0, len(own)), own...)}
}

func (s *simpleYAML) push(f Field, depth int) {
	if depth >= source.MaxDepth || s.entries > source.MaxEntries {
		s.giveUp()
	}
	if len(s.stack) == source.MaxWidth && !s.gaveUp {
		s.err = tooWide(s.pos)
		s.giveUp()
	}
	s.stack, s.deepest = append(s.stack, f), max(s.deepest, depth+1)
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
	if s.skipSpacesBefore('&') {
		f.Value = s.anchored(depth, func() Value { return s.value(indent, depth) })
	} else {
		f.Value = s.value(indent, depth)
	}
	return f
}

// value reads what follows the key at a column.
func (s *simpleYAML) value(indent, depth int) (v Value) {
	if s.ended() {
		if s.next(); !s.gaveUp && (s.indent > indent || s.indent == indent && s.at('-')) {
			return s.block(depth)
		}
		s.entries++
		return Value{}
	}
	if s.line[0] == '|' || strings.HasPrefix(s.line, "!vault |") {
		v = s.literal(indent)
	} else if v = s.inline(false, depth); !s.ended() {
		s.giveUp()
	}
	s.next()
	return v
}

// item reads what follows a list's "-".
func (s *simpleYAML) item(depth int) Field {
	s.indent += 1 + s.skipSpaces()
	f, line, entries := Field{Pos: s.pos}, s.line, s.entries
	if !strings.HasPrefix(line, "<<: ") {
		if f.Value = s.inline(false, depth); s.ended() {
			s.next()
			return f
		}
	}
	s.line, s.entries = line, entries // it was the first key of a map
	f.Value = s.block(depth)
	return f
}

func (s *simpleYAML) key(inFlow bool) Field {
	const longest = 1000 // YAML looks only about this far for the colon
	if strings.HasPrefix(s.line, "<<: ") {
		s.line = s.line[len("<<:"):]
		return Field{KeyKind: mergeKey}
	}
	length := len(s.line)
	key := s.scalar(inFlow)
	if length-len(s.line) > longest || !s.eat(':') {
		s.giveUp()
	}
	return Field{Key: key.Text, KeyKind: key.Kind, Pos: s.pos}
}

// inline reads a scalar, an alias, [...] or {...}.
func (s *simpleYAML) inline(inFlow bool, depth int) Value {
	kind, end := List, "]"
	switch {
	case depth >= source.MaxDepth:
		return s.giveUp()
	case strings.HasPrefix(s.line, "*"):
		return s.alias(inFlow, depth)
	case strings.HasPrefix(s.line, "&"):
		return s.anchored(depth, func() Value { s.skipSpaces(); return s.inline(inFlow, depth) })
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
