//go:build lab

package main

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

// The login user is not root, so files are put by one user and read by another.
func TestLabInstaller(t *testing.T) {
	l := lab.New(t, lab.Options{})
	cluster := l.BootKube(t, lab.KubeOptions{})
	hosts := l.Boot(t, lab.Spec{Name: "member", Roles: []inventory.Role{inventory.Etcd}},
		lab.KubeSpec(t, lab.Kube134, lab.Spec{Name: "worker", Roles: []inventory.Role{inventory.Worker}}))
	member, kubelet := hosts[0], cluster.Join(t, hosts[1])

	var cfg config
	for _, h := range append(hosts, cluster.Host) {
		cfg.Hosts = append(cfg.Hosts, hostConfig{Name: h.Name, Address: h.Address, User: "admin"})
	}
	cfg.RoleGroups.Etcd, cfg.RoleGroups.ControlPlane, cfg.RoleGroups.Worker = []string{"member"}, []string{"control"}, []string{"worker"}
	cfg.SSHOptions = []string{
		"IdentityFile=" + l.KeyFile(), "IdentitiesOnly=yes", "UserKnownHostsFile=" + l.KnownHosts(),
		"ControlMaster=auto", "ControlPersist=5s", "ControlPath=" + filepath.Join(l.Dir, "%h"),
	}
	cfg.Etcd.Version, cfg.Etcd.Artifacts = lab.Etcd36, lab.EtcdArtifacts(t)

	t.Run("conformance", func(t *testing.T) {
		c := connectorsOf(cfg)["member"]
		c.login = slices.Concat(l.Command(t, c.login[0]).Args, c.login[1:])
		tr := transport.Staged(connectors{"member": c}, "")
		tr.Dialer = l.Transport(t).Dial // this process is outside the lab's network
		transporttest.Conformance(t, tr, transporttest.Target{
			Host: "member", Dir: "/root/conformance",
			Listen: func() (net.Listener, error) { return l.Listen("tcp", net.JoinHostPort(l.Address(), "0")) },
		})
	})

	program, file := filepath.Join(l.Dir, "installer"), filepath.Join(l.Dir, "cluster.yaml")
	if out, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	run := func(job string) string {
		t.Helper()
		data, err := yaml.Marshal(cfg)
		if err == nil {
			err = os.WriteFile(file, data, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
		return l.Run(t, program, job, file)
	}
	run("etcd")
	const pki = "/etc/ssl/etcd/ssl/"
	member.Run(t, "/usr/local/bin/etcdctl", "--endpoints=https://"+member.HostPort(2379),
		"--cacert="+pki+"ca.crt", "--cert="+pki+"server.crt", "--key="+pki+"server.key", "put", "k", "v")
	run("certs")
	if out := run("certs"); !strings.Contains(out, "nothing to do") {
		t.Errorf("the second sync said:\n%s", out)
	}

	kubelet.Expire(t)
	run("repair")
	kubelet.WaitHealthy(t)
	if left := member.Shell(t, "ls -A /tmp | grep keelson || true"); left != "" {
		t.Errorf("staging left %s", left)
	}
}
