package node_test

import (
	"errors"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
)

func TestHostsThatAreSkipped(t *testing.T) {
	const bootstrapFlag = " --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf"
	for _, c := range []struct {
		name, host string
		damage     func(*world, *nodetest.Kubelet)
		want       keelson.Code
	}{
		{"a control plane that its host cannot reach", "control", func(w *world, k *nodetest.Kubelet) {
			w.edit("control", liveConfig, "10.0.0.1:6443", "127.0.0.1:6444")
			w.spec.Cluster = struct{ node.Cluster }{w.cluster} // It issues no certificate, and no host has the CA's key.
			k.Expire()
		}, code.APIUnreachable},
		{"a control plane with the old CA", "control", func(w *world, _ *nodetest.Kubelet) { w.cluster.ReplaceCA() }, code.ControlPlaneCA},
		{"a kubelet on the admin kubeconfig", "control", func(w *world, k *nodetest.Kubelet) {
			w.edit("control", unitFile, "bootstrap-kubelet.conf", "admin.conf")
			k.Expire()
		}, code.KubeletCannotBootstrap},
		{"the admin kubeconfig as the live one", "control", func(w *world, k *nodetest.Kubelet) {
			w.edit("control", unitFile, liveConfig, "/etc/kubernetes/admin.conf")
			k.SetCrash(nil)
		}, code.KubeletCannotBootstrap},
		{"no bootstrap flag", "control", func(w *world, k *nodetest.Kubelet) {
			w.edit("control", unitFile, bootstrapFlag, "")
			k.SetCrash(nil)
			w.spec.IncludeHealthy = true
		}, code.KubeletCannotBootstrap},
		{"a worker that cannot reach the API server", "n1", func(w *world, k *nodetest.Kubelet) {
			w.edit("n1", liveConfig, ":6443", ":6444")
			k.Expire()
		}, code.APIUnreachable},
		{"clock skew", "n1", func(w *world, k *nodetest.Kubelet) {
			k.Expire()
			w.hosts.Host("n1").SetSkew(time.Hour)
		}, code.ClockSkew},
		{"down for another reason", "n1", func(_ *world, k *nodetest.Kubelet) {
			k.ExpireServing()
			k.SetCrash(errors.New("swap is on"))
		}, code.KubeletDown},
		{"the wrong layout", "n1", func(w *world, k *nodetest.Kubelet) {
			k.Expire()
			w.spec.Layout = layout("kubeadm")
			w.spec.Layout.CertDir = "/etc/kubernetes/pki"
		}, code.NodeLayoutMismatch},
		{"configuration where the layout has a kubeconfig", "n1", func(w *world, _ *nodetest.Kubelet) {
			w.hosts.Host("n1").WriteFile(liveConfig, []byte("kind: KubeletConfiguration\n"), 0o644)
			w.spec.Layout = layout("kubeadm")
		}, code.NodeLayoutMismatch},
		{"the name of a node that works", "n1", func(w *world, k *nodetest.Kubelet) {
			k.Expire()
			w.join("n3", nodetest.Options{})
			w.spec.Names, w.spec.Limit = map[string]string{"n1": "n3"}, []string{"n1", "n2"}
		}, code.NodeNameConflict},
		{"two hosts with one name", "n1", func(w *world, k *nodetest.Kubelet) {
			k.Expire()
			w.join("n3", nodetest.Options{}).Expire()
			w.spec.Names = map[string]string{"n3": "n1"}
		}, code.NodeNameConflict},
		{"a newer marker", "n1", func(w *world, k *nodetest.Kubelet) {
			k.Expire()
			w.hosts.Host("n1").WriteFile(markerPath, []byte(`{"version":2,"backup":7}`), 0o600)
		}, code.HostUnreadable},
	} {
		subtest(t, c.name, func(t *testing.T, w *world) {
			c.damage(w, w.join(c.host, nodetest.Options{}))
			other := w.join("n2", nodetest.Options{})
			other.Expire()
			w.skips(c.host, c.want)
			same(t, "cordons", w.calls("cordon n3"), nil)
			if w.spec.Layout == (node.Layout{}) {
				w.clean("n2", other)
			}
		})
	}
}

func TestControlPlaneHostThatCanBootstrapIsRepaired(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		k := w.join("control", nodetest.Options{})
		k.Expire()
		w.run(node.PlanRebootstrap)
		w.clean("control", k)
	})
}

func TestKubeletThatLogsInWithATokenIsLeftAlone(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.join("n1", nodetest.Options{SelfSigned: true})
		w.edit("n1", liveConfig, "client-certificate: "+clientPEM+", client-key: "+clientPEM, "token: abc")
		w.hosts.Host("n1").Remove("/var/lib/kubelet/pki")
		w.spec.IncludeHealthy = true
		same(t, "steps", actions(w.plan(node.PlanRebootstrap)), nil)
	})
}

func TestCloneGetsItsOwnCertificates(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		original, clone := w.join("n1", nodetest.Options{}), w.join("n2", nodetest.Options{})
		for _, file := range []string{clientPEM, servingPEM} {
			h := w.hosts.Host("n2")
			h.WriteFile(h.Stat(file).RealPath, must(w.hosts.Host("n1").ReadFile(file)), 0o600)
		}
		w.spec.Names = map[string]string{"n2": "n2"}
		w.run(node.PlanRebootstrap)
		d := w.diagnose().Nodes[2]
		same(t, "subjects", []string{d.Client.Subject, d.Serving.Subject}, []string{"system:node:n2", "system:node:n2"})
		w.clean("n1", original)
		w.clean("n2", clone)
		same(t, "changes to the original", w.calls("n1: write", "cordon n1"), nil)
	})
}

func TestKubeconfigOfAnotherClusterChangesNothing(t *testing.T) {
	for _, name := range []string{"healthy", "expired", "a twin", "no forwarding"} {
		subtest(t, name, func(t *testing.T, w *world) {
			k, other := w.join("n1", nodetest.Options{}), newWorld(t)
			switch name {
			case "expired":
				k.Expire()
			case "a twin": // with the same name and address
				other.join("n1", nodetest.Options{})
			case "no forwarding":
				w.forbidForwarding()
			}
			w.spec.Cluster = other.cluster
			w.skips("n1", code.NodeOfAnotherCluster)
			same(t, "changes", other.calls("cordon", "new-token"), nil)
		})
	}
}

func TestDeadControlPlaneBlocksTheRun(t *testing.T) {
	for want, damage := range map[keelson.Code]func(*world){
		code.APIExpired:     func(w *world) { w.cluster.ExpireServer() },
		code.APIUnreachable: func(w *world) { w.hosts.Host("control").SetDown(true) },
	} {
		subtest(t, string(want), func(t *testing.T, w *world) {
			w.join("n1", nodetest.Options{}).Expire()
			damage(w)
			for _, f := range []planFunc{node.PlanRebootstrap, node.PlanApprove} {
				_, err := w.try(t.Context(), f)
				blocked, ok := errors.AsType[*keelson.BlockedError](err)
				if !ok {
					t.Fatalf("the error is %v", err)
				}
				hasCode(t, blocked.Blockers, want)
			}
			same(t, "writes", w.calls("n1: write"), nil)
		})
	}
}
