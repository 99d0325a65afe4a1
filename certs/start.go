package certs

import (
	"context"
	"path"

	"github.com/keelson/keelson/internal/service"
	"github.com/keelson/keelson/transport"
)

// startMarkerName is an empty file that is written with a member's repaired
// certificates and removed once its unit has been started. Without it, a run
// interrupted between the two would leave a failed unit whose cause can no longer be seen.
const startMarkerName = ".keelson-start-v1"

func (h *Host) startMarker() transport.File {
	return transport.File{Path: path.Join(path.Dir(h.caFile().Path), startMarkerName), Mode: 0o600, Content: transport.Bytes(nil)}
}

// awaitsStart reports whether an earlier run left the marker.
func (h *Host) awaitsStart() bool {
	return h.Member && h.entry(h.startMarker().Path) != nil
}

// startEtcd starts the unit, which does nothing to one that runs. It does not
// wait, as a member is ready only when others are.
func (h *Host) startEtcd(ctx context.Context, tr transport.Transport) error {
	if h.unit.Load == "loaded" {
		if err := service.Systemd(h.layout.Unit).Start(ctx, tr, h.Name); err != nil {
			return err
		}
	}
	return tr.Write(ctx, h.Name, transport.File{Path: h.startMarker().Path, Kind: transport.Absent})
}
