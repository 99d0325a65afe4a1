//go:build linux || darwin

package disk

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// Local describes a directory of this machine. Mount is the nearest one that exists.
func Local(dir string) Path {
	const writeOK = 2
	info, err := os.Stat(dir)
	for err != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		info, err = os.Stat(dir)
	}
	p := Path{Writable: syscall.Access(dir, writeOK) == nil}
	var fs syscall.Statfs_t
	if err != nil || syscall.Statfs(dir, &fs) != nil || fs.Blocks == 0 {
		return p
	}
	p.FileSystem = dir
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		p.FileSystem = fmt.Sprint(stat.Dev)
	}
	p.Mount = dir
	p.Size = int64(fs.Blocks * uint64(fs.Bsize))
	p.Free = int64(fs.Bavail * uint64(fs.Bsize))
	return p
}
