package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/transport"
)

// etcdFlags fill in an etcd.Spec. A command calls register or registerInstall.
type etcdFlags struct {
	given       etcd.Spec
	certs       certFlags
	checksums   []string
	settings    []string
	unitOptions []string
	// changed reports whether a flag was given.
	changed func(flag string) bool
}

// register adds the flags that say where etcd is and how to call it.
func (e *etcdFlags) register(cmd *cobra.Command) {
	e.certs.registerReading(cmd)
	e.registerPlaces(cmd)
}

func (e *etcdFlags) registerPlaces(cmd *cobra.Command) {
	f, s := cmd.Flags(), &e.given
	f.StringVar(&s.Unit, "unit", "", "act on the cluster of the systemd `UNIT`, such as\netcd-events (default: the layout's)")
	f.StringVar(&s.User, "etcd-user", "", "call etcd as `NAME`, if its auth is on (default root)")
	f.StringVar(&s.Paths.BinDir, "bin-dir", "", "`DIR` for etcd's binaries (default /usr/local/bin)")
	f.StringVar(&s.Paths.DataDir, "data-dir", "", "data `DIR`, where a host's settings name none (default /var/lib/etcd)")
	f.IntVar(&s.ClientPort, "client-port", 2379, "client `PORT` of a new member, which otherwise follows its peers")
	f.IntVar(&s.PeerPort, "peer-port", 2380, "peer `PORT` of a new member, which otherwise follows its peers")
	e.changed = f.Changed
	f.DurationVar(&s.Timeouts.Request, "request-timeout", 0, "bound on one call to etcd (default 10s)")
	f.DurationVar(&s.Timeouts.Start, "start-timeout", 0, "bound on a member's start (default 5m)")
}

// registerInstall adds those, and the flags for putting etcd and its certificates
// on hosts.
func (e *etcdFlags) registerInstall(cmd *cobra.Command) {
	e.certs.register(cmd)
	e.registerPlaces(cmd)
	f, a := cmd.Flags(), &e.given.Artifacts
	f.StringVar(&a.Dir, "artifacts", "", "take release archives from `DIR`; download nothing")
	f.StringVar(&a.Mirror, "mirror", "", "download releases from `URL`/vX.Y.Z/")
	f.StringArrayVar(&e.checksums, "checksum", nil, "an archive's hash, as `FILENAME=SHA256`; repeatable")
	f.StringArrayVar(&e.settings, "set", nil, "an etcd setting, as `NAME=VALUE`; repeatable;\nan empty value removes it")
	f.StringVar(&e.given.Service.User, "unit-user", "", "run a new member as the user `NAME` (default: as its peers)")
	f.StringArrayVar(&e.unitOptions, "unit-option", nil, "an option of a new member's unit, as `NAME=VALUE`, such as Nice=-10; repeatable")
	cmd.MarkFlagsMutuallyExclusive("artifacts", "mirror")
	e.registerAPIServers(cmd)
}

func (e *etcdFlags) registerAPIServers(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&e.given.UpdateAPIServers, "update-api-servers", false, "give static-pod API servers the members' client URLs, one at a time")
}

// registerVersion adds the flags that choose a release.
func (e *etcdFlags) registerVersion(cmd *cobra.Command, otherwise string) {
	f, s := cmd.Flags(), &e.given
	f.Func("version", "run etcd `X.Y.Z` (default: "+otherwise+")", func(text string) error {
		s.Version = text
		_, err := etcd.CheckVersions(etcd.VersionChange{Target: text})
		if _, refusal := errors.AsType[*etcd.VersionError](err); refusal {
			return nil // it is well-formed, and the plan will say what speaks against it
		}
		return err
	})
	f.StringVar(&s.Image, "image", "", "for static pods, that version's `IMAGE`, or a\nrepository (default: the current one)")
	f.BoolVar(&s.AllowPreRelease, "allow-pre-release", false, "allow a version such as 3.7.0-rc.1")
	f.BoolVar(&s.AllowDataLoss, "allow-data-loss", false, "allow a release that is known to lose writes")
}

func (e *etcdFlags) spec(t *target) (etcd.Spec, error) {
	spec := e.given
	spec.Inventory, spec.Limit = t.inventory, t.limit
	if !e.changed("client-port") {
		spec.ClientPort = 0
	}
	if !e.changed("peer-port") {
		spec.PeerPort = 0
	}
	var err error
	if spec.Certs, err = e.certs.spec(t); err != nil {
		return spec, err
	}
	if spec.Settings, err = assignments("--set", e.settings); err != nil {
		return spec, err
	}
	if spec.Service.Options, err = assignments("--unit-option", e.unitOptions); err != nil {
		return spec, err
	}
	spec.Artifacts.Checksums, err = assignments("--checksum", e.checksums)
	return spec, err
}

// planner gives plan the spec that the flags ask for.
func (e *etcdFlags) planner(plan func(context.Context, transport.Transport, etcd.Spec, []string) (*keelson.Plan, error)) planFunc {
	return func(ctx context.Context, t *target, args []string) (*keelson.Plan, error) {
		spec, err := e.spec(t)
		if err != nil {
			return nil, err
		}
		return plan(ctx, t.transport, spec, args)
	}
}

