// Package localfile handles large temporary files on the control node.
package localfile

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

const (
	partPrefix = ".keelson-part-"
	// partAbandoned is how long a transfer's file must have lain unwritten to be
	// taken for a dead run's. A live one gives up far sooner.
	partAbandoned = time.Hour
)

// NewPart returns a private file in dir for a transfer to fill and then rename.
// It clears away those that killed runs have left there.
func NewPart(dir string) (*os.File, error) {
	part, err := os.CreateTemp(dir, partPrefix+"*")
	if err != nil {
		return nil, err
	}
	// The new file tells the time by the directory's own clock, which may be a server's.
	own, err := part.Stat()
	if err != nil {
		return part, nil //nolint:nilerr // Tidying is no reason to fail.
	}
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), partPrefix) {
			continue
		}
		info, err := e.Info()
		if err == nil && own.ModTime().Sub(info.ModTime()) > partAbandoned {
			_ = os.Remove(filepath.Join(dir, e.Name()))
		}
	}
	return part, nil
}

// Replace has fill write a private file, and once that is on the disk puts it at path.
// Missing directories are made, with mode 0700.
func Replace(path string, fill func(*os.File) error) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	part, err := NewPart(dir)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(part.Name()) }()
	err = fill(part)
	if err == nil {
		err = part.Sync()
	}
	err = cmp.Or(err, part.Close())
	if err == nil {
		err = os.Rename(part.Name(), path)
	}
	if err != nil {
		return err
	}
	// Not every system can sync a directory.
	d, err := os.Open(dir)
	if err == nil {
		_, _ = d.Sync(), d.Close()
	}
	return nil
}

// Nameless returns a temporary file that vanishes when it is closed.
func Nameless() (*os.File, error) {
	name := filepath.Join(os.TempDir(), "keelson-"+rand.Text())
	const flags = os.O_RDWR | os.O_CREATE | os.O_EXCL
	if runtime.GOOS == "windows" {
		const deleteOnClose = 0x04000000 // Windows cannot remove an open file.
		return os.OpenFile(name, flags|deleteOnClose, 0o600)
	}
	f, err := os.OpenFile(name, flags, 0o600)
	if err != nil {
		return nil, err
	}
	err = os.Remove(name)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Reader returns a reader that fails once its context ends, to stop a long read.
func Reader(ctx context.Context, r io.Reader) io.Reader { return contextReader{ctx, r} }

type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if c.ctx.Err() != nil {
		return 0, context.Cause(c.ctx)
	}
	return c.r.Read(p)
}
