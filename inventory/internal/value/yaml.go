package value

import (
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keelson/keelson/inventory/internal/source"
)

// Documents reads text as JSON if it is that, and otherwise as YAML. It returns
// the documents that are not empty.
func Documents(r *source.Reader, file source.Pos, text string) ([]Field, error) {
	if isJSON(text) {
		doc, err := fromJSON(r, file, text)
		return []Field{doc}, err
	}
	var docs []Field
	dec := yaml.NewDecoder(strings.NewReader(text))
	for {
		var doc yaml.Node
		err := dec.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return docs, nil
		}
		if err != nil {
			return nil, syntaxError(file, text, err)
		}
		c := converter{reader: r, file: file, anchors: map[*yaml.Node]anchor{}}
		for _, root := range doc.Content {
			v, err := c.convert(root, 0)
			if err != nil {
				return nil, err
			}
			if v.Kind != Null {
				docs = append(docs, Field{Value: v, Pos: file.At(root.Line)})
			}
		}
	}
}

var (
	yamlProblem   = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)$`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced$`)
)

// syntaxError rewords the library's error.
func syntaxError(file source.Pos, text string, err error) error {
	m := yamlProblem.FindStringSubmatch(err.Error())
	if m == nil {
		return file.Errorf("invalid YAML: %w", err)
	}
	line, _ := strconv.Atoi(m[1])
	problem := m[2]
	lineOf := func(offset int) int { return 1 + strings.Count(text[:max(offset, 0)], "\n") }
	switch alias, noBreak := unknownAnchor.FindStringSubmatch(problem), strings.Index(text, ":\u00a0"); {
	case alias != nil:
		// The name is not repeated, since it may be a password that starts with "*".
		line, problem = lineOf(strings.Index(text, "*"+alias[1])), `an alias names no anchor; quote a value that starts with "*"`
	case strings.HasPrefix(problem, "control characters"):
		line = lineOf(strings.IndexFunc(text, func(c rune) bool { return c < ' ' && c != '\n' && c != '\t' || c >= 0x7f && c < 0xa0 }))
	case strings.Contains(text, "\n\t") && strings.Contains(problem, "cannot start any token"):
		problem += "; indent with spaces, not tabs"
	case noBreak >= 0:
		problem += "; line " + strconv.Itoa(lineOf(noBreak)) + " has a no-break space after its colon"
	}
	return file.At(max(line, 1)).Errorf("invalid YAML here or just below: %s", problem)
}

// A converter turns the nodes of one document into values. An alias shares its
// anchor's value but is charged for all of it, since listing it expands it.
type converter struct {
	reader  *source.Reader
	file    source.Pos
	anchors map[*yaml.Node]anchor
	size    int // entries so far
	width   int // entries so far in the open maps and lists
	deepest int // the greatest depth below the nearest open anchor
}

type anchor struct {
	value        Value
	size, height int
}

func (c *converter) charge(n *yaml.Node, size, depth int) error {
	c.size += size
	c.deepest = max(c.deepest, depth)
	return c.reader.SpendNested(c.file.At(n.Line), size, depth)
}

func (c *converter) convert(n *yaml.Node, depth int) (Value, error) {
	if n.Kind == yaml.AliasNode {
		a, done := c.anchors[n.Alias]
		if !done {
			return Value{}, c.file.At(n.Line).Errorf("an alias refers to a value that holds it, or to another document")
		}
		return a.value, c.charge(n, a.size, depth+a.height)
	}
	if n.Anchor == "" {
		return c.build(n, depth)
	}
	size, deepest := c.size, c.deepest
	c.deepest = depth
	v, err := c.build(n, depth)
	c.anchors[n] = anchor{v, c.size - size, c.deepest - depth}
	c.deepest = max(c.deepest, deepest)
	return v, err
}

