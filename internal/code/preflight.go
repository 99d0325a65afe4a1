package code

import "github.com/keelson/keelson"

// Codes for what a job needs of disks and of the network.
const (
	// DiskTooSmall means that a file system lacks the space for what the job writes, plus a margin for etcd.
	DiskTooSmall keelson.Code = "disk-too-small"
	// DiskNearlyFull means that a member's file system has so little space left that etcd may soon crash.
	DiskNearlyFull keelson.Code = "disk-nearly-full"
	// DiskUnknown means that the free space could not be read, so it was not checked.
	DiskUnknown keelson.Code = "disk-unknown"
	// PathReadOnly means that the job has to write a path that is read-only.
	PathReadOnly keelson.Code = "path-read-only"
	// ScratchLeft means that an interrupted run left scratch data, which is safe to delete.
	ScratchLeft keelson.Code = "scratch-left"
	// NoRoute means that the transport cannot reach the address at which a new member would listen.
	NoRoute keelson.Code = "no-route"
	// RouteUnknown means that dialling a new member's address failed in a way that does not show whether it can be reached.
	RouteUnknown keelson.Code = "route-unknown"
)
