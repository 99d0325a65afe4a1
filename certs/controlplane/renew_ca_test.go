package controlplane_test

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs/controlplane"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

var forTwentyYears = controlplane.RenewCAOptions{Validity: 20 * year}

// cas returns the distinct CA certificates in all files under /etc, and in cluster-info.
func (w *world) cas() []*x509.Certificate {
	all := certsIn("", []byte(w.sim.ClusterInfo()))
	for place, text := range w.files("/etc") {
		all = append(all, certsIn(place, []byte(text))...)
	}
	return pki.Distinct(slices.DeleteFunc(all, func(c *x509.Certificate) bool { return !c.IsCA }))
}

// wantCAs requires that every copy of the three CAs be the same, and have so long left.
func (w *world) wantCAs(left time.Duration) {
	w.t.Helper()
	cas := w.cas()
	for _, ca := range cas {
		if len(cas) != 3 || (time.Until(ca.NotAfter)-left).Abs() > 4*day {
			w.t.Errorf("among %d CA certificates, that of %s lasts until %v", len(cas), ca.Subject, ca.NotAfter)
		}
	}
}

func TestRenewCA(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		plan := w.planRenewCA(controlplane.RenewCAOptions{})
		wantUpToDate(t, plan)
		wantNotes(t, "warnings", plan.Warnings, ":ca-not-renewed")
		w.hosts.Host("w1").WriteFile("/etc/calico/certs/ca_cert.crt", w.text("cp1", pkiDir+"etcd/ca.crt"), 0o644)
		w.age(100 * day)
		wantUpToDate(t, w.planRenewCA(controlplane.RenewCAOptions{DueOnly: true}))
		oldCA, admin, pids := w.cert("cp1", pkiDir+"ca.crt"), w.cert("cp1", kubeDir+"admin.conf"), w.pids()

		result := w.apply(w.planRenewCA(controlplane.RenewCAOptions{}))

		w.wantCAs(10 * year)
		w.wantSound()
		must(t, w.serving())
		wantList(t, "restarts", changed(pids, w.pids()), append(on(controlPlanes, programs...), "w1:kubelet"))
		newCA := w.cert("cp1", pkiDir+"ca.crt")
		opts := x509.VerifyOptions{Roots: x509.NewCertPool(), KeyUsages: admin.ExtKeyUsage}
		opts.Roots.AddCert(newCA)
		if _, err := admin.Verify(opts); err != nil || !admin.Equal(w.cert("cp1", kubeDir+"admin.conf")) {
			t.Errorf("the old leaf was replaced, or is not valid: %v", err)
		}
		if !pki.SameKey(oldCA, newCA) || oldCA.SerialNumber.Cmp(newCA.SerialNumber) != 0 {
			t.Error("the CA's key or serial number changed")
		}
		handOut := 0
		for _, n := range result.Notes {
			if n.Code == "hand-out" {
				handOut++
			}
		}
		if handOut != 3 {
			t.Errorf("want a note on each CA's copies elsewhere, got %v", result.Notes)
		}
		wantUpToDate(t, w.planRenewCA(controlplane.RenewCAOptions{}))
	})
}

func TestRenewOneCA(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		before, pids := w.files(kubeDir), w.pids()
		w.apply(w.planRenewCA(controlplane.RenewCAOptions{Only: []controlplane.Authority{controlplane.EtcdCA}, Validity: 20 * year}))
		wantList(t, "files", changed(before, w.files(kubeDir)), on(controlPlanes, pkiDir+"etcd/ca.crt"))
		wantList(t, "restarts", changed(pids, w.pids()), on(controlPlanes, "etcd", "kube-apiserver"))
		w.wantSound()
	})
}

func TestRenewCAAfterAllHasExpired(t *testing.T) {
	for _, first := range []controlplane.Restart{controlplane.RestartRolling, controlplane.RestartNone} {
		t.Run("first restart="+string(first), func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.age(10*year + 30*day)
				w.apply(w.planRenewCA(controlplane.RenewCAOptions{DueOnly: true, Restart: first}))
				w.apply(w.planRenewCA(controlplane.RenewCAOptions{DueOnly: true, Restart: controlplane.RestartTogether}))
				w.wantCAs(10 * year)
				w.wantSound()
				must(t, w.sim.Put("after", "all"))
			})
		})
	}
}

func TestRenewCALeavesRunningAKubeletThatWouldNotStartAgain(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.redate("w1", "/var/lib/kubelet/pki/kubelet-client-first.pem", -day)
		pids := w.pids()
		plan := w.planRenewCA(forTwentyYears)
		wantNotes(t, "warnings", plan.Warnings, ":hand-out", "w1:restart-needed")
		w.apply(plan)
		w.wantCAs(20 * year)
		wantList(t, "restarts", changed(pids, w.pids()), on(controlPlanes, programs...))
	})
}

func TestRenewCACatchesUpWithAWorker(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.hosts.Host("w1").SetDown(true)
		if _, err := w.try(w.planRenewCA(forTwentyYears)); !errors.Is(err, transport.ErrUnreachable) {
			t.Errorf("got %v", err)
		}
		w.age(7 * day)
		w.hosts.Host("w1").SetDown(false)
		wantList(t, "problems", problems(w.audit()), []string{"w1 ca-copy-stale " + pkiDir + "ca.crt", "w1 ca-copy-stale " + kubeDir + "kubelet.conf"})
		pids := w.pids()
		w.apply(w.planRenewCA(forTwentyYears))
		w.wantCAs(20*year - 7*day)
		wantList(t, "restarts", changed(pids, w.pids()), []string{"w1:kubelet"})
		w.wantSound()
	})
}

