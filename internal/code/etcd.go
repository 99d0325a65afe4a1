package code

import "github.com/keelson/keelson"

// Codes about etcd's hosts and members.
const (
	// ReadOnlyMember means that the member runs in a way that Keelson can only read, such as in a container.
	ReadOnlyMember keelson.Code = "read-only-member"
	// TwoClusters means that the host's etcd answers for another cluster than the other hosts'.
	TwoClusters keelson.Code = "two-clusters"
	// SameMember means that two hosts of the inventory lead to one member.
	SameMember keelson.Code = "same-member"
	// NotAMember means that the host, or the etcd on it, is not in the member list.
	NotAMember keelson.Code = "not-a-member"
	// NotInstalled means that an etcd host has no etcd service.
	NotInstalled keelson.Code = "not-installed"
	// NotEnabled means that the member will not start at boot.
	NotEnabled keelson.Code = "not-enabled"
	// MemberWiped means that the host is in the member list, but has no etcd service.
	MemberWiped keelson.Code = "member-wiped"
	// MemberWithoutHost means that a member is on no known host of the inventory.
	MemberWithoutHost keelson.Code = "member-without-host"
	// MemberLags means that the member is thousands of raft entries behind.
	MemberLags keelson.Code = "member-lags"
	// MemberKeepsSetup means that a member keeps a name, address or path that differs from the one asked for.
	MemberKeepsSetup keelson.Code = "member-keeps-setup"
	// OldData means that the host holds a member's data, but no etcd service and no member.
	OldData keelson.Code = "old-data"
	// NoVoter means that no voting member answers, or that none would be left.
	NoVoter keelson.Code = "no-voter"
	// LearnerPending means that a member is a learner, and has yet to be promoted or removed.
	LearnerPending keelson.Code = "learner-pending"
	// EvenMemberCount means that an even number of voters survives no more failures than one fewer would.
	EvenMemberCount keelson.Code = "even-member-count"
	// JobInterrupted means that another job is under way on the host or was interrupted, and must be finished first.
	JobInterrupted keelson.Code = "job-interrupted"
	// NoSpaceAlarm means that etcd has raised the alarm NOSPACE, and takes no writes.
	NoSpaceAlarm keelson.Code = "no-space-alarm"
	// QuotaNearlyFull means that a database takes most or all of its quota.
	QuotaNearlyFull keelson.Code = "quota-nearly-full"
	// ForceNewCluster means that a member's settings hold force-new-cluster, so its next start would split the cluster.
	ForceNewCluster keelson.Code = "force-new-cluster"
	// RestartUnsafe means that the member would not come back as itself after a restart.
	RestartUnsafe keelson.Code = "restart-unsafe"
)

// Codes about adding, removing and replacing members.
const (
	// InstallInterrupted means that an interrupted install must be finished with the hosts and the version that it began with.
	InstallInterrupted keelson.Code = "install-interrupted"
	// AddressUnusable means that a new member's host has no address on which etcd can listen.
	AddressUnusable keelson.Code = "address-unusable"
	// MemberNameInvalid means that a new member's name is taken, or cannot be written in a list of peers.
	MemberNameInvalid keelson.Code = "member-name-invalid"
	// PeerURLTaken means that two members would have the same peer URL.
	PeerURLTaken keelson.Code = "peer-url-taken"
	// PortInUse means that another process listens on a port that etcd needs.
	PortInUse keelson.Code = "port-in-use"
	// RuntimeUnavailable means that the host lacks what would run a new member, such as systemd.
	RuntimeUnavailable keelson.Code = "runtime-unavailable"
	// ClientURLsChanged means that etcd's clients must be given the new client URLs.
	ClientURLsChanged keelson.Code = "client-urls-changed"
	// MemberNotFound means that no host and no member has the given name.
	MemberNotFound keelson.Code = "member-not-found"
	// MemberAmbiguous means that several members have the given name.
	MemberAmbiguous keelson.Code = "member-ambiguous"
	// RemovalBreaksQuorum means that the members that would remain have no quorum.
	RemovalBreaksQuorum keelson.Code = "removal-breaks-quorum"
	// HostNotCleared means that a removed member's host is not reached or cannot be changed, so it keeps its service and its data.
	HostNotCleared keelson.Code = "host-not-cleared"
	// StillInInventory means that a removed member's host is still an etcd host of the inventory, so that later plans expect a member there.
	StillInInventory keelson.Code = "still-in-inventory"
	// ReplacedRecently means that the member was replaced within the last hour and is healthy, so nothing is done.
	ReplacedRecently keelson.Code = "replaced-recently"
	// VoterShort means that a healthy member is replaced, so the cluster has one voter fewer for a while.
	VoterShort keelson.Code = "voter-short"
	// NoDonor means that no other member's host can be read for a new member's version and settings.
	NoDonor keelson.Code = "no-donor"
	// VersionKept means that a replacement runs the other members' version, not the one asked for.
	VersionKept keelson.Code = "version-kept"
)

