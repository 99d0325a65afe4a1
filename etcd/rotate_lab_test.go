//go:build lab

package etcd_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
)

// runCommand runs the command, which must succeed.
func (c *labCluster) runCommand(args ...string) string {
	c.t.Helper()
	out, err := c.lab.Keelson(c.t, args...).CombinedOutput()
	if c.t.Logf("keelson %s\n%s", strings.Join(args, " "), out); err != nil {
		c.t.Fatal(err)
	}
	return string(out)
}

// killAfter runs the command, and kills it once it has printed lines with
// each of the texts, in order.
func (c *labCluster) killAfter(texts []string, args ...string) {
	c.t.Helper()
	cmd := c.lab.Keelson(c.t, args...)
	progress, err := cmd.StderrPipe()
	must(c.t, err)
	must(c.t, cmd.Start())
	for lines := bufio.NewScanner(progress); len(texts) > 0 && lines.Scan(); {
		if c.t.Log(lines.Text()); strings.Contains(lines.Text(), texts[0]) {
			texts = texts[1:]
		}
	}
	must(c.t, cmd.Process.Kill())
	if err := cmd.Wait(); err == nil || len(texts) > 0 {
		c.t.Fatalf("the command ended before it printed %q: %v", texts, err)
	}
}

// following returns the TLS settings of a client that reads a host's files at
// each handshake.
func following(h *lab.Host) *tls.Config {
	stem := certDir + "node-" + h.Name
	return followingFiles(h, certDir+"ca.pem", stem+".pem", stem+"-key.pem")
}

func followingFiles(h *lab.Host, ca, cert, key string) *tls.Config {
	return &tls.Config{
		InsecureSkipVerify: true, // VerifyConnection does it
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(h.Path(cert), h.Path(key))
			return &pair, err
		},
		VerifyConnection: func(s tls.ConnectionState) error {
			text, _ := os.ReadFile(h.Path(ca))
			if bundle, _ := pki.ParseCerts(text); pki.Path(s.PeerCertificates, bundle) == nil {
				return errors.New("the host does not trust this member")
			}
			return nil
		},
	}
}

func TestLabRotateCA(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	members := c.hosts
	clients := c.lab.Boot(t,
		lab.KubeSpec(t, lab.Kube134, lab.Spec{Name: "cp", Roles: []inventory.Role{inventory.ControlPlane}}),
		lab.Spec{Name: "worker", Roles: []inventory.Role{inventory.Worker}, ReadOnlyBinds: []string{lab.EtcdProgram(t, lab.Etcd36, "etcdctl") + ":/opt/etcdctl"}})
	cp, worker := clients[0], clients[1]
	c.tr, c.spec.Inventory, c.spec.Version = c.lab.Transport(t), c.lab.Inventory(), lab.Etcd36
	endpoints := c.apply(c.plan()).Endpoints
	c.runCommand("certs", "sync", "--yes")
	kube := lab.StartKube(t, cp, lab.KubeOptions{APIServerOnly: true, EtcdServers: endpoints,
		EtcdCA: certDir + "ca.pem", EtcdCert: certDir + "node-cp.pem", EtcdKey: certDir + "node-cp-key.pem"})
	kube.Kubectl(t, "create", "configmap", "before", "--from-literal=kept=safe")
	worker.Run(t, "cp", "-a", certDir, "/root/old")
	c.tls = following(worker)
	load := c.writeGently(members...)

	rotate := []string{"certs", "rotate-ca", "--yes", "--restart-command", "systemctl restart " + lab.APIServerUnit}
	for _, at := range [][]string{{"phase trust", "restart etcd", "restart etcd: done", "restart etcd"}, {"phase swap", "write certificates: done"}, {"phase retire", "restart etcd: done"}} {
		c.killAfter(at, rotate...)
		record, err := os.ReadFile(filepath.Join(c.lab.PKI(), "rotation.json"))
		must(t, err)
		wantText(t, string(record), `"phase": "`+strings.TrimPrefix(at[0], "phase ")+`"`, `"proven": false`)
	}
	apiServer := cp.MainPID(t, lab.APIServerUnit)
	wantText(t, c.runCommand(rotate...), "the CA is now")
	load.wantKept(members...)
	c.wantSettled(3, lab.Etcd36)
	wantText(t, c.runCommand("certs", "audit"), "no problems")
	wantText(t, c.runCommand(rotate...), "nothing to do")

	for _, endpoint := range endpoints {
		put := func(folder string) error {
			return worker.Command("/opt/etcdctl", "--endpoints", endpoint, "--command-timeout=2s", "--cacert", certDir+"ca.pem",
				"--cert", folder+"node-worker.pem", "--key", folder+"node-worker-key.pem", "put", "from", "worker").Run()
		}
		if must(t, put(certDir)); put("/root/old/") == nil {
			t.Errorf("%s accepts the worker's old pair", endpoint)
		}
	}
	if cp.MainPID(t, lab.APIServerUnit) == apiServer {
		t.Error("the hook did not restart the API server")
	}
	kube.Wait(t)
	kube.Kubectl(t, "create", "configmap", "after")
	wantText(t, kube.Kubectl(t, "get", "configmap", "before", "-o", "jsonpath={.data.kept}"), "safe")
}

