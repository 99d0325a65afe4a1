//go:build lab

package ssh_test

import (
	"bufio"
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport/ssh"
)

// startAgent runs OpenSSH's agent with the keys, and returns its socket.
func startAgent(t *testing.T, l *lab.Lab, keys ...string) string {
	t.Helper()
	dir, err := os.MkdirTemp(l.Dir, "")
	must(t, err)
	socket := filepath.Join(dir, "agent")
	agent := l.Command(t, "ssh-agent", "-D", "-a", socket)
	stdout, err := agent.StdoutPipe()
	must(t, err)
	must(t, agent.Start())
	t.Cleanup(func() { _ = agent.Wait() })
	_, err = bufio.NewReader(stdout).ReadString('\n') // it is listening
	must(t, err)
	l.Run(t, "env", append([]string{"SSH_AUTH_SOCK=" + socket, "ssh-add", "-q"}, keys...)...)
	return socket
}

func TestLabKeys(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	ca := keygen(t, l)
	spec := lab.Spec{SSHD: []string{"MaxAuthTries 3", "TrustedUserCAKeys /etc/ssh/ca.pub"}, Files: map[string]string{"/etc/ssh/ca.pub": readFile(t, ca+".pub")}}
	a, b := spec, spec
	a.Name, b.Name = "a", "b"
	hosts := l.Boot(t, a, b)
	authorize := func(t *testing.T, key string) string {
		for _, h := range hosts {
			h.WriteFile(t, "/root/.ssh/authorized_keys", readFile(t, key+".pub"))
		}
		return key
	}

	t.Run("text", func(t *testing.T) {
		connect(t, l, func(c *inventory.Connection, _ *ssh.Config) {
			c.Key, c.KeyFile = inventory.Secret(readFile(t, l.KeyFile())), "/absent"
		}).wantUser(t, "a", "root")
	})
	t.Run("default file", func(t *testing.T) {
		home := t.TempDir()
		must(t, os.Rename(filepath.Dir(authorize(t, keygen(t, l, "-t", "ecdsa"))), home+"/.ssh"))
		must(t, os.Rename(home+"/.ssh/key", home+"/.ssh/id_ecdsa"))
		connect(t, l, func(c *inventory.Connection, cfg *ssh.Config) { c.KeyFile, cfg.Home = "", home }).wantUser(t, "a", "root")
	})
	t.Run("refused or absent", func(t *testing.T) {
		key := keygen(t, l)
		_ = connect(t, l, func(c *inventory.Connection, _ *ssh.Config) { c.KeyFile = key }).wantFailure(t, "a", "wants publickey", "refused "+key)
		_ = connect(t, l, func(c *inventory.Connection, _ *ssh.Config) { c.KeyFile = "/absent" }).wantFailure(t, "a", "/absent cannot be used: no such file")
	})

	for name, args := range map[string][]string{
		"OpenSSH": nil, "OpenSSH RSA": {"-t", "rsa", "-b", "2048"}, "PEM": {"-t", "ecdsa", "-m", "PEM"}, "PKCS8": {"-t", "ecdsa", "-m", "PKCS8"},
	} {
		t.Run("encrypted "+name, func(t *testing.T) {
			key := authorize(t, keygen(t, l, append(args, "-N", password)...))
			must(t, os.Remove(key+".pub"))
			var asked atomic.Int32
			answering := func(answer string) *client {
				return connect(t, l, func(c *inventory.Connection, cfg *ssh.Config) {
					c.KeyFile = key
					cfg.Ask = func(context.Context, string) (string, error) { asked.Add(1); return answer, nil }
				})
			}
			c := answering(password)
			var both sync.WaitGroup
			for _, h := range hosts {
				both.Go(func() { c.wantUser(t, h.Name, "root") })
			}
			both.Wait()
			if asked.Load() != 1 {
				t.Errorf("asked %d times for one passphrase", asked.Load())
			}
			_ = answering("wrong").wantFailure(t, "a", "the passphrase is wrong")
			_ = connect(t, l, func(c *inventory.Connection, _ *ssh.Config) { c.KeyFile = key }).wantFailure(t, "a", key, "needs a passphrase")
		})
	}
	t.Run("no passphrase for a key that the host refuses", func(t *testing.T) {
		key := keygen(t, l, "-N", password)
		connect(t, l, func(c *inventory.Connection, cfg *ssh.Config) {
			c.KeyFile, c.SSHArgs = key, []string{"-i", l.KeyFile()}
			cfg.Ask = func(context.Context, string) (string, error) { t.Error("asked"); return "", nil }
		}).wantUser(t, "a", "root")
	})

	t.Run("certificate", func(t *testing.T) {
		key := keygen(t, l, "-t", "rsa", "-b", "2048")
		l.Run(t, "ssh-keygen", "-q", "-s", ca, "-I", "test", "-n", "root", key+".pub")
		connect(t, l, func(c *inventory.Connection, _ *ssh.Config) { c.KeyFile = key }).wantUser(t, "a", "root")
		agent := startAgent(t, l, key)
		connect(t, l, func(c *inventory.Connection, cfg *ssh.Config) { c.KeyFile, cfg.Agent = "", agent }).wantUser(t, "a", "root")
		must(t, os.Rename(key+"-cert.pub", key+".crt"))
		connect(t, l, func(c *inventory.Connection, _ *ssh.Config) {
			c.KeyFile, c.SSHArgs = key, []string{"-o", "CertificateFile=" + key + ".crt"}
		}).wantUser(t, "a", "root")
	})

	t.Run("agent with more keys than MaxAuthTries", func(t *testing.T) {
		var keys []string
		for range 8 {
			keys = append(keys, keygen(t, l))
		}
		good := authorize(t, keys[7])
		agent := startAgent(t, l, keys...)
		c := connect(t, l, func(c *inventory.Connection, cfg *ssh.Config) { c.KeyFile, cfg.Agent = "", agent })
		c.wantUser(t, "a", "root")
		c.wantDials(t, 3)
		c.wantUser(t, "b", "root") // it is offered the right key first
		c.wantDials(t, 4)

		c = connect(t, l, func(c *inventory.Connection, cfg *ssh.Config) { c.KeyFile, cfg.Agent = good+".pub", agent })
		c.wantUser(t, "a", "root")
		c.wantDials(t, 1)

		_ = connect(t, l, func(c *inventory.Connection, cfg *ssh.Config) {
			c.KeyFile, c.SSHArgs, cfg.Agent = keys[0], []string{"-oIdentitiesOnly=yes"}, agent
		}).wantFailure(t, "a", "refused "+keys[0])

		authorize(t, keygen(t, l))
		_ = connect(t, l, func(c *inventory.Connection, cfg *ssh.Config) { c.KeyFile, cfg.Agent = "", agent }).wantFailure(t, "a", "and 5 more keys")
	})
}

