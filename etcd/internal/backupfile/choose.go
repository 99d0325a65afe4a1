package backupfile

import (
	"context"
	"slices"

	"github.com/keelson/keelson/etcd/backup"
	"github.com/keelson/keelson/etcd/internal/backupname"
)

// This file decides which backups are a cluster's own. Lists are the oldest first.

func sameCluster(a, b backup.Manifest) bool {
	return a.ClusterID == b.ClusterID && a.Unit == b.Unit && overlap(a.Fingerprints, b.Fingerprints)
}

func sameMembers(a, b backup.Manifest) bool {
	return a.Unit == b.Unit && overlap(a.Fingerprints, b.Fingerprints) && overlap(a.PeerURLs, b.PeerURLs)
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(s string) bool { return slices.Contains(b, s) })
}

// Expired returns the backups that may go once latest is stored, so that keep whole ones
// are left. One that is further ahead than latest stays: the cluster has lost data since.
// So does the last that holds the PKI directory.
func Expired(list []backup.Manifest, latest backup.Manifest, keep int) []backup.Manifest {
	var expired []backup.Manifest
	kept, keptPKI := 1, latest.PKI
	for _, m := range slices.Backward(list) {
		superseded := m.Name != latest.Name && sameCluster(m, latest) && m.Revision <= latest.Revision && !m.Time.After(latest.Time)
		switch {
		case !superseded:
		case m.PKI && !keptPKI && m.Damage == "":
			kept, keptPKI = kept+1, true
		case kept >= keep:
			expired = append(expired, m)
		case m.Damage == "":
			kept++
		}
	}
	slices.Reverse(expired)
	return expired
}

// Delete removes a backup. Its manifest goes last, by which the next run finds what is left.
func Delete(ctx context.Context, store backup.Store, m backup.Manifest) error {
	if err := store.Delete(ctx, backupname.Archive(m.Name, m.Encrypted)); err != nil {
		return err
	}
	return store.Delete(ctx, backupname.Manifest(m.Name))
}

// Candidates returns the backups among which the hosts' latest is, given what is known
// of those hosts: the backups of the cluster that they run, or else of one that was on these
// machines, or else at these addresses. It reports false if all it has is other hosts' backups.
func Candidates(list []backup.Manifest, hosts backup.Manifest) ([]backup.Manifest, bool) {
	list = slices.DeleteFunc(slices.Clone(list), func(m backup.Manifest) bool { return m.Unit != hosts.Unit })
	for _, fits := range []func(backup.Manifest) bool{
		func(m backup.Manifest) bool { return sameCluster(m, hosts) },
		func(m backup.Manifest) bool { return sameMembers(m, hosts) },
		func(m backup.Manifest) bool { return overlap(m.PeerURLs, hosts.PeerURLs) },
	} {
		if slices.ContainsFunc(list, fits) {
			// One whose manifest cannot be read may be theirs too.
			return slices.DeleteFunc(list, func(m backup.Manifest) bool { return !fits(m) && m.Format != 0 }), true
		}
	}
	return list, false
}

// Rival returns a backup that the hosts may want in place of the one that was chosen as their
// latest, or nil. It is a later one of other data on the same members, or an earlier one of
// the same cluster with more data. A reinstall that repeats a cluster's ID leaves both kinds.
func Rival(list []backup.Manifest, chosen backup.Manifest) *backup.Manifest {
	for _, m := range slices.Backward(list) {
		if sameMembers(m, chosen) && m.Time.After(chosen.Time) || sameCluster(m, chosen) && m.Revision > chosen.Revision {
			return &m
		}
	}
	return nil
}

// OneHistory reports whether backups are of one cluster, through any restores: each
// shares a machine or a CA with the one before.
func OneHistory(list []backup.Manifest) bool {
	var known []string
	for _, m := range list {
		if m.Format != 0 && known != nil && !overlap(m.Fingerprints, known) {
			return false
		}
		known = append(known, m.Fingerprints...)
	}
	return true
}
