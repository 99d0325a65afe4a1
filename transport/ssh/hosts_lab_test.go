//go:build lab

package ssh_test

import (
	"net"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/ssh"
	"github.com/keelson/keelson/transport/transporttest"
)

// noise is a start-up file, for any shell, that prints on both streams with no
// last newline and tightens the umask.
const noise = "umask 077\necho Welcome\nsh -c 'printf \"Password: \" >&2; printf motd'\n"

func addNoisyUser(t *testing.T, h *lab.Host, shell string) {
	t.Helper()
	addUser(t, h, shell, shell)
	for _, file := range []string{".bashrc", ".tcshrc", ".zshenv", ".config/fish/config.fish"} {
		h.WriteFile(t, "/home/"+shell+"/"+file, noise)
	}
	h.Run(t, "chown", "-R", shell, "/home/"+shell)
	h.WriteFile(t, "/etc/sudoers.d/"+shell, shell+" ALL=(ALL) ALL\n")
}

func TestLabLoginShells(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	h := l.Boot(t, lab.Spec{Name: "a", SSHD: []string{"Banner /etc/hostname"}})[0]
	for _, shell := range []string{"bash", "tcsh", "fish", "zsh"} {
		t.Run(shell, func(t *testing.T) {
			addNoisyUser(t, h, shell)
			if got := l.Run(t, "ssh", "-F", "none", "-i", l.KeyFile(), "-o", "UserKnownHostsFile="+l.KnownHosts(), shell+"@"+h.Address, "sh -c umask"); got != "Welcome\nmotd0077\n" {
				t.Fatalf("the start-up file had no effect: %q", got)
			}
			exercise(t, connect(t, l, func(c *inventory.Connection, _ *ssh.Config) { c.User = shell }), h, "/home/"+shell+"/files")
			exercise(t, connect(t, l, func(c *inventory.Connection, _ *ssh.Config) {
				c.User, c.Sudo, c.SudoPassword = shell, true, password
			}), h, "/opt/"+shell)
		})
	}
	t.Run("nologin", func(t *testing.T) {
		addUser(t, h, "locked", "/usr/sbin/nologin")
		for _, sudo := range []bool{false, true} {
			c := connect(t, l, func(c *inventory.Connection, _ *ssh.Config) { c.User, c.Sudo = "locked", sudo })
			wantError(t, c.Run(t.Context(), "a", transport.Cmd{Args: []string{"true"}}), "a: ", "This account is currently not available")
		}
	})
}

func TestLabFileSystems(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	h := l.Boot(t, lab.Spec{Name: "a"})[0]
	c := connect(t, l, nil)
	for _, option := range []string{"noexec", "ro"} {
		t.Run(option+" /tmp", func(t *testing.T) {
			h.Shell(t, "for d in /tmp /var/tmp; do mount -t tmpfs -o "+option+" none $d; done")
			exercise(t, c, h, "/opt/"+option)
		})
	}
	t.Run("full disk", func(t *testing.T) {
		h.Shell(t, "mkdir /full; mount -t tmpfs -o size=64k none /full; echo old >/full/file; cat /dev/zero >/full/filler || true")
		for _, size := range []int{100, 4 << 20} {
			err := c.Write(t.Context(), "a", transport.File{Path: "/full/file", Mode: 0o644, Content: transport.Bytes(random(size))})
			wantError(t, err, "a: ", "cannot store /full/file")
			if got := h.Shell(t, "ls -A /full; cat /full/file"); got != "file\nfiller\nold\n" {
				t.Errorf("the disk holds %q", got)
			}
		}
	})
	c.wantDials(t, 1)
}

