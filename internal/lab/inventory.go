//go:build lab

package lab

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/inventory"
)

// Inventory returns a new inventory of the named hosts, in that order, or of all
// but the bastion if none is named. They log in as root.
func (l *Lab) Inventory(names ...string) *inventory.Inventory {
	hosts := slices.DeleteFunc(l.all(), (*Host).isBastion)
	if len(names) > 0 {
		hosts = nil
		for _, name := range names {
			h := l.Host(name)
			if h == nil {
				panic("lab: no host is named " + name)
			}
			hosts = append(hosts, h)
		}
	}
	inv := new(inventory.Inventory)
	for _, h := range hosts {
		inv.Hosts = append(inv.Hosts, inventory.Host{
			Name: h.Name, Roles: slices.Clone(h.spec.Roles), Address: h.Address, Connection: h.connection(),
		})
	}
	return inv
}

func (h *Host) connection() inventory.Connection {
	c := inventory.Connection{Address: h.SSHAddress, User: "root", KeyFile: h.lab.KeyFile()}
	if h.lab.opts.Bastion && !h.isBastion() {
		c.Jump = []inventory.Connection{h.lab.Host(bastionName).connection()}
	}
	return c
}

// InventoryFile writes [Lab.Inventory] to a new file, as Kubespray's users
// would, and returns its path.
func (l *Lab) InventoryFile(t testing.TB, names ...string) string {
	t.Helper()
	inv := l.Inventory(names...)
	var b strings.Builder
	b.WriteString("[all]\n")
	for _, h := range inv.Hosts {
		c := h.Connection
		fmt.Fprintf(&b, "%s ansible_host=%s ip=%s ansible_user=%s ansible_ssh_private_key_file=%s",
			h.Name, c.Address, h.Address, c.User, c.KeyFile)
		for _, j := range c.Jump {
			fmt.Fprintf(&b, ` ansible_ssh_common_args='-o ProxyCommand="ssh -q -W [%%h]:%%p -i %s %s@%s"'`, j.KeyFile, j.User, j.Address)
		}
		b.WriteString("\n")
	}
	for _, g := range []struct {
		name string
		role inventory.Role
	}{
		{"etcd", inventory.Etcd}, {"kube_control_plane", inventory.ControlPlane},
		{"kube_node", inventory.Worker}, {"calico_rr", inventory.RouteReflector},
	} {
		fmt.Fprintf(&b, "\n[%s]\n", g.name)
		for _, h := range inv.With(g.role) {
			b.WriteString(h.Name + "\n")
		}
	}
	dir, err := os.MkdirTemp(l.Dir, "inventory-")
	check(t, err)
	path := filepath.Join(dir, "hosts.ini")
	check(t, os.WriteFile(path, []byte(b.String()), 0o600))
	return path
}

// HostPort joins the host's address and a port, as for a URL.
func (h *Host) HostPort(port int) string { return net.JoinHostPort(h.Address, fmt.Sprint(port)) }
