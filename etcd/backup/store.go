// Package backup describes where etcd's backups are kept, and lists them.
// [github.com/keelson/keelson/etcd.PlanBackup] adds to a store and prunes it,
// and PlanRestore restores from one.
//
// A backup is two objects. NAME.tar.gz, with ".age" added if it is encrypted, holds the
// snapshot and the members' settings. NAME.manifest.json is written once that has been
// read back, and only then does the backup count.
package backup

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson/keelson/etcd/internal/localfile"
)

// A Store keeps objects by name. A name has no slash. [Dir] is one, and package s3 has another.
type Store interface {
	// Put stores all that content gives. If it fails, no part of that is under the name.
	Put(ctx context.Context, name string, content io.Reader) error
	// Open returns an object's content. For one that is not there, the error wraps [fs.ErrNotExist].
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	// List returns every object, in any order.
	List(ctx context.Context) ([]Object, error)
	// Delete removes an object, if it is there.
	Delete(ctx context.Context, name string) error
}

// An Object is an entry of a [Store].
type Object struct {
	// Name is the one under which it was put.
	Name string
	// Size is in bytes.
	Size int64
}

// Dir is the [Store] in a directory of the control node. Put makes it, with mode 0700.
type Dir string

// Put implements [Store].
func (d Dir) Put(ctx context.Context, name string, content io.Reader) error {
	return localfile.Replace(d.path(name), func(part *os.File) error {
		_, err := io.Copy(part, localfile.Reader(ctx, content))
		return err
	})
}

// Open implements [Store].
func (d Dir) Open(_ context.Context, name string) (io.ReadCloser, error) {
	return os.Open(d.path(name))
}

// List implements [Store]. A directory that does not exist is empty.
func (d Dir) List(context.Context) ([]Object, error) {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) && d != "" {
		return nil, nil
	}
	var objects []Object
	for _, e := range entries {
		info, err := os.Stat(d.path(e.Name()))
		if err == nil && info.Mode().IsRegular() {
			objects = append(objects, Object{e.Name(), info.Size()})
		}
	}
	return objects, err
}

// Delete implements [Store].
func (d Dir) Delete(_ context.Context, name string) error {
	err := os.Remove(d.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (d Dir) path(name string) string { return filepath.Join(string(d), filepath.Base(name)) }
