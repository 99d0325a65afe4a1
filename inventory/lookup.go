package inventory

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/keelson/keelson/inventory/internal/source"
	"github.com/keelson/keelson/inventory/internal/value"
)

// A lookup converts one host's settings to Go values. A method that cannot
// returns the zero value and keeps the first reason.
type lookup struct {
	variables variables
	reader    *source.Reader
	dialect   *dialect
	vaultFile string // see [declared.Host]
	// mistake is a value that is wrong, and so fails the Load.
	mistake error
	// unusable is a value that is right for Ansible but that Keelson cannot use.
	unusable error
}

// pick returns the strongest alias that is set and not null, or nil.
func (l *lookup) pick(which setting) *value.Field {
	for _, name := range slices.Backward(l.dialect.variables[which]) {
		if f := l.variables[name]; f != nil && f.Value.Kind != value.Null {
			return f
		}
	}
	return nil
}

func (l *lookup) wrong(f *value.Field, format string, args ...any) {
	if l.mistake == nil {
		l.mistake = f.Pos.Errorf(format, args...)
	}
}

func (l *lookup) cannotUse(f *value.Field, format string, args ...any) {
	if l.unusable == nil {
		l.unusable = f.Pos.Errorf(format, args...)
	}
}

// noDefaultIfEncrypted refuses to fall back on an address's default while the real
// one may be in an encrypted file: the default could be another machine.
func (l *lookup) noDefaultIfEncrypted(which setting) {
	if l.vaultFile != "" && l.pick(which) == nil && l.unusable == nil {
		l.unusable = source.In(l.vaultFile).Errorf("the file is encrypted with Ansible Vault and may hold %s, which is set nowhere else; "+
			"set it outside that file, or use what `ansible-inventory --list --ask-vault-pass` prints", l.dialect.variables[which][0])
	}
}

func (l *lookup) err() error { return cmp.Or(l.mistake, l.unusable) }

func (l *lookup) isOpaque(f *value.Field) bool {
	return f != nil && (f.Value.Kind == value.Vault || l.isTemplate(f.Value))
}

// isTemplate reports whether the installer would evaluate v. Where it would not,
// a password may hold any braces.
func (l *lookup) isTemplate(v value.Value) bool {
	return v.Kind == value.String && slices.ContainsFunc(l.dialect.templates, func(mark string) bool { return strings.Contains(v.Text, mark) })
}

// scalar returns a field as it is written, whatever type that gave it, or "" if
// there is none. The remedy ends the message for an opaque value.
func (l *lookup) scalar(f *value.Field, remedy string) string {
	switch {
	case f == nil || f.Value.Kind == value.Null:
	case f.Value.Kind == value.Vault:
		l.cannotUse(f, "%s is encrypted with Ansible Vault, which Keelson does not open; %s", f.Key, remedy)
	case l.isTemplate(f.Value):
		l.cannotUse(f, "%s is a template that does more than join variables of the inventory; %s", f.Key, remedy)
	case f.Value.Kind >= value.List && f.Value.Text == "":
		l.wrong(f, "%s is a list or a map, not a single value; if it is text, put it in quotes", f.Key)
	case strings.ContainsRune(f.Value.Text, utf8.RuneError):
		l.wrong(f, "%s holds bytes that are not UTF-8; save the file as UTF-8", f.Key)
	default:
		return f.Value.Text
	}
	return ""
}

const (
	writeIt  = "write the value itself"
	supplyIt = "write the value itself, or supply it from outside the inventory"
)

// checked returns a field that is no secret, if it keeps the rule.
func (l *lookup) checked(f *value.Field, remedy string, rule func(string) error) string {
	s := l.scalar(f, remedy)
	if s == "" {
		return ""
	}
	err := rule(s)
	if err == nil {
		return s
	}
	hint := ""
	if strings.Contains(s, " #") || strings.Contains(s, " ;") {
		hint = "; a comment cannot follow a value here"
	}
	l.wrong(f, "%s %s %w%s", f.Key, source.Quote(s), err, hint)
	return ""
}

func (l *lookup) text(which setting, rule func(string) error) string {
	return l.checked(l.pick(which), writeIt, rule)
}

// optional returns a setting that an option can stand in for. It is nil if the
// option has to.
func (l *lookup) optional(which setting, haveOption bool) *value.Field {
	if f := l.pick(which); !haveOption || !l.isOpaque(f) {
		return f
	}
	return nil
}

// secret returns a password as it is written, even if it looks like a number.
func (l *lookup) secret(which setting, option Secret) Secret {
	f := l.optional(which, option != "")
	s := l.scalar(f, supplyIt)
	if s != "" && f.Value.Retyped() {
		l.reader.Warnf(f.Pos, "%s is used as it is written, but other tools read it as a number, a date, a list or a boolean; put it in quotes", f.Key)
	}
	return cmp.Or(Secret(s), option)
}

// number returns a whole number from 0 to most.
func (l *lookup) number(which setting, most int) int {
	var n int
	l.text(which, func(s string) (err error) {
		// Leading zeros are refused because YAML reads 022 as 18.
		n, err = strconv.Atoi(s)
		inRange := n >= 0 && n <= most
		if err != nil || !inRange || s != strconv.Itoa(n) {
			n = 0
			return errors.New("is not a whole number up to " + strconv.Itoa(most) + ", written with no leading zero")
		}
		return nil
	})
	return n
}

func (l *lookup) flag(f *value.Field, unset bool) bool {
	b := unset
	l.checked(f, writeIt, func(s string) error {
		switch strings.ToLower(strings.TrimSpace(s)) {
		case "y", "yes", "on", "1", "true", "t":
			b = true
		case "n", "no", "off", "0", "false", "f":
			b = false
		default:
			return errors.New("is neither true nor false")
		}
		return nil
	})
	return b
}

// list returns a list's items, or a single value as a list of one.
func (l *lookup) list(which setting, rule func(string) error) []string {
	return l.items(l.pick(which), rule)
}

func (l *lookup) items(f *value.Field, rule func(string) error) (items []string) {
	if f == nil {
		return nil
	}
	fields := []value.Field{*f}
	if f.Value.Kind == value.List {
		fields = f.Value.Fields
	}
	for _, item := range fields {
		if l.mistake != nil {
			return nil
		}
		item.Key = f.Key
		s := l.checked(&item, writeIt, rule)
		if s != "" {
			items = append(items, s)
		}
	}
	return items
}

// filled is like pick, but takes an empty string for no value, as KubeKey does.
func (l *lookup) filled(which setting) *value.Field {
	if f := l.pick(which); f != nil && (f.Value.Kind != value.String || f.Value.Text != "") {
		return f
	}
	return nil
}
