package kubekey

import (
	"slices"

	"github.com/keelson/keelson/inventory/internal/declared"
	"github.com/keelson/keelson/inventory/internal/source"
	"github.com/keelson/keelson/inventory/internal/value"
)

type group struct {
	body    value.Field
	own     []string
	members []string
	height  int // of the groups below it
	open    bool
	done    bool
}

// inventory reads an Inventory.
func (b *builder) inventory(spec value.Value) {
	b.inv.Deep = true
	for _, f := range b.section(spec, "hosts", value.Map).Fields {
		vars := b.expect(f, value.Map)
		b.section(vars, "connector", value.Map)
		b.addHost(f.Key, f.Pos, vars.Fields)
	}
	bodies := b.section(spec, "groups", value.Map).Fields
	groups := make(map[string]*group, len(bodies))
	for _, f := range bodies {
		groups[f.Key] = &group{body: f, own: b.ownHosts(f)}
	}
	for _, f := range bodies {
		b.gather(groups[f.Key], groups, 0)
		b.inv.Groups = append(b.inv.Groups, declared.Group{Name: f.Key, Pos: f.Pos, Hosts: groups[f.Key].members})
	}
	if b.err == nil {
		b.layer(spec, bodies, groups)
	}
}

// ownHosts returns the hosts that a group lists, and declares the new ones.
func (b *builder) ownHosts(body value.Field) (hosts []string) {
	for _, f := range b.expect(body, value.Map).Fields {
		if f.Key != "hosts" && f.Key != "groups" && f.Key != "vars" {
			b.reader.Warnf(f.Pos, `%s in the group %q is skipped, because only "hosts", "groups" and "vars" belong there`, source.Quote(f.Key), body.Key)
		}
	}
	for _, item := range b.section(body.Value, "hosts", value.List).Fields {
		name := b.name(item)
		if _, listed := b.index[name]; !listed {
			if name != "localhost" {
				b.reader.Warnf(item.Pos, "host %s is not in spec.hosts, so it is reached by its name; check its spelling", source.Quote(name))
			}
			b.addHost(name, item.Pos, nil)
		}
		hosts = append(hosts, name)
	}
	return declared.Distinct(hosts)
}

// gather sets a group's members: those of its subgroups, the last one first,
// and then its own.
func (b *builder) gather(g *group, groups map[string]*group, depth int) {
	if depth+g.height > source.MaxDepth {
		b.fail(g.body.Pos, "groups are nested past the limit of %d levels", source.MaxDepth)
	}
	if g.done || b.err != nil {
		return
	}
	g.open = true
	for _, item := range slices.Backward(b.section(g.body.Value, "groups", value.List).Fields) {
		switch sub := groups[b.name(item)]; {
		case sub == nil:
			b.reader.Warnf(item.Pos, "the group %s is not declared, so it is empty", source.Quote(item.Value.Text))
		case sub.open:
			b.fail(item.Pos, "making %q a subgroup of %q makes it a descendant of itself", sub.body.Key, g.body.Key)
		default:
			b.gather(sub, groups, depth+1)
			if b.spend(item.Pos, len(sub.members)) {
				g.members, g.height = append(g.members, sub.members...), max(g.height, sub.height+1)
			}
		}
	}
	g.members = declared.Distinct(append(g.members, g.own...))
	g.open, g.done = false, true
}

// layer puts spec.vars, and the variables of the groups that list a host
// directly, beneath the host's own.
func (b *builder) layer(spec value.Value, bodies []value.Field, groups map[string]*group) {
	below := make([][][]value.Field, len(b.inv.Hosts))
	global := b.section(spec, "vars", value.Map)
	b.section(global, "connector", value.Map)
	if len(global.Fields) > 0 {
		for i := range below {
			below[i] = append(below[i], global.Fields)
		}
	}
	// KubeKey takes a host's groups in no fixed order, so they must agree on
	// how to reach it.
	type setting struct{ host, key string }
	first := map[setting]*value.Field{}
	for _, body := range bodies {
		vars := b.section(body.Value, "vars", value.Map)
		reach := b.section(vars, "connector", value.Map).Fields
		for _, name := range groups[body.Key].own {
			if len(vars.Fields) == 0 || !b.spend(body.Pos, len(reach)) {
				break
			}
			below[b.index[name]] = append(below[b.index[name]], vars.Fields)
			for i, f := range reach {
				other := first[setting{name, f.Key}]
				if other == nil {
					first[setting{name, f.Key}] = &reach[i]
				} else if other.Value.Text != f.Value.Text {
					b.reader.Warnf(f.Pos, "connector.%s differs from the one on line %d for a host of both groups; the later one is used, but KubeKey may take either", f.Key, other.Pos.Line)
				}
			}
		}
	}
	for i := range b.inv.Hosts {
		b.inv.Hosts[i].Layers = append(below[i], b.inv.Hosts[i].Layers...)
	}
}
