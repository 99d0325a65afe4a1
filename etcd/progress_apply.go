package etcd

import (
	"context"
	"time"

	"github.com/keelson/keelson/internal/disk"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// This file bounds the work that takes as long as the database is large.

// whileWriting runs work for as long as it keeps changing the size of a host's directories.
func (x *executor) whileWriting(ctx context.Context, h *Host, dirs []string, work func(context.Context) error) error {
	size := func(ctx context.Context) (total int64, ok bool) {
		found, err := disk.Read(ctx, x.tr, h.Name, nil, dirs)
		for _, dir := range found {
			total += dir.Used
		}
		return total, err == nil
	}
	return job.RunWhileProgressing(ctx, x.spec.Timeouts.Start, size, work)
}

// runWriting is [executor.whileWriting] for a program.
func (x *executor) runWriting(ctx context.Context, h *Host, dirs []string, cmd transport.Cmd) error {
	cmd.Timeout = job.Unbounded
	return x.whileWriting(ctx, h, dirs, func(ctx context.Context) error { return x.tr.Run(ctx, h.Name, cmd) })
}

// scanBound is how long a member may go through its keys with no sign of progress: the
// bound of a start for each gibibyte.
func (v *view) scanBound(m *Member) time.Duration {
	return v.spec.Timeouts.Start * time.Duration(1+m.DBSize>>30)
}
