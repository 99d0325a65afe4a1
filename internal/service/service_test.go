//go:build linux

package service

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

// life takes a service that prints $GREETING and ignores SIGTERM through all its states.
func life(t *testing.T, tr transport.Transport, m Manager, program string) {
	t.Helper()
	ctx := t.Context()
	state := func(err error, load, active string) transport.Unit {
		t.Helper()
		u, readErr := Read(ctx, tr, "a", m)
		err = errors.Join(err, readErr)
		if err != nil || u.Load != load || u.Active != active {
			t.Fatalf("the service is %s and %s, want %s and %s; error %v", u.Load, u.Active, load, active, err)
		}
		return u
	}
	state(nil, "not-found", "inactive")
	state(errors.Join(tr.Write(ctx, "a",
		transport.File{Path: program, Mode: 0o755, Content: transport.Bytes([]byte("#!/bin/sh\ntrap '' TERM\necho $GREETING\nexec sleep 60\n"))},
		transport.File{Path: "env", Mode: 0o644, Content: transport.Bytes([]byte(`GREETING="good day"`))},
		m.File(Definition{Program: program, EnvFile: "env"}),
	), m.Reload(ctx, tr, "a"), m.Enable(ctx, tr, "a")), "loaded", "inactive")
	t.Cleanup(func() { _ = m.Stop(context.WithoutCancel(ctx), tr, "a", 0) })

	first := state(m.Start(ctx, tr, "a"), "loaded", "active")
	if err := job.Wait(ctx, time.Minute, func(ctx context.Context) error {
		if lines := m.Logs(ctx, tr, "a", 5); !strings.Contains(lines, "good day") {
			return errors.New("the log says " + lines)
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	if again := state(m.Start(ctx, tr, "a"), "loaded", "active"); again.Main.PID != first.Main.PID {
		t.Error("a second Start made another process")
	}
	if next := state(m.Restart(ctx, tr, "a", 0), "loaded", "active"); next.Main.PID == first.Main.PID {
		t.Error("Restart kept the process")
	}
	state(m.Stop(ctx, tr, "a", 0), "loaded", "inactive")
}

func TestProcess(t *testing.T) {
	dir := t.TempDir()
	life(t, transport.Local(func(string) string { return dir }), Process("run", "d"), "bin/d")
}

func TestSystemd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hosts := transporttest.New("a")
		hosts.Host("a").SetDaemon("d", func(inv transporttest.Invocation, _ func(error)) (transporttest.Daemon, error) {
			_, err := inv.Stdout.Write([]byte(inv.Getenv("GREETING")))
			return transporttest.Daemon{IgnoresTerm: func() bool { return true }}, err
		})
		life(t, hosts, Systemd("d"), "/opt/my bin/d")
	})
}
