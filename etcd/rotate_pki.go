package etcd

import (
	"errors"
	"io/fs"
	"os"

	"github.com/keelson/keelson/internal/code"
)

// refuseMissingPKI blocks on a PKI directory that does not exist, and reports that.
// A rotation would take the key for lost, and keep the only new one in the wrong place.
func (r *rotation) refuseMissingPKI(a *agenda) bool {
	_, err := os.Stat(r.folder.Dir)
	missing := errors.Is(err, fs.ErrNotExist)
	if missing {
		a.Block(code.PKIDirectoryMissing, "", "the PKI directory "+r.folder.Dir+" does not exist", "check the path; if the directory is lost, create an empty one")
	}
	return missing
}
