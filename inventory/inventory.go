// Package inventory describes a cluster's hosts: their roles, their addresses
// and how to log in to them.
//
// An installer fills an [Inventory] from its own configuration, or reads the
// Ansible or KubeKey file that its user already keeps with [Load].
// [Inventory.Validate] refuses names that are not safe to use, and
// [Inventory.Match] picks hosts with Ansible's patterns.
package inventory

import (
	"slices"
	"time"

	"github.com/keelson/keelson/inventory/internal/declared"
)

// An Inventory is the hosts of one cluster.
type Inventory struct {
	// Hosts lists each host once. The order of the etcd members gives a new
	// cluster its default member names, and nothing else.
	Hosts []Host
	// Groups maps each group of a file to its hosts' names, in order. Workflows
	// use roles, so an inventory that is filled from Go needs no groups.
	Groups map[string][]string
	// Warnings are likely mistakes that a reader noticed.
	Warnings []string

	declared *declared.Inventory // set by Load; a pointer, so that fmt shows no secret in it
}

// A Role is a part that a host plays in the cluster.
type Role string

// The roles.
const (
	Etcd           Role = "etcd"
	ControlPlane   Role = "control-plane"
	Worker         Role = "worker"
	RouteReflector Role = "route-reflector"
)

// A Host is one machine.
type Host struct {
	// Name identifies the host to a Transport, and appears in file names and
	// certificates.
	Name string
	// Roles may be empty, as for a bastion.
	Roles []Role
	// Address is the IP address on which the cluster's services listen. It is
	// not the SSH address. If empty, it is the source address of the host's
	// default route.
	Address string
	// AccessAddress is the address or name that other hosts dial. If empty, it
	// is Address.
	AccessAddress string
	// MemberName is the name for a new etcd member on this host. If empty, the
	// layout gives one. A running member keeps its name.
	MemberName string
	// SANs are further names and addresses for a member's certificates.
	SANs []string
	// Err says why the addresses and names above cannot be used, such as a
	// template in place of a value. Only work that needs them fails with it.
	Err error
	// Connection says how to log in.
	Connection Connection
	// Declared is what an installer's files say of etcd on this host.
	Declared Declared
}

// Declared holds the settings for etcd in an installer's files. A new member gets
// them where the caller gives nothing. A member that exists is compared with them,
// and never changed for them. What is zero was not declared.
type Declared struct {
	// Version is a release, such as "3.6.17".
	Version string
	// Runtime says what runs etcd: "systemd", "container" or "static pod".
	Runtime string
	// BinDir, DataDir and CertDir are the directories of the binaries, the data and the
	// certificates. EventsDataDir is that of the data of the unit etcd-events.
	BinDir, DataDir, CertDir, EventsDataDir string
	// ClientPort and PeerPort are a member's.
	ClientPort, PeerPort int
	// Flags are etcd's own settings, named as in "quota-backend-bytes".
	Flags map[string]string
	// NetworkWithoutEtcd reports a network plugin that does not call etcd.
	NetworkWithoutEtcd bool
}

// Has reports whether the host has any of the roles.
func (h Host) Has(roles ...Role) bool {
	return slices.ContainsFunc(roles, func(r Role) bool { return slices.Contains(h.Roles, r) })
}

// A Connection says how to log in to a host. What is left zero comes from the
// user's SSH configuration, or else from OpenSSH's defaults.
type Connection struct {
	// Local runs commands on the control node itself, with no SSH.
	Local bool
	// Address is the name or IP address to connect to. If empty, it is the
	// host's name.
	Address string
	// Port is the SSH port.
	Port int
	// User is the login name.
	User string
	// Password is for password and keyboard-interactive login.
	Password Secret
	// KeyFile is the path of a private key. It may start with "~/".
	KeyFile string
	// Key is the text of a private key. It wins over KeyFile.
	Key Secret
	// Jump lists the hosts to go through, the nearest first.
	Jump []Connection
	// SSHArgs are further arguments of the ssh command, such as -J or
	// -o ProxyCommand=..., already split into words. The fields above win.
	SSHArgs []string
	// Timeout bounds connecting and logging in.
	Timeout time.Duration
	// Sudo runs commands through sudo, as SudoUser (root if empty), answering
	// its prompt with SudoPassword.
	Sudo         bool
	SudoUser     string
	SudoPassword Secret
	// Err says why these settings cannot be used, such as a vault value in
	// place of a password. Connecting to the host fails with it.
	Err error
}

// A Secret is a password or a key. It prints and marshals as a mask; convert it
// to a string to get the text.
type Secret string

// String returns a mask, or "" for an empty secret.
func (s Secret) String() string {
	if s == "" {
		return ""
	}
	return "********"
}

// GoString returns the mask, quoted.
func (s Secret) GoString() string { return `"` + s.String() + `"` }

// MarshalText returns the mask.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// Host returns the host of that name. It takes time in proportion to the number
// of hosts.
func (inv *Inventory) Host(name string) (Host, bool) {
	i := slices.IndexFunc(inv.Hosts, func(h Host) bool { return h.Name == name })
	if i < 0 {
		return Host{}, false
	}
	return inv.Hosts[i], true
}

// With returns the hosts that have any of the roles, in order.
func (inv *Inventory) With(roles ...Role) []Host {
	var hosts []Host
	for _, h := range inv.Hosts {
		if h.Has(roles...) {
			hosts = append(hosts, h)
		}
	}
	return hosts
}
