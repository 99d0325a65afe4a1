package main

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

// An installer would leave etcd.Spec.Artifacts empty, and Keelson would download
// etcd's releases. This program builds them, so that it needs only a Go module proxy.

// ensureArchives returns a directory in the user's cache that holds the releases.
func ensureArchives(ctx context.Context, versions ...string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("finding a directory to keep etcd in: %w", err)
	}
	cache = filepath.Join(cache, "keelson", "quickstart")
	for _, version := range versions {
		dir := filepath.Join(cache, "etcd", "v"+version, runtime.GOARCH)
		if _, err := os.Stat(dir); err == nil {
			fmt.Printf("etcd %s is in %s\n", version, cache)
			continue
		}
		fmt.Printf("Building etcd %s into %s, once; this can take a few minutes\n", version, cache)
		if err := build(ctx, version, dir); err != nil {
			return "", fmt.Errorf("building etcd %s: %w", version, err)
		}
	}
	return cache, nil
}

// build makes the directory dir, with a release and its checksum, or makes nothing.
func build(ctx context.Context, version, dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(dir), "build-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()

	release := fmt.Sprintf("etcd-v%s-linux-%s", version, runtime.GOARCH)
	programs := [][2]string{{"etcd", "server"}, {"etcdctl", "etcdctl"}, {"etcdutl", "etcdutl"}}
	commands := [][]string{{"mod", "init", "quickstart"}, {"get", "-tool"}}
	for _, p := range programs {
		module := "go.etcd.io/etcd/" + p[1] + "/v3"
		commands[1] = append(commands[1], module+"@v"+version)
		commands = append(commands, []string{"build", "-trimpath", "-ldflags=-s -w", "-o", filepath.Join("tree", release, p[0]), module})
	}
	for _, args := range commands {
		if args[0] != "mod" {
			fmt.Println("  go", args[0], args[len(args)-1])
		}
		if err := goTool(ctx, work, args); err != nil {
			return err
		}
	}
	out := filepath.Join(work, "out")
	if err := errors.Join(os.Mkdir(out, 0o755), pack(filepath.Join(work, "tree"), out, release+".tar.gz")); err != nil {
		return err
	}
	// Another run may have finished the same build meanwhile.
	if err := os.Rename(out, dir); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func goTool(ctx context.Context, dir string, args []string) error {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.WaitDelay = dir, 5*time.Second
	// The tool's scratch files go under dir, so that a cancelled build leaves none.
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOFLAGS=-buildvcs=false",
		"GOOS=linux", "GOARCH="+runtime.GOARCH, "GOTMPDIR="+dir)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, out)
	}
	return nil
}

// pack writes the tree to dir as an archive, with SHA256SUMS beside it.
func pack(tree, dir, name string) error {
	f, err := os.Create(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	sum := sha256.New()
	zw, _ := gzip.NewWriterLevel(io.MultiWriter(f, sum), gzip.BestSpeed) // the level is valid
	tw := tar.NewWriter(zw)
	if err := errors.Join(tw.AddFS(os.DirFS(tree)), tw.Close(), zw.Close(), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "SHA256SUMS"), fmt.Appendf(nil, "%x  %s\n", sum.Sum(nil), name), 0o644)
}
