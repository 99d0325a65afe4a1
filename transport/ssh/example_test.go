package ssh_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"time"

	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/ssh"
)

// This logs in through a bastion, with the user's keys and known_hosts.
func Example() {
	inv := &inventory.Inventory{Hosts: []inventory.Host{{
		Name: "etcd1",
		Connection: inventory.Connection{
			Address: "192.0.2.11", User: "admin", Sudo: true,
			Jump: []inventory.Connection{{Address: "bastion.example.com", User: "admin"}},
		},
	}}}
	tr, err := ssh.New(inv, ssh.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = tr.Close() }()

	out, err := transport.Output(context.Background(), tr, "etcd1", "uname", "-m")
	fmt.Printf("%s %v\n", out, err)
}

// A dial function decides how the control node reaches the network. Here it reaches
// nothing, which shows the route that the settings lead to.
func ExampleConfig() {
	inv := &inventory.Inventory{Hosts: []inventory.Host{{
		Name: "etcd1",
		Connection: inventory.Connection{
			Address: "192.0.2.11", User: "admin",
			SSHArgs: []string{"-o", "ProxyCommand=ssh -W %h:%p -p 2222 gate@bastion.example.com"},
		},
	}}}
	tr, err := ssh.New(inv, ssh.Config{
		ConfigFile:     ssh.None,
		KnownHosts:     "cluster/known_hosts",
		ConnectTimeout: 5 * time.Second,
		Dial: func(_ context.Context, _, addr string) (net.Conn, error) {
			return nil, fmt.Errorf("no route to %s", addr)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = tr.Close() }()

	fmt.Println(tr.Run(context.Background(), "etcd1", transport.Cmd{Args: []string{"true"}}))
	// Output:
	// etcd1: unreachable: admin@192.0.2.11:22: jump host gate@bastion.example.com:2222: no route to bastion.example.com:2222
}
