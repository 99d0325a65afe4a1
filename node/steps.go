package node

import (
	"fmt"

	"github.com/keelson/keelson"
)

// addSteps describes a node's repair.
func (b *planBuilder) addSteps(p *nodePlan, spec Spec) {
	add := func(kind, action, reason string, details ...string) {
		b.Add(kind, keelson.Step{Host: p.Name, Action: action, Reason: reason, Details: details})
	}
	if p.bootstraps() {
		add("prove-credential", actionProve, "nothing is touched until it works", p.credentialSource(spec))
	}
	if p.issues {
		add("issue", actionIssue, "nothing is touched until there is one", p.certificateSource())
	}
	if p.restarts() {
		places := []string{"in " + stateDir}
		if spec.BackupDir != "" {
			places = append(places, "with a copy in "+spec.BackupDir)
		}
		add("back-up", actionBackUp, "so that a failure can be undone", places...)
	}
	cordons := p.bootstraps() && p.Status.Registered && !p.Status.Cordoned
	if cordons {
		add("cordon", actionCordon, "no pod should be scheduled to node "+p.Node+" meanwhile")
	}
	if p.bootstraps() && p.Status.Registered && p.working() {
		add("drain", actionDrain, "the node is Ready", fmt.Sprintf("within %v, honouring disruption budgets", spec.Drain.Timeout))
	}
	if p.restarts() {
		var details []string
		for _, f := range p.removals(p.files) {
			if p.files[f.Path].Exists {
				details = append(details, "move aside "+f.Path)
			}
		}
		if p.clientCA != nil {
			details = append(details, "write the cluster's CA to "+p.Layout.ClientCA)
		}
		add("restart-kubelet", p.actionRestart(), p.reason, details...)
	}
	for _, k := range p.await {
		reason := "if it passes every check"
		if p.waiting[k] != nil && !p.restarts() {
			reason = p.waiting[k].awaited()
		}
		add(fmt.Sprint("approve-", k), actionApprove(k), reason)
	}
	switch {
	case !p.restarts() && len(p.await) == 0:
		add("finish", actionFinish, p.reason)
	case p.cleansUp && (p.Status.Marked || cordons):
		add("uncordon", actionUncordon, "once the node is Ready and its kubelet answers")
	}
}

func (p *nodePlan) credentialSource(spec Spec) string {
	switch {
	case spec.Credential != (Credential{}):
		return "the one that was given"
	case p.ownBootstrap:
		return "the host's own, of " + p.bootstrapper
	case p.Layout.ServiceAccount != "":
		return "the token of service account " + p.Layout.ServiceAccount
	}
	return "a bootstrap token for this host, deleted afterwards"
}

func (p *nodePlan) certificateSource() string {
	if p.signingCA != nil {
		return "signed in memory with the CA's key"
	}
	return "through an API server that answers"
}

// The names of the work, in plans and events.
const (
	actionProve    = "prove a bootstrap credential"
	actionIssue    = "issue a client certificate"
	actionRunning  = "wait for the kubelet to run"
	actionBackUp   = "back up the kubelet's credentials"
	actionCordon   = "cordon"
	actionDrain    = "drain"
	actionHealth   = "wait for the node to be healthy"
	actionUncordon = "uncordon"
	actionFinish   = "finish an earlier repair"
	actionTokens   = "delete the bootstrap token"
	actionRestore  = "put the backup back"
)

func actionApprove(k kind) string { return fmt.Sprintf("approve the %s CSR", k) }

func (p *nodePlan) actionRestart() string {
	switch {
	case p.bootstraps():
		return "bootstrap the kubelet again"
	case p.issues:
		return "install the certificate and restart the kubelet"
	case p.rewrite:
		return "repoint the kubeconfig and restart the kubelet"
	}
	return "restart the kubelet without its serving certificate"
}
