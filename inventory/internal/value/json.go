package value

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/keelson/keelson/inventory/internal/source"
)

func isJSON(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(text), "{") && json.Valid([]byte(text))
}

// A jsonReader builds values from tokens, since the maps of encoding/json lose
// the order of keys and their lines, and both matter here.
type jsonReader struct {
	reader  *source.Reader
	text    string
	decoder *json.Decoder
	offset  int64      // the end of the latest token
	pos     source.Pos // its line
	width   int        // entries so far in the open maps and lists
}

func fromJSON(r *source.Reader, file source.Pos, text string) (Field, error) {
	j := jsonReader{reader: r, text: text, decoder: json.NewDecoder(strings.NewReader(text)), pos: file.At(1)}
	j.decoder.UseNumber()
	v, err := j.value(j.token(), 0)
	return Field{Value: v, Pos: file.At(1)}, err
}

func (j *jsonReader) token() json.Token {
	token, _ := j.decoder.Token() // isJSON has found the text valid
	end := j.decoder.InputOffset()
	j.pos.Line += strings.Count(j.text[j.offset:end], "\n")
	j.offset = end
	return token
}

// value reads the value that starts with token.
func (j *jsonReader) value(token json.Token, depth int) (Value, error) {
	if err := j.reader.SpendNested(j.pos, 1, depth); err != nil {
		return Value{}, err
	}
	switch token := token.(type) {
	case json.Delim:
		if token == '[' {
			items, err := j.entries(List, depth)
			return Value{Kind: List, Fields: items}, err
		}
		fields, err := j.entries(Map, depth)
		return unwrap(Value{Kind: Map, Fields: Unique(fields, j.reader)}), err
	case string:
		return Text(token), nil
	case bool:
		return boolean(strconv.FormatBool(token), token), nil
	case json.Number:
		text := token.String()
		if strings.ContainsAny(text, ".eE") {
			return float(text, parseFloat(text)), nil
		}
		return integer(text, text), nil
	}
	return Value{Text: "null"}, nil
}

// entries reads the rest of a map or a list.
func (j *jsonReader) entries(of Kind, depth int) (fields []Field, err error) {
	for j.decoder.More() {
		token := j.token()
		f := Field{KeyKind: String, Pos: j.pos}
		if of == Map {
			f.Key, _ = token.(string)
			token = j.token()
		}
		f.Value, err = j.value(token, depth+1)
		if err != nil {
			return nil, err
		}
		fields = append(fields, f)
		j.width++
		if j.width > source.MaxWidth {
			return nil, tooWide(f.Pos)
		}
	}
	j.token() // the closing bracket
	j.width -= len(fields)
	return fields, nil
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
			b = fmt.Appendf(b, `\u%04x`, c)
		default:
			b = append(b, string(c)...)
		}
	}
	return append(b, '"')
}
