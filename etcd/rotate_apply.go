package etcd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/pki"
)

// A rotationExecutor takes one cluster through a rotation.
type rotationExecutor struct {
	*executor
	*rotation
}

// work carries the rotation out, on a copy of its own.
func (r *rotation) work(ctx context.Context, x *executor) error {
	own := *r
	own.pkiDir = new(*r.pkiDir)
	x.run = x.run.For(x.steps[0])
	return (&rotationExecutor{x, &own}).runPhases(ctx)
}

// runPhases takes the rotation from the phase on disk as far as it may go. Each phase
// is recorded before any of it is done, and can be done twice.
func (r *rotationExecutor) runPhases(ctx context.Context) error {
	if err := r.begin(ctx); err != nil {
		return err
	}
	for {
		phase := r.pkiDir.Rotation.Phase
		if err := r.complete(ctx, phase); err != nil {
			return err
		}
		waiting, err := r.reloadClients(ctx, phase)
		switch {
		case err != nil:
			return err
		case phase == pki.Retire:
			return r.finish(ctx, waiting)
		case r.stopsAfter(phase):
			r.run.Note(code.Note(code.RotationPaused, "", "the rotation has come through phase "+string(phase), "run it again to go on"))
			for _, n := range waiting.notes(phase) {
				r.run.Note(n)
			}
			return nil
		case len(waiting) > 0:
			return errorOf(waiting.notes(phase))
		}
		rec := *r.pkiDir.Rotation
		rec.Phase = phases()[slices.Index(phases(), phase)+1]
		rec.Proven, rec.Waiting = false, nil
		if err := r.pkiDir.Record(ctx, rec); err != nil {
			return err
		}
	}
}

func (r *rotationExecutor) begin(ctx context.Context) (err error) {
	r.spec.Certs = r.issuing
	switch {
	case !r.pkiDir.Rotating():
		err = r.run.Change("", beginRotation, func() (err error) {
			if r.next == nil {
				r.next, err = r.template.Make(nil)
				if err != nil {
					return err
				}
			}
			// An issuer that does not work must show before there is a rotation to finish.
			if spec, ok := r.issuerFor(r.next, time.Now()); ok {
				if _, err := r.clientTLS(ctx, spec, r.spec.User); err != nil {
					return err
				}
			}
			return r.pkiDir.Begin(ctx, r.old, r.next, r.outage)
		})
	case r.outage && !r.pkiDir.Rotation.Outage:
		rec := *r.pkiDir.Rotation
		rec.Phase, rec.Outage = pki.Retire, true
		rec.Proven, rec.Waiting = false, nil
		err = r.run.Check("", "go straight to the last phase", func() error { return r.pkiDir.Record(ctx, rec) })
	default:
		err = r.pkiDir.Check()
	}
	r.old, r.next = r.pkiDir.CA, r.pkiDir.Next
	return err
}

// complete writes a phase's files, has the members load them, and proves it.
func (r *rotationExecutor) complete(ctx context.Context, phase pki.Phase) error {
	r.enter(kindOf(phase, "write"))
	r.run.Info("", "phase "+string(phase))
	if err := r.sync(ctx); err != nil {
		return err
	}
	if err := r.load(ctx, phase, ""); err != nil {
		return err
	}
	for _, other := range r.carried {
		other.spec.Certs = r.spec.Certs
		theirs := &rotationExecutor{other, r.forNeighbour()}
		if err := theirs.load(ctx, phase, "-"+other.spec.unitName()); err != nil {
			return other.labelError(err)
		}
	}
	r.enter(kindOf(phase, "trust-store"))
	return r.updateAnchors(ctx, phase)
}

// load has one cluster's members load a phase's files, and proves it. suffix ends
// the kinds of that cluster's steps.
func (r *rotationExecutor) load(ctx context.Context, phase pki.Phase, suffix string) error {
	r.enter(kindOf(phase, "restart"+suffix))
	r.api.Close()
	if err := r.issueClientCert(ctx); err != nil {
		return err
	}
	p, err := r.newProver(ctx, phase)
	if err != nil {
		return err
	}
	if r.outage {
		err = r.restartTogether(ctx, p)
	} else {
		err = r.restartInTurn(ctx, p)
	}
	if err != nil {
		return err
	}
	r.enter(kindOf(phase, "prove"+suffix))
	return r.run.Check("", proveAction(phase), func() error { return p.prove(ctx) })
}

