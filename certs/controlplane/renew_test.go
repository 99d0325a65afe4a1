package controlplane_test

import (
	"bytes"
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs/controlplane"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/kubeconfig"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

var renewAll = controlplane.RenewOptions{All: true}

// withoutCerts returns a file with its certificates cut out.
func withoutCerts(t testing.TB, name, text string) string {
	if !strings.HasSuffix(name, ".conf") {
		return ""
	}
	data, err := kubeconfig.Rewrite([]byte(text), func([]byte) []byte { return []byte("cut") })
	must(t, err)
	return string(data)
}

func TestRenewChangesOnlyDates(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		wantUpToDate(t, w.planRenew(controlplane.RenewOptions{}))
		cp1 := w.hosts.Host("cp1")
		cp1.WriteFile(kubeDir+"admin.conf", append(w.text("cp1", kubeDir+"admin.conf"), "# ours\npreferences:   {colors: true}\n"...), 0o640)
		cp1.Chown(kubeDir+"admin.conf", "ops", "wheel")
		w.age(300 * day)
		before, pids := w.files(kubeDir), w.pids()

		result := w.apply(w.planRenew(controlplane.RenewOptions{}))

		after, backups := w.files(kubeDir), w.files("/var/backups")
		wantList(t, "files", changed(before, after), append(on(controlPlanes, leaves...), "cp1:"+kubeDir+"super-admin.conf"))
		wantList(t, "restarts", changed(pids, w.pids()), on(controlPlanes, "kube-controller-manager", "kube-scheduler"))
		for _, place := range changed(before, after) {
			host, name, _ := strings.Cut(place, ":")
			olds := certsIn(name, []byte(before[place]))
			old, renewed := olds[len(olds)-1], w.cert(host, name)
			same := pki.SameKey(old, renewed) && bytes.Equal(old.RawSubject, renewed.RawSubject) && reflect.DeepEqual(identity(old), identity(renewed))
			if !same || withoutCerts(t, name, before[place]) != withoutCerts(t, name, after[place]) {
				t.Errorf("%s: more than the dates changed", place)
			}
			if life := renewed.NotAfter.Sub(renewed.NotBefore); life != old.NotAfter.Sub(old.NotBefore) || time.Until(renewed.NotAfter) < year-day {
				t.Errorf("%s lasts for %v, until %v", place, life, renewed.NotAfter)
			}
			saved := false
			for backup, text := range backups {
				saved = saved || strings.HasPrefix(backup, host+":") && strings.HasSuffix(backup, name) && text == before[place]
			}
			if !saved {
				t.Errorf("%s has no backup", place)
			}
		}
		if info := cp1.Stat(kubeDir + "admin.conf"); info.Mode.Perm() != 0o640 || info.Owner != "ops" || info.Group != "wheel" {
			t.Errorf("admin.conf is now %v %s:%s", info.Mode, info.Owner, info.Group)
		}
		wantNotes(t, "notes", result.Notes, ":hand-out", "cp1:certs-backed-up", "cp2:certs-backed-up", "cp3:certs-backed-up")
		w.wantSound()
		wantUpToDate(t, w.planRenew(controlplane.RenewOptions{}))
	})
}

func identity(c *x509.Certificate) []any {
	return []any{c.DNSNames, c.IPAddresses, c.KeyUsage, c.ExtKeyUsage, c.IsCA}
}

func TestRenewTouchesOnlyWhatIsDue(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.redate("cp2", pkiDir+"apiserver.crt", 2*day)
		before, pids := w.files(kubeDir), w.pids()
		w.apply(w.planRenew(controlplane.RenewOptions{Validity: 2 * year}))
		wantList(t, "files", changed(before, w.files(kubeDir)), []string{"cp2:" + pkiDir + "apiserver.crt"})
		wantList(t, "restarts", changed(pids, w.pids()), nil)
		if left := time.Until(w.cert("cp2", pkiDir+"apiserver.crt").NotAfter); left.Round(day) != 2*year {
			t.Errorf("it has %v left", left)
		}
	})
}

func TestRenewWarnsOfAShorterLife(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for validity, warns := range map[time.Duration]bool{365 * time.Minute: true, 2 * year: false} {
			plan := w.planRenew(controlplane.RenewOptions{All: true, Validity: validity})
			if slices.ContainsFunc(plan.Warnings, func(n keelson.Note) bool { return n.Code == code.LifetimeShortened }) != warns {
				t.Errorf("for %v, the warnings are %v", validity, plan.Warnings)
			}
		}
	})
}

func TestRenewOfALeafThatStartsWithItsCA(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		const name = pkiDir + "apiserver.crt"
		w.age(2 * year)
		start := w.cert("cp1", pkiDir+"ca.crt").NotBefore
		w.edit("cp1", name, func(old *x509.Certificate) *x509.Certificate { return w.sign(old, start, time.Now().Add(year)) })
		w.age(360 * day)
		w.apply(w.planRenew(controlplane.RenewOptions{}))
		if left := time.Until(w.cert("cp1", name).NotAfter); left.Round(day) != year {
			t.Errorf("it has %v left, want the year for which it was issued", left)
		}
	})
}

