//go:build lab

package lab

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

const netnsDir = "/run/netns"

// All of a lab shares one bridge. Hosts are on the inner network. With a
// bastion, the controller is on the outer one, and only the bastion is on both.
const (
	innerNet = 77
	outerNet = 78

	controller = 1 // its number on either network
	firstHost  = 11
)

func (l *Lab) address(network, n int) string {
	if l.opts.IPv6 {
		return fmt.Sprintf("fd00:%d::%d", network, n)
	}
	return fmt.Sprintf("10.%d.%d.%d", network, n/256, n%256)
}

// assign returns the ip command that gives a device an address.
func (l *Lab) assign(device string, network, n int) string {
	if l.opts.IPv6 {
		return fmt.Sprintf("address add %s/64 dev %s nodad", l.address(network, n), device)
	}
	return fmt.Sprintf("address add %s/16 dev %s", l.address(network, n), device)
}

// Address returns the controller's own IP address.
func (l *Lab) Address() string { return l.address(l.controllerNet(), controller) }

func (l *Lab) controllerNet() int {
	if l.opts.Bastion {
		return outerNet
	}
	return innerNet
}

func (l *Lab) makeController() error {
	if err := ip("", "netns add "+l.name); err != nil {
		return err
	}
	// With no address of its own, a bridge would change it as hosts join.
	return ip(l.name, "link set lo up", "link add br0 address 02:00:00:00:00:01 type bridge mcast_snooping 0",
		l.assign("br0", l.controllerNet(), controller), "link set br0 up")
}

func (h *Host) isBastion() bool { return h.lab.opts.Bastion && h.Name == bastionName }

// port is the name of the host's end on the bridge.
func (h *Host) port() string { return fmt.Sprint("host", h.number) }

// connect makes the host's network namespace, which outlives its boots.
func (h *Host) connect() error {
	l := h.lab
	if err := ip("", "netns add "+h.id); err != nil {
		return err
	}
	err := ip(l.name, fmt.Sprintf("link add %s type veth peer name eth0 netns %s", h.port(), h.id),
		fmt.Sprintf("link set %s master br0 up", h.port()))
	if err != nil {
		return err
	}
	script := []string{"link set lo up", l.assign("eth0", innerNet, h.number)}
	if h.isBastion() {
		script = append(script, l.assign("eth0", outerNet, h.number))
	}
	return ip(h.id, append(script, "link set eth0 up",
		"route add default via "+l.address(innerNet, controller),
		"route add unreachable 169.254.0.0/16")...)
}

// ip runs ip commands in a namespace, or in the machine's own for "".
func ip(namespace string, script ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	if namespace != "" {
		cmd = exec.Command("nsenter", "--net="+filepath.Join(netnsDir, namespace), "ip", "-batch", "-")
	}
	cmd.Stdin = strings.NewReader(strings.Join(script, "\n") + "\n")
	_, err := output(cmd)
	return err
}

// Dial connects from the controller to an IP address and port.
func (l *Lab) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	return dial(ctx, l.name, network, addr)
}

// Listen listens in the controller, where hosts reach it at [Lab.Address].
func (l *Lab) Listen(network, addr string) (net.Listener, error) {
	return within(l.name, func() (net.Listener, error) { return net.Listen(network, addr) })
}

// Dial connects from inside the host to an IP address and port, with no SSH.
func (h *Host) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	return dial(ctx, h.id, network, addr)
}

// Listen listens inside the host.
func (h *Host) Listen(network, addr string) (net.Listener, error) {
	return within(h.id, func() (net.Listener, error) { return net.Listen(network, addr) })
}

func dial(ctx context.Context, namespace, network, addr string) (net.Conn, error) {
	// A name would be looked up on other threads, outside the lab.
	if host, _, err := net.SplitHostPort(addr); err != nil || net.ParseIP(host) == nil {
		return nil, fmt.Errorf("lab: dial %s: not an IP address and port", addr)
	}
	return within(namespace, func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, network, addr) })
}

// within calls f on a thread that is in a network namespace. A socket stays in
// the namespace that it was made in.
func within[T any](namespace string, f func() (T, error)) (result T, err error) {
	target, err := os.Open(filepath.Join(netnsDir, namespace))
	if err != nil {
		return result, err
	}
	defer func() { _ = target.Close() }()
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err == nil {
		defer func() { _ = home.Close() }()
		err = unix.Setns(int(target.Fd()), unix.CLONE_NEWNET)
	}
	if err != nil {
		runtime.UnlockOSThread()
		return result, err
	}
	result, err = f()
	if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
		panic("lab: a thread cannot leave the lab's network: " + err.Error())
	}
	runtime.UnlockOSThread()
	return result, err
}
