//go:build lab

package ssh_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/ssh"
)

func TestLabSudo(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	h := l.Boot(t, lab.Spec{Name: "a", Files: map[string]string{
		"/etc/sudoers.d/test": `alice, carol, hans, tty ALL=(ALL) ALL
Defaults:tty requiretty
Defaults:hans passprompt="Kennwort für %p: ", lecture=always
Defaults:alice log_input, !compress_io, iolog_dir=/var/log/sudo-io, logfile=/var/log/sudo.log
`,
		"/etc/pam.d/sudo": "auth required pam_unix.so nodelay\naccount required pam_unix.so\nsession required pam_unix.so\n",
	}})[0]
	for _, user := range []string{"alice", "carol", "hans", "stranger"} {
		addUser(t, h, user, "bash")
	}
	h.Run(t, "useradd", "--gid", "tty", "--password", "*", "tty")
	as := func(t *testing.T, user string, secret inventory.Secret) *client {
		return connect(t, l, func(c *inventory.Connection, _ *ssh.Config) { c.User, c.Sudo, c.SudoPassword = user, true, secret })
	}

	t.Run("no password", func(t *testing.T) {
		c := as(t, "admin", "")
		c.wantUser(t, "a", "root")
		exercise(t, c, h, "/opt/none")
	})
	t.Run("a password that is not asked for goes nowhere", func(t *testing.T) { exercise(t, as(t, "admin", password), h, "/opt/unasked") })
	t.Run("another user", func(t *testing.T) {
		connect(t, l, func(c *inventory.Connection, _ *ssh.Config) { c.Sudo, c.SudoUser = true, "alice" }).wantUser(t, "a", "alice")
	})
	t.Run("password", func(t *testing.T) {
		c := as(t, "alice", password)
		exercise(t, c, h, "/opt/password")
		c.wantDials(t, 1)
		// sudo has logged each command line, and all that the commands were given.
		out, err := transport.Output(t.Context(), c, "a", "sh", "-c", "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ 2>/dev/null; true")
		must(t, err)
		seen := string(out) + h.Shell(t, "find /var/log /tmp /var/tmp /home/alice -type f -exec cat {} +")
		if !strings.Contains(seen, "/opt/password/small") || !strings.Contains(seen, "COMMAND=") {
			t.Error("sudo's logs lack the commands")
		}
		if strings.Contains(seen, password) {
			t.Error("the password reached an argument list, a file or a command")
		}
	})
	t.Run("a prompt in German", func(t *testing.T) {
		h.Shell(t, "mkdir /opt/locale; localedef -i de_DE -f ISO-8859-1 /opt/locale/de_DE")
		h.WriteFile(t, "/home/hans/.bashrc", "export LOCPATH=/opt/locale LC_ALL=de_DE LANGUAGE=de\n")
		as(t, "hans", password).wantUser(t, "a", "root")
		_ = as(t, "hans", "").wantFailure(t, "a", "sudo wants a password")
	})
	t.Run("wrong password", func(t *testing.T) {
		c := as(t, "carol", "wrong")
		var calls sync.WaitGroup
		for range 4 {
			calls.Go(func() { _ = c.wantFailure(t, "a", "sudo refused the password") })
		}
		calls.Wait()
		dials := c.dials.Load()
		_ = c.wantFailure(t, "a", "sudo refused the password")
		var log string
		eventually(t, "sudo has logged it", func() bool {
			log = h.Run(t, "journalctl", "--identifier=sudo", "--output=cat")
			return strings.Contains(log, "carol : ")
		})
		if strings.Count(log, "carol : ") != 1 || !strings.Contains(log, "carol : 1 incorrect password attempt") {
			t.Errorf("sudo logged:\n%s", log)
		}
		c.wantDials(t, dials)
	})
	t.Run("requiretty", func(t *testing.T) { _ = as(t, "tty", password).wantFailure(t, "a", "!requiretty") })
	t.Run("not in sudoers", func(t *testing.T) { _ = as(t, "stranger", password).wantFailure(t, "a", "not in the sudoers file") })
	t.Run("no sudo", func(t *testing.T) {
		h.Shell(t, "mount --bind /dev/null /usr/bin/sudo")
		_ = as(t, "admin", "").wantFailure(t, "a", "sudo did not run the command", "Permission denied")
		as(t, "root", "").wantUser(t, "a", "root")
	})
}