func TestRenewFollowsFlagsMountsAndLinks(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		const manifest = kubeDir + "manifests/kube-apiserver.yaml"
		h := w.hosts.Host("cp1")
		h.WriteFile("/srv/real.crt", w.text("cp1", pkiDir+"front-proxy-client.crt"), 0o644)
		h.Symlink("/srv/real.crt", "/srv/tls/proxy.crt")
		h.Remove(pkiDir + "front-proxy-client.crt")
		text := strings.Replace(string(w.text("cp1", manifest)), pkiDir+"front-proxy-client.crt", "/tls/proxy.crt", 1)
		text += "    volumeMounts: [{name: tls, mountPath: /tls}]\n  volumes: [{name: tls, hostPath: {path: /srv/tls}}]\n"
		h.WriteFile(manifest, []byte(text), 0o600)
		h.WriteFile("/root/.kube/config", w.text("cp1", kubeDir+"admin.conf"), 0o600)
		w.age(300 * day)

		w.apply(w.planRenew(controlplane.RenewOptions{}))

		if time.Until(w.cert("cp1", "/srv/real.crt").NotAfter) < year-day || h.Stat("/srv/tls/proxy.crt").Link == "" {
			t.Error("the file behind the link was not the one renewed")
		}
		if !bytes.Equal(w.text("cp1", "/root/.kube/config"), w.text("cp1", kubeDir+"admin.conf")) {
			t.Error("root's copy of admin.conf did not follow")
		}
		w.wantSound()
	})
}

func TestRenewWithAnExternalCA(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.age(300 * day)
		key, keyText := w.key(pkiDir+"ca.key"), string(w.text("cp1", pkiDir+"ca.key"))
		for _, host := range controlPlanes {
			w.hosts.Host(host).Remove(pkiDir + "ca.key")
		}
		plan := w.planRenew(controlplane.RenewOptions{})
		wantNotes(t, "skipped", plan.Skipped, on(controlPlanes, "signature-needed")...)
		for _, fact := range []string{pkiDir + "apiserver.crt", "CN=kube-apiserver", "kubernetes.default.svc", kubeDir + "scheduler.conf"} {
			if !strings.Contains(plan.Skipped[0].Text, fact) {
				t.Errorf("the note lacks %q: %s", fact, plan.Skipped[0].Text)
			}
		}
		if _, err := w.try(plan); err == nil {
			t.Error("the run succeeded, with certificates left unsigned")
		}
		if time.Until(w.cert("cp3", pkiDir+"etcd/peer.crt").NotAfter) < year-day {
			t.Error("the other CAs' leaves were not renewed")
		}

		w.spec.Signers = []crypto.Signer{w.key(pkiDir + "sa.key"), key}
		plan = w.planRenew(controlplane.RenewOptions{})
		wantNotes(t, "warnings", plan.Warnings, ":ca-key-mismatch", ":hand-out")
		w.apply(plan)
		if time.Until(w.cert("cp3", kubeDir+"admin.conf").NotAfter) < year-day {
			t.Error("the signer was not used")
		}
		for place, text := range w.files("/") {
			if strings.Contains(text, keyText) {
				t.Errorf("the CA's key is in %s", place)
			}
		}
	})
}

func TestRenewUsesTheKeyOfAnotherHost(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.hosts.Host("cp2").Remove(pkiDir + "etcd/ca.key")
		w.redate("cp2", pkiDir+"etcd/peer.crt", day)
		w.spec.Limit = []string{"cp2"}
		w.apply(w.planRenew(controlplane.RenewOptions{}))
		w.wantSound()
		if w.hosts.Host("cp2").Stat(pkiDir + "etcd/ca.key").Exists {
			t.Error("the key was passed on")
		}
	})
}

func TestRenewOfAnExpiredClusterAfterAReboot(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		time.Sleep(400 * day)
		for _, host := range controlPlanes {
			must(t, w.hosts.Host(host).Systemctl("stop", "kubelet"))
			must(t, w.hosts.Host(host).Systemctl("stop", "containerd"))
		}
		if admins := w.audit().AdminKubeconfigs; len(admins) > 0 {
			t.Errorf("expired kubeconfigs count as working: %v", admins)
		}
		plan := w.planRenew(controlplane.RenewOptions{})
		wantNotes(t, "warnings", plan.Warnings, append(on(controlPlanes, "kubelet-needed", "kubelet-certificate-due"), ":hand-out")...)
		w.apply(plan)

		w.age(time.Minute)
		for _, host := range controlPlanes {
			must(t, w.hosts.Host(host).Systemctl("start", "kubelet"))
		}
		w.pids() // The kubelets start their pods.
		w.wantSound()
		wantUpToDate(t, w.planRenew(controlplane.RenewOptions{}))
	})
}

