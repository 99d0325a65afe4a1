package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/doctor"
	"github.com/keelson/keelson/node/kube"
)

func (a *app) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the whole cluster, and say what to do next",
		Long: `Check etcd's certificates, etcd, the control plane and the nodes.

It prints the root causes, what expires next, and the next command to run. It
changes no host, and needs nothing but the inventory: no quorum, API server or
PKI directory. The exit status is 3 if it finds a problem.`,
		Example: `  keelson doctor -i hosts.ini
  keelson doctor -i hosts.ini --metrics /var/lib/node_exporter/keelson.prom`,
	}
	flags := a.doctorFlags(cmd)
	var metricsFile string
	cmd.Flags().Func("metrics", "also write `FILE` for node_exporter's textfile collector", func(name string) error {
		if metricsFile = name; name == "" {
			return errors.New("the name is empty")
		}
		return nil
	})
	return a.action(cmd, func(ctx context.Context, t *target, _ []string) error {
		spec, err := flags.spec(t)
		if err != nil {
			return err
		}
		r, err := doctor.Check(ctx, t.transport, spec)
		if err != nil {
			return err
		}
		err = a.print(a.newCheckup(r))
		if metricsFile != "" {
			err = errors.Join(err, writeMetrics(metricsFile, r))
		}
		if err != nil || r.OK() {
			return err
		}
		return &exitError{status: exitProblem}
	})
}

// A checkup is a doctor's report, with its next job as a command line.
type checkup struct {
	*doctor.Report
	NextCommand []string `json:"nextCommand,omitempty"`
}

func (a *app) newCheckup(r *doctor.Report) checkup {
	c := checkup{Report: r, NextCommand: a.commandFor(r)}
	if a.flags.json {
		return c
	}
	flagged := func(findings []doctor.Finding) []doctor.Finding {
		findings = slices.Clone(findings)
		for i, f := range findings {
			if f.Remedy == "" {
				findings[i].Text += a.hint(f.Option)
			} else {
				findings[i].Remedy += a.hint(f.Option)
			}
		}
		return findings
	}
	shown := *r
	shown.Problems, shown.Warnings = flagged(r.Problems), flagged(r.Warnings)
	c.Report = &shown
	return c
}

func (c checkup) String() string {
	switch {
	case c.OK():
		return c.Report.String()
	case c.NextCommand == nil:
		return c.Report.String() + "\nNext: no command repairs this. Deal with the first cause, and check again.\n"
	}
	return c.Report.String() + "\nNext:\n" + shellLines(c.NextCommand)
}

// doctorFlags fill a doctor.Spec.
type doctorFlags struct {
	app        *app
	given      doctor.Spec
	kubeconfig string
	passphrase []byte
}

func (a *app) doctorFlags(cmd *cobra.Command) *doctorFlags {
	f := &doctorFlags{app: a}
	flags, spec := cmd.Flags(), &f.given
	spec.Nodes.Names, spec.Nodes.SANs = map[string]string{}, map[string][]string{}
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "reach the API server with `FILE`, not with a control-plane host's own")
	flags.Func("node-name", "name a host's node, as `HOST=NAME`", forHost(func(host, name string) { spec.Nodes.Names[host] = name }))
	flags.Func("allow-san", "allow `HOST=SAN` in a serving request", forHost(func(host, san string) {
		spec.Nodes.SANs[host] = append(spec.Nodes.SANs[host], san)
	}))
	flags.StringVar(&spec.Etcd.User, "etcd-user", "", "call etcd as `NAME`, if its auth is on (default root)")
	flags.DurationVar(&spec.Etcd.Timeouts.Request, "request-timeout", 0, "bound on one call to etcd (default 10s) or to the API server (15s)")
	fileFlag(cmd, &f.passphrase, "ca-passphrase-file", "read the CA key's passphrase from `FILE`")
	lifeFlag(cmd, &spec.Etcd.Certs.RenewBefore, "renew-before", "a certificate is due this `TIME` before its end (default: a third of its life, at most 90d)")
	lifeFlag(cmd, &spec.Nodes.ExpiryWindow, "expiry-window", "the same `TIME` for a kubelet's certificate (default: a tenth of its life)")
	return f
}

// spec returns what the flags ask for. The connections of a --kubeconfig end with the process.
func (f *doctorFlags) spec(t *target) (doctor.Spec, error) {
	spec := f.given
	spec.Inventory, spec.Limit = t.inventory, t.limit
	spec.Etcd.Certs.PKI, spec.Etcd.Certs.Passphrase = t.pki, secret(f.passphrase)
	spec.ControlPlane.PKI, spec.ControlPlane.Passphrase = t.pki, secret(f.passphrase)
	spec.ControlPlane.RenewBefore = spec.Etcd.Certs.RenewBefore
	spec.Nodes.RequestTimeout = spec.Etcd.Timeouts.Request
	if t.layout != "" {
		// Some names are only etcd's or only the kubelets'. The other is then detected.
		var certsErr, nodeErr error
		spec.Etcd.Certs.Layout, certsErr = certs.LayoutNamed(t.layout)
		spec.Nodes.Layout, nodeErr = node.LayoutNamed(t.layout)
		if certsErr != nil && nodeErr != nil {
			return spec, usageError(certsErr)
		}
	}
	spec.Nodes.Cluster = f.app.cluster
	if f.kubeconfig != "" && f.app.cluster == nil {
		cluster, err := kube.Load(f.kubeconfig)
		if err != nil {
			return spec, fmt.Errorf("--kubeconfig: %w", err)
		}
		spec.Nodes.Cluster = cluster
	}
	return spec, nil
}
