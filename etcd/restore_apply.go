package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/etcd/internal/journal"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/option"
	"github.com/keelson/keelson/internal/staticpod"
	"github.com/keelson/keelson/transport"
)

// A restoreExecutor carries a restoration out on the executor's own hosts.
type restoreExecutor struct {
	*executor
	restoration
}

// work turns one stage of a restore into the work of an op.
func (r *restoration) work(stage func(*restoreExecutor, context.Context) error) work {
	return func(ctx context.Context, x *executor) error {
		own := *r
		own.leaving = x.ownAll(r.leaving)
		own.members = nil
		for _, m := range r.members {
			live := *m
			live.host = x.own(m.host)
			if live.host.nextWAL.dir != m.host.nextWAL.dir {
				live.host.nextWAL = m.host.nextWAL
			}
			own.members = append(own.members, &live)
		}
		return stage(&restoreExecutor{x, own}, ctx)
	}
}

func (r *restoration) each(do func(*restoredMember) error) error {
	return job.Each(len(r.members), 0, func(i int) error { return do(r.members[i]) })
}

func (r *restoration) record(m *restoredMember, stage string) journal.Record {
	return journal.Record{Job: journal.Restore, Stage: stage, Snapshot: r.snapshot.SHA256, Token: r.clusterToken, Revision: r.revision, From: r.version, Name: m.name()}
}

// prepare makes every member's new data, while the old cluster runs on.
func (r *restoreExecutor) prepare(ctx context.Context) error {
	content, flags := r.snapshot.Content(), []string(nil)
	var amendedTo int64
	if canBumpRevision(r.version) {
		flags = []string{"--bump-revision=" + strconv.FormatInt(r.revision-r.snapshot.LastStored, 10), "--mark-compacted"}
	} else {
		amendedTo = r.revision
	}
	if amendedTo > 0 || len(r.snapshot.Alarms) > 0 {
		var discard func()
		err := r.run.Check("", "amend a copy of the snapshot", func() (err error) {
			content, discard, err = r.snapshot.Amended(ctx, amendedTo)
			return err
		})
		if err != nil {
			return err
		}
		defer discard()
	}
	return r.each(func(m *restoredMember) error {
		const action = "restore into a scratch directory"
		return r.run.Check(m.host.Name, action, func() error {
			return r.prepareMember(ctx, m, metered(content, r.run.Meter(m.host.Name, action, content.Size)), flags)
		})
	})
}

func (r *restoreExecutor) prepareMember(ctx context.Context, m *restoredMember, snapshot transport.Content, flags []string) error {
	h := m.host
	tool := cmp.Or(m.tool, h.stagedTool, h.staged(r.version, restoreTools(r.version)[0]))
	dirs := h.restoreDirs()
	h.leftovers = true
	if err := r.removeAll(ctx, h, dirs...); err != nil {
		return err
	}
	if err := r.ensure(ctx, r.prepareNeeds(h)...); err != nil {
		return err
	}
	var files []transport.File
	for _, dir := range dirs {
		files = append(files, privateDir(dir))
	}
	if err := r.tr.Write(ctx, h.Name, files...); err != nil {
		return err
	}
	copied := path.Join(dirs[0], "snapshot.db")
	// The tool checks the hash with which a snapshot ends, and syncs what it makes of it.
	if err := r.tr.Write(ctx, h.Name, transport.File{Path: copied, Mode: 0o600, Content: snapshot, NoSync: true, NoHash: true}); err != nil {
		return err
	}
	if err := r.ensure(ctx, r.restoredNeeds(h)...); err != nil {
		return err
	}
	args := append([]string{
		asCommand(tool), "snapshot", "restore", copied, "--data-dir=" + h.restoredData(), "--name=" + m.name(),
		"--initial-advertise-peer-urls=" + strings.Join(m.peerURLs(), ","),
		"--initial-cluster=" + strings.Join(r.peers(), ","), "--initial-cluster-token=" + r.clusterToken,
	}, flags...)
	if wal := h.restoredWAL(); wal != "" {
		args = append(args, "--wal-dir="+wal)
	}
	if err := r.runWriting(ctx, h, dirs, transport.Cmd{Args: args, Env: []string{"ETCDCTL_API=3"}}); err != nil {
		return err
	}
	// The sooner the copy goes, the less of it the host has written to its disk.
	if err := r.tr.Write(ctx, h.Name, transport.File{Path: copied, Kind: transport.Absent, NoSync: true}); err != nil {
		return err
	}
	if user := m.user(); user != "" {
		return r.tr.Run(ctx, h.Name, transport.Cmd{Args: append([]string{"chown", "-R", user}, dirs...)})
	}
	return nil
}

