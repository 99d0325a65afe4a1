package etcd

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Artifacts says where etcd's release archives come from. The zero value
// downloads them from etcd's own release page. No archive is used unless its
// SHA-256 matches a checksum.
type Artifacts struct {
	// Dir holds etcd-vX.Y.Z-linux-ARCH.tar.gz, directly or under
	// etcd/vX.Y.Z/ARCH/, with SHA256SUMS beside it or in a folder above it
	// within Dir. If Dir is set, nothing is downloaded.
	Dir string
	// Checksums maps an archive's file name to its SHA-256 in hexadecimal. An
	// entry wins over SHA256SUMS.
	Checksums map[string]string

	// Mirror is the URL below which vX.Y.Z/ holds the archives and SHA256SUMS.
	// If empty, it is https://github.com/etcd-io/etcd/releases/download.
	Mirror string
	// CacheDir keeps downloads. If empty, it is keelson/etcd in the user's cache.
	CacheDir string
	// Client makes the requests. If nil, a client is used that heeds
	// HTTPS_PROXY, HTTP_PROXY and NO_PROXY.
	Client *http.Client
	// Timeout is how long a download may stay silent. If zero, it is a minute.
	Timeout time.Duration
}

const checksumFile = "SHA256SUMS"

// A meterFunc returns the writer that is shown the bytes of a transfer. The
// total is 0 if unknown. A nil meterFunc reports nothing.
type meterFunc func(total int64) io.Writer

func (m meterFunc) writer(total int64) io.Writer {
	if m == nil {
		return io.Discard
	}
	return m(max(total, 0))
}

// archiveName returns the file name of a release.
func archiveName(version, arch string) string {
	return fmt.Sprintf("etcd-v%s-linux-%s.tar.gz", strings.TrimPrefix(version, "v"), arch)
}

// downloads reports whether open may need the network. Such archives are opened
// by Apply, which can show progress; those in a folder are opened by the plan.
func (a Artifacts) downloads() bool { return a.Dir == "" }

// source says, for a plan, where a release comes from.
func (a Artifacts) source(version, arch string) string {
	version = strings.TrimPrefix(version, "v")
	if a.downloads() {
		u, err := a.url(version, archiveName(version, arch))
		if err != nil {
			return "a mirror whose URL is not valid"
		}
		return u.Redacted()
	}
	if path, err := a.find(version, arch); err == nil {
		return path
	}
	return a.Dir
}

// versions lists the releases that Dir holds for all the architectures.
func (a Artifacts) versions(archs ...string) []string {
	if a.downloads() {
		return nil
	}
	flat, _ := fs.Glob(os.DirFS(a.Dir), "etcd-v*-linux-*.tar.gz")
	nested, _ := fs.Glob(os.DirFS(a.Dir), "etcd/v*/*/etcd-v*-linux-*.tar.gz")
	var versions []string
	for _, path := range append(flat, nested...) {
		version, _, _ := strings.Cut(strings.TrimPrefix(filepath.Base(path), "etcd-v"), "-linux-")
		missing := func(arch string) bool { _, err := a.find(version, arch); return err != nil }
		if !slices.Contains(versions, version) && !slices.ContainsFunc(archs, missing) {
			versions = append(versions, version)
		}
	}
	return versions
}

// open finds or downloads a release, verifies it and unpacks its programs.
func (a Artifacts) open(ctx context.Context, version, arch string, meter meterFunc) (*release, error) {
	v, err := parseVersion(version)
	if err != nil {
		return nil, err
	}
	// The architecture is a host's word, and goes into paths and URLs.
	if arch == "" || strings.Trim(arch, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		return nil, fmt.Errorf("etcd has no release for the architecture %q", arch)
	}
	if a.downloads() {
		return a.download(ctx, v, arch, meter)
	}
	path, err := a.find(v.String(), arch)
	if err != nil {
		return nil, err
	}
	sum, err := a.checksumBeside(path)
	if err != nil {
		return nil, err
	}
	return unpackRelease(ctx, path, sum, v, arch)
}

// find returns the path of a release in Dir.
func (a Artifacts) find(version, arch string) (string, error) {
	name := archiveName(version, arch)
	nested := filepath.Join("etcd", "v"+version, arch)
	for _, path := range []string{filepath.Join(a.Dir, name), filepath.Join(a.Dir, nested, name)} {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return path, err
		}
	}
	if _, err := os.Stat(a.Dir); err != nil {
		return "", fmt.Errorf("the folder of etcd archives: %w", err)
	}
	return "", fmt.Errorf("%s holds no %s, directly or under %s", a.Dir, name, nested)
}

// checksumBeside returns the hash that an archive in Dir must have.
func (a Artifacts) checksumBeside(path string) (string, error) {
	name := filepath.Base(path)
	if sum, ok := a.Checksums[name]; ok {
		return parseChecksum(sum, name)
	}
	for dir := filepath.Dir(path); ; dir = filepath.Dir(dir) {
		sum, err := readChecksum(filepath.Join(dir, checksumFile), name)
		if sum != "" || err != nil {
			return sum, err
		}
		if dir == filepath.Clean(a.Dir) || dir == filepath.Dir(dir) {
			return "", fmt.Errorf("%s cannot be verified: no %s beside it lists it; copy that file from the release, or give the checksum", path, checksumFile)
		}
	}
}

// readChecksum returns what a checksum file says of name, or "" if nothing.
func readChecksum(path, name string) (string, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	sum, err := scanChecksum(f, name)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return sum, nil
}

// scanChecksum reads the output of sha256sum and returns the hash of name, or "".
func scanChecksum(r io.Reader, name string) (string, error) {
	var found string
	lines := bufio.NewScanner(io.LimitReader(r, 16<<20))
	for lines.Scan() {
		text, file, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\ufeff")), " ")
		if file = strings.TrimLeft(file, " *"); file != name && !strings.HasSuffix(file, "/"+name) {
			continue
		}
		sum, err := parseChecksum(text, name)
		if err != nil {
			return "", err
		}
		if found != "" && found != sum {
			return "", fmt.Errorf("two different checksums are listed for %s", name)
		}
		found = sum
	}
	return found, lines.Err()
}

func parseChecksum(text, name string) (string, error) {
	sum, err := hex.DecodeString(strings.TrimPrefix(strings.TrimSpace(text), "sha256:"))
	if err != nil || len(sum) != sha256.Size {
		return "", fmt.Errorf("the checksum of %s is not 64 hexadecimal digits", name)
	}
	return hex.EncodeToString(sum), nil
}
