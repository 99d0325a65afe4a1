package pki

import (
	"context"
	"crypto"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/gofrs/flock"
)

// The names of the CA's files in the directory.
const (
	CertFile = "ca.pem"
	KeyFile  = "ca-key.pem"
	lockFile = ".lock"
)

// ErrChanged says that someone else changed the directory after it was read.
var ErrChanged = errors.New("the PKI directory has changed since the plan was made; plan again")

// A Directory is one reading of the PKI directory. Its methods that write first check,
// under a lock, that the reading still holds, and then bring it up to date.
type Directory struct {
	// Dir is the directory's path. It need not exist.
	Dir string
	// CA is nil if there is none. During a rotation it is the old CA.
	CA *CA
	// LoneKey is a key that has no certificate beside it, as an interrupted run leaves it.
	LoneKey crypto.Signer
	// Next is the new CA during a rotation, and otherwise nil.
	Next *CA
	// Rotation is the rotation under way or last finished, or nil.
	Rotation *Rotation

	passphrase string
	wait       time.Duration
	stamp      [sha256.Size]byte
}

// Open reads a directory. Its methods wait for the lock for as long as wait.
func Open(dir, passphrase string, wait time.Duration) (*Directory, error) {
	f := &Directory{Dir: dir, passphrase: passphrase, wait: wait}
	if dir == "" {
		return f, nil
	}
	var err error
	f.stamp, err = f.readStamp()
	if err != nil {
		return nil, err
	}
	f.Rotation, err = readRotation(f.Path(rotationFile))
	if err != nil {
		return nil, err
	}
	if f.Rotating() {
		return f, f.readBoth()
	}
	f.CA, err = f.readCA("ca")
	if !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	f.LoneKey, err = f.readKey(KeyFile)
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Path returns the path of a file in the directory.
func (f *Directory) Path(name string) string { return filepath.Join(f.Dir, name) }

// readCA reads stem.pem and, if it is there, stem-key.pem.
func (f *Directory) readCA(stem string) (*CA, error) {
	path := f.Path(stem + ".pem")
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	certs, err := ParseCerts(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	key, keyErr := f.readKey(stem + "-key.pem")
	ca, err := NewCA(certs, key)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	ca.KeyErr = keyErr
	return ca, nil
}

// readKey returns nil and no error for a file that is not there.
func (f *Directory) readKey(name string) (crypto.Signer, error) {
	data, err := f.readOptional(name)
	if data == nil {
		return nil, err
	}
	key, err := ParseKey(data, f.passphrase)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Path(name), err)
	}
	return key, nil
}

func (f *Directory) readOptional(name string) ([]byte, error) {
	data, err := os.ReadFile(f.Path(name))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading the PKI directory: %w", err)
	}
	return data, nil
}

// readStamp returns a hash of the files that say which CA is in force.
func (f *Directory) readStamp() ([sha256.Size]byte, error) {
	var all []byte
	for _, name := range []string{CertFile, KeyFile, rotationFile} {
		data, err := f.readOptional(name)
		if err != nil {
			return [sha256.Size]byte{}, err
		}
		all = append(append(all, data...), 0)
	}
	return sha256.Sum256(all), nil
}

// Check returns [ErrChanged] if the reading no longer holds.
func (f *Directory) Check() error {
	if f.Dir == "" {
		return nil
	}
	stamp, err := f.readStamp()
	if err == nil && stamp != f.stamp {
		return fmt.Errorf("%s: %w", f.Dir, ErrChanged)
	}
	return err
}

// Reopen reads the directory again.
func (f *Directory) Reopen() (*Directory, error) { return Open(f.Dir, f.passphrase, f.wait) }

// HoldsAnother reports whether the directory has the certificate or key of another CA.
func (f *Directory) HoldsAnother(ca *CA) bool {
	otherCert := f.CA != nil && !SameKey(f.CA.Cert(), ca.Cert())
	otherKey := f.LoneKey != nil && !Matches(ca.Cert(), f.LoneKey)
	return otherCert || otherKey
}

// Store makes ca the directory's CA. It never replaces a key, and replaces a
// certificate only by one for the same key.
func (f *Directory) Store(ctx context.Context, ca *CA) error {
	switch {
	case f.Rotating():
		return errors.New("a rotation of the CA is under way")
	case f.HoldsAnother(ca):
		return fmt.Errorf("%s holds another CA", f.Dir)
	}
	hasKey := f.LoneKey != nil || f.CA != nil && (f.CA.Key != nil || f.CA.KeyErr != nil)
	return f.change(ctx, func() error {
		// The key goes first: a certificate alone would read as a CA whose key is elsewhere.
		if !hasKey {
			if err := f.writeKey(KeyFile, ca.Key); err != nil {
				return err
			}
		}
		return f.write(CertFile, EncodeCerts(ca.Chain...), 0o644)
	})
}

// change runs edit under the directory's lock, and then reads the directory again.
func (f *Directory) change(ctx context.Context, edit func() error) (err error) {
	if err := os.MkdirAll(f.Dir, 0o700); err != nil {
		return fmt.Errorf("making the PKI directory: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, f.wait)
	defer cancel()
	lock := flock.New(f.Path(lockFile))
	if _, err := lock.TryLockContext(ctx, 5*time.Millisecond); err != nil {
		return fmt.Errorf("waiting for the lock %s: %w", lock.Path(), err)
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	if err := f.Check(); err != nil {
		return err
	}
	if err := edit(); err != nil {
		return err
	}
	fresh, err := f.Reopen()
	if err == nil {
		*f = *fresh
	}
	return err
}

// writeKey stores a key, or with a nil key removes the file.
func (f *Directory) writeKey(name string, key crypto.Signer) error {
	if key == nil {
		return f.remove(name)
	}
	data, err := EncodeKey(key, f.passphrase)
	if err != nil {
		return err
	}
	return f.write(name, data, 0o600)
}

func (f *Directory) remove(name string) error {
	if err := os.Remove(f.Path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// write replaces a file atomically and durably. The caller holds the lock, so
// the temporary name can be fixed, and one that an interrupted run left is reused.
func (f *Directory) write(name string, data []byte, mode fs.FileMode) error {
	const staging = ".staging"
	if err := f.remove(staging); err != nil {
		return err
	}
	tmp, err := os.OpenFile(f.Path(staging), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = tmp.Write(data)
	err = errors.Join(err, tmp.Sync(), tmp.Close())
	if err != nil {
		return errors.Join(err, f.remove(staging))
	}
	if err := os.Rename(tmp.Name(), f.Path(name)); err != nil {
		return err
	}
	if runtime.GOOS == "windows" { // it cannot sync a directory
		return nil
	}
	dir, err := os.Open(f.Dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
