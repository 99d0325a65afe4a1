package service

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

// follow shows a Startup one state every ten seconds. It returns the last verdict
// and the host, on which the unit d exists.
func follow(t *testing.T, states []transport.Unit) (*transporttest.Host, error) {
	hosts := transporttest.New("a")
	m := Systemd("d")
	if err := hosts.Write(t.Context(), "a", m.File(Definition{Program: "/d"})); err != nil {
		t.Fatal(err)
	}
	var verdict error
	b := job.Builder{}
	plan := b.Build([]string{"a"}, func(ctx context.Context, run *job.Run) error {
		s := Startup{Manager: m, Transport: hosts, Host: "a", Name: "d", OldPID: 1, Run: run}
		for _, u := range states {
			verdict = s.Check(ctx, u)
			time.Sleep(10 * time.Second)
		}
		return nil
	})
	if _, err := plan.Apply(t.Context(), keelson.ApplyOptions{}); err != nil {
		t.Fatal(err)
	}
	return hosts.Host("a"), verdict
}

func TestStartup(t *testing.T) {
	starting := func(pid int, limit time.Duration) transport.Unit {
		return transport.Unit{Active: "activating", Sub: "start", LastPID: pid, Main: &transport.Process{PID: pid}, StartTimeout: limit}
	}
	preparing := func(lastPID int) transport.Unit {
		return transport.Unit{Active: "activating", Sub: "start-pre", LastPID: lastPID}
	}
	killed := transport.Unit{Active: "activating", Sub: "auto-restart", Result: "timeout", StartTimeout: 15 * time.Second}
	killedWithEdits := killed
	killedWithEdits.NeedsReload = true
	queuedAfterFailure := transport.Unit{Active: "failed", Sub: "failed", Result: "timeout", HasJob: true, StartTimeout: time.Second}

	for name, c := range map[string]struct {
		states []transport.Unit
		want   error
		lifted bool
	}{
		"a quick start":                {states: []transport.Unit{preparing(1), starting(2, time.Minute), starting(2, time.Minute)}},
		"a crash between two readings": {states: []transport.Unit{preparing(1), preparing(2)}, want: ErrExited},
		"another process":              {states: []transport.Unit{starting(2, 0), starting(3, 0)}, want: ErrExited},
		"queued after a failure":       {states: []transport.Unit{queuedAfterFailure, starting(2, time.Second)}},
		"half of the limit used":       {states: []transport.Unit{starting(2, 15*time.Second), starting(2, 15*time.Second)}, lifted: true},
		"killed once":                  {states: []transport.Unit{killed, starting(3, 0)}, lifted: true},
		"killed twice":                 {states: []transport.Unit{killed, killed}, want: ErrStartTimeout, lifted: true},
		"killed, with unloaded edits":  {states: []transport.Unit{killedWithEdits}, want: ErrStartTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host, err := follow(t, c.states)
				if !errors.Is(err, c.want) {
					t.Errorf("got %v, want %v", err, c.want)
				}
				if lifted := host.Stat("/run/systemd/system/d.service.d").Exists; lifted != c.lifted {
					t.Errorf("the limit was lifted: %v", lifted)
				}
			})
		})
	}
}

func TestJobsAhead(t *testing.T) {
	after := parseOrdering(`Id=etcd.service
After=basic.target network-online.target

After=wait-online.service etcd.service
Id=network-online.target

Id=wait-online.service
After=systemd-networkd.service

Id=unrelated.service
After=etcd.service
`)
	want := []string{"network-online.target", "wait-online.service"}
	if got := jobsAhead("etcd.service", after); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// systemd ignores a directive that it does not know, or finds in another section.
func TestUnitSuitsSystemd219(t *testing.T) {
	known := map[string][]string{
		"[Unit]":    {"Description", "After"},
		"[Service]": {"Type", "EnvironmentFile", "ExecStart", "Restart", "RestartSec", "StartLimitInterval", "TimeoutStartSec", "LimitNOFILE"},
		"[Install]": {"WantedBy"},
	}
	hosts := transporttest.New("a")
	file := Systemd("d").File(Definition{Program: "/d"})
	if err := hosts.Write(t.Context(), "a", file); err != nil {
		t.Fatal(err)
	}
	infos, err := hosts.Read(t.Context(), "a", transport.Query{Want: transport.Contents, Name: file.Path})
	if err != nil {
		t.Fatal(err)
	}
	section := ""
	for line := range strings.Lines(string(infos[0].Data)) {
		key, _, isDirective := strings.Cut(line, "=")
		if strings.HasPrefix(line, "[") {
			section = strings.TrimSpace(line)
		}
		if isDirective && !slices.Contains(known[section], key) {
			t.Errorf("%s in %s is not known to work on systemd 219", key, section)
		}
	}
}
