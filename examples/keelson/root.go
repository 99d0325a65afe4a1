package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/transport"
)

// An app is one run of the command.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	// transport, if set, stands in for SSH.
	transport transport.Transport
	// cluster, if set, stands in for the API server.
	cluster node.Cluster
	flags   commonFlags
	// running is the command that was chosen, once its flags are parsed.
	running *cobra.Command
	// args is the command line.
	args []string
	// newChoices are those that the command line changes. An empty value forgets one.
	newChoices map[string]string
}

// ageSecretKey matches a key that was given in place of its file, which a flag's error would quote.
var ageSecretKey = regexp.MustCompile(`AGE-SECRET-KEY-[\w-]+`)

// run runs a command line and returns the exit status.
func (a *app) run(ctx context.Context, args []string) int {
	a.args = args
	root := a.root()
	root.SetArgs(append([]string{}, args...))
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	// Whatever fails before a command's own code starts is wrong usage.
	status := exitUsage
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
			return err
		}
		status, a.running = exitFailed, cmd
		return a.recallChoices(cmd)
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitDone
	}
	if exit, ok := errors.AsType[*exitError](err); ok {
		status, err = exit.status, exit.cause
	}
	if err != nil {
		_ = say(a.stderr, "keelson: "+ageSecretKey.ReplaceAllString(err.Error(), "[a secret key]")+a.hint(keelson.OptionsFor(err)...)+"\n")
	}
	if err != nil && status == exitUsage {
		fmt.Fprintf(a.stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	}
	return status
}

func (a *app) root() *cobra.Command {
	root := group("keelson", "Keep etcd, its certificates and the kubelets' credentials alive",
		a.inventoryCommand(), a.doctorCommand(), a.recoverCommand(), a.versionCommand(),

		group("certs", "Issue, audit, adopt and rotate etcd's certificates",
			a.certsSyncCommand(), a.certsAuditCommand(), a.certsAdoptCommand(), a.certsRotateCommand()),

		group("controlplane", "Audit and renew Kubernetes' own certificates",
			a.controlPlaneAuditCommand(), a.controlPlaneRenewCommand(), a.controlPlaneRenewCACommand()),

		group("etcd", "Install, grow, upgrade, back up and recover etcd",
			a.etcdApplyCommand(), a.etcdRemoveCommand(), a.etcdReplaceCommand(),
			a.etcdStatusCommand(), a.etcdSnapshotCommand(), a.etcdRestoreCommand(), a.etcdDefragCommand(),
			a.etcdBackupCommand(), a.etcdBackupsCommand(), a.etcdScheduleCommand(), a.etcdUninstallCommand()),

		group("node", "Bring back kubelets whose credentials are dead",
			a.nodeDiagnoseCommand(), a.nodeRebootstrapCommand(), a.nodeApproveCommand()),
	)
	root.Long = `Keelson keeps etcd, its certificates and the kubelets' credentials alive.

A command that changes something prints its plan and asks first.
If a run is interrupted, the same command finishes the job.

Exit status: 0 done, 1 failed or refused, 2 wrong usage,
3 doctor, audit, status or diagnose found a problem.`
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetUsageTemplate(strings.NewReplacer(
		".FlagUsages ", ".FlagUsagesWrapped 80 ",
		"{{if .Runnable}}", "{{if not .HasSubCommands}}",
		"for more information about a command", "for more on a command",
	).Replace(root.UsageTemplate()))
	a.flags.register(root)
	return root
}

// group returns a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	g := &cobra.Command{
		Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				cmd.SetOut(cmd.ErrOrStderr())
				return &exitError{exitUsage, cmd.Help()}
			}
			text := fmt.Sprintf("unknown command %q", args[0])
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				text += "; did you mean " + strings.Join(near, " or ") + "?"
			}
			return usageError(errors.New(text))
		},
	}
	for _, c := range commands {
		if !c.HasSubCommands() {
			polish(c)
		}
	}
	g.AddCommand(commands...)
	return g
}

// polish leaves the wrapping of a command's flags to the usage template, and has
// a wrong count of arguments answered with what the command takes.
func polish(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) { f.Usage = strings.Join(strings.Fields(f.Usage), " ") })
	check := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if check(cmd, args) == nil {
			return nil
		}
		_, takes, _ := strings.Cut(cmd.Use, " ")
		got := "none"
		if len(args) > 0 {
			got = fmt.Sprintf("%q", args)
		}
		return fmt.Errorf("%s takes %s, but got %s", cmd.Name(), cmp.Or(takes, "no arguments"), got)
	}
}
