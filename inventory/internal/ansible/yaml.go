package ansible

import (
	"strings"
	"unicode"

	"github.com/keelson/keelson/inventory/internal/source"
	"github.com/keelson/keelson/inventory/internal/value"
)

// IsYAML reports whether text is YAML or JSON and not INI. It judges by the first
// line that says anything, so that a mistake further down is reported in the
// terms of the right format, and the file's name does not matter.
func IsYAML(text string) bool {
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		hasYAMLIndicator := strings.HasPrefix(line, "---") || strings.HasPrefix(line, "- ") || strings.ContainsAny(line[:1], "{%?")
		if hasYAMLIndicator {
			return true
		}
		key, _, found := strings.Cut(strings.ReplaceAll(line, "\t", " ")+" ", ": ")
		return found && !strings.ContainsAny(key, "=#;[")
	}
	return false
}

// ReadYAML adds a YAML or JSON inventory, or what ansible-inventory --list prints.
func (g *Graph) ReadYAML(doc value.Field) error {
	switch root := doc.Value; {
	case root.Kind != value.Map:
		return doc.Pos.Errorf(`an inventory in YAML is a map of groups, such as "all:"`)
	case root.At("plugin").Kind == value.String:
		return root.Get("plugin").Pos.Errorf("this configures an inventory plugin, and plugins are not run; save what `ansible-inventory --list` prints and use that")
	case root.Get("_meta") != nil:
		return g.readListing(root)
	}
	for _, f := range doc.Value.Fields {
		if f.Value.Kind != value.Map && f.Value.Kind != value.Null {
			g.reader.Warnf(f.Pos, `%s is skipped, because a group is a map with "hosts", "vars" and "children"`, source.Quote(f.Key))
		} else if _, err := g.readGroup(f); err != nil {
			return err
		}
	}
	return nil
}

func (g *Graph) readGroup(body value.Field) (*group, error) {
	if err := checkName(body, "group"); err != nil {
		return nil, err
	}
	if body.Value.Kind != value.Map && body.Value.Kind != value.Null {
		return nil, body.Pos.Errorf(`the group %s must be a map with "hosts", "vars" and "children"`, source.Quote(body.Key))
	}
	grp := g.group(body.Key, body.Pos)
	for _, section := range body.Value.Fields {
		if section.Key != "hosts" && section.Key != "vars" && section.Key != "children" {
			g.reader.Warnf(section.Pos, `%s in the group %q is skipped, because only "hosts", "vars" and "children" belong there; check its spelling and indentation`, source.Quote(section.Key), grp.name)
			continue
		}
		entries := section.Value.Fields
		switch section.Value.Kind {
		case value.Null, value.Map:
		case value.String:
			// One name may stand alone, but entries that lack their ": " also
			// run together into one string.
			name := section.Value.Text
			looksLikeAssignment := section.Key != "hosts" && strings.ContainsAny(name, ":=")
			if strings.ContainsFunc(name, unicode.IsSpace) || looksLikeAssignment {
				return nil, section.Pos.Errorf(`%q of the group %q is one piece of text; each entry needs a colon and then an ordinary space or the line's end`, section.Key, grp.name)
			}
			entries = []value.Field{{Key: section.Value.Text, KeyKind: value.String, Pos: section.Pos}}
		default:
			return nil, section.Pos.Errorf(`%q of the group %q must be a map: write each entry as "name:", with no "-" before it`, section.Key, grp.name)
		}
		if err := g.readSection(grp, section.Key, entries); err != nil {
			return nil, err
		}
	}
	return grp, g.checkGroups(body.Pos)
}

func (g *Graph) readSection(grp *group, kind string, entries []value.Field) error {
	if kind == "vars" {
		return grp.set(entries)
	}
	read := g.readHost
	if kind == "children" {
		read = g.readChild
	}
	for _, e := range entries {
		if err := read(grp, e); err != nil {
			return err
		}
	}
	return nil
}

func (g *Graph) readChild(parent *group, body value.Field) error {
	child, err := g.readGroup(body)
	if err != nil {
		return err
	}
	return g.addChild(parent, child, body.Pos)
}

func (g *Graph) readHost(grp *group, f value.Field) error {
	if err := checkName(f, "host"); err != nil {
		return err
	}
	if v := f.Value; v.Kind != value.Map && !isEmpty(v) {
		return f.Pos.Errorf(`host %s must be followed by a map of variables, or by nothing; check the indentation`, source.Quote(f.Key))
	}
	if f.Key == "hosts" || f.Key == "vars" || f.Key == "children" {
		g.reader.Warnf(f.Pos, "%q is read as a host of %q; check its indentation", f.Key, grp.name)
	}
	for _, v := range f.Value.Fields {
		namesKnownHost := v.Value.Kind == value.Null && g.hostNamed[v.Key] != nil
		if namesKnownHost || v.Value.Get("ansible_host") != nil {
			g.reader.Warnf(v.Pos, "%s is read as a variable of %s, not as a host; check its indentation", source.Quote(v.Key), source.Quote(f.Key))
		}
	}
	return g.addHosts(grp, f.Key, f.Value.Fields, f.Pos)
}

// isEmpty reports whether Python takes v for false.
func isEmpty(v value.Value) bool {
	switch v.Kind {
	case value.Null:
		return true
	case value.Bool, value.Int, value.Float:
		return v.Canonical() == "false" || strings.Trim(v.Canonical(), "-0.") == ""
	}
	return v.Text == "" && len(v.Fields) == 0
}

func checkName(f value.Field, of string) error {
	switch {
	case f.Key == "":
		return f.Pos.Errorf("a %s's name is empty", of)
	case f.KeyKind != value.String && f.KeyKind != value.Verbatim:
		return f.Pos.Errorf("YAML does not read the %s name %s as text; put it in quotes", of, source.Quote(f.Key))
	}
	return nil
}
