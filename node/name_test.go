package node_test

import (
	"testing"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
)

func TestKubeconfigMadeUnderAWrongName(t *testing.T) {
	for want, opts := range map[string]nodetest.Options{"n1": {}, "alias": {Name: "alias"}} {
		subtest(t, want, func(t *testing.T, w *world) {
			k := w.join("n1", opts)
			w.hosts.Host("n1").Remove("/var/lib/kubelet/pki")
			k.LogInAs("system:node:typo")
			w.run(node.PlanRebootstrap)
			w.clean("n1", k)
			d := w.diagnose().Nodes[1]
			same(t, "names", []string{d.Node, d.Client.Subject}, []string{want, "system:node:" + want})
		})
	}
}

func TestNameThatTheHostDoesNotShowComesFromTheCertificate(t *testing.T) {
	for _, flag := range []string{"--cloud-provider=aws", "--hostname-override=${NAME}"} {
		subtest(t, flag, func(_ *testing.T, w *world) {
			k := w.join("n1", nodetest.Options{Name: "ip-10-0-0-2"})
			w.edit("n1", unitFile, "--hostname-override=ip-10-0-0-2", flag)
			k.Expire()
			w.run(node.PlanRebootstrap)
			w.clean("n1", k)
		})
	}
}

func TestHostRenamedUnderAWorkingKubeletIsNotRestarted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.join("n1", nodetest.Options{})
		w.hosts.Host("n1").SetHostname("renamed")
		same(t, "problems", problems(w.diagnose(), "n1"), nil)
		w.spec.IncludeHealthy = true
		w.skips("n1", code.NodeNameConflict)
	})
}
