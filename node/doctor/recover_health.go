package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
)

// stageHealth waits for the proof, for every part at once.
func (r *recovery) stageHealth(ctx context.Context) (*keelson.Plan, error) {
	b := job.NewBuilder(recoverJob)
	var hosts []string
	var checks []func(context.Context, *job.Run) error
	add := func(host, action string, check func(context.Context) error) {
		step := b.Add("wait", keelson.Step{Host: host, Action: action, Reason: "that is the proof"})
		checks = append(checks, func(ctx context.Context, run *job.Run) error {
			return run.For(step).Check(host, action, func() error { return r.poll(ctx, r.timeout, check) })
		})
	}
	if r.found.etcd != nil && !r.membersServe {
		add("", "see that every member serves", r.checkMembers)
	}
	if len(r.found.apiServers) > 0 {
		add("", "see that every API server is ready", func(ctx context.Context) error { return joinByHost(r.probeAPIServers(ctx)) })
	}
	nodes, err := r.nodesToAwait(ctx)
	if err != nil {
		return nil, err
	}
	for _, h := range nodes {
		hosts = append(hosts, h.Name)
		add(h.Name, "see that the node is Ready", func(ctx context.Context) error { return r.checkNode(ctx, h) })
	}
	return b.Build(hosts, func(ctx context.Context, run *job.Run) error {
		return job.Each(len(checks), 0, func(i int) error { return checks[i](ctx, run) })
	}), nil
}

func (r *recovery) checkMembers(ctx context.Context) error {
	report, err := r.etcdStatus(ctx)
	if err != nil {
		return job.Final(err)
	}
	var errs []error
	for _, n := range r.found.absentMembers(report) {
		errs = append(errs, errors.New(n.String()))
	}
	return errors.Join(errs...)
}

// nodesToAwait returns the nodes that the run has not given up on already.
func (r *recovery) nodesToAwait(ctx context.Context) ([]*node.Host, error) {
	if r.admin == nil || len(r.selected(inventory.ControlPlane, inventory.Worker)) == 0 {
		return nil, nil
	}
	spec := r.spec.Nodes
	spec.Cluster = nil
	state, err := node.Inspect(ctx, r.tr, spec)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(state.Hosts, func(h *node.Host) bool {
		unserved := slices.ContainsFunc(r.unserved, func(o keelson.HostResult) bool { return o.Host == h.Name })
		return unserved || h.Err != nil
	}), nil
}

// checkNode returns nil once the kubelet that runs now has reported Ready. After an
// outage, the Node object may still say what the kubelet before it did.
func (r *recovery) checkNode(ctx context.Context, h *node.Host) error {
	if h.Started.IsZero() {
		return job.Final(fmt.Errorf("the unit %s does not run", h.Layout.Unit))
	}
	ctx, cancel := context.WithTimeout(ctx, loginBound)
	defer cancel()
	status, err := r.admin.cluster.Node(ctx, h.Node)
	switch {
	case err != nil:
		return err
	case !status.Registered:
		return fmt.Errorf("the cluster has no node %s", h.Node)
	case status.Heartbeat.Before(h.Started.Add(-time.Second).Truncate(time.Second)):
		return errors.New("the kubelet has not posted its status since it started")
	case !status.Ready:
		return fmt.Errorf("the node is not Ready: %s", status.Message)
	}
	return nil
}
