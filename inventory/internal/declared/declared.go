// Package declared is an inventory as its files declare it: groups, hosts and
// variables, before any of them is given a meaning.
package declared

import (
	"slices"

	"github.com/keelson/keelson/inventory/internal/source"
	"github.com/keelson/keelson/inventory/internal/value"
)

// An Inventory is what a reader found.
type Inventory struct {
	// Groups are in the order of their creation, "all" first.
	Groups []Group
	// Hosts are in the order of "all".
	Hosts []Host
	// Deep says that maps from several layers merge, and do not replace each other.
	Deep bool
}

// A Group lists its hosts, with those of its descendants.
type Group struct {
	Name  string
	Pos   source.Pos
	Hosts []string
}

// A Host has its variables in layers, the weakest first. Hosts share layers, so
// an inventory's size is not its hosts times its group variables.
type Host struct {
	Name   string
	Pos    source.Pos
	Layers [][]value.Field
	// VaultFile is the path of an encrypted file of this host's own variables, if any.
	VaultFile string
}

// Vars returns the variables of one of the inventory's hosts, merged.
func (inv *Inventory) Vars(h Host) value.Value {
	return merge(slices.Concat(h.Layers...), inv.Deep)
}

// merge makes a map of fields, which it overwrites.
func merge(fields []value.Field, deep bool) value.Value {
	if deep {
		earlier := map[string]value.Value{}
		for i, f := range fields {
			if old := earlier[f.Key]; old.Kind == value.Map && f.Value.Kind == value.Map {
				fields[i].Value = merge(slices.Concat(old.Fields, f.Value.Fields), true)
			}
			earlier[f.Key] = fields[i].Value
		}
	}
	return value.Value{Kind: value.Map, Fields: value.Unique(fields, nil)}
}

// Distinct removes repeats, in place.
func Distinct(names []string) []string {
	seen := make(map[string]bool, len(names))
	return slices.DeleteFunc(names, func(name string) bool {
		repeat := seen[name]
		seen[name] = true
		return repeat
	})
}
