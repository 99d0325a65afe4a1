package snapfile

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"compress/bzip2"
	"context"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"
	"filippo.io/age/armor"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/keelson/keelson/etcd/internal/localfile"
)

// A form is what a file is, as it completes "it is".
type form string

const (
	unknown    form = ""
	database   form = "a database"
	gzipped    form = "compressed with gzip"
	zstandard  form = "compressed with zstd"
	bzipped    form = "compressed with bzip2"
	tarArchive form = "a tar archive"
	zipArchive form = "a zip archive"
	encrypted  form = "encrypted with age"
	armoured   form = "encrypted with age, as text"
)

// headSize is how much of a file tells its form.
const headSize = 512

func formOf(head []byte) form {
	for _, f := range []struct {
		offset int
		magic  string
		form   form
	}{
		{257, "ustar", tarArchive}, {0, "PK\x03\x04", zipArchive},
		{0, "\x1f\x8b", gzipped}, {0, "\x28\xb5\x2f\xfd", zstandard}, {0, "BZh", bzipped},
		{0, "age-encryption.org/", encrypted}, {0, armor.Header, armoured},
		{0, "\xfd7zXZ", "compressed with xz"}, {0, "\x04\x22\x4d\x18", "compressed with lz4"}, {0, "7z\xbc\xaf", "a 7z archive"},
		{0, "Salted__", "encrypted with openssl"}, {0, "-----BEGIN PGP", "encrypted with GnuPG"},
		// These come last, as a compressed database may show its own mark at this very place.
		{16, "\xed\xda\x0c\xed", database}, {16, "\xed\x0c\xda\xed", database},
	} {
		if bytes.HasPrefix(head[min(f.offset, len(head)):], []byte(f.magic)) {
			return f.form
		}
	}
	return unknown
}

// Errors for [errors.Is].
var (
	// ErrNoKey says that none of the identities opens an encrypted file.
	ErrNoKey        = errors.New("it is encrypted with age")
	errNotASnapshot = errors.New("it is not an etcd snapshot")
)

// An Unpacker finds the snapshot in a file that may be compressed, archived or encrypted.
type Unpacker struct {
	// AllowCopied takes a database from a data directory too.
	AllowCopied bool
	Identities  []age.Identity
	// Other, if set, is given each entry of an archive that is no snapshot.
	Other func(name string, content io.Reader) error

	label string
	found *Info
	// foundIn is the name of the entry that held it.
	foundIn string
	// unread names a part in a form that cannot be read.
	unread error
}

// Open is [Unpacker.Read] for a file. One that is a plain snapshot is used where it lies.
func (u Unpacker) Open(ctx context.Context, path string) (*Info, error) {
	f, err := openRegular(path)
	if err != nil {
		return nil, fmt.Errorf("snapshot %s: %w", path, err)
	}
	defer func() { _ = f.Close() }()
	head := make([]byte, headSize)
	n, _ := f.ReadAt(head, 0) // a failure shows again below
	if form := formOf(head[:n]); form == unknown || form == database && !u.AllowCopied {
		return Verify(ctx, path)
	}
	return u.Read(ctx, path, f)
}

// Read returns the one snapshot in a stream, verified and in a temporary file. It reads
// to the end, where every layer has its own check.
func (u Unpacker) Read(ctx context.Context, label string, r io.Reader) (*Info, error) {
	u.label = label
	err := u.unpack(localfile.Reader(ctx, r), "", 0)
	if err == nil && u.found == nil {
		err = cmp.Or(u.unread, errors.New("it holds no etcd snapshot"))
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("it is cut short: %w", err)
	}
	if err == nil {
		return u.found, nil
	}
	if u.found != nil {
		u.found.Close()
	}
	return nil, fmt.Errorf("snapshot %s: %w", label, err)
}

// unpack takes one layer off. entry is the name in the nearest archive, if any.
func (u *Unpacker) unpack(source io.Reader, entry string, depth int) error {
	const maxDepth = 6
	r := bufio.NewReaderSize(source, 256<<10)
	head, err := r.Peek(headSize)
	if err != nil && err != io.EOF { //nolint:errorlint // only this very value marks a clean end
		return err
	}
	switch form := formOf(head); {
	case depth > maxDepth:
		return errors.New("it is packed too many times over")
	case form == database:
		err = u.take(r, entry)
	case form == tarArchive:
		err = u.unpackTar(r, depth)
	case form == zipArchive:
		err = u.unpackZip(r, depth)
	case form == unknown && entry != "" && u.Other != nil:
		err = u.Other(entry, r)
	case form == unknown:
		err = nil
	default:
		err = u.decode(form, r, entry, depth)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, r)
	}
	return err
}

func (u *Unpacker) decode(form form, r io.Reader, entry string, depth int) (err error) {
	var inner io.Reader
	switch form {
	case gzipped:
		inner, err = gzip.NewReader(r)
	case bzipped:
		inner = bzip2.NewReader(r)
	case zstandard:
		decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return err
		}
		defer decoder.Close()
		inner = decoder
	case armoured:
		inner = armor.NewReader(r)
	case encrypted:
		inner, err = u.decrypt(r)
	default: // It matters only if the snapshot is nowhere else.
		u.unread = fmt.Errorf("%s is %s, which Keelson does not read; undo that first", cmp.Or(entry, "it"), form)
		return nil
	}
	if err != nil {
		return err
	}
	return u.unpack(inner, entry, depth+1)
}

func (u *Unpacker) decrypt(r io.Reader) (io.Reader, error) {
	if len(u.Identities) == 0 {
		return nil, fmt.Errorf("%w, and no identity is given", ErrNoKey)
	}
	plain, err := age.Decrypt(r, u.Identities...)
	if _, wrongKey := errors.AsType[*age.NoIdentityMatchError](err); wrongKey {
		return nil, fmt.Errorf("%w, to none of the given identities", ErrNoKey)
	}
	return plain, err
}

func (u *Unpacker) take(r io.Reader, entry string) (err error) {
	if u.found != nil {
		return fmt.Errorf("it holds several databases, such as %q and %q; unpack the one that you want", u.foundIn, entry)
	}
	u.foundIn = entry
	u.found, err = Spool(u.label, u.AllowCopied, func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	})
	return err
}

func (u *Unpacker) unpackTar(r io.Reader, depth int) error {
	for entries := tar.NewReader(r); ; {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = u.unpack(entries, h.Name, depth+1)
		}
		if err != nil {
			return err
		}
	}
}

// unpackZip makes a copy first, as a zip archive is read from its end.
func (u *Unpacker) unpackZip(r io.Reader, depth int) error {
	spool, err := localfile.Nameless()
	if err != nil {
		return err
	}
	defer func() { _ = spool.Close() }()
	size, err := io.Copy(spool, r)
	if err != nil {
		return err
	}
	archive, err := zip.NewReader(spool, size)
	if err != nil {
		return err
	}
	for _, f := range archive.File {
		content, err := f.Open()
		if err != nil {
			return err
		}
		if err := errors.Join(u.unpack(content, f.Name, depth+1), content.Close()); err != nil {
			return err
		}
	}
	return nil
}
