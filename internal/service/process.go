package service

import (
	"cmp"
	"context"
	"path"
	"strconv"
	"time"

	"github.com/keelson/keelson/internal/shell"
	"github.com/keelson/keelson/transport"
)

// Process returns the manager of a plain background process, which needs no
// privilege. It keeps name.sh, name.pid and name.log in dir. Nothing starts the
// process at boot or after a crash.
func Process(dir, name string) Manager { return process(path.Join(dir, name)) }

type process string

func (p process) launcher() string { return shell.Operand(string(p) + ".sh") }

func (p process) Queries() []transport.Query {
	return []transport.Query{
		{Want: transport.Stat, Name: string(p) + ".sh"},
		{Want: transport.Stat, Name: string(p) + ".pid"},
		{Want: transport.PIDFile, Name: string(p) + ".pid"},
	}
}

func (process) State(answers []transport.Info) (transport.Unit, error) {
	launcher, pidFile, live := answers[0], answers[1], answers[2].Processes
	u := transport.Unit{Load: "not-found", Active: "inactive", Sub: "dead"}
	if launcher.Exists {
		u.Load, u.Type, u.Enabled, u.File = "loaded", "simple", true, launcher.Path
	}
	switch {
	// A process that is younger than the file has only the same ID.
	case len(live) > 0 && live[0].Started.Sub(pidFile.ModTime) < 2*time.Second:
		u.Active, u.Sub, u.Main = "active", "running", &live[0]
	case pidFile.Exists:
		u.Active, u.Sub = "failed", "failed"
	}
	return u, cmp.Or(launcher.Err, pidFile.Err, answers[2].Err)
}

func (p process) File(d Definition) transport.File {
	text := shell.Launcher(d.Program, d.EnvFile, string(p))
	return transport.File{Path: string(p) + ".sh", Mode: 0o755, Content: transport.Bytes([]byte(text))}
}

// With no manager to tell, these three have nothing to do.
func (process) Reload(context.Context, transport.Transport, string) error  { return nil }
func (process) Enable(context.Context, transport.Transport, string) error  { return nil }
func (process) Disable(context.Context, transport.Transport, string) error { return nil }

func (p process) Start(ctx context.Context, tr transport.Transport, host string) error {
	return run(ctx, tr, host, p.launcher(), "start")
}

func (p process) Stop(ctx context.Context, tr transport.Transport, host string, grace time.Duration) error {
	return run(ctx, tr, host, p.launcher(), "stop", seconds(grace))
}

func (p process) Restart(ctx context.Context, tr transport.Transport, host string, grace time.Duration) error {
	return run(ctx, tr, host, p.launcher(), "restart", seconds(grace))
}

func (process) WaitsFor(context.Context, transport.Transport, string, transport.Unit) string {
	return ""
}

func (p process) Logs(ctx context.Context, tr transport.Transport, host string, lines int) string {
	return logs(ctx, tr, host, p.launcher(), "logs", strconv.Itoa(lines))
}

func seconds(d time.Duration) string { return strconv.Itoa(int(d.Round(time.Second) / time.Second)) }
