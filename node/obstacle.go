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

func refuse(c keelson.Code, remedy, format string, args ...any) *obstacle {
	return &obstacle{c, fmt.Errorf(format, args...), remedy}
}

// obstacle returns why the cure must not be tried, or nil. The namesakes are the
// hosts that have this node's name, its own included.
func (c *cure) obstacle(namesakes []string) *obstacle {
	addresses := c.Status.Addresses
	if c.Status.Ready && len(addresses) > 0 && !slices.ContainsFunc(addresses, c.owns) {
		return refuse(code.NodeNameConflict, "give the node's name", "node %s is Ready at %v, which is not this host", c.Node, addresses)
	}
	var found *obstacle
	if c.restarts() {
		found = cmp.Or(c.hostObstacle(), c.layoutObstacle())
	}
	if found == nil && len(namesakes) > 1 && !c.working() {
		return refuse(code.NodeNameConflict, "give each node's name", "%s all claim to be node %s", strings.Join(namesakes, ", "), c.Node)
	}
	return found
}

// hostObstacle returns why a restarted kubelet would not come back, or nil.
func (c *cure) hostObstacle() *obstacle {
	down, skew, unreachable := c.find(KubeletDown), c.find(ClockSkew), c.find(APIUnreachable)
	// A worker's local proxy is a static pod, which a kubelet that cannot start does not run.
	proxyReturns := c.localProxy && !c.working()
	untrusted := len(certificates(c.ca)) == 0 || c.probe.distrusts(c.ca)
	switch {
	case down != nil && !c.marker.present():
		return refuse(code.KubeletDown, down.Remedy, "%s", down.Evidence)
	case skew != nil:
		return refuse(code.ClockSkew, skew.Remedy, "%s", skew.Evidence)
	case unreachable != nil && c.controlPlane:
		return refuse(code.APIUnreachable, "bring its API server back, or give the kubelet a kubeconfig made with the CA's key",
			"this control-plane host cannot bootstrap itself: %s", unreachable.Evidence)
	case unreachable != nil && !proxyReturns:
		return refuse(code.APIUnreachable, unreachable.Remedy, "%s", unreachable.Evidence)
	case c.unit.Load != "loaded":
		return refuse(code.KubeletDown, "fix or unmask the unit", "the unit %s is %s", c.Layout.Unit, c.unit.Load)
	case c.endpoint.Server == "":
		return refuse(code.KubeletCannotBootstrap, "restore the kubelet's kubeconfig", "nothing says where the API server is")
	case untrusted && !c.endpoint.Insecure:
		return refuse(code.APIUntrusted, "check that the kubeconfig in use is this cluster's, with its CA",
			"neither the host's CA nor the cluster's has signed the certificate of %s", c.Server)
	case c.renamed:
		return refuse(code.NodeNameConflict, "restore the host's name, or start the kubelet with --hostname-override="+c.Node,
			"the kubelet runs as node %s, but would restart as %s", c.Node, c.ownName())
	case c.settings.cloud:
		return c.sanObstacle()
	}
	return nil
}

// sanObstacle predicts from the old serving certificate that the request for a new one will be refused.
func (c *cure) sanObstacle() *obstacle {
	if len(c.foreignSANs) == 0 || !slices.Contains(c.await, serving) {
		return nil
	}
	return refuse(code.CSRForeignSANs, "if they are this node's, allow them as further SANs",
		"the old serving certificate has the SANs %s, which the host does not show; a request for them would be refused", strings.Join(c.foreignSANs, ", "))
}

// layoutObstacle returns why the kubelet's files may not be changed, or would not be read, or nil.
func (c *cure) layoutObstacle() *obstacle {
	l, flags := c.Layout, c.settings.flags
	bootstrapKind := kindOf(c.files[l.Bootstrap].Data)
	switch {
	case c.clientCA != nil && c.controlPlane && !l.clientCAIsPrivate():
		return refuse(code.ControlPlaneCA, "replace the CA on this host with the tool that built the control plane",
			"this control-plane host cannot bootstrap itself: %s is not the cluster's CA, and its control plane uses that file too", l.ClientCA)
	case flags.amend(l) != l:
		return refuse(code.NodeLayoutMismatch, "correct the layout, or leave it to be detected", "the kubelet's flags name other paths than the layout %s does", l.Name)
	case l.Kubeconfig == l.AdminKubeconfig, l.Bootstrap == l.AdminKubeconfig && c.bootstraps():
		return refuse(code.KubeletCannotBootstrap, "give the kubelet kubeconfigs of its own",
			"this host cannot bootstrap itself: its kubelet uses %s, which must stay", l.AdminKubeconfig)
	case !c.bootstraps():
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
