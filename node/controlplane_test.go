package node_test

import (
	"crypto"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
	"github.com/keelson/keelson/transport/transporttest"
)

const caKey = "/etc/kubernetes/pki/ca.key"

// joinControl gives the host "control" a kubelet, without which the API server does not run.
func (w *world) joinControl(opts nodetest.Options) *nodetest.Kubelet {
	var runs atomic.Bool
	opts.StaticPods = func(transporttest.Invocation, func(error)) (transporttest.Daemon, error) {
		runs.Store(true)
		return transporttest.Daemon{Stop: func() { runs.Store(false) }}, nil
	}
	w.cluster.SetReady(runs.Load)
	w.cluster.StoreCAKey("control")
	return w.join("control", opts)
}

// joinSecondControl adds a control plane whose kubelet uses an API server on its own host, which is down.
func (w *world) joinSecondControl() *nodetest.Kubelet {
	h := w.hosts.Add("second")
	w.spec.Inventory.Hosts = append(w.spec.Inventory.Hosts, inventory.Host{Name: "second", Roles: []inventory.Role{inventory.ControlPlane}})
	return w.join("second", nodetest.Options{Server: "https://" + h.Addresses()[0].String() + ":6443"})
}

// followsRotation requires a kubeconfig that names the store's link, and holds no key.
func (w *world) followsRotation(host string) {
	w.t.Helper()
	h := w.hosts.Host(host)
	text := string(must(h.ReadFile(liveConfig)))
	if strings.Count(text, clientPEM) != 2 || strings.Contains(text, "client-key-data") {
		w.t.Errorf("%s does not follow %s", liveConfig, clientPEM)
	}
	if link := h.Stat(clientPEM); link.Link == "" || link.Mode.Perm() != 0o600 {
		w.t.Errorf("%s has the target %q and the mode %v", clientPEM, link.Link, link.Mode)
	}
}

func TestOnlyControlPlaneIsStartedFromTheCAKey(t *testing.T) {
	for name, damage := range map[string]func(*nodetest.Kubelet){
		"expired": (*nodetest.Kubelet).Expire, "stale kubeconfig": (*nodetest.Kubelet).StaleKubeconfig,
	} {
		subtest(t, name, func(t *testing.T, w *world) {
			control, worker := w.joinControl(nodetest.Options{SelfSigned: true}), w.join("n1", nodetest.Options{})
			worker.Expire()
			damage(control)

			result := w.fail(node.PlanRebootstrap)
			same(t, "hosts", statuses(result), map[string]keelson.HostStatus{"control": keelson.HostChanged, "n1": keelson.HostSkipped})
			w.clean("control", control)
			w.followsRotation("control")

			w.run(node.PlanRebootstrap)
			w.clean("n1", worker)
		})
	}
}

func TestControlPlanesOfADeadClusterStartOneAfterAnother(t *testing.T) {
	subtest(t, "two", func(t *testing.T, w *world) {
		kubelets := []*nodetest.Kubelet{w.joinControl(nodetest.Options{SelfSigned: true}), w.joinSecondControl()}
		for _, k := range kubelets {
			k.Expire()
		}
		var started []time.Time
		_, err := must(node.PlanRebootstrap(t.Context(), w.hosts, w.spec)).Apply(t.Context(), keelson.ApplyOptions{OnEvent: func(e keelson.Event) {
			if e.Kind == keelson.Finished && strings.HasPrefix(e.Step, "restart-kubelet") && strings.Contains(e.Action, "restart") {
				started = append(started, e.Time)
			}
		}})
		if len(started) != 2 || started[1].Sub(started[0]) < 400*time.Millisecond {
			t.Errorf("the kubelets started at %v; error %v", started, err)
		}
	})
}

func TestControlPlaneAmongHealthyOnes(t *testing.T) {
	for name, c := range map[string]struct {
		keyOn  string
		issues int
	}{"its own key": {"second", 0}, "another host's key": {"control", 0}, "another API server": {"", 1}} {
		subtest(t, name, func(t *testing.T, w *world) {
			k := w.joinSecondControl()
			if c.keyOn != "" {
				w.cluster.StoreCAKey(c.keyOn)
			}
			k.Expire()
			w.spec.Limit = []string{"second"}
			w.run(node.PlanRebootstrap)
			w.clean("second", k)
			w.followsRotation("second")
			same(t, "requests", len(w.calls("issue")), c.issues)
			same(t, "tokens and cordons", w.calls("new-token", "cordon"), nil)
		})
	}
}

func TestNoSignerChangesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.joinSecondControl().Expire()
		w.cluster.SetSigner(false)
		before := w.files("second")
		hasCode(t, w.fail(node.PlanRebootstrap).Notes, code.NodeUnchanged)
		same(t, "files", w.files("second"), before)
	})
}

func TestExternalCANeedsTheCallersSigner(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		k, h := w.joinControl(nodetest.Options{SelfSigned: true}), w.hosts.Host("control")
		key := must(pki.ParseKey(must(h.ReadFile(caKey)), ""))
		h.WriteFile(caKey, must(pki.EncodeKey(newKey(), "")), 0o600)
		k.Expire()
		hasCode(t, w.plan(node.PlanRebootstrap).Blockers, code.APIUnreachable)

		w.spec.Signers = []crypto.Signer{newKey(), key}
		w.run(node.PlanRebootstrap)
		w.clean("control", k)
	})
}

func TestCAKeyIsReadOnlyToSign(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.joinControl(nodetest.Options{})
		worker := w.join("n1", nodetest.Options{})
		read := func() bool {
			return slices.ContainsFunc(w.calls("control"), func(c string) bool { return strings.Contains(c, caKey) })
		}
		worker.Expire()
		w.run(node.PlanRebootstrap)
		same(t, "read for a bootstrap", read(), false)

		worker.Expire()
		w.hosts.ResetCalls()
		w.spec.SignWithCA = true
		w.run(node.PlanRebootstrap)
		same(t, "read to sign", read(), true)
		same(t, "tokens and cordons", w.calls("new-token", "cordon"), nil)
		same(t, "the key is on the worker", w.hosts.Host("n1").Stat(caKey).Exists, false)
		w.clean("n1", worker)
	})
}

func TestEmbeddedCertificateIsFlaggedAndMovedToTheStore(t *testing.T) {
	for name, emptyStore := range map[string]bool{"beside a stored one": false, "alone": true} {
		subtest(t, name, func(t *testing.T, w *world) {
			k := w.join("n1", nodetest.Options{SelfSigned: true})
			if emptyStore {
				w.hosts.Host("n1").Remove(clientPEM)
			}
			k.LogInAs("system:node:n1")
			time.Sleep(time.Minute)
			same(t, "problems", problems(w.diagnose(), "n1"), []node.Problem{node.EmbeddedCertificate})
			w.run(node.PlanRebootstrap)
			w.clean("n1", k)
			w.followsRotation("n1")
			same(t, "requests and drains", w.calls("approve", "drain"), nil)
		})
	}
}
