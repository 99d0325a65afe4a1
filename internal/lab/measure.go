//go:build lab

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// A Cost is what one run of a program took.
type Cost struct {
	// Silence is the longest time in which it printed nothing.
	Silence time.Duration
	Elapsed time.Duration
	// PeakMiB is its highest resident memory, with the pages of the program's
	// file. OwnMiB is the highest seen without them: heap and stacks.
	PeakMiB, OwnMiB float64
}

// Controller prepares the program in the folder controller like [Lab.Keelson].
// It syncs certificates, or given a version and a folder of archives installs etcd.
func (l *Lab) Controller(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	program := filepath.Join(l.Dir, "controller-program")
	if !exists(program) {
		_, err := output(exec.Command("go", "build", "-tags=lab", "-o", program, "github.com/keelson/keelson/internal/lab/controller"))
		check(t, err)
	}
	return l.Command(t, program, append([]string{l.InventoryFile(t), l.KnownHosts(), l.PKI()}, args...)...)
}

// Measure runs a command, which must succeed.
func Measure(t testing.TB, cmd *exec.Cmd) Cost {
	t.Helper()
	out := transcript{last: time.Now()}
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
			cost.Elapsed = time.Since(began)
			cost.Silence = max(out.silence, time.Since(out.last))
			if err != nil {
				t.Fatalf("lab: %s: %v\n%s", cmd, err, out.text)
			}
			return cost
		case <-tick:
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			cost.PeakMiB = max(cost.PeakMiB, mebibytes(status, "VmHWM:"))
			cost.OwnMiB = max(cost.OwnMiB, mebibytes(status, "RssAnon:"))
		}
	}
}

// A transcript keeps a command's output, and the longest pause in it.
type transcript struct {
	text    []byte
	last    time.Time
	silence time.Duration
}

func (t *transcript) Write(p []byte) (int, error) {
	t.text = append(t.text, p...)
	t.silence = max(t.silence, time.Since(t.last))
	t.last = time.Now()
	return len(p), nil
}

// Median returns the middle one of some values.
func Median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// mebibytes returns a field of a process's status, or 0 once it has ended.
func mebibytes(status []byte, field string) float64 {
	_, rest, _ := strings.Cut(string(status), field)
	var kib float64
	_, _ = fmt.Sscan(rest, &kib)
	return kib / 1024
}
