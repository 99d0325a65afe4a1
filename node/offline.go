package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/job"
)

// decideOffline plans what can be done with no API server: it starts the kubelets that the
// control plane may be waiting for. If there are none, a cluster that does not answer refuses the plan.
func (b *planBuilder) decideOffline(s *State, spec Spec) {
	f := s.clusterFinding()
	hostsOf := s.hostsByNode()
	var waiting []string
	for _, h := range s.Hosts {
		a := assess(h, s.info, spec)
		if a.unknown != nil {
			b.Skip(a.unknown.code, a.Name, a.unknown.cause, a.unknown.remedy)
			continue
		}
		needsCSR := a.needs[serving] != ""
		if p := chooseOffline(a, spec); p != nil {
			needsCSR = b.addPlan(p, hostsOf[a.Node]) && needsCSR
		} else {
			needsCSR = needsCSR || a.needs[client] != "" || a.repoint != ""
		}
		if needsCSR {
			waiting = append(waiting, a.Name)
		}
	}
	if errors.Is(s.ClusterErr, errNoCluster) {
		return // The caller has asked for no more.
	}
	if len(b.harmless) == 0 {
		b.Block(f.Problem.code(), "", f.Evidence, f.Remedy)
		return
	}
	b.Warn(f.Problem.code(), "", f.Evidence, "run again once it answers")
	for _, host := range waiting {
		b.Skip(f.Problem.code(), host, errors.New("the rest of its repair needs an API server"), "run again once one answers")
	}
}

// chooseOffline returns the work without which the kubelet does not run, or nil.
// All else waits for a run that can ask the API server.
func chooseOffline(a *assessment, spec Spec) *nodePlan {
	leftStopped := a.marker.present() && a.Started.IsZero()
	broken := a.dead || a.find(StaleKubeconfig) != nil || leftStopped
	if !broken || !a.controlPlane && !spec.SignWithCA {
		return nil
	}
	delete(a.needs, serving)
	if !a.dead {
		delete(a.needs, client)
	}
	spec.IncludeHealthy = false
	return chooseRebootstrap(a, ClusterInfo{}, spec)
}

// coldStartGap is the time between two control planes' kubelets. Members of etcd that start
// together ask each other for a hash before either answers, and wait seven seconds for each.
const coldStartGap = 450 * time.Millisecond

// settleTime is how long a kubelet must run to show that it has accepted its kubeconfig.
const settleTime = 1500 * time.Millisecond

// awaitRunning waits for all the proof that a host alone can give: the kubelet stays up.
func (r *repair) awaitRunning(ctx context.Context) error {
	seen := 0
	err := job.Wait(ctx, r.spec.Timeout, func(ctx context.Context) error {
		current, err := r.reread(ctx, r.tr)
		if err != nil {
			return err
		}
		if current.Started.IsZero() {
			r.reportQueue(ctx, current)
			return errors.New(current.unitState())
		}
		if current.unit.Main.PID == seen {
			return nil
		}
		seen = current.unit.Main.PID
		select {
		case <-time.After(settleTime):
		case <-ctx.Done():
		}
		return errors.New("the kubelet does not stay up")
	})
	if !errors.Is(err, job.ErrTimeout) {
		return err
	}
	if said := lastError(ctx, r.tr, r.Host); said != "" {
		return fmt.Errorf("%w; it last said: %s", err, said)
	}
	return err
}
