package etcd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/backup"
	"github.com/keelson/keelson/etcd/internal/backupfile"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/driver"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/etcd/internal/versions"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/envfile"
	"github.com/keelson/keelson/inventory"
)

// planBackup plans [PlanBackup].
func (v *view) planBackup(opts BackupOptions, facts backupFacts) *planBuilder {
	b := v.newPlanBuilder("etcd backup")
	if facts.storeErr != nil {
		b.Block(code.StoreUnusable, "", facts.storeErr.Error(), "")
	}
	if facts.pkiErr != nil {
		b.Block(code.PKINotBackedUp, "", "the PKI directory cannot go into the backup: "+facts.pkiErr.Error(), "name the right directory, or adopt the cluster's CA")
	}
	source, ok := v.chooseSnapshotSource(b)
	if !ok {
		return b
	}
	run := &backupRun{opts: opts, description: v.describeCluster(facts.fingerprints)}
	contents := "with the members' settings"
	if opts.IncludePKI {
		contents += " and the PKI directory"
	}
	if len(opts.Recipients) > 0 {
		contents += ", encrypted to " + countOf(int64(len(opts.Recipients)), "recipient")
	}
	b.needs(need{path: facts.tempDir, bytes: v.state.largestDB(), purpose: "the snapshot, on its way to the store"})
	b.add(func(ctx context.Context, x *executor) error { return run.store(ctx, x) },
		keelson.Step{ID: "backup", Action: "store a verified snapshot", Reason: "asked for", Details: []string{source, contents}})
	if opts.Keep == 0 {
		return b
	}
	step := keelson.Step{ID: "prune", Action: "prune this cluster's older backups", Reason: fmt.Sprintf("the last %d stay", opts.Keep)}
	next := run.description.Manifest
	next.Time, next.Revision = v.now, v.soundSnapshotSources()[0].Revision
	for _, m := range backupfile.Expired(facts.stored, next, opts.Keep) {
		step.Details = append(step.Details, m.Name)
	}
	b.add(func(ctx context.Context, x *executor) error { return run.prune(ctx, x) }, step)
	return b
}

// identity returns the part of a manifest that tells whose backup it is.
func (v *view) identity(fingerprints []string) backup.Manifest {
	m := backup.Manifest{ClusterID: v.state.ClusterID.String(), Unit: v.spec.snapshotStem(), Fingerprints: fingerprints}
	for _, member := range v.state.Members {
		m.PeerURLs = append(m.PeerURLs, member.PeerURLs...)
	}
	return m
}

// describeCluster returns what a backup says of the cluster, apart from its snapshot.
func (v *view) describeCluster(fingerprints []string) backupfile.Description {
	d := backupfile.Description{Manifest: v.identity(fingerprints), Layout: v.spec.Certs.Layout.Name}
	d.Version = slices.MinFunc(v.runningVersions(), versions.Compare)
	for _, h := range filter(v.state.Hosts, func(h *Host) bool { return h.Installed() && h.Member != nil }) {
		o := h.observed
		m := backupfile.Member{
			Host: h.Name, Name: h.Member.Name, PeerURLs: h.Member.PeerURLs, ClientURLs: h.Member.ClientURLs, Address: h.address(), Access: h.access(),
			DataDir: h.DataDir, Settings: config.Overlay(o.Settings()), User: o.Service.User, UnitOptions: o.Service.Options,
			SnapshotSeconds: int64(o.Schedule.Every / time.Second), SnapshotsKept: o.Schedule.Keep, SnapshotDir: o.Schedule.Dir,
		}
		maps.DeleteFunc(m.Settings, func(name, _ string) bool { return !config.IsSetting(name) })
		if o.Managed() && !h.inPod() {
			m.BinDir = path.Dir(h.Program)
		}
		d.Members = append(d.Members, m)
	}
	return d
}

