package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
)

// optionFlags gives the flag for each option that the library's notes and errors name.
func optionFlags() map[string]string {
	return map[string]string{
		"certs.AdoptOptions.Key":                  "ca-key",
		"certs.AdoptOptions.RemoveStrayKeys":      "remove-stray-keys",
		"certs.Layout.ClientRoles":                "client-roles",
		"certs.Spec.KeyType":                      "key-type",
		"certs.Spec.Layout":                       "layout",
		"certs.Spec.Passphrase":                   "ca-passphrase-file",
		"certs.Spec.Rekey":                        "rekey",
		"cfssl.Server.AuthKey":                    "cfssl-auth-key-file",
		"controlplane.Spec.Signers":               "ca-key",
		"etcd.Artifacts.Checksums":                "checksum",
		"etcd.Artifacts.Dir":                      "artifacts",
		"etcd.BackupOptions.Recipients":           "recipient",
		"etcd.RestoreOptions.AllowCopiedDatabase": "allow-copied-database",
		"etcd.RestoreOptions.Backup":              "backup",
		"etcd.RestoreOptions.Identities":          "identity",
		"etcd.Spec.UpdateAPIServers":              "update-api-servers",
		"etcd.UninstallOptions.NoSnapshot":        "no-snapshot",
		"etcd.DefragOptions.Compact":              "compact",
		"etcd.ReplaceOptions.Again":               "again",
		"etcd.RestoreOptions.Again":               "again",
		"etcd.RestoreOptions.Gone":                "gone",
		"etcd.RotateOptions.Again":                "again",
		"etcd.RotateOptions.AllAtOnce":            "all-at-once",
		"etcd.RotateOptions.RestartClients":       "restart-command",
		"etcd.RotateOptions.RestartMember":        "restart-member-command",
		"etcd.SnapshotOptions.Overwrite":          "overwrite",
		"etcd.Spec.AllowDataLoss":                 "allow-data-loss",
		"etcd.Spec.AllowPreRelease":               "allow-pre-release",
		"etcd.Spec.BackupDir":                     "backup-dir",
		"etcd.Spec.Downgrade":                     "downgrade",
		"etcd.Spec.Image":                         "image",
		"etcd.Spec.MultiHop":                      "multi-hop",
		"etcd.Spec.Unit":                          "unit",
		"etcd.Spec.User":                          "etcd-user",
		"etcd.Spec.Version":                       "version",
		"inventory.Connection.Sudo":               "sudo",
		"inventory.Connection.SudoPassword":       "ask-sudo-password",
		"node.DrainOptions.EvictLocalData":        "evict-local-data",
		"node.DrainOptions.EvictUnmanaged":        "evict-unmanaged",
		"node.Spec.Cluster":                       "kubeconfig",
		"node.Spec.Names":                         "node-name",
		"node.Spec.Layout":                        "layout",
		"node.Spec.SANs":                          "allow-san",
		"ssh.Config.DirectDial":                   "direct-dial",
		"ssh.Config.TrustOnFirstUse":              "trust-on-first-use",
	}
}

// hint returns " (--flag)" for those of the options that the running command has a flag for.
func (a *app) hint(options ...string) string {
	var flags []string
	for _, option := range options {
		flag := optionFlags()[option]
		if a.running != nil && a.running.Flags().Lookup(flag) != nil {
			flags = append(flags, "--"+flag)
		}
	}
	if len(flags) == 0 {
		return ""
	}
	return " (" + strings.Join(flags, ", ") + ")"
}

// withFlags returns a plan, an outcome or a report as text, with our flag after
// each remedy or error that names an option.
func (a *app) withFlags(v fmt.Stringer) string {
	flagged := func(notes []keelson.Note) []keelson.Note {
		notes = slices.Clone(notes)
		for i, n := range notes {
			if n.Remedy == "" {
				notes[i].Text += a.hint(n.Option)
			} else {
				notes[i].Remedy += a.hint(n.Option)
			}
		}
		return notes
	}
	switch v := v.(type) {
	case *keelson.Plan:
		plan := *v
		plan.Warnings, plan.Skipped, plan.Blockers = flagged(v.Warnings), flagged(v.Skipped), flagged(v.Blockers)
		return plan.String()
	case *etcd.Report:
		report := *v
		report.Warnings, report.Problems = flagged(v.Warnings), flagged(v.Problems)
		return report.String()
	case outcome:
		if v.Result == nil {
			break
		}
		result := *v.Result
		result.Notes, result.Hosts = flagged(result.Notes), slices.Clone(result.Hosts)
		for i, h := range result.Hosts {
			if h.Err != nil {
				result.Hosts[i].Err = fmt.Errorf("%w%s", h.Err, a.hint(keelson.OptionsFor(h.Err)...))
			}
		}
		v.Result = &result
		return v.String()
	}
	return v.String()
}
