package code

import "github.com/keelson/keelson"

// Codes for why a member does not serve the control node.
const (
	// MemberDown means that the host was read, and its etcd does not run.
	MemberDown keelson.Code = "member-down"
	// MemberUnreachable means that etcd runs, but no connection to it can be opened. It may be serving others.
	MemberUnreachable keelson.Code = "member-unreachable"
	// MemberUnauthenticated means that etcd runs, but it and the control node do not accept each other's certificates. It may be serving others.
	MemberUnauthenticated keelson.Code = "member-unauthenticated"
	// UserDenied means that etcd's authentication is on, and the control node's user lacks the role root.
	UserDenied keelson.Code = "user-denied"
	// NoForwarding means that the host's SSH server does not forward connections to etcd.
	NoForwarding keelson.Code = "no-forwarding"
	// MemberNotServing means that etcd runs and accepts connections, but has no leader or does not answer.
	MemberNotServing keelson.Code = "member-not-serving"
	// QuorumLost means that so many members are known to be down that the rest have no quorum.
	QuorumLost keelson.Code = "quorum-lost"
	// QuorumUnknown means that no leader answers, but too few members are known to be down to say that there is none.
	QuorumUnknown keelson.Code = "quorum-unknown"
)

// Codes for the flags that members run with.
const (
	// FlagFileMissing means that a flag names a file or directory that the host lacks, so etcd would not start there.
	FlagFileMissing keelson.Code = "flag-file-missing"
	// FlagNotUnderstood means that a member runs with a flag that Keelson cannot give to a new member or take to another version.
	FlagNotUnderstood keelson.Code = "flag-not-understood"
	// FlagConflict means that etcd would refuse to start with two of the flags together.
	FlagConflict keelson.Code = "flag-conflict"
	// FlagNotInVersion means that a unit gives a flag that the target version does not have.
	FlagNotInVersion keelson.Code = "flag-not-in-version"
	// ClusterVersionUnreadable means that a member's HTTP port does not tell the cluster version, on which a change of version waits.
	ClusterVersionUnreadable keelson.Code = "cluster-version-unreadable"
	// URLDropped means that a new member goes without one of its peers' URLs, as its host has no such address.
	URLDropped keelson.Code = "url-dropped"
)
