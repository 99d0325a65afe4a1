package transport

import (
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestDefaultAddressWithoutIP(t *testing.T) {
	const routes = `Iface	Destination	Gateway 	Flags	RefCnt	Use	Metric	Mask		MTU	Window	IRTT
eth1	00000000	0102A8C0	0003	0	0	0	00000000	0	0	0
eth0	0000000A	00000000	0001	0	0	0	000000FF	0	0	0
eth1	0002A8C0	00000000	0001	0	0	0	00FFFFFF	0	0	0
`
	addrs := []netip.Addr{netip.MustParseAddr("10.1.1.1"), netip.MustParseAddr("192.168.2.7")}
	if got := defaultByRoutes(routes, addrs); got != addrs[1] {
		t.Errorf("got %v, want %v", got, addrs[1])
	}
}

func TestParseUnit(t *testing.T) {
	got := parseUnit(`Type=notify
NRestarts=3
Result=timeout
Job=41
ExecMainPID=77
TimeoutStartUSec=1min 30s
ExecStart={ path=/opt/etcd ; argv[]=/opt/etcd --name $N ; ignore_errors=no ; start_time=[n/a] ; pid=0 }
EnvironmentFiles=/etc/a.env (ignore_errors=yes)
EnvironmentFile=/etc/b.env (ignore_errors=no)
User=
LoadState=loaded
ActiveState=activating
SubState=auto-restart
FragmentPath=/etc/systemd/system/etcd.service
DropInPaths=/a.conf /b.conf
UnitFileState=enabled
NeedDaemonReload=yes`)
	want := Unit{
		Load: "loaded", Active: "activating", Sub: "auto-restart", Type: "notify", Enabled: true, NeedsReload: true, Restarts: 3,
		Result: "timeout", HasJob: true, LastPID: 77, StartTimeout: 90 * time.Second,
		File: "/etc/systemd/system/etcd.service", DropIns: []string{"/a.conf", "/b.conf"},
		ExecStart: []string{"/opt/etcd", "--name", "$N"}, EnvironmentFiles: []string{"/etc/a.env", "/etc/b.env"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestClockWithoutFraction(t *testing.T) {
	for _, text := range []string{"1700000000.%N", "1700000000.", "1700000000.N"} {
		if got, err := parseSeconds(text); err != nil || got.UnixNano() != 1700000000e9 {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}
