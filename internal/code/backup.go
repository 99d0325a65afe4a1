package code

import "github.com/keelson/keelson"

// Codes of backups, of the members' own snapshots, and of what a restore is given.
const (
	// StoreUnusable means that the store of backups cannot be listed, or the directory for a timer's snapshots is unfit.
	StoreUnusable keelson.Code = "store-unusable"
	// PKINotBackedUp means that the PKI directory is to go into a backup, and cannot be read or holds no CA.
	PKINotBackedUp keelson.Code = "pki-not-backed-up"
	// BackupStored means that a backup is in the store, and has been read back.
	BackupStored keelson.Code = "backup-stored"
	// BackupPruned means that an older backup of the cluster was deleted.
	BackupPruned keelson.Code = "backup-pruned"
	// BackupNotFound means that the store has no backup of that name, or none of that unit.
	BackupNotFound keelson.Code = "backup-not-found"
	// BackupAmbiguous means that it cannot be told which of the store's backups are these hosts'.
	BackupAmbiguous keelson.Code = "backup-ambiguous"
	// BackupDamaged means that the backup's archive is missing or differs from its manifest, or its manifest cannot be read.
	BackupDamaged keelson.Code = "backup-damaged"
	// BackupEncrypted means that no given identity opens the backup.
	BackupEncrypted keelson.Code = "backup-encrypted"
	// BackupFailed means that the last run of a host's timer for snapshots failed.
	BackupFailed keelson.Code = "backup-failed"
	// BackupOverdue means that a host's timer for snapshots is stopped, or has not made one in time.
	BackupOverdue keelson.Code = "backup-overdue"
	// ScheduleMissing means that the member has no timer for snapshots, while others have.
	ScheduleMissing keelson.Code = "schedule-missing"
	// SnapshotUnhashed means that the file is a database with no hash at its end: a copy from a data directory, or a snapshot that is cut short.
	SnapshotUnhashed keelson.Code = "snapshot-unhashed"
	// SnapshotCopied means that the data to restore is a member's database file, which may lack the latest writes.
	SnapshotCopied keelson.Code = "snapshot-copied"
	// SurvivorUnusable means that the host which is named as the survivor holds no data.
	SurvivorUnusable keelson.Code = "survivor-unusable"
	// QuorumHeld means that a restore from a survivor was asked for, and the cluster has a quorum.
	QuorumHeld keelson.Code = "quorum-held"
)
