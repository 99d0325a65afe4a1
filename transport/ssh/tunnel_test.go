//go:build linux

package ssh

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/keelson/keelson/transport"
)

func TestTunnel(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	tr := s.transport(t, 1, nil)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = ln.Close() }()
	ctx, cancel := context.WithCancel(t.Context())
	near, err := tr.Dial(ctx, "h0", ln.Addr().String())
	must(t, err)
	cancel()
	far, err := ln.Accept()
	must(t, err)
	defer func() { _ = far.Close() }()

	must(t, near.SetReadDeadline(time.Now().Add(time.Millisecond)))
	if _, err := near.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("Read = %v, want its deadline to pass", err)
	}
	_ = occupy(t, tr, "h0")() // cancelling a command spares the tunnel on its connection
	_, err = io.WriteString(near, "last words")
	must(t, errors.Join(err, near.Close()))
	if got, err := io.ReadAll(far); string(got) != "last words" || near.RemoteAddr().String() != ln.Addr().String() {
		t.Errorf("%v got %q, %v", near.RemoteAddr(), got, err)
	}

	if _, err := tr.Dial(t.Context(), "h0", "127.0.0.2:1"); !errors.Is(err, transport.ErrNoForwarding) {
		t.Errorf("got %v, want ErrNoForwarding", err)
	}
	for _, addr := range []string{"127.0.0.1", "127.0.0.1:70000"} {
		_, err := tr.Dial(t.Context(), "h0", addr)
		wantError(t, err, "h0: ", addr, "port")
	}
}

func TestTunnelThatOpensTooLateIsClosed(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	tr := s.transport(t, 1, nil)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = ln.Close() }()
	ctx, cancel := context.WithCancel(t.Context())
	returned := make(chan struct{})
	s.setHook(func(stage string, _ net.Conn) {
		if stage == atOpen {
			cancel()
			<-returned
		}
	})
	_, err = tr.Dial(ctx, "h0", ln.Addr().String())
	close(returned)
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want a cancellation", err)
	}
	far, err := ln.Accept()
	must(t, err)
	defer func() { _ = far.Close() }()
	must(t, far.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.ReadAll(far)
	must(t, err)
	must(t, runTrue(t.Context(), tr, "h0"))
	s.wantDials(t, 1)
}
