//go:build lab && long

package controlplane_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/kubeconfig"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
)

// A cluster is a real one, and the command that an operator runs against it.
type cluster struct {
	*lab.Kubeadm
	lab *lab.Lab
}

// keelson runs the command, and requires an exit status.
func (c cluster) keelson(t *testing.T, status int, args ...string) string {
	t.Helper()
	began := time.Now()
	cmd := c.lab.Keelson(t, args...)
	out, err := cmd.CombinedOutput()
	t.Logf("keelson %s, in %v:\n%s", strings.Join(args, " "), time.Since(began).Round(time.Second/10), out)
	if cmd.ProcessState.ExitCode() != status {
		t.Fatalf("want the exit status %d, got: %v", status, err)
	}
	return string(out)
}

func (c cluster) wantNothingToDo(t *testing.T, args ...string) {
	t.Helper()
	if !strings.Contains(c.keelson(t, 0, append(args, "--plan", "--json")...), `"steps": []`) {
		t.Error("a second run has steps")
	}
}

// pids returns the processes of the control plane and the kubelets, by "host:program".
func (c cluster) pids() map[string]string {
	all := map[string]string{}
	for _, listed := range c.lab.Inventory().Hosts {
		for _, program := range programs {
			all[listed.Name+":"+program] = strings.Join(c.lab.Host(listed.Name).PIDs(program), " ")
		}
	}
	return all
}

func (c cluster) workloads(t *testing.T) string {
	t.Helper()
	return c.Kubectl(t, "get", "pods", "-o", "jsonpath={range .items[*]}{.metadata.uid} {.status.containerStatuses[*]['containerID','restartCount','state']}{end}")
}

// watchAPIServers keeps reading from each API server with admin.conf as it is now. The function
// that it returns stops that, and fails the test if there was a round in which none answered.
func (c cluster) watchAPIServers(t *testing.T) (stop func()) {
	config, err := kubeconfig.Parse("", []byte(c.ControlPlanes[0].ReadFile(t, lab.AdminKubeconfig)))
	must(t, err)
	login, err := tls.X509KeyPair(config.Users[0].Cert.Data, config.Users[0].Key.Data)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(config.Clusters[0].Cert.Data)
	client := &http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{
		DialContext: c.lab.Dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{login}},
	}}
	ctx, cancel := context.WithCancel(t.Context())
	var rounds, silent, partial int
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			var answers atomic.Int32
			var round sync.WaitGroup
			for _, h := range c.ControlPlanes {
				round.Go(func() {
					r, err := client.Get("https://" + h.HostPort(6443) + "/api/v1/namespaces/default")
					if err == nil && r.Body.Close() == nil && r.StatusCode == http.StatusOK {
						answers.Add(1)
					}
				})
			}
			round.Wait()
			rounds++
			if answers.Load() == 0 {
				silent++
			} else if int(answers.Load()) < len(c.ControlPlanes) {
				partial++
			}
		}
	})
	return func() {
		cancel()
		watcher.Wait()
		t.Logf("in %d rounds, some API server failed to answer in %d", rounds, partial+silent)
		if silent > 0 || rounds == 0 {
			t.Errorf("no API server answered in %d of %d rounds", silent, rounds)
		}
	}
}

func names(hosts []*lab.Host) []string {
	var all []string
	for _, h := range hosts {
		all = append(all, h.Name)
	}
	return all
}

func TestRenewalOnKubeadm(t *testing.T) {
	l := lab.New(t, lab.Options{})
	c := cluster{l.BootKubeadm(t, lab.KubeadmOptions{ControlPlanes: 3, Workers: 1}), l}
	c.RunPod(t)
	c.keelson(t, 0, "controlplane", "audit")
	c.wantNothingToDo(t, "controlplane", "renew")
	_ = t.Run("a healthy cluster", c.renewHealthy) &&
		t.Run("client certificates reload", c.renewWithoutRestart) &&
		t.Run("the CAs, ten days before their end", c.renewCAs)
}

func (c cluster) renewHealthy(t *testing.T) {
	pids, workloads := c.pids(), c.workloads(t)
	stop := c.watchAPIServers(t)
	c.keelson(t, 0, "controlplane", "renew", "--all", "--validity=500d", "--yes")
	stop()
	wantList(t, "restarts", changed(pids, c.pids()), on(names(c.ControlPlanes), "kube-controller-manager", "kube-scheduler"))
	if now := c.workloads(t); now != workloads {
		t.Errorf("the workloads were %s, and are %s", workloads, now)
	}
	for _, h := range c.ControlPlanes {
		table := h.Run(t, "kubeadm", "certs", "check-expiration", "-o", "jsonpath={.certificates[*].expirationDate}")
		renewed := 0
		for field := range strings.FieldsSeq(table) {
			end, err := time.Parse(time.RFC3339, field)
			if err == nil && time.Until(end) > 499*day {
				renewed++
			}
		}
		if want := len(leaves); renewed < want {
			t.Errorf("%s: kubeadm finds %d of %d renewed: %s", h.Name, renewed, want, table)
		}
	}
	c.keelson(t, 0, "controlplane", "audit")
	c.wantNothingToDo(t, "controlplane", "renew")
	c.RunPod(t)
}

