package node

import (
	"encoding/json"
	"fmt"
	"path"

	"github.com/keelson/keelson/transport"
)

const (
	// stateDir holds a host's backups, and its marker while a repair is under way.
	stateDir      = "/var/lib/keelson/node"
	markerPath    = stateDir + "/repair.json"
	markerVersion = 1
	// lockDir keeps two control nodes from repairing one host at once.
	lockDir = "/run/keelson-node.lock"
)

// A marker says that a repair has begun on a host and not ended. It keeps what
// the host no longer shows once its credentials are gone.
type marker struct {
	Version int `json:"version"`
	// Node is the node's name.
	Node string `json:"node"`
	// Backup is the name, in stateDir, of the backup that a rollback restores.
	Backup string `json:"backup"`
	// Client is the fingerprint of the client certificate from before the repair.
	Client string `json:"client"`
}

func (m marker) present() bool { return m.Version > 0 }

func parseMarker(info transport.Info) (marker, error) {
	var m marker
	if !info.Exists {
		return m, nil
	}
	err := json.Unmarshal(info.Data, &m)
	namesBackup := m.Backup == path.Base(m.Backup) && path.Ext(m.Backup) == ".tar"
	switch {
	case m.Version > markerVersion:
		return marker{}, fmt.Errorf("%s has version %d, from a newer Keelson; finish the repair with that one", markerPath, m.Version)
	case err != nil || m.Version < 1 || !namesBackup:
		return marker{}, fmt.Errorf("%s is damaged; remove it and run again", markerPath)
	}
	return m, nil
}

func (m marker) file() (transport.File, error) {
	data, err := json.Marshal(m)
	return transport.File{Path: markerPath, Mode: 0o600, Content: transport.Bytes(append(data, '\n'))}, err
}
