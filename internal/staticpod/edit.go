package staticpod

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A Change says what to change in a container. In its maps, an empty value removes the entry.
type Change struct {
	// Image is the new image, unless it is empty.
	Image string
	// Flags are named without their dashes.
	Flags map[string]string
	Env   map[string]string
}

// Edit returns a manifest with a change to the container that [Parse] would choose.
// All else stays, with its order and its comments.
func Edit(data []byte, name string, change Change) ([]byte, error) {
	var document yaml.Node
	err := yaml.Unmarshal(data, &document)
	if err != nil {
		return nil, fmt.Errorf("not a pod's manifest: %w", err)
	}
	if len(document.Content) == 0 {
		return nil, errors.New("the manifest is empty")
	}
	if hasAlias(&document) {
		return nil, errors.New("the manifest has YAML aliases, through which a change could reach other parts")
	}
	root := document.Content[0]
	root.Style = 0 // The kubelet would take a leading brace for JSON.
	containers := field(field(root, "spec"), "containers").Content
	if len(containers) == 0 {
		return nil, errors.New("the manifest has no container")
	}
	c := containers[max(slices.IndexFunc(containers, named(name)), 0)]
	if change.Image != "" {
		setText(ensure(c, "image", yaml.ScalarNode), change.Image)
	}
	for _, flag := range slices.Sorted(maps.Keys(change.Flags)) {
		setFlag(c, flag, change.Flags[flag])
	}
	for _, variable := range slices.Sorted(maps.Keys(change.Env)) {
		setEnv(ensure(c, "env", yaml.SequenceNode), variable, change.Env[variable])
	}

	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err = errors.Join(encoder.Encode(&document), encoder.Close())
	return out.Bytes(), err
}

// setFlag leaves at most one of a container's flags with a name, where the first was.
func setFlag(c *yaml.Node, name, value string) {
	placed := value == ""
	word := "--" + name + "=" + value
	last := field(c, "command")
	for _, list := range []*yaml.Node{last, field(c, "args")} {
		var kept []*yaml.Node
		takesValue := false
		for _, item := range list.Content {
			isFlag := strings.HasPrefix(item.Value, "-")
			itsName, _, joined := strings.Cut(strings.TrimLeft(item.Value, "-"), "=")
			isTarget := isFlag && itsName == name
			isItsValue := takesValue && !isFlag
			takesValue = isTarget && !joined
			switch {
			case isTarget && !placed:
				setText(item, word)
				placed = true
			case isTarget, isItsValue:
				continue
			}
			kept = append(kept, item)
		}
		if len(list.Content) > 0 {
			last = list
		}
		list.Content = kept
	}
	if !placed {
		last.Content = append(last.Content, text(word))
	}
}

func setEnv(list *yaml.Node, name, value string) {
	i := slices.IndexFunc(list.Content, named(name))
	entry := &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{text("name"), text(name), text("value"), text(value)}}
	entry.Content[3].Style = yaml.DoubleQuotedStyle // The kubelet's YAML 1.1 takes "on" for a boolean.
	list.Content = slices.DeleteFunc(list.Content, named(name))
	switch {
	case value == "":
	case i < 0:
		list.Content = append(list.Content, entry)
	default:
		list.Content = slices.Insert(list.Content, i, entry)
	}
}

func hasAlias(n *yaml.Node) bool {
	return n.Kind == yaml.AliasNode || slices.ContainsFunc(n.Content, hasAlias)
}

func named(name string) func(*yaml.Node) bool {
	return func(n *yaml.Node) bool { return field(n, "name").Value == name }
}

// field returns a mapping's value for a key, or a new node that belongs to nothing.
func field(mapping *yaml.Node, key string) *yaml.Node {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if mapping.Kind == yaml.MappingNode && pair[0].Value == key {
			return pair[1]
		}
	}
	return &yaml.Node{}
}

// ensure is [field] for a value of some kind that is added if it is missing or null.
func ensure(mapping *yaml.Node, key string, kind yaml.Kind) *yaml.Node {
	value := field(mapping, key)
	if value.IsZero() {
		mapping.Content = append(mapping.Content, text(key), value)
	}
	if value.Kind != kind {
		*value = yaml.Node{Kind: kind}
	}
	return value
}

func text(value string) *yaml.Node {
	n := &yaml.Node{}
	setText(n, value)
	return n
}

func setText(n *yaml.Node, value string) { n.Kind, n.Tag, n.Value = yaml.ScalarNode, "!!str", value }
