package node_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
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

func TestExpiredNodesComeBack(t *testing.T) {
	custom := node.Layout{Name: "mine", Unit: "agent", Kubeconfig: "/etc/agent/live", Bootstrap: "/etc/agent/first", CertDir: "/etc/agent/pki", ServingCSR: true}
	for _, l := range append(node.Layouts(), custom) {
		for _, blocking := range []bool{false, true} {
			subtest(t, fmt.Sprint(l.Name, " blocking ", blocking), func(t *testing.T, w *world) {
				k := w.join("n1", nodetest.Options{Layout: l, Blocking: blocking})
				if l == custom {
					w.spec.Layout = l
				}
				k.Expire()
				h := w.hosts.Host("n1")
				config := h.Stat(l.Config).SHA256
				w.run(node.PlanRebootstrap)
				w.clean("n1", k)
				same(t, "cordoned", k.Status().Cordoned, false)
				same(t, "the configuration", h.Stat(l.Config).SHA256, config)
				bootstrap := h.Stat(l.Bootstrap)
				if bootstrap.Exists != l.KeepBootstrap || bootstrap.Exists && bootstrap.Mode != 0o600 {
					t.Errorf("the bootstrap kubeconfig: exists %v, mode %v", bootstrap.Exists, bootstrap.Mode)
				}
				k.SetCrash(nil) // It must survive a restart.
				w.clean("n1", k)
			})
		}
	}
}

func TestSmallestRepair(t *testing.T) {
	const (
		prove, backUp, cordon, drain = "prove a bootstrap credential", "back up the kubelet's credentials", "cordon", "drain"
		again, uncordon              = "bootstrap the kubelet again", "uncordon"
		client, serving              = "approve the client CSR", "approve the serving CSR"
		repoint                      = "repoint the kubeconfig and restart the kubelet"
	)
	for _, c := range []struct {
		name   string
		opts   nodetest.Options
		damage func(*world, *nodetest.Kubelet)
		want   []string
	}{
		{"healthy", nodetest.Options{}, func(*world, *nodetest.Kubelet) {}, nil},
		{"healthy, by request", nodetest.Options{}, func(w *world, _ *nodetest.Kubelet) { w.spec.IncludeHealthy = true },
			[]string{prove, backUp, cordon, drain, again, client, serving, uncordon}},
		{"expired and self-signed", nodetest.Options{SelfSigned: true}, func(_ *world, k *nodetest.Kubelet) { k.Expire() },
			[]string{prove, backUp, cordon, again, client, uncordon}},
		{"expired, with the cluster approving", nodetest.Options{}, func(w *world, k *nodetest.Kubelet) { w.cluster.SetAutoApprove(true); k.Expire() },
			[]string{prove, backUp, cordon, again, client, serving, uncordon}},
		{"only the client key is wrong", nodetest.Options{}, func(w *world, _ *nodetest.Kubelet) { swapKey(w, clientPEM) },
			[]string{prove, backUp, cordon, drain, again, client, uncordon}},
		{"only the serving key is wrong", nodetest.Options{}, func(w *world, _ *nodetest.Kubelet) { swapKey(w, servingPEM) },
			[]string{backUp, "restart the kubelet without its serving certificate", serving}},
		{"near expiry, not rotating", nodetest.Options{Blocking: true, SelfSigned: true}, func(_ *world, k *nodetest.Kubelet) { k.SetExpiry(time.Now().AddDate(0, 0, 9)) },
			[]string{prove, backUp, cordon, drain, again, client, uncordon}},
		{"near expiry, asking for renewal", nodetest.Options{}, func(_ *world, k *nodetest.Kubelet) { k.SetExpiry(time.Now().AddDate(0, 0, 9)) },
			[]string{client, serving}},
		{"expired and waiting", openshift3(), func(_ *world, k *nodetest.Kubelet) { k.Expire(); k.RenewBootstrap() }, []string{client, serving}},
		{"expired and denied", openshift3(), func(w *world, k *nodetest.Kubelet) { k.Expire(); k.RenewBootstrap(); w.cluster.DenyPending() },
			[]string{prove, backUp, cordon, again, client, serving, uncordon}},
		{"no kubeconfig", nodetest.Options{}, func(w *world, _ *nodetest.Kubelet) { w.hosts.Host("n1").Remove(liveConfig) }, []string{backUp, repoint}},
		{"a torn kubeconfig", nodetest.Options{}, func(w *world, _ *nodetest.Kubelet) { w.hosts.Host("n1").WriteFile(liveConfig, []byte("\x00{"), 0o600) },
			[]string{backUp, repoint}},
		{"replaced CA", nodetest.Options{}, func(w *world, _ *nodetest.Kubelet) { w.cluster.ReplaceCA() },
			[]string{prove, backUp, cordon, again, client, serving, uncordon}},
		{"replaced CA and expired", openshift3(), func(w *world, k *nodetest.Kubelet) { k.Expire(); k.RenewBootstrap(); w.cluster.ReplaceCA() },
			[]string{prove, backUp, cordon, again, client, serving, uncordon}},
		{"links put back as files", nodetest.Options{}, func(w *world, k *nodetest.Kubelet) {
			k.Expire()
			h := w.hosts.Host("n1")
			h.WriteFile(clientPEM, must(h.ReadFile(clientPEM)), 0o600)
		}, []string{prove, backUp, cordon, again, client, serving, uncordon}},
	} {
		subtest(t, c.name, func(t *testing.T, w *world) {
			k := w.join("n1", c.opts)
			c.damage(w, k)
			same(t, "steps", actions(w.plan(node.PlanRebootstrap)), c.want)
			w.run(node.PlanRebootstrap)
			w.clean("n1", k)
			same(t, "problems", problems(w.diagnose(), "n1"), nil)
			if !slices.Contains(c.want, backUp) {
				same(t, "restarts", w.calls("n1: run systemctl"), nil)
			}
			if c.want == nil {
				same(t, "writes", w.calls("n1: write"), nil)
			}
			same(t, "drains", len(w.calls("drain")) > 0, slices.Contains(c.want, drain))
		})
	}
}

