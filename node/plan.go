package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/transport"
)

// PlanRebootstrap plans the smallest repair for each node: approving a request that
// waits, repointing a kubeconfig, renewing the serving certificate, or a new
// bootstrap. Healthy nodes are left alone unless [Spec.IncludeHealthy] is set.
//
// A new bootstrap proves its credential, backs up the old ones, cordons the
// node, drains it if it works, restarts the kubelet, approves its requests, and
// waits until it answers through the API server. If that fails before the host
// holds a new client certificate, the backup is put back and the cordon lifted.
// After that point the new credentials stay. No further node is started after a
// failure, and planning again finishes an interrupted run.
//
// A dead kubelet on a control-plane host whose API server is down cannot bootstrap.
// It gets a certificate that is signed with the CA's key, or else through a
// [ClientIssuer]. If the cluster does not answer, only such kubelets are repaired.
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
	signsOnly := name == rebootstrap && spec.SignWithCA
	if spec.Cluster == nil && !signsOnly {
		return nil, fmt.Errorf("%s needs a Cluster in its Spec", name)
	}
	s, err := inspect(ctx, tr, &spec)
	if err != nil {
		return nil, err
	}
	if spec.Credential != (Credential{}) && s.ClusterErr == nil && name == rebootstrap {
		// A token that was made a moment ago may not be known yet.
		_, s.credentialErr = verifyCredential(ctx, spec, spec.Credential, spec.RequestTimeout/5)
	}
	if name == rebootstrap {
		s.findSigners(ctx, tr, spec)
	}
	b := decide(s, spec, name)
	names := make([]string, len(s.Hosts))
	for i, h := range s.Hosts {
		names[i] = h.Name
	}
	return b.Build(names, func(ctx context.Context, run *job.Run) error {
		s := &session{tr: tr, spec: spec, run: run, csrs: listing{cluster: spec.Cluster}, coldStarts: rate.NewLimiter(rate.Every(coldStartGap), 1)}
		return s.apply(ctx, b)
	}), nil
}

// A planBuilder is a plan's steps and notes, with the work behind them.
type planBuilder struct {
	*job.Builder
	// disruptive holds the plans that restart a working kubelet, and harmless the others.
	harmless, disruptive []*nodePlan
	// tokens lists the hosts that need no other work than the deletion of a token.
	tokens []string
}

// decide is a pure function of what was inspected.
func decide(s *State, spec Spec, name string) *planBuilder {
	b := &planBuilder{Builder: job.NewBuilder(name)}
	switch {
	case s.ClusterErr == nil:
		b.decideOnline(s, spec)
	case name == rebootstrap:
		b.decideOffline(s, spec)
	default:
		f := s.clusterFinding()
		b.Block(f.Problem.code(), "", f.Evidence, f.Remedy)
	}
	for _, p := range slices.Concat(b.harmless, b.disruptive) {
		b.addSteps(p, spec)
	}
	return b
}

func (b *planBuilder) decideOnline(s *State, spec Spec) {
	if s.credentialErr != nil {
		b.Block(code.BootstrapCredentialRejected, "", "the bootstrap credential that was given does not work: "+s.credentialErr.Error(), "give another, or none")
	}
	hostsOf := s.hostsByNode()
	for _, h := range s.Hosts {
		a := assess(h, s.info, spec)
		planned := b.addNode(a, s.info, spec, hostsOf[a.Node])
		if !planned && a.hasToken && b.Job == rebootstrap {
			b.tokens = append(b.tokens, a.Name)
			b.Add("delete-token", keelson.Step{Host: a.Name, Action: actionTokens, Reason: "an earlier repair has left it"})
		}
	}
}

// addNode adds what there is to do or say about one node, and reports whether it will be repaired.
func (b *planBuilder) addNode(a *assessment, info ClusterInfo, spec Spec, sameName []string) bool {
	if a.standalone() {
		return false
	}
	if o := a.unknown; o != nil {
		b.Skip(o.code, a.Name, o.cause, o.remedy)
		return false
	}
	if f := a.find(APIExpired); f != nil {
		b.Block(code.APIExpired, a.Name, f.Evidence, f.Remedy)
		return false
	}
	p := chooseApproval(a)
	if b.Job == rebootstrap {
		p = chooseRebootstrap(a, info, spec)
	}
	for _, line := range describeRefusals(a.refusals) {
		b.Warn(code.CSRRefused, a.Name, line, "")
	}
	if p == nil {
		for _, f := range a.findings {
			if f.Problem != Unfinished || b.Job == approve {
				b.Warn(f.Problem.code(), a.Name, f.Evidence, f.Remedy)
			}
		}
		return false
	}
	return b.addPlan(p, sameName)
}

// addPlan queues a node's repair, or skips the host, and reports which.
func (b *planBuilder) addPlan(p *nodePlan, sameName []string) bool {
	if o := p.obstacle(sameName); o != nil {
		b.Skip(o.code, p.Name, o.cause, o.remedy)
		return false
	}
	if p.restarts() && p.working() {
		b.disruptive = append(b.disruptive, p)
	} else {
		b.harmless = append(b.harmless, p)
	}
	b.warnAbout(p)
	return true
}

func (b *planBuilder) warnAbout(p *nodePlan) {
	if p.bootstraps() && p.Status.Cordoned && !p.Status.Marked {
		b.Warn(code.NodeStaysCordoned, p.Name, "someone else has cordoned node "+p.Node+", and it stays cordoned", "")
	}
	if p.bootstraps() && !p.Status.Registered {
		b.Warn(code.NodeJoinsAsNew, p.Name, "the cluster has no node "+p.Node+", so the host will join as a new one", "check the name, and that the node was not removed on purpose")
	}
	if p.restarts() && p.fromMemory {
		b.Warn(code.KubeletCertificateInMemory, p.Name, "the kubelet works with a certificate that it holds only in memory, so after the restart no backup can bring it back", "")
	}
	switch f := p.find(APIUnreachable); {
	case f == nil, p.controlPlane && p.restarts(): // Its API server's absence is the reason for the repair.
	case p.localProxy:
		b.Warn(code.NodeLocalProxyDown, p.Name, f.Evidence, "a proxy in a static pod will come back with the kubelet")
	default:
		b.Warn(code.APIUnreachable, p.Name, f.Evidence, f.Remedy)
	}
	if o := p.sanObstacle(); o != nil {
		b.Warn(o.code, p.Name, o.cause.Error(), o.remedy)
	}
}

// verifyCredential returns the credential's user once it may create CSRs.
func verifyCredential(ctx context.Context, spec Spec, cred Credential, bound time.Duration) (user string, err error) {
	err = job.Wait(ctx, bound, func(ctx context.Context) error {
		user, err = spec.Cluster.Authorize(ctx, cred)
		if errors.Is(err, ErrForbidden) {
			return job.Final(fmt.Errorf("%w; bind it to the cluster role system:node-bootstrapper", err))
		}
		return err
	})
	return user, err
}
