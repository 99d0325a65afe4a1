package inventory_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson/keelson/inventory"
)

// No message may show the password hunter2, wherever a mistake has put it.
func TestMistakes(t *testing.T) {
	const host = "etcd:\n  hosts:\n    h:\n      "
	for text, want := range map[string]string{
		"[etcd] ; comment":                 ":1: a section's header is",
		"\n[ etcd ]":                       ":2: a section's header is",
		"[etcd":                            ":1: a section's header is",
		"[etcd:child]":                     `:1: a section's kind is vars, children or hosts, not "child"`,
		"[a:children]\nb c":                ":2: a line under [a:children] holds one group's name",
		"[a:children]\nb":                  `:2: the group "b" is used but never declared`,
		"[a:vars]\nx=1":                    `:1: the group "a" is used but never declared`,
		"[a:children]\nall":                `:2: "all" holds every group`,
		"[a:children]\nb\n[b:children]\na": "descendant of itself",
		"[all:vars]\nhunter2":              ":2: a line under [all:vars] is written name=value",
		"[all:vars]\nansible_group_priority=high":   ":2: ansible_group_priority",
		"h ansible_password=a hunter2":              `:1: word 2 after host "h" is not name=value`,
		"h ansible_password=hunter2's":              ":1: a quote (') is not closed",
		"h a=1 \\\n  b=2":                           ":1: the line ends in a backslash",
		"h a=1\u00a0ip=10.0.0.1":                    ":1: the character U+00A0 looks like a space",
		"[etcd]\nansible_password=hunter2":          ":2: the line starts with a variable",
		"[etcd]\nall:":                              ":2: \"all:\" is not a host",
		"h[1-3]":                                    "a range is written",
		"h[1:3":                                     `"[" is not closed`,
		"h[1:3:0]":                                  "step must be",
		"h[08:100]":                                 "ends of equal length",
		"h[c:a]":                                    "runs backwards",
		"h[1:c]":                                    "two letters, or two numbers",
		"[2001:db8::1]":                             "only when a port follows",
		"ok\n../../etc":                             `:2: the name of host "../../etc" holds '/'`,
		"'$(reboot)'":                               `holds '$'`,
		"10.0.0.[01:02]":                            `host "10.0.0.01" is not a plain IP address`,
		"[etcd]\nh ip=10.0.0.256":                   `:2: ip "10.0.0.256" is not a plain IP address`,
		"[etcd]\nh ansible_host=":                   ":2: ansible_host is empty",
		"[etcd]\nh ansible_host=-oProxyCommand":     `starts with "-"`,
		"[etcd]\nh:99999":                           `:2: ansible_port "99999" is not a whole number up to 65535`,
		"[etcd]\nh ansible_become=maybe":            "is neither true nor false",
		"[etcd]\nh etcd_member_name=a,b":            `:2: etcd_member_name "a,b" holds ','`,
		"[etcd]\nh[1:2] etcd_member_name=a":         `both have the member name "a"`,
		"[etcd]\nh ansible_password=hunter2\xe9":    ":2: ansible_password holds bytes that are not UTF-8",
		"[etcd]\nh ansible_ssh_args=\"-J 'a\"":      ":2: ansible_ssh_args: a quote (') is not closed",
		"[etcd]\nh\n[all:vars]\nansible_user=a #b":  "a comment cannot follow a value here",
		"h\n\x00\x01":                               ":2: the file holds a NUL byte",
		"#!/usr/bin/python3\n":                      "scripts are not run",
		"$ANSIBLE_VAULT;1.1;AES256\n31":             "encrypted with Ansible Vault",
		"plugin: amazon.aws.aws_ec2":                ":1: this configures an inventory plugin",
		"- a\n- b":                                  ":1: an inventory in YAML is a map",
		"```yaml\na:\n```":                          ":1: this is a Markdown fence",
		"a:\n  vars:\n    ansible_password=hunter2": `:2: "vars" of the group "a" is one piece of text`,
		"a:\n  vars:\n    ansible_user:\u00a0ops":   `:2: "vars" of the group "a" is one piece of text`,
		"a:\n  children:\n    b\n    c":             `:2: "children" of the group "a" is one piece of text`,
		host + "a:\u00a01\n      b: 2":              "line 4 has a no-break space after its colon",
		"a:\n---\nb:":                               ":3: a second YAML document",
		"a:\n\thosts:":                              ":2: invalid YAML here or just below: found character that cannot start any token; indent with spaces",
		"a:\n  hosts:\n  - h":                       `:2: "hosts" of the group "a" must be a map`,
		"a:\n  hosts:\n    010:":                    `:3: YAML does not read the host name "010" as text`,
		"a:\n  hosts:\n    h: 10.0.0.1":             `:3: host "h" must be followed by a map`,
		"a:\n  children:\n    b: c":                 `:3: the group "b" must be a map`,
		"a: &x\n  children: *x":                     ":2: an alias refers to a value that holds it",
		host + "<<: 1":                              `:4: "<<" needs a map`,
		host + "ip: {{ x }}":                        `:4: a key is itself a map or a list; quote`,
		host + "ansible_port: 022":                  `:4: ansible_port "022" is not a whole number`,
		host + "ansible_password: *hunter2":         ":4: invalid YAML here or just below: an alias names no anchor",
		host + "ansible_password: !hunter2":         ":4: the value's tag is unknown",
		host + "ansible_password: [hunter2]":        ":4: ansible_password is a list or a map",
		host + "ip: \"1\\nX=hunter2\"":              `:4: ip "1\nX=..." is not`,
		host + "etcd_cert_alt_names: [a, b c]":      `:4: etcd_cert_alt_names "b c" holds ' '`,
		`{"_meta": {}, "a": {"hosts": {"h": 1}}}`:   `in a listing, the group "a" has the lists`,

		host + "ansible_become: yes\n      ansible_become_pass: |\n        hunter2\n": ":5: ansible_become_pass holds a line break",
	} {
		_, err := inventory.Load(write(t, text), inventory.Options{})
		wantError(t, err, want)
		if err != nil && (strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "hosts:")) {
			t.Errorf("%q: the error shows the password, or not the file: %v", text, err)
		}
	}
}

