package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/lease"
	"github.com/keelson/keelson/internal/service"
	"github.com/keelson/keelson/transport"
)

// A repair carries out one node's plan.
//
// It can be interrupted anywhere, so the next plan can see each thing that it leaves:
// a token by its label, a cordon by its mark, and changed files by the
// marker, which is written first and removed last.
type repair struct {
	*session
	*nodePlan

	// credential is what the kubelet bootstraps with, as the user requester.
	credential Credential
	requester  string
	// issued is the client certificate that was made for the kubelet, if any.
	issued certAndKey
	// before is the host as it was backed up.
	before *Host
	// fallback is the backup that a rollback restores, and backupPath its path on the host.
	fallback   backup
	backupPath string
	// earlier holds the UIDs of the requests from before our restart.
	earlier map[string]bool
	// started is when the kubelet that is to be judged started, once that has been seen.
	started time.Time
	// queued is what the kubelet's start was last said to wait for.
	queued string

	// Each of these is set before the call that may make it true, since a call
	// that fails may still have had its effect.
	madeToken, marked, cordoned, stopped bool
	// keepsNewFiles reports that the host holds a new certificate, or needs none, so nothing is rolled back.
	keepsNewFiles bool
}

// do holds the host's lock, unless it only approves.
func (r *repair) do(ctx context.Context) error {
	if !r.cleansUp {
		return r.awaitRecovery(ctx)
	}
	lock := lease.Request{Hosts: []string{r.Name}, Dir: lockDir, Job: rebootstrap, Waiting: r.run.Info}
	held := false
	err := lease.Hold(ctx, r.tr, lock, func(ctx context.Context) error {
		held = true
		return r.attempt(ctx)
	})
	if !held {
		return r.run.Check(r.Name, "take the lock", func() error { return err })
	}
	return err
}

// attempt carries out the plan, rolls back after a failure, and deletes the token either way.
func (r *repair) attempt(ctx context.Context) error {
	err := r.prepare(ctx)
	if err == nil {
		err = r.awaitRecovery(ctx)
	}
	if err == nil {
		err = r.finish(ctx)
	}

	// What follows must happen after a Ctrl-C too.
	ctx, cancel := job.Cleanup(ctx, r.spec.Timeout+r.spec.StopGrace+6*r.spec.RequestTimeout)
	defer cancel()
	if err != nil {
		err = errors.Join(err, r.rollback(ctx))
	}
	if r.madeToken || r.hasToken {
		err = errors.Join(err, r.deleteTokens(ctx, r.Name))
	}
	return err
}

// prepare does all that comes before the kubelet asks for certificates.
func (r *repair) prepare(ctx context.Context) error {
	if r.bootstraps() && r.marker.present() {
		if err := r.run.Check(r.Name, "look at the earlier repair", func() error { return r.checkEarlierBootstrap(ctx) }); err != nil {
			return err
		}
	}
	if !r.restarts() {
		if !r.marker.present() || !r.Started.IsZero() {
			return nil
		}
		// An earlier run was interrupted while it had the kubelet stopped.
		return r.run.Change(r.Name, "start the kubelet", func() error { return r.start(ctx) })
	}
	if r.bootstraps() {
		if err := r.run.Check(r.Name, actionProve, func() error { return r.getCredential(ctx) }); err != nil {
			return err
		}
	}
	if r.issues {
		if err := r.run.Check(r.Name, actionIssue, func() error { return r.issue(ctx) }); err != nil {
			return err
		}
	}
	if err := r.run.Change(r.Name, actionBackUp, func() error { return r.backUp(ctx) }); err != nil {
		return err
	}
	if r.bootstraps() && r.Status.Registered {
		if err := r.cordonAndDrain(ctx); err != nil {
			return err
		}
	}
	return r.run.Change(r.Name, r.actionRestart(), func() error { return r.restart(ctx) })
}

