//go:build linux

package transport_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/transport"
)

// deaf is a Connector whose calls ignore their context, and hang from the nth on.
type deaf struct {
	left    atomic.Int64
	release chan struct{}
}

func (d *deaf) call() error {
	if d.left.Add(-1) < 0 {
		<-d.release
	}
	return nil
}

func (d *deaf) Put(context.Context, string, string, io.Reader) error   { return d.call() }
func (d *deaf) Fetch(context.Context, string, string, io.Writer) error { return d.call() }
func (d *deaf) Run(context.Context, string, string) error              { return d.call() }

func TestDeadlinesHoldWhenTheCallersFunctionsIgnoreThem(t *testing.T) {
	run := func(ctx context.Context, tr transport.Transport) error {
		return tr.Run(ctx, "a", transport.Cmd{Args: []string{"true"}})
	}
	dial := func(ctx context.Context, tr transport.Transport) error {
		_, err := tr.Dial(ctx, "a", "127.0.0.1:1")
		return err
	}
	staged := func(d *deaf) transport.Transport { return transport.Staged(d, "") }
	relay := func(d *deaf) transport.Transport { return transport.NewRelay(d, "") }
	shell := func(d *deaf) transport.Transport {
		return transport.Shell{
			Exec:   func(context.Context, string, string, io.Reader, io.Writer, io.Writer) error { return d.call() },
			Dialer: func(context.Context, string, string) (net.Conn, error) { return nil, errors.Join(d.call(), io.EOF) },
		}
	}
	for name, c := range map[string]struct {
		open  func(*deaf) transport.Transport
		call  func(context.Context, transport.Transport) error
		calls int64
	}{
		"staged run": {staged, run, 5}, "relay run": {relay, run, 5}, "relay dial": {relay, dial, 4}, "shell run": {shell, run, 1}, "shell dial": {shell, dial, 1},
	} {
		for answered := range c.calls {
			synctest.Test(t, func(t *testing.T) {
				d := &deaf{release: make(chan struct{})}
				defer close(d.release)
				d.left.Store(answered)
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				began := time.Now()
				err := c.call(ctx, c.open(d))
				if !errors.Is(err, context.DeadlineExceeded) || time.Since(began) > time.Minute+3*time.Second {
					t.Errorf("%s, hanging after %d calls, gave %v after %v", name, answered, err, time.Since(began))
				}
			})
		}
	}
}

// counting is a Connector to this machine that measures its puts.
type counting struct {
	files
	mu             sync.Mutex
	total, largest int
	commands       []string
	// noGzip hides that program.
	noGzip bool
}

func (c *counting) Put(ctx context.Context, host, path string, content io.Reader) error {
	data, _ := io.ReadAll(content)
	c.mu.Lock()
	c.total, c.largest = c.total+len(data), max(c.largest, len(data))
	c.mu.Unlock()
	return c.files.Put(ctx, host, path, bytes.NewReader(data))
}

func (c *counting) Run(ctx context.Context, host, command string) error {
	c.mu.Lock()
	c.commands = append(c.commands, command)
	c.mu.Unlock()
	if c.noGzip && strings.Contains(command, "gzip") {
		return errors.New("not found")
	}
	return c.files.Run(ctx, host, command)
}

func TestLargeContentTravelsCompressedInPieces(t *testing.T) {
	content := make([]byte, 12<<20)
	_, _ = rand.Read(content[:3<<20])
	for _, noGzip := range []bool{false, true} {
		c, name := &counting{noGzip: noGzip}, filepath.Join(t.TempDir(), "large")
		err := transport.Staged(c, t.TempDir()).Write(t.Context(), "here", transport.File{Path: name, Mode: 0o600, Content: transport.Bytes(content)})
		got, _ := os.ReadFile(name)
		if err != nil || !bytes.Equal(got, content) {
			t.Fatalf("without gzip %v: %d bytes arrived, %v", noGzip, len(got), err)
		}
		if c.largest > 1<<20 || !noGzip && c.total > 4<<20 {
			t.Errorf("without gzip %v: %d bytes were put, up to %d at once", noGzip, c.total, c.largest)
		}
	}
}

func TestRelayCarriesAStreamOfManySegments(t *testing.T) {
	l, err := loopback()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = l.Close() }()
	const request = "a plain secret"
	stream := make([]byte, 20<<20+17)
	_, _ = rand.Read(stream)
	var server sync.WaitGroup
	defer server.Wait()
	server.Go(func() {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		_, _ = io.ReadFull(conn, make([]byte, len(request)))
		_, _ = conn.Write(stream)
		_ = conn.Close()
	})
	c := new(counting)
	relay := transport.NewRelay(c, t.TempDir())
	conn, err := relay.Dial(t.Context(), "here", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	_, writeErr := io.WriteString(conn, request)
	got, readErr := io.ReadAll(conn)
	if err := errors.Join(writeErr, readErr, conn.Close(), relay.Close()); err != nil || !bytes.Equal(got, stream) {
		t.Errorf("%d of %d bytes arrived, %v", len(got), len(stream), err)
	}
	for _, command := range c.commands {
		if words := strings.Fields(command); len(words) > 4 && words[2] == "send" {
			t.Errorf("plain text travelled in the command %q", command)
		}
	}
}

func TestRelayOutlivesItsDirectory(t *testing.T) {
	tmp := t.TempDir()
	relay := transport.NewRelay(files{}, tmp)
	run := func() error { return relay.Run(t.Context(), "here", transport.Cmd{Args: []string{"true"}}) }
	if err := errors.Join(run(), os.RemoveAll(tmp), os.Mkdir(tmp, 0o700)); err != nil {
		t.Fatal(err)
	}
	_ = run() // this finds out
	if err := errors.Join(run(), os.RemoveAll(tmp)); err != nil {
		t.Fatal(err)
	}
	if err := run(); !errors.Is(err, transport.ErrUnreachable) {
		t.Errorf("with nowhere to put a file: %v", err)
	}
	if err := relay.Close(); err != nil || !errors.Is(run(), net.ErrClosed) {
		t.Errorf("closing gave %v, and a call after it %v", err, run())
	}
}
