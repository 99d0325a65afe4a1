package node_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
)

const (
	openshift3UnitFile  = "/etc/systemd/system/atomic-openshift-node.service"
	bootstrapNodeConfig = "/etc/origin/node/bootstrap-node-config.yaml"
)

func TestOpenShift3MasterAfterACAChange(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		k := w.join("control", openshift3())
		w.cluster.ReplaceCA()
		w.run(node.PlanRebootstrap)
		w.clean("control", k)
	})
}

func TestOpenShift3MasterKeepsACAFileOfItsControlPlane(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		opts := openshift3()
		opts.Layout.ClientCA = "/etc/origin/master/ca.crt"
		w.join("control", opts)
		w.cluster.ReplaceCA()
		w.spec.Layout = opts.Layout
		w.skips("control", code.ControlPlaneCA)
	})
}

func TestKubeletThatSystemdIsRestartingIsApproved(t *testing.T) {
	for name, f := range map[string]planFunc{"rebootstrap": node.PlanRebootstrap, "approve": node.PlanApprove} {
		subtest(t, name, func(t *testing.T, w *world) {
			k := w.join("n1", openshift3())
			k.Expire()
			k.RenewBootstrap()
			h, unit := w.hosts.Host("n1"), layout("openshift3").Unit
			must(0, h.Systemctl("restart", unit))
			same(t, "the unit", h.Unit(unit).Active, "deactivating")
			w.submit(clientCSR("forged", openshift3User, subject("n1")))
			w.run(f)
			w.clean("n1", k)
			same(t, "changes", w.calls("n1: run systemctl", "cordon"), nil)
			same(t, "strays", w.approvedStrays(), nil)
		})
	}
}

func TestNewOpenShift3Node(t *testing.T) {
	for name, named := range map[string]node.Layout{"detected": {}, "named": layout("openshift3")} {
		subtest(t, name, func(t *testing.T, w *world) {
			k := w.join("n1", openshift3())
			h, l := w.hosts.Host("n1"), layout("openshift3")
			w.edit("n1", openshift3UnitFile, " --config="+l.Config, "")
			h.WriteFile(bootstrapNodeConfig, []byte("kind: NodeConfig\n"), 0o644)
			for _, file := range []string{l.Config, l.Kubeconfig, l.CertDir} {
				h.Remove(file)
			}
			k.RenewBootstrap()
			w.spec.Layout = named
			w.run(node.PlanApprove)
			w.clean("n1", k)
			same(t, "the configuration", must(node.Inspect(t.Context(), w.hosts, w.spec)).Hosts[1].Layout.Config, bootstrapNodeConfig)
		})
	}
}

func TestOpenShift3IsDetectedByItsUnitAlone(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.join("n1", openshift3())
		w.hosts.Host("n1").Remove("/etc/origin")
		found := must(node.Inspect(t.Context(), w.hosts, w.spec)).Hosts[1]
		same(t, "the unit", found.Layout.Unit, "atomic-openshift-node")
	})
}

func TestOpenShift3PodsComeAndGo(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		k := w.join("n1", openshift3())
		h := w.hosts.Host("n1")
		own := h.Addresses()[0]
		h.SetAddresses(own, netip.MustParseAddr("fe80::1"))
		k.ExpireServing()
		h.SetAddresses(own, netip.MustParseAddr("fe80::2"))
		w.run(node.PlanApprove)
		w.clean("n1", k)
	})
}

// An installer gives a master's kubelet copies of the administrator's kubeconfig.
func TestOpenShift3MasterAsksAsTheAdministrator(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		l := layout("openshift3")
		k := w.join("control", nodetest.Options{Layout: l})
		h := w.hosts.Host("control")
		h.Remove(l.CertDir)
		k.LogInAs("system:admin")
		h.WriteFile(l.Bootstrap, must(h.ReadFile(l.Kubeconfig)), 0o600)
		time.Sleep(time.Minute)
		w.submit(strays("control", "system:admin")...)
		w.submit(servingCSR("another-user", "someone", subject("control"), "control"))
		w.run(node.PlanApprove)
		w.clean("control", k)
		same(t, "the client certificate", w.diagnose().Nodes[0].Client.Subject, "system:node:control")
		same(t, "strays", w.approvedStrays(), nil)
		same(t, "problems", problems(w.diagnose(), "control"), nil)
	})
}

// The requests are listed before the hosts are read, and the controller manager may sign one between.
func TestARequestThatIsCollectedDuringThePlanIsNotAwaited(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		l := layout("openshift3")
		k := w.join("control", nodetest.Options{Layout: l})
		h := w.hosts.Host("control")
		h.Remove(l.CertDir)
		k.LogInAs("system:admin")
		h.WriteFile(l.Bootstrap, must(h.ReadFile(l.Kubeconfig)), 0o600)
		time.Sleep(time.Minute)
		w.after("csrs", func() {
			w.cluster.SetAutoApprove(true)
			time.Sleep(time.Minute)
		})
		w.run(node.PlanApprove)
		same(t, "the client certificate", w.diagnose().Nodes[0].Client.Subject, "system:node:control")
	})
}
