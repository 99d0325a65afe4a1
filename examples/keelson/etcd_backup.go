package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/backup"
	"github.com/keelson/keelson/etcd/backup/s3"
	"github.com/keelson/keelson/transport"
)

const storeHelp = `STORE is a directory, or s3://BUCKET/PREFIX. A bucket's credentials come from
AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or from ~/.aws/credentials.`

// storeFlags say where a bucket is.
type storeFlags struct {
	config s3.Config
	ca     []byte
}

func (s *storeFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.config.Endpoint, "s3-endpoint", "", "`URL` of the S3 service (default: AWS_ENDPOINT_URL, or Amazon's)")
	cmd.Flags().StringVar(&s.config.Region, "s3-region", "", "the bucket's `REGION` (default: AWS_REGION)")
	fileFlag(cmd, &s.ca, "s3-ca", "check the S3 service against the CAs in `FILE`")
}

// open returns the store of a name. A bucket's connections end with the process.
func (s *storeFlags) open(name string) (backup.Store, error) {
	location, inBucket := strings.CutPrefix(name, "s3://")
	switch {
	case name == "" || !inBucket && (strings.Contains(name, "://") || strings.HasPrefix(name, "s3:")):
		return nil, usageError(fmt.Errorf("%q is neither a directory nor s3://BUCKET/PREFIX", name))
	case !inBucket:
		return backup.Dir(name), nil
	}
	config := s.config
	config.Bucket, config.Prefix, _ = strings.Cut(location, "/")
	if s.ca != nil {
		config.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		if !config.TLS.RootCAs.AppendCertsFromPEM(s.ca) {
			return nil, usageError(errors.New("--s3-ca: the file holds no certificate in PEM form"))
		}
	}
	return s3.New(config)
}

func (a *app) etcdBackupCommand() *cobra.Command {
	var flags etcdFlags
	var stores storeFlags
	var opts etcd.BackupOptions
	cmd := a.planned(&cobra.Command{
		Use:   "backup STORE",
		Short: "Put a verified backup in a directory or a bucket",
		Long: `Put a compressed snapshot and the members' settings in STORE, and read that
back. Only then does --keep prune this cluster's older backups. No host is
changed, so the command does not ask.

` + storeHelp,
		Example: `  keelson etcd backup /srv/backups -i hosts.ini --keep 7
  keelson etcd backup s3://ops/etcd -i hosts.ini --recipient age1... --with-pki`,
		Args: cobra.ExactArgs(1),
	}, flags.planner(func(ctx context.Context, tr transport.Transport, spec etcd.Spec, args []string) (_ *keelson.Plan, err error) {
		a.flags.yes = true
		if opts.Store, err = stores.open(args[0]); err != nil {
			return nil, err
		}
		return etcd.PlanBackup(ctx, tr, spec, opts)
	}))
	flags.register(cmd)
	stores.register(cmd)
	f := cmd.Flags()
	countFlag(cmd, &opts.Keep, "keep", "prune all but this cluster's last `N` backups (default: keep all)")
	f.BoolVar(&opts.IncludePKI, "with-pki", false, "add the PKI directory, with the CA's key; needs a recipient")
	addRecipients := func(text []byte, err error) error {
		var recipients []age.Recipient
		if err == nil {
			recipients, err = age.ParseRecipients(bytes.NewReader(text)) //nolint:staticcheck // it takes both kinds of key, and the operator chooses
		}
		opts.Recipients = append(opts.Recipients, recipients...)
		return err
	}
	f.Func("recipient", "encrypt to this age public `KEY`; repeatable", func(key string) error { return addRecipients([]byte(key), nil) })
	f.Func("recipients-file", "encrypt to the age public keys in `FILE`", func(name string) error { return addRecipients(os.ReadFile(name)) })
	return cmd
}

// countFlag adds a flag for a number that is at least 1.
func countFlag(cmd *cobra.Command, n *int, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) (err error) {
		if *n, err = strconv.Atoi(text); err != nil || *n < 1 {
			return errors.New("give a whole number from 1 on")
		}
		return nil
	})
}

func (a *app) etcdBackupsCommand() *cobra.Command {
	var stores storeFlags
	cmd := &cobra.Command{
		Use:   "backups STORE",
		Short: "List the backups in a directory or a bucket",
		Long:  "List the backups in STORE, the oldest first. It needs no inventory and no key.\n\n" + storeHelp,
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			store, err := stores.open(args[0])
			if _, isDir := store.(backup.Dir); isDir {
				_, err = os.Stat(args[0])
			}
			if err != nil {
				return err
			}
			list, err := backup.List(cmd.Context(), store)
			if err != nil {
				return err
			}
			return a.print(backupList{list})
		},
	}
	stores.register(cmd)
	return cmd
}

type backupList struct {
	Backups []backup.Manifest `json:"backups"`
}

