package node_test

import (
	"context"
	"testing"
	"time"

	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
	"github.com/keelson/keelson/transport/transporttest"
)

// Each test here is a way in which node repair has failed in public reports.

// openshift/origin 24242: every node was NotReady, with its bootstrap credential rejected.
func TestCredentialIsProvenBeforeANodeIsTouched(t *testing.T) {
	for _, refusal := range []error{node.ErrRejected, node.ErrForbidden} {
		subtest(t, refusal.Error(), func(t *testing.T, w *world) {
			k := w.join("n1", nodetest.Options{})
			w.spec.IncludeHealthy = true
			before := w.files("n1")
			w.hosts.Intercept(func(c transporttest.Call, act func() error) error {
				if c.Op == "authorize" {
					return refusal
				}
				return act()
			})
			w.fail(node.PlanRebootstrap, "prove a bootstrap credential", refusal.Error())
			same(t, "files", w.files("n1"), before)
			same(t, "changes", w.calls("n1: run systemctl", "cordon", "drain"), nil)
			w.clean("n1", k)
		})
	}
}

// answering is a cluster whose kubelets give a fixed answer, or whose heartbeats stand still.
type answering struct {
	node.Cluster
	answer    string
	heartbeat time.Time
}

func (a answering) Healthz(context.Context, string) (string, error) { return a.answer, nil }

func (a answering) Node(ctx context.Context, name string) (node.Status, error) {
	s, err := a.Cluster.Node(ctx, name)
	if !a.heartbeat.IsZero() {
		s.Heartbeat = a.heartbeat
	}
	return s, err
}

// openshift/origin 23736: client CSRs were approved, serving ones piled up, and logs failed.
func TestRepairedMeansThatAProxiedRequestArrives(t *testing.T) {
	subtest(t, "a Ready node with no serving certificate", func(t *testing.T, w *world) {
		k := w.join("n1", openshift3())
		k.ExpireServing()
		if !k.Status().Ready || k.Health() == nil {
			t.Fatal("the node should be Ready and not answer")
		}
		w.run(node.PlanRebootstrap)
		w.clean("n1", k)
	})
	for _, answer := range []string{"", "not ok", "ok\n[-]syncloop failed"} {
		subtest(t, "the answer "+answer, func(t *testing.T, w *world) {
			k := w.join("n1", nodetest.Options{})
			k.Expire()
			w.spec.Cluster = answering{Cluster: w.cluster, answer: answer}
			w.fail(node.PlanRebootstrap, "does not answer ok")
			same(t, "cordoned", k.Status().Cordoned, true)
		})
	}
	subtest(t, "Ready from before the restart", func(_ *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{})
		w.spec.IncludeHealthy = true
		w.spec.Cluster = answering{w.cluster, "ok", k.Status().Heartbeat}
		w.fail(node.PlanRebootstrap, "has not posted its status")
	})
}

// openshift/origin 13500: requests were approved and never signed.
func TestUnsignedRequestPointsAtTheSigner(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		k := w.join("n1", openshift3())
		k.Expire()
		k.RenewBootstrap()
		w.cluster.SetSigner(false)
		w.spec.Timeout = 30 * time.Second
		start := time.Now() // The clock is simulated.
		w.fail(node.PlanApprove, "gave up after 30s", "no signer has issued it", "kube-controller-manager")
		same(t, "the wait", time.Since(start).Round(time.Second), w.spec.Timeout)
		contains(t, w.diagnose().String(), "awaiting-signer")
	})
}

// kubernetes-sigs/cluster-api 1870: draining a dead node never ended.
func TestDeadNodeIsOnlyCordoned(t *testing.T) {
	for name, damage := range map[string]func(*world, *nodetest.Kubelet){
		"NotReady":         func(_ *world, k *nodetest.Kubelet) { k.Expire() },
		"still says Ready": func(w *world, _ *nodetest.Kubelet) { w.cluster.ReplaceCA() },
	} {
		subtest(t, name, func(t *testing.T, w *world) {
			k := w.join("n1", nodetest.Options{Pods: []nodetest.Pod{{Name: "db", Protected: true}}})
			damage(w, k)
			same(t, "Ready", k.Status().Ready, name != "NotReady")
			w.run(node.PlanRebootstrap)
			same(t, "calls", w.calls("cordon", "drain"), []string{"cordon n1 true", "cordon n1 false"})
			same(t, "pods", len(k.Pods()), 1)
		})
	}
}

// kubernetes/kubernetes 71825: the kubeconfig held the first certificate, beside a valid rotated one.
func TestStaleKubeconfigIsRepointedWithNoCSR(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		k := w.join("control", nodetest.Options{})
		k.StaleKubeconfig()
		if k.Health() == nil {
			t.Fatal("the kubelet should not start")
		}
		d := w.diagnose().Nodes[0]
		if d.Client.Path != clientPEM || !d.Client.NotAfter.After(time.Now()) {
			t.Errorf("the certificate that was judged is %+v", d.Client)
		}
		rotated := w.files("control")[clientPEM]
		w.run(node.PlanRebootstrap)
		w.clean("control", k)
		same(t, "the certificate", w.files("control")[clientPEM], rotated)
		same(t, "requests", len(must(w.cluster.CSRs(t.Context()))), 0)
		same(t, "calls", w.calls("new-token", "cordon", "drain"), nil)
	})
}
