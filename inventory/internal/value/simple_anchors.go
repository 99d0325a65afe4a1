package value

import (
	"strings"

	"github.com/keelson/keelson/inventory/internal/source"
)

// mergeKey is the KeyKind of "<<" until its map is collected. No real key is a map.
const mergeKey = Map

// skipSpacesBefore moves to c, if only spaces come before it.
func (s *simpleYAML) skipSpacesBefore(c byte) bool {
	rest := strings.TrimLeft(s.line, " ")
	if rest == "" || rest[0] != c {
		return false
	}
	s.line = rest
	return true
}

// name reads "&name" or "*name", which one of the bytes in ends must follow
// unless the line ends.
func (s *simpleYAML) name(ends string) string {
	rest := strings.TrimLeftFunc(s.line[1:], func(c rune) bool {
		return c == '_' || c == '-' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
	})
	name := s.line[1 : len(s.line)-len(rest)]
	if s.line = rest; name == "" || rest != "" && strings.IndexByte(ends, rest[0]) < 0 {
		s.giveUp()
	}
	return name
}

// anchored reads an anchor, and then its value with read.
func (s *simpleYAML) anchored(depth int, read func() Value) Value {
	name := s.name(" ")
	if _, again := s.anchors[name]; again || s.skipSpacesBefore('&') || s.skipSpacesBefore('*') {
		return s.giveUp()
	}
	s.anchors[name] = nil
	entries, deepest := s.entries, s.deepest
	s.deepest = depth
	v := read()
	s.anchors[name] = &anchor{v, s.entries - entries, s.deepest - depth}
	s.deepest = max(s.deepest, deepest)
	return v
}

// alias reads an alias, and charges it as a [converter] does.
func (s *simpleYAML) alias(inFlow bool, depth int) Value {
	ends := " "
	if inFlow {
		ends = " ,]}"
	}
	a := s.anchors[s.name(ends)]
	if a == nil || depth+a.height > source.MaxDepth {
		return s.giveUp()
	}
	s.entries, s.deepest = s.entries+a.size, max(s.deepest, depth+a.height)
	return a.value
}
