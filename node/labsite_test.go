//go:build lab

package node_test

import (
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/transport"
)

// A site is a real control plane with healthy workers.
type site struct {
	version string
	lab     *lab.Lab
	kube    *lab.Kube
	nodes   []*lab.Kubelet
	tr      transport.Transport
}

func newSite(t testing.TB, version string, workers int) *site {
	s := &site{version: version, lab: lab.New(t, lab.Options{})}
	s.kube = s.lab.BootKube(t, lab.KubeOptions{Version: version})
	specs := lab.Specs("n", workers, inventory.Worker)
	for i := range specs {
		specs[i] = lab.KubeSpec(t, version, specs[i])
		if version != lab.Kube134 { // the older kubelets stand in for OpenShift 3's
			specs[i] = lab.RHEL7(specs[i])
		}
	}
	for _, h := range s.lab.Boot(t, specs...) {
		s.nodes = append(s.nodes, s.kube.Join(t, h))
	}
	for _, n := range s.nodes {
		n.WaitHealthy(t)
	}
	s.tr = s.lab.Transport(t)
	return s
}

// A step is a test that leaves its site healthy for the next.
type step struct {
	name string
	do   func(*testing.T, *site)
}

func (s *site) run(t *testing.T, steps []step) {
	for _, step := range steps {
		if !t.Run(step.name, func(t *testing.T) { step.do(t, s) }) {
			t.Fatal(s.nodes[0].Journal(s.nodes[0].Unit))
		}
	}
}

func (s *site) problems(t *testing.T, n *lab.Kubelet) []node.Problem {
	spec := s.spec(t)
	spec.Limit = []string{n.Name}
	return problems(must(node.Diagnose(t.Context(), s.tr, spec)), n.Name)
}

// keelson runs the command, requires an exit status, and returns all that it printed.
func (s *site) keelson(t testing.TB, status int, args ...string) string {
	t.Helper()
	cmd := s.lab.Keelson(t, args...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status {
		t.Fatalf("keelson %v: %v, want status %d\n%s", args, err, status, out)
	}
	t.Logf("keelson %v\n%s", args, out)
	return string(out)
}

func (s *site) cordoned(t testing.TB, n *lab.Kubelet) bool {
	return s.kube.Kubectl(t, "get", "node", n.Name, "-o", "jsonpath={.spec.unschedulable}") == "true"
}

func (s *site) tokens(t testing.TB) string {
	return s.kube.Kubectl(t, "get", "secrets", "-n", "kube-system", "--field-selector=type=bootstrap.kubernetes.io/token", "-o", "name")
}

// clean requires a healthy node, and nothing left of a repair.
func (s *site) clean(t testing.TB, n *lab.Kubelet) {
	t.Helper()
	n.WaitHealthy(t)
	object := s.kube.Kubectl(t, "get", "node", n.Name, "-o", "jsonpath={.metadata.annotations} {.spec.unschedulable}")
	if strings.Contains(object, "keelson") || strings.HasSuffix(object, " true") {
		t.Errorf("%s is marked or cordoned: %s", n.Name, object)
	}
	same(t, "tokens", s.tokens(t), "")
	n.Run(t, "test", "!", "-e", markerPath)
}

// credentials lists the kubelet's files with kind, mode, owner, link and content.
func (s *site) credentials(t testing.TB, n *lab.Kubelet) []string {
	return strings.Split(n.Shell(t, fmt.Sprintf(`find %s %s ! -type d -printf '%%p %%y %%m %%u:%%g %%l ' -exec sha256sum {} \; | sort -u`,
		path.Dir(n.Kubeconfig), n.CertDir)), "\n")
}

func eventually(t testing.TB, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the wait has run out")
		}
	}
}

// BenchmarkRebootstrap times "keelson node rebootstrap" on one dead node and on
// ten, from the command's start to its end. By then each kubelet has answered
// through the API server. The targets are 5 s, and three times the time of one.
func BenchmarkRebootstrap(b *testing.B) {
	s := newSite(b, lab.Kube134, 10)
	repair := func(nodes []*lab.Kubelet) time.Duration {
		var names []string
		for _, n := range nodes {
			n.Expire(b)
			names = append(names, n.Name)
		}
		for _, n := range nodes {
			eventually(b, func() bool { return n.Command("systemctl", "is-failed", n.Unit).Run() == nil })
			// The node controller would say so within a minute. A kubelet that finds its
			// node still marked Ready may take ten seconds to post its own status.
			s.kube.Kubectl(b, "patch", "node", n.Name, "--subresource=status", "-p",
				`{"status":{"conditions":[{"type":"Ready","status":"Unknown","reason":"NodeStatusUnknown"}]}}`)
		}
		// Each turn starts with no CSRs, or the later ones would have longer lists.
		s.kube.Kubectl(b, "delete", "--raw", "/apis/certificates.k8s.io/v1/certificatesigningrequests")
		cmd := s.lab.Keelson(b, "node", "rebootstrap", "--yes", "--limit", strings.Join(names, ","))
		start := time.Now()
		out, err := cmd.CombinedOutput()
		took := time.Since(start)
		if err != nil || !strings.Contains(string(out), fmt.Sprint(len(nodes), " changed")) {
			b.Fatalf("%v\n%s", err, out)
		}
		for _, n := range nodes {
			s.clean(b, n)
		}
		return took
	}
	// A kubelet that asks for its serving certificate before it has the other waits
	// over a second to ask again. That is a race, so a single turn says little.
	const turns = 10
	var one, ten time.Duration
	for range turns * b.N {
		single, all := repair(s.nodes[:1]), repair(s.nodes)
		b.Logf("one node %v, ten nodes %v", single.Round(time.Millisecond), all.Round(time.Millisecond))
		one, ten = one+single, ten+all
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(one.Seconds()/float64(turns*b.N), "s/1-node")
	b.ReportMetric(ten.Seconds()/float64(turns*b.N), "s/10-nodes")
	b.ReportMetric(ten.Seconds()/one.Seconds(), "x-one-node")
}
