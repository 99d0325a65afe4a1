package inventory_test

import (
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/inventory"
)

const kubeKeyCluster = `
apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
spec:
  hosts:
  - {name: node1, address: 192.0.2.1, internalAddress: "10.0.0.1,2001:db8::1", user: ops, password: "a{{b"}
  - {name: node2, internalAddress: 10.0.0.2, port: "2222", privateKeyPath: ~/key, timeout: 5}
  - name: node3
    address: node3.example.com
    internalAddress: ""
  - {name: registry, address: 192.0.2.4}
  roleGroups:
    etcd:
    - node2
    - node1
    - node2
    master: [node1]
    control-plane: [node2]
    worker:
    - node[2:3]
    registry: [registry]
---
apiVersion: installer.kubesphere.io/v1alpha1
kind: ClusterConfiguration
`

func TestKubeKeyCluster(t *testing.T) {
	type conn = inventory.Connection
	equal(t, "hosts", load(t, kubeKeyCluster).Hosts, []inventory.Host{
		{
			Name: "node2", Roles: roles{etcd, control, worker}, Address: "10.0.0.2",
			Connection: conn{Address: "10.0.0.2", Port: 2222, User: "root", KeyFile: "~/key", Timeout: 5 * time.Second},
		},
		{
			Name: "node1", Roles: roles{etcd, control}, Address: "10.0.0.1", SANs: []string{"2001:db8::1"},
			Connection: conn{Address: "192.0.2.1", Port: 22, User: "ops", Password: "a{{b", Sudo: true, SudoPassword: "a{{b"},
		},
		{Name: "node3", Roles: roles{worker}, AccessAddress: "node3.example.com", Connection: conn{Address: "node3.example.com", Port: 22, User: "root"}},
		{Name: "registry", Address: "192.0.2.4", Connection: conn{Address: "192.0.2.4", Port: 22, User: "root"}},
	})
	old := load(t, strings.Replace(kubeKeyCluster, "v1alpha2", "v1alpha1", 1))
	equal(t, "v1alpha1 keeps the order of hosts", old.Groups["etcd"], []string{"node1", "node2"})

	padded := load(t, strings.Replace(kubeKeyCluster, "node[2:3]", "node[02:03].lan", 1))
	equal(t, "padded range", padded.Groups["worker"], []string{"node2", "node3"})
	wantWarning(t, padded, "hosts:20: \"node[02:03].lan\" starts at \"node2\"")
}

const kubeKeyInventory = `
apiVersion: kubekey.kubesphere.io/v1
kind: Inventory
spec:
  vars:
    connector: {user: ops, port: 2200}
  hosts:
    a:
      connector: {host: 192.0.2.1, port: 2201, password: 007}
      internal_ipv4: 10.0.0.1
    b:
      internal_ipv6: 2001:db8::2
  groups:
    kube_worker:
      groups: [etcd, kube_control_plane]
      hosts: [localhost]
      vars: {connector: {user: notinherited}}
    etcd:
      hosts: [a]
      vars: {connector: {private_key: /key}}
    kube_control_plane:
      hosts: [b]
`

func TestKubeKeyInventory(t *testing.T) {
	type conn = inventory.Connection
	inv := load(t, kubeKeyInventory)
	equal(t, "hosts", inv.Hosts, []inventory.Host{
		{
			Name: "a", Roles: roles{etcd, worker}, Address: "10.0.0.1",
			Connection: conn{Address: "192.0.2.1", Port: 2201, User: "ops", Password: "007", KeyFile: "/key", Sudo: true, SudoPassword: "007"},
		},
		{Name: "b", Roles: roles{control, worker}, Address: "2001:db8::2", Connection: conn{Port: 2200, User: "ops", Sudo: true}},
		{Name: "localhost", Roles: roles{worker}, Connection: conn{Local: true, Sudo: true}},
	})
	equal(t, "workers", inv.Groups["kube_worker"], []string{"b", "a", "localhost"})
	equal(t, "vars", vars(t, inv, "a"),
		`{"connector":{"user":"ops","port":2201,"private_key":"/key","host":"192.0.2.1","password":"007"},"internal_ipv4":"10.0.0.1"}`)

	remote := load(t, strings.Replace(kubeKeyInventory, "    b:", "    localhost: {connector: {host: 192.0.2.9}}\n    b:", 1))
	equal(t, "a localhost that is elsewhere", host(t, remote, "localhost").Connection.Local, false)
}

func TestKubeKeyMistakes(t *testing.T) {
	for _, c := range []struct{ file, from, to, want string }{
		{kubeKeyCluster, "node[2:3]", "node[2:999999999]", `hosts:20: host "node4" is in a role but not in "hosts"`},
		{kubeKeyCluster, "name: registry", "name: node1", `hosts:11: host "node1" is already listed on line 6`},
		{kubeKeyCluster, "registry, address", "registry, host", `hosts:11: host "registry" has neither`},
		{kubeKeyCluster, "master: [node1]", "master: node1", `hosts:17: "master" must be a list`},
		{kubeKeyCluster, "v1alpha2", "v9", `version "v9" of KubeKey's Cluster is not known`},
		{kubeKeyCluster, "kubekey.kubesphere.io", "cluster.x-k8s.io", "holds no KubeKey Cluster or Inventory"},
		{kubeKeyCluster, "---", "---" + kubeKeyInventory + "---", "hosts:23: the file describes a second cluster"},
		{kubeKeyInventory, "hosts: [b]", "groups: [kube_worker]", "descendant of itself"},
		{kubeKeyInventory, "internal_ipv6: 2001:db8::2", "connector: 192.0.2.2", `hosts:12: "connector" must be a map`},
	} {
		_, err := inventory.Load(write(t, strings.Replace(c.file, c.from, c.to, 1)), inventory.Options{})
		wantError(t, err, c.want)
	}
	for _, c := range []struct{ from, to, want string }{
		{"hosts: [b]", "hosts: [c]", `hosts:22: host "c" is not in spec.hosts`},
		{"hosts: [b]", "host: [b]", `hosts:22: "host" in the group "kube_control_plane" is skipped`},
		{"groups: [etcd,", "groups: [ectd,", `hosts:15: the group "ectd" is not declared`},
		{"hosts: [b]", "hosts: [a]\n      vars: {connector: {private_key: /other}}", "hosts:23: connector.private_key differs from the one on line 20"},
	} {
		wantWarning(t, load(t, strings.Replace(kubeKeyInventory, c.from, c.to, 1)), c.want)
	}
}
