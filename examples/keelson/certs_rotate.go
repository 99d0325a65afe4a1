package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/transport"
)

func (a *app) certsRotateCommand() *cobra.Command {
	var flags certFlags
	var spec etcd.Spec
	var opts etcd.RotateOptions
	var restartClients, restartMember string
	cmd := &cobra.Command{
		Use:   "rotate-ca",
		Short: "Replace the CA while etcd serves",
		Long: `Replace the CA in three phases, while etcd serves:

  trust   every host trusts both CAs; members restart one at a time
  swap    every host gets new certificates from the new CA
  retire  every host trusts the new CA alone; members restart again

A running kube-apiserver must be restarted after each phase. Give
--restart-command, or restart it yourself when the run stops, and run again.
The old CA may have expired and its key may be lost; the plan says whether
that costs a pause.`,
		Example: "  keelson certs rotate-ca -i hosts.ini \\\n    --restart-command 'systemctl restart kube-apiserver'",
	}
	flags.register(cmd)
	f := cmd.Flags()
	f.StringVar(&restartClients, "restart-command", "", "shell `COMMAND` that restarts etcd's clients, run\non each host where one is running")
	f.StringVar(&restartMember, "restart-member-command", "", "shell `COMMAND` that restarts a containerised\netcd, run on its host")
	f.StringSliceVar(&opts.Clients, "client-programs", nil, "`NAMES` of the programs that call etcd\n(default: API servers, and a network plugin\nthat has a client certificate)")
	f.Func("stop-after", "stop after the `PHASE` trust or swap", func(s string) error {
		switch opts.StopAfter = etcd.Phase(s); opts.StopAfter {
		case etcd.PhaseTrust, etcd.PhaseSwap, etcd.PhaseRetire:
			return nil
		}
		return errors.New("the phases are trust, swap and retire")
	})
	fileFlag(cmd, &opts.NewCert, "new-ca-cert", "take the new CA and its chain from `FILE`")
	fileFlag(cmd, &opts.NewKey, "new-ca-key", "take the new CA's key from `FILE`")
	f.BoolVar(&opts.ReplaceCAKeys, "replace-ca-keys", false, "give the new CA's key to the hosts on which\nthe installer keeps the old one's")
	f.BoolVar(&opts.AllAtOnce, "all-at-once", false, "write everywhere, then restart all members\ntogether; etcd pauses")
	f.BoolVar(&opts.Again, "again", false, "rotate again within a day of the last time")
	f.StringVar(&spec.Unit, "unit", "", "the systemd `UNIT` of etcd (default: the layout's);\nothers with the same certificates are carried along")
	f.StringVar(&spec.User, "etcd-user", "", "call etcd as the user `NAME` (default: root)")
	return a.planned(cmd, func(ctx context.Context, t *target, _ []string) (plan *keelson.Plan, err error) {
		if spec.Certs, err = flags.spec(t); err != nil {
			return nil, err
		}
		// With no CA given, a cfssl server's own is the new one.
		if server, _ := flags.remote(); server != nil && opts.NewCert == nil {
			if opts.NewCert, err = server.CACert(ctx); err != nil {
				return nil, err
			}
		}
		spec.Inventory, spec.Limit = t.inventory, t.limit
		opts.RestartClients, opts.RestartMember = shellHook(t.transport, restartClients), shellHook(t.transport, restartMember)
		return etcd.PlanRotateCA(ctx, t.transport, spec, opts)
	})
}

// shellHook returns a hook that runs a command on a host, or nil for no command.
func shellHook(tr transport.Transport, command string) func(context.Context, string) error {
	if command == "" {
		return nil
	}
	return func(ctx context.Context, host string) error {
		// From the environment, the command is in no argument list: one such as
		// "pkill -f kube-apiserver" would otherwise match its own shell.
		return tr.Run(ctx, host, transport.Cmd{Args: []string{"sh", "-c", `eval "$KEELSON_RESTART"`}, Env: []string{"KEELSON_RESTART=" + command}, Timeout: 10 * time.Minute})
	}
}