func TestALaterRunRestartsWhatWasLeft(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		pids := w.pids()
		w.apply(w.planRenew(controlplane.RenewOptions{All: true, Restart: controlplane.RestartNone}))
		wantList(t, "restarts", changed(pids, w.pids()), nil)
		before := w.files(kubeDir)
		w.apply(w.planRenew(controlplane.RenewOptions{}))
		wantList(t, "files", changed(before, w.files(kubeDir)), nil)
		w.wantSound()
	})
}

func TestRenewRestartsAnAPIServerWhoseOwnCertificateIsDue(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.apply(w.planRenew(controlplane.RenewOptions{All: true, Validity: 5 * year}))
		w.age(3*year - day)
		pids := w.pids()
		w.apply(w.planRenew(controlplane.RenewOptions{}))
		wantList(t, "restarts", changed(pids, w.pids()), on(controlPlanes, "kube-apiserver"))
		w.wantSound()
	})
}

func TestRenewRestartsAnAPIServerTooOldToReload(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		const manifest = kubeDir + "manifests/kube-apiserver.yaml"
		w.hosts.Host("cp1").WriteFile(manifest, bytes.Replace(w.text("cp1", manifest), []byte("v1.34.3"), []byte("v1.16.9"), 1), 0o600)
		pids := w.pids()
		time.Sleep(time.Minute)
		w.apply(w.planRenew(renewAll))
		wantList(t, "restarts", changed(pids, w.pids()), append(on(controlPlanes, "kube-controller-manager", "kube-scheduler"), "cp1:kube-apiserver"))
	})
}

func TestRenewServesWhatItCan(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.hosts.Host("cp3").SetDown(true)
		w.hosts.Host("cp2").WriteFile(kubeDir+"scheduler.conf", []byte("{"), 0o600)
		pids := w.pids()
		plan := w.planRenew(renewAll)
		wantNotes(t, "skipped", plan.Skipped, "cp3:host-unreachable", "cp2:cert-unusable", "cp2:restart-needed")
		if _, err := w.try(plan); !errors.Is(err, transport.ErrUnreachable) {
			t.Errorf("got %v", err)
		}
		wantList(t, "restarts", changed(pids, w.pids()), []string{"cp1:kube-controller-manager", "cp1:kube-scheduler", "cp2:kube-controller-manager"})
	})
}

func TestRenewKeepsAFileThatChangedAfterThePlan(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		plan := w.planRenew(renewAll)
		w.redate("cp2", kubeDir+"admin.conf", 200*day)
		before, pids := w.files(kubeDir), w.pids()
		if _, err := w.try(plan); !errors.Is(err, transport.ErrStale) {
			t.Errorf("got %v", err)
		}
		if slices.ContainsFunc(changed(before, w.files(kubeDir)), func(place string) bool { return strings.HasPrefix(place, "cp2:") }) {
			t.Error("cp2 was changed")
		}
		wantList(t, "restarts", changed(pids, w.pids()), nil)
	})
}

func TestRenewStopsAtAComponentThatDoesNotComeBack(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.spec.Timeout = 10 * time.Second
		plan, pids := w.planRenew(renewAll), w.pids()
		w.hosts.Host("cp1").SetProgram("sh", func(context.Context, transporttest.Invocation) error {
			return errors.Join(w.hosts.Host("cp1").Systemctl("stop", "kubelet"), w.hosts.Host("cp1").Systemctl("stop", "containerd"))
		})
		if _, err := w.try(plan); err == nil {
			t.Error("the run succeeded")
		}
		wantList(t, "restarts", changed(pids, w.pids()), nil)
	})
}

func TestRenewRefuses(t *testing.T) {
	t.Run("under expired CAs", func(t *testing.T) {
		inWorld(t, func(t *testing.T, w *world) {
			time.Sleep(11 * year)
			wantNotes(t, "blockers", w.planRenew(renewAll).Blockers, on(controlPlanes, "ca-expired")...)
		})
	})
	t.Run("a host with another CA", func(t *testing.T) {
		inWorld(t, func(t *testing.T, w *world) {
			w.hosts.Host("cp1").WriteFile(pkiDir+"ca.crt", w.text("cp1", pkiDir+"front-proxy-ca.crt"), 0o644)
			wantNotes(t, "blockers", w.planRenew(renewAll).Blockers, "cp1:ca-disputed")
		})
	})
	t.Run("with no control plane", func(t *testing.T) {
		inWorld(t, func(t *testing.T, w *world) {
			for _, host := range controlPlanes {
				w.hosts.Host(host).Remove(kubeDir + "manifests/kube-apiserver.yaml")
			}
			wantNotes(t, "blockers", w.planRenew(renewAll).Blockers, on(controlPlanes, "no-control-plane")...)
		})
	})
}
