package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/keelson/keelson/etcd/internal/raftsnap"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// What etcdutl can find. It reads the last raft snapshot, and looks for v2 requests
// in the WAL after it without applying them.
var (
	// errV2Data is data in the raft snapshot that no later request can have deleted.
	errV2Data = errors.New("it holds some")
	// errV2Requests may be health probes, or writes.
	errV2Requests = errors.New("its WAL holds v2 requests, at which etcd 3.6 would panic")
	// errV2Both is data in the raft snapshot, which later requests may have deleted.
	errV2Both = errors.New("it holds some, and v2 requests still arrive")
)

const (
	// defaultSnapshotCount is that of etcd 3.4 and 3.5.
	defaultSnapshotCount = 100_000
	// snapshotCallers is how many requests are in flight while a raft snapshot is forced.
	snapshotCallers = 64
	// snapshotMargin is how many more are sent, as members save it in the background.
	snapshotMargin = 2 * snapshotCallers
)

// verifyV2 makes sure that the hosts' v2 stores hold no data. Where v2 requests in a
// WAL leave that open, it has the members apply them to a raft snapshot and looks
// again. The last check before the upgrade is final, and accepts no later request.
func (x *executor) verifyV2(ctx context.Context, hosts []*Host, etcdutl map[string]string, final bool) error {
	var undecided atomic.Bool
	err := x.checkEachWAL(ctx, hosts, func(h *Host) error {
		return x.run.Check(h.Name, v2CheckAction, func() error {
			found := x.checkV2(ctx, h, etcdutl[h.Name])
			if !errors.Is(found, errV2Requests) && !errors.Is(found, errV2Both) {
				return x.judgeV2(h, found, final)
			}
			x.run.Info(h.Name, "its WAL holds v2 requests, so the check is repeated after a raft snapshot")
			undecided.Store(true)
			return nil
		})
	})
	if err != nil || !undecided.Load() {
		return err
	}
	if err := x.run.Check("", "save a raft snapshot", func() error { return x.forceRaftSnapshot(ctx) }); err != nil {
		return err
	}
	return x.checkEachWAL(ctx, hosts, func(h *Host) error {
		return x.run.Check(h.Name, v2CheckAction, func() error { return x.judgeV2(h, x.checkV2(ctx, h, etcdutl[h.Name]), final) })
	})
}

// judgeV2 returns the error, if any, with which a finding stops the run.
func (x *executor) judgeV2(h *Host, found error, final bool) error {
	switch {
	case errors.Is(found, errV2Data), errors.Is(found, errV2Both):
		const remedy = "with enable-v2 on, copy what you need and delete the v2 keys (also those that start with an underscore), users and roles"
		x.run.Note(code.Note(code.V2Data, h.Name, "the v2 store holds data", remedy))
		return fmt.Errorf("%w; %s", found, remedy)
	case errors.Is(found, errV2Requests) && !final:
		return nil
	}
	return found
}

// forceRaftSnapshot makes every member save a raft snapshot, so that no start replays
// what is in its WAL now. etcd has no call for that, and saves one after
// snapshot-count entries. Filling those with reads needs no restart and no setting
// that an interrupted run would leave behind.
func (x *executor) forceRaftSnapshot(ctx context.Context) error {
	if err := x.awaitHealthy(ctx); err != nil {
		return err
	}
	var entries uint64
	for _, h := range filter(x.state.Hosts, (*Host).running) {
		count, _ := strconv.ParseUint(h.observed.Settings()["ETCD_SNAPSHOT_COUNT"], 10, 64)
		entries = max(entries, cmp.Or(count, defaultSnapshotCount)+snapshotMargin)
	}
	x.run.Info("", fmt.Sprintf("sending %d reads through raft, so that a raft snapshot covers the v2 requests in the WAL", entries))
	var sent atomic.Uint64
	for sent.Load() < entries {
		// An election fails the requests in flight, and is waited out.
		err := x.await(ctx, func(ctx context.Context) error {
			if err := x.state.allHealthy(); err != nil {
				return err
			}
			at := x.state.leader().at
			batchEnd := min(entries, sent.Load()+16*snapshotCallers)
			return job.Each(snapshotCallers, 0, func(int) error {
				for sent.Load() < batchEnd {
					if err := x.api.ReadThroughRaft(ctx, at); err != nil {
						return err
					}
					sent.Add(1)
				}
				return nil
			})
		})
		if err != nil {
			return err
		}
	}
	return x.awaitHealthy(ctx)
}

