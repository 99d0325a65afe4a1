package etcd

import (
	"fmt"
	"strings"

	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/internal/code"
)

// judgeSurvivor returns the host whose data is to be restored, or says in the plan why
// there is none. earlier, if not nil, has the record of a finished restore from a survivor.
func (v *view) judgeSurvivor(b *planBuilder, opts RestoreOptions, earlier *Host) *Host {
	h := v.state.host(opts.Survivor)
	interrupted := first(v.state.Hosts, func(h *Host) bool { return h.Unfinished == journal.Restore })
	switch {
	case h == nil:
		b.Block(code.MemberNotFound, "", fmt.Sprintf("%q is no etcd host of the inventory", opts.Survivor), "")
	case interrupted != nil && !opts.Again:
		b.Block(code.JobInterrupted, interrupted.Name, "a restore of other data was interrupted here, or the copy that it kept is not in the backup directory", "run that restore again")
	case v.state.leader() != nil && earlier != nil && earlier.clock.Sub(earlier.record.Done) < repeatWindow:
		b.Warn(code.RestoredRecently, "", "the cluster was restored from a survivor within the hour, and serves", "")
		v.planLeftovers(b, v.reachable())
	case v.state.leader() != nil:
		b.Block(code.QuorumHeld, "", "the cluster has a quorum, and a restore would lose what it takes from now on", "replace or remove the members that are lost")
	case h.is(hostUnreachable):
		b.Block(code.OfHostError(h.Err), h.Name, h.Err.Error(), "")
	case !h.HasData:
		b.Block(code.SurvivorUnusable, h.Name, h.DataDir+" holds no member's data", "name another survivor, or restore a snapshot")
	case v.spec.BackupDir == "":
		b.Block(code.NoBackupDir, "", "there is no directory for a copy of the survivor's data", "set BackupDir")
	default:
		if others := filter(v.state.Hosts, func(o *Host) bool { return o != h && o.HasData }); len(others) > 0 {
			b.Warn(code.SnapshotMayLag, h.Name, "it may be behind these hosts, which hold data too: "+strings.Join(hostNames(others), ", "),
				"starting enough of them for a quorum would lose nothing; otherwise plan with each, and take the highest revision")
		}
		return h
	}
	return nil
}
