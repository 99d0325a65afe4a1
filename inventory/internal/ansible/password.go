package ansible

import (
	"strings"

	"github.com/keelson/keelson/inventory/internal/value"
)

// INI values pass through a shell's rules and then Python's, and either can
// change a password. Where Ansible ends up with a string, users' hosts accept
// that string, so it is kept and the change is pointed out. Where Ansible ends up
// with a number or a list, the written text is the only one that can be meant.

// IsPassword reports whether a variable is a login or sudo password.
func IsPassword(name string) bool {
	return strings.HasPrefix(name, "ansible_") && (strings.HasSuffix(name, "_pass") || strings.HasSuffix(name, "_password"))
}

// guardHostPassword looks at a password from a host line, after word splitting.
func (r *iniReader) guardHostPassword(f *value.Field, text string, w word) {
	if w.escaped {
		r.reader.Warnf(f.Pos, "a backslash in %s is dropped; put the password in single quotes to keep it", f.Key)
	}
	switch v := &f.Value; {
	case v.Kind == value.Null:
		r.reader.Warnf(f.Pos, "%s is read as None, which means no password", f.Key)
	case v.Kind != value.String:
		v.Text = text // a "#" that got this far was quoted, though Python drops it
	case v.Text != text:
		r.reader.Warnf(f.Pos, "the inner quotes of %s are dropped too, as Ansible drops them", f.Key)
	}
}

// guardVarsPassword looks at a password from a :vars section.
func (r *iniReader) guardVarsPassword(f *value.Field, text string) {
	quoted := strings.HasPrefix(text, `"`) || strings.HasPrefix(text, "'")
	switch v := &f.Value; {
	case v.Kind == value.Null:
		r.reader.Warnf(f.Pos, "%s is read as None, which means no password", f.Key)
	case v.Kind != value.String:
		if strings.HasPrefix(text[len(v.Text):], "#") {
			v.Text = text // Python takes 123#abc for 123 and a comment
		}
	case v.Text == text && quoted:
		r.reader.Warnf(f.Pos, "the quotes are part of %s, because it is not a well-formed Python string", f.Key)
	case v.Text == text && strings.Contains(text, " #"):
		r.reader.Warnf(f.Pos, `what follows "#" is part of %s, not a comment; quote the password to make that plain`, f.Key)
	case v.Text != text && strings.Contains(text, `\`):
		r.reader.Warnf(f.Pos, `a backslash in the quotes of %s is read as an escape, as in Python`, f.Key)
	case v.Text != text && !quoted:
		r.reader.Warnf(f.Pos, "only the quoted part of %s is used, as in Python; put the whole password in quotes", f.Key)
	}
}
