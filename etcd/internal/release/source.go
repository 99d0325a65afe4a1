// Package release finds, downloads, verifies and unpacks etcd's release archives.
package release

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/option"
)

// A Source says where archives come from. Its fields are those of etcd.Artifacts,
// which documents them and converts to it.
type Source struct {
	Dir       string
	Checksums map[string]string
	Mirror    string
	CacheDir  string
	Client    *http.Client
	Timeout   time.Duration
}

const checksumFile = "SHA256SUMS"

// A Meter returns the writer that is shown the bytes of a transfer. The
// total is 0 if unknown. A nil Meter reports nothing.
type Meter func(total int64) io.Writer

func (m Meter) writer(total int64) io.Writer {
	if m == nil {
		return io.Discard
	}
	return m(max(total, 0))
}

// ArchiveName returns the file name of a release.
func ArchiveName(version, arch string) string {
	return fmt.Sprintf("etcd-v%s-linux-%s.tar.gz", strings.TrimPrefix(version, "v"), arch)
}

// Downloads reports whether Open may need the network. Such archives are opened
// by Apply, which can show progress; those in a directory are opened by the plan.
func (s Source) Downloads() bool { return s.Dir == "" }

// Describe says, for a plan, where a release comes from.
func (s Source) Describe(version, arch string) string {
	version = strings.TrimPrefix(version, "v")
	if s.Downloads() {
		u, err := s.url(version, ArchiveName(version, arch))
		if err != nil {
			return "the mirror" // Check refuses it
		}
		return u.Redacted()
	}
	path, err := s.find(version, arch)
	if err == nil {
		return path
	}
	return s.Dir
}

// releaseFile matches the names that a release's SHA256SUMS may list.
var releaseFile = regexp.MustCompile(`^etcd-v\d+\.\d+\.\d+(-[\w.]+)?-(linux|darwin|windows)-(amd64|arm64|arm|ppc64le|s390x|riscv64|loong64)\.(tar\.gz|zip)$`)

// Check finds the faults that need no archive to be seen: a mirror that is no URL, and a
// misspelt checksum, in place of which the archive would be taken at its source's word.
func (s Source) Check(version, arch string) error {
	name := ArchiveName(version, arch)
	if _, err := s.url(version, name); err != nil && s.Downloads() {
		return err
	}
	if _, pinned := s.Checksums[name]; pinned {
		return nil
	}
	for _, given := range slices.Sorted(maps.Keys(s.Checksums)) {
		if !releaseFile.MatchString(given) {
			return option.Suggest(option.Checksums, fmt.Errorf("a checksum is given for %q, which is no file of a release, and none for %s", given, name))
		}
	}
	return nil
}

// Versions lists the releases that Dir holds for all the architectures.
func (s Source) Versions(archs ...string) []string {
	if s.Downloads() {
		return nil
	}
	flat, _ := fs.Glob(os.DirFS(s.Dir), "etcd-v*-linux-*.tar.gz")
	nested, _ := fs.Glob(os.DirFS(s.Dir), "etcd/v*/*/etcd-v*-linux-*.tar.gz")
	var found []string
	for _, path := range append(flat, nested...) {
		version, _, _ := strings.Cut(strings.TrimPrefix(filepath.Base(path), "etcd-v"), "-linux-")
		missing := func(arch string) bool {
			_, err := s.find(version, arch)
			return err != nil
		}
		if !slices.Contains(found, version) && !slices.ContainsFunc(archs, missing) {
			found = append(found, version)
		}
	}
	return found
}

// Open finds or downloads a release, verifies it and unpacks its binaries.
func (s Source) Open(ctx context.Context, version, arch string, meter Meter) (*Release, error) {
	v, err := versions.Parse(version)
	if err != nil {
		return nil, err
	}
	// The architecture is a host's word, and goes into paths and URLs.
	if arch == "" || strings.Trim(arch, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		return nil, fmt.Errorf("etcd has no release for the architecture %q", arch)
	}
	if s.Downloads() {
		return s.download(ctx, v, arch, meter)
	}
	path, err := s.find(v.String(), arch)
	if err != nil {
		return nil, err
	}
	sum, err := s.checksumBeside(path)
	if err != nil {
		return nil, err
	}
	return unpackRelease(ctx, path, sum, v)
}

// find returns the path of a release in Dir.
func (s Source) find(version, arch string) (string, error) {
	name := ArchiveName(version, arch)
	nested := filepath.Join("etcd", "v"+version, arch)
	for _, path := range []string{filepath.Join(s.Dir, name), filepath.Join(s.Dir, nested, name)} {
		_, err := os.Stat(path)
		if !errors.Is(err, fs.ErrNotExist) {
			return path, err
		}
	}
	_, err := os.Stat(s.Dir)
	if err != nil {
		return "", fmt.Errorf("the directory of etcd archives: %w", err)
	}
	return "", fmt.Errorf("%s holds no %s, directly or under %s", s.Dir, name, nested)
}
