package ssh

import (
	"net"
	"syscall"
)

// quickAck returns a function that acknowledges what was received at once.
//
// Until a connection's first command, and so for ever on a jump host, sshd leaves
// Nagle's algorithm on: it holds back a small packet until the one before is
// acknowledged, which Linux would put off for 40 ms. That costs more than a login.
func quickAck(c net.Conn) func() {
	tcp, ok := c.(*net.TCPConn)
	if !ok {
		return func() {}
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return func() {}
	}
	set := func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_QUICKACK, 1) }
	return func() { _ = raw.Control(set) }
}
