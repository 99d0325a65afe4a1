package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// PlanRecover plans to bring back a cluster whose certificates have expired, whether its
// pods are dead or still run. Its steps are stages, each planned anew when its turn comes:
//
//  1. certificates: renew those that are due, the CAs' included, each with its own key
//  2. kubelets: start the control planes' kubelets, with certificates from the CA's key
//  3. components: restart what still uses older files
//  4. etcd: wait for a quorum
//  5. api-servers: wait for them, and log in
//  6. nodes: repair the other kubelets
//  7. ca-copies: update the copies of a CA that only an API server can
//  8. health: wait until every member, API server and node is healthy
//
// A cluster that needs none of this gets an empty plan. The run carries on past a host
// that cannot be served, and reports it at the end. It never restores etcd, removes a
// member or replaces a CA's key: where that is needed, it stops. Planning again
// finishes an interrupted run. The Timeout of [Spec.Nodes] bounds each of its own waits.
func PlanRecover(ctx context.Context, tr transport.Transport, spec Spec) (*keelson.Plan, error) {
	if tr == nil {
		return nil, errors.New("no transport was given")
	}
	spec, err := spec.complete()
	if err != nil {
		return nil, err
	}
	spec.Nodes.SignWithCA, spec.Nodes.IncludeHealthy = true, false
	spec.Nodes.Signers = slices.Concat(spec.Nodes.Signers, spec.ControlPlane.Signers)
	r := &recovery{tr: &avoiding{Transport: tr}, spec: spec, timeout: cmp.Or(spec.Nodes.Timeout, 2*time.Minute)}
	s, err := r.survey(ctx)
	err = cmp.Or(context.Cause(ctx), err)
	if err != nil {
		return nil, err
	}
	r.found = s
	b := s.decide()
	return keelson.NewPlan(b.Plan, func(ctx context.Context, opts keelson.ApplyOptions) (*keelson.Result, error) {
		return r.apply(ctx, b.Steps, opts)
	}), nil
}

const recoverJob = "recover"

// The IDs of the stages.
const (
	stageCertificates = "certificates"
	stageKubelets     = "kubelets"
	stageComponents   = "components"
	stageEtcd         = "etcd"
	stageAPIServers   = "api-servers"
	stageNodes        = "nodes"
	stageCACopies     = "ca-copies"
	stageHealth       = "health"
)

// A recovery is one plan, and what its stages hand on to each other.
type recovery struct {
	tr      *avoiding
	spec    Spec
	timeout time.Duration
	found   *survey
	// etcdSpec is the spec's, with the layout that the survey found.
	etcdSpec etcd.Spec

	// membersServe reports that every member has been seen to serve, and none was restarted since.
	membersServe bool
	// admin is the connection to the API server, once a stage has made it.
	admin *adminLogin
	// unserved holds the hosts that the run has carried on without.
	unserved []keelson.HostResult
}

func (r *recovery) apply(ctx context.Context, steps []keelson.Step, opts keelson.ApplyOptions) (*keelson.Result, error) {
	defer func() { r.admin.close() }()
	planners := map[string]func(context.Context) (*keelson.Plan, error){
		stageCertificates: r.stageCertificates,
		stageKubelets:     r.stageKubelets,
		stageComponents:   r.stageComponents,
		stageEtcd:         r.stageEtcd,
		stageAPIServers:   r.stageAPIServers,
		stageNodes:        r.stageNodes,
		stageCACopies:     r.stageCACopies,
		stageHealth:       r.stageHealth,
	}
	var stages []keelson.Stage
	for _, step := range steps {
		stages = append(stages, keelson.Stage{Step: step, Plan: planners[step.ID]})
	}
	result, err := keelson.Sequence(recoverJob, stages...).Apply(ctx, opts)

	errs := []error{err}
	for _, h := range r.unserved {
		i := slices.IndexFunc(result.Hosts, func(o keelson.HostResult) bool { return o.Host == h.Host })
		if i < 0 {
			result.Hosts = append(result.Hosts, h)
		} else if result.Hosts[i].Status != keelson.HostFailed || h.Status == keelson.HostFailed {
			result.Hosts[i].Err, result.Hosts[i].Status = h.Err, h.Status
		}
		errs = append(errs, h.Err)
	}
	result.Notes = distinct(result.Notes)
	if r.admin != nil {
		result.Notes = append(result.Notes, r.admin.note())
	}
	return result, errors.Join(errs...)
}

