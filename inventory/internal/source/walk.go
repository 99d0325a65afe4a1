package source

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Walk returns the regular files at or below path in name order, following
// symbolic links. Below path, it takes only the files and directories that keep
// accepts.
func (r *Reader) Walk(path string, keep func(name string, isDir bool) bool) ([]string, error) {
	w := walker{reader: r, keep: keep}
	err := w.visit(path, nil)
	return w.files, err
}

type walker struct {
	reader *Reader
	keep   func(name string, isDir bool) bool
	files  []string
}

func (w *walker) visit(path string, parents []fs.FileInfo) error {
	w.reader.files++
	if w.reader.files > MaxFiles {
		return In(path).Errorf("the inventory passes the limit of %d files", MaxFiles)
	}
	info, err := os.Stat(path)
	if len(parents) > 0 && !w.keep(filepath.Base(path), err == nil && info.IsDir()) {
		return nil
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return In(path).Errorf("the symbolic link leads nowhere; repair or remove it")
	case err != nil:
		return err
	case info.Mode().IsRegular():
		w.files = append(w.files, path)
		return nil
	case !info.IsDir():
		return In(path).Errorf("this is neither a file nor a directory")
	case slices.ContainsFunc(parents, func(p fs.FileInfo) bool { return os.SameFile(p, info) }):
		return In(path).Errorf("the symbolic link leads back to a directory that holds it")
	case len(parents) == MaxDepth:
		return In(path).Errorf("directories are nested past the limit of %d levels", MaxDepth)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	parents = append(parents, info)
	for _, e := range entries {
		if err := w.visit(filepath.Join(path, e.Name()), parents); err != nil {
			return err
		}
	}
	return nil
}
