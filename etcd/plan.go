package etcd

import (
	"context"
	"path"
	"slices"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd/internal/config"
	"github.com/keelson/keelson/etcd/internal/etcdapi"
	"github.com/keelson/keelson/etcd/internal/snapfile"
	"github.com/keelson/keelson/internal/job"
)

// A planBuilder is what a planner fills in: notes, ops, and what the ops need.
// [inspector.assemble] checks those needs and makes the plan.
type planBuilder struct {
	*job.Builder
	// unit names the cluster that is being planned.
	unit string
	// checks can fail without harm. They run after the releases are staged and before
	// the certificates are synced, which is before the ops.
	checks, ops []op
	// stagings lists the releases that hosts need before any op runs.
	stagings []staging
	// images lists the images that hosts must be seen to run before any op does.
	images []imageStaging
	// keptBinaries lists the etcd binaries that a neighbour runs, and that stay in place.
	keptBinaries []staging
	// certs is the sync of certificates that the ops need, or nil.
	certs *certs.Spec
	// needed and routes are what the ops need of disks and of the network.
	needed []need
	routes []etcdapi.Endpoint
	// carried holds the units of the neighbours' clusters that the job changes too.
	carried []string
	// clientURLs says what the job means for the API servers' lists of members.
	clientURLs urlChange
	// snapshot is the one that the job restores. It is closed with the plan's archives.
	snapshot *snapfile.Info
}

// An op is a part of Apply, with the steps that describe it. Until the plan is
// assembled, the ID of a step holds only its kind, such as "restart".
type op struct {
	// unit names the cluster whose executor does the work.
	unit string
	do   work
	// steps may be empty. The op then belongs to the steps of the next op, or if it
	// trails, to those of the one before.
	steps  []keelson.Step
	trails bool
	// roll is set for restarts that a neighbour's may have to join.
	roll *plannedRoll
}

// work runs under the lock. Of a planner's hosts it may use only the names, by
// which the executor finds its own.
type work func(context.Context, *executor) error

// A staging is one release for one cluster's member on a host.
type staging struct {
	host          *Host
	unit, version string
}

func (v *view) newPlanBuilder(name string) *planBuilder {
	return &planBuilder{Builder: job.NewBuilder(name), unit: v.spec.unitName()}
}

// add appends work, and the steps that describe it.
func (b *planBuilder) add(do work, steps ...keelson.Step) {
	b.ops = append(b.ops, op{unit: b.unit, do: do, steps: steps})
}

// addCheck is [planBuilder.add] for work that runs before anything changes.
func (b *planBuilder) addCheck(do work, step keelson.Step) {
	b.checks = append(b.checks, op{unit: b.unit, do: do, steps: []keelson.Step{step}})
}

// then appends work that ends the last step.
func (b *planBuilder) then(do work) {
	b.ops = append(b.ops, op{unit: b.unit, do: do, trails: true})
}

// change appends a step that is a single change.
func (b *planBuilder) change(step keelson.Step, do work) {
	b.add(func(ctx context.Context, x *executor) error {
		return x.run.Change(step.Host, step.Action, func() error { return do(ctx, x) })
	}, step)
}

// refuse adds blockers that are notes already.
func (b *planBuilder) refuse(notes ...keelson.Note) {
	for _, n := range notes {
		b.Block(n.Code, n.Host, n.Text, n.Remedy)
	}
}

// needs declares what the ops write.
func (b *planBuilder) needs(needs ...need) { b.needed = appendNew(b.needed, needs...) }

// needsRoute declares that the run will call a member that does not exist yet.
func (b *planBuilder) needsRoute(n newcomer) {
	at := etcdapi.Endpoint{Via: n.host.Name, URL: firstOf(config.List(n.env[config.EnvClientURLs]))}
	if config.HostOf(at.URL) != "" {
		b.routes = appendNew(b.routes, at)
	}
}

// needCerts has the certificates of some hosts synced. They will cover the URLs in
// the member list and those of the newcomers.
func (v *view) needCerts(b *planBuilder, hosts []*Host, newcomers []newcomer) {
	spec := v.spec.Certs
	spec.Limit = nil
	spec.SANs = map[string][]string{}
	spec.Users = map[string]string{}
	for _, h := range hosts {
		keptByKubeadm := h.inPod() && !v.hasCA
		if h.Err != nil || !v.spec.mayChange(h.Name) || keptByKubeadm {
			continue
		}
		names := v.spec.Certs.SANs[h.Name]
		for _, n := range newcomers {
			if n.host.Name == h.Name {
				names = slices.Concat(names, n.peerURLs(), n.clientURLs())
				spec.Users[h.Name] = n.user()
			}
		}
		if m := h.Member; m != nil {
			names = slices.Concat(names, m.PeerURLs, m.ClientURLs)
		}
		spec.Limit = append(spec.Limit, h.Name)
		spec.SANs[h.Name] = names
	}
	if spec.Limit != nil {
		b.certs = &spec
	}
}

// addCerts takes over the notes and the needs of the planned sync, and returns its op.
func (b *planBuilder) addCerts(plan *keelson.Plan) op {
	b.Warnings = append(b.Warnings, plan.Warnings...)
	b.Blockers = slices.Concat(b.Blockers, plan.Blockers, plan.Skipped)
	for _, s := range plan.Steps {
		if s.Host != "" {
			b.needs(writes(s.Host, path.Dir(b.certs.Layout.For(s.Host).Server.Cert))...)
		}
	}
	return op{unit: b.unit, steps: plan.Steps, do: func(ctx context.Context, x *executor) error { return x.syncCerts(ctx, plan) }}
}

// identify gives the ops' steps their IDs and adds them to the plan. It returns
// the ops, each with the steps to which its events belong.
func (b *planBuilder) identify(ops []op) []op {
	var described []keelson.Step
	for i, o := range ops {
		if len(o.steps) > 0 {
			described = nil
		}
		for _, s := range o.steps {
			described = append(described, b.Add("sync", s))
		}
		if len(o.steps) > 0 || o.trails {
			ops[i].steps = described
		}
	}
	for i, o := range slices.Backward(ops) {
		if len(o.steps) > 0 {
			described = o.steps
		}
		ops[i].steps = described
	}
	return ops
}
