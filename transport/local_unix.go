//go:build unix

package transport

import (
	"os/exec"
	"syscall"
)

// endWithChildren makes cancellation signal all that the command started, and
// lets the script remove its staging directory. A process group of its own also
// keeps a terminal's Ctrl-C from reaching the command before the caller does.
func endWithChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
}
