package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/lease"
	"github.com/keelson/keelson/internal/service"
	"github.com/keelson/keelson/transport"
)

// A repair carries out one node's cure.
//
// It can be cut anywhere, so each thing that it leaves can be seen by the next
// plan: a token by its label, a cordon by its mark, and a host that it has begun
// on by the marker, which is written first and removed last.
type repair struct {
	*session
	*cure

	// credential is what the kubelet bootstraps with, as the user requester.
	credential Credential
	requester  string
	// before is the host as it was backed up.
	before *Host
	// fallback is the backup to go back to, and backupPath its place on the host.
	fallback   backup
	backupPath string
	// earlier holds the UIDs of the requests from before our restart.
	earlier map[string]bool
	// started is when the kubelet that is to be judged started, once that has been seen.
	started time.Time

	// Each of these is set before the call that may make it true, since a call
	// that fails may still have had its effect.
	madeToken, marked, cordoned, stopped bool
	// settled reports that the host holds what it came for, so that going back would lose it.
	settled bool
}

// do holds the host's lock, unless it only approves.
func (r *repair) do(ctx context.Context) error {
	if !r.tidy {
		return r.recover(ctx)
	}
	lock := lease.Request{Hosts: []string{r.Name}, Dir: lockDir, Job: rebootstrap, Waiting: r.run.Info}
	held := false
	err := lease.Hold(ctx, r.tr, lock, func(ctx context.Context) error {
		held = true
		return r.mend(ctx)
	})
	if !held {
		return r.run.Check(r.Name, "take the lock", func() error { return err })
	}
	return err
}

func (r *repair) mend(ctx context.Context) (err error) {
	if err = r.prepare(ctx); err == nil {
		err = r.recover(ctx)
	}
	if err == nil {
		err = r.finish(ctx)
	}

	// What follows must happen after a Ctrl-C too.
	ctx, cancel := job.Cleanup(ctx, r.spec.Timeout+r.spec.StopGrace+6*r.spec.RequestTimeout)
	defer cancel()
	if err != nil {
		err = errors.Join(err, r.retreat(ctx))
	}
	if r.madeToken || r.hasToken {
		err = errors.Join(err, r.deleteTokens(ctx, r.Name))
	}
	return err
}

// prepare does all that comes before the kubelet asks for certificates.
func (r *repair) prepare(ctx context.Context) error {
	if r.bootstraps() && r.marker.present() {
		if err := r.run.Check(r.Name, "look at the earlier repair", func() error { return r.catchUp(ctx) }); err != nil {
			return err
		}
	}
	if !r.restarts() {
		if !r.marker.present() || !r.Started.IsZero() {
			return nil
		}
		// An earlier run was cut while it had the kubelet stopped.
		return r.run.Change(r.Name, "start the kubelet", func() error { return r.start(ctx) })
	}
	if r.bootstraps() {
		if err := r.run.Check(r.Name, actionProve, func() error { return r.getCredential(ctx) }); err != nil {
			return err
		}
	}
	if err := r.run.Change(r.Name, actionBackUp, func() error { return r.backUp(ctx) }); err != nil {
		return err
	}
	if r.bootstraps() && r.Status.Registered {
		if err := r.vacate(ctx); err != nil {
			return err
		}
	}
	return r.run.Change(r.Name, r.actionRestart(), func() error { return r.restart(ctx) })
}

// catchUp drops the bootstrap from the cure if the one that a cut run began has
// succeeded since the plan was made, as it can while that run's lock lapses.
func (r *repair) catchUp(ctx context.Context) error {
	now, err := r.snapshot(ctx)
	if err != nil || !r.renewed(now, client) {
		return err
	}
	r.replace, r.await, r.Started = nil, nil, now.Started
	if r.settings.servingCSR && !now.serving.usable(r.now()) {
		r.await = []kind{serving}
	}
	return nil
}

func (r *repair) getCredential(ctx context.Context) (err error) {
	switch {
	case r.ownBootstrap:
		r.credential = r.bootstrap.credential(r.files)
	case r.spec.Credential != (Credential{}):
		r.credential = r.spec.Credential
	default:
		r.madeToken = r.Layout.ServiceAccount == ""
		// The token has to outlast the drain, the stop and the wait for a certificate.
		ttl := r.spec.Drain.Timeout + 2*r.spec.Timeout + 5*time.Minute
		r.credential.Token, err = r.spec.Cluster.NewToken(ctx, TokenRequest{Host: r.Name, ServiceAccount: r.Layout.ServiceAccount, TTL: ttl})
		if err != nil {
			return err
		}
	}
	r.requester, err = prove(ctx, r.spec, r.credential, r.spec.RequestTimeout)
	return err
}