func TestMissingFile(t *testing.T) {
	if _, err := inventory.Load(filepath.Join(t.TempDir(), "none"), inventory.Options{}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("error = %v; want fs.ErrNotExist", err)
	}
}

func TestWarnings(t *testing.T) {
	const etcd = "[etcd]\ne\n"
	for text, want := range map[string]string{
		"# nothing yet":                                  "the inventory has no hosts",
		"[web]\nw":                                       "no host has a role",
		"[kube_node]\nw":                                 "no host is in the group etcd",
		"[ectd]\ne":                                      `:1: the group "ectd" gives no role; for the role etcd, name it "etcd"`,
		etcd + "[kube_nodes]\nw":                         `:3: the group "kube_nodes" gives no role`,
		etcd + "[Kube-Control-Plane]\nw":                 `name it "kube_control_plane"`,
		etcd + "[workers]\nw":                            `name it "kube_node"`,
		"[kube_node]\nw\n[etcd]\nkube_node":              `:4: "kube_node" is read as a host, but it is also a group`,
		"[etcd]\nn[1:2] ansible_host=192.0.2.1":          `hosts "n1" and "n2" have the same SSH address, 192.0.2.1`,
		"[etcd]\na ip=2001:db8::1\nb ip=2001:DB8:0::1":   "have the same address, 2001:db8::1",
		"[etcd]\na ip=10.0.0.1\nb access_ip=10.0.0.1":    "have the same access address",
		"[etcd]\nNode\nnode":                             "have the same SSH address",
		"[etcd]\na ip=10.0.0.1\na ip=10.0.0.2":           ":3: ip replaces the different one at",
		"[etcd]\na:2201\na:2202":                         `:3: the port of "a" is ignored`,
		"[etcd]\nn[3:1]":                                 ":2: \"n[3:1]\" gives no hosts",
		"[etcd]\ne ansible_hots=a":                       `:2: the variable "ansible_hots" has no effect; is ansible_host meant?`,
		"[etcd]\ne IP=10.0.0.1":                          "is ip meant?",
		"[etcd]\ne ansible_password=a#hunter2":           `:2: the value of ansible_password ends at the "#"`,
		"[etcd]\ne ansible_password=a\\hunter2":          ":2: a backslash in ansible_password is dropped",
		etcd + "[etcd:vars]\nansible_password=hunter2 #": `:4: what follows "#" is part of ansible_password`,
		etcd + "[etcd:vars]\nansible_password='a\\n'":    ":4: a backslash in the quotes",
		etcd + "[etcd:vars]\nf ansible_host=a":           ":4: a variable's name is empty, or holds a space",
		"etcd:\n  host:\n    e:":                         `:2: "host" in the group "etcd" is skipped`,
		"etcd: e":                                        `:1: "etcd" is skipped`,
		"etcd:\n  hosts:\n    e:\n    e:":                `:4: the key "e" repeats the one on line 3`,
		"etcd:\n  hosts:\n    e:\n    vars:":             `:4: "vars" is read as a host`,

		"etcd:\n  hosts:\n    e:\n      f: {ansible_host: a}": `:4: "f" is read as a variable of "e"`,
	} {
		inv := load(t, text)
		wantWarning(t, inv, want)
		if strings.Contains(fmt.Sprint(inv.Warnings), "hunter2") {
			t.Errorf("a warning shows the password: %q", inv.Warnings)
		}
	}
	sound := "[etcd]\na:2201 ansible_host=192.0.2.1\nb:2202 ansible_host=192.0.2.1\n[masters]\na\n[kube_control_plane:children]\nmasters\n[bastion]\nbastion\n"
	equal(t, "warnings for a sound file", load(t, sound).Warnings, nil)
	equal(t, "number of warnings", len(load(t, "[etcd]\nn[1:500] ip=10.0.0.1").Warnings), 101)
}

