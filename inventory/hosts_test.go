package inventory_test

import (
	"testing"

	"github.com/keelson/keelson/inventory"
)

type roles = []inventory.Role

const (
	etcd      = inventory.Etcd
	control   = inventory.ControlPlane
	worker    = inventory.Worker
	reflector = inventory.RouteReflector
)

func TestKubespray(t *testing.T) {
	for _, g := range [][3]string{{"kube_control_plane", "kube_node", "calico_rr"}, {"kube-master", "kube-node", "calico-rr"}} {
		inv := load(t, `[all]
w1 ansible_host=192.0.2.3 etcd_member_name=""
e1 ansible_host=192.0.2.1 ip=10.0.0.1 access_ip=198.51.100.1
e2 ip=10.0.0.2 etcd_member_name=007 etcd_cert_alt_ips="['10.0.0.100']"
[etcd]
e2
e1
e2
[all:vars]
etcd_cert_alt_names=['etcd.example.com', '*.etcd.example.com']
[nodes]
printer
[`+g[0]+"]\ne1\n["+g[1]+"]\nw1\ne1\n["+g[2]+"]\nrr\n")
		equal(t, g[0], inv.Hosts, []inventory.Host{
			{Name: "e2", Roles: roles{etcd}, Address: "10.0.0.2", MemberName: "007", SANs: []string{"etcd.example.com", "*.etcd.example.com", "10.0.0.100"}},
			{
				Name: "e1", Roles: roles{etcd, control, worker}, Address: "10.0.0.1", AccessAddress: "198.51.100.1",
				SANs: []string{"etcd.example.com", "*.etcd.example.com"}, Connection: inventory.Connection{Address: "192.0.2.1"},
			},
			{Name: "w1", Roles: roles{worker}, Connection: inventory.Connection{Address: "192.0.2.3"}},
			{Name: "printer"},
			{Name: "rr", Roles: roles{reflector}},
		})
	}
}

func TestKubesprayIPv6(t *testing.T) {
	// YAML would make the unquoted address a number in base 60.
	const file = "etcd:\n  hosts:\n    e1: {ip: 10.0.0.1, ip6: 2001:0:0:0:0:0:0:1, access_ip6: '2001:db8::1'}\n"
	equal(t, "dual stack", load(t, file).Hosts[0].Address, "10.0.0.1")
	h := load(t, file+"  vars: {ipv4_stack: no}\n").Hosts[0]
	equal(t, "IPv6 alone", []string{h.Address, h.AccessAddress}, []string{"2001:0:0:0:0:0:0:1", "2001:db8::1"})
}

func TestGroupsThatKubesprayAddsGiveTheirVariables(t *testing.T) {
	inv := load(t, "[etcd]\ne\n[kube-node]\nw\n",
		"group_vars/k8s_cluster/main.yml", "ansible_user: ops", "group_vars/kube_node.yml", "ansible_port: 2222")
	equal(t, "worker", host(t, inv, "w").Connection, inventory.Connection{User: "ops", Port: 2222})
	equal(t, "member", host(t, inv, "e").Connection, inventory.Connection{})
	equal(t, "as declared", vars(t, inv, "w"), "{}")
	equal(t, "groups", inv.Groups, map[string][]string{"all": {"e", "w"}, "ungrouped": {}, "etcd": {"e"}, "kube-node": {"w"}})
}

func TestOpenShift(t *testing.T) {
	inv := load(t, `[OSEv3:children]
masters
nodes
[masters]
m1 openshift_ip=10.0.0.1 openshift_hostname=m1.internal
[new_etcd]
e2 etcd_ip=10.1.0.2 openshift_ip=10.0.0.2 etcd_hostname=e2.internal
[etcd]
m1
[nodes]
m1
[new_nodes]
n1 ip=203.0.113.9
[lb]
bastion
`)
	equal(t, "hosts", inv.Hosts, []inventory.Host{
		{Name: "m1", Roles: roles{etcd, control, worker}, Address: "10.0.0.1", SANs: []string{"m1.internal"}},
		{Name: "e2", Roles: roles{etcd}, Address: "10.1.0.2", MemberName: "e2.internal", SANs: []string{"e2.internal"}},
		{Name: "n1", Roles: roles{worker}},
		{Name: "bastion"},
	})
}

func TestOpaqueAddressesFailOnlyTheirHost(t *testing.T) {
	inv := load(t, `[etcd]
e1 ip="{{ lookup('env', 'IP') }}"
e2 ip=10.0.0.2 unrelated="{{ x }}"
[kube_node]
w1 etcd_cert_alt_names="{{ names }}"
[printers]
p1 ip=dhcp
`)
	wantError(t, host(t, inv, "e1").Err, "hosts:2: ip is a template")
	wantError(t, host(t, inv, "p1").Err, `hosts:7: ip "dhcp" is not`)
	equal(t, "errors", []error{host(t, inv, "e1").Connection.Err, host(t, inv, "e2").Err, host(t, inv, "w1").Err}, make([]error, 3))
}
