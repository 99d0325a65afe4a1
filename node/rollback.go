package node

import (
	"context"
	"errors"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
)

// rollback undoes a failed repair, unless the host has a new certificate, and notes the outcome.
func (r *repair) rollback(ctx context.Context) error {
	const again = "fix the cause and run again"
	if !r.marked {
		text := "this run has not changed the kubelet's files"
		if r.Status.Marked {
			text += "; node " + r.Node + " stays cordoned from an earlier run"
		}
		r.note(code.NodeUnchanged, text, again)
		return nil
	}
	// A marker from an earlier run means that the files may not be as they were.
	if !r.keepsNewFiles && (r.stopped || r.marker.present()) {
		if err := r.run.Change(r.Name, actionRestore, func() error { return r.restore(ctx) }); err != nil {
			r.note(code.NodeRollbackFailed, "the old credentials could not be restored; they are in "+r.backupPath,
				"run again, or unpack that file with tar -xpf FILE -C / and restart "+r.Layout.Unit)
			return err
		}
	}
	cordoned := r.cordoned || r.Status.Marked
	if r.keepsNewFiles {
		text := "the new credentials stay, and the old ones are in " + r.backupPath
		if cordoned {
			text += "; node " + r.Node + " stays cordoned until it is healthy"
		}
		r.note(code.NodeRepairUnfinished, text, again)
		return nil
	}
	if cordoned {
		if err := r.run.Change(r.Name, "undo the cordon", func() error { return r.setCordon(ctx, false) }); err != nil {
			r.note(code.NodeRollbackFailed, "the kubelet's files are as they were, but node "+r.Node+" may still be cordoned", again)
			return err
		}
	}
	r.note(code.NodeRolledBack, "the kubelet's files are as they were, and no cordon of Keelson's is left", again)
	return r.run.Check(r.Name, "tidy up", func() error {
		return r.tr.Write(ctx, r.Name, transport.File{Path: markerPath, Kind: transport.Absent})
	})
}

// restore puts the backup back, unless a certificate arrived before the kubelet
// stopped. Then it sets r.keepsNewFiles and changes no file.
func (r *repair) restore(ctx context.Context) error {
	if err := r.stop(ctx); err != nil {
		return errors.Join(err, r.start(ctx))
	}
	current, err := r.snapshot(ctx)
	if err == nil {
		r.keepsNewFiles = r.renewed(current, client) || len(r.await) > 0 && r.renewed(current, r.await[0])
		changes := r.fallback.restore(r.Layout, newBackup(r.Layout, current.files))
		if !r.keepsNewFiles && len(changes) > 0 {
			err = r.tr.Write(ctx, r.Name, changes...)
		}
	}
	stoppedByOperator := r.unit.Active == "inactive" && !r.marker.present()
	if err == nil && !r.keepsNewFiles && stoppedByOperator {
		return nil
	}
	return errors.Join(err, r.start(ctx))
}
