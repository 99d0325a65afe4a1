package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd/backup"
	"github.com/keelson/keelson/etcd/internal/backupfile"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/etcd/internal/snapfile"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
)

// This file fetches what a restore restores.

// readSource returns the verified snapshot, with whatever came with it. If there is
// none to restore, it says why in the plan and returns nil.
func (in *inspector) readSource(ctx context.Context, b *planBuilder, opts RestoreOptions) *backupfile.Contents {
	unpacker := snapfile.Unpacker{AllowCopied: opts.AllowCopiedDatabase, Identities: opts.Identities}
	var source *backupfile.Contents
	var err error
	switch {
	case opts.Survivor != "":
		source, err = in.readSurvivor(ctx, b, opts)
	case opts.Store != nil:
		source, err = in.readBackup(ctx, b, opts, unpacker)
	default:
		source, err = backupfile.Open(ctx, opts.File, unpacker)
	}
	switch {
	case errors.Is(err, backupfile.ErrDamaged):
		b.Block(code.BackupDamaged, "", err.Error(), "list the backups, and name an earlier one in Backup")
	case errors.Is(err, snapfile.ErrNoKey):
		b.Block(code.BackupEncrypted, "", err.Error(), "give the identity of one of its recipients in Identities")
	case errors.Is(err, snapfile.ErrNoHash):
		b.Block(code.SnapshotUnhashed, "", err.Error(), "if it is such a copy, and you have no snapshot, set AllowCopiedDatabase")
	case err != nil:
		b.Block(code.SnapshotInvalid, "", err.Error(), "")
	default:
		return source
	}
	return nil
}

func (in *inspector) readBackup(ctx context.Context, b *planBuilder, opts RestoreOptions, unpacker snapfile.Unpacker) (*backupfile.Contents, error) {
	list, err := backup.List(ctx, opts.Store)
	if err != nil {
		b.Block(code.StoreUnusable, "", err.Error(), "")
		return nil, nil
	}
	chosen := in.chooseBackup(b, list, opts.Backup, in.readFingerprints(ctx))
	if chosen == nil {
		return nil, nil
	}
	return backupfile.Read(ctx, opts.Store, *chosen, unpacker)
}

// specForBackup returns the caller's spec with what a backup adds to it. If that has the
// PKI directory and the control node has none, the plan begins with putting it back.
func (in *inspector) specForBackup(b *planBuilder, spec Spec, source *backupfile.Contents) Spec {
	if err := checkDescription(source.Description, spec.Processes); err != nil {
		b.Block(code.SnapshotInvalid, "", "the backup's settings cannot be used: "+err.Error(), "unpack its snapshot, and restore that")
		return spec
	}
	spec.backedUp = source.Description
	layout, err := certs.LayoutNamed(source.Description.Layout)
	if err == nil && !spec.namesLayout() && !slices.ContainsFunc(in.state.Hosts, (*Host).Installed) {
		if roles := spec.Certs.Layout.ClientRoles; roles != nil {
			layout.ClientRoles, spec.Certs.AllClients = roles, true
		}
		spec.Certs.Layout = layout
	}
	dir, passphrase := spec.Certs.PKI, string(spec.Certs.Passphrase)
	if len(source.PKI) == 0 || dir == "" || hasCA(certs.Spec{PKI: dir}) {
		return spec
	}
	cert, key, err := pki.Issuer(source.PKI, passphrase)
	if err != nil {
		b.Block(code.CAKeyEncrypted, "", "the CA's key in the backup cannot be opened: "+err.Error(), "give its passphrase")
		return spec
	}
	// The plan cannot write the directory, so this run signs with the key in memory.
	spec.Certs.PKI, spec.Certs.CACert = "", cert
	spec.Certs.Signer = cmp.Or(spec.Certs.Signer, key)
	const action = "put the PKI directory back"
	b.addCheck(func(ctx context.Context, x *executor) error {
		return x.run.Change("", action, func() error { return pki.Import(ctx, dir, passphrase, source.PKI) })
	}, keelson.Step{ID: "restore-pki", Action: action, Reason: dir + " holds no CA", Details: slices.Sorted(maps.Keys(source.PKI))})
	return spec
}

// readSurvivor copies a survivor's database. A run that finishes another's uses the copy
// that this one kept, as the survivor's own data may have moved aside by then.
func (in *inspector) readSurvivor(ctx context.Context, b *planBuilder, opts RestoreOptions) (*backupfile.Contents, error) {
	in.settle(ctx)
	kept := func(sum string) string {
		return filepath.Join(in.spec.BackupDir, fmt.Sprintf("%s-survivor-%.16s.db", in.spec.snapshotStem(), sum))
	}
	hasCopy := func(h *Host) bool {
		_, err := os.Stat(kept(h.record.Snapshot))
		return h.record.Job == journal.Restore && err == nil
	}
	if h := first(in.state.Hosts, func(h *Host) bool { return h.Unfinished != "" && hasCopy(h) }); h != nil {
		snapshot, err := snapfile.Verify(ctx, kept(h.record.Snapshot))
		return &backupfile.Contents{Snapshot: snapshot}, err
	}
	survivor := in.classified().judgeSurvivor(b, opts, first(in.state.Hosts, hasCopy))
	if survivor == nil {
		return nil, nil
	}
	snapshot, err := in.copyDatabase(ctx, survivor)
	if err != nil {
		return nil, err
	}
	file := kept(snapshot.SHA256)
	action := "keep a copy of the survivor's data in " + file
	b.needs(need{path: in.spec.BackupDir, bytes: snapshot.Size, purpose: "a copy of the survivor's data"})
	b.addCheck(func(_ context.Context, x *executor) error {
		return x.run.Check("", action, func() error {
			_, err := snapfile.Save(file, func(w io.Writer) error {
				_, err := io.Copy(w, io.NewSectionReader(snapshot, 0, snapshot.Size))
				return err
			})
			if err == nil {
				x.run.Saved(keelson.Snapshot{Path: file, SHA256: snapshot.SHA256, Revision: snapshot.Revision, Size: snapshot.Size})
			}
			return err
		})
	}, keelson.Step{ID: "snapshot", Action: action, Reason: "an interrupted run goes on from it"})
	return &backupfile.Contents{Snapshot: snapshot}, nil
}

// copyDatabase fetches a member's database. With no quorum it is not written to, which is checked.
func (in *inspector) copyDatabase(ctx context.Context, h *Host) (*snapfile.Info, error) {
	db := transport.Query{Want: transport.Stat, Name: path.Join(h.snapPath(), "db")}
	label := h.Name + ":" + db.Name
	snapshot, err := snapfile.Spool(label, true, func(w io.Writer) error {
		before, err := in.read(ctx, h, db)
		if err != nil {
			return err
		}
		if err := in.tr.Run(ctx, h.Name, transport.Cmd{Args: []string{"dd", "if=" + db.Name, "bs=1048576"}, Stdout: w}); err != nil {
			return err
		}
		after, err := in.read(ctx, h, db)
		if err == nil && !after[db].ModTime.Equal(before[db].ModTime) {
			return errors.New("it was written to while it was copied; try again, or stop etcd on that host first")
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("copy %s: %w", label, err)
	}
	return snapshot, nil
}
