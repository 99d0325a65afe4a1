package transporttest_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	hosts := transporttest.New("a", "b")
	transporttest.Conformance(t, hosts, transporttest.Target{
		Host: "a", Dir: "relative/dir",
		Listen: func() (net.Listener, error) { return hosts.Host("b").Listen("10.0.0.2:7") },
	})
}

func TestFaults(t *testing.T) {
	hosts := transporttest.New("a")
	write := func(name string) error {
		return hosts.Write(t.Context(), "a", transport.File{Path: name, Mode: 0o600})
	}
	all := func(transporttest.Call) bool { return true }
	hosts.Intercept(transporttest.FailBefore(all))
	if err := write("/before"); !errors.Is(err, transporttest.ErrInjected) || hosts.Host("a").Stat("/before").Exists {
		t.Errorf("FailBefore: error %v, or the file was written", err)
	}
	hosts.Intercept(transporttest.FailAfter(all))
	if err := write("/after"); !errors.Is(err, transporttest.ErrInjected) || !hosts.Host("a").Stat("/after").Exists {
		t.Errorf("FailAfter: error %v, or the file is missing", err)
	}
	hosts.Intercept(nil)
	hosts.Host("a").SetDown(true)
	if err := write("/down"); !errors.Is(err, transport.ErrUnreachable) {
		t.Errorf("a host that is down gave %v", err)
	}
	if got := hosts.Calls(); len(got) != 3 || got[2].String() != "a: write /down" {
		t.Errorf("calls: %v", got)
	}
}

func TestUnknownUsageIsRejected(t *testing.T) {
	hosts := transporttest.New("a")
	for _, line := range []string{"sh -c true", "rm /etc", "systemctl mask etcd x", "journalctl --follow"} {
		if err := hosts.Run(t.Context(), "a", transport.Cmd{Args: strings.Fields(line)}); err == nil {
			t.Errorf("%q ran", line)
		}
	}
}

func TestUnitLife(t *testing.T) {
	h := transporttest.New("a").Host("a")
	const file, text = "/etc/systemd/system/d.service", "[Service]\nType=notify\nRestart=always\nEnvironmentFile=/etc/d\nExecStart=/bin/d $ARGS\n"
	h.WriteFile(file, []byte(text), 0o644)
	h.WriteFile("/etc/d", []byte(`ARGS="-a -b"`), 0o644)
	h.WriteFile("/bin/d", nil, 0o755)
	ready, crashes := false, false
	h.SetDaemon("d", func(transporttest.Invocation, func(error)) (transporttest.Daemon, error) {
		if crashes {
			return transporttest.Daemon{}, context.DeadlineExceeded
		}
		return transporttest.Daemon{Ready: func() bool { return ready }}, nil
	})
	after := func(command, want string) {
		t.Helper()
		if command != "" {
			if err := h.Systemctl(strings.Fields(command)...); err != nil {
				t.Fatal(err)
			}
		}
		if u := h.Unit("d"); u.Active+"/"+u.Sub != want {
			t.Fatalf("after %q the unit is %s/%s, want %s", command, u.Active, u.Sub, want)
		}
	}
	after("enable --now d", "activating/start")
	ready = true
	after("", "active/running")
	h.WriteFile("/bin/d", nil, 0o755)
	h.WriteFile(file, []byte(text+"User=d\n"), 0o644)
	if u := h.Unit("d"); !u.NeedsReload || !u.Main.ExeReplaced || !slices.Equal(u.Main.Args, []string{"/bin/d", "-a", "-b"}) {
		t.Errorf("with new files the unit is %+v, %+v", u, u.Main)
	}
	h.SetDown(true)
	after("", "inactive/dead")
	h.SetDown(false)
	after("", "active/running")

	crashes = true
	after("restart d", "activating/auto-restart")
	for range 5 {
		h.RestartCrashed()
	}
	crashes = false
	after("start d", "failed/failed")
	after("reset-failed d", "inactive/dead")
	after("start d", "active/running")
}