func (c *converter) build(n *yaml.Node, depth int) (v Value, err error) {
	if err := c.charge(n, weight(n.Value), depth); err != nil {
		return Value{}, err
	}
	outerWidth := c.width
	switch {
	case n.Kind == yaml.MappingNode:
		v, err = c.mapping(n, depth)
	case n.Kind == yaml.SequenceNode:
		v, err = c.sequence(n, depth)
	case n.Style == 0, n.Style == yaml.TaggedStyle && n.Tag == "!unsafe":
		v = plain(n.Value)
	default:
		v = Text(n.Value)
	}
	c.width = outerWidth
	if err != nil || n.Style&yaml.TaggedStyle == 0 {
		return v, err
	}
	v, ok := tagged(n.Tag, v)
	if !ok {
		return v, c.file.At(n.Line).Errorf(`the value's tag is unknown or does not fit it; quote a value that starts with "!"`)
	}
	return v, nil
}

// weight is the number of entries that a scalar counts as, so that aliases of a
// long string cannot make a listing of any size.
func weight(scalar string) int { return 1 + len(scalar)/256 }

// entry converts the value of one entry of a map or a list.
func (c *converter) entry(n *yaml.Node, depth int) (Value, error) {
	v, err := c.convert(n, depth+1)
	c.width++
	if err == nil && c.width > source.MaxWidth {
		err = tooWide(c.file.At(n.Line))
	}
	return v, err
}

func (c *converter) sequence(n *yaml.Node, depth int) (Value, error) {
	items := make([]Field, len(n.Content))
	for i, item := range n.Content {
		v, err := c.entry(item, depth)
		if err != nil {
			return Value{}, err
		}
		items[i] = Field{Value: v, Pos: c.file.At(item.Line)}
	}
	return Value{Kind: List, Fields: items}, nil
}

func (c *converter) mapping(n *yaml.Node, depth int) (Value, error) {
	own := make([]Field, 0, len(n.Content)/2)
	var merged []Field
	for pair := range slices.Chunk(n.Content, 2) {
		pos := c.file.At(pair[0].Line)
		key, err := c.convert(pair[0], depth+1)
		if err != nil {
			return Value{}, err
		}
		if key.Kind >= List {
			return Value{}, pos.Errorf(`a key is itself a map or a list; quote a value that starts with "{{"`)
		}
		v, err := c.entry(pair[1], depth)
		if err != nil {
			return Value{}, err
		}
		if pair[0].Tag != "!!merge" {
			own = append(own, Field{Key: key.Text, KeyKind: key.Kind, Value: v, Pos: pos})
			continue
		}
		var ok bool
		merged, ok = appendMerged(merged, v)
		if !ok {
			return Value{}, pos.Errorf(`"<<" needs a map or a list of maps`)
		}
	}
	own = Unique(own, c.reader)
	if merged != nil {
		own = Unique(append(merged, own...), nil)
	}
	return Value{Kind: Map, Fields: own}, nil
}

// appendMerged appends the entries that the value of "<<" stands for, the weakest
// first. It reports whether v is a map or a list of maps.
func appendMerged(merged []Field, v Value) ([]Field, bool) {
	if v.Kind != List {
		return append(merged, v.Fields...), v.Kind == Map
	}
	for _, m := range slices.Backward(v.Fields) { // the first map wins
		if m.Value.Kind != Map {
			return nil, false
		}
		merged = append(merged, m.Value.Fields...)
	}
	return merged, true
}

// tagged applies an explicit tag to a string, list or map.
func tagged(tag string, v Value) (Value, bool) {
	scalar := v.Kind == String
	switch tag {
	case "!unsafe":
		return verbatim(v), true
	case "!vault", "!vault-encrypted":
		return Value{Kind: Vault, Text: v.Text}, scalar
	case "!!str", "!!binary", "!!python/unicode":
		return v, scalar
	case "!!map", "!!set":
		return v, v.Kind == Map
	case "!!seq", "!!omap", "!!pairs":
		return v, v.Kind == List
	case "!!float":
		if f, err := strconv.ParseFloat(v.Text, 64); err == nil {
			return float(v.Text, f), true
		}
	}
	want, known := map[string]Kind{"!!null": Null, "!!bool": Bool, "!!int": Int, "!!float": Float, "!!timestamp": Date}[tag]
	v = plain(v.Text)
	return v, known && scalar && v.Kind == want
}

func verbatim(v Value) Value {
	if v.Kind == String {
		v.Kind = Verbatim
	}
	v.Fields = slices.Clone(v.Fields)
	for i, f := range v.Fields {
		v.Fields[i].Value = verbatim(f.Value)
	}
	return v
}