func TestLimits(t *testing.T) {
	lines := func(n int, line func(i int) string) string {
		var b strings.Builder
		for i := range n {
			b.WriteString(line(i) + "\n")
		}
		return b.String()
	}
	nested := strings.Repeat("[", 200) + strings.Repeat("]", 200)
	for name, c := range map[string]struct{ text, want string }{
		"range":              {"n[0:999999999]", "limit of 250000 hosts"},
		"ranges":             {"n[0:999][0:999][0:999][0:999]", "limit of 250000 hosts"},
		"hosts":              {"a\nn[1:250000]", ":2: the inventory passes the limit of 250000 hosts"},
		"variables":          {"n[1:200000]" + strings.Repeat(" a=1", 100), "limit of 5000000 values"},
		"name":               {strings.Repeat("n", 2000), "limit of 1024 bytes"},
		"line":               {"h a=" + strings.Repeat("b", 1<<20), "limit of 1 MiB"},
		"INI nesting":        {"h v=" + nested, "limit of 100 levels"},
		"YAML nesting":       {"a: " + nested, "limit of 100 levels"},
		"JSON nesting":       {`{"a": ` + nested + "}", "limit of 100 levels"},
		"values":             {"a: [" + strings.Repeat(",", 2_000_000), "limit of 2000000 values as written"},
		"YAML list":          {"a: [" + strings.Repeat("1,", 300_001) + "]", ":1: a map or a list passes the limit of 300000"},
		"JSON list":          {`{"a": [` + strings.Repeat("1,", 300_001) + "1]}", ":1: a map or a list passes the limit of 300000"},
		"YAML lists in one":  {"a: [" + strings.Repeat("1,", 150_001) + "[" + strings.Repeat("1,", 150_000) + "]]", "limit of 300000"},
		"items after tabs":   {"a:\n" + strings.Repeat("-\t1\n", 2_000_000), "limit of 2000000 values as written"},
		"items on odd lines": {"a:\n" + strings.Repeat("-\u2028", 2_000_000), "limit of 2000000 values as written"},
		"groups":             {lines(200, func(i int) string { return fmt.Sprintf("[g%d:children]\ng%d", i, i+1) }) + "[g200]", "limit of 100 levels"},
		"alias bomb": {
			"a0: &a0 x\n" + lines(40, func(i int) string { return fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]", i+1, i) }),
			"limit of 5000000 values",
		},
		"alias depth": {
			"a0: &a0 x\n" + lines(200, func(i int) string { return fmt.Sprintf("a%d: &a%[1]d [*a%d]", i+1, i) }),
			"limit of 100 levels",
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := inventory.Load(write(t, c.text), inventory.Options{})
			wantError(t, err, c.want)
		})
	}
	wide := "[" + strings.Repeat("1,", 150_001) + "]\n"
	load(t, "all:\n  vars:\n    a: "+wide+"    b: "+wide) // lists side by side do not add up

	path := write(t, "")
	if err := os.Truncate(path, 32<<20+1); err != nil {
		t.Fatal(err)
	}
	_, err := inventory.Load(path, inventory.Options{})
	wantError(t, err, "limit of 32 MiB")
}
