package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/node/doctor"
)

func (a *app) recoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Bring back a cluster whose certificates have expired",
		Long: `Bring back a cluster whose certificates have expired: renew them, start the
control planes' kubelets, wait for etcd and the API servers, and repair the
other nodes.

It needs nothing but the inventory, and does only what is needed. It carries on
past a host that it cannot reach. It never restores etcd, removes a member or
replaces a CA's key: where that is needed, it stops and says so.`,
		Example: "  keelson recover -i hosts.ini",
	}
	flags := a.doctorFlags(cmd)
	timeout := cmd.Flags().Duration("timeout", 2*time.Minute, "give up on etcd, the API servers or a node after this long")
	return a.planned(cmd, func(ctx context.Context, t *target, _ []string) (*keelson.Plan, error) {
		spec, err := flags.spec(t)
		if err != nil {
			return nil, err
		}
		spec.Nodes.Timeout = *timeout
		return doctor.PlanRecover(ctx, t.transport, spec)
	})
}