// sync gives the hosts what the phase on disk says, and reads them again. A client
// that was out of reach is left out, so that the members' part can be done.
func (r *rotationExecutor) sync(ctx context.Context) error {
	spec := r.issuing
	spec.SANs = map[string][]string{}
	maps.Copy(spec.SANs, r.issuing.SANs)
	for _, m := range r.state.Members {
		spec.SANs[m.Host] = slices.Concat(spec.SANs[m.Host], m.PeerURLs, m.ClientURLs)
	}
	for _, h := range r.held.Hosts {
		if h.Err == nil {
			spec.Limit = append(spec.Limit, h.Name)
		}
	}
	var plan *keelson.Plan
	err := r.run.Check("", "compare the hosts' certificates with the phase", func() (err error) {
		plan, err = certs.PlanSync(ctx, r.tr, spec)
		return err
	})
	if err != nil {
		return err
	}
	if err := r.run.Apply(ctx, plan); err != nil {
		return err
	}
	held, err := certs.Inspect(ctx, r.tr, r.issuing)
	if err != nil {
		return err
	}
	for i, h := range held.Hosts {
		if h.Member && h.Err != nil {
			return h.Err
		}
		// One that has come back since has still not been served.
		if before := r.held.Hosts[i]; before.Err != nil {
			h.Err = before.Err
		}
	}
	r.held = held
	return nil
}

// restartInTurn restarts the members that have not loaded their CA file.
func (r *rotationExecutor) restartInTurn(ctx context.Context, p *prover) error {
	if err := r.awaitHealthy(ctx); err != nil {
		return err
	}
	var stale []*Host
	err := r.run.Check("", "find the members that have not loaded their CA file", func() (err error) {
		stale, err = p.notLoaded(ctx)
		return err
	})
	if err != nil {
		return err
	}
	services := filter(stale, func(h *Host) bool { return !r.byHook(h) })
	others := filter(stale, r.byHook)
	for len(others) > 0 {
		i := max(0, slices.IndexFunc(others, func(h *Host) bool { return h.Member != nil && !h.Member.Leader }))
		h := others[i]
		others = slices.Delete(others, i, i+1)
		err := r.run.Change(h.Name, "restart etcd", func() error {
			if h.Member == nil {
				return errors.New("it is not a member")
			}
			if err := r.handOver(ctx, h.Member.ID, r.state.allHealthy); err != nil {
				return err
			}
			if err := r.restartByHook(ctx, h); err != nil {
				return err
			}
			// The old process may serve on for a while, so health alone shows nothing.
			if err := p.awaitLoaded(ctx, h); err != nil {
				return err
			}
			return r.awaitHealthy(ctx)
		})
		if err != nil {
			return err
		}
	}
	return r.restartAsIs(ctx, services...)
}

func (r *rotationExecutor) restartByHook(ctx context.Context, h *Host) error {
	r.api.HangUp(h.endpoint())
	h.Service = Running // nothing of ours can tell, so it is asked from now on
	return r.opts.RestartMember(ctx, h.Name)
}

// restartTogether restarts, with no regard for quorum, the members that have not
// loaded their CA file. None is waited for until all have been restarted: alone,
// it would find no peer that accepts it.
func (r *rotationExecutor) restartTogether(ctx context.Context, p *prover) error {
	stale := make([]bool, len(r.state.Hosts))
	_ = job.Each(len(stale), 0, func(i int) error {
		stale[i] = p.loadedAtOnce(ctx, r.state.Hosts[i]) != nil
		return nil
	})
	restart := func(i int, hook bool) error {
		h := r.state.Hosts[i]
		if !stale[i] || hook != r.byHook(h) {
			return nil
		}
		return r.run.Change(h.Name, "restart etcd", func() error {
			if hook {
				return r.restartByHook(ctx, h)
			}
			return r.restartService(ctx, h)
		})
	}
	err := errors.Join(
		job.Each(len(stale), 0, func(i int) error { return restart(i, false) }),
		job.Each(len(stale), 1, func(i int) error { return restart(i, true) }))
	if err != nil {
		return err
	}
	return r.run.Check("", "wait for the members", func() error {
		err := eachHost(r.state.Hosts, func(h *Host) error {
			if r.byHook(h) {
				return p.awaitLoaded(ctx, h)
			}
			return r.failedStart(ctx, h, r.awaitUp(ctx, h, 0, ""))
		})
		if err != nil {
			return err
		}
		if err := r.awaitFormed(ctx, 0); err != nil {
			return err
		}
		return eachHost(r.state.Hosts, func(h *Host) error { return r.startControlPlane(ctx, h) })
	})
}

func (r *rotationExecutor) finish(ctx context.Context, waiting clientsByHost) error {
	if err := r.replaceCAKeys(ctx); err != nil {
		return err
	}
	r.enter("finish")
	old := r.pkiDir.Path(r.pkiDir.Rotation.Old + ".pem")
	if err := r.run.Change("", finishRotation, func() error { return r.pkiDir.Finish(ctx) }); err != nil {
		return err
	}
	for _, host := range waiting.hosts() {
		text := " still trusts the old CA"
		if r.outage {
			text = " does not trust the new CA yet"
		}
		r.run.Note(code.Note(code.ClientsMustRestart, host, waiting.programs(host)+text, "restart it"))
	}
	r.run.Note(code.Note(code.CAStored, "", fmt.Sprintf("the CA is now %s, and the old one is kept in %s", pki.Describe(r.next.Cert()), old), "back up "+r.pkiDir.Dir))
	return nil
}
