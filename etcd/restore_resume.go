package etcd

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// holdsRestoredData reports whether a restore has put its data in place on a host.
func (h *Host) holdsRestoredData() bool {
	return h.Err == nil && h.record.Job == jobRestore && h.record.Stage == stageSwapped && h.HasData
}

// peersDigest ends the new cluster's token. It tells a later run which members
// the data was made for, where discovery or the unit keeps that out of the settings.
func (r *restore) peersDigest() string {
	sum := sha256.Sum256([]byte(strings.Join(r.peers(), ",")))
	return fmt.Sprintf("-%x", sum[:4])
}

// resumes reports whether a member's data is what this very restore would make.
func (r *restore) resumes(m *restoredMember) bool {
	h, rec := m.host, m.host.record
	sameData := h.holdsRestoredData() && rec.Snapshot == r.snapshot.SHA256 && rec.Token == r.members[0].host.record.Token
	samePeers := strings.HasSuffix(rec.Token, r.peersDigest()) || slices.Equal(splitList(h.stored()[envInitialCluster]), r.peers())
	canChangePatch := h.Unfinished != "" && h.RunningVersion == "" && minorOf(rec.From) == minorOf(r.version)
	sameVersion := h.DiskVersion == r.version || canChangePatch
	removed := r.state.leader() != nil && h.Member == nil
	return sameData && samePeers && sameVersion && !removed && m.kept && h.nextWAL.dir == h.walDir
}

// startedBefore reports whether an earlier restore's cluster may have taken
// writes, and this run may be meant as no more than its rerun.
func (r *restore) startedBefore() bool {
	return slices.ContainsFunc(r.state.Hosts, func(h *Host) bool {
		switch {
		case !h.holdsRestoredData():
			return false
		case h.Unfinished != "":
			// A restore disables each unit before the swap, and enables it just before the start.
			return h.running() || h.unit.Enabled
		}
		return h.record.Snapshot == r.snapshot.SHA256 && r.state.leader() != nil
	})
}

func (r *restore) refuseToStartOver(a *agenda) {
	const again = "; to discard its writes, set Again"
	if r.state.leader() != nil {
		a.Block(code.RestoredClusterStarted, "", "the cluster of an earlier restore serves, and this restore would discard what it has taken",
			"replace or remove any member that it has lost, or run the earlier restore as it was"+again)
		return
	}
	a.Block(code.RestoredClusterStarted, "", "the cluster of an interrupted restore was started, and this restore would discard whatever it has taken",
		"bring its hosts back and run that restore as it was, or take a snapshot from a member that answers"+again)
}

// decideRefitting plans to give the binary and the settings of this run to a member
// that does not answer. Those of the last run may be why. Its data stays.
func (r *restore) decideRefitting(a *agenda, m *restoredMember) {
	h := m.host
	file := h.file.with(h.unpinned(overlay(m.env, r.peerSettings(m))))
	otherBinary := h.DiskVersion != r.version
	if h.RunningVersion != "" || file == h.file && !otherBinary {
		return
	}
	step := keelson.Step{Host: h.Name, Action: "correct etcd's files", Reason: "it is down, and they differ from this run's", Details: describeChanges(h.file.values(), file.values(), nil)}
	a.needs(h.envNeeds()...)
	files := []transport.File{h.envUpdate(file)}
	if otherBinary {
		a.need(h, r.version)
		files = append(h.putInPlace(r.version), files...)
		step.Details = append(step.Details, "install etcd "+r.version)
	}
	a.add(func(ctx context.Context, run *job.Run) error {
		return cutShort(run.Change(h.Name, step.Action, func() error {
			if err := r.stopService(ctx, h); err != nil {
				return err
			}
			return r.tr.Write(ctx, h.Name, files...)
		}))
	}, step)
}

// peerSettings returns what tells a member of the new cluster.
func (r *restore) peerSettings(m *restoredMember) map[string]string {
	// With "existing", a member that loses its data never founds an empty cluster.
	env := map[string]string{envClusterToken: r.token, envClusterState: "existing"}
	if !usesDiscovery(m.env) {
		env[envInitialCluster] = strings.Join(r.peers(), ",")
	}
	return env
}

// outlivesRestore reports whether a job about one member may go on, though a
// restore was interrupted on h: the restored cluster serves, so it is past undoing.
func (c *cluster) outlivesRestore(h *Host) bool {
	leader := c.state.leader()
	return c.subject != "" && h.record.Stage == stageSwapped && leader != nil && leader.Revision >= h.record.Revision
}

// decideClosingRestore plans to finish an interrupted restore on the members that
// serve, once the job has dealt with the one that it lost.
func (c *cluster) decideClosingRestore(a *agenda) {
	hosts := filter(c.state.Hosts, func(h *Host) bool {
		return h.Unfinished == jobRestore && h.Name != c.subject && h.Member != nil && h.Member.Err == nil
	})
	if len(hosts) == 0 {
		return
	}
	a.add(func(ctx context.Context, run *job.Run) error {
		err := eachHost(hosts, func(h *Host) error { return c.closeRestore(ctx, run, h, h.record) })
		if err == nil {
			run.Note(keelson.Note{Text: "the cluster was restored, and its clients may hold newer state", Remedy: restartClientsRemedy})
		}
		return err
	}, keelson.Step{Action: finishRestore, Reason: "it was interrupted after its cluster began to serve", Details: []string{"what was written since then stays"}})
}

const (
	finishRestore        = "finish the restore"
	restartClientsRemedy = "restart every kube-apiserver, then kube-controller-manager, kube-scheduler and the kubelets, and any other controller"
)

// closeRestore leaves a record of the finished restore, by which a repeat is noticed.
func (c *cluster) closeRestore(ctx context.Context, run *job.Run, h *Host, rec record) error {
	return run.Change(h.Name, finishRestore, func() error {
		a, err := c.read(ctx, h, []transport.Query{{Want: transport.Clock}})
		if err != nil {
			return err
		}
		rec.Done = a.about(transport.Clock, "").Clock.UTC()
		return c.openRecord(ctx, h, rec)
	})
}
