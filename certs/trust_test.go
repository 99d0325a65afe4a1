package certs_test

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/code"
)

func TestTrustIsNeverReplacedByAccident(t *testing.T) {
	forget := func(w *world) { check(w, os.RemoveAll(w.spec.PKI)) }
	swap := func(w *world) pair {
		other := newCA() // with the same subject
		w.keep(other.certPEM(), other.keyPEM())
		return other
	}
	onMembers := func(do func(host string)) {
		for _, host := range []string{"etcd1", "etcd2", "etcd3"} {
			do(host)
		}
	}
	tests := []struct {
		name  string
		setup func(*world)
		want  keelson.Code
	}{
		{"an empty directory", forget, code.CAMissing},
		{"an empty directory, under a limit", func(w *world) { forget(w); w.spec.Limit = []string{"w1"} }, code.CAMissing},
		{"an empty directory, and only leaves on the members", func(w *world) {
			forget(w)
			onMembers(func(host string) { w.Host(host).Remove(dir + "ca.pem") })
		}, code.CAMissing},
		{"an empty directory, and a member that is down", func(w *world) {
			forget(w)
			onMembers(func(host string) { w.Host(host).Remove(dir) })
			w.Host("etcd3").SetDown(true)
		}, code.HostUnreachable},
		{"an empty directory, and an unreadable CA", func(w *world) {
			forget(w)
			onMembers(func(host string) { w.Host(host).Remove(dir) })
			w.Host("etcd2").WriteFile(dir+"ca.pem", []byte("?"), 0o644)
		}, code.CAMissing},
		{"an empty directory, and no member", func(w *world) { forget(w); w.spec.Inventory.Hosts = w.spec.Inventory.Hosts[3:] }, code.CAMissing},
		// Kubespray 10441: a rebuilt first member came back under a new CA.
		{"a CA that no member has", func(w *world) { swap(w) }, code.CAMismatch},
		{"a directory from before a rotation's swap", func(w *world) {
			next := newCA()
			onMembers(func(host string) {
				w.Host(host).WriteFile(dir+"ca.pem", append(w.ca().certPEM(), next.certPEM()...), 0o644)
				w.put(host, "member-"+host, next.issue("etcd-member-"+host, names(w.listed(host).Address)))
			})
		}, code.CAMismatch},
		{"a CA that only the first member has", func(w *world) { w.Host("etcd1").WriteFile(dir+"ca.pem", swap(w).certPEM(), 0o644) }, code.CAMismatch},
		{"the CA's key under another name", func(w *world) { w.keep(pair{}.issueFor(w.ca().key, "renamed", isCA).certPEM(), nil) }, code.CARenamed},
		{"an expired CA", func(w *world) {
			ca := w.ca()
			w.keep(pair{}.issueFor(ca.key, "etcd-ca", isCA, lives(-9*day, -day)).certPEM(), nil)
		}, code.CAExpired},
		{"another layout", func(w *world) { w.spec.Layout = must(certs.LayoutNamed("kubekey"))(w) }, code.WrongLayout},
		{"other names", func(w *world) {
			w.Host("etcd1").Remove(dir + "member-etcd1.pem")
			w.Host("etcd1").WriteFile("/etc/etcd.env", []byte("ETCD_CERT_FILE="+dir+"member-node1.pem\n"), 0o644)
		}, code.WrongLayout},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			w := synced(t)
			w.Host("w1").Remove(dir)
			tt.setup(w)
			w.blocked(w.plan(), tt.want)
		})
	}
}

func TestAWorkersCAStaysWhileNoMemberCanSayWhichIsRight(t *testing.T) {
	w := synced(t, "etcd1", "w1")
	other := newCA()
	w.keep(other.certPEM(), other.keyPEM())
	w.Host("etcd1").SetDown(true)
	noted(t, w.plan().Skipped, code.CADisputed)
	equal(t, "changes", w.changes(func() { fails(t, w.plan()) }), nil)
}

func TestARebuiltMembersCADoesNotWinByDefault(t *testing.T) {
	for _, tt := range []struct {
		hosts, down []string
		disputed    string
	}{
		{nil, []string{"etcd3"}, "etcd2"},
		{nil, []string{"etcd2", "etcd3"}, "w1"},
		{[]string{"etcd1", "etcd2", "w1"}, nil, "etcd2"},
	} {
		w, other := synced(t, tt.hosts...), newCA()
		w.keep(other.certPEM(), other.keyPEM())
		w.Host("etcd1").WriteFile(dir+"ca.pem", other.certPEM(), 0o644)
		w.put("etcd1", "member-etcd1", other.issue("etcd-member-etcd1", names(w.listed("etcd1").Address)))
		w.put("etcd1", "admin-etcd1", other.issue("etcd-admin-etcd1"))
		for _, host := range tt.down {
			w.Host(host).SetDown(true)
		}
		notedOn(t, w.plan().Skipped, tt.disputed, code.CADisputed)
		equal(t, "changes", w.changes(func() { fails(t, w.plan()) }), nil)
	}
}

func TestTwoRunsCannotMakeTwoCAs(t *testing.T) {
	w := newWorld(t)
	plans := []*keelson.Plan{w.plan(), w.plan(), w.plan(), w.plan()}
	errs := make([]error, len(plans))
	var wg sync.WaitGroup
	for i, plan := range plans {
		wg.Go(func() { _, errs[i] = plan.Apply(t.Context(), keelson.ApplyOptions{}) })
	}
	wg.Wait()
	won := 0
	for _, err := range errs {
		if err == nil {
			won++
		} else {
			mentions(t, err.Error(), "plan again")
		}
	}
	equal(t, "runs that made a CA", won, 1)
	equal(t, "the hosts have the directory's CA", w.plan().Empty(), true)
}

func TestARunCutBetweenTheCAsTwoFilesKeepsTheKey(t *testing.T) {
	w, lone := newWorld(t), newCA()
	w.keep(nil, lone.keyPEM())
	check(t, os.Remove(filepath.Join(w.spec.PKI, "ca.pem")))
	w.sync()
	equal(t, "the key", w.ca().keyPEM(), lone.keyPEM())
}

func TestARenewedCACertificateReachesTheHosts(t *testing.T) {
	w := synced(t, "etcd1")
	renewed := pair{}.issueFor(w.ca().key, "etcd-ca", isCA, lives(-day, 9000*day))
	w.keep(renewed.certPEM(), nil)
	plan := w.plan()
	equal(t, "changes", w.changes(func() { noted(t, apply(t, plan).Notes, code.CAFileChanged) }), []string{"etcd1:ca.pem"})
	mentions(t, string(w.read("etcd1", dir+"ca.pem")), string(renewed.certPEM()))
	check(t, verify(w.pair("etcd1", "member"), renewed.certPEM(), "", x509.ExtKeyUsageServerAuth))
	equal(t, "a second plan is empty", w.plan().Empty(), true)
}
