package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/backup"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/transport"
)

// An installer runs jobs. Tests give it hosts in memory as its transport.
type installer struct {
	config    config
	transport transport.Transport
	out       io.Writer
}

// do plans a job, shows the plan and applies it. Only "repair" uses the cluster.
func (in installer) do(ctx context.Context, job string, cluster node.Cluster) error {
	plan, err := in.plan(ctx, job, cluster)
	if err != nil {
		return err
	}
	fmt.Fprint(in.out, plan)
	if err := plan.Err(); err != nil {
		return err
	}
	result, err := plan.Apply(ctx, keelson.ApplyOptions{OnEvent: in.display()})
	fmt.Fprint(in.out, result)
	return err
}

func (in installer) plan(ctx context.Context, job string, cluster node.Cluster) (*keelson.Plan, error) {
	inv, err := in.config.inventory()
	if err != nil {
		return nil, err
	}
	layout, err := certs.LayoutNamed("kubekey")
	if err != nil {
		return nil, err
	}
	pki := certs.Spec{Inventory: inv, PKI: in.config.PKI, Layout: layout}
	members := etcd.Spec{Inventory: inv, Certs: pki, BackupDir: in.config.Etcd.Backups}
	switch job {
	case "certs":
		return certs.PlanSync(ctx, in.transport, pki)
	case "etcd":
		members.Version, members.Artifacts.Dir = in.config.Etcd.Version, in.config.Etcd.Artifacts
		return etcd.PlanCluster(ctx, in.transport, members)
	case "backup":
		return etcd.PlanBackup(ctx, in.transport, members, etcd.BackupOptions{Store: backup.Dir(in.config.Etcd.Backups), Keep: 5})
	case "uninstall":
		return etcd.PlanUninstall(ctx, in.transport, members, etcd.UninstallOptions{})
	case "repair":
		return node.PlanRebootstrap(ctx, in.transport, node.Spec{Inventory: inv, Cluster: cluster})
	}
	return nil, fmt.Errorf("there is no job %q; the jobs are certs, etcd, backup, uninstall and repair", job)
}

// display returns a callback that prints a line for each task, with its time.
// Keelson calls it serially, so its map needs no lock.
func (in installer) display() func(keelson.Event) {
	began := map[[2]string]time.Time{}
	return func(e keelson.Event) {
		task := [2]string{e.Host, e.Action}
		switch e.Kind {
		case keelson.Started:
			began[task] = e.Time
		case keelson.Finished, keelson.Failed:
			fmt.Fprintf(in.out, "%s %-8s %5.1fs [%s] %s\n", e.Time.Format(time.TimeOnly), e.Kind, e.Time.Sub(began[task]).Seconds(), e.Host, e.Action)
		case keelson.Info:
			fmt.Fprintln(in.out, e.Time.Format(time.TimeOnly), e)
		}
	}
}
