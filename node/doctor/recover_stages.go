package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs/controlplane"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
)

// stageCertificates applies the very plan that was shown.
func (r *recovery) stageCertificates(context.Context) (*keelson.Plan, error) {
	return r.carryOn(r.found.certificates, tolerance{provisional: r.found.kubeadm(), passing: passingOfControlPlane()}), nil
}

func (r *recovery) stageKubelets(ctx context.Context) (*keelson.Plan, error) {
	plan, err := r.planKubelets(ctx)
	if err != nil {
		return nil, err
	}
	return r.carryOn(plan, tolerance{provisional: true, passing: passingOfNodes()}), nil
}

func (r *recovery) stageComponents(ctx context.Context) (*keelson.Plan, error) {
	// A restart would wait in vain.
	if reasons := withCode(r.found.beyondRecovery(r.found.etcd), code.BeyondRecovery); len(reasons) > 0 {
		return nil, &keelson.BlockedError{Job: recoverJob, Blockers: reasons}
	}
	plan, err := r.planRenewal(ctx, r.found.restartMode())
	if err != nil {
		return nil, err
	}
	return r.carryOn(plan, tolerance{provisional: true, passing: passingOfControlPlane()}), nil
}

func (r *recovery) stageEtcd(context.Context) (*keelson.Plan, error) {
	return waiting("wait for a majority of the members", func(ctx context.Context) error {
		return r.poll(ctx, r.timeout, r.checkQuorum)
	}), nil
}

func (r *recovery) checkQuorum(ctx context.Context) error {
	report, err := r.etcdStatus(ctx)
	if err != nil {
		return job.Final(err)
	}
	if reasons := r.found.beyondRecovery(report); len(reasons) > 0 {
		return job.Final(&keelson.BlockedError{Job: recoverJob, Blockers: reasons})
	}
	r.membersServe = len(r.found.absentMembers(report)) == 0
	// Members may serve their API servers, and not the control node.
	if report.Quorum || len(readyAmong(r.probeAPIServers(ctx))) > 0 {
		return nil
	}
	noQuorum := code.Note(code.BeyondRecovery, "", "etcd has no quorum", "check that the inventory lists every member; "+restoreRemedy)
	// A wait reports the first line, and the rest matters only once it gives up.
	return fmt.Errorf("etcd has no quorum\n%w", &keelson.BlockedError{Job: recoverJob, Blockers: append(slices.Clone(report.Problems), noQuorum)})
}

// stragglerTime is how long the other API servers are waited for once one answers. A load
// balancer may send a kubelet's repair to one that listens and is not ready.
const stragglerTime = 20 * time.Second

func (r *recovery) stageAPIServers(context.Context) (*keelson.Plan, error) {
	return waiting("log in as the administrator", func(ctx context.Context) error {
		var firstReady time.Time
		return r.poll(ctx, r.timeout, func(ctx context.Context) (err error) {
			apiServers := r.probeAPIServers(ctx)
			if firstReady.IsZero() && len(readyAmong(apiServers)) > 0 {
				firstReady = time.Now()
			}
			notReady := joinByHost(apiServers)
			if notReady != nil && (firstReady.IsZero() || time.Since(firstReady) < min(stragglerTime, r.timeout/2)) {
				return notReady
			}
			r.admin, err = r.logIn(ctx, apiServers)
			if certificateExpired(err) && !r.found.kubeadm() {
				return job.Final(fmt.Errorf("%w; renew the control plane's certificates with its installer, and recover again", err))
			}
			return err
		})
	}), nil
}

func (r *recovery) stageNodes(ctx context.Context) (plan *keelson.Plan, err error) {
	// An API server may still be taking up its new certificate.
	waitErr := r.poll(ctx, r.timeout, func(ctx context.Context) error {
		plan, err = r.planNodes(ctx, r.admin.cluster)
		if err != nil {
			return job.Final(err)
		}
		return plan.Err()
	})
	if waitErr != nil {
		return nil, waitErr
	}
	touchesMember := func(s keelson.Step) bool { return slices.Contains(r.found.members, s.Host) }
	r.membersServe = r.membersServe && !slices.ContainsFunc(plan.Steps, touchesMember)
	return r.carryOn(plan, tolerance{passing: passingOfNodes()}), nil
}

func (r *recovery) stageCACopies(ctx context.Context) (*keelson.Plan, error) {
	plan, err := r.planRenewal(ctx, controlplane.RestartRolling)
	if err != nil {
		return nil, err
	}
	r.membersServe = r.membersServe && plan.Empty()
	return r.carryOn(plan, tolerance{}), nil
}

// waiting returns a plan of one step that changes nothing.
func waiting(action string, wait func(context.Context) error) *keelson.Plan {
	b := job.NewBuilder(recoverJob)
	b.Add("wait", keelson.Step{Action: action, Reason: "the next stage needs it"})
	return b.Build(nil, func(ctx context.Context, run *job.Run) error {
		return run.Check("", action, func() error { return wait(ctx) })
	})
}

// Bounds on the pause between two checks that read hosts.
const minPause, maxPause = 200 * time.Millisecond, 600 * time.Millisecond

// poll is [job.Wait] for such a check. It pauses for twice as long as the check took, so
// as not to slow down the pods that it waits for on a host that is busy with them.
func (r *recovery) poll(ctx context.Context, bound time.Duration, check func(context.Context) error) error {
	var next time.Time
	return job.Wait(ctx, bound, func(ctx context.Context) error {
		select {
		case <-time.After(time.Until(next)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		began := time.Now()
		err := check(ctx)
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx) // not final, so that the wait ends with the reason before
		}
		next = time.Now().Add(min(max(2*time.Since(began), minPause), maxPause))
		return err
	})
}

func joinByHost(errs map[string]error) error {
	var named []error
	for _, host := range slices.Sorted(maps.Keys(errs)) {
		if errs[host] != nil {
			named = append(named, fmt.Errorf("%s: %w", host, errs[host]))
		}
	}
	return errors.Join(named...)
}
