//go:build lab

package ssh_test

import (
	"bufio"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/ssh"
)

func TestLabJumpHosts(t *testing.T) {
	t.Parallel()
	for _, ipv6 := range []bool{false, true} {
		t.Run(fmt.Sprint("IPv6=", ipv6), func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, lab.Options{Bastion: true, IPv6: ipv6})
			hosts := l.Boot(t, lab.Spec{Name: "inner"}, lab.Spec{Name: "a"})
			bastion, inner, a := l.Host("bastion"), hosts[0], hosts[1]
			fill := strings.NewReplacer("BASTION", bastion.SSHAddress, "FIRST", net.JoinHostPort(bastion.SSHAddress, "22"),
				"INNER", inner.Address, "SECOND", inner.HostPort(22), "TARGET", a.Address, "KEY", l.KeyFile()).Replace
			config := tempFile(t, fill("Host gate\n HostName BASTION\nHost middle\n HostName INNER\n ProxyJump gate\n"+
				"Host a\n HostName TARGET\n ProxyJump middle\nHost *\n User root\n IdentityFile KEY\n"))
			// wantFrom checks which host the last hop came from.
			wantFrom := func(t *testing.T, c *client, from *lab.Host) {
				t.Helper()
				out, err := transport.Output(t.Context(), c, "a", "printenv", "SSH_CLIENT")
				if err != nil || !strings.HasPrefix(string(out), from.Address+" ") {
					t.Errorf("came from %q, %v; want %s", out, err, from.Address)
				}
				c.wantDials(t, 1)
			}
			for _, tc := range []struct {
				flag, value string
				from        *lab.Host
			}{
				{"-J", "root@FIRST", bastion},
				{"-J", "admin@FIRST,SECOND", inner},
				{"-o", "ProxyJump=middle", inner},
				{"-o", "ProxyCommand=ssh -W %h:%p -q root@BASTION", bastion},
				{"-o", "ProxyCommand ssh -F none -i KEY -p 22 -o StrictHostKeyChecking=no admin@BASTION -W '[%h]:%p'", bastion},
				{"-o", "ProxyCommand=ssh gate nc %h %p", bastion},
				{"-o", `ProxyCommand=ssh -o "ProxyCommand=ssh -W [%%h]:%%p gate" -W [%h]:%p INNER`, inner},
			} {
				t.Run(tc.value, func(t *testing.T) {
					wantFrom(t, connect(t, l, func(c *inventory.Connection, cfg *ssh.Config) {
						c.Jump, c.SSHArgs, cfg.ConfigFile = nil, []string{tc.flag, fill(tc.value)}, config
					}), tc.from)
				})
			}
			t.Run("a chain in the inventory", func(t *testing.T) {
				wantFrom(t, connect(t, l, func(c *inventory.Connection, _ *ssh.Config) {
					c.Jump = append(c.Jump, inventory.Connection{Address: inner.Address, User: "admin", KeyFile: l.KeyFile()})
				}), inner)
			})
			t.Run("all from ~/.ssh/config", func(t *testing.T) {
				home := t.TempDir()
				must(t, os.Mkdir(filepath.Join(home, ".ssh"), 0o700))
				must(t, os.WriteFile(filepath.Join(home, ".ssh/config"), []byte("Include "+config+"\n"), 0o600))
				must(t, os.Symlink(l.KnownHosts(), filepath.Join(home, ".ssh/known_hosts")))
				wantFrom(t, connect(t, l, func(c *inventory.Connection, cfg *ssh.Config) {
					*c, cfg.ConfigFile, cfg.KnownHosts, cfg.Home = inventory.Connection{}, "", "", home
				}), inner)
			})
			t.Run("Dial", func(t *testing.T) { wantGreeting(t, connect(t, l, nil), "a", inner.HostPort(22)) })
			t.Run("the bastion reboots", func(t *testing.T) {
				c := connect(t, l, nil)
				c.wantUser(t, "a", "root")
				bastion.PowerOff(t)
				_ = c.wantFailure(t, "a", "jump host root@"+fill("FIRST"), "refused")
				bastion.PowerOn(t)
				c.wantUser(t, "a", "root")
				inner.PowerOff(t)
				_ = c.wantFailure(t, "inner", "dial "+inner.HostPort(22), "refused")
			})
		})
	}
}

// wantGreeting checks that sshd answers at an address that is dialled from host.
func wantGreeting(t *testing.T, tr transport.Transport, host, addr string) {
	t.Helper()
	conn, err := tr.Dial(t.Context(), host, addr)
	must(t, err)
	defer func() { _ = conn.Close() }()
	if line, err := bufio.NewReader(conn).ReadString('\n'); !strings.HasPrefix(line, "SSH-2.0-") {
		t.Errorf("%s says %q, %v", addr, line, err)
	}
}

