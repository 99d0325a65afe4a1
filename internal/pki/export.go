package pki

import (
	"bytes"
	"context"
	"crypto"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// MaxExported is the size up to which a file counts as one of the directory's own.
const MaxExported = 1 << 20

// Export returns the files of a PKI directory by name, without its subdirectories.
func Export(dir string) (map[string][]byte, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		info, err := os.Stat(path)
		if err != nil || !isExported(e.Name()) || !info.Mode().IsRegular() || info.Size() > MaxExported {
			continue
		}
		files[e.Name()], err = os.ReadFile(path)
		if err != nil {
			return nil, err
		}
	}
	if files[CertFile] == nil {
		return nil, fmt.Errorf("%s holds no %s", dir, CertFile)
	}
	return files, nil
}

// isExported reports whether a name is that of a CA's file or of a record. Whatever else
// people keep in the directory is none of ours.
func isExported(name string) bool {
	ext := filepath.Ext(name)
	return (ext == ".pem" || ext == ".json") && !strings.HasPrefix(name, ".") && !strings.ContainsAny(name, `/\:`)
}

// Issuer returns the certificate of the CA that issues in exported files, and its key, if they have that.
func Issuer(files map[string][]byte, passphrase string) ([]byte, crypto.Signer, error) {
	stem := "ca"
	var r Rotation
	if json.Unmarshal(files[rotationFile], &r) == nil && (r.Phase == Swap || r.Phase == Retire) {
		stem = nextStem
	}
	if files[stem+"-key.pem"] == nil {
		return files[stem+".pem"], nil, nil
	}
	key, err := ParseKey(files[stem+"-key.pem"], passphrase)
	return files[stem+".pem"], key, err
}

// Import puts exported files in a directory that holds no CA. It replaces no file, and
// fails on one that differs, unless that is only a record of choices.
func Import(ctx context.Context, dir, passphrase string, files map[string][]byte) error {
	f := &Directory{Dir: dir, passphrase: passphrase, wait: 30 * time.Second}
	var err error
	f.stamp, err = f.readStamp()
	if err != nil {
		return err
	}
	// The certificate goes last, as it says that the directory is whole.
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(files)), func(name string) bool { return name == CertFile || !isExported(name) })
	return f.change(ctx, func() error {
		for _, name := range append(names, CertFile) {
			held, err := f.readOptional(name)
			switch {
			case err == nil && held == nil:
				err = f.write(name, files[name], 0o600)
			case err == nil && filepath.Ext(name) == ".pem" && !bytes.Equal(held, files[name]):
				err = fmt.Errorf("%s differs from the backup's; move it aside", f.Path(name))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
