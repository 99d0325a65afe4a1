package doctor

import (
	"cmp"
	"context"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/certs/controlplane"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
)

// A survey is what each stage would do if its turn were now. A part that the
// inventory lacks, or that cannot be planned yet, has an empty plan.
type survey struct {
	// certificates only writes files, and components restarts too.
	certificates, kubelets, components, nodes *keelson.Plan
	// etcd is nil if the inventory has no member.
	etcd *etcd.Report

	members, controlPlanes []string
	unreachable            map[string]error
	// foreign lists the notes on a control plane that kubeadm did not build. If there
	// are any, certificates has only etcd's.
	foreign []keelson.Note
	// apiServers holds, for each that is a static pod, why it is not ready, or nil.
	apiServers map[string]error
	// loginErr is why no administrator's kubeconfig works, or nil.
	loginErr error
}

// kubeadm reports whether package controlplane looks after the cluster.
func (s *survey) kubeadm() bool { return len(s.controlPlanes) > 0 && len(s.foreign) == 0 }

func (r *recovery) survey(ctx context.Context) (*survey, error) {
	s := &survey{
		certificates: nothingToDo(), kubelets: nothingToDo(), components: nothingToDo(), nodes: nothingToDo(),
		members: r.hosts(inventory.Etcd), controlPlanes: r.hosts(inventory.ControlPlane),
	}
	var admin *adminLogin
	err := together(
		func() error { return r.surveyCertificates(ctx, s) },
		func() (err error) {
			s.kubelets, err = r.planKubelets(ctx)
			return err
		},
		func() (err error) {
			r.etcdSpec = r.withLayout(ctx, r.spec.Etcd)
			s.etcd, err = r.etcdStatus(ctx)
			return err
		},
		func() error {
			s.apiServers = r.probeAPIServers(ctx)
			admin, s.loginErr = r.logIn(ctx, s.apiServers)
			return nil
		})
	defer admin.close()
	if err != nil {
		return nil, err
	}
	err = together(
		func() (err error) {
			// In a cluster that is down, any restarts follow from files that are yet to be written.
			if s.kubeadm() && (s.certificates.Empty() || admin != nil) {
				s.components, err = r.planRenewal(ctx, s.restartMode())
			}
			return err
		},
		func() (err error) {
			if admin != nil {
				s.nodes, err = r.planNodes(ctx, admin.cluster)
			}
			return err
		})
	s.unreachable = r.tr.endSurvey()
	return s, err
}

// together runs the functions at once, and returns the first one's error: several would name the same fault of the spec.
func together(work ...func() error) error {
	errs := make([]error, len(work))
	_ = job.Each(len(work), 0, func(i int) error {
		errs[i] = work[i]()
		return nil
	})
	return cmp.Or(errs...)
}

func (r *recovery) surveyCertificates(ctx context.Context, s *survey) (err error) {
	if len(s.controlPlanes) > 0 {
		s.certificates, err = r.planRenewal(ctx, controlplane.RestartNone)
		if err != nil {
			return err
		}
		s.foreign = withCode(s.certificates.Blockers, code.NoControlPlane)
	}
	if !s.kubeadm() {
		s.certificates, err = r.planEtcdCertificates(ctx)
	}
	return err
}

// restartMode has components take turns for as long as some API server is of use.
func (s *survey) restartMode() controlplane.Restart {
	if len(readyAmong(s.apiServers)) == 0 || certificateExpired(s.loginErr) {
		return controlplane.RestartTogether
	}
	return controlplane.RestartRolling
}

func (r *recovery) planRenewal(ctx context.Context, restart controlplane.Restart) (*keelson.Plan, error) {
	return controlplane.PlanRenewCA(ctx, r.tr, r.spec.ControlPlane, controlplane.RenewCAOptions{DueOnly: true, Restart: restart})
}

// planKubelets plans to start the control planes' dead kubelets, which needs no API server.
func (r *recovery) planKubelets(ctx context.Context) (*keelson.Plan, error) {
	spec := r.spec.Nodes
	spec.Cluster, spec.Limit = nil, r.selected(inventory.ControlPlane)
	if len(spec.Limit) == 0 {
		return nothingToDo(), nil
	}
	return node.PlanRebootstrap(ctx, r.tr, spec)
}

func (r *recovery) planNodes(ctx context.Context, cluster node.Cluster) (*keelson.Plan, error) {
	if len(r.selected(inventory.ControlPlane, inventory.Worker)) == 0 {
		return nothingToDo(), nil
	}
	spec := r.spec.Nodes
	spec.Cluster = cluster
	return node.PlanRebootstrap(ctx, r.tr, spec)
}

// withLayout names the members' layout, which each status would otherwise read them twice to find.
func (r *recovery) withLayout(ctx context.Context, spec etcd.Spec) etcd.Spec {
	members := spec.Certs
	members.Inventory = &inventory.Inventory{Hosts: r.spec.Inventory.With(inventory.Etcd)}
	found, err := certs.DetectLayout(ctx, r.tr, members)
	if err == nil && found.Name == "kubeadm" {
		spec.Certs.Layout = found
	}
	return spec
}

// statusBound bounds a call to a member, which hangs while there is no leader.
const statusBound = 3 * time.Second

func (r *recovery) etcdStatus(ctx context.Context) (*etcd.Report, error) {
	if len(r.hosts(inventory.Etcd)) == 0 {
		return nil, nil
	}
	spec := r.etcdSpec
	spec.Timeouts.Request = cmp.Or(spec.Timeouts.Request, statusBound)
	return etcd.Status(ctx, r.tr, spec)
}
