package inventory

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson/keelson/inventory/internal/ansible"
	"github.com/keelson/keelson/inventory/internal/declared"
	"github.com/keelson/keelson/inventory/internal/source"
)

// Match returns the names of the hosts that an Ansible pattern selects, in the
// order of their first match. It is meant for a workflow's Limit.
//
// Terms are separated by commas, or by colons where there is no comma. A term is
// a host, a group, a [Role], a glob, or a regular expression after "~". It may
// end in a subscript: [0], [-1], [0:2] (inclusive) or [1:]. The plain terms are
// united, then each "&term" intersects, then each "!term" removes. "@file"
// stands for the terms in a file, one on each line.
//
// It is an error if no host is selected. So is a term that names no host and no
// group, since a misspelt "!term" would otherwise spare nobody.
func (inv *Inventory) Match(pattern string) ([]string, error) {
	terms, err := splitPattern(pattern)
	if err != nil {
		return nil, err
	}
	if len(terms) == 0 {
		return nil, errors.New("the host pattern is empty")
	}
	if !slices.ContainsFunc(terms, func(t string) bool { return t[0] != '&' && t[0] != '!' }) {
		terms = append(terms, "*")
	}
	m := newMatcher(inv)
	var united []string
	dropped := map[string]bool{}
	for _, term := range terms {
		hosts, err := m.term(term)
		if err != nil {
			return nil, fmt.Errorf("host pattern %q: %w", pattern, err)
		}
		switch term[0] {
		case '!':
			maps.Copy(dropped, setOf(hosts))
		case '&':
			kept := setOf(hosts)
			for _, name := range m.hosts {
				dropped[name] = dropped[name] || !kept[name]
			}
		default:
			united = append(united, hosts...)
		}
	}
	selected := slices.DeleteFunc(declared.Distinct(united), func(name string) bool { return dropped[name] || !m.isHost[name] })
	if len(selected) == 0 {
		return nil, fmt.Errorf("host pattern %q matches no host", pattern)
	}
	return selected, nil
}

var colonTerm = regexp.MustCompile(`(?:\[[^\]]*\]|[^\s:])+`)

func splitPattern(pattern string) ([]string, error) {
	var parts, terms []string
	pattern = strings.TrimSpace(pattern)
	switch {
	case strings.Contains(pattern, ","), strings.HasPrefix(pattern, "@"), ansible.IsHostToken(strings.TrimLeft(pattern, "!&")):
		parts = strings.Split(pattern, ",")
	default:
		parts = colonTerm.FindAllString(pattern, -1)
	}
	for _, part := range parts {
		text := strings.TrimSpace(part)
		if file, isFile := strings.CutPrefix(text, "@"); isFile {
			var err error
			text, err = new(source.Reader).Text(file)
			if err != nil {
				return nil, fmt.Errorf("host pattern %q: %w", pattern, err)
			}
		}
		for line := range strings.Lines(text) {
			line = strings.TrimSpace(line)
			if line != "" {
				terms = append(terms, line)
			}
		}
	}
	return terms, nil
}

// A matcher finds the hosts of single terms.
type matcher struct {
	inv        *Inventory
	hosts      []string
	isHost     map[string]bool
	groups     map[string][]string
	groupNames []string // in the order of the file, or else of the alphabet
}

func newMatcher(inv *Inventory) *matcher {
	m := &matcher{inv: inv, groups: map[string][]string{}}
	for _, h := range inv.Hosts {
		m.hosts = append(m.hosts, h.Name)
	}
	m.isHost = setOf(m.hosts)
	m.groups["all"] = m.hosts
	maps.Copy(m.groups, inv.Groups)
	if inv.declared != nil {
		for _, g := range inv.declared.Groups {
			m.groupNames = append(m.groupNames, g.Name)
		}
	}
	m.groupNames = declared.Distinct(append(m.groupNames, slices.Sorted(maps.Keys(m.groups))...))
	return m
}

var subscript = regexp.MustCompile(`^(.+)\[(?:(-?[0-9]{1,9})|([0-9]{1,9})[:-]([0-9]{0,9}))\]$`)

func (m *matcher) term(term string) ([]string, error) {
	if m.isHost[term] {
		return []string{term}, nil
	}
	if term[0] == '&' || term[0] == '!' {
		term = term[1:]
	}
	sub := subscript.FindStringSubmatch(term)
	if sub == nil || term[0] == '~' {
		return m.expression(term)
	}
	hosts, err := m.expression(sub[1])
	if err != nil || len(hosts) == 0 {
		return nil, err
	}
	first, _ := strconv.Atoi(sub[2] + sub[3])
	last, _ := strconv.Atoi(sub[4])
	if sub[3] != "" && sub[4] == "" {
		last = len(hosts)
	}
	if last > 0 {
		end := min(last+1, len(hosts))
		return hosts[min(first, end):end], nil
	}
	if first < 0 {
		first += len(hosts)
	}
	if first < 0 || first >= len(hosts) {
		return nil, fmt.Errorf("%q is out of range: %q has %d hosts, counted from 0", term, sub[1], len(hosts))
	}
	return hosts[first : first+1], nil
}

// expression returns the hosts of a name, a glob or a regular expression.
func (m *matcher) expression(expr string) ([]string, error) {
	if !strings.HasPrefix(expr, "~") && !strings.ContainsAny(expr, "*?[") {
		return m.named(expr)
	}
	matches, err := compile(expr)
	if err != nil {
		return nil, fmt.Errorf("%q is malformed: %w", expr, err)
	}
	var hosts []string
	known := false
	for _, name := range m.groupNames {
		if matches(name) {
			hosts, known = append(hosts, m.groups[name]...), true
		}
	}
	for _, name := range m.groups["all"] {
		if matches(name) {
			hosts, known = append(hosts, name), true
		}
	}
	if !known {
		return nil, fmt.Errorf("%q matches no host and no group", expr)
	}
	return declared.Distinct(hosts), nil
}

func (m *matcher) named(name string) ([]string, error) {
	hosts, isGroup := m.groups[name]
	switch {
	case isGroup:
	case m.isHost[name]:
		hosts = []string{name}
	case slices.Contains(allRoles(), Role(name)):
		for _, h := range m.inv.With(Role(name)) {
			hosts = append(hosts, h.Name)
		}
	default:
		return nil, fmt.Errorf("%q matches no host and no group", name)
	}
	return hosts, nil
}

func compile(expr string) (func(name string) bool, error) {
	if source, isRegexp := strings.CutPrefix(expr, "~"); isRegexp {
		re, err := regexp.Compile(source)
		return func(name string) bool {
			at := re.FindStringIndex(name)
			return at != nil && at[0] == 0
		}, err
	}
	glob := strings.ReplaceAll(expr, "[!", "[^")
	_, err := path.Match(glob, "")
	return func(name string) bool {
		ok, _ := path.Match(glob, name)
		return ok
	}, err
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}
