package etcd

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// An agenda is a plan being drawn up: its description, and the work behind it.
type agenda struct {
	*job.Builder
	work []work
	// rolls marks the work that a neighbour's may have to join.
	rolls []plannedRoll
	// shipments lists the releases that hosts need before any work starts.
	shipments []shipment
	// needed and routes are what the work needs of disks and of the network.
	needed []need
	routes []endpoint
	// ship and syncCerts run before the work, in that order, with checks between.
	checks    []work
	syncCerts *keelson.Plan
	// checkSteps and certSteps describe those, and go before the other steps.
	checkSteps, certSteps []keelson.Step
}

// work is a part of Apply. It runs under the lock.
type work func(context.Context, *job.Run) error

func newAgenda(name string) *agenda { return &agenda{Builder: job.NewBuilder(name)} }

// add appends work, and the steps that describe it.
func (a *agenda) add(do work, steps ...keelson.Step) {
	a.work, a.Steps = append(a.work, do), append(a.Steps, steps...)
}

func (a *agenda) block(host, text, remedy string) {
	if n := (keelson.Note{Host: host, Text: text, Remedy: remedy}); !slices.Contains(a.Blockers, n) {
		a.Blockers = append(a.Blockers, n)
	}
}

func (a *agenda) warn(host, text, remedy string) {
	if n := (keelson.Note{Host: host, Text: text, Remedy: remedy}); !slices.Contains(a.Warnings, n) {
		a.Warnings = append(a.Warnings, n)
	}
}

func (a *agenda) blocked() bool { return len(a.Blockers) > 0 }

// needCerts makes the agenda sync the certificates of some hosts. They will cover
// the URLs in the member list and those given, by host name.
func (c *cluster) needCerts(ctx context.Context, a *agenda, hosts []*Host, urls map[string][]string) error {
	spec := c.spec.Certs
	spec.Limit, spec.SANs = nil, map[string][]string{}
	for _, h := range hosts {
		if h.Err != nil || !c.spec.mayChange(h.Name) {
			continue
		}
		spec.Limit = append(spec.Limit, h.Name)
		spec.SANs[h.Name] = slices.Concat(c.spec.Certs.SANs[h.Name], urls[h.Name])
		if m := h.Member; m != nil {
			spec.SANs[h.Name] = slices.Concat(spec.SANs[h.Name], m.PeerURLs, m.ClientURLs)
		}
	}
	if spec.Limit == nil {
		return nil
	}
	plan, err := certs.PlanSync(ctx, c.tr, spec)
	if err != nil {
		return err
	}
	a.Warnings = append(a.Warnings, plan.Warnings...)
	a.Blockers = slices.Concat(a.Blockers, plan.Blockers, plan.Skipped)
	if !plan.Empty() {
		a.syncCerts, a.certSteps = plan, plan.Steps
	}
	for _, s := range filter(plan.Steps, func(s keelson.Step) bool { return s.Host != "" }) {
		a.needs(writes(s.Host, path.Dir(spec.Layout.For(s.Host).Server.Cert))...)
	}
	return nil
}

// plan turns an agenda into a plan. Its Apply takes the lock, makes sure that the
// hosts are as they were, and does all that can fail harmlessly before the rest.
func (c *cluster) plan(ctx context.Context, a *agenda) (*keelson.Plan, error) {
	c.spareNeighbours(ctx, a)
	stock := c.newStock(ctx, a)
	for _, sh := range a.shipments {
		a.needs(stock.releaseNeed(sh))
	}
	c.preflight(ctx, a)
	if ctx.Err() != nil {
		stock.close()
		return nil, context.Cause(ctx)
	}
	a.Steps = slices.Concat(stock.steps(), a.checkSteps, a.certSteps, a.Steps)
	if a.blocked() {
		a.Steps = nil
		a.Cleanup = c.planCleanup(a.Job)
		stock.close()
	}
	return a.Build(hostNames(c.state.Hosts), func(ctx context.Context, run *job.Run) (err error) {
		defer func() { run.SetEndpoints(c.state.Endpoints()) }()
		if len(a.Steps) == 0 {
			return nil
		}
		defer stock.close()
		defer closeAll(c.withCarried())
		return c.locked(ctx, run, a.Job, func(locked context.Context) (err error) {
			// After the lock is lost, the scratch folders may be another controller's.
			caller, ctx := ctx, locked
			if err := c.checkUnchanged(ctx); err != nil {
				return err
			}
			defer func() {
				if ctx.Err() == nil || caller.Err() != nil {
					for _, each := range c.withCarried() {
						err = errors.Join(err, each.sweepUp(ctx, err == nil))
					}
				}
			}()
			for _, do := range slices.Concat([]work{c.beginCarried, c.clearScratch, c.recheck(a.needed...), stock.ship}, a.checks, []work{c.applyCerts(a.syncCerts)}, a.work) {
				if err := do(ctx, run); err != nil {
					return err
				}
			}
			return nil
		})
	}), nil
}

