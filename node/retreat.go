package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/transport"
)

// retreat follows a failure. It undoes the repair, unless the host has got a new
// certificate, and says where things stand.
func (r *repair) retreat(ctx context.Context) error {
	say := func(text, remedy string) { r.run.Note(keelson.Note{Host: r.Name, Text: text, Remedy: remedy}) }
	const again = "mend the cause and run the same command again"
	if !r.marked {
		text := "this run has not changed the kubelet's files"
		if r.Status.Marked {
			text += "; node " + r.Node + " stays cordoned from an earlier run"
		}
		say(text, again)
		return nil
	}
	// A marker from an earlier run means that the files may not be as they were.
	if !r.settled && (r.stopped || r.marker.present()) {
		if err := r.run.Change(r.Name, actionRestore, func() error { return r.restore(ctx) }); err != nil {
			say(fmt.Sprintf("the old credentials could not be put back; they are in %s", r.backupPath),
				"run the same command again, or unpack that file with tar -xpf FILE -C / and restart "+r.Layout.Unit)
			return err
		}
	}
	cordoned := r.cordoned || r.Status.Marked
	if r.settled {
		text := "the new credentials stay, and the old ones are in " + r.backupPath
		if cordoned {
			text += "; node " + r.Node + " stays cordoned until it is healthy"
		}
		say(text, again)
		return nil
	}
	if cordoned {
		if err := r.run.Change(r.Name, actionUncordon, func() error { return r.setCordon(ctx, false) }); err != nil {
			say("the kubelet's files are as they were, but node "+r.Node+" may still be cordoned", again)
			return err
		}
	}
	say("the kubelet's files are as they were, and no cordon of ours is left", again)
	return r.run.Check(r.Name, "tidy up", func() error {
		return r.tr.Write(ctx, r.Name, transport.File{Path: markerPath, Kind: transport.Absent})
	})
}

// restore puts the backup back, unless a certificate arrived before the kubelet
// stopped. Then it sets r.settled and changes no file.
func (r *repair) restore(ctx context.Context) error {
	if err := r.stop(ctx); err != nil {
		return errors.Join(err, r.start(ctx))
	}
	now, err := r.snapshot(ctx)
	if err == nil {
		r.settled = r.renewed(now, client) || len(r.await) > 0 && r.renewed(now, r.await[0])
		if changes := r.fallback.restore(r.Layout, newBackup(r.Layout, now.files)); !r.settled && len(changes) > 0 {
			err = r.tr.Write(ctx, r.Name, changes...)
		}
	}
	// A kubelet that an operator had stopped stays stopped.
	if err == nil && !r.settled && r.unit.Active == "inactive" && !r.marker.present() {
		return nil
	}
	return errors.Join(err, r.start(ctx))
}
