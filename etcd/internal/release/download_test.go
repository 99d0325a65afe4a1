package release

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// sampleMirror serves a checksum list for data, and leaves the archive to serve.
func sampleMirror(t *testing.T, data []byte, serve http.HandlerFunc) (Source, *atomic.Int32) {
	requests := new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		switch r.URL.Path {
		case "/etcd/v3.6.17/" + checksumFile:
			_, _ = w.Write(sumLine(data, sampleArchive))
		case "/etcd/v3.6.17/" + sampleArchive:
			serve(w, r)
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return Source{Mirror: server.URL + "/etcd/", CacheDir: t.TempDir()}, requests
}

func serveBytes(data []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(data) }
}

func TestDownloadIsVerifiedAndCached(t *testing.T) {
	data := packSample(t)
	a, requests := sampleMirror(t, data, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(data)))
		w.Header().Set("Content-Encoding", "gzip")
		serveBytes(data)(w, r)
	})
	var shown bytes.Buffer
	var total int64
	open := func(wantRequests int32) {
		t.Helper()
		requests.Store(0)
		r, err := a.Open(t.Context(), "3.6.17", "amd64", func(n int64) io.Writer { total = n; return &shown })
		wantSample(t, r, err)
		if n := requests.Load(); n != wantRequests {
			t.Errorf("%d requests, want %d", n, wantRequests)
		}
	}
	open(2)
	if shown.Len() != len(data) || total != int64(len(data)) {
		t.Errorf("progress showed %d of %d bytes, want %d", shown.Len(), total, len(data))
	}
	open(0)
	cached := filepath.Join(a.CacheDir, "v3.6.17", sampleArchive)
	if err := os.Truncate(cached, 40); err != nil {
		t.Fatal(err)
	}
	open(2)
	a.CacheDir, a.Checksums = t.TempDir(), map[string]string{sampleArchive: fmt.Sprintf("%x", sha256.Sum256(data))}
	open(1)
	open(0)
}

func TestBadDownloadsAreRefusedAndNotKept(t *testing.T) {
	data := packSample(t)
	half := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(data)))
		_, _ = w.Write(data[:len(data)/2])
		_ = http.NewResponseController(w).Flush()
	}
	tests := []struct {
		name, release string
		serve         http.HandlerFunc
		says          string
	}{
		{"other bytes", "3.6.17/amd64", serveBytes(packEntries(t)), "/etcd/v3.6.17/" + sampleArchive + " does not match its checksum"},
		{"dropped", "3.6.17/amd64", half, "unexpected EOF"},
		{"stalled", "3.6.17/amd64", func(w http.ResponseWriter, r *http.Request) { half(w, r); <-r.Context().Done() }, "silent for"},
		{"server error", "3.6.17/amd64", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }, "502"},
		{"no such version", "3.6.99/amd64", nil, "check that this release exists"},
		{"no such architecture", "3.6.17/s390x", nil, "exists for that architecture"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			a, _ := sampleMirror(t, data, tt.serve)
			a.Mirror = strings.Replace(a.Mirror, "//", "//user:hunter2@", 1)
			if tt.name == "stalled" {
				a.Timeout = 100 * time.Millisecond
			}
			_, err := a.Open(t.Context(), path.Dir(tt.release), path.Base(tt.release), nil)
			if err == nil || !strings.Contains(err.Error(), tt.says) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("error = %v, want one that says %q and holds no password", err, tt.says)
			}
			if left, _ := filepath.Glob(filepath.Join(a.CacheDir, "*", "*")); len(left) > 0 {
				t.Errorf("the cache holds %v", left)
			}
		})
	}
}

func TestAMirrorMustBeAURL(t *testing.T) {
	_, err := Source{Mirror: "/srv/etcd", CacheDir: t.TempDir()}.Open(t.Context(), "3.6.17", "amd64", nil)
	if err == nil || !strings.Contains(err.Error(), "must be a URL") {
		t.Errorf("error = %v", err)
	}
}

// net/http reads the proxy variables once per process, so the download runs in
// a child. Its mirror is a closed port of this machine, written as 0.0.0.0
// because 127.0.0.1 is never sent to a proxy.
func TestDownloadHeedsProxyVariables(t *testing.T) {
	if cache := os.Getenv("KEELSON_TEST_PROXIED_CACHE"); cache != "" {
		r, err := Source{Mirror: "http://0.0.0.0:1/etcd", CacheDir: cache}.Open(t.Context(), "3.6.17", "amd64", nil)
		wantSample(t, r, err)
		return
	}
	data := packSample(t)
	proxy, requests := sampleMirror(t, data, serveBytes(data))
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "KEELSON_TEST_PROXIED_CACHE="+proxy.CacheDir,
		"HTTP_PROXY="+strings.TrimSuffix(proxy.Mirror, "/etcd/"), "NO_PROXY=", "no_proxy=")
	if out, err := child.CombinedOutput(); err != nil || requests.Load() != 2 {
		t.Errorf("the proxy saw %d requests, want 2: %v\n%s", requests.Load(), err, out)
	}
}