// bootBusyBox boots a host on which a login finds no program but BusyBox.
func bootBusyBox(t *testing.T, l *lab.Lab) *lab.Host {
	t.Helper()
	h := l.Boot(t, lab.Spec{Name: "busybox"})[0]
	h.Shell(t, `mkdir /opt/bin
		cp `+lab.Need(t, "busybox")+` /opt/bin
		for name in $(busybox --list); do [ $name = busybox ] || ln -s busybox /opt/bin/$name; done
		sed -i 's,/bin/bash,/bin/sh,' /etc/passwd
		cp /usr/sbin/sshd /opt/sshd
		sed -i 's,^ExecStart=.*,ExecStart=/opt/sshd -D\nBindPaths=/opt/bin:/usr/bin /opt/bin:/usr/sbin,' /etc/systemd/system/sshd.service
		systemctl daemon-reload
		systemctl restart sshd`)
	out, err := transport.Output(t.Context(), l.Transport(t), h.Name, "sh", "-c", "/bin/stat --help 2>&1")
	if !strings.Contains(string(out), "BusyBox") {
		t.Fatalf("the host does not run BusyBox: %q, %v", out, err)
	}
	return h
}

// conform runs the conformance suite on a host, which dials back to its own loopback.
func conform(t *testing.T, tr transport.Transport, h *lab.Host, dir string) {
	transporttest.Conformance(t, tr, transporttest.Target{Host: h.Name, Dir: dir, Listen: func() (net.Listener, error) {
		return h.Listen("tcp", "127.0.0.1:0")
	}})
}

func TestLabConformance(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	gnu, busyBox := l.Boot(t, lab.Spec{Name: "gnu"})[0], bootBusyBox(t, l)
	t.Run("GNU", func(t *testing.T) { conform(t, l.Transport(t), gnu, "/opt/suite") })
	t.Run("BusyBox", func(t *testing.T) { conform(t, l.Transport(t), busyBox, "/opt/suite") })
	t.Run("unprivileged", func(t *testing.T) {
		conform(t, connect(t, l, func(c *inventory.Connection, _ *ssh.Config) { c.User = "admin" }), gnu, "relative")
	})
}

func TestLabMaxSessions(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	l.Boot(t, lab.Spec{Name: "a", SSHD: []string{"MaxSessions 1"}})
	c := connect(t, l, nil)
	for range 100 {
		must(t, c.Run(t.Context(), "a", transport.Cmd{Args: []string{"true"}}))
	}
	c.wantDials(t, 1)
	finish := stalledUpload(t.Context(), t, c, "a", "/opt/upload")
	wantGreeting(t, c, "a", "127.0.0.1:22")
	c.wantDials(t, 1)
	c.wantUser(t, "a", "root")
	c.wantUser(t, "a", "root")
	must(t, finish())
	c.wantDials(t, 2)
}

// One machine under three names gets three uploads to one path, which must not
// share a staging file.
func TestLabOneMachineThrice(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	h := l.Boot(t, lab.Spec{Name: "a"})[0]
	inv := l.Inventory("a", "a", "a")
	inv.Hosts[1].Name, inv.Hosts[2].Name = "b", "c"
	tr, err := ssh.New(inv, l.SSHConfig())
	must(t, err)
	defer func() { _ = tr.Close() }()
	var finishes []func() error
	for _, host := range inv.Hosts {
		finishes = append(finishes, stalledUpload(t.Context(), t, tr, host.Name, "/opt/file"))
	}
	eventually(t, "each is staged apart", func() bool { return len(strings.Fields(h.Run(t, "ls", "-A", "/opt"))) == 3 })
	for _, finish := range finishes {
		must(t, finish()) // the host has checked the hash
	}
	if got := h.Run(t, "ls", "-A", "/opt"); got != "file\n" {
		t.Errorf("the directory holds %q", got)
	}
}

func TestLabEverythingAtOnce(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{Bastion: true})
	h := l.Boot(t, lab.Spec{Name: "a", SSHD: []string{"MaxSessions 1"}})[0]
	addNoisyUser(t, h, "tcsh")
	h.Shell(t, "mount -t tmpfs -o ro none /tmp")
	c := connect(t, l, func(c *inventory.Connection, _ *ssh.Config) { c.User, c.Sudo, c.SudoPassword = "tcsh", true, password })
	c.wantUser(t, "a", "root")
	finish := stalledUpload(t.Context(), t, c, "a", "/opt/upload")
	exercise(t, c, h, "/etc/ssl")
	wantGreeting(t, c, "a", "127.0.0.1:22")
	must(t, finish())
	conform(t, c, h, "/opt/suite")
	c.wantDials(t, 1)
}
