package inventory

import (
	"cmp"
	"slices"
	"strings"

	"github.com/keelson/keelson/inventory/internal/declared"
	"github.com/keelson/keelson/inventory/internal/source"
)

// hosts gives each declared host its roles, its addresses and its connection.
func (l *loader) hosts(inv *declared.Inventory, d *dialect, groups map[string][]string) ([]Host, error) {
	hosts, origins := arrange(inv, d, groups)
	filter := newSettingsFilter(&l.reader, d, l.dir)
	login := login{opts: l.opts, jump: l.jump, dialect: d, split: map[string]arguments{}, overridden: map[setting]*overridden{}}
	if i := findBastion(hosts, d, groups); i >= 0 {
		bastion, err := filter.lookup(origins[i])
		if err != nil {
			return nil, err
		}
		login.setBastion(hosts[i].Name, &bastion)
	}
	var found problems
	for i := range hosts {
		h, origin := &hosts[i], origins[i]
		if err := checkName(h.Name); err != nil {
			found.add(origin.Pos.Errorf("the name of host %s %w", source.Quote(h.Name), err))
			continue
		}
		cluster, err := filter.lookup(origin)
		if err != nil {
			return nil, err
		}
		ssh := cluster
		if len(h.Roles) > 0 {
			h.Declared = cluster.declared()
		}
		h.setAddresses(&cluster)
		h.Connection = login.connection(h.Name, &ssh)
		h.Err = cluster.err()
		// An inventory may also hold machines that have nothing to do with the
		// cluster, and what they mean by "ip" is their own affair.
		if err := cmp.Or(cluster.mistake, ssh.mistake); err != nil && len(h.Roles) > 0 {
			found.add(err)
		}
	}
	login.warnOfUnusedOptions(&l.reader)
	return hosts, found.err()
}

// arrange returns the hosts with their names and roles, the etcd members first,
// and beside each one its declaration.
func arrange(inv *declared.Inventory, d *dialect, groups map[string][]string) ([]Host, []*declared.Host) {
	hosts := make([]Host, 0, len(inv.Hosts))
	index := make(map[string]int, len(inv.Hosts))
	for _, group := range append(slices.Clone(d.groups[Etcd]), "all") {
		for _, name := range groups[group] {
			if _, placed := index[name]; !placed {
				index[name] = len(hosts)
				hosts = append(hosts, Host{Name: name})
			}
		}
	}
	for _, role := range allRoles() {
		for _, group := range d.groups[role] {
			for _, name := range groups[group] {
				if h := &hosts[index[name]]; !h.Has(role) {
					h.Roles = append(h.Roles, role)
				}
			}
		}
	}
	origins := make([]*declared.Host, len(hosts))
	for i, h := range inv.Hosts {
		origins[index[h.Name]] = &inv.Hosts[i]
	}
	return hosts, origins
}

// findBastion returns the index of the host "bastion", or else of the first host
// in that group, or -1.
func findBastion(hosts []Host, d *dialect, groups map[string][]string) int {
	if !d.bastion {
		return -1
	}
	i := slices.IndexFunc(hosts, func(h Host) bool { return h.Name == "bastion" })
	if group := groups["bastion"]; i < 0 && len(group) > 0 {
		i = slices.IndexFunc(hosts, func(h Host) bool { return h.Name == group[0] })
	}
	return i
}

func (h *Host) setAddresses(l *lookup) {
	listen := address
	switch {
	case l.dialect.kubeKey:
		h.setKubeKeyAddresses(l)
	case l.flag(l.pick(ipv4Stack), true):
		h.Address, h.AccessAddress = l.text(address, checkIP), l.text(accessAddress, checkEndpoint)
	default:
		listen = address6
		h.Address, h.AccessAddress = l.text(address6, checkIP), l.text(accessAddress6, checkEndpoint)
	}
	if !h.Has(Etcd) {
		h.SANs = nil
		return
	}
	l.noDefaultIfEncrypted(listen)
	h.MemberName = l.text(memberName, checkLabels)
	h.SANs = slices.Concat(h.SANs, l.list(dnsName, checkSAN), l.list(altNames, checkSAN), l.list(altAddresses, checkIP))
}

// setKubeKeyAddresses takes the first address of a dual-stack host as its
// address, and the second as a SAN.
func (h *Host) setKubeKeyAddresses(l *lookup) {
	var first, second string
	if l.dialect.cluster {
		first, second = splitPair(l.checked(cmp.Or(l.filled(address), l.pick(sshAddress)), writeIt, checkPair))
	} else {
		first, second = l.text(address, checkIP), l.text(address6, checkIP)
		if first == "" {
			first, second = second, ""
		}
	}
	if checkIP(first) == nil {
		h.Address = first
	} else {
		h.AccessAddress = first
	}
	if second != "" {
		h.SANs = []string{second}
	}
}

// splitPair splits KubeKey's "IPv4,IPv6".
func splitPair(s string) (first, second string) {
	first, second, _ = strings.Cut(s, ",")
	return strings.TrimSpace(first), strings.TrimSpace(second)
}

func checkPair(s string) error {
	first, second := splitPair(s)
	if second != "" {
		return cmp.Or(checkIP(first), checkIP(second))
	}
	return checkEndpoint(first)
}
