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
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/keelson/keelson/etcd/backup"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func sshOptions(l *lab.Lab) []string {
	return []string{
		"IdentityFile=" + l.KeyFile(), "IdentitiesOnly=yes", "UserKnownHostsFile=" + l.KnownHosts(),
		"ControlMaster=auto", "ControlPersist=5s", "ControlPath=" + filepath.Join(l.Dir, "%h"),
	}
}

// build returns the path of the installer's binary.
func build(t testing.TB, l *lab.Lab) string {
	t.Helper()
	program := filepath.Join(l.Dir, "installer")
	if _, err := os.Stat(program); err == nil {
		return program
	}
	if out, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

func writeConfig(t testing.TB, l *lab.Lab, cfg config) string {
	t.Helper()
	file := filepath.Join(l.Dir, "cluster.yaml")
	data, err := yaml.Marshal(cfg)
	if err == nil {
		err = os.WriteFile(file, data, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// bootFarMembers returns three empty hosts of which the control node reaches only sshd, which forwards nothing.
func bootFarMembers(t testing.TB, roundTrip time.Duration) (*lab.Lab, config) {
	l := lab.New(t, lab.Options{})
	specs := lab.Specs("node", 3, inventory.Etcd)
	for i := range specs {
		specs[i].SSHD = []string{"AllowTcpForwarding no", "Subsystem sftp internal-sftp"}
	}
	cfg := config{SSHOptions: sshOptions(l), PKI: l.PKI()}
	for _, h := range l.Boot(t, specs...) {
		cfg.Hosts = append(cfg.Hosts, hostConfig{Name: h.Name, Address: h.Address, User: "admin"})
		cfg.RoleGroups.Etcd = append(cfg.RoleGroups.Etcd, h.Name)
	}
	cfg.Etcd.Version, cfg.Etcd.Artifacts, cfg.Etcd.Backups = lab.Etcd35, lab.EtcdArtifacts(t), filepath.Join(l.Dir, "backups")
	l.MoveAway(t).SetRoundTrip(roundTrip)
	return l, cfg
}

func TestLabInstallerWithNoRouteToTheMembers(t *testing.T) {
	t.Parallel()
	l, cfg := bootFarMembers(t, 0)
	first := l.Host("node1")
	run := func(job string) { t.Log(l.Run(t, build(t, l), job, writeConfig(t, l, cfg))) }
	run("etcd")
	if conn, err := l.Dial(t.Context(), "tcp", first.HostPort(2379)); err == nil {
		_ = conn.Close()
		t.Fatal("the control node reaches a member")
	}
	const etcdctl = "set -a; . /etc/etcd.env; etcdctl --command-timeout=30s "
	first.Shell(t, etcdctl+"put k v")

	cfg.Etcd.Version = lab.Etcd36
	run("etcd")
	if got := first.Shell(t, etcdctl+"get k --print-value-only"); got != "v\n" {
		t.Errorf("after the upgrade, k is %q", got)
	}
	run("backup")
	stored, err := backup.List(t.Context(), backup.Dir(cfg.Etcd.Backups))
	if err != nil || len(stored) != 1 || stored[0].Version != lab.Etcd36 || stored[0].Revision != 2 {
		t.Errorf("the backups are %+v, %v", stored, err)
	}

	run("uninstall")
	for _, name := range cfg.RoleGroups.Etcd {
		h := l.Host(name)
		left := h.Shell(t, "find /tmp/keelson* /usr/local/bin/etcd* /etc/ssl/etcd/ssl/*.key /var/lib/etcd/member 2>/dev/null || true")
		if left != "" || len(h.PIDs("etcd")) > 0 {
			t.Errorf("%s still runs etcd, or has:\n%s", name, left)
		}
	}
}

// The login user is not root, so files are put by one user and read by another.
func TestLabInstaller(t *testing.T) {
	t.Parallel()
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
	cfg.SSHOptions = sshOptions(l)
	cfg.Etcd.Version, cfg.Etcd.Artifacts = lab.Etcd36, lab.EtcdArtifacts(t)

	t.Run("conformance", func(t *testing.T) {
		c := connectorsOf(cfg)["member"]
		c.login = slices.Concat(l.Command(t, c.login[0]).Args, c.login[1:])
		tr := transport.NewRelay(connectors{"member": c}, "")
		t.Cleanup(func() { _ = tr.Close() })
		transporttest.Conformance(t, tr, transporttest.Target{
			Host: "member", Dir: "/root/conformance",
			Listen: func() (net.Listener, error) { return l.Listen("tcp", net.JoinHostPort(l.Address(), "0")) },
		})
	})

	run := func(job string) string {
		t.Helper()
		return l.Run(t, build(t, l), job, writeConfig(t, l, cfg))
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
