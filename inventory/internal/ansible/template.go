package ansible

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson/keelson/inventory/internal/declared"
	"github.com/keelson/keelson/inventory/internal/value"
)

// A Scope resolves the templates of one host that only join plain variables, such as
// "{{ inventory_hostname }}.{{ zone }}".
type Scope struct {
	host *declared.Host
	dir  string
	// references counts those followed, which ends a loop or an explosion.
	references, compared int
}

const (
	maxReferences = 200
	maxResolved   = 64 << 10
)

// NewScope returns the scope of a host whose inventory lies in dir.
func NewScope(h *declared.Host, dir string) *Scope { return &Scope{host: h, dir: dir} }

// Cost returns the number of entries that the work so far counts as.
func (s *Scope) Cost() int { return s.references + s.compared/64 }

// Resolve returns a field with its templates, and those of its items, resolved. What
// cannot be resolved stays as it is written.
func (s *Scope) Resolve(f *value.Field) *value.Field {
	isTemplate := func(f value.Field) bool { return f.Value.Kind == value.String && strings.Contains(f.Value.Text, "{{") }
	if !isTemplate(*f) && !slices.ContainsFunc(f.Value.Fields, isTemplate) {
		return f
	}
	own := *f
	own.Value.Fields = slices.Clone(f.Value.Fields)
	for i, item := range own.Value.Fields {
		own.Value.Fields[i] = *s.Resolve(&item)
	}
	if text, ok := s.text(f.Value); ok {
		own.Value = value.Value{Kind: value.Verbatim, Text: text}
	}
	return &own
}

var (
	reference   = regexp.MustCompile(`\{\{\s*([A-Za-z_]\w*)\s*\}\}`)
	jinjaSyntax = regexp.MustCompile(`\{[{%#]`)
)

// text returns what Ansible would put in a template for a value.
func (s *Scope) text(v value.Value) (string, bool) {
	switch v.Kind {
	case value.Verbatim, value.Int, value.Bool:
		return v.Canonical(), true
	case value.String:
	default:
		return "", false
	}
	resolved := !jinjaSyntax.MatchString(reference.ReplaceAllString(v.Text, " "))
	size := len(v.Text)
	text := reference.ReplaceAllStringFunc(v.Text, func(match string) string {
		if !resolved || s.references == maxReferences {
			resolved = false
			return ""
		}
		s.references++
		part, ok := s.text(s.variable(strings.TrimSpace(match[2 : len(match)-2])))
		size += len(part)
		resolved = ok && size <= maxResolved
		return part
	})
	return text, resolved
}

// variable returns the host's strongest value for a name, or null.
func (s *Scope) variable(name string) value.Value {
	switch name {
	case "inventory_hostname":
		return value.Text(s.host.Name)
	case "inventory_hostname_short":
		if _, err := netip.ParseAddr(s.host.Name); err == nil {
			return value.Text(s.host.Name)
		}
		short, _, _ := strings.Cut(s.host.Name, ".")
		return value.Text(short)
	case "inventory_dir":
		return value.Value{Kind: value.Verbatim, Text: s.dir}
	}
	for _, layer := range slices.Backward(s.host.Layers) {
		s.compared += len(layer)
		for _, f := range slices.Backward(layer) {
			if f.Key == name {
				return f.Value
			}
		}
	}
	return value.Value{}
}