// Codes about etcd's versions and settings.
const (
	// VersionMissing means that the job needs a version, and the hosts do not tell one.
	VersionMissing keelson.Code = "version-missing"
	// VersionsDiffer means that the members run different versions.
	VersionsDiffer keelson.Code = "versions-differ"
	// VersionRisky means that a running or wanted release is not advised for production.
	VersionRisky keelson.Code = "version-risky"
	// VersionLosesData means that the wanted release is known to lose committed writes.
	VersionLosesData keelson.Code = "version-loses-data"
	// VersionPreRelease means that the wanted release is a pre-release.
	VersionPreRelease keelson.Code = "version-pre-release"
	// DowngradeNotAllowed means that the wanted version is lower than a running one.
	DowngradeNotAllowed keelson.Code = "downgrade-not-allowed"
	// DowngradeUnderWay means that a downgrade has been enabled, and is neither finished nor cancelled.
	DowngradeUnderWay keelson.Code = "downgrade-under-way"
	// MultiHopNeeded means that the way to the wanted version takes more than one roll.
	MultiHopNeeded keelson.Code = "multi-hop-needed"
	// AuthOn means that etcd's authentication must be off for this upgrade.
	AuthOn keelson.Code = "auth-on"
	// AuthUnknown means that the leader did not tell whether etcd's authentication is on.
	AuthUnknown keelson.Code = "auth-unknown"
	// BinaryDiffers means that the binary on disk is not the version that runs, and would take over at a restart.
	BinaryDiffers keelson.Code = "binary-differs"
	// ArchiveUnusable means that a release's archive is missing or damaged.
	ArchiveUnusable keelson.Code = "archive-unusable"
	// ChecksumMissing means that nothing gives the checksum of a release's archive.
	ChecksumMissing keelson.Code = "checksum-missing"
	// SettingUnknown means that no known release of etcd has the setting.
	SettingUnknown keelson.Code = "setting-unknown"
	// SettingDropped means that the member's version has no use for the setting, so it is left out.
	SettingDropped keelson.Code = "setting-dropped"
	// SettingPinned means that a setting has to change, but comes from the unit and not from the environment file.
	SettingPinned keelson.Code = "setting-pinned"
	// SettingFixed means that a setting cannot change under a member that has data.
	SettingFixed keelson.Code = "setting-fixed"
)

// Codes about snapshots and restores.
const (
	// SnapshotSaved means that a verified snapshot is on the control node.
	SnapshotSaved keelson.Code = "snapshot-saved"
	// SnapshotExists means that there is a file where the snapshot would go.
	SnapshotExists keelson.Code = "snapshot-exists"
	// SnapshotPathUnusable means that the path given for a snapshot cannot be a regular file.
	SnapshotPathUnusable keelson.Code = "snapshot-path-unusable"
	// SnapshotMayLag means that no member is healthy, so the snapshot may lack the latest writes.
	SnapshotMayLag keelson.Code = "snapshot-may-lag"
	// SnapshotInvalid means that the file is not a whole, undamaged snapshot.
	SnapshotInvalid keelson.Code = "snapshot-invalid"
	// SnapshotVersion means that the version to be run cannot take the snapshot's data.
	SnapshotVersion keelson.Code = "snapshot-version"
	// SnapshotOfOtherMembers means that the snapshot names members that are not in this cluster.
	SnapshotOfOtherMembers keelson.Code = "snapshot-of-other-members"
	// SnapshotUnderAlarm means that the snapshot was taken under an alarm, which is not restored.
	SnapshotUnderAlarm keelson.Code = "snapshot-under-alarm"
	// WritesLost means that the job gives up writes that only the data which it moves aside holds.
	WritesLost keelson.Code = "writes-lost"
	// RestoredRecently means that this snapshot was restored within the last hour, and the cluster serves.
	RestoredRecently keelson.Code = "restored-recently"
	// OldMemberNotStopped means that an old member cannot be stopped, and might run on beside the restored cluster.
	OldMemberNotStopped keelson.Code = "old-member-not-stopped"
	// MemberGone means that a member which is named as gone must never run again with its old data.
	MemberGone keelson.Code = "member-gone"
	// GoneMemberAnswers means that members which are named as gone still answer, and have a quorum.
	GoneMemberAnswers keelson.Code = "gone-member-answers"
	// DataMovedAside means that a member's old data was kept under another name.
	DataMovedAside keelson.Code = "data-moved-aside"
	// ClientsHoldNewerState means that etcd's clients may remember what the restore undid, and must be restarted.
	ClientsHoldNewerState keelson.Code = "clients-hold-newer-state"
)

// Codes about rotating etcd's CA.
const (
	// RotatedRecently means that a rotation has just ended, or that the given CA is in use already, so nothing is done.
	RotatedRecently keelson.Code = "rotated-recently"
	// RotationPaused means that the rotation stopped after a phase, as was asked.
	RotationPaused keelson.Code = "rotation-paused"
	// RotationCannotStop means that the rotation goes straight to its last phase, so it cannot stop after another.
	RotationCannotStop keelson.Code = "rotation-cannot-stop"
	// ClientsMustRestart means that a client of etcd has not restarted since its certificates or CA file changed.
	ClientsMustRestart keelson.Code = "clients-must-restart"
	// RestartHookMissing means that only the caller can restart the member, such as a static pod.
	RestartHookMissing keelson.Code = "restart-hook-missing"
	// CertsOutsideLayout means that certificates from the old CA which the layout does not name will stop working.
	CertsOutsideLayout keelson.Code = "certs-outside-layout"
)
