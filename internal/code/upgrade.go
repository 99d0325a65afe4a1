package code

import "github.com/keelson/keelson"

// Codes of changes to etcd's version.
const (
	// V2APIOn means that a member serves the v2 API while another runs etcd 3.6 or later, which a v2 request crashes.
	V2APIOn keelson.Code = "v2-api-on"
	// V2Data means that the v2 store holds keys, users or roles, with which etcd 3.6 does not start.
	V2Data keelson.Code = "v2-data"
	// WrongBinary means that a member is down with an etcd binary of another minor version than the cluster's data.
	WrongBinary keelson.Code = "wrong-binary"
	// VersionRefused means that the change of version is unsafe, or has no known path.
	VersionRefused keelson.Code = "version-refused"
	// NoBackupDir means that a change of version has no directory for the snapshot that precedes it.
	NoBackupDir keelson.Code = "no-backup-dir"
)
