package node

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

// ownName returns the name that the kubelet gives itself at its next start, as far as the host shows.
func (h *Host) ownName() string { return cmp.Or(h.settings.name, strings.ToLower(h.hostname)) }

// likelyName goes by the certificate only where the host does not show the name,
// since a kubeconfig can be made by hand under any name, and a clone has another node's.
func (h *Host) likelyName() string {
	if h.settings.nameHidden {
		return cmp.Or(h.client.node(), h.marker.Node, h.ownName())
	}
	return h.ownName()
}

// checkRenamed takes the name in the certificate if the running kubelet reports
// under it. The host was then renamed after the kubelet started.
func (h *Host) checkRenamed(ctx context.Context, c Cluster) error {
	if !h.client.ofAnotherNode(h.Node) || !h.client.usable(h.now) {
		return nil
	}
	status, err := c.Node(ctx, h.client.node())
	h.renamed = h.reportsReady(status) && slices.ContainsFunc(status.Addresses, h.owns)
	if h.renamed {
		h.Node = h.client.node()
	}
	return err
}
