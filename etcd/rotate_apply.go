package etcd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/pki"
)

// apply takes the rotation from the phase on disk as far as it may go. Each phase
// is recorded before any of it is done, and can be done twice.
func (r *rotation) apply(ctx context.Context, run *job.Run) error {
	if err := r.begin(ctx, run); err != nil {
		return err
	}
	for {
		phase := r.folder.Rotation.Phase
		if err := r.complete(ctx, run, phase); err != nil {
			return err
		}
		waiting, err := r.reloadClients(ctx, run, phase)
		switch {
		case err != nil:
			return err
		case phase == pki.Retire:
			return r.finish(ctx, run, waiting)
		case r.stopsAfter(phase):
			run.Note(keelson.Note{Text: "the rotation has come through phase " + string(phase), Remedy: "run it again to go on"})
			for _, n := range waiting.notes(phase) {
				run.Note(n)
			}
			return nil
		case len(waiting) > 0:
			var errs []error
			for _, n := range waiting.notes(phase) {
				errs = append(errs, errors.New(n.String()))
			}
			return errors.Join(errs...)
		}
		record := *r.folder.Rotation
		record.Phase, record.Proven, record.Waiting = phases()[slices.Index(phases(), phase)+1], false, nil
		if err := r.folder.Record(ctx, record); err != nil {
			return err
		}
	}
}

func (r *rotation) begin(ctx context.Context, run *job.Run) (err error) {
	r.spec.Certs = r.issuing
	if !r.folder.Rotating() {
		err = run.Change("", beginRotation, func() (err error) {
			if r.next == nil {
				if r.next, err = r.template.Make(nil); err != nil {
					return err
				}
			}
			// An issuer that does not work must show before there is a rotation to finish.
			if spec, ok := r.issuerFor(r.next); ok {
				if _, err := r.clientTLS(ctx, spec, r.spec.User); err != nil {
					return err
				}
			}
			return r.folder.Begin(ctx, r.old, r.next, r.outage)
		})
	} else if record := *r.folder.Rotation; r.outage && !record.Outage {
		record.Phase, record.Outage, record.Proven, record.Waiting = pki.Retire, true, false, nil
		err = r.folder.Record(ctx, record)
	} else {
		err = r.folder.Check()
	}
	r.old, r.next = r.folder.CA, r.folder.Next
	return err
}

// complete writes a phase's files, has the members load them, and proves it.
func (r *rotation) complete(ctx context.Context, run *job.Run, phase pki.Phase) error {
	run.Info("", "phase "+string(phase))
	if err := r.sync(ctx, run); err != nil {
		return err
	}
	if err := r.load(ctx, run, phase); err != nil {
		return err
	}
	for _, other := range r.carried {
		if err := r.on(other).load(ctx, run, phase); err != nil {
			return other.labelError(err)
		}
	}
	return r.updateAnchors(ctx, run, phase)
}

// load has one cluster's members load a phase's files, and proves it.
func (r *rotation) load(ctx context.Context, run *job.Run, phase pki.Phase) error {
	r.api.close()
	if err := r.signIn(ctx); err != nil {
		return err
	}
	p, err := r.newProver(ctx, phase)
	if err != nil {
		return err
	}
	if r.outage {
		err = r.restartTogether(ctx, run, p)
	} else {
		err = r.restartInTurn(ctx, run, p)
	}
	if err != nil {
		return err
	}
	return run.Check("", proveAction(phase), func() error { return p.prove(ctx) })
}

// sync gives the hosts what the phase on disk says, and reads them again. A client
// that was out of reach is left out, so that the members' part can be done.
func (r *rotation) sync(ctx context.Context, run *job.Run) error {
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
	plan, err := certs.PlanSync(ctx, r.tr, spec)
	if err != nil {
		return err
	}
	if err := run.Apply(ctx, plan); err != nil {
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
func (r *rotation) restartInTurn(ctx context.Context, run *job.Run, p *prover) error {
	if err := r.awaitHealthy(ctx); err != nil {
		return err
	}
	var services, others []*Host
	for _, h := range r.state.Hosts {
		switch loaded, err := p.loaded(ctx, h); {
		case err != nil:
			return err
		case loaded:
		case h.frozen == "":
			services = append(services, h)
		default:
			others = append(others, h)
		}
	}
	for len(others) > 0 {
		i := max(0, slices.IndexFunc(others, func(h *Host) bool { return h.Member != nil && !h.Member.Leader }))
		h := others[i]
		others = slices.Delete(others, i, i+1)
		err := run.Change(h.Name, "restart etcd", func() error {
			if h.Member == nil {
				return errors.New("it is not a member")
			}
			if err := r.handOver(ctx, run, h.Member.ID, r.state.allHealthy); err != nil {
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
	return r.restartAsIs(ctx, run, services...)
}

func (r *rotation) restartByHook(ctx context.Context, h *Host) error {
	r.api.hangUp(h.endpoint())
	h.Service = Running // nothing of ours can tell, so it is asked from now on
	return r.opts.RestartMember(ctx, h.Name)
}

// restartTogether restarts, with no regard for quorum, the members that have not
// loaded their CA file. None is waited for until all have been restarted: alone,
// it would find no peer that accepts it.
func (r *rotation) restartTogether(ctx context.Context, run *job.Run, p *prover) error {
	stale := make([]bool, len(r.state.Hosts))
	_ = job.Each(len(stale), 0, func(i int) error {
		stale[i] = p.loadedAtOnce(ctx, r.state.Hosts[i]) != nil
		return nil
	})
	restart := func(i int, hook bool) error {
		h := r.state.Hosts[i]
		if !stale[i] || hook != (h.frozen != "") {
			return nil
		}
		return run.Change(h.Name, "restart etcd", func() error {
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
	return run.Check("", "wait for the members", func() error {
		err := eachHost(r.state.Hosts, func(h *Host) error {
			if h.frozen != "" {
				return p.awaitLoaded(ctx, h)
			}
			return r.failedStart(ctx, h, r.awaitUp(ctx, h, 0, ""))
		})
		if err != nil {
			return err
		}
		return job.Wait(ctx, r.spec.Timeouts.Start, func(ctx context.Context) error {
			r.ask(ctx)
			r.roster = r.state.ids()
			return r.state.allHealthy()
		})
	})
}

func (r *rotation) finish(ctx context.Context, run *job.Run, waiting clientsByHost) error {
	old := r.folder.Path(r.folder.Rotation.Old + ".pem")
	if err := run.Change("", finishRotation, func() error { return r.folder.Finish(ctx) }); err != nil {
		return err
	}
	for _, host := range waiting.hosts() {
		text := " still trusts the old CA"
		if r.outage {
			text = " does not trust the new CA yet"
		}
		run.Note(keelson.Note{Host: host, Text: waiting.programs(host) + text, Remedy: "restart it"})
	}
	run.Note(keelson.Note{Text: fmt.Sprintf("the CA is now %s, and the old one is kept in %s", pki.Describe(r.next.Cert()), old), Remedy: "back up " + r.folder.Dir})
	return nil
}
