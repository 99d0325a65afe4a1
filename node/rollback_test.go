package node_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestFailureBeforeANewCertificatePutsTheFilesBack(t *testing.T) {
	for name, opts := range map[string]nodetest.Options{"background": {}, "blocking": openshift3()} {
		for _, state := range []string{"healthy", "expired", "replaced CA"} {
			subtest(t, name+" "+state, func(t *testing.T, w *world) {
				k := w.join("n1", opts)
				switch w.spec.IncludeHealthy = true; state {
				case "expired":
					k.Expire()
				case "replaced CA":
					w.cluster.ReplaceCA()
				}
				h := w.hosts.Host("n1")
				for file, info := range h.Files("/") {
					if strings.Contains(file, "kubelet-client-2") || file == liveConfig {
						h.WriteFile(file, info.Data, 0o640)
						h.Chown(file, "kube", "1234")
					}
				}
				before := w.files("n1")
				w.cluster.SetSigner(false)
				result := w.fail(node.PlanRebootstrap, "no signer has issued it")
				hasCode(t, result.Notes, code.NodeRolledBack)
				same(t, "files", w.files("n1"), before)
				same(t, "cordoned", k.Status().Cordoned, false)
				same(t, "healthy", k.Health() == nil, state == "healthy")
				w.nothingLeft("n1", k)

				w.cluster.SetSigner(true)
				w.run(node.PlanRebootstrap)
				w.clean("n1", k)
				same(t, "backups", len(w.backups()), 2)
			})
		}
	}
}

// after has the hosts call do once, when the first call that starts with prefix has acted.
func (w *world) after(prefix string, do func()) {
	done := make(chan struct{}, 1)
	w.hosts.Intercept(func(c transporttest.Call, act func() error) error {
		err := act()
		if strings.HasPrefix(c.String(), prefix) {
			select {
			case done <- struct{}{}:
				do()
			default:
			}
		}
		return err
	})
}

// kill runs the workflow until a call that starts with prefix has acted. All later calls fail.
func (w *world) kill(prefix string) {
	w.t.Helper()
	ctx, cancel := context.WithCancel(w.t.Context())
	defer cancel()
	w.after(prefix, func() {
		w.hosts.Intercept(transporttest.FailBefore(func(transporttest.Call) bool { return true }))
		cancel()
	})
	if _, err := w.try(ctx, node.PlanRebootstrap); err == nil {
		w.t.Fatalf("the run never called %q", prefix)
	}
	w.hosts.Intercept(nil)
}

func TestFailureAfterANewCertificateKeepsIt(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{})
		k.Expire()
		w.after("approve", func() { w.cluster.SetSigner(false) })
		result := w.fail(node.PlanRebootstrap, "approve the serving CSR", "no signer")
		hasCode(t, result.Notes, code.NodeRepairUnfinished)
		same(t, "cordoned", k.Status().Cordoned, true)
		same(t, "problems", problems(w.diagnose(), "n1"), []node.Problem{node.ServingMissing, node.AwaitingSigner, node.Unfinished})
		same(t, "tokens", w.cluster.TokenHosts(), nil)

		w.cluster.SetSigner(true)
		same(t, "steps", actions(w.plan(node.PlanRebootstrap)), []string{"finish an earlier repair"})
		w.run(node.PlanRebootstrap)
		w.clean("n1", k)
		same(t, "the bootstrap kubeconfig", w.hosts.Host("n1").Stat(layout("kubeadm").Bootstrap).Exists, false)
	})
}

func TestCertificateThatArrivesDuringTheRollbackIsKept(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{SelfSigned: true})
		k.Expire()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		w.after("approve", cancel)
		result, err := w.try(ctx, node.PlanRebootstrap)
		if !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		hasCode(t, result.Notes, code.NodeRepairUnfinished)
		if err := k.Health(); err != nil {
			t.Error(err)
		}
	})
}