// assignments reads the NAME=VALUE arguments of a repeated flag.
func assignments(flag string, args []string) (map[string]string, error) {
	values := map[string]string{}
	for _, arg := range args {
		name, value, ok := strings.Cut(arg, "=")
		if !ok || name == "" {
			return nil, usageError(fmt.Errorf("%s %q: write NAME=VALUE", flag, arg))
		}
		if _, twice := values[name]; twice {
			return nil, usageError(fmt.Errorf("%s names %s twice", flag, name))
		}
		values[name] = value
	}
	return values, nil
}

func (a *app) etcdApplyCommand() *cobra.Command {
	var flags etcdFlags
	cmd := a.planned(&cobra.Command{
		Use:   "apply",
		Short: "Install, grow, upgrade or reconfigure etcd",
		Long: `Make the inventory's etcd hosts one healthy cluster.

Where no host has etcd, this installs it, and needs --version. On a cluster that
runs, it adds new hosts as learners, and changes version and settings one member
at a time, the leader last. A snapshot precedes each change of version. A member
that does not come back is rolled back. Members are never removed.`,
		Example: `  keelson etcd apply -i hosts.ini --version 3.6.17
  keelson etcd apply -i hosts.ini --version 3.7.4 --multi-hop
  keelson etcd apply -i hosts.ini --set quota-backend-bytes=8589934592`,
	}, flags.planner(func(ctx context.Context, tr transport.Transport, spec etcd.Spec, _ []string) (*keelson.Plan, error) {
		return etcd.PlanCluster(ctx, tr, spec)
	}))
	flags.registerInstall(cmd)
	flags.registerVersion(cmd, "the running version")
	f, s := cmd.Flags(), &flags.given
	f.BoolVar(&s.MultiHop, "multi-hop", false, "go through every minor version on the way")
	f.BoolVar(&s.Downgrade, "downgrade", false, "allow a version lower than the running one")
	flags.registerBackupDir(cmd)
	return cmd
}

func (a *app) etcdRemoveCommand() *cobra.Command {
	var flags etcdFlags
	cmd := a.planned(&cobra.Command{
		Use:   "remove HOST",
		Short: "Take a live or dead member out of the cluster",
		Long: `Take a member out of the cluster, unless that would break the quorum.

HOST is a host of the inventory. For one that has left it, give the member's
name, ID or peer URL. If the host can be reached, etcd is stopped there and its
data is moved aside.`,
		Args: cobra.ExactArgs(1),
	}, flags.planner(func(ctx context.Context, tr transport.Transport, spec etcd.Spec, args []string) (*keelson.Plan, error) {
		return etcd.PlanRemove(ctx, tr, spec, args[0])
	}))
	flags.register(cmd)
	flags.registerAPIServers(cmd)
	return cmd
}

func (a *app) etcdUninstallCommand() *cobra.Command {
	var flags etcdFlags
	var opts etcd.UninstallOptions
	cmd := a.planned(&cobra.Command{
		Use:   "uninstall [HOST]",
		Short: "Take etcd off all its hosts, or off a removed one",
		Long: `Take the whole cluster off its hosts, after a last snapshot. With HOST, clear
only that host, which must no longer be a member.

Units, timers, binaries, certificates and keys go. The data is moved aside.`,
		Args: cobra.MaximumNArgs(1),
	}, flags.planner(func(ctx context.Context, tr transport.Transport, spec etcd.Spec, args []string) (*keelson.Plan, error) {
		// An empty name, as from an unset variable, must not come to mean every host.
		if opts.Host = strings.Join(args, ""); len(args) > 0 && opts.Host == "" {
			return nil, usageError(errors.New("the host's name is empty"))
		}
		return etcd.PlanUninstall(ctx, tr, spec, opts)
	}))
	flags.register(cmd)
	cmd.Flags().BoolVar(&opts.NoSnapshot, "no-snapshot", false, "go without the last snapshot")
	flags.registerBackupDir(cmd)
	return cmd
}

func (e *etcdFlags) registerBackupDir(cmd *cobra.Command) {
	cmd.Flags().StringVar(&e.given.BackupDir, "backup-dir", "", "`DIR` for snapshots (default: PKI/snapshots)")
}

func (a *app) etcdReplaceCommand() *cobra.Command {
	var flags etcdFlags
	var opts etcd.ReplaceOptions
	cmd := a.planned(&cobra.Command{
		Use:   "replace HOST",
		Short: "Rebuild the member on a wiped or damaged host",
		Long: `Rebuild the member on a wiped or damaged host.

The old member is removed and what is left of its data is moved aside. A new one
joins under the same name, with the version and the settings of the others.`,
		Args: cobra.ExactArgs(1),
	}, flags.planner(func(ctx context.Context, tr transport.Transport, spec etcd.Spec, args []string) (*keelson.Plan, error) {
		return etcd.PlanReplace(ctx, tr, spec, args[0], opts)
	}))
	flags.registerInstall(cmd)
	cmd.Flags().BoolVar(&opts.Again, "again", false, "replace a member that was replaced within the hour")
	return cmd
}
