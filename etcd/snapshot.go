package etcd

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/status"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// SnapshotOptions say where [PlanSnapshot] saves.
type SnapshotOptions struct {
	// File is the path on the controller. Missing folders are made, with mode 0700.
	File string
	// Overwrite replaces a file that exists, once the new one is verified.
	Overwrite bool
}

// PlanSnapshot plans to stream a snapshot to the controller. The file has mode
// 0600, and gets its name only once it is verified. No host is changed or locked.
//
// It works on static pods and containers too. Without quorum it takes the data
// of the member that is furthest ahead, and warns.
func PlanSnapshot(ctx context.Context, tr transport.Transport, spec Spec, opts SnapshotOptions) (*keelson.Plan, error) {
	if opts.File == "" {
		return nil, errors.New("no file was named for the snapshot")
	}
	c, err := open(ctx, tr, spec)
	if err != nil {
		return nil, err
	}
	defer c.api.close()

	plan := keelson.Plan{Job: "etcd snapshot"}
	if err := opts.check(); err != nil {
		plan.Blockers = append(plan.Blockers, keelson.Note{Text: err.Error()})
	}
	switch sources := c.soundSnapshotSources(ctx); {
	case len(sources) == 0:
		plan.Blockers = append(plan.Blockers, c.state.quorumNote("one survivor serves alone, and can send a snapshot, once it is started with "+envForceNewCluster+"=true"))
		plan.Blockers = append(plan.Blockers, c.state.hostProblems()...)
	default:
		m := sources[0]
		plan.Steps = []keelson.Step{{
			Action: "save a snapshot to " + opts.File, Reason: "asked for",
			Details: []string{fmt.Sprintf("from %s, at revision %d or later, about %s", m.label(), m.Revision, byteSize(m.DBSize))},
		}}
		room := c.verdictOn(ctx, c.snapshotNeed(opts.File))
		plan.Blockers = append(plan.Blockers, room.Blockers...)
		plan.Warnings = append(c.state.hostProblems(), room.Warnings...)
		if m.Err != nil {
			plan.Warnings = append(plan.Warnings, keelson.Note{Host: m.Host, Text: "no member is healthy, so the snapshot may lack writes that only the others have"})
		}
	}
	return job.Plan(plan, nil, func(ctx context.Context, run *job.Run) error {
		defer c.api.close()
		if err := opts.check(); err != nil {
			return err
		}
		// Time has passed since the plan, and another member may be ahead by now.
		if err := c.signIn(ctx); err == nil {
			c.ask(ctx)
		}
		info, err := c.saveSnapshot(ctx, run, opts.File)
		if err == nil {
			run.Note(keelson.Note{Text: fmt.Sprintf("saved %s; SHA-256 %s", info, info.SHA256)})
		}
		return err
	}), nil
}

// check refuses a path at which something would be lost.
func (o SnapshotOptions) check() error {
	switch stat, err := os.Lstat(o.File); {
	case os.IsPathSeparator(o.File[len(o.File)-1]):
		return fmt.Errorf("%s names a folder; name a file for the snapshot", o.File)
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !stat.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file; name a file for the snapshot", o.File)
	case stat.Size() > 0 && !o.Overwrite:
		return fmt.Errorf("%s exists; name another file, or ask for it to be overwritten", o.File)
	}
	return nil
}

// snapshotSources returns the members to take a snapshot from, the best first:
// healthy ones with the leader last, as it has enough to do, or else the one
// that is furthest ahead.
func (s *State) snapshotSources() []*Member {
	if healthy := s.healthyVoters(nil); len(healthy) > 0 {
		return leaderLast(healthy)
	}
	answering := filter(s.voters(), func(m *Member) bool { return m.Version != "" })
	if len(answering) == 0 {
		return nil
	}
	return []*Member{slices.MaxFunc(answering, func(a, b *Member) int { return cmp.Compare(a.AppliedIndex, b.AppliedIndex) })}
}

func leaderLast(members []*Member) []*Member {
	return slices.Concat(filter(members, func(m *Member) bool { return !m.Leader }), filter(members, func(m *Member) bool { return m.Leader }))
}

// saveSnapshot writes a verified snapshot to a file, replacing any that is
// there. If a member fails to send one it tries the next.
func (c *cluster) saveSnapshot(ctx context.Context, run *job.Run, file string) (*SnapshotInfo, error) {
	const action = "save a snapshot"
	info := &SnapshotInfo{Path: file}
	err := run.Check("", action, func() error {
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			return err
		}
		errs := []error{errors.New("no member sent one")}
		for _, m := range c.soundSnapshotSources(ctx) {
			err := info.receive(ctx, func(w io.Writer) error {
				return c.api.snapshot(ctx, m.at, w, func(total int64) io.Writer { return run.Meter("", action, total) })
			})
			if _, local := errors.AsType[*fs.PathError](err); err == nil || local || ctx.Err() != nil {
				return err
			}
			errs = append(errs, fmt.Errorf("%s: %w", m.label(), err))
		}
		return errors.Join(errs...)
	})
	if err != nil {
		return nil, err
	}
	return info, nil
}

// receive has fill write a private file, verifies it, and only then puts it at s.Path.
func (s *SnapshotInfo) receive(ctx context.Context, fill func(io.Writer) error) error {
	dir := filepath.Dir(s.Path)
	part, err := newPart(dir)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(part.Name()) }()
	if err = fill(part); err == nil {
		err = part.Sync()
	}
	if err := cmp.Or(err, part.Close()); err != nil {
		return err
	}
	if err := s.verify(ctx, part.Name()); err != nil {
		return fmt.Errorf("the snapshot that it sent is unusable: %w", err)
	}
	if err := os.Rename(part.Name(), s.Path); err != nil {
		return err
	}
	// Not every system can sync a folder.
	if d, err := os.Open(dir); err == nil {
		_, _ = d.Sync(), d.Close()
	}
	return nil
}

// snapshot copies a member's database to w. The time-out bounds each silence,
// not the whole.
func (c *client) snapshot(ctx context.Context, at endpoint, w io.Writer, meter meterFunc) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(c.timeout, func() { cancel(fmt.Errorf("%s was silent for %v", at.url, c.timeout)) })
	defer silence.Stop()

	l, err := c.link(ctx, at)
	var stream pb.Maintenance_SnapshotClient
	if err == nil {
		stream, err = pb.NewMaintenanceClient(l.ClientConn).Snapshot(ctx, &pb.SnapshotRequest{})
	}
	var progress io.Writer
	for err == nil {
		var part *pb.SnapshotResponse
		silence.Reset(c.timeout)
		if part, err = stream.Recv(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			break
		}
		silence.Stop() // A slow disk is not the member's silence.
		if progress == nil {
			progress = meter.writer(int64(len(part.Blob)) + int64(part.RemainingBytes) + sha256.Size)
		}
		_, err = io.MultiWriter(w, progress).Write(part.Blob)
	}
	c.hangUp(at)
	if s, ok := status.FromError(err); ok {
		err = rpcError{s}
	}
	return cmp.Or(context.Cause(ctx), err)
}