// backedUp returns the member of the backup under restore that a host takes after: its
// own, or else the first. With no backup, it is the zero value.
func (v *view) backedUp(h *Host) backupfile.Member {
	d := v.spec.backedUp
	if d == nil || len(d.Members) == 0 {
		return backupfile.Member{}
	}
	return d.Members[max(0, slices.IndexFunc(d.Members, func(m backupfile.Member) bool { return m.Host == h.Name }))]
}

// backedUpRequest asks for a member like the one in the backup.
func (v *view) backedUpRequest(h *Host) memberRequest {
	old := v.backedUp(h)
	donor := newHost(inventory.Host{Name: old.Host, Address: old.Address, AccessAddress: old.Access})
	donor.observed.Service = driver.Service{User: old.User, Options: old.UnitOptions}
	donor.observed.Schedule = driver.Schedule{Every: time.Duration(old.SnapshotSeconds) * time.Second, Keep: old.SnapshotsKept, Dir: old.SnapshotDir}
	r := memberRequest{donor: donor, donorEnv: old.Settings, fromBackup: true}
	if old.Host == h.Name {
		r.peerURLs, r.clientURLs = old.PeerURLs, old.ClientURLs
	}
	return r
}

// checkDescription refuses one that would put on a host what no caller could give.
func checkDescription(d *backupfile.Description, processes bool) error {
	var errs []error
	for _, m := range d.Members {
		errs = append(errs, driver.Service{User: m.User, Options: m.UnitOptions}.Check(false))
		for _, dir := range filter([]string{m.BinDir, m.DataDir, m.SnapshotDir}, func(dir string) bool { return dir != "" }) {
			errs = append(errs, driver.CheckPath(dir, processes))
		}
		for name, value := range m.Settings {
			if !config.IsSetting(name) || !envfile.IsVariable(name) || strings.ContainsFunc(value, unicode.IsControl) {
				errs = append(errs, fmt.Errorf("%q is no usable setting of etcd's", name))
			}
		}
	}
	return errors.Join(errs...)
}

// chooseBackup returns the named backup, or the hosts' latest, or blocks and returns nil.
func (v *view) chooseBackup(b *planBuilder, list []backup.Manifest, name string, fingerprints []string) *backup.Manifest {
	hosts := v.identity(fingerprints)
	for _, h := range v.state.Hosts {
		hosts.PeerURLs = append(hosts.PeerURLs, v.knownPeerURLs(h)...)
	}
	candidates, own := backupfile.Candidates(list, hosts)
	if name != "" {
		candidates = filter(list, func(m backup.Manifest) bool { return m.Name == name })
	}
	const nameOne = "list the backups, and name one in Backup"
	holdData := slices.ContainsFunc(v.state.Hosts, func(h *Host) bool { return h.HasData && h.record.Job != journal.Restore })
	switch {
	case len(candidates) == 0 && name != "":
		b.Block(code.BackupNotFound, "", fmt.Sprintf("the store has no backup named %q", name), nameOne)
	case len(candidates) == 0:
		b.Block(code.BackupNotFound, "", "the store has no backup of "+hosts.Unit, "check the store's name, or give a plain snapshot as a file")
	case name == "" && !own && holdData:
		b.Block(code.BackupAmbiguous, "", "the store has only backups of other hosts, and these hold data", nameOne)
	case !backupfile.OneHistory(candidates):
		b.Block(code.BackupAmbiguous, "", "the store has backups of several clusters that could be this one", nameOne)
	case candidates[len(candidates)-1].Damage != "":
		latest := candidates[len(candidates)-1]
		b.Block(code.BackupDamaged, "", fmt.Sprintf("the backup %s cannot be restored: %s", latest.Name, latest.Damage), "list the backups, and name an earlier one in Backup")
	default:
		latest := candidates[len(candidates)-1]
		rival := backupfile.Rival(list, latest)
		if name != "" || rival == nil {
			return &latest
		}
		b.Block(code.BackupAmbiguous, "", fmt.Sprintf("%s is this cluster's latest backup, but %s is later or has more data", latest.Name, rival.Name), nameOne)
	}
	return nil
}