// A tolerance says what a stage may leave undone without ending the run.
type tolerance struct {
	// provisional says that a later stage judges again the hosts that this one skips.
	provisional bool
	// passing lists the warnings that later stages make untrue.
	passing []keelson.Code
}

// carryOn wraps a stage's plan so that skipped hosts and failed workers do not end the run.
func (r *recovery) carryOn(plan *keelson.Plan, t tolerance) *keelson.Plan {
	if plan.Err() != nil {
		return plan
	}
	description := keelson.Plan{Job: plan.Job, Steps: plan.Steps, Warnings: without(plan.Warnings, t.passing...)}
	return keelson.NewPlan(description, func(ctx context.Context, opts keelson.ApplyOptions) (*keelson.Result, error) {
		result, err := plan.Apply(ctx, opts)
		var tolerated []keelson.HostResult
		for i, h := range result.Hosts {
			skipped := h.Status == keelson.HostSkipped
			if skipped || h.Status == keelson.HostFailed && !r.isFoundation(h.Host) {
				tolerated = append(tolerated, h)
			}
			if skipped && t.provisional {
				result.Hosts[i] = keelson.HostResult{Host: h.Host, Changed: h.Changed}
			}
		}
		if ctx.Err() != nil || !explainedBy(err, tolerated) {
			return result, err
		}
		for _, h := range tolerated {
			known := slices.ContainsFunc(r.unserved, func(o keelson.HostResult) bool { return o.Host == h.Host })
			if !known && (!t.provisional || h.Status == keelson.HostFailed) {
				r.unserved = append(r.unserved, h)
			}
		}
		return result, nil
	})
}

// explainedBy reports whether each of the errors joined in err is one of the hosts'.
func explainedBy(err error, hosts []keelson.HostResult) bool {
	if err == nil || slices.ContainsFunc(hosts, func(h keelson.HostResult) bool { return errors.Is(h.Err, err) }) {
		return true
	}
	joined, ok := err.(interface{ Unwrap() []error })
	return ok && !slices.ContainsFunc(joined.Unwrap(), func(part error) bool { return !explainedBy(part, hosts) })
}

// isFoundation reports whether a host is one of etcd's or a control plane.
func (r *recovery) isFoundation(name string) bool {
	h, _ := r.spec.Inventory.Host(name)
	return h.Has(inventory.Etcd) || h.Has(inventory.ControlPlane)
}

// hosts lists those with any of the roles.
func (r *recovery) hosts(roles ...inventory.Role) []string {
	names := []string{}
	for _, h := range r.spec.Inventory.With(roles...) {
		names = append(names, h.Name)
	}
	return names
}

// selected lists the hosts with any of the roles that the limit allows.
func (r *recovery) selected(roles ...inventory.Role) []string {
	return slices.DeleteFunc(r.hosts(roles...), func(name string) bool { return r.spec.Limit != nil && !slices.Contains(r.spec.Limit, name) })
}

// nothingToDo returns an empty plan, for a part that a cluster does not have.
func nothingToDo() *keelson.Plan {
	return job.NewBuilder(recoverJob).Build(nil, func(context.Context, *job.Run) error { return nil })
}

func without(notes []keelson.Note, codes ...keelson.Code) []keelson.Note {
	return slices.DeleteFunc(slices.Clone(notes), func(n keelson.Note) bool { return slices.Contains(codes, n.Code) })
}

func withCode(notes []keelson.Note, codes ...keelson.Code) []keelson.Note {
	return slices.DeleteFunc(slices.Clone(notes), func(n keelson.Note) bool { return !slices.Contains(codes, n.Code) })
}

func distinct(notes []keelson.Note) []keelson.Note {
	var kept []keelson.Note
	for _, n := range notes {
		if !slices.Contains(kept, n) {
			kept = append(kept, n)
		}
	}
	return kept
}

// Warnings that are true of a cluster only on its way back.
func passingOfControlPlane() []keelson.Code {
	return []keelson.Code{code.RestartNeeded, code.ClusterInfoUnknown, code.KubeletCertificateDue, code.KubeletNeeded, code.ComponentDown}
}

func passingOfNodes() []keelson.Code { return []keelson.Code{code.NodeNotReady, code.APIUnreachable} }
