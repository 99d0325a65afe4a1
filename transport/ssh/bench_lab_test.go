//go:build lab

package ssh_test

import (
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/transport"
)

// BenchmarkLabConnect logs in to 100 hosts at once, and runs true on each.
func BenchmarkLabConnect(b *testing.B) {
	l := lab.New(b, lab.Options{})
	hosts := l.Boot(b, lab.Specs("h", 100)...)
	for b.Loop() {
		tr := l.Transport(b)
		var g errgroup.Group
		for _, h := range hosts {
			g.Go(func() error { return tr.Run(b.Context(), h.Name, transport.Cmd{Args: []string{"true"}}) })
		}
		must(b, g.Wait())
		must(b, tr.Close())
	}
}

// BenchmarkLabConnected measures work over a connection that is open.
func BenchmarkLabConnected(b *testing.B) {
	l := lab.New(b, lab.Options{})
	l.Boot(b, lab.Spec{Name: "a"})
	tr := l.Transport(b)
	run := func() error { return tr.Run(b.Context(), "a", transport.Cmd{Args: []string{"true"}}) }
	must(b, run())
	b.Run("command", func(b *testing.B) {
		for b.Loop() {
			must(b, run())
		}
	})
	b.Run("upload", func(b *testing.B) {
		file := transport.File{Path: "/opt/file", Mode: 0o644, Content: transport.Bytes(random(32 << 20))}
		b.SetBytes(file.Content.Size)
		for b.Loop() {
			must(b, tr.Write(b.Context(), "a", file))
		}
	})
}
