package node_test

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
)

// swapKey leaves a certificate of n1's beside a key that is not its own.
func swapKey(w *world, file string) {
	h := w.hosts.Host("n1")
	other := map[string]string{clientPEM: servingPEM, servingPEM: clientPEM}[file]
	const keyStart = "-----BEGIN EC"
	cert, _, _ := strings.Cut(string(must(h.ReadFile(file))), keyStart)
	_, key, _ := strings.Cut(string(must(h.ReadFile(other))), keyStart)
	h.WriteFile(h.Stat(file).RealPath, []byte(cert+keyStart+key), 0o600)
}

func TestDiagnose(t *testing.T) {
	type P = []node.Problem
	for _, c := range []struct {
		name   string
		opts   nodetest.Options
		damage func(*world, *nodetest.Kubelet)
		// want is with the API server, and alone without it.
		want, alone P
		evidence    string
	}{
		{"healthy", nodetest.Options{}, func(*world, *nodetest.Kubelet) {}, nil, nil, "healthy"},
		{"healthy with a stale bootstrap token", openshift3(), func(*world, *nodetest.Kubelet) {}, nil, nil, "openshift3"},
		{"healthy and self-signed", nodetest.Options{SelfSigned: true}, func(*world, *nodetest.Kubelet) {}, nil, nil, "healthy"},
		{"near expiry", nodetest.Options{Blocking: true, SelfSigned: true}, func(_ *world, k *nodetest.Kubelet) { k.SetExpiry(time.Now().AddDate(0, 0, 9)) },
			P{node.NearExpiry}, P{node.NearExpiry}, "expires on 2000-01-10"},
		{"expired", nodetest.Options{}, func(_ *world, k *nodetest.Kubelet) { k.Expire() },
			P{node.ClientExpired, node.ServingExpired}, P{node.ClientExpired, node.ServingExpired}, "unable to load bootstrap kubeconfig"},
		{"missing", nodetest.Options{}, func(w *world, _ *nodetest.Kubelet) { w.hosts.Host("n1").Remove("/var/lib/kubelet/pki") },
			P{node.ClientMissing, node.ServingMissing}, P{node.ClientMissing, node.ServingMissing}, "no client certificate in " + clientPEM},
		{"client key mismatch", nodetest.Options{}, func(w *world, _ *nodetest.Kubelet) { swapKey(w, clientPEM) },
			P{node.KeyMismatch}, P{node.KeyMismatch}, "does not go with its key"},
		{"replaced CA", nodetest.Options{}, func(w *world, _ *nodetest.Kubelet) { w.cluster.ReplaceCA() },
			P{node.ReplacedCA, node.ReplacedCA}, P{node.ReplacedCA}, "no longer trusts"},
		{"rejected bootstrap credential", openshift3(), func(_ *world, k *nodetest.Kubelet) { k.Expire() },
			P{node.ClientExpired, node.BootstrapRejected, node.ServingExpired}, P{node.ClientExpired, node.ServingExpired}, "Unauthorized"},
		{"waiting", openshift3(), func(_ *world, k *nodetest.Kubelet) { k.Expire(); k.RenewBootstrap() },
			P{node.ClientExpired, node.ServingExpired, node.AwaitingApproval}, P{node.ClientExpired, node.ServingExpired}, "awaiting-approval"},
		{"serving expired", nodetest.Options{}, func(_ *world, k *nodetest.Kubelet) { k.ExpireServing() },
			P{node.ServingExpired, node.AwaitingApproval}, P{node.ServingExpired}, "waits for its serving request"},
		{"stale kubeconfig", nodetest.Options{}, func(_ *world, k *nodetest.Kubelet) { k.StaleKubeconfig() },
			P{node.StaleKubeconfig}, P{node.StaleKubeconfig}, "needs no CSR"},
		{"clock skew", nodetest.Options{}, func(w *world, _ *nodetest.Kubelet) { w.hosts.Host("n1").SetSkew(-time.Hour) },
			P{node.ClockSkew}, P{node.ClockSkew}, "1h0m0s behind the API server's"},
		{"a clock so far ahead that all looks expired", nodetest.Options{}, func(w *world, k *nodetest.Kubelet) {
			w.hosts.Host("n1").SetSkew(2 * 365 * 24 * time.Hour)
			k.SetCrash(nil)
		}, P{node.ClockSkew, node.KubeletDown}, P{node.ClockSkew, node.KubeletDown}, "ahead of"},
		{"API server out of the node's reach", nodetest.Options{}, func(w *world, k *nodetest.Kubelet) {
			w.edit("n1", liveConfig, ":6443", ":6444")
			k.SetCrash(nil)
		}, P{node.APIUnreachable, node.NotReady}, P{node.APIUnreachable}, "cannot reach https://10.0.0.1:6444"},
		{"API server expired", nodetest.Options{}, func(w *world, _ *nodetest.Kubelet) { w.cluster.ExpireServer() },
			P{node.APIExpired}, P{node.APIExpired}, "renew the control plane's certificates"},
		{"down for another reason", nodetest.Options{}, func(_ *world, k *nodetest.Kubelet) { k.SetCrash(errors.New("swap is on")) },
			P{node.KubeletDown}, P{node.KubeletDown}, "swap is on"},
		{"host down", nodetest.Options{}, func(w *world, _ *nodetest.Kubelet) { w.hosts.Host("n1").SetDown(true) },
			P{node.Unknown}, P{node.Unknown}, "unreachable"},
		{"a worker with no kubelet", nodetest.Options{}, func(w *world, _ *nodetest.Kubelet) { w.hosts.Host("n1").Wipe() },
			P{node.Unknown}, P{node.Unknown}, "no kubelet found"},
		{"never joined", nodetest.Options{}, func(w *world, _ *nodetest.Kubelet) { w.hosts.Host("n1").Remove("/var/lib/kubelet") },
			P{node.Unknown}, P{node.Unknown}, "has not joined"},
	} {
		subtest(t, c.name, func(t *testing.T, w *world) {
			c.damage(w, w.join("n1", c.opts))
			before := w.files("n1")
			r := w.diagnose()
			same(t, "problems", problems(r, "n1"), c.want)
			same(t, "OK", r.OK(), c.want == nil)
			contains(t, r.String(), c.evidence)
			for _, f := range r.Nodes[1].Findings {
				if f.Evidence == "" || f.Remedy == "" {
					t.Errorf("%+v lacks evidence or a remedy", f)
				}
			}

			w.spec.Cluster = nil
			r = w.diagnose()
			same(t, "problems without the API server", problems(r, "n1"), c.alone)
			contains(t, r.String(), "The API server was not asked")
			same(t, "files", w.files("n1"), before)
			same(t, "changes", w.calls("n1: write", "n1: run systemctl", "approve", "cordon", "new-token", "drain"), nil)
		})
	}
}