func TestLabBastionAtDefaultMaxStartups(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{Bastion: true})
	l.Boot(t, lab.Spec{Name: "a", SSHD: []string{"MaxStartups 100"}})
	inv := l.Inventory()
	for i := range 40 {
		inv.Hosts = append(inv.Hosts, inventory.Host{Name: fmt.Sprint("alias", i), Connection: inv.Hosts[0].Connection})
	}
	all := func(t *testing.T) {
		tr, err := ssh.New(inv, l.SSHConfig())
		must(t, err)
		defer func() { _ = tr.Close() }()
		var calls sync.WaitGroup
		for _, h := range inv.Hosts {
			calls.Go(func() {
				if err := tr.Run(t.Context(), h.Name, transport.Cmd{Args: []string{"true"}}); err != nil {
					t.Error(err)
				}
			})
		}
		calls.Wait()
	}
	bastion := l.Host("bastion")
	logged := func(text string) int { return strings.Count(bastion.Run(t, "journalctl", "--unit=sshd"), text) }

	t.Run("one connection serves all", func(t *testing.T) {
		all(t)
		eventually(t, "a login is logged", func() bool { return logged("Accepted publickey") > 0 })
		if n := logged("Accepted publickey"); n != 1 {
			t.Errorf("logged in to the bastion %d times", n)
		}
	})
	t.Run("dropped handshakes are tried again", func(t *testing.T) {
		// With 20 strangers at the door, sshd drops over a third of new connections.
		for waiting := 0; waiting < 20; {
			conn, err := l.Dial(t.Context(), "tcp", net.JoinHostPort(bastion.SSHAddress, "22"))
			must(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			if line, _ := bufio.NewReader(conn).ReadString('\n'); strings.HasPrefix(line, "SSH-") {
				waiting++
			}
		}
		for dropped := false; !dropped && !t.Failed(); {
			c := connect(t, l, nil)
			c.wantUser(t, "a", "root")
			dropped = c.dials.Load() > 1
		}
	})
}

func TestLabForwardingForbidden(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	hosts := l.Boot(t, lab.Spec{Name: "closed", SSHD: []string{"AllowTcpForwarding no"}}, lab.Spec{Name: "open"})
	c := connect(t, l, nil)
	_, err := c.Dial(t.Context(), "closed", hosts[0].HostPort(22))
	wantError(t, err, "closed: ", "AllowTcpForwarding", "dial directly")
	if !errors.Is(err, transport.ErrNoForwarding) {
		t.Error("ErrNoForwarding is not wrapped")
	}
	_, err = c.Dial(t.Context(), "open", "127.0.0.1:1")
	wantError(t, err, "open: ", "127.0.0.1:1", "refused")
	if errors.Is(err, transport.ErrNoForwarding) || errors.Is(err, transport.ErrUnreachable) {
		t.Error("a closed port is blamed on the host")
	}
	wantGreeting(t, c, "open", "127.0.0.1:22")
	c.wantUser(t, "closed", "root")
	c.wantDials(t, 2)

	wantGreeting(t, connect(t, l, func(_ *inventory.Connection, cfg *ssh.Config) { cfg.DirectDial = true }), "closed", hosts[0].HostPort(22))
	_ = connect(t, l, func(c *inventory.Connection, _ *ssh.Config) {
		c.Jump = []inventory.Connection{l.Inventory("closed").Hosts[0].Connection}
	}).wantFailure(t, "open", "jump host root@"+hosts[0].Address, "forwarding is forbidden")
}

// TestLabConfigAgreesWithOpenSSH compares what a file means to us and to ssh -G.
func TestLabConfigAgreesWithOpenSSH(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	included := tempFile(t, "User included\nHost inc*\n  Port 2001\nHost nothing\n  Port 2002\n")
	config := tempFile(t, `# comment
Host inc1 inc2
  Include `+included+` /absent/*
  HostName after-include.example
host	web?  !web9
  hostname=%h.Example.org
  PORT = 2200 # comment
  IdentityFile "/keys/with space"
Host	"quoted"	tabbed
  User "two words"
Host db*
  HostName 10.0.0.5
Match host 10.0.0.*,other !originalhost db2
  User dba
Match host other user nobody
  Port 3
Match user dba
  Port 5022
  ProxyJump gate@jump.example:2022
Match originalhost never exec "exit 0"
  Port 1
Host web1.example.org
  User second-pass
Match final host *.example.org
  IdentityFile /keys/final
Match all
  IdentityFile /keys/all
Match final all
  User fallback
`)
	for _, name := range []string{"inc1", "inc3", "web1", "web2", "web9", "web10", "web", "WEB1", "quoted", "tabbed", "db1", "db2", "other", "nothing"} {
		for _, args := range [][]string{nil, {"-l", "dba", "-oPort=7", "-p", "8", "-i", l.KeyFile()}} {
			want := map[string]string{}
			for line := range strings.Lines(l.Run(t, "ssh", append(args, "-G", "-F", config, name)...)) {
				key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
				if slices.Contains([]string{"hostname", "port", "user", "identityfile", "proxyjump"}, key) {
					want[key] = strings.TrimSpace(want[key] + " " + value)
				}
			}
			cfg := l.SSHConfig()
			cfg.ConfigFile = config
			tr, err := ssh.New(&inventory.Inventory{Hosts: []inventory.Host{{Name: name, Connection: inventory.Connection{SSHArgs: args}}}}, cfg)
			must(t, err)
			if got, err := tr.Describe(name); err != nil || !maps.Equal(got, want) {
				t.Errorf("%s %q:\n got %v, %v\nwant %v", name, args, got, err, want)
			}
			_ = tr.Close()
		}
	}
}