// checkAccess makes sure that the control node will be able to call the new cluster.
func (r *restoreExecutor) checkAccess(ctx context.Context) error {
	if err := r.issueClientCert(ctx); err != nil {
		return err
	}
	return r.each(func(m *restoredMember) error {
		err := r.api.CheckDial(ctx, etcdapi.Endpoint{Via: m.host.Name, URL: firstOf(m.clientURLs())})
		if errors.Is(err, transport.ErrNoForwarding) {
			return option.Suggest(option.DirectDial, fmt.Errorf("%w; allow TCP forwarding in sshd, or have the transport dial directly", err))
		}
		return nil // Nothing need listen there yet.
	})
}

// begin records what a second run could no longer ask the old members: their
// names, their version and their revision.
func (r *restoreExecutor) begin(ctx context.Context) error {
	if err := r.checkAccess(ctx); err != nil {
		return err
	}
	return interruptedRestore(r.each(func(m *restoredMember) error {
		return r.run.Change(m.host.Name, "record the restore", func() error { return r.openRecord(ctx, m.host, r.record(m, journal.StageStopping)) })
	}))
}

// stopControlPlanes stops the static pods that cache the old data.
func (r *restoreExecutor) stopControlPlanes(ctx context.Context) error {
	return interruptedRestore(eachHost(r.podHosts(), func(h *Host) error {
		return r.run.Change(h.Name, "stop the control plane", func() error { return r.stopControlPlane(ctx, h) })
	}))
}

// dismiss stops the old members that do not stay. They go first: once the others
// have stopped, no member list would lead a second run to them.
func (r *restoreExecutor) dismiss(ctx context.Context) error {
	return interruptedRestore(stopLeaderLast(r.leaving, func(h *Host) error {
		return r.run.Change(h.Name, "stop etcd for good and move its data aside", func() error {
			if err := r.unschedule(ctx, h); err != nil {
				return err
			}
			if err := r.setAside(ctx, h); err != nil {
				return err
			}
			return r.closeRecord(ctx, h)
		})
	}))
}

// setAside stops a host's etcd, moves its data and says where that went.
func (r *restoreExecutor) setAside(ctx context.Context, h *Host) error {
	had := h.HasData
	if err := r.decommission(ctx, h); err != nil {
		return err
	}
	if had {
		r.run.Note(code.Note(code.DataMovedAside, h.Name, "the old data is in "+path.Join(h.DataDir, "member")+h.aside, ""))
	}
	return nil
}

// stop ends every old member, and keeps a reboot from starting it.
func (r *restoreExecutor) stop(ctx context.Context) error {
	return interruptedRestore(stopLeaderLast(filter(r.hosts(), (*Host).Installed), func(h *Host) error {
		return r.run.Change(h.Name, "stop etcd", func() error { return r.disableService(ctx, h) })
	}))
}

// stopLeaderLast stops hosts together, and the leader's when they are done. A leader
// that is stopped along with its transferee waits many seconds for it to take over.
func stopLeaderLast(hosts []*Host, stop func(*Host) error) error {

	if err := eachHost(filter(hosts, func(h *Host) bool { return !h.leads() }), stop); err != nil {
		return err
	}
	return eachHost(filter(hosts, (*Host).leads), stop)
}

// swap gives every member its restored data and the settings that go with it.
func (r *restoreExecutor) swap(ctx context.Context) error {
	return interruptedRestore(r.each(func(m *restoredMember) error {
		return r.run.Change(m.host.Name, "put the restored data in place", func() error {
			if err := r.setAside(ctx, m.host); err != nil {
				return err
			}
			return r.swapMember(ctx, m, r.peerSettings(m))
		})
	}))
}