// checkEarlierBootstrap drops the bootstrap if the one that an interrupted run began has
// succeeded since the plan was made, as it can while that run's lock expires.
func (r *repair) checkEarlierBootstrap(ctx context.Context) error {
	current, err := r.snapshot(ctx)
	if err != nil || !r.renewed(current, client) {
		return err
	}
	r.replace, r.await, r.Started = nil, nil, current.Started
	if r.settings.servingCSR && !current.serving.usable(current.now) {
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
	r.requester, err = verifyCredential(ctx, r.spec, r.credential, r.spec.RequestTimeout)
	return err
}

func (r *repair) backUp(ctx context.Context) (err error) {
	r.before, err = r.snapshot(ctx)
	if err != nil {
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
			return fmt.Errorf("keeping a copy on the control node: %w", err)
		}
		r.run.Info(r.Name, "a copy of the backup is in "+file)
	}
	m := marker{Version: markerVersion, Node: r.Node, Backup: name, Client: r.client.fingerprint()}
	// An interrupted run may have removed the credentials, and then only its backup has them.
	if r.marker.present() && (r.client.leaf() == nil || r.marker.Client == m.Client) {
		first, err := loadBackup(ctx, r.tr, r.Name, r.marker.Backup)
		if err == nil {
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

func (r *repair) note(c keelson.Code, text, remedy string) {
	r.run.Note(code.Note(c, r.Name, text, remedy))
}

// stop kills a kubelet that outlasts the grace period, as one in a blocking bootstrap does.
func (r *repair) stop(ctx context.Context) error {
	return service.Systemd(r.Layout.Unit).Stop(ctx, r.tr, r.Name, r.spec.StopGrace)
}

// start does not wait, because a notify unit has not started until its request is approved.
func (r *repair) start(ctx context.Context) error {
	return service.Systemd(r.Layout.Unit).Start(ctx, r.tr, r.Name)
}

// snapshot returns the host with its credentials as they are now.
func (r *repair) snapshot(ctx context.Context) (*Host, error) {
	current, err := r.reread(ctx, r.tr, r.Layout.credentials()...)
	if err != nil {
		return nil, err
	}
	if err := current.readCredentials(ctx, r.tr); err != nil {
		return nil, err
	}
	current.selectCertificates()
	return current, nil
}

// cordonAndDrain goes by the node's status now, since a plan may have waited for its turn.
func (r *repair) cordonAndDrain(ctx context.Context) error {
	var status Status
	err := r.run.Change(r.Name, actionCordon, func() (err error) {
		status, err = r.spec.Cluster.Node(ctx, r.Node)
		if err != nil {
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
	return r.retry(ctx, func(ctx context.Context) error { return r.spec.Cluster.SetCordon(ctx, r.Node, on) })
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
	if len(r.await) > 0 {
		if err := r.retry(ctx, r.recordEarlierRequests); err != nil {
			return err
		}
	}
	if err := r.tr.Write(ctx, r.Name, changes...); err != nil {
		return err
	}
	if r.controlPlane && !r.asked {
		if err := r.coldStarts.Wait(ctx); err != nil {
			return err
		}
	}
	return r.start(ctx)
}

// recordEarlierRequests records the requests that the stopped kubelet has left. The list is
// shared, so it can fail for the time-out of another node's wait.
func (r *repair) recordEarlierRequests(ctx context.Context) error {
	requests, err := r.csrs.of(ctx, r.Node)
	r.earlier = make(map[string]bool)
	for _, request := range requests {
		r.earlier[request.UID] = true
	}
	return err
}

// awaitRecovery approves the kubelet's requests, and waits until it is healthy.
func (r *repair) awaitRecovery(ctx context.Context) error {
	r.keepsNewFiles = len(r.await) == 0
	for _, k := range r.await {
		if err := r.run.Change(r.Name, actionApprove(k), func() error { return r.obtain(ctx, k) }); err != nil {
			return err
		}
		r.keepsNewFiles = true
	}
	if !r.asked {
		return r.run.Check(r.Name, actionRunning, func() error { return r.awaitRunning(ctx) })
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
		r.note(code.NodeBackup, "the old credentials are in "+r.backupPath, "")
	}
	return err
}