func (r *repair) backUp(ctx context.Context) (err error) {
	if r.before, err = r.snapshot(ctx); err != nil {
		return err
	}
	if r.before.client.fingerprint() != r.client.fingerprint() {
		return fmt.Errorf("the client certificate has %w; plan again", transport.ErrStale)
	}
	r.fallback = newBackup(r.Layout, r.before.files)
	archive, err := r.fallback.archive()
	if err != nil {
		return err
	}
	name := backupName(time.Now())
	if r.spec.BackupDir != "" {
		file, err := saveCopy(r.spec.BackupDir, r.Name, name, archive)
		if err != nil {
			return fmt.Errorf("keeping a copy on the controller: %w", err)
		}
		r.run.Info(r.Name, "a copy of the backup is in "+file)
	}
	m := marker{Version: markerVersion, Node: r.Node, Backup: name, Client: r.client.fingerprint()}
	// After a run that was cut with the credentials gone, the state to go back to
	// is the one from before that run.
	if r.marker.present() && (r.client.leaf() == nil || r.marker.Client == m.Client) {
		if first, err := loadBackup(ctx, r.tr, r.Name, r.marker.Backup); err == nil {
			r.fallback, m = first, r.marker
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	markerFile, err := m.file()
	if err != nil {
		return err
	}
	r.marked, r.backupPath = true, path.Join(stateDir, m.Backup)
	return r.tr.Write(ctx, r.Name,
		transport.File{Path: stateDir, Kind: transport.Directory, Mode: 0o700},
		transport.File{Path: path.Join(stateDir, name), Mode: 0o600, Content: transport.Bytes(archive), Replaces: transport.Nothing},
		markerFile)
}

// stop kills a kubelet that outlasts the grace, as one in a blocking bootstrap does.
func (r *repair) stop(ctx context.Context) error {
	return service.Systemd(r.Layout.Unit).Stop(ctx, r.tr, r.Name, r.spec.StopGrace)
}

// start does not wait, because a notify unit has not started until its request is approved.
func (r *repair) start(ctx context.Context) error {
	return service.Systemd(r.Layout.Unit).Start(ctx, r.tr, r.Name)
}

// snapshot returns the host with its credentials as they are now.
func (r *repair) snapshot(ctx context.Context) (*Host, error) {
	now, err := r.reread(ctx, r.tr, r.Layout.credentials()...)
	if err != nil {
		return nil, err
	}
	if err := now.readCredentials(ctx, r.tr); err != nil {
		return nil, err
	}
	now.judgeCredentials()
	return now, nil
}

// vacate goes by the node's status now, since a plan may have waited for its turn.
func (r *repair) vacate(ctx context.Context) error {
	var status Status
	err := r.run.Change(r.Name, actionCordon, func() (err error) {
		if status, err = r.spec.Cluster.Node(ctx, r.Node); err != nil {
			return err
		}
		if status.Cordoned && !status.Marked {
			r.run.Info(r.Name, "someone else has cordoned the node, so it will stay cordoned")
			return nil
		}
		r.cordoned = true
		return r.setCordon(ctx, true)
	})
	if err != nil || !r.working() {
		return err
	}
	if !status.Ready {
		r.run.Info(r.Name, "the node is no longer Ready, so it is not drained")
		return nil
	}
	return r.run.Change(r.Name, actionDrain, func() error { return r.spec.Cluster.Drain(ctx, r.Node, r.spec.Drain) })
}

func (r *repair) setCordon(ctx context.Context, on bool) error {
	return r.persist(ctx, func(ctx context.Context) error { return r.spec.Cluster.SetCordon(ctx, r.Node, on) })
}

// restart changes the files while the kubelet is stopped, so that it neither
// writes among them nor runs on with what they held.
func (r *repair) restart(ctx context.Context) error {
	changes, err := r.changes()
	if err != nil {
		return err
	}
	r.stopped = true
	if err := r.stop(ctx); err != nil {
		return err
	}
	if err := r.persist(ctx, r.noteEarlier); err != nil {
		return err
	}
	if err := r.tr.Write(ctx, r.Name, changes...); err != nil {
		return err
	}
	return r.start(ctx)
}

// noteEarlier records the requests that the stopped kubelet has left. The list is
// shared, so it can fail for the time-out of another node's wait.
func (r *repair) noteEarlier(ctx context.Context) error {
	requests, err := r.csrs.of(ctx, r.Node)
	r.earlier = make(map[string]bool)
	for _, request := range requests {
		r.earlier[request.UID] = true
	}
	return err
}

// recover sees the kubelet through its requests and back to health.
func (r *repair) recover(ctx context.Context) error {
	r.settled = len(r.await) == 0
	for _, k := range r.await {
		if err := r.run.Change(r.Name, actionApprove(k), func() error { return r.obtain(ctx, k) }); err != nil {
			return err
		}
		r.settled = true
	}
	return r.run.Check(r.Name, actionHealth, func() error { return r.awaitHealth(ctx) })
}

// finish removes what a repair leaves, the marker last.
func (r *repair) finish(ctx context.Context) error {
	if r.cordoned || r.Status.Marked {
		if err := r.run.Change(r.Name, actionUncordon, func() error { return r.setCordon(ctx, false) }); err != nil {
			return err
		}
		r.cordoned, r.Status.Marked = false, false
	}
	if !r.marked && !r.marker.present() {
		return nil
	}
	var changes []transport.File
	if !r.Layout.KeepBootstrap && (r.bootstrap.ours || r.bootstraps()) {
		changes = append(changes, transport.File{Path: r.Layout.Bootstrap, Kind: transport.Absent})
	}
	changes = append(changes, transport.File{Path: markerPath, Kind: transport.Absent})
	err := r.run.Change(r.Name, "tidy up", func() error { return r.tr.Write(ctx, r.Name, changes...) })
	if err == nil && r.marked {
		r.run.Note(keelson.Note{Host: r.Name, Text: "the old credentials are in " + r.backupPath})
	}
	return err
}
