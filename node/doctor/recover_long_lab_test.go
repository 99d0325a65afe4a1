//go:build lab && long

package doctor_test

import (
	"bufio"
	"encoding/base64"
	"maps"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/internal/pki"
)

// The cases share a cluster, which each leaves healthy.
func TestLabRecoverOtherOutages(t *testing.T) {
	o := bootForOutage(t)
	_ = t.Run("expired CAs", o.testExpiredCAs) &&
		t.Run("one control plane", o.testOneControlPlane) &&
		t.Run("working kubelets", o.testWorkingKubelets)
}

func (o outage) testOneControlPlane(t *testing.T) {
	rebooted, others := o.ControlPlanes[1], []*lab.Host{o.ControlPlanes[0], o.ControlPlanes[2], o.Workers[0]}
	t.Run("recover", func(t *testing.T) {
		before := o.state(t, others...)
		o.Expire(t, lab.Expiry{Hosts: []*lab.Host{rebooted}})
		o.recover(t)
		if after := o.state(t, others...); !maps.Equal(before, after) {
			t.Errorf("the healthy hosts changed from\n%v\nto\n%v", before, after)
		}
		o.wantRecovered(t)
	})

	expireKubelet := func(t *testing.T) {
		file := strings.TrimSpace(rebooted.Run(t, "readlink", "-f", "/var/lib/kubelet/pki/kubelet-client-current.pem"))
		o.Expire(t, lab.Expiry{Hosts: []*lab.Host{rebooted}, Only: file})
	}
	rebootstrap := func(t *testing.T) {
		out, err := o.lab.Keelson(t, "node", "rebootstrap", "--yes").CombinedOutput()
		t.Logf("%s", out)
		if err != nil {
			t.Fatal(err)
		}
		o.WaitReady(t)
	}
	t.Run("rebootstrap from the CA key", func(t *testing.T) {
		expireKubelet(t)
		rebootstrap(t)
	})
	t.Run("rebootstrap through another API server", func(t *testing.T) {
		expireKubelet(t)
		// The controller managers that run hold the key in memory.
		for _, h := range o.ControlPlanes {
			h.Run(t, "mv", "/etc/kubernetes/pki/ca.key", "/root/ca.key")
		}
		// The repaired host's own controller manager will not start without it.
		defer func() {
			for _, h := range o.ControlPlanes {
				h.Run(t, "mv", "/root/ca.key", "/etc/kubernetes/pki/ca.key")
			}
		}()
		rebootstrap(t)
		if left := o.Kubectl(t, "get", "csr", "-o", "name"); strings.Contains(left, "keelson-") {
			t.Errorf("a CSR is left:\n%s", left)
		}
	})
}

func (o outage) testExpiredCAs(t *testing.T) {
	o.Expire(t, lab.Expiry{CAs: true})
	o.recover(t)
	o.wantRecovered(t)

	info := o.Kubectl(t, "get", "configmap", "--namespace=kube-public", "cluster-info", "-o", "jsonpath={.data.kubeconfig}")
	published, err := base64.StdEncoding.DecodeString(regexp.MustCompile(`certificate-authority-data: (\S+)`).FindStringSubmatch(info)[1])
	if err != nil {
		t.Fatal(err)
	}
	for where, text := range map[string]string{"cluster-info": string(published), "the worker": o.Workers[0].ReadFile(t, "/etc/kubernetes/pki/ca.crt")} {
		cas, err := pki.ParseCerts([]byte(text))
		if err != nil || cas[0].NotAfter.Before(time.Now().AddDate(9, 0, 0)) {
			t.Errorf("%s lacks the renewed CA: %v", where, err)
		}
	}
}

// The kubelets have rotated their certificates in time, so they run, and the pods fail.
func (o outage) testWorkingKubelets(t *testing.T) {
	const store = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	valid := map[*lab.Host]string{}
	for _, h := range o.Hosts() {
		valid[h] = h.Run(t, "cat", store)
	}
	o.SetExpiry(t, lab.Expiry{})
	for h, text := range valid {
		h.WriteFile(t, strings.TrimSpace(h.Run(t, "readlink", "-f", store)), text)
		h.Reboot(t)
	}
	time.Sleep(time.Minute) // The API servers fail, and the kubelets back off.
	o.recover(t)
	o.wantRecovered(t)
}

