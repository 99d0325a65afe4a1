//go:build lab

package lab

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/gofrs/flock"
)

// Command prepares a program to run in the controller, with [Lab.Home] as its
// home and no SSH agent. Its process is the program itself, so a test can kill
// it; at the latest it is killed when the test ends.
func (l *Lab) Command(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	enter := []string{"--net=" + filepath.Join(netnsDir, l.name), "--", Need(t, program)}
	cmd := exec.CommandContext(t.Context(), "nsenter", append(enter, args...)...)
	cmd.Dir = l.Dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + l.Home()}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Run runs a program in the controller and returns its standard output. If the
// program fails, so does the test.
func (l *Lab) Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	out, err := output(l.Command(t, program, args...))
	check(t, err)
	return out
}

// Keelson prepares the example command like [Lab.Command]. It adds the flags -i
// (all hosts), --known-hosts and --pki, unless args has them.
func (l *Lab) Keelson(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	program, err := buildKeelson()
	check(t, err)
	return l.keelson(t, program, args)
}

// ReleasedKeelson is [Lab.Keelson] with the command as it was released.
func (l *Lab) ReleasedKeelson(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	program, err := buildReleased()
	check(t, err)
	return l.keelson(t, program, args)
}

func (l *Lab) keelson(t testing.TB, program string, args []string) *exec.Cmd {
	t.Helper()
	args = slices.Clone(args)
	if !slices.Contains(args, "-i") {
		args = append(args, "-i", l.InventoryFile(t))
	}
	if !slices.Contains(args, "--known-hosts") {
		args = append(args, "--known-hosts", l.KnownHosts())
	}
	if !slices.Contains(args, "--pki") {
		args = append(args, "--pki", l.PKI())
	}
	return l.Command(t, program, args...)
}

var buildKeelson = sync.OnceValues(func() (string, error) {
	checkout, err := output(exec.Command("go", "list", "-m", "-f", "{{.Dir}}"))
	if err != nil {
		return "", err
	}
	return buildCommand(checkout)
})

var buildReleased = sync.OnceValues(func() (string, error) {
	script, err := output(exec.Command("go", "list", "-m", "-f", "{{.Dir}}/scripts/released"))
	if err != nil {
		return "", err
	}
	source, err := output(exec.Command(strings.TrimSpace(script)))
	if err != nil {
		return "", err
	}
	return buildCommand(source)
})

// buildCommand builds into the cache, apart for each checkout, so that the tests
// of several packages link the command only once.
func buildCommand(checkout string) (string, error) {
	dir, err := cacheDir(fmt.Sprintf("build-%.6x", sha256.Sum256([]byte(checkout))))
	if err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	program := filepath.Join(dir, "keelson")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", program, "./examples/keelson")
	build.Dir = strings.TrimSpace(checkout)
	_, err = output(build)
	return program, err
}

// cacheDir makes a folder in the lab's part of the user's cache.
func cacheDir(name string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "keelson", "lab", name)
	return dir, os.MkdirAll(dir, 0o755)
}