func TestDiagnoseWithTheAPIServerDown(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.join("n1", nodetest.Options{}).Expire()
		w.hosts.Host("control").SetDown(true)
		r := w.diagnose()
		same(t, "the cluster's problem", r.Cluster[0].Problem, node.APIUnreachable)
		same(t, "problems", problems(r, "n1"), []node.Problem{node.APIUnreachable, node.ClientExpired, node.ServingExpired})
	})
}

func TestReport(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.join("n1", nodetest.Options{SelfSigned: true})
		w.join("n2", nodetest.Options{}).ExpireServing()
		w.spec.Limit = []string{"n1", "n2"}
		w.cluster.Submit(strays("n2", "")[3])
		r := w.diagnose()
		name := strings.Fields(r.Nodes[1].Findings[1].Evidence)[7]
		same(t, "text", strings.ReplaceAll(r.String(), name, "csr-N"), `HOST  NODE  LAYOUT   CLIENT UNTIL  SERVING UNTIL  STATE
n2    n2    kubeadm  2001-01-01    1999-12-31     serving-expired, awaiting-approval
n1    n1    kubeadm  2001-01-01    -              healthy

n2:
  - the serving certificate in /var/lib/kubelet/pki/kubelet-server-current.pem expired on 1999-12-31 00:02 UTC
    remedy: the kubelet has asked for a new one
  - the kubelet waits for its serving request csr-N
    remedy: approve it
  - CSR foreign-san stays pending: its SANs ["kubernetes.default"] are not names or addresses of the host
`)
		contains(t, string(must(json.Marshal(r))), `{"cluster":[],"hostsOnly":false,"nodes":[{"host":"n1","node":"n1","layout":"kubeadm","client":{`,
			`"findings":[]`, `"problem":"serving-expired"`, `"refusals":[{"csr":"foreign-san"`)
	})
}

