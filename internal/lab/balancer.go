//go:build lab

package lab

import (
	"context"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/keelson/keelson/inventory"
)

// balance serves a TCP load balancer in the controller until the test ends. Each
// connection goes to the next control plane that accepts it.
func (l *Lab) balance(t testing.TB, address string) {
	t.Helper()
	listener, err := l.Listen("tcp", address)
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for turn := 0; ; turn++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.forward(t.Context(), client, turn)
		}
	}()
}

func (l *Lab) forward(ctx context.Context, client net.Conn, turn int) {
	defer func() { _ = client.Close() }()
	hosts := slices.DeleteFunc(l.all(), func(h *Host) bool { return !slices.Contains(h.spec.Roles, inventory.ControlPlane) })
	for i := range hosts {
		dialling, cancel := context.WithTimeout(ctx, time.Second)
		server, err := l.Dial(dialling, "tcp", hosts[(turn+i)%len(hosts)].HostPort(6443))
		cancel()
		if err != nil {
			continue
		}
		go func() {
			_, _ = io.Copy(server, client)
			_ = server.Close()
		}()
		_, _ = io.Copy(client, server)
		return
	}
}