// checkV2 runs etcdutl's check on a copy of a member's WAL and raft snapshots, as
// it cannot open those in use. It deletes the copy at once.
func (x *executor) checkV2(ctx context.Context, h *Host, etcdutl string) error {
	h.leftovers = true
	verdict := x.addHiddenV2Keys(ctx, h, x.checkV2Copy(ctx, h, etcdutl))
	if ctx.Err() != nil {
		return cmp.Or(verdict, context.Cause(ctx)) // The end of the run deletes the copy, if it still has the lock.
	}
	return cmp.Or(x.removeAll(ctx, h, x.v2CheckDir()), verdict)
}

func (x *executor) checkV2Copy(ctx context.Context, h *Host, etcdutl string) error {
	err := x.copyWAL(ctx, h)
	if _, ok := errors.AsType[*transport.ExitError](err); ok {
		err = x.copyWAL(ctx, h) // etcd purges old files as it goes
	}
	if err != nil {
		return err
	}
	var out, complaint limitedText
	args := []string{asCommand(etcdutl), "check", "v2store", "--data-dir", x.v2CheckDir()}
	err = x.tr.Run(ctx, h.Name, transport.Cmd{Args: args, Stdout: &out, Stderr: &complaint})
	if exit, ok := errors.AsType[*transport.ExitError](err); ok {
		said := strings.TrimSpace(cmp.Or(exit.Stderr, string(out)))
		switch verdict := string(out) + string(complaint); {
		case strings.Contains(verdict, "detected custom v2 content in both"):
			return errV2Both
		case strings.Contains(verdict, "detected custom v2 content in WAL"):
			return errV2Requests
		case strings.Contains(verdict, "detected custom"):
			return errV2Data
		}
		return fmt.Errorf("%s could not tell: %s", etcdutl, lastLine(said))
	}
	return err
}

func (x *executor) copyWAL(ctx context.Context, h *Host) error {
	sources := map[string]string{"snap": h.snapPath(), "wal": h.walPath()}
	a, err := x.read(ctx, h, transport.Query{Want: transport.List, Name: sources["snap"]}, transport.Query{Want: transport.List, Name: sources["wal"]})
	if err != nil {
		return err
	}
	if err := x.removeAll(ctx, h, x.v2CheckDir()); err != nil {
		return err
	}
	member := path.Join(x.v2CheckDir(), "member")
	if err := x.tr.Write(ctx, h.Name, privateDir(x.v2CheckDir()), privateDir(member), privateDir(member+"/snap"), privateDir(member+"/wal")); err != nil {
		return err
	}
	for _, kind := range []string{"snap", "wal"} {
		files := matching(a.About(transport.List, sources[kind]), "*."+kind)
		switch {
		case len(files) > 0:
			if err := x.ensure(ctx, x.v2CheckNeed(h, sizeOf(files))); err != nil {
				return err
			}
			cmd := transport.Cmd{Args: slices.Concat([]string{"cp", "-a"}, pathsOf(files), []string{path.Join(member, kind)})}
			if err := x.runWriting(ctx, h, []string{member}, cmd); err != nil {
				return err
			}
		case kind == "wal":
			return fmt.Errorf("%s holds no WAL, and the check would pass for want of one", sources[kind])
		}
	}
	return nil
}

func lastLine(text string) string { return text[strings.LastIndexByte(text, '\n')+1:] }

// addHiddenV2Keys corrects etcdutl's verdict on the copy of a host's data. Neither it
// nor etcd 3.6 sees hidden keys, so an upgrade would lose them without a word.
func (x *executor) addHiddenV2Keys(ctx context.Context, h *Host, verdict error) error {
	if verdict != nil && !errors.Is(verdict, errV2Requests) {
		return verdict
	}
	newest, err := x.readRaftSnapshot(ctx, h, path.Join(x.v2CheckDir(), "member", "snap"))
	switch {
	case err != nil:
		return err
	case !raftsnap.HoldsHiddenV2Key(newest.Data):
		return verdict
	case verdict != nil:
		return errV2Both
	}
	return errV2Data
}
