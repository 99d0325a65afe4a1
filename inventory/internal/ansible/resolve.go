package ansible

import (
	"cmp"
	"slices"

	"github.com/keelson/keelson/inventory/internal/declared"
	"github.com/keelson/keelson/inventory/internal/source"
	"github.com/keelson/keelson/inventory/internal/value"
)

// Resolve works out each group's members and each host's variables.
func (g *Graph) Resolve(files *VarFiles) (*declared.Inventory, error) {
	g.reconcile()
	if err := g.measure(); err != nil {
		return nil, err
	}
	// Taking the groups from the weakest to the strongest leaves each host with
	// its groups in the order of their precedence.
	ranked := slices.SortedFunc(slices.Values(g.groups), func(a, b *group) int {
		return cmp.Or(cmp.Compare(a.depth, b.depth), cmp.Compare(a.priority, b.priority), cmp.Compare(a.name, b.name))
	})
	members := make(map[*group][]string, len(ranked))
	for _, grp := range ranked {
		var err error
		members[grp], err = g.members(grp)
		if err != nil {
			return nil, err
		}
	}
	inv := &declared.Inventory{Hosts: make([]declared.Host, len(g.hosts))}
	for _, grp := range g.groups {
		inv.Groups = append(inv.Groups, declared.Group{Name: grp.name, Pos: grp.pos, Hosts: members[grp]})
	}
	for i, name := range members[g.all] {
		h := g.hostNamed[name]
		layers, err := h.layers(files)
		if err != nil {
			return nil, err
		}
		inv.Hosts[i] = declared.Host{Name: name, Pos: h.pos, Layers: layers, VaultFile: files.vaultFile(name)}
	}
	return inv, nil
}

// vaultFile returns an encrypted variables file that is meant for one host: its own,
// or that of a group with its name, as a bastion has.
func (files *VarFiles) vaultFile(name string) string {
	return cmp.Or(files.hosts.vaultFile[name], files.groups.vaultFile[name])
}

// Join adds hosts to a group, as a playbook does while it runs. The next Resolve
// gives them that group's variables.
func (g *Graph) Join(name string, hosts []string) {
	grp := g.group(name, source.Pos{})
	for _, h := range hosts {
		grp.hosts = append(grp.hosts, g.hostNamed[h])
	}
}

// HasVars reports whether a group has variables, or a file for them.
func (g *Graph) HasVars(name string, files *VarFiles) bool {
	grp := g.groupNamed[name]
	return grp != nil && len(grp.vars) > 0 || len(files.groups.candidates(name)) > 0
}

// reconcile puts every group under "all", leaves in "ungrouped" just the hosts
// that have no other group, and forgets what an earlier Resolve worked out.
func (g *Graph) reconcile() {
	for _, grp := range g.groups {
		grp.depth, grp.visited = 0, nil
		if grp != g.all && len(grp.parents) == 0 {
			adopt(g.all, grp, grp.pos)
		}
	}
	g.ungrouped.hosts = slices.DeleteFunc(g.ungrouped.hosts, func(h *host) bool { return h.grouped })
	for _, h := range g.hosts {
		h.memberOf = h.memberOf[:0]
		if !h.grouped {
			g.ungrouped.hosts = append(g.ungrouped.hosts, h)
		}
	}
}

// measure sets each group's depth, and refuses cycles.
func (g *Graph) measure() error {
	measured := make(map[*group]int, len(g.groups)) // how many of a group's parents are done
	for queue := []*group{g.all}; len(queue) > 0; queue = queue[1:] {
		for _, child := range queue[0].children {
			child.depth = max(child.depth, queue[0].depth+1)
			if child.depth > source.MaxDepth {
				return child.at.Errorf("groups are nested past the limit of %d levels", source.MaxDepth)
			}
			measured[child.group]++
			if measured[child.group] == len(child.parents) {
				queue = append(queue, child.group)
			}
		}
	}
	stuck := func(grp *group) bool { return measured[grp] < len(grp.parents) }
	i := slices.IndexFunc(g.groups, stuck)
	if i < 0 {
		return nil
	}
	// Each stuck group has a stuck parent, so climbing must come round again.
	seen := map[*group]bool{}
	for grp := g.groups[i]; ; {
		seen[grp] = true
		parent := grp.parents[slices.IndexFunc(grp.parents, func(l link) bool { return stuck(l.group) })]
		if seen[parent.group] {
			return parent.at.Errorf("making %q a child of %q makes it a descendant of itself", grp.name, parent.name)
		}
		grp = parent.group
	}
}

// members returns a group's own hosts and then its descendants', breadth first,
// and notes the group in each of them.
func (g *Graph) members(root *group) ([]string, error) {
	names := make([]string, 0, len(root.hosts))
	for queue := []*group{root}; len(queue) > 0; queue = queue[1:] {
		grp := queue[0]
		if err := g.reader.Spend(cmp.Or(root.pos, grp.pos), len(grp.hosts)+len(grp.children)); err != nil {
			return nil, err
		}
		for _, h := range grp.hosts {
			if n := len(h.memberOf); n == 0 || h.memberOf[n-1] != root {
				h.memberOf = append(h.memberOf, root)
				names = append(names, h.name)
			}
		}
		for _, child := range grp.children {
			if child.visited != root {
				child.visited = root
				queue = append(queue, child.group)
			}
		}
	}
	return names, nil
}

// layers returns the host's variables, the weakest first: its groups' in the
// inventory, their files, its own in the inventory, and its files.
func (h *host) layers(files *VarFiles) ([][]value.Field, error) {
	var layers [][]value.Field
	add := func(vars []value.Field) {
		if len(vars) > 0 {
			layers = append(layers, vars)
		}
	}
	for _, grp := range h.memberOf {
		add(grp.vars)
	}
	for _, grp := range h.memberOf {
		vars, err := files.groups.read(grp.name)
		if err != nil {
			return nil, err
		}
		add(vars)
	}
	add(h.vars)
	vars, err := files.hosts.read(h.name)
	add(vars)
	return layers, err
}
