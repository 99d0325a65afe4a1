package certs_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestSyncRepairsJustWhatIsWrong(t *testing.T) {
	const cert, key = dir + "node-w1.pem", dir + "node-w1-key.pem"
	certOnly, keyOnly, both := []string{"w1:node-w1.pem"}, []string{"w1:node-w1-key.pem"}, []string{"w1:node-w1-key.pem", "w1:node-w1.pem"}
	member := []string{"etcd2:member-etcd2.pem"}
	tests := []struct {
		name   string
		damage func(*world, *transporttest.Host)
		reason string
		want   []string
	}{
		{"no CA file", func(_ *world, h *transporttest.Host) { h.Remove(dir + "ca.pem") }, "missing", []string{"w1:ca.pem"}},
		{"no certificate", func(_ *world, h *transporttest.Host) { h.Remove(cert) }, "missing", both},
		{"no key", func(_ *world, h *transporttest.Host) { h.Remove(key) }, "its key is missing", both},
		{"a cut certificate", func(w *world, h *transporttest.Host) { h.WriteFile(cert, w.read("w1", cert)[:200], 0o644) }, "cut short", both},
		{"an empty key", func(_ *world, h *transporttest.Host) { h.WriteFile(key, nil, 0o600) }, "its key is unreadable", both},
		{"a huge certificate", func(_ *world, h *transporttest.Host) { h.WriteFile(cert, make([]byte, 2<<20), 0o644) }, "too many", both},
		{"a dangling link", func(_ *world, h *transporttest.Host) { h.Symlink("gone", cert) }, "a link to gone", both},
		{"indented PEM", func(w *world, h *transporttest.Host) {
			h.WriteFile(dir+"ca.pem", append([]byte("  "), w.read("w1", dir+"ca.pem")...), 0o644)
		}, "etcd cannot read", []string{"w1:ca.pem"}},
		{"another's key", func(w *world, h *transporttest.Host) { h.WriteFile(key, w.read("w2", dir+"node-w2-key.pem"), 0o600) }, "wrong key", both},
		{"another's pair", func(w *world, _ *transporttest.Host) { w.put("w1", "node-w1", w.ca().issue("etcd-node-w2")) }, "it belongs to w2", both},
		{"a member's pair", func(w *world, _ *transporttest.Host) { w.put("w1", "node-w1", w.ca().issue("etcd-admin-etcd1")) }, "it belongs to etcd1", both},
		{"the CA's pair", func(w *world, _ *transporttest.Host) { w.put("w1", "node-w1", w.ca()) }, "the CA's own", both},
		{"a leaf of another CA", func(w *world, _ *transporttest.Host) { w.put("w1", "node-w1", newCA().issue("etcd-node-w1")) }, "wrong CA", certOnly},
		{"another CA on a worker", func(_ *world, h *transporttest.Host) { h.WriteFile(dir+"ca.pem", newCA().certPEM(), 0o644) }, "wrong CA", []string{"w1:ca.pem"}},
		{"another CA on the first member", func(w *world, _ *transporttest.Host) {
			w.Host("etcd1").WriteFile(dir+"ca.pem", newCA().certPEM(), 0o644)
		}, "wrong CA", []string{"etcd1:ca.pem"}},
		{"expired", func(w *world, _ *transporttest.Host) {
			w.put("w1", "node-w1", w.ca().issue("etcd-node-w1", lives(-9*day, -day)))
		}, "expired on", certOnly},
		{"not yet valid", func(w *world, _ *transporttest.Host) {
			w.put("w1", "node-w1", w.ca().issue("etcd-node-w1", lives(day, 900*day)))
		}, "not valid before", certOnly},
		{"a SAN missing", func(w *world, _ *transporttest.Host) {
			w.put("etcd2", "member-etcd2", w.ca().issue("etcd-member-etcd2", names("etcd2")))
		}, "SAN missing: 10.0.0.2", member},
		{"a usage missing", func(w *world, _ *transporttest.Host) {
			w.put("etcd2", "member-etcd2", w.ca().issue("etcd-member-etcd2", names("10.0.0.2"), usages(x509.ExtKeyUsageServerAuth)))
		}, "usage missing: client auth", member},
		{"a readable key", func(w *world, h *transporttest.Host) { h.WriteFile(key, w.read("w1", key), 0o644) }, "wrong mode 0644", keyOnly},
		{"a stranger's key", func(_ *world, h *transporttest.Host) { h.Chown(key, "nobody", "") }, "wrong owner nobody", keyOnly},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			w := synced(t)
			tt.damage(w, w.Host("w1"))
			report := w.audit()
			equal(t, "the audit is content", report.OK(), false)
			mentions(t, strings.Join(report.Findings[0].Remarks, "; "), tt.reason)
			equal(t, "changes", w.changes(func() { mentions(t, w.sync().Steps[0].Reason, tt.reason) }), tt.want)
			own := w.pair("w1", "node")
			check(t, verify(own, w.read("w1", dir+"ca.pem"), "", x509.ExtKeyUsageClientAuth))
			equal(t, "CN", own.Leaf.Subject.CommonName, "etcd-node-w1")
			equal(t, "the audit is content afterwards", w.audit().OK(), true)
		})
	}
}

