//go:build lab

package ssh_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/transport"
)

func TestLabRHEL7(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	h := l.Boot(t, lab.RHEL7(lab.Spec{Name: "old", Units: map[string]string{
		"idle.service": "[Service]\nEnvironmentFile=-/etc/idle.env\nExecStart=/bin/sleep infinity\n",
	}}))[0]
	tr := l.Transport(t)
	h.Run(t, "systemctl", "start", "idle")

	t.Run("the stand-in fails on a later property", func(t *testing.T) {
		out, err := transport.Output(t.Context(), tr, h.Name, "systemctl", "show", "-p", "LoadState,NRestarts", "idle")
		exit, _ := errors.AsType[*transport.ExitError](err)
		if exit == nil || exit.Code != 1 || strings.TrimSpace(string(out)) != "LoadState=loaded" {
			t.Errorf("output %q, error %v", out, err)
		}
	})

	t.Run("units are read", func(t *testing.T) {
		infos, err := tr.Read(t.Context(), h.Name,
			transport.Query{Want: transport.UnitState, Name: "idle.service"},
			transport.Query{Want: transport.UnitState, Name: "absent.service"})
		if err != nil {
			t.Fatal(err)
		}
		idle, absent := infos[0], infos[1]
		if idle.Err != nil || idle.Unit.Main == nil || !slices.Equal(idle.Unit.EnvironmentFiles, []string{"/etc/idle.env"}) {
			t.Errorf("a running unit is %+v, error %v", idle.Unit, idle.Err)
		}
		if absent.Err != nil || absent.Unit.Load != "not-found" {
			t.Errorf("a missing unit is %+v, error %v", absent.Unit, absent.Err)
		}
	})

	t.Run("a write does not sync the machine", func(t *testing.T) {
		err := tr.Write(t.Context(), h.Name, transport.File{Path: "/etc/new/file", Mode: 0o400, Content: transport.Bytes([]byte("text"))})
		if err != nil {
			t.Fatal(err)
		}
		if got := h.ReadFile(t, "/etc/new/file"); got != "text" {
			t.Errorf("the file holds %q", got)
		}
		if n := h.MachineSyncs(t); n != 0 {
			t.Errorf("the machine was synced %d times", n)
		}
	})

	t.Run("a systemctl that prints nothing has failed", func(t *testing.T) {
		h.WriteFile(t, "/opt/rhel7/systemctl", "#!/bin/sh\necho 'Failed to get D-Bus connection' >&2\nexit 1\n")
		infos, err := tr.Read(t.Context(), h.Name, transport.Query{Want: transport.UnitState, Name: "idle.service"})
		if err != nil || infos[0].Err == nil {
			t.Errorf("answers %+v, error %v", infos, err)
		}
	})
}
