package service

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// UnitHeader is the first line of each unit and drop-in that Keelson writes.
const UnitHeader = "# Written by Keelson, format 1.\n"

// Systemd returns the manager of a unit, such as "etcd".
func Systemd(unit string) Manager {
	return systemd(strings.TrimSuffix(unit, ".service") + ".service")
}

type systemd string

func (s systemd) Queries() []transport.Query {
	return []transport.Query{{Want: transport.UnitState, Name: string(s)}}
}

func (systemd) State(answers []transport.Info) (transport.Unit, error) {
	return answers[0].Unit, answers[0].Err
}

// IsDefault reports whether the unit that Keelson writes has this limit or delay without being asked.
func IsDefault(name, value string) bool {
	return name == "LimitNOFILE" && value == openFiles || slices.Contains(strings.Fields(keepTrying), name+"="+value)
}

const (
	openFiles  = "65536"
	keepTrying = "RestartSec=2\nStartLimitInterval=0\nTimeoutStartSec=0\n"
)

// File has no limit on starts or on the time to be ready: a member that waits
// for its peers, or for a new certificate, must still be trying when they come.
// For the same reason it need not wait for network-online.target, which takes two
// minutes on a host with an idle interface: it is restarted until its address is there.
//
// StartLimitInterval has the name and place that systemd 219 knows and later ones accept.
func (s systemd) File(d Definition) transport.File {
	escape := strings.NewReplacer("%", "%%").Replace
	program := escape(d.Program)
	if strings.ContainsAny(program, ` "';`) {
		program = strconv.Quote(program)
	}
	options := map[string]string{"LimitNOFILE": openFiles, "User": d.User}
	maps.Copy(options, d.Options)
	var directives string
	for _, name := range slices.Sorted(maps.Keys(options)) {
		if options[name] != "" {
			directives += name + "=" + options[name] + "\n"
		}
	}
	text := UnitHeader + `[Unit]
Description=` + escape(d.Description) + `
After=network.target

[Service]
Type=notify
EnvironmentFile=` + escape(d.EnvFile) + `
ExecStart=` + program + `
Restart=always
` + keepTrying + directives + `
[Install]
WantedBy=multi-user.target
`
	return transport.File{Path: "/etc/systemd/system/" + string(s), Mode: 0o644, Content: transport.Bytes([]byte(text))}
}

// noStartTimeout returns a drop-in that lasts until the next boot. Its name sorts
// after other people's, so that it wins.
func (s systemd) noStartTimeout() transport.File {
	const text = UnitHeader + "[Service]\nTimeoutStartSec=0\n"
	return transport.File{
		Path:    "/run/systemd/system/" + string(s) + ".d/zz-keelson-start-timeout.conf",
		Mode:    0o644,
		Content: transport.Bytes([]byte(text)),
	}
}

func (systemd) Reload(ctx context.Context, tr transport.Transport, host string) error {
	return run(ctx, tr, host, "systemctl", "daemon-reload")
}

func (s systemd) Enable(ctx context.Context, tr transport.Transport, host string) error {
	return run(ctx, tr, host, "systemctl", "enable", string(s))
}

func (s systemd) Disable(ctx context.Context, tr transport.Transport, host string) error {
	return run(ctx, tr, host, "systemctl", "disable", string(s))
}

func (s systemd) Start(ctx context.Context, tr transport.Transport, host string) error {
	if err := s.resetFailed(ctx, tr, host); err != nil {
		return err
	}
	return run(ctx, tr, host, "systemctl", "start", "--no-block", string(s))
}

// resetFailed lifts the limit on starts that a crash loop may have reached. It
// exits non-zero for a unit that is not loaded, which has reached no limit.
func (s systemd) resetFailed(ctx context.Context, tr transport.Transport, host string) error {
	return UnlessExit(run(ctx, tr, host, "systemctl", "reset-failed", string(s)))
}

func (s systemd) Stop(ctx context.Context, tr transport.Transport, host string, grace time.Duration) error {
	if err := run(ctx, tr, host, "systemctl", "stop", "--no-block", string(s)); err != nil {
		return err
	}
	return s.awaitEnd(ctx, tr, host, grace, func(u transport.Unit) bool {
		return u.Main == nil && (u.Active == "inactive" || u.Active == "failed")
	})
}

func (s systemd) Restart(ctx context.Context, tr transport.Transport, host string, grace time.Duration) error {
	old, err := Read(ctx, tr, host, s)
	if err == nil && old.Active != "active" {
		err = s.resetFailed(ctx, tr, host)
	}
	if err == nil {
		err = run(ctx, tr, host, "systemctl", "restart", "--no-block", string(s))
	}
	if err != nil || old.Main == nil {
		return err
	}
	return s.awaitEnd(ctx, tr, host, grace, func(u transport.Unit) bool { return u.Main == nil || u.Main.PID != old.Main.PID })
}

// awaitEnd waits for a process that was asked to end, and kills it after grace.
func (s systemd) awaitEnd(ctx context.Context, tr transport.Transport, host string, grace time.Duration, ended func(transport.Unit) bool) error {
	const afterKill = 30 * time.Second
	deadline, killed := time.Now().Add(grace), false
	return job.Wait(ctx, grace+afterKill, func(ctx context.Context) error {
		u, err := Read(ctx, tr, host, s)
		if err != nil || ended(u) {
			return err
		}
		// Only a process that was just seen alive is killed, never its successor on a guess.
		if !killed && time.Now().After(deadline) {
			if err := UnlessExit(run(ctx, tr, host, "systemctl", "kill", "--signal=KILL", string(s))); err != nil {
				return err
			}
			killed = true
		}
		return fmt.Errorf("%s is still %s", s, u.Active)
	})
}

func (s systemd) Logs(ctx context.Context, tr transport.Transport, host string, lines int) string {
	return logs(ctx, tr, host, "journalctl", "--unit="+string(s), "--lines="+strconv.Itoa(lines), "--output=cat", "--no-pager", "--quiet")
}

// UnlessExit returns an error unless it only says that a program ran and failed.
func UnlessExit(err error) error {
	if _, exited := errors.AsType[*transport.ExitError](err); exited {
		return nil
	}
	return err
}