func TestHarmlessQuirksAreLeftAloneAndReported(t *testing.T) {
	w := synced(t)
	w.put("w1", "node-w1", w.ca().issue("calico"))
	w.Host("w1").WriteFile(dir+"notes.txt", []byte("mine"), 0o644)
	w.Host("w2").WriteFile(dir+"ca.pem", append(newCA().certPEM(), w.ca().certPEM()...), 0o600)
	text := append([]byte("Certificate:\n  Data:\n"), w.read("w2", dir+"node-w2.pem")...)
	w.Host("w2").WriteFile(dir+"node-w2.pem", bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")), 0o700)
	w.put("etcd1", "member-etcd1", w.ca().issue("etcd-member-etcd1", names("10.0.0.1")))
	equal(t, "changes", w.changes(func() { noted(t, w.sync().Warnings, code.CertUnusual, code.OtherFiles, code.ExtraCA) }), nil)
	equal(t, "the audit is content", w.audit().OK(), true)
}

// A host must not be able to choose its etcd user by forging a certificate.
func TestNamesAreInheritedOnlyFromOurOwnCA(t *testing.T) {
	w := synced(t)
	w.put("w1", "node-w1", newCA().issue("root", names("10.0.0.1")))
	w.sync()
	leaf := w.pair("w1", "node").Leaf
	equal(t, "CN", leaf.Subject.CommonName, "etcd-node-w1")
	equal(t, "addresses", len(leaf.IPAddresses), 0)
}

// KubeKey 2112: a cached certificate was reused after an address change.
func TestAChangedAddressReissuesOnlyWhatNamesIt(t *testing.T) {
	w := synced(t)
	w.listed("etcd2").Address = "10.9.9.9"
	equal(t, "changes", w.changes(func() { equal(t, "reason", w.sync().Steps[0].Reason, "SAN missing: 10.9.9.9") }), []string{"etcd2:member-etcd2.pem"})
	check(t, w.pair("etcd2", "member").Leaf.VerifyHostname("10.9.9.9"))
	check(t, w.pair("etcd2", "member").Leaf.VerifyHostname("10.0.0.2"))
}

// Members dial the addresses in the stored member list, so new certificates need them.
func TestSANsCoverEveryURLOfAMember(t *testing.T) {
	w := newWorld(t, "etcd1", "etcd2")
	w.spec.Layout = must(certs.LayoutNamed("kubeadm"))(t)
	w.spec.SANs = map[string][]string{"etcd1": {"https://[fd00::7]:2380", "https://Stored.Example:2380"}}
	w.listed("etcd1").SANs, w.listed("etcd1").AccessAddress = []string{"*.etcd.example"}, "192.0.2.1"
	w.listed("etcd2").Address = ""
	w.Host("etcd2").SetAddresses(netip.MustParseAddr("192.0.2.22"))
	w.Host("etcd1").WriteFile("/etc/etcd.env", []byte("#ETCD_LISTEN_PEER_URLS=https://192.0.2.9:2380\nETCD_LISTEN_CLIENT_URLS=\"https://0.0.0.0:2379,https://192.0.2.3:2379\"\n"), 0o644)
	w.Host("etcd1").WriteFile("/etc/kubernetes/manifests/etcd.yaml", []byte("spec:\n  containers:\n  - command:\n    - etcd\n    - --initial-advertise-peer-urls=https://192.0.2.4:2380\n"), 0o644)
	w.sync()
	state := must(certs.Inspect(t.Context(), w.Hosts, w.spec))(t)
	server, peer := state.Hosts[0].Pairs[0].Cert.Certs[0], state.Hosts[0].Pairs[1].Cert.Certs[0]
	for _, name := range []string{"10.0.0.1", "192.0.2.1", "fd00::7", "stored.example", "a.etcd.example"} {
		check(t, errors.Join(server.VerifyHostname(name), peer.VerifyHostname(name)))
	}
	check(t, errors.Join(server.VerifyHostname("192.0.2.3"), peer.VerifyHostname("192.0.2.4"), state.Hosts[1].Pairs[1].Cert.Certs[0].VerifyHostname("192.0.2.22")))
	if server.VerifyHostname("0.0.0.0") == nil || peer.VerifyHostname("192.0.2.9") == nil {
		t.Errorf("the SANs are %v and %v", server.IPAddresses, peer.IPAddresses)
	}
}

func TestHostsThatCannotBeServedAreSkipped(t *testing.T) {
	for _, tt := range []struct {
		want  keelson.Code
		spoil func(*world)
	}{
		{code.ClockSkew, func(w *world) { w.Host("etcd2").SetSkew(-time.Hour) }},
		{code.ClockSkew, func(w *world) { w.Host("etcd2").SetSkew(4000 * day) }},
		{code.SANInvalid, func(w *world) { w.listed("etcd2").Err = errors.New("ip is a template") }},
		{code.HostUnreadable, func(w *world) { w.Host("etcd2").Mkdir(dir+"admin-etcd2.pem", 0o700) }},
		{code.SANInvalid, func(w *world) {
			w.listed("etcd2").Address = ""
			w.Host("etcd2").SetAddresses()
		}},
	} {
		w := synced(t, "etcd1")
		w.add("etcd2")
		w.add("w1")
		w.Host("w1").SetSkew(-4 * time.Minute)
		tt.spoil(w)
		plan := w.plan()
		notedOn(t, plan.Skipped, "etcd2", tt.want)
		equal(t, "changes", w.changes(func() { fails(t, plan) }), []string{"w1:ca.pem", "w1:node-w1-key.pem", "w1:node-w1.pem"})
	}
}

func TestOwnersAndModesAreKept(t *testing.T) {
	w := synced(t, "etcd1", "w1")
	h := w.Host("w1")
	h.Chown(dir, "etcd", "root")
	h.WriteFile(dir+"node-w1-key.pem", w.read("w1", dir+"node-w1-key.pem"), 0o640)
	h.Chown(dir+"node-w1-key.pem", "root", "calico")
	h.Remove(dir + "ca.pem")
	w.spec.Rekey = true
	w.sync()
	key := h.Stat(dir + "node-w1-key.pem")
	equal(t, "access", []string{key.Mode.String(), key.Group, h.Stat(dir + "ca.pem").Owner}, []string{"-rw-r-----", "calico", "etcd"})

	m := w.Host("etcd1")
	m.Chown("/root", "store", "")
	m.WriteFile("/etc/systemd/system/etcd.service", []byte("[Service]\nUser=store\nExecStart=/usr/local/bin/etcd\n"), 0o644)
	check(t, m.Systemctl("daemon-reload"))
	equal(t, "what etcd's user could not read", w.changes(func() { w.sync() }), []string{"etcd1:member-etcd1-key.pem"})
	equal(t, "owner", m.Stat(dir+"member-etcd1-key.pem").Owner, "store")
}

func TestLinks(t *testing.T) {
	w := synced(t, "etcd1", "cp1", "cp2", "w1")
	for _, suffix := range []string{".pem", "-key.pem"} {
		w.Host("cp2").Symlink(dir+"node-cp2"+suffix, dir+"node-cp1"+suffix)
	}
	w.Host("w1").WriteFile("/srv/w1.pem", w.read("w1", dir+"node-w1.pem"), 0o644)
	w.Host("w1").Symlink("/srv/w1.pem", dir+"node-w1.pem")
	foreign := newCA().certPEM()
	w.Host("w1").WriteFile("/etc/kubernetes/pki/ca.crt", foreign, 0o644)
	w.Host("w1").Symlink("/etc/kubernetes/pki/ca.crt", dir+"ca.pem")
	w.add("cp3")
	w.spec.Rekey = true
	w.sync()
	for _, host := range []string{"cp2", "cp3"} {
		equal(t, "the shared path on "+host, w.read(host, dir+"node-cp1.pem"), w.read(host, dir+"node-"+host+".pem"))
		equal(t, "its key", w.Host(host).Stat(dir+"node-cp1-key.pem").RealPath, dir+"node-"+host+"-key.pem")
	}
	equal(t, "a link to our own file stays", w.Host("w1").Stat(dir+"node-w1.pem").Link, "/srv/w1.pem")
	w.pair("w1", "node")
	equal(t, "what a link to something else led to", w.read("w1", "/etc/kubernetes/pki/ca.crt"), foreign)
}

func TestLinksBetweenAHostsOwnFiles(t *testing.T) {
	for name, rekey := range map[string]bool{"renew": false, "rekey": true} {
		t.Run(name, func(t *testing.T) {
			w := synced(t, "etcd1")
			for _, suffix := range []string{".pem", "-key.pem"} {
				w.Host("etcd1").Symlink("member-etcd1"+suffix, dir+"admin-etcd1"+suffix)
			}
			equal(t, "a sync is empty", w.plan().Empty(), true)
			w.spec.Renew, w.spec.Rekey = true, rekey
			w.sync()
			check(t, verify(w.pair("etcd1", "member"), w.ca().certPEM(), "10.0.0.1", x509.ExtKeyUsageServerAuth))
			check(t, verify(w.pair("etcd1", "admin"), w.ca().certPEM(), "", x509.ExtKeyUsageClientAuth))
		})
	}
	t.Run("CA files", func(t *testing.T) {
		const clientCA = "/etc/kubernetes/pki/etcd/ca.crt"
		w := newWorld(t, "etcd1")
		w.spec.Layout = must(certs.LayoutNamed("kubekey"))(t)
		w.listed("etcd1").Roles = append(w.listed("etcd1").Roles, inventory.ControlPlane)
		w.sync()
		w.Host("etcd1").Symlink(dir+"ca.crt", clientCA)
		renewed := pair{}.issueFor(w.ca().key, "etcd-ca", isCA, lives(-day, 9000*day))
		w.keep(renewed.certPEM(), nil)
		w.sync()
		equal(t, "the link", w.Host("etcd1").Stat(clientCA).Link, dir+"ca.crt")
		mentions(t, string(w.read("etcd1", clientCA)), string(renewed.certPEM()))
	})
}

func TestAWeakKeyServesUntilItsCertificateIsRenewed(t *testing.T) {
	w, weak := synced(t, "etcd1", "w1"), must(rsa.GenerateKey(rand.Reader, 1024))(t)
	w.put("w1", "node-w1", w.ca().issueFor(weak, "calico"))
	equal(t, "a sync is empty", w.plan().Empty(), true)
	w.put("w1", "node-w1", w.ca().issueFor(weak, "calico", lives(-9*day, -day)))
	equal(t, "changes", w.changes(func() { w.sync() }), []string{"w1:node-w1-key.pem", "w1:node-w1.pem"})
	equal(t, "CN", w.pair("w1", "node").Leaf.Subject.CommonName, "calico")
}

func TestAnEd25519KeyIsKeptAndNeverPrinted(t *testing.T) {
	w, key := synced(t, "etcd1"), ed25519.NewKeyFromSeed(bytes.Repeat([]byte{7}, ed25519.SeedSize))
	w.put("etcd1", "admin-etcd1", w.ca().issueFor(key, "root"))
	state := must(certs.Inspect(t.Context(), w.Hosts, w.spec))(t)
	equal(t, "the key is printed", strings.Contains(fmt.Sprintf("%+v", state.Hosts[0]), "7 7 7 7 7 7 7 7"), false)
	w.spec.Renew = true
	w.sync()
	equal(t, "the key is kept", key.Equal(w.pair("etcd1", "admin").PrivateKey), true)
}
