package node

import (
	"fmt"

	"github.com/keelson/keelson"
)

// steps describes the cure.
func (c *cure) steps(spec Spec) []keelson.Step {
	var steps []keelson.Step
	add := func(action, reason string, details ...string) {
		steps = append(steps, keelson.Step{Host: c.Name, Action: action, Reason: reason, Details: details})
	}
	if c.bootstraps() {
		add(actionProve, "nothing is touched until it works", c.credentialSource(spec))
	}
	if c.restarts() {
		places := []string{"in " + stateDir}
		if spec.BackupDir != "" {
			places = append(places, "with a copy in "+spec.BackupDir)
		}
		add(actionBackUp, "so that a failure can be undone", places...)
	}
	if c.bootstraps() && c.Status.Registered {
		if !c.Status.Cordoned {
			add(actionCordon, "no pod should come to node "+c.Node+" meanwhile")
		}
		if c.working() {
			add(actionDrain, "the node is Ready", fmt.Sprintf("within %v, honouring disruption budgets", spec.Drain.Timeout))
		}
	}
	if c.restarts() {
		var details []string
		for _, f := range c.removals(c.files) {
			if c.files[f.Path].Exists {
				details = append(details, "move aside "+f.Path)
			}
		}
		if c.clientCA != nil {
			details = append(details, "write the cluster's CA to "+c.Layout.ClientCA)
		}
		add(c.actionRestart(), c.reason, details...)
	}
	for _, k := range c.await {
		reason := "if it passes every check"
		if r := c.waiting[k]; r != nil && !c.restarts() {
			reason = "the kubelet waits for " + r.Name
		}
		add(actionApprove(k), reason)
	}
	switch {
	case !c.restarts() && len(c.await) == 0:
		add(actionFinish, c.reason)
	case c.tidy && (c.Status.Marked || c.bootstraps() && c.Status.Registered && !c.Status.Cordoned):
		add(actionUncordon, "once the node is Ready and its kubelet answers")
	}
	return steps
}

func (c *cure) credentialSource(spec Spec) string {
	switch {
	case spec.Credential != (Credential{}):
		return "the one that was given"
	case c.ownBootstrap:
		return "the host's own, of " + c.bootstrapper
	case c.Layout.ServiceAccount != "":
		return "the token of service account " + c.Layout.ServiceAccount
	}
	return "a bootstrap token for this host, deleted afterwards"
}

// The names of the work, in plans and events.
const (
	actionProve    = "prove a bootstrap credential"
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

func (c *cure) actionRestart() string {
	switch {
	case c.bootstraps():
		return "bootstrap the kubelet again"
	case c.rewrite:
		return "repoint the kubeconfig and restart the kubelet"
	}
	return "restart the kubelet without its serving certificate"
}
