package code

import "github.com/keelson/keelson"

// Codes of etcd's status, and of the jobs that restore, replace and remove members.
const (
	// CorruptAlarm means that etcd has raised the alarm CORRUPT, and takes no writes.
	CorruptAlarm keelson.Code = "corrupt-alarm"
	// DataAgrees means that the members which serve hold the same keys, though the alarm CORRUPT is raised.
	DataAgrees keelson.Code = "data-agrees"
	// DataDiffers means that the member's keys differ from those on which a majority of the voters agree.
	DataDiffers keelson.Code = "data-differs"
	// DataDisputed means that the members' keys differ and no majority agrees, so none is known to be right.
	DataDisputed keelson.Code = "data-disputed"
	// DataNotCompared means that the member gave no hash of its keys.
	DataNotCompared keelson.Code = "data-not-compared"
	// NamedByAlarm means that the alarm CORRUPT names the member, and that the hashes point to no other.
	NamedByAlarm keelson.Code = "named-by-alarm"
	// HostsMixedUp means that the inventory's entry for one host leads to the machine of another.
	HostsMixedUp keelson.Code = "hosts-mixed-up"
	// RestoredClusterStarted means that the cluster of an earlier restore has started, and that another restore would discard its writes.
	RestoredClusterStarted keelson.Code = "restored-cluster-started"
	// WALDirectoryInUse means that the directory given as wal-dir holds something other than a WAL.
	WALDirectoryInUse keelson.Code = "wal-directory-in-use"
	// EtcdTooOld means that the member runs a release of etcd on which the job cannot be done.
	EtcdTooOld keelson.Code = "etcd-too-old"
)
