// Package ansible reads Ansible's static inventories, with the order and the
// precedence that ansible-inventory gives them.
package ansible

import (
	"slices"
	"strconv"
	"strings"

	"github.com/keelson/keelson/inventory/internal/source"
	"github.com/keelson/keelson/inventory/internal/value"
)

// A Graph collects the groups and hosts of an inventory's files.
type Graph struct {
	reader         *source.Reader
	groups         []*group
	hosts          []*host
	groupNamed     map[string]*group
	hostNamed      map[string]*host
	all, ungrouped *group
}

type group struct {
	name     string
	pos      source.Pos
	hosts    []*host // may repeat
	children []link  // may repeat
	parents  []link
	vars     []value.Field // may repeat; the last wins
	priority int

	depth   int    // the longest path from "all"
	visited *group // the group whose members were last sought here
}

// A link leads to a child or a parent, from the line that declares it.
type link struct {
	*group
	at source.Pos
}

type host struct {
	name    string
	pos     source.Pos
	port    int           // as given with the name at its first mention
	vars    []value.Field // may repeat; the last wins
	grouped bool          // in a group other than "all" and "ungrouped"

	memberOf []*group // with ancestors, the weakest first
}

// NewGraph returns an inventory that has only the two built-in groups.
func NewGraph(r *source.Reader) *Graph {
	g := &Graph{reader: r, groupNamed: map[string]*group{}, hostNamed: map[string]*host{}}
	g.all, g.ungrouped = g.group("all", source.Pos{}), g.group("ungrouped", source.Pos{})
	adopt(g.all, g.ungrouped, source.Pos{})
	return g
}

// group returns the group of that name, which it creates if need be.
func (g *Graph) group(name string, pos source.Pos) *group {
	grp := g.groupNamed[name]
	if grp == nil {
		grp = &group{name: name, pos: pos, priority: 1}
		g.groupNamed[name] = grp
		g.groups = append(g.groups, grp)
	}
	return grp
}

func adopt(parent, child *group, pos source.Pos) {
	parent.children = append(parent.children, link{child, pos})
	child.parents = append(child.parents, link{parent, pos})
}

func (g *Graph) addChild(parent, child *group, pos source.Pos) error {
	if child == g.all {
		return pos.Errorf(`"all" holds every group, so it cannot be a child of %q`, parent.name)
	}
	adopt(parent, child, pos)
	return g.checkGroups(pos)
}

func (g *Graph) checkGroups(pos source.Pos) error {
	if len(g.groups) > source.MaxHosts {
		return pos.Errorf("the inventory passes the limit of %d groups", source.MaxHosts)
	}
	return g.reader.Spend(pos, 1)
}

// addHosts adds the hosts of a token, which may hold ranges and a port.
func (g *Graph) addHosts(grp *group, token string, vars []value.Field, pos source.Pos) error {
	text, port := splitPort(token)
	names, err := parsePattern(text)
	if err != nil {
		return pos.Errorf("host %s: %w", source.Quote(token), err)
	}
	if names.count == 0 {
		g.reader.Warnf(pos, "%s gives no hosts, because its range runs backwards", source.Quote(token))
	}
	// The whole range is charged first, so that too large a one is never made.
	if err := g.reader.Spend(pos, names.count*(1+len(vars)+len(text)/64)); err != nil {
		return err
	}
	for i := range names.count {
		if err := g.addHost(grp, names.name(i), port, vars, pos); err != nil {
			return err
		}
	}
	return nil
}

func (g *Graph) addHost(grp *group, name string, port int, vars []value.Field, pos source.Pos) error {
	h, err := g.host(name, port, pos)
	if err != nil {
		return err
	}
	grp.hosts = append(grp.hosts, h)
	h.grouped = h.grouped || grp != g.all && grp != g.ungrouped
	// Ansible looks a name up among the groups first, so that the variables of
	// a host named like a group go to that group.
	if namesake := g.groupNamed[name]; namesake != nil {
		return namesake.set(vars)
	}
	h.set(vars)
	return nil
}

// host returns the host of that name, which it creates if need be.
func (g *Graph) host(name string, port int, pos source.Pos) (*host, error) {
	if h := g.hostNamed[name]; h != nil {
		if port != 0 && port != h.port {
			g.reader.Warnf(pos, "the port of %s is ignored, because a port counts only where a host is first named (%s); give each machine a name of its own", source.Quote(name), h.pos)
		}
		return h, nil
	}
	if len(g.hosts) == source.MaxHosts {
		return nil, pos.Errorf("the inventory passes the limit of %d hosts", source.MaxHosts)
	}
	h := &host{name: name, pos: pos, port: port}
	if port != 0 {
		h.vars = []value.Field{{Key: "ansible_port", KeyKind: value.String, Value: value.Integer(port), Pos: pos}}
	}
	g.hostNamed[name] = h
	g.hosts = append(g.hosts, h)
	return h, nil
}

func (h *host) set(vars []value.Field) {
	if h.vars == nil {
		h.vars = slices.Clip(vars) // shared until the host gets more
		return
	}
	h.vars = append(h.vars, vars...)
}

func (grp *group) set(vars []value.Field) error {
	for _, f := range vars {
		if f.Key != "ansible_group_priority" {
			grp.vars = append(grp.vars, f)
			continue
		}
		number := strings.TrimSpace(f.Value.Canonical())
		if f.Value.Kind == value.Float {
			number, _, _ = strings.Cut(number, ".")
		}
		var err error
		grp.priority, err = strconv.Atoi(number)
		if err != nil {
			return f.Pos.Errorf("ansible_group_priority of %q is not a whole number", grp.name)
		}
	}
	return nil
}
