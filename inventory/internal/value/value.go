// Package value holds the values of inventory variables, and reads them from
// YAML, JSON and Python literals with the types that Ansible gives them.
//
// Any value may be a password, so no error of this package quotes one.
package value

import (
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/keelson/keelson/inventory/internal/source"
)

// A Kind is the type of a Value.
type Kind uint8

// The kinds.
const (
	Null Kind = iota
	Bool
	Int
	Float
	Date
	String
	Verbatim // a string tagged !unsafe, which is never a template
	Vault    // the cipher text of Ansible Vault
	List
	Map
)

// A Value is the value of a variable. The zero Value is null. Values share
// their parts, and are not changed once they are built.
type Value struct {
	Kind Kind
	// Text is a string's content. For any other scalar, and for a whole Python
	// literal, it is the spelling in the file: "1.10" for the float 1.1.
	Text string
	// Fields holds a map's entries or a list's items, which have no keys.
	Fields []Field
	// canonical is the typed value of a Bool, Int, Float or Date.
	canonical string
}

// A Field is a value with its name and its place.
type Field struct {
	Key string
	// KeyKind is String unless the key was written as a number, say.
	KeyKind Kind
	Value   Value
	Pos     source.Pos
}

// Text returns a string value.
func Text(s string) Value { return Value{Kind: String, Text: s} }

// Integer returns an integer value.
func Integer(n int) Value { return plain(strconv.Itoa(n)) }

// Canonical returns a scalar as Ansible lists it: "8" for YAML's 010.
func (v Value) Canonical() string {
	switch v.Kind {
	case Null:
		return "null"
	case Bool, Int, Float, Date:
		return v.canonical
	}
	return v.Text
}

// Retyped reports whether typing made the value into something other than what
// is written, as it makes 1.10 into 1.1.
func (v Value) Retyped() bool {
	return v.Kind != Null && v.Text != "" && (v.Kind >= List || v.Kind == Bool || v.Canonical() != v.Text)
}

// Get returns a map's entry, or nil if it has none or is no map.
func (v Value) Get(key string) *Field {
	if v.Kind == Map {
		for i := range v.Fields {
			if v.Fields[i].Key == key {
				return &v.Fields[i]
			}
		}
	}
	return nil
}

// At returns the value of a map's entry, or null.
func (v Value) At(key string) Value {
	if f := v.Get(key); f != nil {
		return f.Value
	}
	return Value{}
}

// Unique gives each key its last value at its first position, in place. It warns
// r, if not nil, of each field that replaces another.
func Unique(fields []Field, r *source.Reader) []Field {
	index := make(map[string]int, len(fields))
	out := fields[:0]
	for _, f := range fields {
		at, seen := index[f.Key]
		if !seen {
			index[f.Key] = len(out)
			out = append(out, f)
			continue
		}
		if r != nil {
			r.Warnf(f.Pos, "the key %q repeats the one on line %d, whose value is dropped", f.Key, out[at].Pos.Line)
		}
		out[at] = f
	}
	return out
}

func tooWide(at source.Pos) error {
	return at.Errorf("a map or a list passes the limit of %d entries, counting those around it", source.MaxWidth)
}

// maxNumber is the length past which a number is kept as text. Converting takes
// quadratic time, and Python stops at the same length.
const maxNumber = 4300

func boolean(text string, b bool) Value {
	return Value{Kind: Bool, Text: text, canonical: strconv.FormatBool(b)}
}

// integer types text, whose value is in digits as Go spells it: the prefixes 0,
// 0b, 0o and 0x mean the same in YAML and in Python.
func integer(text, digits string) Value {
	if len(digits) <= maxNumber {
		if n, ok := new(big.Int).SetString(digits, 0); ok {
			return Value{Kind: Int, Text: text, canonical: n.String()}
		}
	}
	return Text(text)
}

// float types text, and spells f as Python prints it.
func float(text string, f float64) Value {
	v := Value{Kind: Float, Text: text}
	switch abs := math.Abs(f); {
	case math.IsNaN(f):
		v.canonical = "NaN"
	case math.IsInf(f, 1):
		v.canonical = "Infinity"
	case math.IsInf(f, -1):
		v.canonical = "-Infinity"
	case abs >= 1e16 || abs != 0 && abs < 1e-4:
		v.canonical = strconv.FormatFloat(f, 'e', -1, 64)
	case f == math.Trunc(f):
		v.canonical = strconv.FormatFloat(f, 'f', 1, 64)
	default:
		v.canonical = strconv.FormatFloat(f, 'f', -1, 64)
	}
	return v
}

// parseFloat reads digits that are known to be a float. One that is out of range
// is infinite, as in Python.
func parseFloat(digits string) float64 {
	f, _ := strconv.ParseFloat(strings.ReplaceAll(digits, "_", ""), 64)
	return f
}