func TestDetection(t *testing.T) {
	inspect := func(w *world) *node.Host { return must(node.Inspect(w.t.Context(), w.hosts, w.spec)).Hosts[1] }
	for _, l := range node.Layouts() {
		subtest(t, l.Name, func(t *testing.T, w *world) {
			k := w.join("n1", nodetest.Options{Layout: l})
			same(t, "layout while running", inspect(w).Layout, l)
			k.SetCrash(errors.New("down"))
			same(t, "layout while down", inspect(w).Layout, l)
		})
	}
	subtest(t, "paths from the unit's files", func(t *testing.T, w *world) {
		l := layout("kubeadm")
		l.CertDir, l.Kubeconfig = "/data/pki", "/data/kubeconfig"
		k := w.join("n1", nodetest.Options{Layout: l})
		k.Expire()
		same(t, "layout", inspect(w).Layout, l)
		w.run(node.PlanRebootstrap)
		w.clean("n1", k)
	})
	subtest(t, "names", func(t *testing.T, w *world) {
		w.hosts.Add("n1").SetHostname("Worker-1.Example")
		w.join("n1", nodetest.Options{})
		h := w.hosts.Host("n1")
		h.SetHostname("renamed")
		same(t, "the certificate's name", inspect(w).Node, "worker-1.example")
		h.Remove("/var/lib/kubelet/pki")
		h.SetHostname("Upper")
		same(t, "the host's name", inspect(w).Node, "upper")
		w.spec.Names = map[string]string{"n1": "given"}
		same(t, "the caller's name", inspect(w).Node, "given")
	})
	subtest(t, "an override in a kubelet that is down", func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{Name: "alias"})
		w.hosts.Host("n1").Remove("/var/lib/kubelet/pki")
		k.SetCrash(nil)
		same(t, "name", inspect(w).Node, "alias")
		w.run(node.PlanRebootstrap)
		w.clean("n1", k)
	})
}

func TestUnusableSpec(t *testing.T) {
	custom := func(edit func(*node.Layout)) func(*node.Spec) {
		return func(s *node.Spec) {
			s.Layout = layout("kubeadm")
			edit(&s.Layout)
		}
	}
	for want, edit := range map[string]func(*node.Spec){
		"inventory has no hosts":        func(s *node.Spec) { s.Inventory = nil },
		"needs a Cluster":               func(s *node.Spec) { s.Cluster = nil },
		`"n2" is not in the inventory`:  func(s *node.Spec) { s.Limit = []string{"n2"} },
		`"n3" is not in the inventory`:  func(s *node.Spec) { s.Names = map[string]string{"n3": "x"} },
		"limit selects no":              func(s *node.Spec) { s.Limit = []string{} },
		"cannot be a node's name":       func(s *node.Spec) { s.Names = map[string]string{"n1": "../x"} },
		"-1s is negative":               func(s *node.Spec) { s.Drain.Timeout = -time.Second },
		"at once is negative":           func(s *node.Spec) { s.Parallel = -1 },
		"a certificate with its key":    func(s *node.Spec) { s.Credential.Certificate = "x" },
		"has no CertDir":                custom(func(l *node.Layout) { l.CertDir = "" }),
		"for two purposes":              custom(func(l *node.Layout) { l.Bootstrap = l.Config }),
		"not a clean absolute path":     custom(func(l *node.Layout) { l.Kubeconfig = "kubelet.conf" }),
		"not of the form namespace/nam": custom(func(l *node.Layout) { l.ServiceAccount = "bootstrapper" }),
	} {
		subtest(t, want, func(t *testing.T, w *world) {
			w.join("n1", nodetest.Options{})
			edit(&w.spec)
			w.fail(node.PlanRebootstrap, want)
			same(t, "calls", len(w.hosts.Calls()), 0)
		})
	}
	if _, err := node.LayoutNamed("k3s"); err == nil || !slices.Contains(strings.Fields(err.Error()), "kubespray,") {
		t.Errorf("an unknown layout gave %v", err)
	}
	same(t, "kubekey", layout("kubekey"), layout("kubeadm"))
}
