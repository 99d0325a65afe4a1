package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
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
			d.Block(code.BootstrapCredentialRejected, "", "the bootstrap credential that was given does not work: "+err.Error(), "give another, or none")
		}
	}
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.Name
	}
	return d.Build(names, func(ctx context.Context, run *job.Run) error {
		return (&session{tr: tr, spec: spec, run: run, csrs: listing{cluster: spec.Cluster}}).apply(ctx, d)
	}), nil
}

// A decision is a plan's description with the work behind it.
type decision struct {
	*job.Builder
	// together holds the cures that take nothing out of service, and inTurn the others.
	together, inTurn []*cure
	// tokens lists the hosts that get no cure and for which a token is left.
	tokens []string
}

func decide(s *State, spec Spec, name string) *decision {
	d := &decision{Builder: job.NewBuilder(name)}
	if s.ClusterErr != nil {
		f := s.clusterFinding()
		d.Block(f.Problem.code(), "", f.Evidence, f.Remedy)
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
	if o := a.unknown; o != nil {
		d.Skip(o.code, a.Name, o.cause, o.remedy)
		return false
	}
	if f := a.find(APIExpired); f != nil {
		d.Block(code.APIExpired, a.Name, f.Evidence, f.Remedy)
		return false
	}
	c := chooseApproval(a)
	if d.Job == rebootstrap {
		c = chooseRebootstrap(a, info, spec)
	}
	for _, line := range describeRefusals(a.refusals) {
		d.Warn(code.CSRRefused, a.Name, line, "")
	}
	if c == nil {
		for _, f := range a.findings {
			if f.Problem != Unfinished || d.Job == approve {
				d.Warn(f.Problem.code(), a.Name, f.Evidence, f.Remedy)
			}
		}
		return false
	}
	if o := c.obstacle(namesakes); o != nil {
		d.Skip(o.code, a.Name, o.cause, o.remedy)
		return false
	}
	if c.restarts() && c.working() {
		d.inTurn = append(d.inTurn, c)
	} else {
		d.together = append(d.together, c)
	}
	d.warnAbout(c)
	return true
}

func (d *decision) warnAbout(c *cure) {
	if c.bootstraps() && c.Status.Cordoned && !c.Status.Marked {
		d.Warn(code.NodeStaysCordoned, c.Name, "someone else has cordoned node "+c.Node+", and it stays cordoned", "")
	}
	if c.bootstraps() && !c.Status.Registered {
		d.Warn(code.NodeJoinsAsNew, c.Name, "the cluster has no node "+c.Node+", so the host will join as a new one", "check the name, and that the node was not removed on purpose")
	}
	if c.restarts() && c.fromMemory {
		d.Warn(code.KubeletCertificateInMemory, c.Name, "the kubelet works with a certificate that it holds only in memory, so after the restart no backup can bring it back", "")
	}
	if f := c.find(APIUnreachable); f != nil && c.localProxy {
		d.Warn(code.NodeLocalProxyDown, c.Name, f.Evidence, "a proxy in a static pod will come back with the kubelet")
	} else if f != nil {
		d.Warn(code.APIUnreachable, c.Name, f.Evidence, f.Remedy)
	}
	if o := c.sanObstacle(); o != nil {
		d.Warn(o.code, c.Name, o.cause.Error(), o.remedy)
	}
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
