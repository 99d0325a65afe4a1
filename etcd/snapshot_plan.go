package etcd

import (
	"context"
	"errors"
	"fmt"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
)

// planSnapshot plans [PlanSnapshot]. pathErr says why the file cannot be written, or is nil.
func (v *view) planSnapshot(opts SnapshotOptions, pathErr error) *planBuilder {
	b := v.newPlanBuilder("etcd snapshot")
	switch {
	case errors.Is(pathErr, errSnapshotExists):
		b.Block(code.SnapshotExists, "", pathErr.Error(), "")
	case pathErr != nil:
		b.Block(code.SnapshotPathUnusable, "", pathErr.Error(), "")
	}
	source, ok := v.chooseSnapshotSource(b)
	if !ok {
		return b
	}
	b.needs(v.snapshotNeed(opts.File))
	b.add(func(ctx context.Context, x *executor) error { return x.takeSnapshot(ctx, opts) },
		keelson.Step{ID: "snapshot", Action: "save a snapshot to " + opts.File, Reason: "asked for", Details: []string{source}})
	return b
}

// chooseSnapshotSource says which member will send a snapshot, or blocks and reports that none can.
func (v *view) chooseSnapshotSource(b *planBuilder) (string, bool) {
	sources := v.soundSnapshotSources()
	if len(sources) == 0 {
		b.refuse(v.state.quorumNote("restore the cluster from a survivor's data"))
		b.refuse(v.state.hostProblems()...)
		return "", false
	}
	m := sources[0]
	b.Warnings = v.state.hostProblems()
	if m.Err != nil {
		b.Warn(code.SnapshotMayLag, m.Host, "no member is healthy, so the snapshot may lack writes that only the others have", "")
	}
	return fmt.Sprintf("from %s, at revision %d or later, about %s", m.label(), m.Revision, byteSize(m.DBSize)), true
}
