package etcd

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
)

const releaseSite = "https://github.com/etcd-io/etcd/releases/download"

// download returns a release from the cache, fetching it first if the cache has
// no sound copy.
func (a Artifacts) download(ctx context.Context, v *semver.Version, arch string, meter meterFunc) (*release, error) {
	name := archiveName(v.String(), arch)
	dir, err := a.cacheFor(v)
	if err != nil {
		return nil, err
	}
	archive, record := filepath.Join(dir, name), filepath.Join(dir, name+".sha256")
	sum, given := a.Checksums[name]
	if given {
		if sum, err = parseChecksum(sum, name); err != nil {
			return nil, err
		}
	} else {
		sum, _ = readChecksum(record, name) // A damaged record is as good as none.
	}
	if sum != "" {
		r, err := unpackRelease(ctx, archive, sum, v, arch)
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errChecksum) {
			return r, err
		}
	}
	if !given {
		if sum, err = a.fetchChecksum(ctx, v.String(), name); err != nil {
			return nil, err
		}
	}
	part, err := newPart(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(part.Name()) }()
	if err := errors.Join(a.fetch(ctx, v.String(), name, part, meter), part.Close()); err != nil {
		return nil, err
	}
	r, err := unpackRelease(ctx, part.Name(), sum, v, arch)
	if err != nil {
		return nil, renamedError{err, part.Name(), a.source(v.String(), arch)}
	}
	// The cache is verified whenever it is read, so a torn write only costs a download.
	if err := errors.Join(os.Rename(part.Name(), archive), os.WriteFile(record, []byte(sum+"  "+name+"\n"), 0o600)); err != nil {
		r.close()
		return nil, fmt.Errorf("keep the download: %w", err)
	}
	return r, nil
}

// cacheFor makes and returns the folder that keeps the downloads of a version.
func (a Artifacts) cacheFor(v *semver.Version) (string, error) {
	dir := a.CacheDir
	if dir == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("find a folder for downloads: %w; name one", err)
		}
		dir = filepath.Join(user, "keelson", "etcd")
	}
	dir = filepath.Join(dir, "v"+v.String())
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", fmt.Errorf("make the folder for downloads: %w", err)
	}
	return dir, nil
}

func (a Artifacts) url(version, name string) (*url.URL, error) {
	base, err := url.Parse(cmp.Or(a.Mirror, releaseSite))
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		// The text is not repeated, as it may hold a password.
		return nil, errors.New("the mirror must be a URL that starts with https:// or http://")
	}
	return base.JoinPath("v"+version, name), nil
}

func (a Artifacts) fetchChecksum(ctx context.Context, version, name string) (string, error) {
	var list bytes.Buffer
	if err := a.fetch(ctx, version, checksumFile, &list, nil); err != nil {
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
func (a Artifacts) fetch(ctx context.Context, version, name string, w io.Writer, meter meterFunc) error {
	u, err := a.url(version, name)
	if err != nil {
		return err
	}
	limit := int64(maxUnpacked)
	if name == checksumFile {
		limit = 1 << 20
	}
	bound := cmp.Or(a.Timeout, time.Minute)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(bound, func() { cancel(fmt.Errorf("the server was silent for %v", bound)) })
	defer silence.Stop()

	err = a.get(ctx, u, func(body io.Reader, size int64) error {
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

func (a Artifacts) get(ctx context.Context, u *url.URL, read func(body io.Reader, size int64) error) error {
	client := a.Client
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
		return fmt.Errorf("%w; check the mirror and HTTPS_PROXY, or give a folder of archives", e.Err)
	} else if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	switch resp.StatusCode {
	case http.StatusOK:
		return read(resp.Body, resp.ContentLength)
	case http.StatusNotFound:
		return fmt.Errorf("%s; check that this release exists", resp.Status)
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
