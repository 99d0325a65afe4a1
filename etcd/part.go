package etcd

import (
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	partPrefix = ".keelson-part-"
	// partAbandoned is how long a transfer's file must have lain unwritten to be
	// taken for a dead run's. A live one gives up far sooner.
	partAbandoned = time.Hour
)

// newPart returns a private file in dir for a transfer to fill and then rename.
// It clears away those that killed runs have left there.
func newPart(dir string) (*os.File, error) {
	part, err := os.CreateTemp(dir, partPrefix+"*")
	if err != nil {
		return nil, err
	}
	// The new file tells the time by the folder's own clock, which may be a server's.
	own, err := part.Stat()
	if err != nil {
		return part, nil //nolint:nilerr // Tidying is no reason to fail.
	}
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), partPrefix) {
			continue
		}
		if info, err := e.Info(); err == nil && own.ModTime().Sub(info.ModTime()) > partAbandoned {
			_ = os.Remove(filepath.Join(dir, e.Name()))
		}
	}
	return part, nil
}
