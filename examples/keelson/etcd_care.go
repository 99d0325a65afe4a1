package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/transport"
)

func (a *app) etcdStatusCommand() *cobra.Command {
	var flags etcdFlags
	cmd := a.reported(&cobra.Command{
		Use:   "status",
		Short: "Show each member's health, size and certificate",
		Long: `Show each member's version, role, raft lag, size against its quota and
certificate expiry, with the alarms and how many failures the cluster can take.

It changes nothing and needs no quorum. The exit status is 3 if it finds a
problem.`,
	}, func(ctx context.Context, t *target, _ []string) (report, error) {
		spec, err := flags.spec(t)
		if err != nil {
			return nil, err
		}
		return etcd.Status(ctx, t.transport, spec)
	})
	flags.register(cmd)
	return cmd
}

func (a *app) etcdSnapshotCommand() *cobra.Command {
	var flags etcdFlags
	var opts etcd.SnapshotOptions
	cmd := a.planned(&cobra.Command{
		Use:   "snapshot FILE",
		Short: "Save a verified snapshot on this machine",
		Long: `Save a snapshot in FILE on this machine, with mode 0600.

The file gets its name only once it is verified. Without quorum, the snapshot is
taken from the member that is furthest ahead. No host is changed, so the command
does not ask.`,
		Args: cobra.ExactArgs(1),
	}, flags.planner(func(ctx context.Context, tr transport.Transport, spec etcd.Spec, args []string) (*keelson.Plan, error) {
		opts.File, a.flags.yes = args[0], true
		return etcd.PlanSnapshot(ctx, tr, spec, opts)
	}))
	flags.register(cmd)
	cmd.Flags().BoolVar(&opts.Overwrite, "overwrite", false, "replace FILE if it exists")
	return cmd
}

func (a *app) etcdDefragCommand() *cobra.Command {
	var flags etcdFlags
	var opts etcd.DefragOptions
	cmd := a.planned(&cobra.Command{
		Use:   "defrag",
		Short: "Shrink the databases, and clear a NOSPACE alarm",
		Long: `Give the free space in each member's database back to its disk.

Members go one at a time, and the leader last, once it has handed over. A
NOSPACE alarm is cleared when every member has room. If old revisions are what
fills the databases, add --compact.`,
	}, flags.planner(func(ctx context.Context, tr transport.Transport, spec etcd.Spec, _ []string) (*keelson.Plan, error) {
		return etcd.PlanDefrag(ctx, tr, spec, opts)
	}))
	flags.register(cmd)
	cmd.Flags().BoolVar(&opts.Compact, "compact", false, "first discard every revision but the current one")
	return cmd
}