func (l backupList) String() string {
	if len(l.Backups) == 0 {
		return "no backups\n"
	}
	var text, damage strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tCLUSTER\tETCD\tREVISION\tMiB\tNOTES")
	for _, m := range l.Backups {
		var notes string
		switch {
		case m.Damage != "":
			notes = "DAMAGED"
			fmt.Fprintf(&damage, "%s: %s\n", m.Name, m.Damage)
		case m.PKI:
			notes = "age, PKI"
		case m.Encrypted:
			notes = "age"
		}
		fmt.Fprintf(table, "%s\t%.8s\t%s\t%d\t%.1f\t%s\n", m.Name, m.ClusterID, m.Version, m.Revision, float64(m.ArchiveSize)/(1<<20), cmp.Or(notes, "-"))
	}
	_ = table.Flush()
	return text.String() + damage.String()
}

func (a *app) etcdRestoreCommand() *cobra.Command {
	var flags etcdFlags
	var stores storeFlags
	var opts etcd.RestoreOptions
	cmd := a.planned(&cobra.Command{
		Use:   "restore FILE|STORE",
		Short: "Make the etcd hosts a new cluster from a snapshot or a backup",
		Long: `Make the inventory's etcd hosts a new cluster that holds the snapshot in FILE,
the latest backup in STORE, or with --from-survivor that host's data.

The snapshot is restored beside each host's data before anything stops. Then
every old member stops and its data is moved aside. It needs no quorum, and
installs etcd where there is none. An old member that cannot be reached must be
named with --gone.

` + storeHelp,
		Example: `  keelson etcd restore backup.db -i hosts.ini
  keelson etcd restore s3://ops/etcd -i hosts.ini --identity key.txt
  keelson etcd restore --from-survivor node1 -i hosts.ini --gone node2,node3`,
		Args: func(cmd *cobra.Command, args []string) error {
			if opts.Survivor != "" {
				return cobra.NoArgs(cmd, args)
			}
			return cobra.ExactArgs(1)(cmd, args)
		},
	}, flags.planner(func(ctx context.Context, tr transport.Transport, spec etcd.Spec, args []string) (_ *keelson.Plan, err error) {
		name := strings.Join(args, "")
		if info, statErr := os.Stat(name); statErr == nil && info.IsDir() || strings.Contains(name, "://") {
			opts.Store, err = stores.open(name)
		} else {
			opts.File = name
		}
		if err != nil {
			return nil, err
		}
		plan, err := etcd.PlanRestore(ctx, tr, spec, opts)
		bringsChoices := func(s keelson.Step) bool { return slices.Contains(s.Details, choicesFile) }
		if err == nil && slices.ContainsFunc(plan.Steps, bringsChoices) {
			a.warn("the backup's remembered choices, such as --validity, apply only after this run; then 'keelson certs sync --renew' issues the certificates again with them")
		}
		return plan, err
	}))
	flags.registerInstall(cmd)
	flags.registerVersion(cmd, "what the hosts have, else a release that fits the snapshot")
	flags.registerBackupDir(cmd)
	stores.register(cmd)
	f := cmd.Flags()
	f.StringVar(&opts.Backup, "backup", "", "restore the backup of this `NAME`, not the latest")
	f.Func("identity", "decrypt with the age keys in `FILE`; repeatable", func(name string) error {
		text, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		identities, err := age.ParseIdentities(strings.NewReader(string(secret(text))))
		opts.Identities = append(opts.Identities, identities...)
		return err
	})
	f.BoolVar(&opts.AllowCopiedDatabase, "allow-copied-database", false, "let FILE be a member/snap/db, which may lack the latest writes")
	f.StringVar(&opts.Survivor, "from-survivor", "", "with the quorum lost, go on with the data on `HOST`")
	f.StringSliceVar(&opts.Gone, "gone", nil, "`NAMES` of old members that will never run again")
	f.BoolVar(&opts.Again, "again", false, "repeat a restore, though that discards what its cluster has taken")
	f.Int64Var(&opts.RevisionBump, "revision-bump", 0, "start `N` revisions ahead (default 1000000000)")
	return cmd
}

func (a *app) etcdScheduleCommand() *cobra.Command {
	var flags etcdFlags
	var opts etcd.ScheduleOptions
	cmd := a.planned(&cobra.Command{
		Use:   "schedule",
		Short: "Have each member's host take snapshots by itself",
		Long: `Give each member's host a timer that takes verified snapshots onto its own disk,
with no control node. New members get it too, and status and doctor report a
snapshot that failed or is overdue. What is not given stays as it is.`,
		Example: "  keelson etcd schedule -i hosts.ini --every 6h --keep 8",
	}, flags.planner(func(ctx context.Context, tr transport.Transport, spec etcd.Spec, _ []string) (*keelson.Plan, error) {
		return etcd.PlanSchedule(ctx, tr, spec, opts)
	}))
	flags.register(cmd)
	lifeFlag(cmd, &opts.Every, "every", "`TIME` between two snapshots (default 1h)")
	countFlag(cmd, &opts.Keep, "keep", "keep the last `N` on each host (default 5)")
	cmd.Flags().StringVar(&opts.Dir, "dir", "", "`DIR` on the hosts (default /var/backups/etcd)")
	cmd.Flags().BoolVar(&opts.Off, "off", false, "take the timer away; the snapshots stay")
	return cmd
}
