package snapfile

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"slices"
)

// ErrNoHash is wrapped for a database that lacks the hash with which a snapshot ends.
var ErrNoHash = errors.New("it has no hash at its end: it is cut short, or is a database copied from a data directory, which cannot be verified")

// A digest hashes a snapshot as it goes by. A snapshot is a database followed by its
// SHA-256, so the last bytes are kept apart.
type digest struct {
	size       int64
	head, tail []byte
	body       hash.Hash
}

func newDigest() *digest { return &digest{body: sha256.New()} }

func (d *digest) Write(p []byte) (int, error) {
	d.size += int64(len(p))
	d.head = append(d.head, p[:min(len(p), headSize-len(d.head))]...)
	surplus := max(0, len(d.tail)+len(p)-sha256.Size)
	fromTail := min(surplus, len(d.tail))
	d.body.Write(d.tail[:fromTail])
	d.body.Write(p[:surplus-fromTail])
	d.tail = append(slices.Delete(d.tail, 0, fromTail), p[surplus-fromTail:]...)
	return len(p), nil
}

// sum returns the hash of all that was written.
func (d *digest) sum() []byte {
	whole, _ := d.body.(hash.Cloner).Clone() // SHA-256 can always be cloned
	_, _ = whole.Write(d.tail)
	return whole.Sum(nil)
}

// checkShape tells apart the usual wrong files, to say what each is.
func (d *digest) checkShape() error {
	const sector = 512 // a database is a whole number of these
	switch form := formOf(d.head); {
	case d.size == 0:
		return errors.New("it is empty")
	case form == unknown:
		return errNotASnapshot
	case form != database:
		return fmt.Errorf("it is %s; unpack it first", form)
	case d.size%sector == 0:
		return ErrNoHash
	case d.size%sector != sha256.Size:
		return errors.New("it is cut short")
	}
	return nil
}
