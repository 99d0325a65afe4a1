package release

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"

	"github.com/keelson/keelson/etcd/internal/localfile"
	"github.com/keelson/keelson/internal/option"
)

const releaseSite = "https://github.com/etcd-io/etcd/releases/download"

var errNotFound = errors.New("404 Not Found; check that this release exists")

// download returns a release from the cache, fetching it first if the cache has
// no sound copy.
func (s Source) download(ctx context.Context, v *semver.Version, arch string, meter Meter) (*Release, error) {
	name := ArchiveName(v.String(), arch)
	dir, err := s.cacheFor(v)
	if err != nil {
		return nil, err
	}
	archive, record := filepath.Join(dir, name), filepath.Join(dir, name+".sha256")
	sum, given := s.Checksums[name]
	if given {
		sum, err = parseChecksum(sum, name)
		if err != nil {
			return nil, err
		}
	} else {
		sum, _ = readChecksum(record, name) // A damaged record is as good as none.
	}
	if sum != "" {
		r, err := unpackRelease(ctx, archive, sum, v)
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errChecksum) {
			return r, err
		}
	}
	if !given {
		sum, err = s.fetchChecksum(ctx, v.String(), name)
		if err != nil {
			return nil, err
		}
	}
	part, err := localfile.NewPart(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(part.Name()) }()
	err = errors.Join(s.fetch(ctx, v.String(), name, part, meter), part.Close())
	if err != nil {
		return nil, err
	}
	r, err := unpackRelease(ctx, part.Name(), sum, v)
	if err != nil {
		return nil, renamedError{err, part.Name(), s.Describe(v.String(), arch)}
	}
	// The cache is verified whenever it is read, so a torn write only costs a download.
	err = errors.Join(os.Rename(part.Name(), archive), os.WriteFile(record, []byte(sum+"  "+name+"\n"), 0o600))
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("keep the download: %w", err)
	}
	return r, nil
}

// cacheFor makes and returns the directory that keeps the downloads of a version.
func (s Source) cacheFor(v *semver.Version) (string, error) {
	dir := s.CacheDir
	if dir == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("find a directory for downloads: %w; name one", err)
		}
		dir = filepath.Join(user, "keelson", "etcd")
	}
	dir = filepath.Join(dir, "v"+v.String())
	err := os.MkdirAll(dir, 0o700)
	if err != nil {
		return "", fmt.Errorf("make the directory for downloads: %w", err)
	}
	return dir, nil
}

func (s Source) url(version, name string) (*url.URL, error) {
	base, err := url.Parse(cmp.Or(s.Mirror, releaseSite))
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		// The text is not repeated, as it may hold a password.
		return nil, errors.New("the mirror must be a URL that starts with https:// or http://")
	}
	return base.JoinPath("v"+version, name), nil
}

func (s Source) fetchChecksum(ctx context.Context, version, name string) (string, error) {
	var list bytes.Buffer
	err := s.fetch(ctx, version, checksumFile, &list, nil)
	if errors.Is(err, errNotFound) {
		return "", option.Suggest(option.Checksums, fmt.Errorf("%w, or give the archive's checksum", err))
	} else if err != nil {
		return "", err
	}
	sum, err := scanChecksum(&list, name)
	if err == nil && sum == "" {
		err = fmt.Errorf("%s is not listed; check that this release exists for that architecture", name)
	}
	if err != nil {
		return "", fmt.Errorf("%s of etcd %s: %w", checksumFile, version, err)
	}
	return sum, nil
}

// fetch copies one file of a release to w.
func (s Source) fetch(ctx context.Context, version, name string, w io.Writer, meter Meter) error {
	u, err := s.url(version, name)
	if err != nil {
		return err
	}
	limit := int64(maxUnpacked)
	if name == checksumFile {
		limit = 1 << 20
	}
	bound := cmp.Or(s.Timeout, time.Minute)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(bound, func() { cancel(fmt.Errorf("the server was silent for %v", bound)) })
	defer silence.Stop()

	err = s.get(ctx, u, func(body io.Reader, size int64) error {
		n, err := io.Copy(io.MultiWriter(w, meter.writer(size), timerReset{silence, bound}), io.LimitReader(body, limit))
		if n == limit {
			return fmt.Errorf("it is larger than %d MiB", limit>>20)
		}
		return err
	})
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return fmt.Errorf("download %s: %w", u.Redacted(), err)
}

func (s Source) get(ctx context.Context, u *url.URL, read func(body io.Reader, size int64) error) error {
	client := s.Client
	if client == nil {
		// Without keep-alives, no connection or goroutine outlives the download.
		client = &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}}
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return err
	}
	// Some mirrors label a .tar.gz as gzip-encoded; net/http would unpack it.
	req.Header.Set("Accept-Encoding", "identity")
	resp, err := client.Do(req)
	if e, ok := errors.AsType[*url.Error](err); ok {
		return option.Suggest(option.ArtifactsDir, fmt.Errorf("%w; check the mirror and HTTPS_PROXY, or give a directory of archives", e.Err))
	} else if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	switch resp.StatusCode {
	case http.StatusOK:
		return read(resp.Body, resp.ContentLength)
	case http.StatusNotFound:
		return errNotFound
	}
	return errors.New(resp.Status)
}

// A timerReset puts off a timer whenever it is written to.
type timerReset struct {
	timer *time.Timer
	bound time.Duration
}

func (t timerReset) Write(p []byte) (int, error) {
	t.timer.Reset(t.bound)
	return len(p), nil
}

// A renamedError calls a temporary file by the name that the user knows.
type renamedError struct {
	err      error
	from, to string
}

func (e renamedError) Error() string { return strings.ReplaceAll(e.err.Error(), e.from, e.to) }
func (e renamedError) Unwrap() error { return e.err }
