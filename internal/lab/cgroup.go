//go:build lab

package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// cgroupRoots returns the hierarchies in which systemd tracks processes, the
// unified one first.
func cgroupRoots() []string {
	const top = "/sys/fs/cgroup"
	if exists(top + "/cgroup.controllers") {
		return []string{top}
	}
	if exists(top + "/systemd/cgroup.procs") {
		return []string{top + "/unified", top + "/systemd"}
	}
	return []string{top + "/unified"}
}

// kill ends every process of a host, and removes its cgroups and what
// systemd-nspawn had no chance to.
func kill(id string) error {
	roots := cgroupRoots()
	err := os.WriteFile(filepath.Join(roots[0], id, "cgroup.kill"), []byte("1"), 0)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, root := range roots {
		// A cgroup stays busy until its last process has gone.
		if err := poll(time.Minute, func() error { return removeCgroup(filepath.Join(root, id)) }); err != nil {
			return fmt.Errorf("stop %s: %w", id, err)
		}
	}
	return os.RemoveAll("/run/systemd/nspawn/propagate/" + id)
}

func removeCgroup(top string) error {
	var dirs []string
	_ = filepath.WalkDir(top, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	for _, dir := range slices.Backward(dirs) {
		if err := os.Remove(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// poll calls try until it succeeds, and returns its last error after the limit.
func poll(limit time.Duration, try func() error) error {
	deadline := time.Now().Add(limit)
	for {
		err := try()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(25 * time.Millisecond)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
