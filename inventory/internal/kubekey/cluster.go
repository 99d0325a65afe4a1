package kubekey

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"

	"github.com/keelson/keelson/inventory/internal/declared"
	"github.com/keelson/keelson/inventory/internal/source"
	"github.com/keelson/keelson/inventory/internal/value"
)

// cluster reads a Cluster. In v1alpha1, a role's hosts are in the order of
// spec.hosts.
func (b *builder) cluster(spec value.Value, hostOrder bool) {
	for _, item := range b.section(spec, "hosts", value.List).Fields {
		name := item.Value.Get("name")
		if name == nil {
			b.fail(item.Pos, `each of "hosts" is a map with a "name"`)
			return
		}
		if item.Value.At("address").Text == "" && item.Value.At("internalAddress").Text == "" {
			b.fail(item.Pos, `host %s has neither "address" nor "internalAddress"`, source.Quote(name.Value.Text))
		}
		b.addHost(b.name(*name), item.Pos, item.Value.Fields)
	}
	for _, role := range b.section(spec, "roleGroups", value.Map).Fields {
		var hosts []string
		for _, item := range b.expect(role, value.List).Fields {
			hosts = append(hosts, b.roleHosts(item)...)
		}
		if hostOrder {
			slices.SortFunc(hosts, func(x, y string) int { return cmp.Compare(b.index[x], b.index[y]) })
		}
		b.inv.Groups = append(b.inv.Groups, declared.Group{Name: role.Key, Pos: role.Pos, Hosts: declared.Distinct(hosts)})
	}
}

var hostRange = regexp.MustCompile(`^(.*?)\[([0-9]{1,9}):([0-9]{1,9})\](.*)$`)

// roleHosts returns the hosts of one item in a role. Unlike Ansible, KubeKey
// pads no number and drops what follows a range.
func (b *builder) roleHosts(item value.Field) (hosts []string) {
	text, hint := b.name(item), ""
	add := func(name string) bool {
		if _, listed := b.index[name]; !listed {
			b.fail(item.Pos, `host %s is in a role but not in "hosts"%s`, source.Quote(name), hint)
		}
		hosts = append(hosts, name)
		return b.spend(item.Pos, 1)
	}
	m := hostRange.FindStringSubmatch(text)
	if m == nil {
		add(text)
		return hosts
	}
	first, _ := strconv.Atoi(m[2])
	last, _ := strconv.Atoi(m[3])
	if m[4] != "" || m[2] != strconv.Itoa(first) {
		hint = "; KubeKey drops a range's leading zeros and whatever follows it"
		b.reader.Warnf(item.Pos, "%s starts at %s%s", source.Quote(text), source.Quote(m[1]+strconv.Itoa(first)), hint)
	}
	if first > last {
		b.reader.Warnf(item.Pos, "%s gives no hosts, because its range runs backwards", source.Quote(text))
	}
	for i := first; i <= last; i++ {
		if !add(m[1] + strconv.Itoa(i)) {
			break
		}
	}
	return hosts
}
