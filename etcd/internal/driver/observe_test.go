package driver

import (
	"errors"
	"testing"

	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/transport"
)

func TestObserve(t *testing.T) {
	const url = "ETCD_ADVERTISE_CLIENT_URLS=https://10.0.0.1:2379"
	site := Site{Host: "h1", Access: "10.0.0.1", ClientPort: 2379, Unit: Unit{Layout: "etcd.service"}}
	etcd := transport.Process{PID: 7, Args: []string{"etcd"}, Env: []string{url, "ETCD_DATA_DIR=/data"}}
	contained := etcd
	contained.Container = true
	foreign := transport.Process{PID: 8, Container: true, Env: []string{"ETCD_ADVERTISE_CLIENT_URLS=https://10.244.0.5:2379"}}
	stopped := transport.Unit{Load: "loaded", ExecStart: []string{"/opt/etcd", "--name=a"}, EnvironmentFiles: []string{"/etc/other.env"}}
	running := stopped
	running.Main = &etcd
	none := transport.Unit{Load: "not-found"}

	type summary struct {
		Runtime         Runtime
		State           State
		ReadOnly        bool
		Binary, DataDir string
	}
	for name, tt := range map[string]struct {
		unit      transport.Unit
		processes []transport.Process
		manifest  string
		want      summary
	}{
		"absent":         {none, nil, "", summary{Systemd, Absent, false, "/bin/etcd", "/default"}},
		"stopped":        {stopped, nil, "", summary{Systemd, Stopped, false, "/opt/etcd", "/stored"}},
		"running":        {running, []transport.Process{etcd}, "", summary{Systemd, Running, false, "/opt/etcd", "/data"}},
		"unmanaged":      {none, []transport.Process{etcd}, "", summary{Unmanaged, Running, true, "/bin/etcd", "/data"}},
		"container":      {none, []transport.Process{contained}, "", summary{Container, Running, true, "/bin/etcd", "/data"}},
		"somebody's pod": {none, []transport.Process{foreign}, "", summary{Systemd, Absent, false, "/bin/etcd", "/default"}},
		"static pod":     {none, nil, "spec: {containers: [{command: [etcd, --data-dir=/pod]}]}", summary{StaticPod, Stopped, true, "/bin/etcd", "/pod"}},
	} {
		t.Run(name, func(t *testing.T) {
			host := hostread.Answers{
				{Want: transport.UnitState, Name: "etcd.service"}:        {Unit: tt.unit},
				{Want: transport.Processes, Name: "etcd"}:                {Processes: tt.processes},
				{Want: transport.Contents, Name: "/etc/other.env"}:       {Exists: true, Data: []byte("ETCD_DATA_DIR=/stored\n")},
				{Want: transport.Contents, Name: site.Pod(nil).Manifest}: {Exists: tt.manifest != "", Data: []byte(tt.manifest)},
			}
			o := Observed{Binary: "/bin/etcd", EnvFile: "/etc/etcd.env", DataDir: "/default"}
			for range 2 {
				d := New(nil, site, o)
				answers := hostread.Answers{}
				for _, q := range d.Queries(o) {
					answers[q] = host[q]
				}
				var err error
				o, err = d.Observe(o, answers)
				if err != nil {
					t.Fatal(err)
				}
			}
			got := summary{o.Runtime, o.State, o.ReadOnlyReason != "", o.Binary, o.DataDir}
			if got != tt.want {
				t.Errorf("got %+v, want %+v", got, tt.want)
			}
			if tt.unit.Load == "loaded" && (o.Pinned["ETCD_NAME"] != "a" || o.KeepsDefinition()) {
				t.Errorf("the unit's flag is not pinned: %v", o.Pinned)
			}
			if !o.Managed() && !errors.Is(New(nil, site, o).Restart(t.Context()), ErrReadOnly) {
				t.Error("its driver does not refuse a restart")
			}
		})
	}
}
