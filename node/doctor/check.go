package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/certs/controlplane"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/kube"
	"github.com/keelson/keelson/transport"
)

// Check reports on etcd's certificates, etcd, the control plane and the nodes. It
// changes nothing, and needs neither a quorum nor an API server. A part for which the
// inventory has no host is left out. The error is for a spec that cannot be used, or an
// ended context: all that is wrong with the cluster is in the report.
func Check(ctx context.Context, tr transport.Transport, spec Spec) (*Report, error) {
	if tr == nil {
		return nil, errors.New("no transport was given")
	}
	spec, err := spec.complete()
	if err != nil {
		return nil, err
	}
	reader := newSharedReader(tr, spec.Inventory)
	e := &examination{spec: spec, now: time.Now(), unreachable: map[string]error{}}
	parts := []func(context.Context, transport.Transport) error{e.readEtcdCerts, e.readEtcd, e.readControlPlane, e.readNodes}
	errs := make([]error, len(parts))
	_ = job.Each(len(parts), 0, func(i int) error {
		errs[i] = parts[i](ctx, reader)
		return nil
	})
	// Several parts would name the same fault of the spec.
	err = cmp.Or(context.Cause(ctx), cmp.Or(errs...))
	if err != nil {
		return nil, err
	}
	for name, h := range reader.hosts {
		e.unreachable[name] = h.whyUnreachable()
	}
	return e.judge(), nil
}

// An examination is all that a check has read. A part that was left out is nil.
type examination struct {
	spec Spec
	now  time.Time
	// unreachable holds the error of each host that could not be logged in to.
	unreachable  map[string]error
	etcdCerts    *certs.Report
	etcd         *etcd.Report
	controlPlane *controlplane.Report
	nodes        *node.Report
	// noKubeconfig is why the API server was not asked about the nodes.
	noKubeconfig error
}

func (e *examination) hostsWith(roles ...inventory.Role) []string {
	var names []string
	for _, h := range e.spec.Inventory.With(roles...) {
		names = append(names, h.Name)
	}
	return names
}

func (e *examination) readEtcdCerts(ctx context.Context, tr transport.Transport) (err error) {
	if e.hostsWith(inventory.Etcd) == nil {
		return nil
	}
	spec := e.spec.Etcd.Certs
	spec.Limit = e.limitWithFoundations()
	e.etcdCerts, err = certs.Audit(ctx, tr, spec)
	return err
}

// limitWithFoundations returns the limit with the hosts on which every node depends.
func (e *examination) limitWithFoundations() []string {
	if e.spec.Limit == nil {
		return nil
	}
	return slices.Concat(e.spec.Limit, e.hostsWith(inventory.Etcd, inventory.ControlPlane))
}

func (e *examination) readEtcd(ctx context.Context, tr transport.Transport) (err error) {
	if e.hostsWith(inventory.Etcd) != nil {
		e.etcd, err = etcd.Status(ctx, tr, e.spec.Etcd)
	}
	return err
}

func (e *examination) readControlPlane(ctx context.Context, tr transport.Transport) (err error) {
	if e.hostsWith(inventory.ControlPlane) == nil {
		return nil
	}
	spec := e.spec.ControlPlane
	spec.Limit = e.limitWithFoundations()
	e.controlPlane, err = controlplane.Audit(ctx, tr, spec)
	return err
}

func (e *examination) readNodes(ctx context.Context, tr transport.Transport) (err error) {
	spec := e.spec.Nodes
	spec.Limit = e.limitWithFoundations()
	selected := func(host string) bool { return spec.Limit == nil || slices.Contains(spec.Limit, host) }
	if !slices.ContainsFunc(e.hostsWith(inventory.ControlPlane, inventory.Worker), selected) {
		return nil
	}
	if spec.Cluster == nil {
		remote := kube.Remote{Hosts: e.hostsWith(inventory.ControlPlane), Timeout: spec.RequestTimeout}
		cluster, err := kube.FromHosts(ctx, tr, remote)
		e.noKubeconfig = err
		if err == nil {
			defer func() { _ = cluster.Close() }() // the check is over either way
			spec.Cluster = cluster
		}
	}
	e.nodes, err = node.Diagnose(ctx, tr, spec)
	return err
}
