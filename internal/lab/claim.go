//go:build lab

package lab

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

// baseDir holds a folder for each lab on this machine. A lab is alive while a
// process locks the file NAME.owner beside its folder. All else that it has
// (cgroups, namespaces, mount points) starts with its name, so the name is enough
// to destroy it.
const baseDir = "/var/tmp/keelson-lab"

// claim destroys the labs whose owners died, and makes the folder of a new one.
func claim() (name string, owner *flock.Flock, err error) {
	if err := os.MkdirAll(baseDir, 0o700); err != nil {
		return "", nil, err
	}
	// This lock keeps others from seeing a new lab before its owner has locked it.
	all := flock.New(filepath.Join(baseDir, "lock"))
	if err := all.Lock(); err != nil {
		return "", nil, err
	}
	defer func() { _ = all.Close() }()
	for _, lockFile := range glob(baseDir, "*.owner") {
		if err := destroyIfAbandoned(lockFile); err != nil {
			return "", nil, fmt.Errorf("clear away the lab of %s: %w", lockFile, err)
		}
	}
	name = "keelson-" + strings.ToLower(rand.Text()[:8])
	owner = flock.New(filepath.Join(baseDir, name+".owner"))
	if err := owner.Lock(); err != nil {
		return "", nil, err
	}
	return name, owner, os.Mkdir(filepath.Join(baseDir, name), 0o755)
}

func destroyIfAbandoned(lockFile string) error {
	owner := flock.New(lockFile, flock.SetFlag(os.O_RDONLY))
	defer func() { _ = owner.Close() }()
	free, err := owner.TryLock()
	if errors.Is(err, fs.ErrNotExist) { // its owner has just cleaned up
		return nil
	}
	if err != nil || !free {
		return err
	}
	return destroy(strings.TrimSuffix(filepath.Base(lockFile), ".owner"))
}

// destroy ends a lab's hosts and removes all that it has.
func destroy(name string) error {
	for _, group := range glob(cgroupRoots()[0], name+"-*") {
		if err := kill(filepath.Base(group)); err != nil {
			return err
		}
	}
	var script []string
	for _, ns := range glob(netnsDir, name+"*") {
		script = append(script, "netns delete "+filepath.Base(ns))
	}
	if err := ip("", script...); err != nil {
		return err
	}
	if err := os.RemoveAll(filepath.Join(baseDir, name)); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Join(baseDir, name+".owner"))
}

func glob(dir, pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(dir, pattern)) // fails only for a bad pattern
	return paths
}
