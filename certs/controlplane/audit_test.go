package controlplane_test

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/certs/controlplane"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
)

// leaves are the files of a control plane that hold one, apart from the kubelet's.
var leaves = []string{
	kubeDir + "admin.conf", kubeDir + "controller-manager.conf", kubeDir + "scheduler.conf",
	pkiDir + "apiserver.crt", pkiDir + "apiserver-kubelet-client.crt", pkiDir + "apiserver-etcd-client.crt", pkiDir + "front-proxy-client.crt",
	pkiDir + "etcd/server.crt", pkiDir + "etcd/peer.crt", pkiDir + "etcd/healthcheck-client.crt",
}

const kubeletCert = "/var/lib/kubelet/pki/kubelet-client-current.pem"

func problems(r *controlplane.Report) []string {
	var all []string
	for _, f := range r.Problems {
		all = append(all, strings.TrimSpace(fmt.Sprintf("%s %s %s", f.Host, f.Code, f.Path)))
	}
	return all
}

func TestAuditOfANewCluster(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.hosts.ResetCalls()
		report := w.audit()
		reads := 0
		for _, call := range w.hosts.Calls() {
			if call.Op == "write" || call.Op == "run" {
				t.Errorf("the audit made the call %v", call)
			}
			if call.Op == "read" && call.Host == "cp1" {
				reads++
			}
		}
		if reads != 2 {
			t.Errorf("cp1 was read %d times, want 2", reads)
		}
		w.wantSound()

		var listed []string
		for _, c := range report.Certificates {
			listed = append(listed, c.Host+":"+c.Path)
		}
		want := on(controlPlanes, append([]string{pkiDir + "ca.crt", pkiDir + "front-proxy-ca.crt", pkiDir + "etcd/ca.crt", kubeletCert}, leaves...)...)
		wantList(t, "certificates", listed, append(want, "cp1:"+kubeDir+"super-admin.conf"))
		if len(report.AdminKubeconfigs) != 3 {
			t.Errorf("admin kubeconfigs: %v", report.AdminKubeconfigs)
		}
		encoded, err := json.Marshal(report)
		must(t, err)
		if bytes.Contains(encoded, []byte("null")) || bytes.Contains(encoded, []byte("PRIVATE")) {
			t.Errorf("in JSON: %s", encoded)
		}
	})
}

func TestAuditNamesEachLeafWithTwoDaysLeft(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for _, name := range leaves {
			w.redate("cp2", name, 2*day)
			if got := problems(w.audit()); !slices.Contains(got, "cp2 cert-expires-soon "+name) {
				t.Errorf("%s: problems: %q", name, got)
			}
		}
	})
}

