package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd/internal/snapfile"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
)

// A SnapshotInfo describes a verified snapshot file.
type SnapshotInfo struct {
	// Path is where the file is on the control node.
	Path string `json:"path"`
	// Size is in bytes.
	Size int64 `json:"size"`
	// SHA256 is the hash of the whole file, as sha256sum prints it.
	SHA256 string `json:"sha256"`
	// Revision is that of the last write which the snapshot holds.
	Revision int64 `json:"revision"`
	// Version is the minor version of the cluster that it was taken from, such
	// as "3.6". It is empty if the snapshot does not say.
	Version string `json:"version"`
	// Auth reports that etcd's authentication was on.
	Auth bool `json:"auth"`
	// PeerURLs are those of the members that the cluster had, sorted.
	PeerURLs []string `json:"peerURLs"`
	// Alarms are those that were raised, such as "NOSPACE".
	Alarms []string `json:"alarms"`
}

// String returns the description as one line for a person.
func (s *SnapshotInfo) String() string {
	text := fmt.Sprintf("%s: revision %d, %s", s.Path, s.Revision, byteSize(s.Size))
	if s.Version != "" {
		text += ", from etcd " + s.Version
	}
	return text
}

func publicInfo(s *snapfile.Info) *SnapshotInfo {
	return &SnapshotInfo{Path: s.Path, Size: s.Size, SHA256: s.SHA256, Revision: s.Revision, Version: s.Version, Auth: s.Auth, PeerURLs: s.PeerURLs, Alarms: s.Alarms}
}

// VerifySnapshot checks that a file is a whole, undamaged snapshot, as [PlanSnapshot]
// and "etcdctl snapshot save" write them, and describes it.
func VerifySnapshot(ctx context.Context, path string) (*SnapshotInfo, error) {
	info, err := snapfile.Verify(ctx, path)
	if err != nil {
		return nil, err
	}
	return publicInfo(info), nil
}

// SnapshotOptions say where [PlanSnapshot] saves.
type SnapshotOptions struct {
	// File is the path on the control node. Missing directories are made, with mode 0700.
	File string
	// Overwrite replaces a file that exists, once the new one is verified.
	Overwrite bool
}

// PlanSnapshot plans to stream a snapshot to the control node. The file has mode
// 0600, and gets its name only once it is verified. No host is changed or locked.
//
// It works on static pods and containers too. Without quorum it takes the data
// of the member that is furthest ahead, and warns.
func PlanSnapshot(ctx context.Context, tr transport.Transport, spec Spec, opts SnapshotOptions) (*keelson.Plan, error) {
	if opts.File == "" {
		return nil, errors.New("no file was named for the snapshot")
	}
	in, err := open(ctx, tr, spec)
	if err != nil {
		return nil, err
	}
	defer in.close()
	in.compareIfCorrupt(ctx)
	return in.assembleReading(ctx, in.classified().planSnapshot(opts, opts.check())), nil
}

// compareIfCorrupt hashes the members' keys under the alarm CORRUPT. Hashing holds
// writes up, but then there are none.
func (in *inspector) compareIfCorrupt(ctx context.Context) {
	in.data = comparison{}
	if in.state.corrupt() {
		in.data = in.compareData(ctx)
	}
}

// errSnapshotExists is wrapped by the refusal that Overwrite lifts.
var errSnapshotExists = errors.New("exists")

// check refuses a path at which something would be lost.
func (o SnapshotOptions) check() error {
	stat, err := os.Lstat(o.File)
	switch {
	case os.IsPathSeparator(o.File[len(o.File)-1]):
		return fmt.Errorf("%s names a directory; name a file for the snapshot", o.File)
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !stat.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file; name a file for the snapshot", o.File)
	case stat.Size() > 0 && !o.Overwrite:
		return fmt.Errorf("%s %w; name another file, or set Overwrite", o.File, errSnapshotExists)
	}
	return nil
}

// takeSnapshot is the work of [PlanSnapshot].
func (x *executor) takeSnapshot(ctx context.Context, opts SnapshotOptions) error {
	if err := opts.check(); err != nil {
		return err
	}
	x.askAgain(ctx)
	info, err := x.saveSnapshot(ctx, opts.File)
	if err == nil {
		x.run.Note(code.Note(code.SnapshotSaved, "", fmt.Sprintf("saved %s; SHA-256 %s", publicInfo(info), info.SHA256), ""))
	}
	return err
}

// askAgain brings the state up to date, as another member may be ahead since the plan was made.
func (x *executor) askAgain(ctx context.Context) {
	if x.issueClientCert(ctx) == nil {
		x.ask(ctx)
	}
}

// saveSnapshot writes a verified snapshot to a file, replacing any that is there.
func (x *executor) saveSnapshot(ctx context.Context, file string) (*snapfile.Info, error) {
	info, err := x.receiveSnapshot(ctx, func(fill func(io.Writer) error) (*snapfile.Info, error) { return snapfile.Save(file, fill) })
	if err == nil {
		x.run.Saved(keelson.Snapshot{Path: info.Path, SHA256: info.SHA256, Revision: info.Revision, Size: info.Size})
	}
	return info, err
}

// receiveSnapshot has keep store what a member sends. If one fails to, it tries the next.
func (x *executor) receiveSnapshot(ctx context.Context, keep func(fill func(io.Writer) error) (*snapfile.Info, error)) (*snapfile.Info, error) {
	const action = "save a snapshot"
	var info *snapfile.Info
	err := x.run.Check("", action, func() error {
		errs := []error{errors.New("no member sent one")}
		x.compareIfCorrupt(ctx)
		for _, m := range x.soundSnapshotSources() {
			var err error
			info, err = keep(func(w io.Writer) error {
				return x.api.Snapshot(ctx, m.at, w, func(total int64) io.Writer { return x.run.Meter("", action, total) })
			})
			_, local := errors.AsType[*fs.PathError](err)
			if err == nil || local || ctx.Err() != nil {
				return err
			}
			errs = append(errs, fmt.Errorf("%s: %w", m.label(), err))
		}
		return errors.Join(errs...)
	})
	return info, err
}
