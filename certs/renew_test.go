package certs_test

import (
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport/transporttest"
)

// Kubespray 12411: the network plugin's client certificate ran out on workers.
func TestANetworkPluginsCopyIsAuditedAndRenewed(t *testing.T) {
	w := synced(t)
	for host, ca := range map[string]pair{"w1": w.ca(), "w2": newCA()} {
		p := ca.issue("etcd-node-"+host, lives(-900*day, -day))
		for name, text := range map[string][]byte{"ca_cert.crt": ca.certPEM(), "cert.crt": p.certPEM(), "key.pem": p.keyPEM()} {
			w.Host(host).WriteFile("/etc/calico/certs/"+name, text, 0o600)
		}
	}
	mentions(t, problems(w.audit()), "critical w1 /etc/calico/certs/cert.crt: expired")
	equal(t, "changes, where w2's plugin has another etcd", w.changes(func() { w.sync() }), []string{"w1:/etc/calico/certs/cert.crt"})
	equal(t, "the audit is content", w.audit().OK(), true)
}

func TestRenewalWindow(t *testing.T) {
	tests := []struct {
		age, left, window time.Duration
		renewed           bool
	}{
		{age: 19 * day, left: 11 * day},
		{age: 21 * day, left: 9 * day, renewed: true},
		{age: 3000 * day, left: 91 * day},
		{age: 3000 * day, left: 89 * day, renewed: true},
		{age: 3000 * day, left: 89 * day, window: 30 * day},
		{age: day, left: 200 * day, window: 201 * day, renewed: true},
	}
	for _, tt := range tests {
		w := synced(t, "etcd1", "w1")
		w.spec.RenewBefore = tt.window
		w.put("w1", "node-w1", w.ca().issue("etcd-node-w1", lives(-tt.age, tt.left)))
		equal(t, "the audit is content", w.audit().OK(), !tt.renewed)
		if got := w.changes(func() { w.sync() }); slices.Equal(got, []string{"w1:node-w1.pem"}) != tt.renewed {
			t.Errorf("%+v: changed %v", tt, got)
		}
	}
}

func TestAShortLifeIsNotDueAtBirth(t *testing.T) {
	w := newWorld(t)
	w.spec.Validity = time.Minute
	w.sync()
	leaf := w.pair("w1", "node").Leaf
	equal(t, "life", leaf.NotAfter.Sub(leaf.NotBefore), 6*time.Minute)
}

func TestNoLeafOutlivesItsCAOrIsRenewedInVain(t *testing.T) {
	w, ca := newWorld(t), newCA(lives(-3000*day, 20*day))
	w.keep(ca.certPEM(), ca.keyPEM())
	w.sync()
	equal(t, "the end", w.pair("w1", "node").Leaf.NotAfter, ca.cert.NotAfter)
	w.put("w1", "node-w1", ca.issue("etcd-node-w1", lives(-900*day, 0), func(c *x509.Certificate) { c.NotAfter = ca.cert.NotAfter }))
	w.put("w2", "node-w2", ca.issue("etcd-node-w2", lives(-900*day, 900*day)))
	equal(t, "changes", w.changes(func() { noted(t, w.sync().Warnings, code.CAExpiresSoon) }), nil)
}

func TestRenewalKeepsKeySubjectAndSANs(t *testing.T) {
	w := synced(t, "etcd1")
	old := w.ca().issue("a-user", names("10.0.0.1", "added.example", "192.0.2.7"), func(c *x509.Certificate) { c.Subject.Organization = []string{"system:masters"} })
	w.put("etcd1", "member-etcd1", old)
	for _, rekey := range []bool{false, true} {
		w.spec.Renew, w.spec.Rekey = !rekey, rekey
		ops := w.ops(func() { apply(t, w.plan()) })
		equal(t, "calls", ops["etcd1"], "read write")
		leaf := w.pair("etcd1", "member").Leaf
		equal(t, "renewed", leaf.NotAfter.After(old.cert.NotAfter), true)
		equal(t, "subject", leaf.Subject.String(), "CN=a-user,O=system:masters")
		equal(t, "names", leaf.DNSNames, old.cert.DNSNames)
		equal(t, "addresses", leaf.IPAddresses, old.cert.IPAddresses)
		equal(t, "the key changed", !slices.Equal(leaf.RawSubjectPublicKeyInfo, old.cert.RawSubjectPublicKeyInfo), rekey)
	}
}