// applyCerts syncs certificates, if there is a plan for that, and signs in: the
// CA may be new, or no member may have run until now.
func (c *cluster) applyCerts(plan *keelson.Plan) work {
	return func(ctx context.Context, run *job.Run) error {
		if plan == nil {
			if c.api.tls == nil {
				_ = c.signIn(ctx) // the first call reports it, unless the work replaces an expired CA
			}
			return nil
		}
		if err := run.Apply(ctx, plan); err != nil {
			return err
		}
		return c.signIn(ctx)
	}
}

// checkUnchanged catches what another controller did between the plan and the lock.
func (c *cluster) checkUnchanged(ctx context.Context) error {
	err := eachHost(c.reachable(), func(h *Host) error {
		a, err := c.read(ctx, h, c.stampQuestions(h))
		if err == nil && c.stampOf(h, a) != h.stamp {
			err = fmt.Errorf("%s: etcd's files %w; plan again", h.Name, errStale{})
		}
		return err
	})
	if err == nil && c.api.tls != nil {
		err = c.signIn(ctx) // the plan may have waited for longer than its certificate lasts
	}
	return err
}

// errStale is [transport.ErrStale], worded for a whole plan.
type errStale struct{}

func (errStale) Error() string { return "changed since the plan was made" }
func (errStale) Unwrap() error { return transport.ErrStale }

func (c *cluster) reachable() []*Host {
	return filter(c.state.Hosts, func(h *Host) bool { return h.Err == nil })
}

// refuseUnchangeable blocks any change to a cluster that is not one cluster, or
// not ours to change.
func (c *cluster) refuseUnchangeable(a *agenda) {
	for _, h := range c.reachable() {
		switch {
		case h.frozen != "" && (h.Name != c.subject || h.Runtime != Systemd || h.running()):
			a.block(h.Name, "etcd cannot be changed here: "+h.frozen, "use the tool that installed it; status and snapshot work as they are")
		case h.OtherCluster != 0 && h.Name != c.subject:
			a.block(h.Name, c.twoClusters(h), "give each cluster an inventory of its own; "+strayRemedy)
		case h.twin != "":
			refuseTwin(a, h)
		case h.Unfinished == jobRestore && !c.outlivesRestore(h):
			a.block(h.Name, "a restore was cut short here", "run the same restore again")
		}
	}
	c.refuseLegacy(a, c.reachable())
}

// strayRemedy is for a host that belongs in this cluster, and answers for another.
const strayRemedy = "if this host began anew, or is an old member that a restore left behind, stop etcd on it and replace it"

// refuseTwin blocks on a host that seems to have no member of its own, so that
// clearing it would stop another's.
func refuseTwin(a *agenda, h *Host) {
	a.block(h.Name, "its etcd is the same member as that of "+h.twin, "list each machine once, and have each member advertise a client URL of its own")
}

// refuseStranger blocks on a host whose etcd is under another CA and in no member
// list of ours, and reports that.
func refuseStranger(a *agenda, h *Host) bool {
	_, foreign := errors.AsType[x509.UnknownAuthorityError](h.askErr)
	if foreign = foreign && h.Member == nil; foreign {
		a.block(h.Name, "its etcd is no member, and runs under another CA: it may be another cluster's", "check the inventory; if its data is to be given up, stop etcd on it first")
	}
	return foreign
}

func (c *cluster) twoClusters(h *Host) string {
	var others []string
	for _, o := range c.state.Hosts {
		if o.OtherCluster == 0 && o.RunningVersion != "" {
			others = append(others, o.Name)
		}
	}
	if h.OtherCluster == c.state.ClusterID {
		return fmt.Sprintf("the hosts belong to two different clusters: it has another member list than %s, under the same cluster ID", strings.Join(others, ", "))
	}
	return fmt.Sprintf("the hosts belong to two different clusters: it is in %s, and %s in %s", h.OtherCluster, strings.Join(others, ", "), c.state.ClusterID)
}

// refuseAiling blocks on a host that is unreachable, or whose etcd should serve
// and does not.
func (c *cluster) refuseAiling(a *agenda, h *Host) {
	if c.refuseWrongBinary(a, h) {
		return
	}
	if n, unhealthy := h.diagnose(); unhealthy {
		a.Block(n.Code, n.Host, n.Text, n.Remedy)
	}
}

// withLog appends a service's last lines to a text.
func withLog(text, log string) string {
	if log == "" {
		return text
	}
	return text + "; its last log lines:\n" + log
}
