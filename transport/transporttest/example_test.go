package transporttest_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"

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

// printingT stands in for a test's t, which an example does not have.
type printingT struct{ testing.TB }

func (printingT) Helper()                           {}
func (printingT) Context() context.Context          { return context.Background() }
func (printingT) Logf(format string, args ...any)   { fmt.Printf(format+"\n", args...) }
func (printingT) Errorf(format string, args ...any) { fmt.Printf("FAIL "+format+"\n", args...) }

// This workflow writes a key and then its certificate. The sweep shows that a
// second run always finishes it, and that no certificate is ever without its key.
func ExampleSweep() {
	transporttest.Sweep(printingT{}, func(testing.TB) transporttest.Scenario {
		hosts := transporttest.New("node1")
		has := func(path string) bool { return hosts.Host("node1").Stat(path).Exists }
		return transporttest.Scenario{
			Hosts: hosts,
			Run: func(ctx context.Context) error {
				if err := hosts.Write(ctx, "node1", transport.File{Path: "/etc/key", Mode: 0o600}); err != nil {
					return err
				}
				return hosts.Write(ctx, "node1", transport.File{Path: "/etc/cert", Mode: 0o644})
			},
			Check: func() error {
				if has("/etc/cert") && !has("/etc/key") {
					return errors.New("the certificate has no key")
				}
				return nil
			},
			State: func() string { return fmt.Sprint(has("/etc/key"), has("/etc/cert")) },
		}
	})
	// Output: sweep: 8 points tried, over 2 calls
}

// Conformance runs subtests, so it belongs in a test function such as this one.
func ExampleConformance() {
	_ = func(t *testing.T) {
		transporttest.Conformance(t, transport.Local(nil), transporttest.Target{
			Host:   "localhost",
			Dir:    t.TempDir(),
			Listen: func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") },
		})
	}
}