func TestLabPasswords(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	pam := map[string]string{"/etc/pam.d/sshd": "auth required pam_unix.so nodelay\naccount required pam_unix.so\nsession required pam_unix.so\n"}
	hosts := l.Boot(t,
		lab.Spec{Name: "password", SSHD: []string{"PasswordAuthentication yes"}},
		lab.Spec{Name: "interactive", Files: pam, SSHD: []string{"UsePAM yes", "KbdInteractiveAuthentication yes"}},
		lab.Spec{Name: "two-factors", Files: pam, SSHD: []string{
			"UsePAM yes", "KbdInteractiveAuthentication yes", "AuthenticationMethods publickey,keyboard-interactive",
		}})
	for _, h := range hosts {
		addUser(t, h, "alice", "bash")
		with := func(t *testing.T, secret inventory.Secret) *client {
			return connect(t, l, func(c *inventory.Connection, _ *ssh.Config) {
				c.User, c.Password = "alice", secret
				if h.Name != "two-factors" {
					c.KeyFile = ""
				}
			})
		}
		t.Run(h.Name, func(t *testing.T) {
			with(t, password).wantUser(t, h.Name, "alice")
			c := with(t, "wrong")
			for range 3 {
				_ = c.wantFailure(t, h.Name, "the password was refused")
			}
			c.wantDials(t, 1)
			_ = with(t, "").wantFailure(t, h.Name, "the server wants")
		})
	}
	t.Run("the user answers the second factor", func(t *testing.T) {
		connect(t, l, func(c *inventory.Connection, cfg *ssh.Config) {
			c.User = "alice"
			cfg.Ask = func(_ context.Context, question string) (string, error) {
				if !strings.Contains(question, "alice@") || !strings.HasSuffix(question, "Password:") {
					t.Errorf("asked %q", question)
				}
				return password, nil
			}
		}).wantUser(t, "two-factors", "alice")
	})
}
