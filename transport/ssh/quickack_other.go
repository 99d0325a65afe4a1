//go:build !linux

package ssh

import "net"

// quickAck has no socket option to work with here.
func quickAck(net.Conn) func() { return func() {} }
