package inventory_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/inventory"
)

func TestConnection(t *testing.T) {
	type conn = inventory.Connection
	outside := inventory.Options{User: "me", KeyFile: "/mine", Password: "pw", Jump: "j@gate:2200,[2001:db8::1]", Sudo: true, SudoUser: "adm", SudoPassword: "spw"}
	hops := []conn{{User: "j", Address: "gate", Port: 2200, KeyFile: "/mine"}, {Address: "2001:db8::1", KeyFile: "/mine"}}
	fromOutside := conn{User: "me", KeyFile: "/mine", Password: "pw", Jump: hops, Sudo: true, SudoUser: "adm", SudoPassword: "spw"}
	for _, c := range []struct {
		name, vars string
		opts       inventory.Options
		want       conn
	}{
		{
			name: "everything",
			vars: `ansible_host=a.example.com ansible_port="'2222'" ansible_user=ops ansible_password=p ansible_private_key_file=~/k ansible_private_key=text ` +
				`ansible_ssh_timeout=30 ansible_become=YES ansible_become_user=etcd ansible_become_pass=s ansible_connection=ansible.builtin.ssh`,
			want: conn{Address: "a.example.com", Port: 2222, User: "ops", Password: "p", KeyFile: "~/k", Key: "text", Timeout: 30 * time.Second, Sudo: true, SudoUser: "etcd", SudoPassword: "s"},
		},
		{name: "an alias wins at any level", vars: "ansible_user=host\n[all:vars]\nansible_ssh_user=all", want: conn{User: "all"}},
		{name: "null is no value", vars: "ansible_user=ops ansible_ssh_user=None", want: conn{User: "ops"}},
		{name: "a sudo user alone is not sudo", vars: "ansible_become_user=root ansible_become_method=su"},
		{name: "local", vars: `ansible_connection=local ansible_host="{{ x }}"`, want: conn{Local: true}},
		{
			name: "arguments",
			vars: `ansible_ssh_extra_args=-4 ansible_port=2 ansible_ssh_args="-o Port=3" ansible_ssh_common_args='-o ProxyCommand="ssh -W %h:%p gate"'`,
			want: conn{SSHArgs: []string{"-o", "Port=3", "-o", "ProxyCommand=ssh -W %h:%p gate", "-4"}},
		},
		{name: "options fill gaps", opts: outside, want: fromOutside},
		{
			name: "options replace templates", opts: outside, want: fromOutside,
			vars: "ansible_user={{a}} ansible_password={{a}} ansible_private_key_file={{a}} ansible_ssh_common_args={{a}} ansible_become={{a}} ansible_become_pass={{a}}",
		},
		{
			name: "the file wins", opts: outside,
			vars: "ansible_user=ops ansible_password=p ansible_private_key_file=/k ansible_become=no ansible_ssh_extra_args=-Jother",
			want: conn{User: "ops", Password: "p", KeyFile: "/k", SSHArgs: []string{"-Jother"}},
		},
		{
			name: "passwords that are not needed",
			vars: "ansible_user=root ansible_private_key_file=/k ansible_password={{a}} ansible_become=true ansible_become_pass={{a}}",
			want: conn{User: "root", KeyFile: "/k", Sudo: true},
		},
	} {
		equal(t, c.name, loadPath(t, write(t, "[etcd]\nh "+c.vars), c.opts).Hosts[0].Connection, c.want)
	}
}

func TestOptionThatServesNoHostIsPointedOut(t *testing.T) {
	opts := inventory.Options{User: "me"}
	wantWarning(t, loadPath(t, write(t, "[etcd]\na ansible_user=ops"), opts), "hosts:2: the user given from outside the inventory is used for no host")
	equal(t, "warnings", loadPath(t, write(t, "[etcd]\na ansible_user=ops\nb"), opts).Warnings, nil)
}

func TestBadOptions(t *testing.T) {
	for _, jump := range []string{"a,,b", "a:port", "a:70000", "-oProxyCommand=x", "u:hunter2@a"} {
		_, err := inventory.Load(write(t, "h"), inventory.Options{Jump: jump})
		wantError(t, err, "is not written [user@]host[:port]")
	}
	_, err := inventory.Load(write(t, "h"), inventory.Options{User: "a b"})
	wantError(t, err, `the user "a b" holds ' '`)
}

func TestUnusableConnections(t *testing.T) {
	for vars, want := range map[string]string{
		"ansible_host: '{{ ip }}'":                         "ansible_host is a template",
		"ansible_port: '{% if a %}1{% endif %}'":           "ansible_port is a template",
		"ansible_password: !vault x":                       "ansible_password is encrypted",
		"ansible_become: on, ansible_sudo_pass: !vault x":  "ansible_sudo_pass is encrypted",
		"ansible_ssh_common_args: '-J {{ gate }}'":         "ansible_ssh_common_args is a template",
		"ansible_connection: winrm":                        `ansible_connection is "winrm"`,
		"ansible_become: yes, ansible_become_method: doas": `ansible_become_method is "doas"`,
		"ansible_become: yes, ansible_become_exe: dzdo":    `ansible_become_exe is "dzdo"`,
	} {
		inv := load(t, "etcd:\n  hosts:\n    h: {"+vars+"}\n    other:\n")
		wantError(t, inv.Hosts[0].Connection.Err, "hosts:3: "+want)
		equal(t, "the other host", inv.Hosts[1].Connection, inventory.Connection{})
	}
}