func TestRenewCAKeepsBundlesAndUpdatesThePKIDirectory(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.spec.PKI = t.TempDir()
		must(t, os.WriteFile(filepath.Join(w.spec.PKI, "ca.pem"), w.text("cp1", pkiDir+"etcd/ca.crt"), 0o600))
		must(t, os.WriteFile(filepath.Join(w.spec.PKI, "ca-key.pem"), w.text("cp1", pkiDir+"etcd/ca.key"), 0o600))
		template, err := pki.NewCATemplate(nil, "", 0, time.Now())
		must(t, err)
		stranger, err := template.Make(nil)
		must(t, err)
		extra := append([]byte("# the office's CA\n"), pki.EncodeCerts(stranger.Cert())...)
		for _, host := range controlPlanes {
			w.hosts.Host(host).Remove(pkiDir + "etcd/ca.key")
			w.hosts.Host(host).WriteFile(pkiDir+"ca.crt", append(w.text(host, pkiDir+"ca.crt"), extra...), 0o644)
		}

		w.apply(w.planRenewCA(forTwentyYears))

		stored, err := os.ReadFile(filepath.Join(w.spec.PKI, "ca.pem"))
		must(t, err)
		if !bytes.Equal(stored, w.text("cp2", pkiDir+"etcd/ca.crt")) || time.Until(certsIn("", stored)[0].NotAfter) < 19*year {
			t.Error("the control node's copy did not follow")
		}
		if !bytes.HasSuffix(w.text("cp2", pkiDir+"ca.crt"), extra) {
			t.Error("the rest of the bundle was not kept")
		}
		w.wantSound()
	})
}

// As with KubeKey 4, the Kubernetes CA is here an intermediate under the root that is also etcd's CA.
func TestRenewCAThatIsAnIntermediate(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		root, rootKey, old := w.cert("cp1", pkiDir+"etcd/ca.crt"), w.key(pkiDir+"etcd/ca.key"), w.cert("cp1", pkiDir+"ca.crt")
		intermediate, err := pki.Reissue(old, root, rootKey, old.NotBefore, old.NotAfter)
		must(t, err)
		for _, h := range w.hosts.All() {
			h.WriteFile(pkiDir+"ca.crt", pki.EncodeCerts(intermediate), 0o644)
			h.Remove(pkiDir + "etcd/ca.key")
			for name := range h.Files(kubeDir) {
				if strings.HasSuffix(name, ".conf") {
					h.WriteFile(name, bytes.Replace(w.text(h.Name(), name), embedded(old), embedded(intermediate), 1), 0o600)
				}
			}
		}
		wantNotes(t, "skipped", w.planRenewCA(forTwentyYears).Skipped, "cp1:signature-needed")

		w.spec.Signers = []crypto.Signer{rootKey}
		w.apply(w.planRenewCA(forTwentyYears))
		renewed := w.cert("w1", pkiDir+"ca.crt")
		if !pki.Issued(w.cert("cp1", pkiDir+"etcd/ca.crt"), renewed) || time.Until(renewed.NotAfter) < 19*year {
			t.Errorf("the intermediate is by %s, until %v", renewed.Issuer, renewed.NotAfter)
		}
		w.wantSound()
	})
}

func embedded(c *x509.Certificate) []byte {
	return base64.StdEncoding.AppendEncode(nil, pki.EncodeCerts(c))
}

func TestRenewCATakesNoFailedProbeForAnOutage(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		plan := w.planRenewCA(forTwentyYears)
		repaired := time.Now().Add(5 * time.Second)
		w.hosts.Intercept(transporttest.FailBefore(func(c transporttest.Call) bool { return c.Op == "dial" && time.Now().Before(repaired) }))
		var running, most int
		_, err := plan.Apply(t.Context(), keelson.ApplyOptions{OnEvent: func(e keelson.Event) {
			if strings.HasPrefix(e.Step, "restart-etcd/") || strings.HasPrefix(e.Step, "restart-kube-apiserver/") {
				running += map[keelson.EventKind]int{keelson.Started: 1, keelson.Finished: -1}[e.Kind]
				most = max(most, running)
			}
		}})
		if err != nil || most != 1 {
			t.Errorf("%d members and API servers restarted at once; error: %v", most, err)
		}
	})
}

func TestRenewCARefuses(t *testing.T) {
	t.Run("a member whose health cannot be asked", func(t *testing.T) {
		inWorld(t, func(t *testing.T, w *world) {
			const manifest = kubeDir + "manifests/etcd.yaml"
			text := strings.Replace(string(w.text("cp1", manifest)), "snapshot-count=10000", "client-cert-allowed-hostname=elsewhere", 1)
			w.hosts.Host("cp1").WriteFile(manifest, []byte(text), 0o600)
			if blockers := w.planRenewCA(forTwentyYears).Blockers; len(blockers) == 0 || blockers[0].Code != "host-unreadable" {
				t.Errorf("blockers: %v", blockers)
			}
		})
	})
	t.Run("to cost etcd its quorum", func(t *testing.T) {
		inWorld(t, func(t *testing.T, w *world) {
			w.hosts.Host("cp3").SetDown(true)
			wantNotes(t, "blockers", w.planRenewCA(forTwentyYears).Blockers, "cp1:restart-breaks-quorum", "cp2:restart-breaks-quorum")
		})
	})
	t.Run("a limit that leaves out a control plane", func(t *testing.T) {
		inWorld(t, func(t *testing.T, w *world) {
			w.spec.Limit = []string{"cp1", "cp2", "w1"}
			wantNotes(t, "blockers", w.planRenewCA(forTwentyYears).Blockers, "cp3:outside-limit")
		})
	})
}
