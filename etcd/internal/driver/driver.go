// Package driver hides what runs etcd on a host: systemd, a plain process, a static
// pod, or something that can only be observed.
//
// Planners see an [Observed], and executors call a [Driver]. To add a runtime,
// recognise it in Observe, implement Driver, and return that from [New].
package driver

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/service"
	"github.com/keelson/keelson/transport"
)

// A Site says where a host's member is to be looked for.
type Site struct {
	// Host is the inventory name.
	Host string
	// Access is the address or name that others dial, and Addresses are all that the host has.
	Access    string
	Addresses []netip.Addr
	// ClientPort tells the member from other etcds on the host.
	ClientPort int
	// Unit runs the member, unless Processes asks for a plain process with its files in StateDir.
	Unit      Unit
	Processes bool
	StateDir  string
	// Manifest is the path of a static pod's manifest. If empty, it is kubeadm's.
	Manifest string
}

// A Driver reads and runs one host's member. It keeps no state: the methods that
// take an *Observed bring that up to date. None waits for etcd to be ready.
type Driver interface {
	// Queries returns what Observe needs, going by what is known so far. Repeat the
	// two until no query is new: a unit names an environment file, for example.
	Queries(known Observed) []transport.Query
	// Observe adds a host's answers to what is known. At first that is only the
	// expected Binary, EnvFile and DataDir.
	Observe(known Observed, a hostread.Answers) (Observed, error)
	// Neighbours returns the other etcds on the host.
	Neighbours(s *hostread.Inquiry, own Observed) []Neighbour
	// Refresh reads the state of the process again.
	Refresh(ctx context.Context, o *Observed) error
	// Logs returns the end of etcd's logs, and then what its start waits for, if it is queued.
	Logs(ctx context.Context, o Observed) string

	// Prepare returns the file that defines a new member. Writing it starts nothing.
	Prepare(o Observed) transport.File
	// Activate starts a member whose files have just been written, in the place of
	// any process that runs, and enables it.
	Activate(ctx context.Context, o Observed) error
	// Follow returns a check for [job.Wait], for use after a start. The check refreshes
	// o. It passes while a process other than oldPID runs, and is final once that ends.
	Follow(run *job.Run, oldPID int) func(ctx context.Context, o *Observed) error
	// Enable makes the member start at boot.
	Enable(ctx context.Context, o Observed) error
	// Restart and Stop return once the old process, if any, has ended. Close the
	// connections to it first, as etcd waits for its clients.
	Restart(ctx context.Context) error
	Stop(ctx context.Context, o *Observed) error
	// Disable stops the member, and keeps it from starting at boot.
	Disable(ctx context.Context, o *Observed) error
	// Remove adds a suffix to the name of a stopped member's definition, unless a package owns it.
	Remove(ctx context.Context, o Observed, suffix string) error
}

// New returns the driver of a host, going by what was last observed there. The
// driver of a runtime that can only be read refuses every change.
func New(tr transport.Transport, site Site, known Observed) Driver {
	if site.Processes {
		return managed{tr, site, Process, service.Process(site.StateDir, "etcd")}
	}
	unit := systemd{managed{tr, site, Systemd, service.Systemd(site.Unit.Name())}}
	switch {
	case known.Runtime == "" || known.Runtime == Systemd:
		return unit
	case known.InPod():
		return staticPod{unit, known.Pod.StackedAPIServer}
	}
	return observeOnly{unit, fmt.Errorf("%s: %w (%s)", site.Host, ErrReadOnly, known.Runtime)}
}

// announces reports whether settings make etcd announce a port at this host, as
// one in an ordinary pod does not.
func (s Site) announces(env map[string]string, port int) bool {
	return slices.ContainsFunc(config.List(env[config.EnvClientURLs]), func(u string) bool {
		name := config.HostOf(u)
		ip, err := netip.ParseAddr(name)
		ownAddress := err == nil && !ip.IsLoopback() && slices.Contains(s.Addresses, ip)
		here := name == s.Access || name == s.Host || ownAddress
		return here && config.PortOf(u) == port
	})
}

func first(list []string) string {
	if len(list) == 0 {
		return ""
	}
	return list[0]
}
