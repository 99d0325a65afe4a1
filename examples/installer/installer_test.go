package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/keelson/keelson/etcd/backup"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/node/nodetest"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// onFakes returns the installer of the sample configuration, on hosts in memory.
func onFakes(t testing.TB) (installer, *transporttest.Hosts) {
	t.Helper()
	cfg, err := readConfig("cluster.yaml")
	if err != nil {
		t.Fatal(err)
	}
	hosts := transporttest.New()
	for i, h := range cfg.Hosts {
		cfg.Hosts[i].Address = hosts.Add(h.Name).Addresses()[0].String()
	}
	cfg.PKI, cfg.Etcd.Backups = t.TempDir(), t.TempDir()
	return installer{config: cfg, transport: hosts, out: io.Discard}, hosts
}

func TestConnectorConforms(t *testing.T) {
	// As with ssh, what the program leaves running holds none of its pipes.
	tr := transport.NewRelay(connectors{"here": {login: []string{"sh", "-c", `exec sh -c "$0" 2>/dev/null`}}}, t.TempDir())
	t.Cleanup(func() { _ = tr.Close() })
	transporttest.Conformance(t, tr, transporttest.Target{
		Host: "here", Dir: t.TempDir(),
		Listen: func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") },
	})
}

func TestLifeOfACluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, hosts := onFakes(t)
		sim := etcdtest.New(t, hosts)
		in.config.Etcd.Artifacts = etcdtest.Archives(t, "3.6.17", "3.7.4")
		var out strings.Builder
		in.out = &out
		for _, in.config.Etcd.Version = range []string{"3.6.17", "3.7.4"} {
			if err := in.do(t.Context(), "etcd", nil); err != nil {
				t.Fatal(err)
			}
		}
		if c := sim.Cluster(); len(c.Members) != 3 || !strings.HasPrefix(c.Version, "3.7") || len(sim.Outages()) > 0 {
			t.Errorf("the cluster is %+v, after the outages %v", c, sim.Outages())
		}
		if !strings.Contains(out.String(), "finished") {
			t.Errorf("no progress in:\n%s", &out)
		}
		for _, job := range []string{"backup", "uninstall"} {
			if err := in.do(t.Context(), job, nil); err != nil {
				t.Fatal(err)
			}
		}
		stored, err := backup.List(t.Context(), backup.Dir(in.config.Etcd.Backups))
		if err != nil || len(stored) != 1 || hosts.Host("node1").Stat("/usr/local/bin/etcd").Exists {
			t.Errorf("the backups are %+v, %v, or etcd is still installed", stored, err)
		}
	})
}

func TestRepair(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, hosts := onFakes(t)
		cluster := nodetest.New(hosts, "node1")
		defer cluster.Close()
		cluster.Join("node1", nodetest.Options{})
		kubelet := cluster.Join("node4", nodetest.Options{})
		if kubelet.Expire(); kubelet.Health() == nil {
			t.Fatal("the kubelet works with expired certificates")
		}
		if err := in.do(t.Context(), "repair", cluster); err != nil || kubelet.Health() != nil {
			t.Errorf("error %v, health %v", err, kubelet.Health())
		}
	})
}

// An installer can put its own jobs through the sweep.
func TestCertsSurviveFaults(t *testing.T) {
	transporttest.Sweep(t, func(t testing.TB) transporttest.Scenario {
		in, hosts := onFakes(t)
		return transporttest.Scenario{
			Hosts: hosts,
			Run:   func(ctx context.Context) error { return in.do(ctx, "certs", nil) },
			State: func() (state string) {
				for _, h := range hosts.All() {
					state += fmt.Sprintln(h.Name(), slices.Sorted(maps.Keys(h.Files("/etc"))))
				}
				return state
			},
		}
	})
}

func TestUnknownHostInRole(t *testing.T) {
	in, hosts := onFakes(t)
	in.config.RoleGroups.Worker = []string{"node5"}
	if err := in.do(t.Context(), "certs", nil); err == nil || !strings.Contains(err.Error(), "node5") || len(hosts.Calls()) > 0 {
		t.Errorf("error %v after the calls %v", err, hosts.Calls())
	}
}
