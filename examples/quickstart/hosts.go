package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// dirHosts are hosts that are directories on this machine. Commands run in a
// host's directory, and all its paths are relative.
type dirHosts struct {
	root      string
	inventory *inventory.Inventory
	layout    certs.Layout
	ports     map[string]etcd.HostSpec
}

const stateDir = "var/lib/keelson"

func newDirHosts() (*dirHosts, error) {
	layout, err := certs.LayoutNamed("kubespray")
	if err != nil {
		return nil, err
	}
	ports, err := freePorts(6)
	if err != nil {
		return nil, err
	}
	f := &dirHosts{inventory: new(inventory.Inventory), layout: layout.Under("."), ports: map[string]etcd.HostSpec{}}
	if f.root, err = os.MkdirTemp("", "keelson-quickstart-"); err != nil {
		return nil, err
	}
	for i, name := range []string{"etcd1", "etcd2", "etcd3", "worker1", "worker2"} {
		role := inventory.Worker
		if i < 3 {
			role, f.ports[name] = inventory.Etcd, etcd.HostSpec{ClientPort: ports[2*i], PeerPort: ports[2*i+1]}
		}
		f.inventory.Hosts = append(f.inventory.Hosts, inventory.Host{Name: name, Roles: []inventory.Role{role}, Address: "127.0.0.1"})
		if err := os.Mkdir(f.dir(name), 0o755); err != nil {
			return nil, errors.Join(err, os.RemoveAll(f.root))
		}
	}
	fmt.Println("They are directories in", f.root)
	return f, nil
}

func (f *dirHosts) dir(host string) string { return filepath.Join(f.root, host) }

func (f *dirHosts) transport() transport.Transport { return transport.Local(f.dir) }

func (f *dirHosts) spec() etcd.Spec {
	return etcd.Spec{
		Inventory: f.inventory,
		Certs:     certs.Spec{Inventory: f.inventory, PKI: filepath.Join(f.root, "pki"), Layout: f.layout},
		Paths:     etcd.Paths{BinDir: "usr/local/bin", DataDir: "var/lib/etcd", StateDir: stateDir},
		Hosts:     f.ports,
		Processes: true,
	}
}

// list prints the files in a host's certificate directory.
func (f *dirHosts) list(host string) error {
	entries, err := os.ReadDir(filepath.Join(f.dir(host), filepath.Dir(f.layout.ClientCA)))
	fmt.Print(host, " holds only:")
	for _, e := range entries {
		fmt.Print(" ", e.Name())
	}
	fmt.Println()
	return err
}

// remove stops each member through the launcher that Keelson left on its host,
// and deletes the directories.
func (f *dirHosts) remove(ctx context.Context) error {
	var errs []error
	for _, h := range f.inventory.With(inventory.Etcd) {
		const launcher = stateDir + "/etcd.sh"
		if _, err := os.Stat(filepath.Join(f.dir(h.Name), launcher)); err == nil {
			errs = append(errs, f.transport().Run(ctx, h.Name, transport.Cmd{Args: []string{launcher, "stop", "0"}}))
		}
	}
	if err := errors.Join(append(errs, os.RemoveAll(f.root))...); err != nil {
		return err
	}
	fmt.Println("Stopped etcd and removed", f.root)
	return nil
}

// freePorts returns n ports of loopback on which nothing listens.
func freePorts(n int) ([]int, error) {
	// These lie below the range from which Linux takes the ports of outgoing
	// connections, one of which might otherwise seize a restarting member's.
	const first, last = 23790, 32000
	var ports []int
	for port := first + os.Getpid()%1000*n; port < last && len(ports) < n; port++ {
		if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil && l.Close() == nil {
			ports = append(ports, port)
		}
	}
	if len(ports) < n {
		return nil, fmt.Errorf("found no %d free ports on loopback", n)
	}
	return ports, nil
}
