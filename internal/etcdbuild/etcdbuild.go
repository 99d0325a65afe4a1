// Package etcdbuild builds etcd from its Go modules and packs the programs as
// etcd's own releases are packed. It serves the quickstart and the lab, which
// must work where only a Go module proxy can be reached.
package etcdbuild

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// CacheDir returns the folder in the user's cache that holds built archives.
func CacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find a folder to keep etcd in: %w", err)
	}
	return filepath.Join(dir, "keelson", "built"), nil
}

// ArchiveName returns the file name of a release, such as "3.6.17", for this
// machine's architecture.
func ArchiveName(version string) string {
	return fmt.Sprintf("etcd-v%s-linux-%s.tar.gz", version, runtime.GOARCH)
}

// Ensure makes dir hold the archive of an etcd version from 3.5 on, listed in
// its SHA256SUMS. It builds the archive unless it is there already, calling say
// before each slow stage.
func Ensure(ctx context.Context, dir, version string, say func(string)) error {
	return EnsureWith(ctx, dir, version, func(work, bin string) error {
		return build(ctx, work, bin, version, say)
	})
}

// EnsureWith is like [Ensure], but fill supplies the programs: it puts them in
// bin, and may use work as it likes.
func EnsureWith(ctx context.Context, dir, version string, fill func(work, bin string) error) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(dir, ".lock-"+version))
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return fmt.Errorf("wait for another build of etcd %s: %w", version, err)
	}
	defer func() { _ = lock.Unlock() }()
	if listed(dir, ArchiveName(version)) {
		return nil
	}
	work, err := os.MkdirTemp("", "keelson-build-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	bin := filepath.Join(work, "bin")
	if err := os.Mkdir(bin, 0o755); err != nil {
		return err
	}
	if err := fill(work, bin); err != nil {
		return fmt.Errorf("build etcd %s: %w", version, err)
	}
	return Pack(dir, version, bin)
}

func build(ctx context.Context, work, bin, version string, say func(string)) error {
	programs := []struct{ name, module string }{
		{"etcd", "go.etcd.io/etcd/server/v3"},
		{"etcdctl", "go.etcd.io/etcd/etcdctl/v3"},
		{"etcdutl", "go.etcd.io/etcd/etcdutl/v3"},
	}
	get := []string{"get", "-tool"}
	for _, p := range programs {
		get = append(get, p.module+"@v"+version)
	}
	say("fetching the Go modules of etcd " + version)
	if err := goTool(ctx, work, "mod", "init", "etcdbuild"); err != nil {
		return err
	}
	if err := goTool(ctx, work, get...); err != nil {
		return err
	}
	for _, p := range programs {
		say("compiling " + p.name + " " + version)
		err := goTool(ctx, work, "build", "-trimpath", "-ldflags=-s -w", "-o", filepath.Join(bin, p.name), p.module)
		if err != nil {
			return err
		}
	}
	return nil
}

func goTool(ctx context.Context, dir string, args ...string) error {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = dir
	// The tool's own scratch files go under dir, so that a cancelled build leaves none.
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOFLAGS=-buildvcs=false",
		"GOOS=linux", "GOARCH="+runtime.GOARCH, "GOTMPDIR="+dir)
	cmd.WaitDelay = 5 * time.Second
	out, err := cmd.CombinedOutput()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, out)
	}
	return nil
}