func (r *restoreExecutor) swapMember(ctx context.Context, m *restoredMember, peers map[string]string) error {
	h := m.host
	var files []transport.File
	if m.kept {
		if m.tool == "" {
			files = h.putInPlace(r.version)
		}
		files = append(files, h.observed.EnvUpdate(r.keptFile(m, r.imageFor(h, r.version))))
	} else if err := r.writeMemberFiles(ctx, m.newcomer, r.record(m, journal.StageStopping), peers); err != nil {
		return err
	}
	if len(h.restoreDirs()) > 1 {
		files = append(files, moved(h.restoredWAL(), h.nextWAL.dir))
	}
	// The record goes last, as it vouches for all the rest.
	files = append(files, moved(path.Join(h.restoredData(), "member"), path.Join(h.DataDir, "member")), r.record(m, journal.StageSwapped).File(r.spec.recordPath()))
	return r.tr.Write(ctx, h.Name, files...)
}

// start starts the members that do not run, and waits for the cluster.
func (r *restoreExecutor) start(ctx context.Context) error {
	if err := r.issueClientCert(ctx); err != nil {
		return interruptedRestore(err)
	}
	err := r.startTogether(ctx, r.newcomers(), func(n newcomer) bool { return n.host.running() })
	if err == nil {
		err = r.run.Check("", "check the new cluster", func() error { return r.verify(ctx) })
	}
	return interruptedRestore(err)
}

// verify makes sure that the members serve, and from the restored data.
func (r *restoreExecutor) verify(ctx context.Context) error {
	if err := r.awaitFormed(ctx, len(r.members)); err != nil {
		return err
	}
	if m := first(r.state.Members, func(m *Member) bool { return m.Revision < r.revision }); m != nil {
		return fmt.Errorf("%s is at revision %d, below the %d of the restored data", m.label(), m.Revision, r.revision)
	}
	return nil
}

// finish records the restore as done, on all hosts or on none.
func (r *restoreExecutor) finish(ctx context.Context) error {
	err := r.each(func(m *restoredMember) error { return r.closeRestore(ctx, m.host, r.record(m, journal.StageSwapped)) })
	if err != nil {
		// Were only a lost host's record open, a rerun would pass for a new restore.
		_ = r.each(func(m *restoredMember) error { return r.openRecord(ctx, m.host, r.record(m, journal.StageSwapped)) })
		return interruptedRestore(err)
	}
	text := fmt.Sprintf("the cluster is back at the data of revision %d, under revision %d, and its clients may hold newer state", r.snapshot.Revision, r.revision)
	r.run.Note(code.Note(code.ClientsHoldNewerState, "", text, r.restartClientsRemedy(r.hosts())))
	for _, h := range r.hosts() {
		if n, missing := h.missingSiblingsNote(); missing {
			r.run.Note(n)
		}
	}
	err = eachHost(filter(r.hosts(), func(h *Host) bool { return h.observed.Pod.StackedAPIServer }), func(h *Host) error {
		return r.run.Check(h.Name, "wait for the API server", func() error { return r.awaitAPIServer(ctx, r.pod(h).Sibling(staticpod.APIServer)) })
	})
	if err != nil {
		return fmt.Errorf("etcd is restored, but %w", err)
	}
	return nil
}

// interruptedRestore adds to an error what to do about a restore that is half done.
func interruptedRestore(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w\nthe restore is not finished, and no data was deleted; run it again", err)
}

// closeRestore leaves a record of the finished restore, by which a repeat is noticed. Before
// that, a static-pod host gets a kubelet that has not seen the old data, and its control plane.
func (x *executor) closeRestore(ctx context.Context, h *Host, rec journal.Record) error {
	return x.run.Change(h.Name, finishRestore, func() error {
		if h.inPod() {
			if err := staticpod.RestartKubelet(ctx, x.tr, h.Name); err != nil {
				return err
			}
		}
		if err := x.startControlPlane(ctx, h); err != nil {
			return err
		}
		return x.recordDone(ctx, h, rec)
	})
}
