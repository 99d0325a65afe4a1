//go:build !unix

package transport

import "os/exec"

// endWithChildren has no process groups to work with here.
func endWithChildren(*exec.Cmd) {}
