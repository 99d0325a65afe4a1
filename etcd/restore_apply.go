package etcd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

const restoreScratch = ".keelson-restore"

func newToken() string { return "keelson-" + strings.ToLower(rand.Text()) }

// restoreDirs returns the scratch folders of a restore: one inside the data
// folder, which may be a mount point, and one beside a log that lies elsewhere.
// Putting their content in place is then a rename.
func (h *Host) restoreDirs() []string {
	dirs := []string{path.Join(h.DataDir, restoreScratch)}
	if dir := h.nextWAL.dir; dir != "" && !h.inMemberDir(dir) {
		dirs = append(dirs, dir+restoreScratch)
	}
	return dirs
}

// restoredData returns the data folder that the tool makes.
func (h *Host) restoredData() string { return path.Join(h.restoreDirs()[0], "data") }

// restoredLog returns where the tool puts the log, or "" for its usual place.
func (h *Host) restoredLog() string {
	if dirs := h.restoreDirs(); len(dirs) > 1 {
		return path.Join(dirs[1], "wal")
	} else if h.nextWAL.dir != "" {
		return path.Join(h.restoredData(), strings.TrimPrefix(h.nextWAL.dir, h.DataDir))
	}
	return ""
}

func (r *restore) each(do func(*restoredMember) error) error {
	return job.Each(len(r.members), 0, func(i int) error { return do(r.members[i]) })
}

func (r *restore) record(m *restoredMember, stage string) record {
	return record{Job: jobRestore, Stage: stage, Snapshot: r.snapshot.SHA256, Token: r.token, Revision: r.revision, From: r.version, Name: m.name()}
}

// prepare makes every member's new data, while the old cluster runs on.
func (r *restore) prepare(ctx context.Context, run *job.Run) error {
	content, flags := r.snapshot.content(), []string(nil)
	var amendedTo int64
	if canBumpRevision(r.version) {
		flags = []string{"--bump-revision=" + strconv.FormatInt(r.revision-r.snapshot.lastStored, 10), "--mark-compacted"}
	} else {
		amendedTo = r.revision
	}
	if amendedTo > 0 || len(r.snapshot.Alarms) > 0 {
		var discard func()
		err := run.Check("", "amend a copy of the snapshot", func() (err error) {
			content, discard, err = r.snapshot.amended(ctx, amendedTo)
			return err
		})
		if err != nil {
			return err
		}
		defer discard()
	}
	return r.each(func(m *restoredMember) error {
		const action = "restore into a scratch folder"
		return run.Check(m.host.Name, action, func() error {
			return r.prepareMember(ctx, m, metered(content, run.Meter(m.host.Name, action, content.Size)), flags)
		})
	})
}

func (r *restore) prepareMember(ctx context.Context, m *restoredMember, snapshot transport.Content, flags []string) error {
	h, tool := m.host, m.tool
	if tool == "" {
		tool = h.staged(r.version, restoreTools(r.version)[0])
	}
	dirs := h.restoreDirs()
	h.leftovers = true
	if err := r.removeAll(ctx, h, dirs...); err != nil {
		return err
	}
	var files []transport.File
	for _, dir := range dirs {
		files = append(files, privateDir(dir))
	}
	if err := r.ensure(ctx, r.prepareNeeds(h)...); err != nil {
		return err
	}
	copied := path.Join(dirs[0], "snapshot.db")
	if err := r.tr.Write(ctx, h.Name, append(files, transport.File{Path: copied, Mode: 0o600, Content: snapshot})...); err != nil {
		return err
	}
	if err := r.ensure(ctx, r.restoredNeeds(h)...); err != nil {
		return err
	}
	args := append([]string{
		asCommand(tool), "snapshot", "restore", copied, "--data-dir=" + h.restoredData(), "--name=" + m.name(),
		"--initial-advertise-peer-urls=" + strings.Join(m.peerURLs(), ","),
		"--initial-cluster=" + strings.Join(r.peers(), ","), "--initial-cluster-token=" + r.token,
	}, flags...)
	if log := h.restoredLog(); log != "" {
		args = append(args, "--wal-dir="+log)
	}
	if err := r.tr.Run(ctx, h.Name, transport.Cmd{Args: args, Env: []string{"ETCDCTL_API=3"}, Timeout: r.spec.Timeouts.Start}); err != nil {
		return err
	}
	if user := h.unit.User; user != "" && (m.kept || h.keepsUnit()) {
		return r.tr.Run(ctx, h.Name, transport.Cmd{Args: append([]string{"chown", "-R", user}, dirs...)})
	}
	return nil
}

// checkAccess makes sure that the controller will be able to call the new cluster.
func (r *restore) checkAccess(ctx context.Context, _ *job.Run) error {
	if err := r.signIn(ctx); err != nil {
		return err
	}
	return r.each(func(m *restoredMember) error {
		conn, err := r.tr.Dial(ctx, m.host.Name, addressOf(firstOf(splitList(m.env[envClientURLs]))))
		if err == nil {
			_ = conn.Close()
		} else if errors.Is(err, transport.ErrNoForwarding) {
			return fmt.Errorf("%w; allow TCP forwarding in sshd, or have the transport dial directly", err)
		}
		return nil // Nothing need listen there yet.
	})
}

func addressOf(url string) string {
	_, address, _ := strings.Cut(strings.TrimSuffix(url, "/"), "://")
	return address
}

// begin records what a second run could no longer ask the old members: their
// names, their version and their revision.
func (r *restore) begin(ctx context.Context, run *job.Run) error {
	return cutShort(r.each(func(m *restoredMember) error {
		return run.Change(m.host.Name, "record the restore", func() error { return r.openRecord(ctx, m.host, r.record(m, stageStopping)) })
	}))
}

