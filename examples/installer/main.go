// Installer is a small installer in the style of KubeKey, to show Keelson inside
// another tool. It has its own configuration, its own connector and its own
// progress display, and its unit tests run on Keelson's fakes.
//
//	installer certs     cluster.yaml   give each host its etcd certificates
//	installer etcd      cluster.yaml   install, grow or upgrade etcd
//	installer backup    cluster.yaml   put a backup of etcd in a directory
//	installer uninstall cluster.yaml   take etcd off the hosts, after a last snapshot
//	installer repair    cluster.yaml   bring back kubelets whose credentials are dead
//
// Each prints its plan and applies it. See cluster.yaml for the configuration.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/kube"
	"github.com/keelson/keelson/transport"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: installer certs|etcd|backup|uninstall|repair CONFIG")
		os.Exit(2)
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "installer:", err)
		os.Exit(1)
	}
}

func run(job, configFile string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	cfg, err := readConfig(configFile)
	if err != nil {
		return err
	}
	relay := transport.NewRelay(connectorsOf(cfg), "")
	defer func() { _ = relay.Close() }()
	in := installer{config: cfg, transport: relay, out: os.Stdout}
	var cluster node.Cluster
	if job == "repair" {
		api, err := kube.FromHosts(ctx, in.transport, kube.Remote{Hosts: cfg.RoleGroups.ControlPlane})
		if err != nil {
			return err
		}
		defer func() { _ = api.Close() }()
		cluster = api
	}
	return in.do(ctx, job, cluster)
}