func TestBastion(t *testing.T) {
	type conn = inventory.Connection
	const file = `[etcd]
plain ansible_private_key_file=/k
own ansible_ssh_common_args="-J elsewhere"
direct ansible_ssh_common_args=-4
[bastion]
`
	inv := load(t, file+"bastion ansible_host=192.0.2.1 ansible_user=jump ansible_port=2200 ansible_become=true")
	equal(t, "plain", host(t, inv, "plain").Connection.Jump, []conn{{Address: "192.0.2.1", User: "jump", Port: 2200, KeyFile: "/k"}})
	for _, name := range []string{"own", "direct", "bastion"} {
		equal(t, name, host(t, inv, name).Connection.Jump, nil)
	}
	equal(t, "roles", host(t, inv, "bastion").Roles, nil)
	wantWarning(t, inv, "hosts:4: ansible_ssh_common_args replaces the way through the bastion")

	gate := inventory.Options{Jump: "gate"}
	inv = loadPath(t, write(t, file+"first\nsecond"), gate)
	equal(t, "by group, behind an option", inv.Hosts[0].Connection.Jump, []conn{{Address: "gate"}, {Address: "first", KeyFile: "/k"}})

	path := write(t, file+"bastion ansible_host={{x}}")
	wantError(t, loadPath(t, path, inventory.Options{}).Hosts[0].Connection.Err, `the bastion "bastion": `)
	equal(t, "replaced by an option", loadPath(t, path, gate).Hosts[0].Connection, conn{KeyFile: "/k", Jump: []conn{{Address: "gate"}}})
}

func TestJumpHostInTheFileWinsHoweverItIsSpelt(t *testing.T) {
	for args, own := range map[string]bool{
		"-qJ a": true, "-4Ja": true, "-Co ProxyJump=a": true, "-o 'proxyjump\ta'": true, "-o ' ProxyCommand ssh -W %h:%p a'": true,
		"-C": false, "-i -Jx": false, "-oUser=J": false,
	} {
		inv := loadPath(t, write(t, "[etcd]\nh\n[etcd:vars]\nansible_ssh_extra_args="+args), inventory.Options{Jump: "outside"})
		equal(t, args, inv.Hosts[0].Connection.Jump == nil, own)
	}
}

func TestOpenShiftsOldWordForSudo(t *testing.T) {
	inv := load(t, "[OSEv3:children]\netcd\n[OSEv3:vars]\nansible_sudo=true\n[etcd]\nold\nnew ansible_become=no\n")
	equal(t, "sudo", []bool{inv.Hosts[0].Connection.Sudo, inv.Hosts[1].Connection.Sudo}, []bool{true, false})
}

func TestPasswordSplitByYAMLIsPointedOutAndNotShown(t *testing.T) {
	const ansible, kubeKey = "etcd:\n  hosts:\n    h: {%s}\n", "apiVersion: kubekey.kubesphere.io/v1alpha2\nkind: Cluster\nspec:\n  hosts:\n  - {name: h, address: a, %s}\n"
	for text, want := range map[string]string{
		fmt.Sprintf(ansible, "ansible_password: a,hunter2,hunter22"): ":3: a password within {...} ends at the first comma",
		fmt.Sprintf(ansible, "ansible_password=hunter2"):             ":3: a variable has no value",
		fmt.Sprintf(kubeKey, "password: a,hunter2, user: ops"):       ":5: a password within {...} ends at the first comma",
		fmt.Sprintf(kubeKey, "password:hunter2"):                     ":5: a variable has no value",
	} {
		inv := load(t, text)
		wantWarning(t, inv, want)
		if shown := fmt.Sprint(inv.Warnings, listing(t, inv, false)); strings.Contains(shown, "hunter2") {
			t.Errorf("the password is shown: %s", shown)
		}
	}
	for _, sound := range []string{
		`{"etcd": {"hosts": {"h": {"ansible_password": "a", "x": null}}}}`,
		"[etcd]\nh ansible_password=a x=None", "etcd:\n  hosts:\n    h:\n      ansible_password: a\n      x:\n",
	} {
		equal(t, sound, load(t, sound).Warnings, nil)
	}
}

func TestPasswordsStayAsWritten(t *testing.T) {
	for _, file := range []string{
		"[etcd]\nh ansible_password=%s\n",
		"[etcd]\nh\n[etcd:vars]\nansible_password=%s\n",
		"etcd:\n  hosts:\n    h:\n      ansible_password: %s\n",
		strings.Replace(kubeKeyCluster, "    internalAddress: \"\"", "    password: %s", 1),
	} {
		for _, password := range []string{"007", "1.10", "123456", "1e3", "0x1F", "1_000", "+1", "00", "1:30", "True", "no", "1,2", "2024-01-01", "'123#abc'", "'1 #a'"} {
			inv := load(t, fmt.Sprintf(file, password))
			h := inv.With(worker, etcd)
			last := h[len(h)-1]
			want := strings.Trim(password, "'")
			equal(t, file, string(last.Connection.Password), want)
			if listed := vars(t, inv, last.Name); !strings.Contains(listed, `password":"`+want+`"`) && want != "123456" {
				t.Errorf("the password %s is listed as %s", password, listed)
			}
		}
	}
	inv := load(t, "[etcd]\nh\n[etcd:vars]\nansible_password=123#abc\n")
	equal(t, "a number and a hash", inv.Hosts[0].Connection.Password, "123#abc")
	wantWarning(t, inv, "hosts:4: ansible_password is used as it is written")
}
