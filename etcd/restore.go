package etcd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"filippo.io/age"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/backup"
	"github.com/keelson/keelson/transport"
)

// RestoreOptions say what [PlanRestore] restores: one of File, Store and Survivor.
type RestoreOptions struct {
	// File is a snapshot on the control node, or a backup's archive. It may be compressed
	// with gzip, zstd or bzip2, in a tar or zip archive, and encrypted with age.
	File string
	// AllowCopiedDatabase lets File be a member/snap/db from a data directory. Such a copy
	// has no hash, and lacks the writes that its member had only in its WAL.
	AllowCopiedDatabase bool
	// Store holds backups, and Backup names one. If that is empty, it is the latest of these hosts.
	Store  backup.Store
	Backup string
	// Identities open what is encrypted.
	Identities []age.Identity
	// Survivor names the host whose data a cluster that has lost its quorum goes on with.
	// A copy of that is first kept in [Spec.BackupDir].
	Survivor string

	// Gone names old members that have no part in the new cluster, by host name,
	// member name, ID or peer URL. For one that cannot be reached, it is the
	// caller's word that it will never run again with its old data.
	Gone []string
	// Again allows a restore that may be a mistaken rerun, and would discard writes:
	// over the cluster of an interrupted restore, once that has started, or over
	// one that serves and was restored from the same file. The latter needs it for
	// an hour, or for good if the hosts or the version differ.
	Again bool
	// RevisionBump is how far the new cluster starts above the highest revision
	// known of the old one, so that its clients see that all they hold is stale.
	// It must exceed the number of writes that nobody knows of. If zero, it is a
	// thousand million.
	RevisionBump int64
}

// PlanRestore plans to make the inventory's etcd hosts a new cluster that holds a
// snapshot's data. It needs no quorum, and installs etcd on hosts that lack it.
//
// The file is verified, and restored beside the data of every host, before
// anything stops. Then every old member stops, its data is moved aside, and the
// new cluster starts under a new token, which no old member can join. If the run
// is interrupted, the same plan finishes it.
//
// Without a [Spec.Version], the hosts keep theirs; if none has etcd, they get a
// backup's own, or else a release of the snapshot's minor version. If no host has its
// settings either, a backup's are used. A backup that has the PKI directory fills
// one that holds no CA.
//
// What is not a plain file is fetched and unpacked by this call, into the temporary directory.
func PlanRestore(ctx context.Context, tr transport.Transport, spec Spec, opts RestoreOptions) (*keelson.Plan, error) {
	switch sources := filter([]bool{opts.File != "", opts.Store != nil, opts.Survivor != ""}, func(given bool) bool { return given }); {
	case len(sources) != 1:
		return nil, errors.New("name one thing to restore: a snapshot file, a store or a survivor")
	case opts.Backup != "" && opts.Store == nil:
		return nil, errors.New("a backup is named, but no store")
	case opts.RevisionBump < 0 || opts.RevisionBump > 1<<50:
		return nil, fmt.Errorf("the revision bump %d is not between 0 and 2^50", opts.RevisionBump)
	}
	in, err := open(ctx, tr, spec)
	if err != nil {
		return nil, err
	}
	defer in.close()
	b := in.newPlanBuilder(jobRestoreName)
	source := in.readSource(ctx, b, opts)
	if source != nil && source.Description != nil {
		in.close()
		in, err = open(ctx, tr, in.specForBackup(b, spec, source))
		if err != nil {
			source.Snapshot.Close()
			return nil, err
		}
		defer in.close()
	}
	if source != nil {
		b.snapshot = source.Snapshot
		in.findOldMembers(ctx, source.Snapshot.PeerURLs)
		in.readReleases()
		in.findRestoreTools(ctx)
		in.classified().planRestore(b, opts, source.Snapshot)
	}
	return in.assemble(ctx, b)
}

// findOldMembers adds to the state the hosts that run an old member but have lost
// the etcd role, so that they can be stopped. etcd's member list says which those
// are. If no member gives it, the hosts' settings and the snapshot have to do.
func (in *inspector) findOldMembers(ctx context.Context, snapshotPeers []string) {
	s := in.state
	in.askAgainForList(ctx)
	if len(s.Members) == 0 {
		in.addHostsAt(ctx, slices.Concat(slices.Collect(maps.Keys(in.foundingPeers())), snapshotPeers))
	}
	var urls []string
	for _, m := range filter(s.Members, func(m *Member) bool { return m.Host == "" }) {
		urls = append(urls, m.PeerURLs...)
	}
	in.addHostsAt(ctx, urls)
}

// askAgainForList asks again if members run and none gave its list, lest one lost
// reply hide an old member. It does not wait: they may never answer.
func (in *inspector) askAgainForList(ctx context.Context) {
	if len(in.state.Members) == 0 && slices.ContainsFunc(in.state.Hosts, (*Host).running) && in.issueClientCert(ctx) == nil {
		in.ask(ctx)
	}
}

// addHostsAt reads the inventory's other hosts that have one of the peer URLs.
func (in *inspector) addHostsAt(ctx context.Context, urls []string) {
	var found []*Host
	for _, listed := range in.spec.Inventory.Hosts {
		h := newHost(listed)
		if in.state.host(h.Name) == nil && slices.ContainsFunc(in.knownPeerURLs(h), func(u string) bool { return slices.Contains(urls, u) }) {
			found = append(found, h)
		}
	}
	in.readHosts(ctx, found)
	in.readVersions(ctx, found)
	in.state.Hosts = append(in.state.Hosts, found...)
	if len(found) > 0 && slices.ContainsFunc(in.state.Hosts, (*Host).running) {
		_ = in.issueClientCert(ctx) // each member reports the failure as its own
		in.ask(ctx)
		in.askAgainForList(ctx)
	}
}

// findRestoreTools looks on each host for a tool of the version on its disk, so that
// a restore in place does not depend on an archive being at hand.
func (in *inspector) findRestoreTools(ctx context.Context) {
	_ = eachHost(filter(in.state.Hosts, func(h *Host) bool { return h.configured() && h.DiskVersion != "" && !h.inPod() }), func(h *Host) error {
		for _, name := range restoreTools(h.DiskVersion) {
			var out limitedText
			err := in.tr.Run(ctx, h.Name, transport.Cmd{Args: []string{asCommand(h.tool(name)), "version"}, Stdout: &out})
			if err == nil && strings.HasPrefix(string(out), name+" version: "+h.DiskVersion+"\n") {
				h.restoreTool = h.tool(name)
				break
			}
		}
		return nil
	})
}
