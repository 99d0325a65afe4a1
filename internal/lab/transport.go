//go:build lab

package lab

import (
	"testing"

	"github.com/keelson/keelson/transport/ssh"
)

// SSHConfig returns settings that reach the lab's hosts from the controller, and
// use nothing of this machine's user.
func (l *Lab) SSHConfig() ssh.Config {
	return ssh.Config{Dial: l.Dial, KnownHosts: l.KnownHosts(), Home: l.Home(), ConfigFile: ssh.None, Agent: ssh.None}
}

// Transport returns a new SSH transport to the hosts that have been booted so
// far. It is closed when the test ends.
func (l *Lab) Transport(t testing.TB) *ssh.Transport {
	t.Helper()
	tr, err := ssh.New(l.Inventory(), l.SSHConfig())
	check(t, err)
	t.Cleanup(func() { _ = tr.Close() })
	return tr
}
