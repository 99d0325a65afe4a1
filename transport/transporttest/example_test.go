package transporttest_test

import (
	"context"
	"fmt"

	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func Example() {
	hosts := transporttest.New("node1", "node2")
	hosts.Host("node2").SetDown(true)

	motd := transport.File{Path: "/etc/motd", Mode: 0o644, Content: transport.Bytes([]byte("hello"))}
	fmt.Println(hosts.Write(context.Background(), "node1", motd))
	fmt.Println(hosts.Write(context.Background(), "node2", motd))

	data, _ := hosts.Host("node1").ReadFile("/etc/motd")
	fmt.Printf("%s %v\n", data, hosts.Calls())
	// Output:
	// <nil>
	// node2: unreachable: the host is down
	// hello [node1: write /etc/motd node2: write /etc/motd]
}

func ExampleFailAfter() {
	hosts := transporttest.New("node1")
	hosts.Intercept(transporttest.FailAfter(func(c transporttest.Call) bool { return c.Op == "write" }))

	err := hosts.Write(context.Background(), "node1", transport.File{Path: "/etc/flag", Mode: 0o644})
	fmt.Println(err, hosts.Host("node1").Stat("/etc/flag").Exists)
	// Output: node1: injected fault true
}

func ExampleHost_SetProgram() {
	hosts := transporttest.New("node1")
	hosts.Host("node1").SetProgram("kubeadm", func(_ context.Context, inv transporttest.Invocation) error {
		_, err := fmt.Fprint(inv.Stdout, "v1.34.3")
		return err
	})
	out, _ := transport.Output(context.Background(), hosts, "node1", "kubeadm", "version")
	_, err := transport.Output(context.Background(), hosts, "node1", "helm")
	fmt.Printf("%s\n%v\n", out, err)
	// Output:
	// v1.34.3
	// node1: helm: exit status 127: helm: not found
}
