package node_test

import (
	"bytes"
	"context"
	"crypto"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
	"github.com/keelson/keelson/transport/transporttest"
)

// scenario returns a sweep of one workflow over the node n1.
func scenario(t testing.TB, f planFunc, opts nodetest.Options, damage func(*world, *nodetest.Kubelet)) transporttest.Scenario {
	w := newWorld(t)
	k := w.join("n1", opts)
	damage(w, k)
	w.spec.Limit = []string{"n1"}
	w.submit(strays("n1", openshift3User)...)
	h := w.hosts.Host("n1")
	operatorsCordon := k.Status().Cordoned
	old := make(map[string][]byte)
	for _, file := range h.Files("/") {
		if file.Link != "" {
			old[file.RealPath] = file.Data
		}
	}
	return transporttest.Scenario{
		Hosts: w.hosts,
		Run: func(ctx context.Context) error {
			p, err := f(ctx, w.hosts, w.spec)
			if err != nil {
				return err
			}
			_, err = w.apply(ctx, p)
			return err
		},
		Check: func() error {
			if names := w.approvedStrays(); len(names) > 0 {
				return fmt.Errorf("%v were approved", names)
			}
			if operatorsCordon && !k.Status().Cordoned {
				return errors.New("the operator's cordon was lifted")
			}
			for name, data := range old {
				if now, _ := h.ReadFile(name); bytes.Equal(now, data) {
					continue
				}
				if !slices.ContainsFunc(w.backups(), func(backup string) bool { return bytes.Contains(must(h.ReadFile(backup)), data) }) {
					return fmt.Errorf("%s is neither in place nor in a backup", name)
				}
				delete(old, name) // Nothing removes a backup, which the end state shows.
			}
			return nil
		},
		State: func() string {
			s := k.Status()
			state := fmt.Sprintln("health", k.Health(), "ready", s.Ready, "cordoned", s.Cordoned, "marked", s.Marked,
				"tokens", w.cluster.TokenHosts(), "pods", k.Pods(), "marker", h.Stat(markerPath).Exists, "backed up", len(w.backups()) > 0)
			for _, name := range slices.Sorted(maps.Keys(w.files("n1"))) {
				if file := h.Stat(name); !strings.Contains(name, "-2000-") {
					state += fmt.Sprintln(name, file.Mode, file.Link != "")
				}
			}
			return state
		},
		// Past a lease's life, and short of the time for which a silent node stays Ready.
		Between: func() { time.Sleep(25 * time.Second) },
	}
}

func TestSweep(t *testing.T) {
	pods := []nodetest.Pod{{Name: "web"}}
	waiting := func(_ *world, k *nodetest.Kubelet) { k.Expire(); k.RenewBootstrap() }
	for _, c := range []struct {
		name   string
		plan   planFunc
		opts   nodetest.Options
		damage func(*world, *nodetest.Kubelet)
	}{
		{"rebootstrap/expired", node.PlanRebootstrap, nodetest.Options{Pods: pods}, func(_ *world, k *nodetest.Kubelet) { k.Expire() }},
		{"rebootstrap/blocking and cordoned", node.PlanRebootstrap, openshift3(), func(_ *world, k *nodetest.Kubelet) { k.Expire(); k.Cordon() }},
		{"rebootstrap/healthy", node.PlanRebootstrap, nodetest.Options{Pods: pods}, func(w *world, _ *nodetest.Kubelet) {
			w.spec.IncludeHealthy = true
			w.cluster.SetAutoApprove(true)
		}},
		{"rebootstrap/replaced CA", node.PlanRebootstrap, nodetest.Options{}, func(w *world, _ *nodetest.Kubelet) { w.cluster.ReplaceCA() }},
		{"rebootstrap/stale kubeconfig", node.PlanRebootstrap, nodetest.Options{}, func(_ *world, k *nodetest.Kubelet) { k.StaleKubeconfig() }},
		{"rebootstrap/serving key", node.PlanRebootstrap, nodetest.Options{}, func(w *world, k *nodetest.Kubelet) { swapKey(w, servingPEM); k.Cordon() }},
		{"rebootstrap/signed", node.PlanRebootstrap, nodetest.Options{}, func(w *world, k *nodetest.Kubelet) {
			k.Expire()
			w.cluster.StoreCAKey("n1")
			w.spec.Signers, w.spec.SignWithCA = []crypto.Signer{must(pki.ParseKey(must(w.hosts.Host("n1").ReadFile(caKey)), ""))}, true
		}},
		{"approve/blocking", node.PlanApprove, openshift3(), waiting},
		{"approve/background", node.PlanApprove, nodetest.Options{}, func(w *world, k *nodetest.Kubelet) { waiting(w, k); k.Cordon() }},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				transporttest.Sweep(t, func(t testing.TB) transporttest.Scenario { return scenario(t, c.plan, c.opts, c.damage) })
			})
		})
	}
}
