package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"filippo.io/age"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/backup"
	"github.com/keelson/keelson/etcd/internal/backupfile"
	"github.com/keelson/keelson/etcd/internal/snapfile"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/hostread"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/option"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// BackupOptions say what [PlanBackup] stores, and where.
type BackupOptions struct {
	// Store gets the backup.
	Store backup.Store
	// Keep is how many of this cluster's backups stay, the new one among them. If zero, all do.
	Keep int
	// Recipients, if there are any, are those to whom the backup is encrypted.
	Recipients []age.Recipient
	// IncludePKI adds the PKI directory, with the CA's key. It needs Recipients.
	IncludePKI bool
}

// PlanBackup plans to put a verified, compressed snapshot in a store, together with the
// members' settings. The backup counts only once it has been read back, and only then are
// older ones of the same cluster pruned. No host is changed or locked.
//
// The snapshot passes through the control node's temporary directory, in a file with no name.
func PlanBackup(ctx context.Context, tr transport.Transport, spec Spec, opts BackupOptions) (*keelson.Plan, error) {
	switch {
	case opts.Store == nil:
		return nil, errors.New("no store was given for the backup")
	case opts.Keep < 0:
		return nil, errors.New("the number of backups to keep is negative")
	case opts.IncludePKI && len(opts.Recipients) == 0:
		return nil, option.Suggest("etcd.BackupOptions.Recipients", errors.New("a backup that holds the CA's key must be encrypted; give a recipient"))
	}
	in, err := open(ctx, tr, spec)
	if err != nil {
		return nil, err
	}
	defer in.close()
	in.compareIfCorrupt(ctx)
	facts := backupFacts{fingerprints: in.readFingerprints(ctx), tempDir: os.TempDir()}
	facts.stored, facts.storeErr = backup.List(ctx, opts.Store)
	if opts.IncludePKI {
		_, facts.pkiErr = pki.Export(spec.Certs.PKI)
	}
	return in.assembleReading(ctx, in.classified().planBackup(opts, facts)), nil
}

// backupFacts is what a backup reads besides the cluster.
type backupFacts struct {
	fingerprints     []string
	stored           []backup.Manifest
	storeErr, pkiErr error
	tempDir          string
}

// readFingerprints returns what stands for the members' machines and for their CA.
func (in *inspector) readFingerprints(ctx context.Context) []string {
	hosts := in.reachable()
	found := make([][]string, len(hosts))
	_ = job.Each(len(hosts), 0, func(i int) error {
		queries := hostread.Add(nil, transport.Hash, "/etc/machine-id", in.spec.layoutFor(hosts[i].Name).MemberCA)
		infos, err := hostread.Ask(ctx, in.tr, hosts[i].Name, queries...)
		for _, info := range infos {
			if info.SHA256 != "" && info.Size > 1 {
				found[i] = append(found[i], info.SHA256[:16])
			}
		}
		return err // With none, a backup is pruned by no other, and prunes none.
	})
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(found...))))
}

// A backupRun is one Apply of a backup.
type backupRun struct {
	opts        BackupOptions
	description backupfile.Description
	stored      backup.Manifest
}

func (r *backupRun) store(ctx context.Context, x *executor) error {
	contents := backupfile.Contents{Description: &r.description}
	var err error
	if r.opts.IncludePKI {
		contents.PKI, err = pki.Export(x.spec.Certs.PKI)
	}
	if err != nil {
		return err
	}
	x.askAgain(ctx)
	r.description.Time = time.Now().UTC()
	contents.Snapshot, err = x.receiveSnapshot(ctx, func(fill func(io.Writer) error) (*snapfile.Info, error) {
		return snapfile.Spool("the snapshot", false, fill)
	})
	if err != nil {
		return err
	}
	defer contents.Snapshot.Close()
	const action = "store the backup and read it back"
	err = x.run.Check("", action, func() (err error) {
		r.stored, err = backupfile.Write(ctx, r.opts.Store, contents, r.opts.Recipients, x.run.Meter("", action, contents.Snapshot.Size))
		return err
	})
	if err != nil {
		return err
	}
	m := r.stored
	x.run.Saved(keelson.Snapshot{Backup: m.Name, SHA256: m.SHA256, Revision: m.Revision, Size: m.Size})
	x.run.Note(code.Note(code.BackupStored, "", fmt.Sprintf("stored %s: revision %d, %s", m.Name, m.Revision, byteSize(m.ArchiveSize)), ""))
	return nil
}

func (r *backupRun) prune(ctx context.Context, x *executor) error {
	return x.run.Check("", "prune the store", func() error {
		list, err := backup.List(ctx, r.opts.Store)
		if err != nil {
			return err
		}
		for _, m := range backupfile.Expired(list, r.stored, r.opts.Keep) {
			if err := backupfile.Delete(ctx, r.opts.Store, m); err != nil {
				return err
			}
			x.run.Note(code.Note(code.BackupPruned, "", "pruned "+m.Name, ""))
		}
		return nil
	})
}