func (w *world) forbidForwarding() {
	w.hosts.Intercept(func(c transporttest.Call, act func() error) error {
		if c.Op == "dial" {
			return transport.ErrNoForwarding
		}
		return act()
	})
}

func TestReplacedCAWithNoForwarding(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{})
		w.cluster.ReplaceCA()
		w.forbidForwarding()
		w.run(node.PlanRebootstrap)
		w.clean("n1", k)
	})
}

func TestBootstrapCredential(t *testing.T) {
	subtest(t, "the host's own", func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{Layout: layout("openshift4")})
		k.RenewBootstrap()
		before := w.files("n1")["/etc/kubernetes/kubeconfig"]
		w.spec.IncludeHealthy = true
		w.run(node.PlanRebootstrap)
		same(t, "the file that others use", w.files("n1")["/etc/kubernetes/kubeconfig"], before)
		same(t, "tokens asked for", w.calls("new-token"), nil)
	})
	subtest(t, "the caller's", func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{})
		w.spec.Credential.Token = w.join("n2", nodetest.Options{}).RenewBootstrap()
		k.Expire()
		w.run(node.PlanRebootstrap)
		w.clean("n1", k)
		same(t, "tokens made or deleted", w.calls("new-token", "delete-tokens"), nil)
	})
	subtest(t, "the caller's, which is stale", func(t *testing.T, w *world) {
		w.join("n1", nodetest.Options{}).Expire()
		w.spec.Credential.Token = "stale0.0123456789abcdef"
		same(t, "blockers", codes(w.plan(node.PlanRebootstrap).Blockers), []keelson.Code{code.BootstrapCredentialRejected})
		w.fail(node.PlanRebootstrap)
		same(t, "writes", w.calls("n1: write"), nil)
	})
	subtest(t, "a new one that is refused for a moment", func(_ *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{})
		k.Expire()
		known := time.Now().Add(time.Second)
		w.hosts.Intercept(func(c transporttest.Call, act func() error) error {
			if c.Op == "authorize" && time.Now().Before(known) {
				return node.ErrRejected
			}
			return act()
		})
		w.run(node.PlanRebootstrap)
		w.clean("n1", k)
	})
}

func TestOperatorsCordonStays(t *testing.T) {
	for _, signer := range []bool{true, false} {
		subtest(t, fmt.Sprint("signer ", signer), func(t *testing.T, w *world) {
			k := w.join("n1", nodetest.Options{})
			k.Expire()
			p := w.plan(node.PlanRebootstrap)
			k.Cordon() // after the plan was made
			hasCode(t, w.plan(node.PlanRebootstrap).Warnings, code.NodeStaysCordoned)
			w.cluster.SetSigner(signer)
			if _, err := p.Apply(t.Context(), keelson.ApplyOptions{}); (err == nil) != signer {
				t.Fatalf("the error is %v", err)
			}
			same(t, "cordoned", k.Status().Cordoned, true)
			w.nothingLeft("n1", k)
		})
	}
}

