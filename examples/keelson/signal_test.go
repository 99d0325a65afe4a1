//go:build unix

package main

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"
)

// Signals belong to a whole process, so each case runs the test binary again.
func TestHangups(t *testing.T) {
	const child = "KEELSON_TEST_HANGUPS"
	if os.Getenv(child) != "" {
		ctx := interruptible()
		for range 2 {
			if err := syscall.Kill(os.Getpid(), syscall.SIGHUP); err != nil {
				t.Fatal(err)
			}
			if !signal.Ignored(syscall.SIGHUP) {
				<-ctx.Done()
			}
			time.Sleep(50 * time.Millisecond) // for a signal that would kill to arrive
		}
		fmt.Print("alive, cancelled: ", ctx.Err() != nil)
		os.Exit(0)
	}
	// A child of a process that catches a signal starts with the default for it,
	// even if these tests run under nohup themselves.
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGHUP)
	defer signal.Stop(caught)
	for script, want := range map[string]string{
		`exec "$@"`:              "alive, cancelled: true",
		`trap '' HUP; exec "$@"`: "alive, cancelled: false",
	} {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", script, "sh", os.Args[0], "-test.run=^TestHangups$", "-test.timeout=1m")
		cmd.Env = append(os.Environ(), child+"=1")
		if out, err := cmd.CombinedOutput(); err != nil || string(out) != want {
			t.Errorf("%s: got %q and %v, want %q", script, out, err, want)
		}
	}
}
