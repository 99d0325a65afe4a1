package etcd

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/etcd/internal/raftsnap"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// checkEachWAL runs check on as few hosts as cover the WALs of all, since it takes seconds for each gibibyte.
//
// A member replays the entries after the raft snapshot that it loads. Members that have caught
// up hold the same entries, so the one whose snapshot is oldest replays all that any does.
// In any doubt, a member gets a check of its own.
func (x *executor) checkEachWAL(ctx context.Context, hosts []*Host, check func(*Host) error) error {
	starts := x.readReplayStarts(ctx, hosts)
	if starts == nil {
		return eachHost(hosts, check)
	}
	oldest := slices.MinFunc(hosts, func(a, b *Host) int { return strings.Compare(starts[a].snapshot, starts[b].snapshot) })
	covered := filter(hosts, func(h *Host) bool { return h != oldest && starts[h].certain })
	err := eachHost(filter(hosts, func(h *Host) bool { return !slices.Contains(covered, h) }), check)
	if err != nil || len(covered) == 0 {
		return err
	}
	// If it has saved another meanwhile, its check may have begun there.
	now, err := x.newestRaftSnapshot(ctx, oldest, oldest.snapPath())
	if err == nil && now == starts[oldest].snapshot {
		return nil
	}
	return eachHost(covered, check)
}

// A replayStart is where a member would begin to replay its WAL.
type replayStart struct {
	// snapshot is the name of its newest raft snapshot, or "". Names sort by term and index.
	snapshot string
	// certain reports that etcd would load no older one, and would find no v2 data in it.
	certain bool
}

// readReplayStarts returns nil unless there are several hosts, and all have caught up and can be read.
func (x *executor) readReplayStarts(ctx context.Context, hosts []*Host) map[*Host]replayStart {
	x.ask(ctx)
	caughtUp := func(h *Host) bool { return h.Member != nil && h.Member.Err == nil && !h.Member.Learner }
	if len(filter(hosts, caughtUp)) < max(2, len(hosts)) {
		return nil
	}
	starts := make([]replayStart, len(hosts))
	err := job.Each(len(hosts), 0, func(i int) (err error) {
		starts[i], err = x.readReplayStart(ctx, hosts[i])
		return err
	})
	if err != nil {
		return nil
	}
	byHost := map[*Host]replayStart{}
	for i, h := range hosts {
		byHost[h] = starts[i]
	}
	return byHost
}

func (x *executor) readReplayStart(ctx context.Context, h *Host) (replayStart, error) {
	file, err := x.readRaftSnapshot(ctx, h, h.snapPath())
	if err != nil || !file.Exists {
		return replayStart{certain: true}, err
	}
	a, err := x.read(ctx, h, transport.Query{Want: transport.Processes, Name: "etcd"})
	// etcd passes over a snapshot that is damaged, or that a crash kept out of the WAL.
	// Whichever process saved this one has not crashed if it still runs.
	saverRuns := slices.ContainsFunc(a.About(transport.Processes, "etcd").Processes, func(p transport.Process) bool {
		return p.PID == h.observed.PID() && file.ModTime.After(p.Started.Add(time.Second))
	})
	return replayStart{path.Base(file.Path), saverRuns && raftsnap.Intact(file.Data) && !raftsnap.MayHoldV2Data(file.Data)}, err
}

// newestRaftSnapshot returns the name of the newest raft snapshot in a directory, or "".
func (x *executor) newestRaftSnapshot(ctx context.Context, h *Host, dir string) (string, error) {
	listing, err := x.read(ctx, h, transport.Query{Want: transport.List, Name: dir})
	snapshots := matching(listing.About(transport.List, dir), "*.snap")
	if err != nil || len(snapshots) == 0 {
		return "", err
	}
	return path.Base(snapshots[len(snapshots)-1].Path), nil // they are named by term and index
}

// readRaftSnapshot returns the newest raft snapshot in a directory, which need not have one.
func (x *executor) readRaftSnapshot(ctx context.Context, h *Host, dir string) (transport.Info, error) {
	name, err := x.newestRaftSnapshot(ctx, h, dir)
	if name == "" {
		return transport.Info{}, err
	}
	newest := path.Join(dir, name)
	content, err := x.read(ctx, h, transport.Query{Want: transport.Contents, Name: newest})
	return content.About(transport.Contents, newest), err
}
