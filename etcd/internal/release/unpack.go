package release

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/klauspost/compress/gzip"

	"github.com/keelson/keelson/etcd/internal/localfile"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/transport"
)

// maxUnpacked bounds what an archive may expand to. A release takes about 70 MiB.
const maxUnpacked = 1 << 30

// errChecksum is wrapped when an archive is not the one that its checksum describes.
var errChecksum = errors.New("does not match its checksum")

// A Release is the binaries of one verified archive.
//
// They are decompressed once, into a temporary file that has no name. Any number
// of hosts can stream from it, nobody can alter it after it was verified, and
// nothing is left behind by a plan that is dropped or a process that is killed.
type Release struct {
	// Binaries holds "etcd", "etcdctl" and, from 3.5, "etcdutl".
	Binaries map[string]transport.Content
	// Archive is the archive itself, and Entries maps each binary to its path in that.
	Archive transport.Content
	Entries map[string]string

	spool, packed *os.File
}

// Close frees the temporary file now, where the garbage collector would later.
func (r *Release) Close() { _, _ = r.spool.Close(), r.packed.Close() }

// BinaryNames lists the binaries in a release of v.
func BinaryNames(v *semver.Version) []string {
	if versions.MinorAtLeast(v, 5) {
		return []string{"etcd", "etcdctl", "etcdutl"}
	}
	return []string{"etcd", "etcdctl"}
}

// unpackRelease reads an archive once, hashing and unpacking it together.
func unpackRelease(ctx context.Context, archive, sum string, v *semver.Version) (*Release, error) {
	f, err := os.Open(archive)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	spool, spoolErr := localfile.Nameless()
	packed, packedErr := localfile.Nameless()
	r := &Release{Binaries: map[string]transport.Content{}, Entries: map[string]string{}, spool: spool, packed: packed}
	if err := cmp.Or(spoolErr, packedErr); err != nil {
		r.Close()
		return nil, fmt.Errorf("make room to unpack %s: %w", archive, err)
	}

	hash := sha256.New()
	in := bufio.NewReaderSize(io.TeeReader(localfile.Reader(ctx, f), io.MultiWriter(hash, packed)), 128<<10)
	unpackErr := r.unpack(in, BinaryNames(v))
	_, err = io.Copy(io.Discard, in)
	got := hex.EncodeToString(hash.Sum(nil))
	switch {
	case err != nil:
		err = fmt.Errorf("read %s: %w", archive, err)
	case got != sum && errors.Is(unpackErr, io.ErrUnexpectedEOF):
		err = fmt.Errorf("%s is cut short and %w; fetch it again", archive, errChecksum)
	case got != sum:
		err = fmt.Errorf("%s %w: its SHA-256 is %s, not %s; fetch it again", archive, errChecksum, got, sum)
	case errors.Is(unpackErr, io.ErrUnexpectedEOF):
		err = fmt.Errorf("%s is cut short; fetch it again, with its checksum", archive)
	case unpackErr != nil:
		err = fmt.Errorf("unpack %s: %w", archive, unpackErr)
	default:
		size, err := packed.Seek(0, io.SeekCurrent)
		r.Archive = section(packed, 0, size, sum)
		return r, err
	}
	r.Close()
	return nil, err
}

func (r *Release) unpack(in io.Reader, names []string) error {
	zr, err := gzip.NewReader(in)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	} else if err != nil {
		return fmt.Errorf("it is not a gzip file: %w", err)
	}
	plain := &io.LimitedReader{R: zr, N: maxUnpacked}
	err = r.takeBinaries(tar.NewReader(plain), names)
	if err == nil {
		// gzip checks its length and CRC only at the very end.
		_, err = io.Copy(io.Discard, plain)
	}
	if plain.N == 0 {
		return fmt.Errorf("it expands to more than %d MiB", maxUnpacked>>20)
	} else if err != nil {
		return err
	}
	for _, name := range names {
		if r.Binaries[name].Size == 0 {
			return fmt.Errorf("it holds no binary named %s", name)
		}
	}
	return nil
}

func (r *Release) takeBinaries(entries *tar.Reader, names []string) error {
	var end int64
	buf := make([]byte, 128<<10)
	for {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if entryEscapes(h) {
			return fmt.Errorf("the entry %q leads out of the archive", h.Name)
		}
		dir, name := path.Split(path.Clean(h.Name))
		if !slices.Contains(names, name) || strings.Count(dir, "/") > 1 || h.Typeflag == tar.TypeDir {
			continue
		}
		if _, twice := r.Binaries[name]; twice {
			return fmt.Errorf("it holds two binaries named %s", name)
		}
		if h.Typeflag != tar.TypeReg {
			return fmt.Errorf("the entry %q is not a regular file", h.Name)
		}
		hash := sha256.New()
		size, err := io.CopyBuffer(io.MultiWriter(r.spool, hash), entries, buf)
		if err != nil {
			return err
		}
		r.Binaries[name], r.Entries[name] = section(r.spool, end, size, hex.EncodeToString(hash.Sum(nil))), h.Name
		end += size
	}
}

func section(f *os.File, start, size int64, sum string) transport.Content {
	open := func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(f, start, size)), nil }
	return transport.Content{Open: open, Size: size, SHA256: sum}
}

// entryEscapes reports whether tar would write or link outside its directory. No
// entry is ever extracted by its name here, but no honest release has one.
func entryEscapes(h *tar.Header) bool {
	outside := func(p string) bool {
		p = path.Clean(strings.ReplaceAll(p, `\`, "/"))
		return path.IsAbs(p) || p == ".." || strings.HasPrefix(p, "../")
	}
	switch h.Typeflag {
	case tar.TypeSymlink:
		return outside(h.Name) || path.IsAbs(h.Linkname) || outside(path.Dir(h.Name)+"/"+h.Linkname)
	case tar.TypeLink:
		return outside(h.Name) || outside(h.Linkname)
	}
	return outside(h.Name)
}