func TestRerunGoesBackToTheFirstBackup(t *testing.T) {
	for name, opts := range map[string]nodetest.Options{"background": {}, "blocking": openshift3()} {
		subtest(t, name, func(t *testing.T, w *world) {
			k := w.join("n1", opts)
			before := w.files("n1")
			w.cluster.SetSigner(false)
			w.spec.IncludeHealthy = true
			w.kill("n1: run systemctl reset-failed")
			if k.Health() == nil {
				t.Fatal("the run was not interrupted with the credentials gone")
			}
			w.fail(node.PlanRebootstrap, "no signer")
			same(t, "files", w.files("n1"), before)
			w.clean("n1", k)
		})
	}
}

func TestRerunGoesBackThoughARequestWaits(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		k := w.join("n1", openshift3())
		before := w.files("n1")
		w.cluster.SetSigner(false)
		w.spec.IncludeHealthy = true
		w.kill("approve")
		w.spec.IncludeHealthy = false
		w.fail(node.PlanRebootstrap, "no signer")
		same(t, "files", w.files("n1"), before)
		w.clean("n1", k)
	})
}

func TestRerunDoesNotRenewTwice(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{})
		w.spec.IncludeHealthy = true
		w.kill("approve")
		same(t, "steps", actions(w.plan(node.PlanRebootstrap)), []string{"approve the serving CSR", "uncordon"})
		w.run(node.PlanRebootstrap)
		w.clean("n1", k)
	})
}

func TestCertificateThatArrivesBeforeTheRerunIsKept(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{})
		k.Expire()
		w.kill("n1: run systemctl start")
		p := w.plan(node.PlanRebootstrap)
		w.cluster.SetAutoApprove(true) // while the dead run's lock lapses
		w.hosts.ResetCalls()
		if _, err := p.Apply(t.Context(), keelson.ApplyOptions{}); err != nil {
			t.Fatal(err)
		}
		w.clean("n1", k)
		same(t, "restarts", w.calls("n1: run systemctl"), nil)
	})
}

func TestKubeletLeftStoppedIsStarted(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{})
		w.spec.IncludeHealthy = true
		w.kill("n1: run systemctl stop")
		w.spec.IncludeHealthy = false
		w.run(node.PlanRebootstrap)
		w.clean("n1", k)
	})
}

func TestTokenOfAHostThatIsGoneIsDeleted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.join("n1", nodetest.Options{}).Expire()
		w.join("n2", nodetest.Options{})
		w.kill("new-token")
		w.hosts.Host("n1").SetDown(true)
		w.spec.Limit = []string{"n2"}
		w.run(node.PlanRebootstrap)
		same(t, "tokens outside the limit", w.cluster.TokenHosts(), []string{"n1"})
		w.spec.Limit = nil
		same(t, "the status", statuses(w.fail(node.PlanRebootstrap))["n1"], keelson.HostSkipped)
		same(t, "tokens", w.cluster.TokenHosts(), nil)
	})
}

func TestStalePlanChangesNothing(t *testing.T) {
	subtest(t, "renewed before the backup", func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{})
		k.Expire()
		p := w.plan(node.PlanRebootstrap)
		k.SetExpiry(time.Now().AddDate(1, 0, 0))
		before := w.files("n1")
		if _, err := w.apply(t.Context(), p); !errors.Is(err, transport.ErrStale) {
			t.Fatal(err)
		}
		same(t, "files", w.files("n1"), before)
		w.clean("n1", k)
	})
	subtest(t, "rotated during the drain", func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{})
		w.spec.IncludeHealthy = true
		var rotated map[string]string
		w.after("drain", func() {
			k.SetExpiry(time.Now().AddDate(1, 0, 0))
			rotated = w.files("n1")
		})
		w.fail(node.PlanRebootstrap, transport.ErrStale.Error())
		same(t, "files", w.files("n1"), rotated)
		if err := k.Health(); err != nil {
			t.Error(err)
		}
	})
}

func TestSecondControlNodeIsLockedOut(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{})
		k.Expire()
		second := w.plan(node.PlanRebootstrap)
		var err error
		w.after("cordon", func() { _, err = second.Apply(t.Context(), keelson.ApplyOptions{}) })
		w.run(node.PlanRebootstrap)
		if _, ok := errors.AsType[*keelson.LockedError](err); !ok {
			t.Errorf("the second control node got %v", err)
		}
		w.clean("n1", k)
	})
}
