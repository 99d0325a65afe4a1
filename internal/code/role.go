package code

import "github.com/keelson/keelson"

// Codes of an inventory's settings for etcd, of API servers' lists, and of an uninstall.
const (
	// DeclaredDiffers means that the member is set up otherwise than the inventory declares, and is left so.
	DeclaredDiffers keelson.Code = "declared-differs"
	// DeclaredUnused means that a new member does not get a setting that the inventory declares.
	DeclaredUnused keelson.Code = "declared-unused"
	// DeclaredRuntime means that the inventory has etcd run in a container or a static pod, which Keelson does not set up.
	DeclaredRuntime keelson.Code = "declared-runtime"
	// APIServerStale means that the API server's list of etcd's members lacks one, or has one that is gone.
	APIServerStale keelson.Code = "api-server-stale"
	// APIServerNotUpdated means that the API server needs a new list of members, which the job cannot give it.
	APIServerNotUpdated keelson.Code = "api-server-not-updated"
	// StillAMember means that the host to uninstall is in the member list.
	StillAMember keelson.Code = "still-a-member"
	// NoLastSnapshot means that no member can send the snapshot that precedes an uninstall.
	NoLastSnapshot keelson.Code = "no-last-snapshot"
	// FilesKept means that an uninstall leaves files on the host, which something else may need.
	FilesKept keelson.Code = "files-kept"
)
