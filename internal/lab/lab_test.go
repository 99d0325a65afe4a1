//go:build lab

package lab

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/inventory"
)

func TestHostLife(t *testing.T) {
	t.Parallel()
	l := New(t, Options{})
	h := l.Boot(t, Spec{Name: "a", Files: map[string]string{"/usr/local/bin/hello": "#!/bin/sh\necho hello from $(hostname)\n"}})[0]
	if got := h.Run(t, "hello"); got != "hello from a\n" {
		t.Errorf("hello printed %q", got)
	}
	if got := h.Shell(t, "systemctl is-system-running --wait || systemctl --failed"); got != "running\n" {
		t.Errorf("the system is %s", got)
	}
	before := h.Files(t, "/usr/local", "/absent")
	if len(before) != 1 || !maps.Equal(before, h.Files(t, "/usr/local")) {
		t.Errorf("Files = %v, want one file that stays the same", before)
	}
	h.Run(t, "touch", "/usr/local/bin/hello")
	if maps.Equal(before, h.Files(t, "/usr/local")) {
		t.Error("Files missed a touched file")
	}

	h.WriteFile(t, "/etc/systemd/system/idle.service", "[Service]\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n")
	h.Run(t, "systemctl", "enable", "idle")
	h.PowerOff(t)
	if reaches(l, h) {
		t.Error("a host that is off answers")
	}
	h.PowerOn(t)
	if !reaches(l, h) || h.MainPID(t, "idle") == "0" {
		t.Error("sshd or an enabled unit did not start at boot")
	}
	h.Unplug(t)
	if reaches(l, h) {
		t.Error("an unplugged host answers")
	}
	h.Plug(t)
	h.Wipe(t)
	if !reaches(l, h) || h.MainPID(t, "idle") != "0" {
		t.Error("a wiped host is down, or kept a unit")
	}
}

func reaches(l *Lab, h *Host) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	conn, err := l.Dial(ctx, "tcp", h.HostPort(22))
	return err == nil && conn.Close() == nil
}

func TestOnlyTheBastionReachesHosts(t *testing.T) {
	t.Parallel()
	for _, ipv6 := range []bool{false, true} {
		t.Run(fmt.Sprint("IPv6=", ipv6), func(t *testing.T) {
			t.Parallel()
			l := New(t, Options{Bastion: true, IPv6: ipv6})
			h := l.Boot(t, Specs("etcd", 1, inventory.Etcd)...)[0]
			if reaches(l, h) {
				t.Error("the controller reaches a host directly")
			}
			ssh := "ssh -F none -o UserKnownHostsFile=" + l.KnownHosts() + " -i " + l.KeyFile()
			got := l.Run(t, "sh", "-c", fmt.Sprintf("%s -o 'ProxyCommand=%[1]s -W [%%h]:%%p root@%s' admin@%s sudo ip -4 -o address show eth0",
				ssh, l.Host("bastion").SSHAddress, h.Address))
			if (got == "") != ipv6 {
				t.Errorf("the host's IPv4 addresses are %q", got)
			}
			// The inventory file must lead the example command the same way.
			_, err := output(l.Keelson(t, "certs", "sync", "--yes"))
			check(t, err)
			if len(h.Files(t, "/etc/ssl")) == 0 {
				t.Error("the example command left no certificate")
			}
		})
	}
}

func TestKilledLabIsClearedAway(t *testing.T) {
	if os.Getenv("KEELSON_LAB_VICTIM") != "" {
		l := New(t, Options{})
		l.Boot(t, Spec{Name: "a"})
		fmt.Println(l.name)
		time.Sleep(time.Minute)
		return
	}
	t.Parallel()
	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestKilledLabIsClearedAway$")
	victim.Env = append(os.Environ(), "KEELSON_LAB_VICTIM=1")
	stdout, err := victim.StdoutPipe()
	check(t, err)
	check(t, victim.Start())
	name, err := bufio.NewReader(stdout).ReadString('\n')
	check(t, err)
	remains := func() (paths []string) {
		for _, dir := range append(cgroupRoots(), baseDir, netnsDir, "/run/systemd/nspawn/propagate") {
			paths = append(paths, glob(dir, strings.TrimSpace(name)+"*")...)
		}
		return paths
	}
	alive := remains()
	New(t, Options{})
	if got := remains(); len(got) == 0 || len(got) != len(alive) {
		t.Errorf("a live lab had %v, and now has %v", alive, got)
	}
	check(t, victim.Process.Kill())
	_ = victim.Wait()
	New(t, Options{})
	if got := remains(); len(got) > 0 {
		t.Errorf("a killed lab left %v", got)
	}
}

func TestEtcdVersions(t *testing.T) {
	t.Parallel()
	l := New(t, Options{})
	for _, version := range []string{Etcd34, Etcd35, Etcd36, Etcd37} {
		if got := l.Run(t, EtcdProgram(t, version, "etcdctl"), "version"); !strings.Contains(got, version) {
			t.Errorf("etcdctl %s says %q", version, got)
		}
	}
}
