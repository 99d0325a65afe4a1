package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const inventoryToShow = `[all]
bastion ansible_host=192.0.2.9 ansible_port=2222
[etcd]
e1 ansible_host=192.0.2.1 ansible_user=ops ansible_password=hunter2 ansible_become=yes ip=10.0.0.1 etcd_member_name=one
[kube_node]
w1 access_ip=10.0.0.2
w2 ansible_host="{{ x }}"
[kube_contrl_plane]
e1
`

func TestInventoryTable(t *testing.T) {
	stdout, stderr := newOperator(t, nil, inventoryToShow).run(exitDone, "inventory")
	want := `HOST     ROLES      ADDRESS                             LOGIN
e1       etcd(one)  10.0.0.1                            ops@192.0.2.1 via 192.0.2.9:2222, sudo
bastion  -          -                                   192.0.2.9:2222
w1       worker     default route, dialled as 10.0.0.2  w1 via 192.0.2.9:2222
w2       worker     default route                       unusable
`
	if diff := cmp.Diff(want, stdout); diff != "" {
		t.Errorf("table (-want +got):\n%s", diff)
	}
	for _, warning := range []string{`hosts:8: the group "kube_contrl_plane" gives no role`, "hosts:7: ansible_host is a template"} {
		if !strings.Contains(stderr, warning) {
			t.Errorf("no warning with %q in:\n%s", warning, stderr)
		}
	}
}

func TestInventoryJSON(t *testing.T) {
	o := newOperator(t, nil, inventoryToShow)
	if stdout, _ := o.run(exitDone, "inventory", "--json"); strings.Contains(stdout, "hunter2") || !strings.Contains(stdout, "********") {
		t.Errorf("the password is not masked:\n%s", stdout)
	}
	stdout, _ := o.run(exitDone, "inventory", "--json", "--show-secrets", "--limit", "etcd")
	var got struct {
		Groups map[string][]string
		Hosts  map[string]map[string]string
	}
	if err := json.Unmarshal([]byte(stdout), &got); err != nil {
		t.Fatal(err)
	}
	if len(got.Hosts) != 1 || got.Hosts["e1"]["ansible_password"] != "hunter2" || !cmp.Equal(got.Groups["all"], []string{"e1"}) {
		t.Errorf("want e1 alone, with its password:\n%s", stdout)
	}
}

func TestInventoryExitStatus(t *testing.T) {
	o := newOperator(t, nil, inventoryToShow)
	if stdout, _ := o.run(exitDone, "inventory", "--limit", "w1"); strings.Count(stdout, "\n") != 2 {
		t.Errorf("want w1 alone:\n%s", stdout)
	}
	o.run(exitFailed, "inventory", "--limit", "nobody")
	o.run(exitUsage, "inventory", "--show-secrets")
	newOperator(t, nil, "# no hosts yet\n").run(exitDone, "inventory", "--json")
	newOperator(t, nil, "[etcd\n").run(exitFailed, "inventory")
}
