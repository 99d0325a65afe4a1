package node

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// PlanRebootstrap plans the smallest cure for each node: approving a request that
// waits, repointing a kubeconfig, renewing the serving certificate, or a new
// bootstrap. Healthy nodes are left alone unless [Spec.IncludeHealthy] is set.
//
// A new bootstrap proves its credential, backs up the old ones, cordons the
// node, drains it if it works, restarts the kubelet, approves its requests, and
// waits until it answers through the API server. If that fails before the host
// holds a new client certificate, the backup is put back and the cordon lifted.
// After that point the new credentials stay. No further node is started after a
// failure, and planning again finishes a run that was cut.
func PlanRebootstrap(ctx context.Context, tr transport.Transport, spec Spec) (*keelson.Plan, error) {
	return plan(ctx, tr, spec, rebootstrap)
}

// PlanApprove plans to approve the requests for which kubelets wait, by the checks
// of [CheckCSR]. It reads the hosts, and changes nothing on them.
func PlanApprove(ctx context.Context, tr transport.Transport, spec Spec) (*keelson.Plan, error) {
	return plan(ctx, tr, spec, approve)
}

const (
	rebootstrap = "node rebootstrap"
	approve     = "node approve"
)

func plan(ctx context.Context, tr transport.Transport, spec Spec, name string) (*keelson.Plan, error) {
	spec, hosts, err := spec.prepare()
	if err != nil {
		return nil, err
	}
	if spec.Cluster == nil {
		return nil, fmt.Errorf("%s needs a Cluster in its Spec", name)
	}
	s, err := inspect(ctx, tr, spec, hosts)
	if err != nil {
		return nil, err
	}
	d := decide(s, spec, name)
	if spec.Credential != (Credential{}) && s.ClusterErr == nil && name == rebootstrap {
		// A token that was made a moment ago may not be known yet.
		if _, err := prove(ctx, spec, spec.Credential, spec.RequestTimeout/5); err != nil {
			d.Blockers = append(d.Blockers, keelson.Note{Text: "the bootstrap credential that was given does not work: " + err.Error(), Remedy: "give another, or none"})
		}
	}
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.Name
	}
	return job.Plan(d.Plan, names, func(ctx context.Context, run *job.Run) error {
		return (&session{tr: tr, spec: spec, run: run, csrs: listing{cluster: spec.Cluster}}).apply(ctx, d)
	}), nil
}

// A decision is a plan's description with the work behind it.
type decision struct {
	keelson.Plan
	// together holds the cures that take nothing out of service, and inTurn the others.
	together, inTurn []*cure
	// tokens lists the hosts that get no cure and for which a token is left.
	tokens []string
}

func decide(s *State, spec Spec, name string) *decision {
	d := &decision{Plan: keelson.Plan{Job: name}}
	if s.ClusterErr != nil {
		d.Blockers = append(d.Blockers, s.clusterFinding().note(""))
		return d
	}
	hostsOf := make(map[string][]string)
	for _, h := range s.Hosts {
		if h.Err == nil {
			hostsOf[h.Node] = append(hostsOf[h.Node], h.Name)
		}
	}
	for _, h := range s.Hosts {
		a := assess(h, s.info, spec)
		if !d.consider(a, s.info, spec, hostsOf[a.Node]) && a.hasToken && name == rebootstrap {
			d.tokens = append(d.tokens, a.Name)
			d.Steps = append(d.Steps, keelson.Step{Host: a.Name, Action: actionTokens, Reason: "an earlier repair has left it"})
		}
	}
	for _, list := range [][]*cure{d.together, d.inTurn} {
		for _, c := range list {
			d.Steps = append(d.Steps, c.steps(spec)...)
		}
	}
	return d
}

// consider adds what there is to do or say about one node, and reports whether it gets a cure.
func (d *decision) consider(a *assessment, info ClusterInfo, spec Spec, namesakes []string) bool {
	if a.standalone() {
		return false
	}
	if f := a.find(Unknown); f != nil {
		d.Skipped = append(d.Skipped, f.note(a.Name))
		return false
	}
	if f := a.find(APIExpired); f != nil {
		d.Blockers = append(d.Blockers, f.note(a.Name))
		return false
	}
	c := chooseApproval(a)
	if d.Job == rebootstrap {
		c = chooseRebootstrap(a, info, spec)
	}
	for _, line := range describeRefusals(a.refusals) {
		d.Warnings = append(d.Warnings, keelson.Note{Host: a.Name, Text: line})
	}
	if c == nil {
		for _, f := range a.findings {
			if f.Problem != Unfinished || d.Job == approve {
				d.Warnings = append(d.Warnings, f.note(a.Name))
			}
		}
		return false
	}
	obstacle := c.obstacle()
	if obstacle == nil && len(namesakes) > 1 && !a.working() {
		obstacle = &keelson.Note{Host: a.Name, Text: fmt.Sprintf("%s all claim to be node %s", strings.Join(namesakes, ", "), a.Node), Remedy: "give each node's name"}
	}
	if obstacle != nil {
		d.Skipped = append(d.Skipped, *obstacle)
		return false
	}
	if c.restarts() && c.working() {
		d.inTurn = append(d.inTurn, c)
	} else {
		d.together = append(d.together, c)
	}
	if c.bootstraps() && a.Status.Cordoned && !a.Status.Marked {
		d.Warnings = append(d.Warnings, keelson.Note{Host: a.Name, Text: "someone else has cordoned node " + a.Node + ", and it stays cordoned"})
	}
	if c.bootstraps() && !a.Status.Registered {
		d.Warnings = append(d.Warnings, keelson.Note{
			Host: a.Name, Text: "the cluster has no node " + a.Node + ", so the host will join as a new one", Remedy: "check the name, and that the node was not removed on purpose",
		})
	}
	if c.restarts() && c.fromMemory {
		d.Warnings = append(d.Warnings, keelson.Note{Host: a.Name, Text: "the kubelet works with a certificate that it holds only in memory, so after the restart no backup can bring it back"})
	}
	if f := a.find(APIUnreachable); f != nil {
		d.Warnings = append(d.Warnings, keelson.Note{Host: a.Name, Text: f.Evidence, Remedy: "a proxy in a static pod will come back with the kubelet"})
	}
	return true
}

func (f Finding) note(host string) keelson.Note {
	return keelson.Note{Host: host, Text: f.Evidence, Remedy: f.Remedy}
}

// prove returns the credential's user once it may create CSRs.
func prove(ctx context.Context, spec Spec, c Credential, bound time.Duration) (user string, err error) {
	err = job.Wait(ctx, bound, func(ctx context.Context) error {
		user, err = spec.Cluster.Authorize(ctx, c)
		if errors.Is(err, ErrForbidden) {
			return job.Final(fmt.Errorf("%w; bind it to the cluster role system:node-bootstrapper", err))
		}
		return err
	})
	return user, err
}
