package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/kube"
	"github.com/keelson/keelson/transport"
)

func (a *app) nodeDiagnoseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diagnose",
		Short: "Say what is wrong with each kubelet's credentials",
		Long: `Say what is wrong with each kubelet's credentials, with evidence and a remedy.
Nothing is changed. Without an API server, only the hosts are checked.`,
	}
	f := a.nodeFlags(cmd)
	return a.reported(cmd, func(ctx context.Context, t *target, _ []string) (report, error) {
		err := f.connect(ctx, t)
		if missing, ok := errors.AsType[noKubeconfigError](err); ok {
			a.warn(missing.Error())
		} else if err != nil {
			return nil, err
		}
		return node.Diagnose(ctx, t.transport, f.spec)
	})
}

func (a *app) nodeRebootstrapCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rebootstrap",
		Short: "Give new credentials to kubelets that need them",
		Long: `Make the smallest repair to each kubelet whose credentials are dead or dying.
The full repair backs up, cordons, drains a working node, bootstraps the kubelet
again, approves its requests and waits until it answers. If that fails before
the host has a new certificate, the backup is put back. A control-plane kubelet
whose API server is down gets a certificate signed with the CA's key.`,
	}
	f := a.nodeFlags(cmd)
	flags, spec := cmd.Flags(), &f.spec
	flags.BoolVar(&spec.IncludeHealthy, "include-healthy", false, "give new credentials to healthy nodes too")
	flags.BoolVar(&spec.SignWithCA, "sign-with-ca", false, "sign client certificates with the CA's key from a\ncontrol-plane host, in place of a bootstrap")
	flags.StringVar(&f.tokenFile, "token-file", "", "bootstrap with the token in `FILE`")
	flags.StringVar(&spec.BackupDir, "backup-dir", "", "keep a copy of each backup in `DIR`")
	flags.DurationVar(&spec.Drain.Timeout, "drain-timeout", 5*time.Minute, "give up on a drain after this long")
	flags.BoolVar(&spec.Drain.EvictUnmanaged, "evict-unmanaged", false, "also evict pods that have no controller")
	flags.BoolVar(&spec.Drain.EvictLocalData, "evict-local-data", false, "also evict pods with emptyDir data")
	flags.IntVar(&spec.Parallel, "parallel", 32, "repair `N` dead nodes at once")
	flags.IntVar(&spec.ParallelReady, "parallel-ready", 1, "restart `N` working nodes at once")
	return a.nodePlanned(cmd, f, node.PlanRebootstrap)
}

func (a *app) nodeApproveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve",
		Short: "Approve the requests for which kubelets wait",
		Long: `Approve the certificate requests for which kubelets wait, after checking each
against its host. Every other request stays pending. No host is changed.`,
	}
	return a.nodePlanned(cmd, a.nodeFlags(cmd), node.PlanApprove)
}

func (a *app) nodePlanned(cmd *cobra.Command, f *nodeFlags, plan func(context.Context, transport.Transport, node.Spec) (*keelson.Plan, error)) *cobra.Command {
	cmd.Flags().DurationVar(&f.spec.Timeout, "timeout", 2*time.Minute, "give up on a certificate, or on health,\nafter this long")
	return a.planned(cmd, func(ctx context.Context, t *target, _ []string) (*keelson.Plan, error) {
		if err := f.connect(ctx, t); err != nil {
			return nil, err
		}
		return plan(ctx, t.transport, f.spec)
	})
}

// nodeFlags fill a node.Spec.
type nodeFlags struct {
	spec                  node.Spec
	kubeconfig, tokenFile string
	app                   *app
}

func (a *app) nodeFlags(cmd *cobra.Command) *nodeFlags {
	f := &nodeFlags{app: a, spec: node.Spec{Names: map[string]string{}, SANs: map[string][]string{}}}
	cmd.Long += `

Each host's layout is detected, unless --layout names one: kubeadm, kubekey,
kubespray, openshift3, okd3 or openshift4.`
	flags := cmd.Flags()
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "reach the API server with `FILE`, not with\na control-plane host's own")
	flags.Func("node-name", "name a host's node, as `HOST=NAME`", forHost(func(host, name string) { f.spec.Names[host] = name }))
	flags.Func("allow-san", "allow `HOST=SAN` in a serving request", forHost(func(host, san string) {
		f.spec.SANs[host] = append(f.spec.SANs[host], san)
	}))
	lifeFlag(cmd, &f.spec.ExpiryWindow, "expiry-window", "a certificate is near expiry this `TIME` before\nits end, such as 30d (default: a tenth of its life)")
	return f
}

// forHost parses a flag of the form HOST=VALUE.
func forHost(set func(host, value string)) func(string) error {
	return func(text string) error {
		host, value, _ := strings.Cut(text, "=")
		if host == "" || value == "" {
			return errors.New("it must be a host, an equals sign and a value")
		}
		set(host, value)
		return nil
	}
}

// A noKubeconfigError says that none was given, and none was found on the hosts.
type noKubeconfigError struct{ error }

// connect completes the spec. The cluster's connections end with the process.
func (f *nodeFlags) connect(ctx context.Context, t *target) error {
	f.spec.Inventory, f.spec.Limit = t.inventory, t.limit
	if t.layout != "" {
		layout, err := node.LayoutNamed(t.layout)
		if err != nil {
			return usageError(err)
		}
		f.spec.Layout = layout
	}
	if f.tokenFile != "" {
		token, err := os.ReadFile(f.tokenFile)
		if err != nil {
			return fmt.Errorf("--token-file: %w", err)
		}
		if f.spec.Credential.Token = inventory.Secret(strings.TrimSpace(string(token))); f.spec.Credential.Token == "" {
			return fmt.Errorf("--token-file: %s is empty", f.tokenFile)
		}
	}
	switch {
	case f.app.cluster != nil:
		f.spec.Cluster = f.app.cluster
	case f.kubeconfig != "":
		cluster, err := kube.Load(f.kubeconfig)
		if err != nil {
			return fmt.Errorf("--kubeconfig: %w", err)
		}
		f.spec.Cluster = cluster
	default:
		// With --direct-dial, the transport itself dials from the control node.
		var remote kube.Remote
		for _, h := range t.inventory.With(inventory.ControlPlane) {
			remote.Hosts = append(remote.Hosts, h.Name)
		}
		cluster, err := kube.FromHosts(ctx, t.transport, remote)
		if err != nil {
			return noKubeconfigError{err}
		}
		f.spec.Cluster = cluster
	}
	return nil
}
