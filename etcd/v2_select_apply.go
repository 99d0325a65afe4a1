package etcd

import (
	"context"
	"path"
	"regexp"
	"slices"

	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// v2Content matches, in a raft snapshot's JSON, anything but the member list and the empty root of the keys.
var v2Content = regexp.MustCompile(`"Path":"/(1/|[^01"])`)

// selectForV2Check returns the hosts whose WAL has to be read, which takes seconds for each gibibyte.
//
// A member replays the entries after its newest raft snapshot. Members that have caught up
// hold the same entries, so the one whose snapshot is oldest replays all that any does.
// Another needs the check only if its own snapshot may hold data. In any doubt, all get it.
func (x *executor) selectForV2Check(ctx context.Context, hosts []*Host) []*Host {
	x.ask(ctx)
	caughtUp := func(h *Host) bool { return h.Member != nil && h.Member.Err == nil && !h.Member.Learner }
	if len(filter(hosts, caughtUp)) < max(2, len(hosts)) {
		return hosts
	}
	names, suspect := make([]string, len(hosts)), make([]bool, len(hosts))
	err := job.Each(len(hosts), 0, func(i int) error {
		newest, err := x.readRaftSnapshot(ctx, hosts[i], hosts[i].snapPath())
		if newest.Exists {
			names[i], suspect[i] = path.Base(newest.Path), v2Content.Match(newest.Data)
		}
		return err
	})
	if err != nil {
		return hosts
	}
	oldest := slices.Index(names, slices.Min(names))
	return filter(hosts, func(h *Host) bool { return h == hosts[oldest] || suspect[slices.Index(hosts, h)] })
}

// readRaftSnapshot returns the newest raft snapshot in a directory, which need not have one.
func (x *executor) readRaftSnapshot(ctx context.Context, h *Host, dir string) (transport.Info, error) {
	listing, err := x.read(ctx, h, transport.Query{Want: transport.List, Name: dir})
	snapshots := matching(listing.About(transport.List, dir), "*.snap")
	if err != nil || len(snapshots) == 0 {
		return transport.Info{}, err
	}
	newest := snapshots[len(snapshots)-1].Path // they are named by term and index
	content, err := x.read(ctx, h, transport.Query{Want: transport.Contents, Name: newest})
	return content.About(transport.Contents, newest), err
}
