package node

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
)

// An obstacle is a reason to skip a host.
type obstacle struct {
	code   keelson.Code
	cause  error
	remedy string
}

func refuse(reason keelson.Code, remedy, format string, args ...any) *obstacle {
	return &obstacle{reason, fmt.Errorf(format, args...), remedy}
}

// obstacle returns why the repair must not be tried, or nil. sameName lists the
// hosts that have this node's name, this one included.
func (p *nodePlan) obstacle(sameName []string) *obstacle {
	addresses := p.Status.Addresses
	if p.Status.Ready && len(addresses) > 0 && !slices.ContainsFunc(addresses, p.owns) {
		return refuse(code.NodeNameConflict, "give the node's name", "node %s is Ready at %v, which is not this host", p.Node, addresses)
	}
	var found *obstacle
	if p.restarts() {
		found = cmp.Or(p.hostObstacle(), p.layoutObstacle())
	}
	if found == nil && len(sameName) > 1 && !p.working() {
		return refuse(code.NodeNameConflict, "give each node's name", "%s all claim to be node %s", strings.Join(sameName, ", "), p.Node)
	}
	return found
}

// hostObstacle returns why a restarted kubelet would not come back, or nil.
func (p *nodePlan) hostObstacle() *obstacle {
	down, skew, unreachable := p.find(KubeletDown), p.find(ClockSkew), p.find(APIUnreachable)
	// A worker's local proxy is a static pod, which a kubelet that cannot start does not run.
	// So is a control plane's API server. With none at all, nothing is lost by a restart.
	proxyReturns := p.localProxy && !p.working() || !p.asked
	untrusted := len(certificates(p.ca)) == 0 || p.probe.distrusts(p.ca)
	switch {
	case down != nil && !p.marker.present():
		return refuse(code.KubeletDown, down.Remedy, "%s", down.Evidence)
	case skew != nil:
		return refuse(code.ClockSkew, skew.Remedy, "%s", skew.Evidence)
	case p.bootstraps() && (!p.asked || unreachable != nil && p.controlPlane):
		return refuse(code.APIUnreachable, "bring an API server back, renew the CA if it has expired, or give a signer with its key",
			"the kubelet cannot bootstrap without its API server, and no control-plane host has the key of a valid CA that it trusts, in %s",
			strings.Join(p.Layout.caKeyPaths(), " or "))
	case unreachable != nil && !proxyReturns:
		return refuse(code.APIUnreachable, unreachable.Remedy, "%s", unreachable.Evidence)
	case p.unit.Load != "loaded":
		return refuse(code.KubeletDown, "fix or unmask the unit", "the unit %s is %s", p.Layout.Unit, p.unit.Load)
	case p.endpoint.Server == "":
		return refuse(code.KubeletCannotBootstrap, "restore the kubelet's kubeconfig", "nothing says where the API server is")
	case untrusted && !p.endpoint.Insecure:
		return refuse(code.APIUntrusted, "check that the kubeconfig in use is this cluster's, with its CA",
			"neither the host's CA nor the cluster's has signed the certificate of %s", p.Server)
	case p.renamed:
		return refuse(code.NodeNameConflict, "restore the host's name, or start the kubelet with --hostname-override="+p.Node,
			"the kubelet runs as node %s, but would restart as %s", p.Node, p.ownName())
	case p.settings.cloud:
		return p.sanObstacle()
	}
	return nil
}

// sanObstacle predicts from the old serving certificate that the request for a new one will be refused.
func (p *nodePlan) sanObstacle() *obstacle {
	if len(p.foreignSANs) == 0 || !slices.Contains(p.await, serving) {
		return nil
	}
	return refuse(code.CSRForeignSANs, "if they are this node's, allow them as further SANs",
		"the old serving certificate has the SANs %s, which the host does not show; a request for them would be refused", strings.Join(p.foreignSANs, ", "))
}

// layoutObstacle returns why the kubelet's files may not be changed, or would not be read, or nil.
func (p *nodePlan) layoutObstacle() *obstacle {
	l, flags := p.Layout, p.settings.flags
	bootstrapKind := kindOf(p.files[l.Bootstrap].Data)
	switch {
	case p.clientCA != nil && p.controlPlane && !l.clientCAIsPrivate():
		return refuse(code.ControlPlaneCA, "replace the CA on this host with the tool that built the control plane",
			"this control-plane host cannot bootstrap itself: %s is not the cluster's CA, and its control plane uses that file too", l.ClientCA)
	case flags.amend(l) != l:
		return refuse(code.NodeLayoutMismatch, "correct the layout, or leave it to be detected", "the kubelet's flags name other paths than the layout %s does", l.Name)
	case l.Kubeconfig == l.AdminKubeconfig, l.Bootstrap == l.AdminKubeconfig && p.bootstraps():
		return refuse(code.KubeletCannotBootstrap, "give the kubelet kubeconfigs of its own",
			"this host cannot bootstrap itself: its kubelet uses %s, which must stay", l.AdminKubeconfig)
	case !p.bootstraps():
		return nil
	case flags["kubeconfig"] != "" && flags["bootstrap-kubeconfig"] == "":
		return refuse(code.KubeletCannotBootstrap, "start it with --bootstrap-kubeconfig="+l.Bootstrap, "the kubelet cannot bootstrap: it is started with no --bootstrap-kubeconfig")
	case bootstrapKind != "" && bootstrapKind != "Config":
		return refuse(code.NodeLayoutMismatch, "name the layout that the host has", "%s is not a kubeconfig", l.Bootstrap)
	}
	return nil
}

// clientCAIsPrivate reports that the ClientCA file is in a directory of the
// kubelet's own, apart from the control plane's, as on OpenShift 3.
func (l Layout) clientCAIsPrivate() bool {
	dir := path.Dir(l.Kubeconfig)
	return path.Dir(l.ClientCA) == dir && l.AdminKubeconfig != "" && !strings.HasPrefix(l.AdminKubeconfig, dir+"/")
}
