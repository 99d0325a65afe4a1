package inventory_test

import (
	"testing"
)

func TestYAMLTyping(t *testing.T) {
	for text, want := range map[string]string{
		`yes`: `true`, `OFF`: `false`, `y`: `"y"`, `yEs`: `"yEs"`, `'yes'`: `"yes"`, `~`: `null`, ``: `null`,
		`010`: `8`, `0x1F`: `31`, `0b11`: `3`, `1_000`: `1000`, `08`: `"08"`, `0o17`: `"0o17"`,
		`1e3`: `"1e3"`, `1.0e3`: `"1.0e3"`, `1.0e+3`: `1000.0`, `1.10`: `1.1`, `.5`: `0.5`, `-.5`: `"-.5"`,
		`1:30`: `90`, `-1:30`: `-90`, `1:60`: `"1:60"`, `1:30.5`: `90.5`,
		`2024-01-01`:               `"2024-01-01"`,
		`2024-01-01T10:00:00Z`:     `"2024-01-01T10:00:00+00:00"`,
		`2024-01-01 10:00:00.5 -3`: `"2024-01-01T10:00:00.500000-03:00"`,
		`!!str 1`:                  `"1"`,
		`!!int "3"`:                `3`,
		`!!float 1`:                `1.0`,
		`!unsafe "{{ x }}"`:        `"{{ x }}"`,
		`!unsafe 12`:               `12`,
		`!vault abc`:               `{"__ansible_vault":"abc"}`,
		`{010: a, ~: [b]}`:         `{"8":"a","null":["b"]}`,
	} {
		equal(t, text, vars(t, load(t, "all:\n  hosts:\n    h:\n      v: "+text), "h"), `{"v":`+want+`}`)
	}
}

func TestYAMLStructure(t *testing.T) {
	inv := load(t, `
x:
  vars:
    a: &a {k: a}
    b: &b {k: b, l: b}
y:
  hosts: &hosts
    m1: {<<: [*a, *b]}
    m2: {k: own, <<: *a}
z:
  hosts:
    first:
    <<: *hosts
    twice: {a: 1}
    "r[1:2]:22": []
    twice: {b: 2}
  children: kid
kid:
  hosts: solo
`)
	equal(t, "z", inv.Groups["z"], []string{"m1", "m2", "first", "twice", "r1", "r2", "solo"})
	for name, want := range map[string]string{"m1": `{"k":"a","l":"b"}`, "m2": `{"k":"own"}`, "twice": `{"b":2}`, "r2": `{"ansible_port":22}`} {
		equal(t, name, vars(t, inv, name), want)
	}
}

func TestJSON(t *testing.T) {
	inv := load(t, "{\n\t\"all\": {\"hosts\": {\"b\": {\"f\": 1e3, \"s\": \"\\ud83d\\ude00\\/\", \"l\": [null, false]}, \"a\": null}}}")
	equal(t, "all", inv.Groups["all"], []string{"b", "a"})
	equal(t, "vars", vars(t, inv, "b"), `{"f":1000.0,"s":"😀/","l":[null,false]}`)
}

func TestAnsibleListing(t *testing.T) {
	inv := load(t, `{
  "_meta": {"hostvars": {
    "e1": {"ansible_password": {"__ansible_unsafe": "a{{b"}, "ip": "10.0.0.1"},
    "e2": {"ansible_host": {"__ansible_vault": "$ANSIBLE_VAULT;1.1"}},
    "spare": {}}, "profile": "inventory_legacy"},
  "all": {"children": ["ungrouped", "etcd", "kube_node", "empty"]},
  "etcd": {"hosts": ["e2", "e1"], "vars": {"ansible_user": "ops"}},
  "kube_node": ["w1"]
}`)
	equal(t, "groups", inv.Groups, map[string][]string{
		"all": {"spare", "e2", "e1", "w1"}, "ungrouped": {"spare"}, "etcd": {"e2", "e1"}, "kube_node": {"w1"}, "empty": {},
	})
	e1 := host(t, inv, "e1")
	equal(t, "e1", []string{e1.Address, e1.Connection.User, string(e1.Connection.Password)}, []string{"10.0.0.1", "ops", "a{{b"})
	wantError(t, host(t, inv, "e2").Connection.Err, "hosts:4: ansible_host is encrypted")
}
