package inventory

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson/keelson/inventory/internal/value"
)

// JSONOptions adjust [Inventory.WriteJSON].
type JSONOptions struct {
	// ShowSecrets writes passwords, tokens and key text in place of a mask.
	ShowSecrets bool
	// Limit, if not nil, names the only hosts to write.
	Limit []string
}

// WriteJSON writes the groups and variables that [Load] read, as the files
// declare them:
//
//	{"groups": {name: [hosts in order]}, "hosts": {name: {variables}}}
//
// Variables are merged and typed as by ansible-inventory, and templates are left
// as they are. Secrets are recognized by their names and their shapes, so read
// the output before you publish it. It fails for an inventory that Load did not return.
func (inv *Inventory) WriteJSON(w io.Writer, opts JSONOptions) error {
	if inv.declared == nil {
		return errors.New("the inventory was not read from a file, so it declares no variables")
	}
	limit := setOf(opts.Limit)
	wanted := func(host string) bool { return opts.Limit == nil || limit[host] }
	out := jsonWriter{w: w}
	out.print("{\n  \"groups\": {")
	for _, g := range inv.declared.Groups {
		hosts := value.Value{Kind: value.List}
		for _, name := range g.Hosts {
			if wanted(name) {
				hosts.Fields = append(hosts.Fields, value.Field{Value: value.Text(name)})
			}
		}
		out.entry(g.Name, hosts)
	}
	out.print("\n  },\n  \"hosts\": {")
	secrets := secrets{show: opts.ShowSecrets, names: map[string]bool{}}
	for _, h := range inv.declared.Hosts {
		if wanted(h.Name) && out.err == nil {
			out.entry(h.Name, secrets.filter("", inv.declared.Vars(h)))
		}
	}
	out.print("\n  }\n}\n")
	return out.err
}

// A jsonWriter writes one entry at a time, since all hosts' merged variables
// together can be far larger than the inventory. It keeps the first error.
type jsonWriter struct {
	w     io.Writer
	comma string // what goes before the next entry
	err   error
}

func (w *jsonWriter) print(text string) {
	if w.err == nil {
		_, w.err = io.WriteString(w.w, text)
	}
	w.comma = ""
}

func (w *jsonWriter) entry(name string, v value.Value) {
	var indented bytes.Buffer
	w.err = cmp.Or(w.err, json.Indent(&indented, v.AppendJSON(nil), "    ", "  "))
	w.print(fmt.Sprintf("%s\n    %s: %s", w.comma, value.Text(name).AppendJSON(nil), &indented))
	w.comma = ","
}

var (
	secretName = regexp.MustCompile(`(?i)pass(word|wd|phrase)|pass($|[^a-z])|pwd?$|secret|token|credential|psk$|(^|[^a-z]|private|api|access|account)key(_?(content|data))?$`)
	pathName   = regexp.MustCompile(`(?i)(file|path|dir)$`)
	// secretText is a key, a URL with a password, or a password within other text.
	secretText = regexp.MustCompile(`(?i)PRIVATE KEY|://[^/\s:]*:[^\s]*@|sshpass|(password|secret|token)\w*["']?\s*[:=]`)
)

// secrets masks secrets, or shows them as Keelson uses them.
type secrets struct {
	show  bool
	names map[string]bool // whether a name is that of a secret
}

func (s secrets) filter(name string, v value.Value) value.Value {
	if isPassword(name) && v.Retyped() {
		v = value.Text(v.Text) // 007, not 7
	}
	if !s.show && s.isSecret(name, v) {
		return value.Text(Secret("secret").String())
	}
	written := v.Fields
	v.Fields = slices.Clone(written)
	for i, f := range written {
		v.Fields[i].Value = s.filter(f.Key, f.Value)
		if !s.show && v.Kind == value.Map && splitValueCause(written, i) != "" {
			v.Fields[i].Key = fmt.Sprint(Secret("secret"), i)
		}
	}
	return v
}

func (s secrets) isSecret(name string, v value.Value) bool {
	empty := v.Text == "" && len(v.Fields) == 0
	if v.Kind == value.Null || v.Kind == value.Bool || empty {
		return false
	}
	startsLikePath := strings.HasPrefix(v.Text, "/") || strings.HasPrefix(v.Text, "~/")
	if name == "private_key" && startsLikePath && !strings.Contains(v.Text, "\n") {
		return false // KubeKey's name for a key's path
	}
	named, known := s.names[name]
	if !known {
		named = name != "key" && secretName.MatchString(name) && !pathName.MatchString(name)
		s.names[name] = named
	}
	return named || v.Kind < value.List && strings.ContainsAny(v.Text, " :=") && secretText.MatchString(v.Text)
}