func TestARekeyCutBetweenKeyAndCertificateIsMended(t *testing.T) {
	w := synced(t, "etcd1")
	w.put("etcd1", "member-etcd1", w.ca().issue("a-user", names("10.0.0.1", "added.example")))
	w.spec.Rekey = true
	w.ResetCalls()
	old := w.read("etcd1", dir+"member-etcd1.pem")
	apply(t, w.plan())
	equal(t, "the order of the files", w.Calls()[1].Args[:2], []string{dir + "member-etcd1-key.pem", dir + "member-etcd1.pem"})
	w.Host("etcd1").WriteFile(dir+"member-etcd1.pem", old, 0o644)
	w.spec.Rekey = false
	w.sync()
	leaf := w.pair("etcd1", "member").Leaf
	equal(t, "names", append(leaf.DNSNames, leaf.Subject.CommonName), []string{"added.example", "a-user"})
}

// withUnit gives a member an etcd unit that crashes while its pair is expired.
func (w *world) withUnit(host string) *transporttest.Host {
	h := w.Host(host)
	h.WriteFile("/usr/local/bin/etcd", []byte("etcd"), 0o755)
	h.WriteFile("/etc/systemd/system/etcd.service", []byte("[Service]\nExecStart=/usr/local/bin/etcd\n[Install]\nWantedBy=multi-user.target\n"), 0o644)
	h.SetDaemon("etcd", func(transporttest.Invocation, func(error)) (transporttest.Daemon, error) {
		if time.Now().After(w.pair(host, "member").Leaf.NotAfter) {
			return transporttest.Daemon{}, errors.New("certificate has expired")
		}
		return transporttest.Daemon{}, nil
	})
	check(w, errors.Join(h.Systemctl("daemon-reload"), h.Systemctl("enable", "etcd.service")))
	return h
}

// expire gives a member a pair that ended yesterday.
func (w *world) expire(host string) {
	w.put(host, "member-"+host, w.ca().issue("etcd-member-"+host, names(w.listed(host).Address), lives(-9*day, -day)))
}

func TestOnlyAUnitThatFailedForItsCertificateIsStarted(t *testing.T) {
	w := synced(t)
	failed, stopped, running := w.withUnit("etcd1"), w.withUnit("etcd2"), w.withUnit("etcd3")
	check(t, running.Systemctl("start", "etcd.service"))
	for _, host := range []string{"etcd1", "etcd2", "etcd3"} {
		w.expire(host)
	}
	_ = failed.Systemctl("start", "etcd.service") // it crashes
	equal(t, "before", failed.Unit("etcd.service").Active, "failed")
	pid := running.Unit("etcd.service").Main.PID
	changed := w.changes(func() { notedOn(t, apply(t, w.plan()).Notes, "etcd2", code.EtcdLeftStopped) })
	equal(t, "changes", changed, []string{"etcd1:member-etcd1.pem", "etcd2:member-etcd2.pem", "etcd3:member-etcd3.pem"})
	equal(t, "units", []string{failed.Unit("etcd.service").Active, stopped.Unit("etcd.service").Active}, []string{"active", "inactive"})
	equal(t, "the running member's process", running.Unit("etcd.service").Main.PID, pid)
}

func TestWithNoCAKeyWhatWorksIsLeftAndWhatDoesNotIsNamed(t *testing.T) {
	w := synced(t)
	w.put("w1", "node-w1", w.ca().issue("etcd-node-w1", lives(-900*day, day)))
	check(t, os.Remove(filepath.Join(w.spec.PKI, "ca-key.pem")))
	notedOn(t, w.sync().Warnings, "w1", code.CAKeyMissing)
	w.Host("w2").Remove(dir)
	w.skips("w2", code.CAKeyMissing)
}
