package value

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/keelson/keelson/inventory/internal/source"
)

// Literal types the value of an INI variable: as a Python literal if it is one,
// and otherwise as the text that it is.
func Literal(r *source.Reader, pos source.Pos, text string) (Value, error) {
	p := python{reader: r, pos: pos, rest: text}
	items, comma, ok := p.items("", 0)
	switch {
	case p.err != nil:
		return Value{}, p.err
	case !ok || len(items) == 0:
		return Text(text), nil
	}
	v := items[0].Value
	if comma {
		v = Value{Kind: List, Fields: items}
	}
	if v.Kind != String {
		v.Text = strings.TrimSpace(text[:len(text)-len(p.rest)])
	}
	return v, nil
}

// python parses a literal. Its methods report false if the text is not one; err
// is set only when a limit is passed.
type python struct {
	reader *source.Reader
	pos    source.Pos
	rest   string
	err    error
}

// eat skips space, and then token if it comes next.
func (p *python) eat(token string) (ok bool) {
	p.rest, ok = strings.CutPrefix(strings.TrimLeft(p.rest, " \t"), token)
	return ok
}

// closes consumes the closing bracket. Where there is none to wait for, it looks
// for the end of the text or a comment.
func (p *python) closes(bracket string) bool {
	return p.eat(bracket) && (bracket != "" || p.rest == "" || p.rest[0] == '#')
}

// items parses values up to the bracket, and reports whether it saw a comma.
func (p *python) items(bracket string, depth int) (items []Field, comma, ok bool) {
	for !p.closes(bracket) {
		v, ok := p.value(depth)
		if !ok {
			return nil, false, false
		}
		items = append(items, Field{Value: v, Pos: p.pos})
		if !p.eat(",") {
			return items, comma, p.closes(bracket)
		}
		comma = true
	}
	return items, comma, true
}

func (p *python) value(depth int) (Value, bool) {
	p.err = p.reader.SpendNested(p.pos, min(depth, 1), depth)
	if p.err != nil {
		return Value{}, false
	}
	switch {
	case p.eat("["):
		items, _, ok := p.items("]", depth+1)
		return Value{Kind: List, Fields: items}, ok
	case p.eat("("):
		items, comma, ok := p.items(")", depth+1)
		if len(items) == 1 && !comma {
			return items[0].Value, ok
		}
		return Value{Kind: List, Fields: items}, ok
	case p.eat("{"):
		return p.braces(depth + 1)
	case p.eat("True"):
		return boolean("True", true), true
	case p.eat("False"):
		return boolean("False", false), true
	case p.eat("None"):
		return Value{}, true
	case p.eat("set()"):
		return Value{Kind: List}, true
	case pyString.MatchString(p.rest):
		return p.strings()
	}
	return p.number()
}

// braces parses a dictionary, or a set, which becomes a list.
func (p *python) braces(depth int) (Value, bool) {
	v := Value{Kind: Map}
	for !p.eat("}") {
		key, ok := p.value(depth)
		if !ok || key.Kind >= List {
			return v, false
		}
		f := Field{Key: key.Canonical(), KeyKind: String, Value: key, Pos: p.pos}
		colon := p.eat(":")
		switch {
		case colon && v.Kind == Map:
			f.Value, ok = p.value(depth)
		case colon || v.Kind == Map && len(v.Fields) > 0:
			ok = false
		default:
			v.Kind = List
		}
		if !ok || !p.eat(",") && !strings.HasPrefix(p.rest, "}") {
			return v, false
		}
		v.Fields = append(v.Fields, f)
	}
	v.Fields = Unique(v.Fields, nil)
	return v, true
}

const (
	pyDigits   = `[0-9](?:_?[0-9])*`
	pyExponent = `[eE][-+]?` + pyDigits
)

var pyNumber = regexp.MustCompile(`^(?:((?:` + pyDigits + `\.(?:` + pyDigits + `)?|\.` + pyDigits + `)(?:` + pyExponent + `)?|` + pyDigits + pyExponent + `)` +
	`|0[xX](?:_?[0-9a-fA-F])+|0[oO](?:_?[0-7])+|0[bB](?:_?[01])+|0(?:_?0)*|[1-9](?:_?[0-9])*)`)

func (p *python) number() (Value, bool) {
	sign := ""
	if !p.eat("+") && p.eat("-") {
		sign = "-"
	}
	p.eat("")
	m := pyNumber.FindStringSubmatch(p.rest)
	if m == nil || len(m[0]) > maxNumber {
		return Value{}, false
	}
	p.rest = p.rest[len(m[0]):]
	text := sign + m[0]
	if m[1] != "" {
		return float(text, parseFloat(text)), true
	}
	v := integer(text, strings.ReplaceAll(text, "_", ""))
	return v, v.Kind == Int
}

// pyString matches the start of a string: its prefix and its opening quote.
var pyString = regexp.MustCompile(`^(?i)(u|r|b|br|rb|)('''|"""|'|")`)

// strings parses adjacent strings, which join.
func (p *python) strings() (Value, bool) {
	var b strings.Builder
	var hasBytes, hasText bool
	for m := pyString.FindStringSubmatch(p.rest); m != nil; m = pyString.FindStringSubmatch(p.rest) {
		prefix, quote := m[1], m[2]
		isBytes := strings.ContainsAny(prefix, "bB")
		hasBytes, hasText = hasBytes || isBytes, hasText || !isBytes
		s := p.rest[len(m[0]):]
		for !strings.HasPrefix(s, quote) {
			n := 1
			switch {
			case s == "" || s == `\`:
				return Value{}, false
			case s[0] != '\\':
				b.WriteByte(s[0])
			case strings.ContainsAny(prefix, "rR"):
				n, _ = b.WriteString(s[:2])
			default:
				n = unescape(&b, s)
				if n == 0 {
					return Value{}, false
				}
			}
			s = s[n:]
		}
		p.rest = strings.TrimLeft(s[len(quote):], " \t")
	}
	return Text(b.String()), hasBytes != hasText // bytes do not join with text
}

// unescape writes the meaning of the escape at the start of s, and returns its
// length, or 0 if it is malformed.
func unescape(b *strings.Builder, s string) int {
	if i := strings.IndexByte(`\'"abfnrtv`, s[1]); i >= 0 {
		b.WriteByte("\\'\"\a\b\f\n\r\t\v"[i])
		return 2
	}
	start, end, base := 2, 0, 16
	switch s[1] {
	case 'x':
		end = 4
	case 'u':
		end = 6
	case 'U':
		end = 10
	case 'N':
		return 0 // a character by name
	case '0', '1', '2', '3', '4', '5', '6', '7':
		digits := s[1:min(len(s), 4)]
		start, end, base = 1, 1+len(digits)-len(strings.TrimLeft(digits, "01234567")), 8
	default:
		b.WriteByte('\\')
		return 1
	}
	if end > len(s) {
		return 0
	}
	c, err := strconv.ParseUint(s[start:end], base, 32)
	if err != nil || c > utf8.MaxRune {
		return 0
	}
	b.WriteRune(rune(c))
	return end
}
