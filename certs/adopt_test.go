package certs_test

import (
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/transport"
)

// leftByKubespray is a cluster whose members hold every key, and whose PKI directory is empty.
func leftByKubespray(t testing.TB) (*world, pair) {
	w := synced(t, "etcd1", "etcd2", "cp1", "cp2", "w1")
	ca := w.ca()
	check(t, os.RemoveAll(w.spec.PKI))
	w.Host("etcd2").WriteFile(dir+"ca-key.pem", ca.keyPEM(), 0o600)
	for _, copied := range [][3]string{{"etcd1", "w1", "node"}, {"etcd1", "etcd2", "member"}, {"cp2", "cp1", "node"}} {
		for _, suffix := range []string{".pem", "-key.pem"} {
			path := dir + copied[2] + "-" + copied[1] + suffix
			w.Host(copied[0]).WriteFile(path, w.read(copied[1], path), 0o600)
		}
	}
	return w, ca
}

func TestAdoptFindsTheKeyOnWhicheverHostHasIt(t *testing.T) {
	w, ca := leftByKubespray(t)
	w.Host("etcd1").SetDown(true)
	plan := w.planAdopt(certs.AdoptOptions{})
	mentions(t, plan.String(), "from "+dir+"ca-key.pem on etcd2")
	noted(t, plan.Warnings, code.StrayKeys)
	equal(t, "changes", w.changes(func() { apply(t, plan) }), nil)
	equal(t, "the CA", slices.Concat(w.ca().certPEM(), w.ca().keyPEM()), slices.Concat(ca.certPEM(), ca.keyPEM()))
	equal(t, "a second adoption is empty", w.planAdopt(certs.AdoptOptions{}).Empty(), true)
	w.Host("etcd1").SetDown(false)
	w.add("w2")
	equal(t, "a new worker", w.changes(func() { notedOn(t, w.sync().Warnings, "cp2", code.ClientCertShared) }), []string{"w2:ca.pem", "w2:node-w2-key.pem", "w2:node-w2.pem"})
}

func TestAdoptAnIntermediateFromAFile(t *testing.T) {
	root := newCA()
	issuer := root.issue("issuer", isCA)
	w := newWorld(t, "etcd1")
	w.keep(append(issuer.certPEM(), root.certPEM()...), issuer.keyPEM())
	w.sync()
	w.Host("etcd1").WriteFile(dir+"ca.pem", root.certPEM(), 0o644)
	check(t, os.RemoveAll(w.spec.PKI))
	apply(t, w.planAdopt(certs.AdoptOptions{Key: issuer.keyPEM()}))
	equal(t, "the next sync is empty", w.plan().Empty(), true)
	w.add("w1")
	w.sync()
	check(t, verify(w.pair("w1", "node"), root.certPEM(), "", x509.ExtKeyUsageClientAuth))
}

func TestAdoptRefuses(t *testing.T) {
	other := newCA()
	type options = *certs.AdoptOptions
	for _, tt := range []struct {
		want  keelson.Code
		setup func(*world, options)
	}{
		{code.CAKeyNotFound, func(w *world, _ options) { w.Host("etcd2").WriteFile(dir+"ca-key.pem", other.keyPEM(), 0o600) }},
		{code.CAKeyMismatch, func(_ *world, o options) { o.Key = other.keyPEM() }},
		{code.CAInvalid, func(w *world, _ options) { w.spec.CACert = other.issue("leaf").certPEM() }},
		{code.CAMismatch, func(w *world, o options) { w.spec.CACert, o.Key = other.certPEM(), other.keyPEM() }},
		{code.CAMismatch, func(w *world, _ options) { w.keep(other.certPEM(), other.keyPEM()) }},
		{code.WrongLayout, func(w *world, _ options) { w.spec.Layout, _ = certs.LayoutNamed("openshift3") }},
		{code.CANotOnHosts, func(w *world, _ options) {
			w.Host("etcd1").Remove(dir)
			w.Host("etcd2").Remove(dir)
		}},
		{code.CANotOnHosts, func(w *world, _ options) {
			w.Host("etcd1").Remove(dir + "member-etcd1.pem")
			w.Host("etcd2").Remove(dir + "member-etcd2.pem")
		}},
	} {
		w, _ := leftByKubespray(t)
		opts := certs.AdoptOptions{RemoveStrayKeys: true}
		tt.setup(w, &opts)
		w.blocked(w.planAdopt(opts), tt.want)
	}
}

func TestRemovingStrayKeys(t *testing.T) {
	w, ca := leftByKubespray(t)
	w.put("etcd1", "calico", ca.issue("calico"))
	w.Host("etcd1").SetProcess(transport.Process{Exe: "/usr/bin/kube-apiserver", Args: []string{"kube-apiserver", "--etcd-keyfile=" + dir + "member-etcd2-key.pem"}})
	plan := w.planAdopt(certs.AdoptOptions{RemoveStrayKeys: true})
	noted(t, plan.Warnings, code.InstallerNeedsKeys, code.StrayKeyKept)
	equal(t, "changes", w.changes(func() { apply(t, plan) }),
		[]string{"cp2:node-cp1-key.pem", "cp2:node-cp1.pem", "etcd1:node-w1-key.pem", "etcd2:ca-key.pem"})
	equal(t, "the path that the API servers share", w.read("cp2", dir+"node-cp1-key.pem"), w.read("cp2", dir+"node-cp2-key.pem"))
	equal(t, "the control node's copy", w.ca().keyPEM(), ca.keyPEM())
}

func TestNoKeyIsRemovedUnlessTheControlNodesCopyIsGood(t *testing.T) {
	for want, text := range map[string][]byte{"no longer holds": []byte("damaged"), "does not belong": newCA().keyPEM()} {
		w, _ := leftByKubespray(t)
		apply(t, w.planAdopt(certs.AdoptOptions{}))
		plan := w.planAdopt(certs.AdoptOptions{RemoveStrayKeys: true})
		check(t, os.WriteFile(filepath.Join(w.spec.PKI, "ca-key.pem"), text, 0o600))
		equal(t, "changes", w.changes(func() { mentions(t, fails(t, plan), want) }), nil)
	}
	w, _ := leftByKubespray(t)
	_, err := certs.PlanAdopt(t.Context(), w.Hosts, w.spec, certs.AdoptOptions{Key: []byte("x")})
	mentions(t, fmt.Sprint(err), "the given CA key: no private key")
}

func TestACAKeyWithWhichKubernetesSignsStays(t *testing.T) {
	w, ca := leftByKubespray(t)
	w.Host("etcd2").SetProcess(transport.Process{Exe: "/usr/bin/kube-controller-manager",
		Args: []string{"kube-controller-manager", "--cluster-signing-key-file=" + dir + "ca-key.pem"}})
	plan := w.planAdopt(certs.AdoptOptions{RemoveStrayKeys: true})
	noted(t, plan.Warnings, code.StrayKeyKept)
	apply(t, plan)
	equal(t, "the key", w.read("etcd2", dir+"ca-key.pem"), ca.keyPEM())
}
