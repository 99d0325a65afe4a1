package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
)

func (a *app) certsSyncCommand() *cobra.Command {
	var flags certFlags
	var renew, rekey bool
	cmd := &cobra.Command{
		Use:   "sync",
		Short: "Give each host its own certificates and keys",
		Long: `Give each host its own certificates and keys, and the CA certificate.

What the hosts hold is judged by content, and only what is wrong or near its
end is replaced. A running etcd is not restarted. This works while etcd is
down, and a host that fails stops no other.

A CA is made only if --pki holds none and no etcd host holds one.`,
		Example: "  keelson certs sync -i hosts.ini\n  keelson certs sync -i hosts.ini --limit worker7 --rekey",
	}
	flags.register(cmd)
	cmd.Flags().BoolVar(&renew, "renew", false, "renew every certificate now")
	cmd.Flags().BoolVar(&rekey, "rekey", false, "renew every certificate, with a new key")
	return a.planned(cmd, func(ctx context.Context, t *target, _ []string) (*keelson.Plan, error) {
		spec, err := flags.spec(t)
		if err != nil {
			return nil, err
		}
		spec.Renew, spec.Rekey = renew, rekey
		return certs.PlanSync(ctx, t.transport, spec)
	})
}

func (a *app) certsAuditCommand() *cobra.Command {
	var flags certFlags
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Report on every certificate and key, the worst first",
		Long: `Report on every certificate and key, the worst first. Nothing is changed,
and no CA is needed on this machine. The exit status is 3 if a finding is
a warning or critical.`,
		Example: "  keelson certs audit -i hosts.ini",
	}
	flags.registerReading(cmd)
	flags.registerWindow(cmd)
	return a.reported(cmd, func(ctx context.Context, t *target, _ []string) (report, error) {
		spec, err := flags.spec(t)
		if err != nil {
			return nil, err
		}
		return certs.Audit(ctx, t.transport, spec)
	})
}

func (a *app) certsAdoptCommand() *cobra.Command {
	var flags certFlags
	var opts certs.AdoptOptions
	var cert []byte
	cmd := &cobra.Command{
		Use:   "adopt",
		Short: "Take over the CA of a cluster that another tool built",
		Long: `Find the CA's key on whichever host has it, check that this CA signed what
the members use, and store it in --pki. No host is changed, unless
--remove-stray-keys is given.`,
		Example: "  keelson certs adopt -i hosts.ini\n  keelson certs adopt -i hosts.yaml --ca-key pki/root.key",
	}
	flags.registerReading(cmd)
	fileFlag(cmd, &opts.Key, "ca-key", "take the CA's key from `FILE`, not from a host")
	fileFlag(cmd, &cert, "ca-cert", "take the CA's certificate and chain from `FILE`")
	cmd.Flags().BoolVar(&opts.RemoveStrayKeys, "remove-stray-keys", false, "remove the CA's key and other hosts' keys from\nthe hosts; the old installer may need them")
	return a.planned(cmd, func(ctx context.Context, t *target, _ []string) (*keelson.Plan, error) {
		spec, err := flags.spec(t)
		if err != nil {
			return nil, err
		}
		spec.CACert = cert
		return certs.PlanAdopt(ctx, t.transport, spec, opts)
	})
}
