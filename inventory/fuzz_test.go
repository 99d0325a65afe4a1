package inventory

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/inventory/internal/source"
)

// loadText is Load without the file system.
func loadText(data []byte) (*Inventory, error) {
	file := source.In("hosts")
	text, err := source.Decode(file, data)
	if err != nil {
		return nil, err
	}
	l, err := newLoader(Options{})
	if err != nil {
		return nil, err
	}
	// An input may ask for 250,000 hosts in a few bytes. With most of the budget
	// spent, every input is quick, and a slow one is a fault.
	if err := l.reader.Spend(file, source.MaxEntries-10_000); err != nil {
		return nil, err
	}
	if err := l.read(file, text); err != nil {
		return nil, err
	}
	return l.finish(file)
}

// fuzzLoad checks that any input gives an error that names the file, or an
// inventory that is consistent and can be listed.
func fuzzLoad(f *testing.F, prefix string, seeds ...string) {
	for _, s := range seeds {
		if _, err := loadText([]byte(prefix + s)); err != nil {
			f.Fatalf("a seed does not load: %v", err)
		}
		f.Add([]byte(s))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		inv, err := loadText(append([]byte(prefix), data...))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "hosts:") {
				t.Fatalf("the error does not name the file: %v", err)
			}
			return
		}
		names := map[string]bool{}
		for _, h := range inv.Hosts {
			names[h.Name] = true
			if strings.ContainsAny(h.Name+h.Address+h.AccessAddress+h.MemberName+h.Connection.Address, "/ \n$`'\"\\,=;") {
				t.Fatalf("unsafe text was let through: %+v", h)
			}
		}
		if len(names) != len(inv.Hosts) || len(names) != len(inv.Groups["all"]) {
			t.Fatalf("%d names, %d hosts, %d in all", len(names), len(inv.Hosts), len(inv.Groups["all"]))
		}
		for group, hosts := range inv.Groups {
			if len(setOf(hosts)) != len(hosts) || slices.ContainsFunc(hosts, func(h string) bool { return !names[h] }) {
				t.Fatalf("the group %q has a repeated or unknown host: %q", group, hosts)
			}
		}
		var out bytes.Buffer
		if err := inv.WriteJSON(&out, JSONOptions{}); err != nil || !json.Valid(out.Bytes()) {
			t.Fatalf("WriteJSON: %v\n%s", err, &out)
		}
	})
}

func FuzzINI(f *testing.F) {
	fuzzLoad(f, "",
		"[etcd]\nn[01:03]:22 ip=10.0.0.1 a='b c' d=\"e\\\"\" # f\n[2001:db8::1]:22\n[kube_node:children]\netcd\n",
		"bastion ansible_host=b\n[etcd]\nr[a:c:2]\n[all:vars]\nansible_become=yes\nansible_password=007\nansible_ssh_extra_args='-o Port=2'\n",
		"[g:vars]\nv={'a': [1, -2.5e3, (None,), {0x1f}], 2: r'\\d' '''\\x41\\101\\u00e9'''} # c\nansible_group_priority=2\n[g]\nh\n",
		"\xff\xfe[\x00g\x00]\x00\r\x00\n\x00h\x00")
}

func FuzzYAML(f *testing.F) {
	fuzzLoad(f, "---\n",
		"all:\n  vars: &v\n    a: [010, 1:30, 1.10, yes, ~, 2024-01-01 1:00:00.5 -3]\n  children:\n    etcd:\n      hosts:\n        n[1:2]:22:\n          <<: [*v]\n          ip: 10.0.0.1\n",
		"etcd:\n  hosts:\n    a: {etcd_cert_alt_names: [b, '{{ c }}'], p: !vault x, u: !unsafe [y], f: !!float 1}\n  children: g # c\n",
		"nodes:\n  hosts:\n    a:\n      openshift_ip: \"10.0.0.1\"\n      t: |\n        x\n      l:\n      - 1\n      - k: v\n")
}

func FuzzJSON(f *testing.F) {
	fuzzLoad(f, "{",
		`"all": {"hosts": {"a": {"v": [1e3, -0, true, null, "\u00e9\n"]}}, "children": {"etcd": {"hosts": "a"}}}}`,
		`"_meta": {"hostvars": {"a": {"p": {"__ansible_vault": "x"}}}}, "all": {"children": ["etcd"], "vars": {}}, "etcd": {"hosts": ["a"]}, "g": ["b"]}`)
}

func FuzzKubeKey(f *testing.F) {
	fuzzLoad(f, "apiVersion: kubekey.kubesphere.io/",
		"v1alpha2\nkind: Cluster\nspec:\n  hosts:\n  - {name: n1, address: a, internalAddress: '10.0.0.1,::2', port: 2, user: u, password: 007}\n  roleGroups:\n    etcd:\n    - n[1:1]\n---\nkind: X\n",
		"v1\nkind: Inventory\nspec:\n  vars: {connector: {user: u}}\n  hosts:\n    a: {connector: {host: b}, internal_ipv4: 10.0.0.1}\n  groups:\n    etcd: {hosts: [a, localhost], groups: [g], vars: {connector: {port: 2}}}\n    g: {hosts: [a]}\n")
}

func FuzzMatch(f *testing.F) {
	inv, err := loadText([]byte("::1\n[etcd]\nn[1:3]\n[kube_node]\nn[3:5]\n[empty]\n"))
	if err != nil {
		f.Fatal(err)
	}
	for _, s := range []string{"etcd[0:1]:&n*:!n[!1]", "~n[1-3],!::1,worker[-1]", "ops@[::1]:22,ssh://b"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if hops, err := parseJump(text, ""); err == nil && (Connection{Jump: hops}).check(0) != nil {
			t.Fatalf("parseJump let through %+v", hops)
		}
		names, err := inv.Match(strings.ReplaceAll(text, "@", "")) // "@" would open a file
		if (err == nil) != (len(names) > 0) || len(setOf(names)) != len(names) {
			t.Fatalf("Match = %q, %v", names, err)
		}
		for _, name := range names {
			if _, ok := inv.Host(name); !ok {
				t.Fatalf("Match made up %q", name)
			}
		}
	})
}
