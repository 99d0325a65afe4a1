//go:build lab

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// A Cost is what one run of a program took.
type Cost struct {
	Elapsed time.Duration
	// PeakMiB is its highest resident memory.
	PeakMiB float64
}

// Measure runs a command, which must succeed.
func Measure(t testing.TB, cmd *exec.Cmd) Cost {
	t.Helper()
	var out strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &out
	began := time.Now()
	check(t, cmd.Start())
	done := make(chan error)
	go func() { done <- cmd.Wait() }()
	var cost Cost
	// The peak in the exit status would count this process's memory, which the
	// child had until its exec. The kernel's running mark starts anew there.
	for tick := time.Tick(20 * time.Millisecond); ; {
		select {
		case err := <-done:
			if cost.Elapsed = time.Since(began); err != nil {
				t.Fatalf("lab: %s: %v\n%s", cmd, err, &out)
			}
			return cost
		case <-tick:
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			_, mark, _ := strings.Cut(string(status), "VmHWM:")
			var kib float64
			if _, err := fmt.Sscan(mark, &kib); err == nil {
				cost.PeakMiB = kib / 1024
			}
		}
	}
}
