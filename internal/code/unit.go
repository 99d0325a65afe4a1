package code

import "github.com/keelson/keelson"

// Codes for a job that may be aimed at the wrong unit.
const (
	// UnitNotFound means that no host has the job's unit while another etcd is there, so its name may be mistyped or left out.
	UnitNotFound keelson.Code = "unit-not-found"
	// SnapshotOfNeighbour means that the snapshot's members are those of another etcd on the hosts than the one to be restored.
	SnapshotOfNeighbour keelson.Code = "snapshot-of-neighbour"
)
