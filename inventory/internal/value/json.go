package value

import (
	"encoding/json"
	"strings"

	"github.com/keelson/keelson/inventory/internal/source"
)

func isJSON(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(text), "{") && json.Valid([]byte(text))
}

// A jsonWalker steps through text that encoding/json has found valid. That
// package's maps lose the order of keys and their lines, and both matter here.
type jsonWalker struct {
	reader   *source.Reader
	repeated func(earlier, later Field)
	rest     string
	pos      source.Pos
	stack    []Field // the entries of the open maps and lists
}

func fromJSON(r *source.Reader, file source.Pos, text string) (Field, error) {
	w := jsonWalker{reader: r, repeated: warnRepeats(r), rest: text, pos: file.At(1)}
	v, err := w.value(0)
	return Field{Value: v, Pos: file.At(1)}, err
}

// peek skips space and separators, and returns the first byte of the next token.
func (w *jsonWalker) peek() byte {
	for ; ; w.rest = w.rest[1:] {
		switch c := w.rest[0]; c {
		case '\n':
			w.pos.Line++
		case ' ', '\t', '\r', ',', ':':
		default:
			return c
		}
	}
}

func (w *jsonWalker) take(n int) string {
	token := w.rest[:n]
	w.rest = w.rest[n:]
	return token
}

func (w *jsonWalker) value(depth int) (Value, error) {
	c := w.peek()
	if depth > source.MaxDepth {
		return Value{}, w.pos.Errorf("values are nested past the limit of %d levels", source.MaxDepth)
	}
	if err := w.reader.Spend(w.pos, 1); err != nil {
		return Value{}, err
	}
	switch c {
	case '{':
		fields, err := w.entries('}', depth)
		return unwrap(Value{Kind: Map, Fields: Unique(fields, w.repeated)}), err
	case '[':
		fields, err := w.entries(']', depth)
		return Value{Kind: List, Fields: fields}, err
	case '"':
		s, err := w.quoted()
		return Text(s), err
	}
	token := w.take(strings.IndexAny(w.rest, ",]} \t\r\n"))
	switch c {
	case 'n':
		return Value{Text: token}, nil
	case 't', 'f':
		return boolean(token, c == 't'), nil
	}
	if strings.ContainsAny(token, ".eE") {
		return float(token, parseFloat(token)), nil
	}
	v, _ := integer(token, token, 10)
	return v, nil
}

func (w *jsonWalker) entries(end byte, depth int) (_ []Field, err error) {
	w.take(1)
	base := len(w.stack)
	for w.peek() != end {
		f := Field{KeyKind: String, Pos: w.pos}
		if end == '}' {
			f.Key, err = w.quoted()
			if err != nil {
				return nil, err
			}
		}
		f.Value, err = w.value(depth + 1)
		if err != nil {
			return nil, err
		}
		w.stack = append(w.stack, f)
		if len(w.stack) > source.MaxWidth {
			return nil, tooWide(f.Pos)
		}
	}
	w.take(1)
	fields := append([]Field(nil), w.stack[base:]...)
	w.stack = w.stack[:base]
	return fields, nil
}

func (w *jsonWalker) quoted() (string, error) {
	end, escaped := 1, false
	for ; w.rest[end] != '"'; end++ {
		if w.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	token := w.take(end + 1)
	if !escaped {
		return token[1:end], nil
	}
	var s string
	err := json.Unmarshal([]byte(token), &s)
	return s, err
}

// unwrap undoes the way in which Ansible writes tagged strings as JSON.
func unwrap(v Value) Value {
	if len(v.Fields) == 1 && v.Fields[0].Value.Kind == String {
		switch f := v.Fields[0]; f.Key {
		case "__ansible_vault":
			return Value{Kind: Vault, Text: f.Value.Text}
		case "__ansible_unsafe":
			return Value{Kind: Verbatim, Text: f.Value.Text}
		}
	}
	return v
}

// AppendJSON appends the value to b as compact JSON.
func (v Value) AppendJSON(b []byte) []byte {
	switch v.Kind {
	case List, Map:
		brackets := "[]"
		if v.Kind == Map {
			brackets = "{}"
		}
		b = append(b, brackets[0])
		for i, f := range v.Fields {
			if i > 0 {
				b = append(b, ',')
			}
			if v.Kind == Map {
				b = append(appendString(b, f.jsonKey()), ':')
			}
			b = f.Value.AppendJSON(b)
		}
		return append(b, brackets[1])
	case Vault:
		return append(appendString(append(b, `{"__ansible_vault":`...), v.Text), '}')
	case Null, Bool, Int:
		return append(b, v.Canonical()...)
	case Float:
		if !strings.ContainsAny(v.canonical, "IN") { // JSON has no Infinity and no NaN
			return append(b, v.canonical...)
		}
	}
	return appendString(b, v.Canonical())
}

func (f Field) jsonKey() string {
	if f.KeyKind < String {
		return plain(f.Key).Canonical()
	}
	return f.Key
}

// appendString quotes s. Unlike json.Marshal, it leaves "<", ">" and "&" legible.
func appendString(b []byte, s string) []byte {
	const hex = "0123456789abcdef"
	b = append(b, '"')
	for _, c := range s {
		switch {
		case c == '"', c == '\\':
			b = append(b, '\\', byte(c))
		case c == '\n':
			b = append(b, `\n`...)
		case c == '\t':
			b = append(b, `\t`...)
		case c < ' ', c >= 0x7f && c < 0xa0:
			b = append(b, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		default:
			b = append(b, string(c)...)
		}
	}
	return append(b, '"')
}
