package main

import (
	"context"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs/controlplane"
)

// controlPlaneFlags are the flags of the commands on the control plane's certificates.
type controlPlaneFlags struct {
	base       controlplane.Spec
	passphrase []byte
	noRestart  bool
}

func (c *controlPlaneFlags) registerReading(cmd *cobra.Command) {
	lifeFlag(cmd, &c.base.RenewBefore, "renew-before", "a certificate is due this `TIME` before its end\n(default: a third of its life, at most 90d)")
}

func (c *controlPlaneFlags) register(cmd *cobra.Command) {
	c.registerReading(cmd)
	f := cmd.Flags()
	f.Func("ca-key", "sign with the CA key in `FILE`, which no host\nholds; may be repeated", func(name string) error {
		key, err := readKey(name)
		if err == nil {
			c.base.Signers = append(c.base.Signers, key)
		}
		return err
	})
	fileFlag(cmd, &c.passphrase, "ca-passphrase-file", "read the passphrase of the key in --pki from `FILE`")
	f.BoolVar(&c.noRestart, "no-restart", false, "only write the files; the next run restarts")
}

func (c *controlPlaneFlags) spec(t *target) controlplane.Spec {
	spec := c.base
	spec.Inventory, spec.Limit, spec.PKI, spec.Passphrase = t.inventory, t.limit, t.pki, secret(c.passphrase)
	return spec
}

func (c *controlPlaneFlags) restart() controlplane.Restart {
	if c.noRestart {
		return controlplane.RestartNone
	}
	return controlplane.RestartRolling
}

// readKey reads an unencrypted private key in PEM.
func readKey(name string) (crypto.Signer, error) {
	rest, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	for {
		var block *pem.Block
		block, rest = pem.Decode(rest)
		if block == nil {
			return nil, errors.New("it holds no unencrypted private key in PEM")
		}
		pkcs8, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := pkcs8.(crypto.Signer); ok {
			return key, nil
		}
		if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
			return key, nil
		}
		if key, err := x509.ParseECPrivateKey(block.Bytes); err == nil {
			return key, nil
		}
	}
}

func (a *app) controlPlaneAuditCommand() *cobra.Command {
	var flags controlPlaneFlags
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Report on Kubernetes' certificates and kubeconfigs",
		Long: `Report on Kubernetes' certificates and kubeconfigs, what expires soonest
first. It also finds hosts that disagree on a CA or the service account key,
and components that still use an older certificate than the one on disk.
Nothing is changed. The exit status is 3 if there is a problem.`,
		Example: "  keelson controlplane audit -i hosts.ini",
	}
	flags.registerReading(cmd)
	return a.reported(cmd, func(ctx context.Context, t *target, _ []string) (report, error) {
		return controlplane.Audit(ctx, t.transport, flags.spec(t))
	})
}

func (a *app) controlPlaneRenewCommand() *cobra.Command {
	var flags controlPlaneFlags
	var opts controlplane.RenewOptions
	cmd := &cobra.Command{
		Use:   "renew",
		Short: "Renew the certificates and kubeconfigs that are due",
		Long: `Renew the certificates and kubeconfigs that are due, etcd's included. Each
keeps its key, subject, usages and SANs, and the old files are backed up.
Components that do not reload them are restarted, one host at a time.
It needs neither an API server nor kubeadm.`,
		Example: "  keelson controlplane renew -i hosts.ini\n  keelson controlplane renew -i hosts.ini --all --validity 730d",
	}
	flags.register(cmd)
	cmd.Flags().BoolVar(&opts.All, "all", false, "renew every certificate, due or not")
	lifeFlag(cmd, &opts.Validity, "validity", "new certificates last this `TIME`, such as 365d\n(default: as long as the old ones did)")
	return a.planned(cmd, func(ctx context.Context, t *target, _ []string) (*keelson.Plan, error) {
		opts.Restart = flags.restart()
		return controlplane.PlanRenew(ctx, t.transport, flags.spec(t), opts)
	})
}

func (a *app) controlPlaneRenewCACommand() *cobra.Command {
	var flags controlPlaneFlags
	var opts controlplane.RenewCAOptions
	var only []string
	cmd := &cobra.Command{
		Use:   "renew-ca",
		Short: "Give the CAs new certificates for the keys that they have",
		Long: `Give the CAs of Kubernetes, the front proxy and etcd new certificates for the
keys that they have, before or after they expire. All that they signed stays
valid. Every copy follows: on nodes, in kubeconfigs and in cluster-info.
Leaves that are due are renewed too.

etcd, the control plane and the kubelets restart; workloads do not. The result
says what you must hand out again.`,
		Example: "  keelson controlplane renew-ca -i hosts.ini --validity 3650d",
	}
	flags.register(cmd)
	cmd.Flags().StringSliceVar(&only, "only", nil, "renew just the `CAS` kubernetes, front-proxy or etcd")
	cmd.Flags().BoolVar(&opts.DueOnly, "if-due", false, "leave alone a CA that is not due")
	lifeFlag(cmd, &opts.Validity, "validity", "new CA certificates last this `TIME`, such as\n3650d (default: as long as the old ones did)")
	return a.planned(cmd, func(ctx context.Context, t *target, _ []string) (*keelson.Plan, error) {
		for _, name := range only {
			opts.Only = append(opts.Only, controlplane.Authority(name))
		}
		opts.Restart = flags.restart()
		return controlplane.PlanRenewCA(ctx, t.transport, flags.spec(t), opts)
	})
}