// dismiss stops the old members that do not stay. They go first: once the others
// have stopped, no member list would lead a second run to them.
func (r *restore) dismiss(ctx context.Context, run *job.Run) error {
	return cutShort(leaderAfter(r.leaving, func(h *Host) error {
		return run.Change(h.Name, "stop etcd for good and move its data aside", func() error {
			if err := r.setAside(ctx, run, h); err != nil {
				return err
			}
			return r.closeRecord(ctx, h)
		})
	}))
}

// setAside stops a host's etcd, moves its data and says where that went.
func (r *restore) setAside(ctx context.Context, run *job.Run, h *Host) error {
	had := h.HasData
	if err := r.vacate(ctx, h); err != nil {
		return err
	}
	if had {
		run.Note(keelson.Note{Host: h.Name, Text: "the old data is in " + path.Join(h.DataDir, "member") + h.asideSuffix()})
	}
	return nil
}

// stop ends every old member, and keeps a reboot from starting it.
func (r *restore) stop(ctx context.Context, run *job.Run) error {
	return cutShort(leaderAfter(filter(r.hosts(), (*Host).Installed), func(h *Host) error {
		return run.Change(h.Name, "stop etcd", func() error { return r.disableService(ctx, h) })
	}))
}

// leaderAfter stops hosts together, and the leader's when they are done. A leader
// that is stopped along with its heir waits many seconds for it to take over.
func leaderAfter(hosts []*Host, stop func(*Host) error) error {
	leads := func(h *Host) bool { return h.Member != nil && h.Member.Leader }
	if err := eachHost(filter(hosts, func(h *Host) bool { return !leads(h) }), stop); err != nil {
		return err
	}
	return eachHost(filter(hosts, leads), stop)
}

// swap gives every member its restored data and the settings that go with it.
func (r *restore) swap(ctx context.Context, run *job.Run) error {
	return cutShort(r.each(func(m *restoredMember) error {
		return run.Change(m.host.Name, "put the restored data in place", func() error {
			if err := r.setAside(ctx, run, m.host); err != nil {
				return err
			}
			return r.swapMember(ctx, m, r.peerSettings(m))
		})
	}))
}

func (r *restore) swapMember(ctx context.Context, m *restoredMember, peers map[string]string) error {
	h := m.host
	var files []transport.File
	if m.kept {
		if m.tool == "" {
			files = h.putInPlace(r.version)
		}
		files = append(files, h.envUpdate(h.file.with(h.unpinned(overlay(m.env, peers)))))
	} else if err := r.layDown(ctx, m.newcomer, r.record(m, stageStopping), peers); err != nil {
		return err
	}
	if len(h.restoreDirs()) > 1 {
		files = append(files, moved(h.restoredLog(), h.nextWAL.dir))
	}
	// The record goes last, as it vouches for all the rest.
	files = append(files, moved(path.Join(h.restoredData(), "member"), path.Join(h.DataDir, "member")), r.recordFile(r.record(m, stageSwapped)))
	return r.tr.Write(ctx, h.Name, files...)
}

// unpinned returns settings for the environment file. What the unit gives stays
// as the file has it, since etcd refuses a setting that comes as a flag too.
func (h *Host) unpinned(env map[string]string) map[string]string {
	env, own := overlay(env), h.file.values()
	for name := range h.pinned {
		if delete(env, name); own[name] != "" {
			env[name] = own[name]
		}
	}
	return env
}

// start starts the members that do not run, and waits for the cluster.
func (r *restore) start(ctx context.Context, run *job.Run) error {
	if err := r.signIn(ctx); err != nil {
		return cutShort(err)
	}
	// The members wait for each other, so one that cannot start ends the wait of all.
	waiting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	err := r.each(func(m *restoredMember) error {
		h := m.host
		return run.Change(h.Name, "start etcd", func() (err error) {
			if h.running() {
				err = r.enableService(ctx, h)
			} else {
				err = r.startService(ctx, h)
			}
			if err == nil {
				err = r.failedStart(waiting, h, r.awaitUp(waiting, h, 0, r.version))
			}
			if err != nil {
				giveUp(errors.New("another member failed to start"))
			}
			return err
		})
	})
	if err == nil {
		err = run.Check("", "check the new cluster", func() error { return r.verify(ctx) })
	}
	return cutShort(err)
}

// verify makes sure that the members serve, and from the restored data.
func (r *restore) verify(ctx context.Context) error {
	if err := r.awaitFormed(ctx, len(r.members)); err != nil {
		return err
	}
	if m := first(r.state.Members, func(m *Member) bool { return m.Revision < r.revision }); m != nil {
		return fmt.Errorf("%s is at revision %d, below the %d of the restored data", m.label(), m.Revision, r.revision)
	}
	return nil
}

// finish records the restore as done, on all hosts or on none.
func (r *restore) finish(ctx context.Context, run *job.Run) error {
	err := r.each(func(m *restoredMember) error { return r.closeRestore(ctx, run, m.host, r.record(m, stageSwapped)) })
	if err != nil {
		// Were only a lost host's record open, a rerun would pass for a new restore.
		_ = r.each(func(m *restoredMember) error { return r.openRecord(ctx, m.host, r.record(m, stageSwapped)) })
		return cutShort(err)
	}
	run.Note(keelson.Note{
		Text:   fmt.Sprintf("the cluster is back at the data of revision %d, under revision %d, and its clients may hold newer state", r.snapshot.Revision, r.revision),
		Remedy: restartClientsRemedy,
	})
	return r.tellClients(ctx, run)
}

// cutShort adds to an error what to do about a restore that is half done.
func cutShort(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w\nthe restore is not finished, and no data was deleted; run it again", err)
}
