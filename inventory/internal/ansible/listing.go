package ansible

import (
	"github.com/keelson/keelson/inventory/internal/source"
	"github.com/keelson/keelson/inventory/internal/value"
)

// readListing adds what ansible-inventory --list or an inventory script prints.
// Its hosts and children are lists, and its names hold no ranges.
func (g *Graph) readListing(root value.Value) error {
	for _, f := range root.Fields {
		if f.Key != "_meta" {
			if err := g.readListed(f); err != nil {
				return err
			}
		}
	}
	hostvars := root.At("_meta").Get("hostvars")
	if hostvars == nil {
		return nil
	}
	if hostvars.Value.Kind != value.Map {
		return hostvars.Pos.Errorf(`"hostvars" must map each host to its variables`)
	}
	for _, f := range hostvars.Value.Fields {
		if f.Value.Kind != value.Map {
			return f.Pos.Errorf("the variables of host %s must be a map", source.Quote(f.Key))
		}
		h, err := g.host(f.Key, 0, f.Pos)
		if err != nil {
			return err
		}
		h.set(f.Value.Fields)
	}
	return nil
}

func (g *Graph) readListed(body value.Field) error {
	grp := g.group(body.Key, body.Pos)
	hosts, children, vars := body.Value.At("hosts"), body.Value.At("children"), body.Value.At("vars")
	if body.Value.Kind != value.Map {
		hosts = body.Value // a script may give just the list
	}
	varsFit := vars.Kind == value.Map || vars.Kind == value.Null
	if !isNames(hosts) || !isNames(children) || !varsFit {
		return body.Pos.Errorf(`in a listing, the group %s has the lists of names "hosts" and "children", and the map "vars"`, source.Quote(body.Key))
	}
	for _, f := range hosts.Fields {
		if err := g.addHost(grp, f.Value.Text, 0, nil, f.Pos); err != nil {
			return err
		}
	}
	for _, f := range children.Fields {
		if err := g.addChild(grp, g.group(f.Value.Text, f.Pos), f.Pos); err != nil {
			return err
		}
	}
	if err := g.checkGroups(body.Pos); err != nil {
		return err
	}
	return grp.set(vars.Fields)
}

func isNames(v value.Value) bool {
	for _, f := range v.Fields {
		if f.Value.Kind != value.String && f.Value.Kind != value.Verbatim {
			return false
		}
	}
	return v.Kind == value.List || v.Kind == value.Null
}
