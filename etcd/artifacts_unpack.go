package etcd

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/keelson/keelson/transport"
)

// maxUnpacked bounds what an archive may expand to. A release takes about 70 MiB.
const maxUnpacked = 1 << 30

// errChecksum is wrapped when an archive is not the one that its checksum describes.
var errChecksum = errors.New("does not match its checksum")

// A release is the programs of one verified archive.
//
// They are decompressed once, into a temporary file that has no name. Any number
// of hosts can stream from it, nobody can alter it after it was verified, and
// nothing is left behind by a plan that is dropped or a process that is killed.
type release struct {
	version, arch string // the version has no leading v
	// programs holds "etcd", "etcdctl" and, from 3.5, "etcdutl".
	programs map[string]transport.Content
	spool    *os.File
}

// close frees the temporary file now, where the garbage collector would later.
func (r *release) close() { _ = r.spool.Close() }

// programNames lists the programs in a release of v.
func programNames(v *semver.Version) []string {
	if minorAtLeast(v, 5) {
		return []string{"etcd", "etcdctl", "etcdutl"}
	}
	return []string{"etcd", "etcdctl"}
}

// unpackRelease reads an archive once, hashing and unpacking it together.
func unpackRelease(ctx context.Context, archive, sum string, v *semver.Version, arch string) (*release, error) {
	f, err := os.Open(archive)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	spool, err := namelessFile()
	if err != nil {
		return nil, fmt.Errorf("make room to unpack %s: %w", archive, err)
	}
	r := &release{version: v.String(), arch: arch, programs: map[string]transport.Content{}, spool: spool}
	hash := sha256.New()
	in := bufio.NewReaderSize(io.TeeReader(contextReader{ctx, f}, hash), 128<<10)
	unpackErr := r.unpack(in, programNames(v))
	_, err = io.Copy(io.Discard, in)
	switch got := hex.EncodeToString(hash.Sum(nil)); {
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
		return r, nil
	}
	r.close()
	return nil, err
}

func (r *release) unpack(in io.Reader, names []string) error {
	zr, err := gzip.NewReader(in)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	} else if err != nil {
		return fmt.Errorf("it is not a gzip file: %w", err)
	}
	plain := &io.LimitedReader{R: zr, N: maxUnpacked}
	err = r.takePrograms(tar.NewReader(plain), names)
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
		if r.programs[name].Size == 0 {
			return fmt.Errorf("it holds no program named %s", name)
		}
	}
	return nil
}

func (r *release) takePrograms(entries *tar.Reader, names []string) error {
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
		if _, twice := r.programs[name]; twice {
			return fmt.Errorf("it holds two programs named %s", name)
		}
		if h.Typeflag != tar.TypeReg {
			return fmt.Errorf("the entry %q is not a regular file", h.Name)
		}
		hash := sha256.New()
		size, err := io.CopyBuffer(io.MultiWriter(r.spool, hash), entries, buf)
		if err != nil {
			return err
		}
		start := end
		end += size
		r.programs[name] = transport.Content{
			Open:   func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(r.spool, start, size)), nil },
			Size:   size,
			SHA256: hex.EncodeToString(hash.Sum(nil)),
		}
	}
}

// entryEscapes reports whether tar would write or link outside its folder. No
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

// namelessFile returns a temporary file that vanishes when it is closed.
func namelessFile() (*os.File, error) {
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
	if err := os.Remove(name); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// A contextReader stops a long read when its context ends.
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