func TestDrain(t *testing.T) {
	for _, c := range []struct {
		name string
		pod  nodetest.Pod
		opts node.DrainOptions
		want string
	}{
		{"a budget", nodetest.Pod{Protected: true}, node.DrainOptions{EvictUnmanaged: true, EvictLocalData: true}, "still there"},
		{"unmanaged", nodetest.Pod{Unmanaged: true}, node.DrainOptions{EvictLocalData: true}, "no controller"},
		{"unmanaged, allowed", nodetest.Pod{Unmanaged: true}, node.DrainOptions{EvictUnmanaged: true}, ""},
		{"local data", nodetest.Pod{LocalData: true}, node.DrainOptions{EvictUnmanaged: true}, "local data"},
		{"local data, allowed", nodetest.Pod{LocalData: true}, node.DrainOptions{EvictLocalData: true}, ""},
	} {
		subtest(t, c.name, func(t *testing.T, w *world) {
			k := w.join("n1", nodetest.Options{Pods: []nodetest.Pod{c.pod}})
			w.spec.IncludeHealthy, w.spec.Drain = true, c.opts
			before := w.files("n1")
			if c.want == "" {
				w.run(node.PlanRebootstrap)
				same(t, "pods", len(k.Pods()), 0)
			} else {
				w.fail(node.PlanRebootstrap, "n1: drain", c.want)
				same(t, "files", w.files("n1"), before)
				same(t, "restarts", w.calls("n1: run systemctl"), nil)
			}
			w.clean("n1", k)
			same(t, "cordoned", k.Status().Cordoned, false)
		})
	}
}

func TestOrderAndBounds(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		for i := range 3 {
			w.join(fmt.Sprint("ready", i), nodetest.Options{})
		}
		for i := range 5 {
			w.join(fmt.Sprint("dead", i), nodetest.Options{}).Expire()
		}
		w.spec.IncludeHealthy, w.spec.Parallel = true, 3
		// If calls took no time, one node could be done before the next was scheduled.
		w.hosts.Intercept(func(_ transporttest.Call, act func() error) error {
			time.Sleep(time.Millisecond)
			return act()
		})
		w.run(node.PlanRebootstrap)
		busy, most := map[string]int{}, map[string]int{}
		for _, e := range w.events {
			group := strings.TrimRight(e.Host, "0123456789")
			switch {
			case e.Kind == keelson.Started && e.Action == "cordon":
				busy[group]++
			case e.Kind == keelson.Finished && e.Action == "uncordon":
				busy[group]--
			}
			most[group] = max(most[group], busy[group])
			if group == "dead" && most["ready"] > 0 {
				t.Fatalf("%v came after a Ready node was begun", e)
			}
		}
		same(t, "nodes out at once", most, map[string]int{"dead": 3, "ready": 1})
	})
}

func TestFirstFailureStopsTheRun(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.join("n1", nodetest.Options{Pods: []nodetest.Pod{{Name: "db", Protected: true}}})
		w.join("n2", nodetest.Options{})
		w.spec.IncludeHealthy = true
		same(t, "notes", codes(w.fail(node.PlanRebootstrap, "n1: drain").Notes), []keelson.Code{code.NodeRolledBack, code.NodeNotTried})
		same(t, "calls for the second node", w.calls("n2: write", "n2: run", "cordon n2"), nil)
	})
}

func TestBackups(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{})
		k.Expire()
		w.spec.BackupDir = filepath.Join(t.TempDir(), "new", "backups")
		result := w.run(node.PlanRebootstrap)
		h, backup := w.hosts.Host("n1"), w.backups()[0]
		contains(t, result.String(), backup)
		same(t, "modes on the host", []fs.FileMode{h.Stat(stateDir).Mode.Perm(), h.Stat(backup).Mode}, []fs.FileMode{0o700, 0o600})
		file := filepath.Join(w.spec.BackupDir, "n1-"+filepath.Base(backup))
		same(t, "the copy", must(os.ReadFile(file)), must(h.ReadFile(backup)))
		if mode := must(os.Stat(file)).Mode(); mode != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("the copy has mode %v", mode)
		}

		k.Expire()
		before := w.files("n1")
		w.spec.BackupDir = file
		w.fail(node.PlanRebootstrap, "keeping a copy on the control node")
		same(t, "files when no copy can be kept", w.files("n1"), before)
		w.nothingLeft("n1", k)
	})
}