// renewWithoutRestart shows that an API server which started with short-lived client certificates outlives them.
func (c cluster) renewWithoutRestart(t *testing.T) {
	h := c.ControlPlanes[1]
	end := time.Now().Add(75 * time.Second)
	for _, name := range []string{"apiserver-etcd-client.crt", "apiserver-kubelet-client.crt"} {
		c.SetExpiry(t, lab.Expiry{At: end, Only: pkiDir + name, Hosts: []*lab.Host{h}})
	}
	h.Run(t, "sh", "-c", "kill -KILL "+h.PIDs("kube-apiserver")[0])
	c.WaitReady(t)
	if report := c.keelson(t, 3, "controlplane", "audit"); !strings.Contains(report, "apiserver-etcd-client.crt: expire") {
		t.Error("the audit does not name the file")
	}
	pids := c.pids()
	c.keelson(t, 0, "controlplane", "renew", "--yes")
	time.Sleep(time.Until(end))
	h.Run(t, "sh", "-c", "kill "+h.PIDs("etcd")[0]) // The API server has to log in again.
	time.Sleep(10 * time.Second)
	c.WaitReady(t)
	callKubelet := []string{"--server=https://" + h.HostPort(6443), "get", "--raw", "/api/v1/nodes/worker1/proxy/healthz"}
	_, _ = c.TryKubectl(callKubelet...) // The API server closes the connection on which it notices the new certificate.
	time.Sleep(time.Second)
	c.Kubectl(t, callKubelet...)
	if now := c.pids(); now["cp2:kube-apiserver"] != pids["cp2:kube-apiserver"] {
		t.Errorf("restarts: %v", changed(pids, now))
	}
}

func (c cluster) renewCAs(t *testing.T) {
	c.Expire(t, lab.Expiry{At: time.Now().Add(10 * day), CAs: true})
	c.WaitReady(t)
	c.RunPod(t)
	c.Kubectl(t, "wait", "--for=condition=Ready", "--timeout=3m", "--request-timeout=0", "pods", "--all")
	c.keelson(t, 3, "controlplane", "audit")
	workloads := c.workloads(t)

	stop := c.watchAPIServers(t)
	c.keelson(t, 0, "controlplane", "renew-ca", "--yes")
	stop()

	if now := c.workloads(t); now != workloads {
		t.Errorf("the workloads were %s, and are %s", workloads, now)
	}
	c.RunPod(t)
	c.wantRenewedCAs(t)
	// Its discovery checks the signature on cluster-info, and kubeadm then signs with the renewed CAs.
	c.JoinControlPlane(t)
	c.WaitReady(t)
	c.keelson(t, 0, "controlplane", "audit")
}

func (c cluster) wantRenewedCAs(t *testing.T) {
	t.Helper()
	copies := map[string]string{
		"cluster-info":     c.Kubectl(t, "get", "configmap", "--namespace=kube-public", "cluster-info", "-o", "jsonpath={.data.kubeconfig}"),
		"kube-root-ca.crt": c.Kubectl(t, "get", "configmap", "kube-root-ca.crt", "-o", `jsonpath={.data.ca\.crt}`),
	}
	for _, listed := range c.lab.Inventory().Hosts {
		h := c.lab.Host(listed.Name)
		found, _ := h.Command("find", "-L", "/etc/kubernetes", "/etc/ssl/etcd", "-name", "*.conf", "-o", "-name", "*ca.crt", "-o", "-name", "ca.pem").Output()
		for name := range strings.FieldsSeq(string(found)) {
			copies[h.Name+":"+name] = h.ReadFile(t, name)
		}
	}
	for place, text := range copies {
		cas := slices.DeleteFunc(certsIn(place, []byte(text)), func(c *x509.Certificate) bool { return !c.IsCA })
		if len(cas) != 1 || time.Until(cas[0].NotAfter) < 9*year+180*day || len(copies) < 2+len(c.Hosts()) {
			t.Errorf("%s, one of %d copies, does not hold one renewed CA", place, len(copies))
		}
	}
	c.keelson(t, 0, "controlplane", "audit")
}

// TestRenewCAWithExternalEtcd has etcd's CA on the control node, as Keelson's own installation leaves it.
func TestRenewCAWithExternalEtcd(t *testing.T) {
	l := lab.New(t, lab.Options{})
	c := cluster{lab: l}
	members := l.Boot(t, lab.Specs("etcd", 3, inventory.Etcd)...)
	c.Kubeadm = l.BootKubeadm(t, lab.KubeadmOptions{ExternalEtcd: func() (urls []string) {
		c.keelson(t, 0, "etcd", "apply", "--version", lab.Etcd36, "--artifacts", lab.EtcdArtifacts(t), "--yes")
		c.keelson(t, 0, "certs", "sync", "--yes")
		for _, h := range members {
			urls = append(urls, "https://"+h.HostPort(2379))
		}
		return urls
	}})
	pids := c.pids()
	c.keelson(t, 0, "controlplane", "renew-ca", "--validity=7300d", "--yes")
	restarted := on(names(c.ControlPlanes), programs[1:]...)
	wantList(t, "restarts", changed(pids, c.pids()), append(restarted, on(names(members), "etcd")...))
	c.RunPod(t)
	c.wantRenewedCAs(t)
	c.wantNothingToDo(t, "controlplane", "renew-ca", "--validity=7300d")
	c.wantNothingToDo(t, "certs", "sync")
	c.keelson(t, 0, "controlplane", "renew", "--all", "--yes")
	c.wantNothingToDo(t, "certs", "sync")
	c.keelson(t, 0, "etcd", "status")
}
