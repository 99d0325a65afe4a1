//go:build lab

package lab

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// Files describes every file and link under some folders of the host, by path:
// mode, owner, inode, time of change and content. Two equal results show that
// nothing there was written in between. A folder may be absent.
func (h *Host) Files(t testing.TB, dirs ...string) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, dir := range dirs {
		// The last slash follows the link that stands for /usr/local.
		err := filepath.WalkDir(h.Path(dir)+"/", func(path string, d fs.DirEntry, err error) error {
			if err == nil && !d.IsDir() {
				files[strings.TrimPrefix(path, h.Root)], err = describe(path)
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		})
		check(t, err)
	}
	return files
}

func describe(path string) (string, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return "", err
	}
	st := info.Sys().(*syscall.Stat_t)
	s := fmt.Sprintf("%v %d:%d inode %d changed %d", info.Mode(), st.Uid, st.Gid, st.Ino, st.Ctim.Nano())
	if !info.Mode().IsRegular() {
		return s, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	return fmt.Sprintf("%s sha256 %x", s, sum.Sum(nil)), err
}

// MainPID returns the ID of a unit's process inside the host, or "0".
func (h *Host) MainPID(t testing.TB, unit string) string {
	t.Helper()
	return strings.TrimSpace(h.Run(t, "systemctl", "show", "--value", "--property=MainPID", unit))
}