func TestLabCertificatesExpire(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.spec.Settings = nil      // elections follow each outage, and need not be slow
	const version = lab.Etcd34 // it is old clusters that expire
	c.bringTo(version)
	c.etcdctl("node1", "put kept safe")
	spec := c.spec.Certs
	spec.Inventory = c.spec.Inventory
	ca := func() *pki.CA {
		folder, err := pki.Open(spec.PKI, "", time.Second)
		must(t, err)
		return folder.CA
	}
	// expire replaces a certificate by the same one, ended yesterday.
	expire := func(path string) {
		text, err := os.ReadFile(path)
		must(t, err)
		held, err := pki.ParseCerts(text)
		must(t, err)
		held[0].NotBefore, held[0].NotAfter = time.Now().AddDate(-1, 0, 0), time.Now().AddDate(0, 0, -1)
		cert, err := pki.Sign(held[0], ca().Cert(), ca().Key)
		must(t, err)
		must(t, os.WriteFile(path, pki.EncodeCerts(cert), 0o644))
	}
	// breakDown restarts the members. The first also fails for good, as a unit does
	// that has used up its starts.
	breakDown := func(c *labCluster) {
		for _, h := range c.hosts {
			expire(h.Path(certDir + "member-" + h.Name + ".pem"))
			expire(h.Path(certDir + "admin-" + h.Name + ".pem"))
			h.Run(t, "systemctl", "kill", "--signal=KILL", "etcd")
			h.Run(t, "systemctl", "restart", "--no-block", "etcd")
		}
		c.hosts[0].Shell(t, `d=/run/systemd/system/etcd.service.d; mkdir -p $d
			printf '[Service]\nRestart=no\nTimeoutStartSec=1\nTimeoutStopSec=1\n' >$d/once.conf; systemctl daemon-reload
			systemctl restart etcd || systemctl is-failed etcd; rm -r $d; systemctl daemon-reload`)
		out, err := c.lab.Keelson(t, "certs", "audit").Output()
		if wantText(t, string(out), "expired on"); err == nil {
			t.Error("the audit found no problem")
		}
	}
	wantBack := func(c *labCluster) {
		for _, h := range c.hosts {
			wantText(t, c.etcdctl(h.Name, "get kept"), "safe")
		}
		c.wantSettled(3, version)
	}

	t.Run("the peer port turns a client pair away", func(t *testing.T) {
		h := c.hosts[1]
		call := func(kind string) error {
			pair, err := tls.LoadX509KeyPair(h.Path(certDir+kind+"-node2.pem"), h.Path(certDir+kind+"-node2-key.pem"))
			must(t, err)
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			conn, err := h.Dial(ctx, "tcp", c.hosts[0].HostPort(2380))
			must(t, err)
			defer func() { _ = conn.Close() }()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			peer := tls.Client(conn, &tls.Config{Certificates: []tls.Certificate{pair}, InsecureSkipVerify: true})
			fmt.Fprint(peer, "GET /members HTTP/1.0\r\n\r\n")
			_, err = bufio.NewReader(peer).ReadByte()
			return err
		}
		if must(t, call("member")); call("admin") == nil {
			t.Error("the peer port answers a client certificate")
		}
	})

	t.Run("renewal restarts nothing", func(t *testing.T) {
		c := c.in(t)
		pid := c.hosts[0].MainPID(t, "etcd")
		c.runCommand("certs", "sync", "--rekey", "--yes")
		if report := c.runCommand("certs", "audit"); strings.Contains(report, "notice") || c.hosts[0].MainPID(t, "etcd") != pid {
			t.Error("etcd was restarted, or not seen to serve its new pair")
		}
	})

	t.Run("every leaf has expired", func(t *testing.T) {
		c := c.in(t)
		breakDown(c)
		wantText(t, c.runCommand("certs", "sync", "--yes"), "node1: start etcd")
		must(t, job.Wait(t.Context(), time.Minute, func(ctx context.Context) error {
			state, err := etcd.Inspect(ctx, c.tr, c.spec)
			if err == nil && len(state.Endpoints()) < 3 {
				return errors.New("no member answers")
			}
			return err
		}))
		wantBack(c)
	})

	t.Run("so has the CA", func(t *testing.T) {
		c := c.in(t)
		expire(filepath.Join(spec.PKI, "ca.pem"))
		for _, h := range c.hosts {
			expire(h.Path(certDir + "ca.pem"))
		}
		breakDown(c)
		noteWith(t, c.planned(certs.PlanSync(t.Context(), c.tr, spec)).Blockers, code.CAExpired)
		wantText(t, c.runCommand("certs", "rotate-ca", "--yes"), "the cluster will pause")
		wantBack(c)
	})

	t.Run("the CA's key is lost", func(t *testing.T) {
		c := c.in(t)
		must(t, os.RemoveAll(spec.PKI))
		must(t, os.Mkdir(spec.PKI, 0o700))
		if out := c.runCommand("certs", "rotate-ca", "--yes"); !strings.Contains(out, "etcd serves throughout") || ca().Key == nil {
			t.Error("that cost a pause, or left no CA")
		}
		wantBack(c)
	})
}
