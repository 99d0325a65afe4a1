// Package disk reads the free space and the writability of paths on a host.
package disk

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/keelson/keelson/internal/shell"
	"github.com/keelson/keelson/transport"
)

// A Path is what a host says of a path. For one that does not exist, it
// describes the nearest directory above it.
type Path struct {
	// Writable reports that the path can be made, replaced or, if it is a
	// directory, written in.
	Writable bool
	// Used is the space that it takes, with all below it, if that was asked.
	Used int64
	// FileSystem is the same for paths that share their free space. It is empty
	// if df gave no figures, and the fields below are then unknown.
	FileSystem string
	// Mount is the mount point.
	Mount string
	// Size and Free are the file system's, in bytes.
	Size, Free int64
}

// Read describes paths, with one command that changes nothing. It also describes
// the measured ones, and adds up the files below those.
func Read(ctx context.Context, tr transport.Transport, host string, paths, measured []string) (map[string]Path, error) {
	out, err := transport.Output(ctx, tr, host, shell.DiskProbe(paths, measured)...)
	if err != nil {
		return nil, err
	}
	names := append(append([]string{}, paths...), measured...)
	lines := strings.Split(strings.TrimSuffix(string(out), "\n"), "\n")
	if len(lines) != len(names) {
		return nil, fmt.Errorf("%s: got %d lines about %d paths", host, len(lines), len(names))
	}
	found := make(map[string]Path, len(names))
	for i, line := range lines {
		p, ok := parse(line)
		if !ok {
			return nil, fmt.Errorf("%s: the answer about %s is not understood: %.200q", host, names[i], line)
		}
		found[names[i]] = p
	}
	return found, nil
}

var (
	probeLine = regexp.MustCompile(`^(rw|ro) (\d+) (\S+) (.*)$`)
	// The source and the mount point may hold spaces. Free space is negative on
	// BSD once root has used the reserved blocks.
	dfLine = regexp.MustCompile(`^(.+?) +(\d+) +\d+ +(-?\d+) +\d+% +(/.*)$`)
)

func parse(line string) (Path, bool) {
	probe := probeLine.FindStringSubmatch(line)
	if probe == nil {
		return Path{}, false
	}
	p := Path{Writable: probe[1] == "rw", Used: kibibytes(probe[2])}
	df := dfLine.FindStringSubmatch(probe[4])
	if df == nil || kibibytes(df[2]) == 0 {
		return p, true
	}
	p.Size = kibibytes(df[2])
	p.Free = max(0, kibibytes(df[3]))
	p.Mount = df[4]
	source, device := df[1], probe[3]
	switch {
	case strings.HasPrefix(source, "/"): // Bind mounts and subvolumes share it.
		p.FileSystem = source
	case device != "-": // Every tmpfs is called tmpfs.
		p.FileSystem = device
	default:
		p.FileSystem = p.Mount
	}
	return p, true
}

func kibibytes(digits string) int64 {
	n, _ := strconv.ParseInt(digits, 10, 50) // Too large a figure becomes the largest.
	return n << 10
}
