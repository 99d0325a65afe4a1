package node_test

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"slices"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
)

const clientCA = "/etc/kubernetes/pki/ca.crt"

// fronted is a cluster that the control node reaches under a name with a CA of its own.
type fronted struct {
	node.Cluster
	ca []byte
}

func (f fronted) Info(ctx context.Context) (node.ClusterInfo, error) {
	info, err := f.Cluster.Info(ctx)
	info.CA = f.ca
	return info, err
}

func TestCAThatOnlyTheControlNodeUsesStaysOffTheHosts(t *testing.T) {
	for _, c := range []struct {
		name, host string
		missing    bool
	}{{"worker", "n1", false}, {"control plane", "control", false}, {"worker without the file", "n1", true}} {
		subtest(t, c.name, func(t *testing.T, w *world) {
			k, h := w.join(c.host, nodetest.Options{}), w.hosts.Host(c.host)
			want := must(h.ReadFile(clientCA))
			if c.missing {
				h.Remove(clientCA)
			}
			k.Expire()
			w.spec.Cluster = fronted{w.cluster, must(newWorld(t).cluster.Info(t.Context())).CA}
			w.run(node.PlanRebootstrap)
			w.clean(c.host, k)
			same(t, "the client CA", must(h.ReadFile(clientCA)), want)
		})
	}
}

// A CA that is renewed with its old key has signed the API server's certificate
// in either form, but a kubelet accepts only the form that has not expired.
func TestExpiredCopyOfTheCAIsReplaced(t *testing.T) {
	for _, expired := range []bool{false, true} {
		subtest(t, map[bool]string{false: "good certificates", true: "expired certificates"}[expired], func(t *testing.T, w *world) {
			k, h := w.join("n1", nodetest.Options{}), w.hosts.Host("n1")
			current := must(h.ReadFile(clientCA))
			block, _ := pem.Decode(current)
			ca, signer := must(x509.ParseCertificate(block.Bytes)), newKey()
			ca.NotBefore, ca.NotAfter = time.Now().AddDate(-10, 0, 0), time.Now().Add(-time.Hour)
			block.Bytes = must(x509.CreateCertificate(rand.Reader, ca, &x509.Certificate{Subject: ca.Subject}, ca.PublicKey, signer))
			old, encode := pem.EncodeToMemory(block), base64.StdEncoding.EncodeToString
			h.WriteFile(clientCA, old, 0o644)
			w.edit("n1", liveConfig, encode(current), encode(old))
			if k.SetCrash(nil); expired {
				k.Expire()
			}
			contains(t, w.diagnose().String(), "replaced-ca", "the CA in the kubelet's kubeconfig has expired")
			w.run(node.PlanRebootstrap)
			w.clean("n1", k)
			same(t, "the client CA", must(h.ReadFile(clientCA)), current)
		})
	}
}

func TestNodeThatWorksFromMemoryIsDrained(t *testing.T) {
	subtest(t, "a budget keeps it working", func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{Pods: []nodetest.Pod{{Name: "db", Protected: true}}})
		w.hosts.Host("n1").Remove("/var/lib/kubelet/pki")
		hasCode(t, w.plan(node.PlanRebootstrap).Warnings, code.KubeletCertificateInMemory)
		w.fail(node.PlanRebootstrap, "n1: drain")
		w.clean("n1", k)
	})
	subtest(t, "but not once it has restarted", func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{Layout: layout("openshift3")})
		w.hosts.Host("n1").Remove(layout("openshift3").CertDir)
		if err := w.hosts.Host("n1").Systemctl("restart", layout("openshift3").Unit); err != nil {
			t.Fatal(err)
		}
		same(t, "Ready", k.Status().Ready, true)
		same(t, "drained", slices.Contains(actions(w.plan(node.PlanRebootstrap)), "drain"), false)
		w.run(node.PlanRebootstrap)
		w.clean("n1", k)
	})
}

// A transport that dials from the control node finds nothing at a node's local proxy.
func TestLocalProxyOfAWorkingNodeIsNotBlamed(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{})
		w.edit("n1", liveConfig, "10.0.0.1", "localhost")
		same(t, "problems while the kubelet gets through", problems(w.diagnose(), "n1"), nil)
		k.SetCrash(nil)
		same(t, "problems once it does not", problems(w.diagnose(), "n1"), []node.Problem{node.APIUnreachable, node.NotReady})
	})
}

func TestWrongLayoutHidesNoKubelet(t *testing.T) {
	for _, wrong := range []string{"openshift3", "kubespray"} {
		subtest(t, wrong, func(t *testing.T, w *world) {
			w.join("control", nodetest.Options{}).Expire()
			w.spec.Layout = layout(wrong)
			r := w.diagnose()
			same(t, "problems", problems(r, "control"), []node.Problem{node.Unknown})
			contains(t, r.String(), "the host has the kubeadm layout", "leave it to be detected")
			w.skips("control", code.NodeLayoutMismatch)
		})
	}
}

func TestWrongNameIsPointedOut(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{})
		k.Expire()
		w.spec.Names = map[string]string{"n1": "nl"}
		hasCode(t, w.plan(node.PlanRebootstrap).Warnings, code.NodeJoinsAsNew)
		w.fail(node.PlanRebootstrap, "for node nl, but the host calls itself n1")
		same(t, "approvals", w.calls("approve"), nil)
		w.nothingLeft("n1", k)
	})
}

func TestApproveWaitsForNoRequestThatCannotCome(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.join("n1", nodetest.Options{})
		w.hosts.Host("n1").Remove(servingPEM)
		p := w.plan(node.PlanApprove)
		same(t, "steps", actions(p), nil)
		hasCode(t, p.Warnings, code.KubeletCredentials)
	})
}
