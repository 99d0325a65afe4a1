package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/keelson/keelson/node"
)

const (
	// cordonMark is the annotation on a node that Keelson cordoned. Its value is
	// the mark's version.
	cordonMark  = "keelson/cordoned"
	markVersion = "1"
	// fieldManager is the name under which the API server records our writes.
	fieldManager = "keelson"
)

// Node implements [node.Cluster].
func (c *Cluster) Node(ctx context.Context, name string) (node.Status, error) {
	n, err := c.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return node.Status{}, nil
	}
	if err != nil {
		return node.Status{}, err
	}
	s := node.Status{Registered: true, Cordoned: n.Spec.Unschedulable, Marked: n.Annotations[cordonMark] != ""}
	for _, cond := range n.Status.Conditions {
		if cond.Type == corev1.NodeReady {
			s.Ready, s.Message, s.Heartbeat = cond.Status == corev1.ConditionTrue, cond.Message, cond.LastHeartbeatTime.Time
		}
	}
	for _, a := range n.Status.Addresses {
		if addr, err := netip.ParseAddr(a.Address); err == nil && a.Type == corev1.NodeInternalIP {
			s.Addresses = append(s.Addresses, addr)
		}
	}
	return s, nil
}

// Healthz implements [node.Cluster].
func (c *Cluster) Healthz(ctx context.Context, name string) (string, error) {
	request := c.client.CoreV1().RESTClient().Get().Resource("nodes").Name(name).SubResource("proxy").Suffix("healthz").MaxRetries(0)
	result := request.Do(ctx)
	// An API server notices its renewed client certificate during a handshake, and then
	// closes its connections to the kubelets, that one included.
	if err := result.Error(); err != nil && strings.Contains(err.Error(), net.ErrClosed.Error()) {
		result = request.Do(ctx)
	}
	body, _ := result.Raw()
	return string(body), result.Error()
}

// SetCordon implements [node.Cluster]. The mark is the annotation keelson/cordoned.
func (c *Cluster) SetCordon(ctx context.Context, name string, on bool) error {
	nodes := c.client.CoreV1().Nodes()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		n, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		mark := n.Annotations[cordonMark]
		if mark != "" && mark != markVersion {
			return fmt.Errorf("node %s has the annotation %s=%s from a newer Keelson; finish the repair with that one", name, cordonMark, mark)
		}
		// With the version in the patch, a cordon that comes in between is a conflict.
		var p cordonPatch
		p.Metadata.ResourceVersion = n.ResourceVersion
		switch {
		case on && !n.Spec.Unschedulable:
			p.Metadata.Annotations, p.Spec.Unschedulable = map[string]*string{cordonMark: new(markVersion)}, new(true)
		case !on && mark != "":
			p.Metadata.Annotations = map[string]*string{cordonMark: nil}
			if !cordonedByOther(n) {
				p.Spec.Unschedulable = new(false)
			}
		default:
			return nil
		}
		body, err := json.Marshal(p)
		if err != nil {
			return err
		}
		_, err = nodes.Patch(ctx, name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: fieldManager})
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

type cordonPatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Annotations     map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Unschedulable *bool `json:"unschedulable,omitempty"`
	} `json:"spec"`
}

// cordonedByOther reports that someone lifted our cordon and set their own, which
// leaves our mark behind. Servers record who wrote each field from 1.18 on.
func cordonedByOther(n *corev1.Node) bool {
	return slices.ContainsFunc(n.ManagedFields, func(m metav1.ManagedFieldsEntry) bool {
		return m.Manager != fieldManager && m.FieldsV1 != nil && bytes.Contains(m.FieldsV1.Raw, []byte(`"f:unschedulable"`))
	})
}