func TestAuditFinds(t *testing.T) {
	write := func(host, name string, from ...string) func(*world) {
		return func(w *world) {
			var data []byte
			for _, source := range from {
				data = append(data, w.text("cp1", pkiDir+source)...)
			}
			w.hosts.Host(host).WriteFile(name, data, 0o600)
		}
	}
	for _, c := range []struct {
		name   string
		damage func(*world)
		want   []string
	}{
		{"an expired kubeconfig", func(w *world) { w.redate("cp1", kubeDir+"admin.conf", -day) }, []string{"cp1 cert-expired " + kubeDir + "admin.conf"}},
		{"a kubeconfig newer than its reader", func(w *world) { w.redate("cp3", kubeDir+"scheduler.conf", year) }, []string{"cp3 restart-needed " + kubeDir + "scheduler.conf"}},
		{"nothing in a reloaded certificate", func(w *world) { w.redate("cp3", pkiDir+"apiserver.crt", year) }, nil},
		{"a missing file", func(w *world) { w.hosts.Host("cp2").Remove(pkiDir + "front-proxy-client.crt") }, []string{"cp2 cert-unusable " + pkiDir + "front-proxy-client.crt"}},
		{"an empty kubeconfig", write("cp2", kubeDir+"admin.conf"), []string{"cp2 cert-unusable " + kubeDir + "admin.conf"}},
		{"another's key", write("cp2", pkiDir+"front-proxy-client.key", "front-proxy-client.key"), []string{"cp2 cert-unusable " + pkiDir + "front-proxy-client.crt"}},
		{"the wrong CA key", write("cp2", pkiDir+"ca.key", "sa.key"), []string{"cp2 ca-key-mismatch " + pkiDir + "ca.key"}},
		{"another service account key", write("cp1", pkiDir+"sa.key", "ca.key"), []string{"cp1 service-account-key-disputed " + pkiDir + "sa.key"}},
		{"a further CA on one host", write("cp1", pkiDir+"front-proxy-ca.crt", "front-proxy-ca.crt", "ca.crt"), []string{"cp1 ca-disputed " + pkiDir + "front-proxy-ca.crt"}},
		{"a worker with another CA", write("w1", pkiDir+"ca.crt", "etcd/ca.crt"), []string{"w1 ca-disputed " + pkiDir + "ca.crt", "w1 restart-needed " + pkiDir + "ca.crt"}},
		{"an expired kubeconfig whose manifest is away", func(w *world) {
			w.redate("cp2", kubeDir+"scheduler.conf", -day)
			w.hosts.Host("cp2").Remove(kubeDir + "manifests/kube-scheduler.yaml")
		}, []string{"cp2 cert-expired " + kubeDir + "scheduler.conf", "cp2 control-plane-missing"}},
		{"an unreachable worker", func(w *world) { w.hosts.Host("w1").SetDown(true) }, []string{"w1 host-unreachable"}},
		{"a wrong clock", func(w *world) { w.hosts.Host("w1").SetSkew(time.Hour) }, []string{"w1 clock-skew"}},
		{"nothing in a kubelet's certificate that is yet to rotate", func(w *world) { w.redate("cp1", "/var/lib/kubelet/pki/kubelet-client-first.pem", 50*day) }, nil},
		{"a kubelet that missed its rotation", func(w *world) { w.redate("cp1", "/var/lib/kubelet/pki/kubelet-client-first.pem", 2*day) }, []string{"cp1 kubelet-certificate-due " + kubeletCert}},
		{"a worker listed as a control plane", func(w *world) { w.spec.Inventory.Hosts[3].Roles = []inventory.Role{inventory.ControlPlane} }, []string{"w1 no-control-plane"}},
		{"nothing outside the limit", func(w *world) { w.redate("cp1", kubeDir+"admin.conf", -day); w.spec.Limit = []string{"cp2"} }, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				c.damage(w)
				wantList(t, "problems", problems(w.audit()), c.want)
			})
		})
	}
}

func TestAuditBelievesNoWorker(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.edit("w1", pkiDir+"ca.crt", func(old *x509.Certificate) *x509.Certificate {
			forged := *old
			forged.NotAfter = old.NotAfter.Add(year)
			issuer := *old
			issuer.PublicKey = nil
			c, err := pki.Sign(&forged, &issuer, w.key(pkiDir+"sa.key"))
			must(t, err)
			return c
		})
		for _, f := range w.audit().Problems {
			if f.Code == code.CACopyStale {
				t.Errorf("the worker's copy counts as the latest: %v", f)
			}
		}
	})
}

func TestUnusableInput(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for name, spec := range map[string]controlplane.Spec{
			"no inventory":     {},
			"no control plane": {Inventory: &inventory.Inventory{Hosts: w.spec.Inventory.Hosts[3:]}},
			"an unknown host":  {Inventory: w.spec.Inventory, Limit: []string{"cp9"}},
			"a negative time":  {Inventory: w.spec.Inventory, RenewBefore: -day},
		} {
			if _, err := controlplane.Audit(t.Context(), w.hosts, spec); err == nil {
				t.Errorf("%s: no error", name)
			}
		}
		w.spec.RenewBefore = 30 * day
		for _, opts := range []controlplane.RenewCAOptions{{Validity: -day}, {LeafValidity: day}, {Restart: "later"}, {Only: []controlplane.Authority{"k8s"}}} {
			if _, err := controlplane.PlanRenewCA(t.Context(), w.hosts, w.spec, opts); err == nil {
				t.Errorf("%+v: no error", opts)
			}
		}
	})
}
