//go:build lab

package inventory_test

import (
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/ssh"
)

// Each file must lead through the bastion to the right machine, and become root
// there with a password that looks like a number.
func TestLabFilesReachTheirHosts(t *testing.T) {
	l := lab.New(t, lab.Options{Bastion: true})
	target := l.Boot(t, lab.Spec{Name: "target", SSHD: []string{"PasswordAuthentication yes"}})[0]
	target.Shell(t, "useradd --create-home ops && echo ops:007 | chpasswd --crypt-method SHA256")
	target.WriteFile(t, "/etc/sudoers.d/ops", "ops ALL=(ALL) ALL\n")
	fill := strings.NewReplacer("GATE", l.Host("bastion").SSHAddress, "TARGET", target.SSHAddress, "KEY", l.KeyFile()).Replace

	for name, c := range map[string]struct {
		file string
		opts inventory.Options
	}{
		"Kubespray's bastion": {file: `
[bastion]
bastion ansible_host=GATE ansible_user=root ansible_ssh_private_key_file=KEY
[etcd]
e1 ansible_host=TARGET ansible_user=ops ansible_password=007 ansible_become=yes ansible_become_pass=007
`},
		"ProxyCommand and a vault value": {opts: inventory.Options{SudoPassword: "007"}, file: `
etcd:
  hosts:
    e1: {ansible_host: TARGET, ansible_user: ops, ansible_password: 007}
  vars:
    ansible_become: yes
    ansible_become_password: !vault unreadable
    ansible_ssh_common_args: -o ProxyCommand="ssh -i KEY -W %h:%p root@GATE"
`},
		"KubeKey behind a jump host": {opts: inventory.Options{Jump: fill("root@GATE"), KeyFile: l.KeyFile()}, file: `
apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
spec:
  hosts:
  - {name: e1, address: TARGET, user: ops, password: 007}
  roleGroups: {etcd: [e1]}
`},
	} {
		t.Run(name, func(t *testing.T) {
			tr, err := ssh.New(loadPath(t, write(t, fill(c.file)), c.opts), l.SSHConfig())
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = tr.Close() })
			out, err := transport.Output(t.Context(), tr, "e1", "sh", "-c", "echo $SUDO_USER $(id -un) $(uname -n)")
			if err != nil {
				t.Fatal(err)
			}
			equal(t, "login, user and machine", string(out), "ops root target\n")
		})
	}
}
