package transporttest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

// A witness collects a sweep's complaints in place of a test.
type witness struct {
	testing.TB
	complaints []string
}

func (w *witness) Errorf(format string, args ...any) {
	w.complaints = append(w.complaints, fmt.Sprintf(format, args...))
}

func TestSweep(t *testing.T) {
	config := transport.File{Path: "/etc/config", Mode: 0o644, Content: transport.Bytes([]byte("new"))}
	marker := transport.File{Path: "/etc/done", Mode: 0o644}
	removal := transport.File{Path: config.Path, Kind: transport.Absent}
	// inTurn writes the files one call at a time, unless the marker is there.
	inTurn := func(files ...transport.File) func(context.Context, transport.Transport) error {
		return func(ctx context.Context, tr transport.Transport) error {
			infos, err := tr.Read(ctx, "a", transport.Query{Want: transport.Stat, Name: marker.Path})
			for i := 0; err == nil && !infos[0].Exists && i < len(files); i++ {
				err = tr.Write(ctx, "a", files[i])
			}
			return err
		}
	}
	for name, c := range map[string]struct {
		workflow  func(context.Context, transport.Transport) error
		complaint string
	}{
		"sound":                   {inTurn(config, marker), ""},
		"marks itself done early": {inTurn(marker, config), "the second run left"},
		"removes before writing":  {inTurn(removal, config, marker), "the configuration is gone"},
		"hides a failure": {func(ctx context.Context, tr transport.Transport) error {
			_ = tr.Write(ctx, "a", config)
			return nil
		}, "reported success"},
		"cannot be repeated": {func(ctx context.Context, tr transport.Transport) error {
			once := marker
			once.Replaces = transport.Nothing
			return tr.Write(ctx, "a", once)
		}, "the second run failed"},
	} {
		t.Run(name, func(t *testing.T) {
			w, worlds := &witness{TB: t}, 0
			points := transporttest.Sweep(w, func(t testing.TB) transporttest.Scenario {
				worlds++
				t.Cleanup(func() { worlds-- })
				hosts := transporttest.New("a")
				h := hosts.Host("a")
				h.WriteFile(config.Path, []byte("old"), 0o644)
				return transporttest.Scenario{
					Hosts: hosts,
					Run:   func(ctx context.Context) error { return c.workflow(ctx, hosts) },
					State: func() string { return h.Stat(config.Path).SHA256 },
					Check: func() error {
						if !h.Stat(config.Path).Exists {
							return errors.New("the configuration is gone")
						}
						return nil
					},
				}
			})
			got := strings.Join(w.complaints, "\n")
			if c.complaint == "" && (got != "" || points != 3*4) || !strings.Contains(got, c.complaint) || worlds != 0 {
				t.Errorf("%d points, %d worlds left, complaints %q; want %q", points, worlds, got, c.complaint)
			}
		})
	}
}