func TestLabRecoverAfterKill(t *testing.T) { bootForOutage(t).testKills(t) }

func (o outage) testKills(t *testing.T) {
	// Each stage, by an event that is a part of it.
	for _, c := range []struct{ stage, event string }{
		{"certificates", "back up and renew"},
		{"kubelets", "install the certificate"},
		{"components", "restart what still uses"},
		{"etcd", "a majority of the members"},
		{"api-servers", "log in as"},
		{"nodes", "worker1: install the certificate"},
		{"ca-copies", "older copy of a CA"},
	} {
		ok := t.Run(c.stage, func(t *testing.T) {
			o.Expire(t, lab.Expiry{})
			o.killRecoverAt(t, c.event)
			o.recover(t)
			o.WaitReady(t)
			o.wantNoProblem(t)
		})
		if !ok {
			return
		}
	}
	o.wantRecovered(t)
}

// killRecoverAt starts the command, and sends it SIGKILL a moment after an event.
func (o outage) killRecoverAt(t *testing.T, event string) {
	t.Helper()
	cmd := o.lab.Keelson(t, "recover", "--yes")
	events, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(events); lines.Scan(); {
		if strings.Contains(lines.Text(), event) {
			time.Sleep(100 * time.Millisecond)
			_ = cmd.Process.Kill() // Wait tells whether it had ended.
			break
		}
	}
	_ = cmd.Wait()
	if cmd.ProcessState.Exited() {
		t.Fatalf("it ended before it could be killed at %q: %v", event, cmd.ProcessState)
	}
}

// BenchmarkLabRecover times the recovery of three control planes and a worker that have expired
// and rebooted, in turns with a script of kubeadm's own commands. The command is timed until it
// exits, as it waits for every node itself, and the script until kubectl shows every API server
// ready and every lease renewed. "confirmed" adds that check to the command's. It reports medians.
func BenchmarkLabRecover(b *testing.B) {
	o := bootForOutage(b)
	var scripts, recoveries, confirmed []float64
	for range 5 * b.N {
		command := o.lab.Keelson(b, "recover", "--yes")
		o.Expire(b, lab.Expiry{})
		began := time.Now()
		recoveries = append(recoveries, lab.Measure(b, command).Elapsed.Seconds())
		confirmed = append(confirmed, o.ReadySince(b, began).Sub(began).Seconds())

		o.Expire(b, lab.Expiry{})
		began = time.Now()
		o.kubeadmScript(b)
		scripts = append(scripts, o.ReadySince(b, began).Sub(began).Seconds())
	}
	b.Logf("script %.1f, recover %.1f, confirmed %.1f", scripts, recoveries, confirmed)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(lab.Median(scripts), "script-s")
	b.ReportMetric(lab.Median(recoveries), "recover-s")
	b.ReportMetric(lab.Median(recoveries)/lab.Median(scripts), "recover/script")
	b.ReportMetric(lab.Median(confirmed), "confirmed-s")
}

// kubeadmScript is the recovery by hand, host after host. It pays for no SSH, and checks nothing.
func (o outage) kubeadmScript(t testing.TB) {
	t.Helper()
	const restart = "rm -f /var/lib/kubelet/pki/kubelet-client*; systemctl restart kubelet"
	first := o.ControlPlanes[0]
	config := first.ReadFile(t, "/etc/kubeadm.yaml")
	for _, h := range o.ControlPlanes {
		h.WriteFile(t, "/root/init.yaml", strings.Replace(config, `"`+first.Address+`"`, `"`+h.Address+`"`, 1))
		h.Shell(t, strings.Join([]string{
			"kubeadm certs renew all --config /root/init.yaml",
			"rm /etc/kubernetes/kubelet.conf",
			"kubeadm init phase kubeconfig kubelet --config /root/init.yaml",
			restart,
		}, "\n"))
	}
	for _, h := range o.Workers {
		h.WriteFile(t, "/etc/kubernetes/kubelet.conf", first.Run(t,
			"kubeadm", "kubeconfig", "user", "--config", "/root/init.yaml", "--org", "system:nodes", "--client-name", "system:node:"+h.Name))
		h.Shell(t, restart)
	}
}
