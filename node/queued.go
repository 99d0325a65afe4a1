package node

import (
	"context"

	"github.com/keelson/keelson/internal/service"
)

// reportQueue says what the kubelet's start waits for, whenever that changes.
func (r *repair) reportQueue(ctx context.Context, current *Host) {
	queued := service.Systemd(r.Layout.Unit).WaitsFor(ctx, r.tr, r.Name, current.unit)
	if queued != "" && queued != r.queued {
		r.run.Info(r.Name, queued)
	}
	r.queued = queued
}
