package inventory

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson/keelson/inventory/internal/ansible"
	"github.com/keelson/keelson/inventory/internal/source"
	"github.com/keelson/keelson/inventory/internal/value"
)

// warnOfMistakes warns of what is valid but probably not meant.
func warnOfMistakes(r *source.Reader, where source.Pos, inv *Inventory, d *dialect) {
	warnOfGroups(r, inv, d)
	for _, h := range inv.declared.Hosts {
		// Kubespray's bastion, and a lone server, are named like their own group.
		if members, isGroup := inv.Groups[h.Name]; isGroup && (len(members) != 1 || members[0] != h.Name) {
			r.Warnf(h.Pos, "%q is read as a host, but it is also a group; to include a group, list it under children", h.Name)
		}
	}
	warnOfSharedAddresses(r, where, inv.Hosts)
	switch {
	case len(inv.Hosts) == 0:
		r.Warnf(where, "the inventory has no hosts")
	case !slices.ContainsFunc(inv.Hosts, func(h Host) bool { return len(h.Roles) > 0 }):
		r.Warnf(where, "no host has a role; roles come from groups such as %s, %s and %s", d.groups[Etcd][0], d.groups[ControlPlane][0], d.groups[Worker][0])
	case !inv.Hosts[0].Has(Etcd):
		r.Warnf(where, "no host is in the group etcd")
	}
}

// warnOfGroups warns of groups that look as if they gave a role, if one of their
// hosts lacks it.
func warnOfGroups(r *source.Reader, inv *Inventory, d *dialect) {
	for _, role := range allRoles() {
		names := d.groups[role]
		if len(names) == 0 {
			continue
		}
		lookalikes := slices.Concat(names, commonNames(role))
		has := map[string]bool{}
		for _, h := range inv.Hosts {
			has[h.Name] = h.Has(role)
		}
		for _, g := range inv.declared.Groups {
			if !slices.ContainsFunc(lookalikes, func(name string) bool { return resembles(g.Name, name) }) || slices.Contains(names, g.Name) {
				continue
			}
			if slices.ContainsFunc(g.Hosts, func(name string) bool { return !has[name] }) {
				r.Warnf(g.Pos, "the group %+q gives no role; for the role %s, name it %q", g.Name, role, names[0])
			}
		}
	}
}

// commonNames returns what other installers call a role's group.
func commonNames(role Role) []string {
	switch role {
	case ControlPlane:
		return []string{"masters", "control_plane", "kube_control_plane", "kube_master"}
	case Worker:
		return []string{"nodes", "workers", "kube_node", "kube_worker"}
	}
	return nil
}

func warnOfSplitValues(r *source.Reader, fields []value.Field) {
	for i := range fields {
		if cause := splitValueCause(fields, i); cause != "" {
			r.Warnf(fields[i].Pos, "%s", cause)
		}
	}
}

// warnOfUnusedVariable warns of a variable that looks as if it had a meaning.
func warnOfUnusedVariable(r *source.Reader, d *dialect, f value.Field) {
	const shortest = 7 // "ip" and "port" are one typo away from many proper names
	for _, names := range d.variables {
		for _, name := range names {
			misspelt := len(name) >= shortest && resembles(f.Key, name)
			if misspelt || strings.EqualFold(f.Key, name) {
				r.Warnf(f.Pos, "the variable %+q has no effect; is %s meant?", f.Key, name)
				return
			}
		}
	}
	if isEtcdVariable(f.Key) && f.Value.Kind != value.Null {
		r.Warnf(f.Pos, "Keelson does not use the etcd setting %+q", f.Key)
	}
}

// splitValueCause says why field i of a YAML map is probably no variable but a piece of a
// value, and so perhaps of a password. It returns "" if it is not.
func splitValueCause(fields []value.Field, i int) string {
	switch f := &fields[i]; {
	case f.Value.Kind != value.Null || f.Value.Text != "":
	case strings.ContainsAny(f.Key, ":="):
		return `a variable has no value and so no effect; write "name: value", with a space after the colon`
	case followsPassword(fields, i):
		return "a password within {...} ends at the first comma; put it in quotes"
	}
	return ""
}

// followsPassword reports whether only bare keys lie between a password and field
// i, on one line.
func followsPassword(fields []value.Field, i int) bool {
	const mostCommas = 8
	for _, f := range slices.Backward(fields[max(0, i-mostCommas):i]) {
		if f.Pos != fields[i].Pos || f.Value.Kind != value.Null {
			return f.Pos == fields[i].Pos && isPassword(f.Key)
		}
	}
	return false
}

func isPassword(name string) bool { return name == "password" || ansible.IsPassword(name) }

// resembles reports whether two names are equal but for case, "-" in place of
// "_", and one letter that is added, left out, changed or swapped with the next.
func resembles(x, y string) bool {
	if len(x) > 3*len(y)+4 {
		return false
	}
	fold := func(s string) []rune { return []rune(strings.ReplaceAll(strings.ToLower(s), "-", "_")) }
	a, b := fold(x), fold(y)
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return len(a) <= 1 && len(b) <= 1 || len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
}

// warnOfSharedAddresses warns of two names for one machine, which would each
// overwrite the other's files.
func warnOfSharedAddresses(r *source.Reader, where source.Pos, hosts []Host) {
	first := make(map[string]int, len(hosts))
	warned := make([]bool, len(hosts))
	compare := func(what string, of func(*Host) string) {
		clear(first)
		for i := range hosts {
			address := of(&hosts[i])
			if address == "" || len(hosts[i].Roles) == 0 {
				continue
			}
			if other, taken := first[address]; !taken {
				first[address] = i
			} else if !warned[i] {
				r.Warnf(where, "hosts %q and %q have the same %s, %s", hosts[other].Name, hosts[i].Name, what, address)
				warned[i] = true
			}
		}
	}
	compare("SSH address", func(h *Host) string {
		c := &h.Connection
		if c.Local {
			return "this machine"
		}
		address := canonical(cmp.Or(c.Address, h.Name))
		if c.Port == 0 || c.Port == 22 {
			return address
		}
		return net.JoinHostPort(address, strconv.Itoa(c.Port))
	})
	compare("address", func(h *Host) string { return canonical(h.Address) })
	compare("access address", func(h *Host) string { return canonical(cmp.Or(h.AccessAddress, h.Address)) })
}

func canonical(address string) string {
	if ip, err := netip.ParseAddr(address); err == nil {
		return ip.Unmap().String()
	}
	return strings.ToLower(strings.TrimSuffix(address, "."))
}
