package certs_test

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
)

// builtIn returns a world that was synced in a layout, and whose spec names none.
func builtIn(t *testing.T, layout string, names ...string) *world {
	w := newWorld(t, names...)
	w.spec.Layout = must(certs.LayoutNamed(layout))(t)
	w.sync()
	w.spec.Layout = certs.Layout{}
	return w
}

func TestEveryJobDetectsTheLayout(t *testing.T) {
	for _, layout := range certs.Layouts() {
		t.Run(layout.Name, func(t *testing.T) {
			w := builtIn(t, layout.Name, "etcd1", "etcd2", "cp1", "w1")
			report := w.audit()
			equal(t, "the audit's layout", report.Layout, layout.Name)
			equal(t, "problems", problems(report), "")
			equal(t, "changes", w.changes(func() { w.sync() }), nil)
			check(t, w.planAdopt(certs.AdoptOptions{}).Err())

			// A wiped member and a new one follow the one that is left.
			before := slices.Sorted(maps.Keys(w.files()))
			w.Host("etcd1").Wipe()
			w.sync()
			equal(t, "the files", slices.Sorted(maps.Keys(w.files())), before)
			w.add("etcd3")
			w.spec.Limit = []string{"etcd3"}
			w.sync()
			w.read("etcd3", layout.For("etcd3").Server.Cert)
		})
	}
}

func TestDetectionGoesByEtcdsFlagsBeforeLeftovers(t *testing.T) {
	w := builtIn(t, "kubekey", "etcd1")
	w.put("etcd1", "member-etcd1", w.ca().issue("etcd-member-etcd1"))
	w.Host("etcd1").WriteFile("/etc/etcd.env", []byte("ETCD_CERT_FILE="+dir+"server.crt\n"), 0o600)
	equal(t, "layout", w.audit().Layout, "kubekey")

	// A comment is no flag, and the certificates may all be gone.
	w.Host("etcd1").Wipe()
	w.Host("etcd1").WriteFile("/etc/kubernetes/manifests/etcd.yaml", []byte(`spec:
  containers:
  - command: [etcd, --cert-file=/etc/kubernetes/pki/etcd/server.crt]
    # - --cert-file=/etc/etcd/server.crt
`), 0o600)
	equal(t, "layout", w.audit().Layout, "kubeadm")
}

func TestControlPlanesShowTheLayoutOnlyWhenNoMemberAnswers(t *testing.T) {
	w := builtIn(t, "kubekey", "etcd1", "cp1", "w1")
	w.Host("etcd1").SetDown(true)
	equal(t, "layout", w.audit().Layout, "kubekey")
	w.Host("etcd1").SetDown(false)
	w.Host("etcd1").Wipe()
	equal(t, "layout", w.audit().Layout, "kubespray")
}

func TestADetectedLayoutTakesTheCallersClientRoles(t *testing.T) {
	w := builtIn(t, "kubekey", "etcd1", "w1")
	w.spec.Layout.ClientRoles = []inventory.Role{inventory.Worker}
	w.sync()
	w.read("w1", "/etc/kubernetes/pki/etcd/client.crt")
}

func TestMembersInDifferentLayoutsAreRefused(t *testing.T) {
	w := builtIn(t, "kubekey", "etcd1", "etcd2")
	w.add("etcd3")
	w.put("etcd3", "member-etcd3", w.ca().issue("etcd-member-etcd3"))
	w.blocked(w.plan(), code.LayoutsDiffer)
	w.blocked(w.planAdopt(certs.AdoptOptions{}), code.LayoutsDiffer)
	equal(t, "the host at fault", w.plan().Blockers[0].Host, "etcd3")
	equal(t, "the audit passes", w.audit().OK(), false)
}

func TestANilTransportIsAnError(t *testing.T) {
	w := newWorld(t)
	_, sync := certs.PlanSync(t.Context(), nil, w.spec)
	_, adopt := certs.PlanAdopt(t.Context(), nil, w.spec, certs.AdoptOptions{})
	_, audit := certs.Audit(t.Context(), nil, w.spec)
	_, inspect := certs.Inspect(t.Context(), nil, w.spec)
	_, client := certs.ClientTLS(t.Context(), nil, w.spec, "")
	for i, err := range []error{sync, adopt, audit, inspect, client} {
		if err == nil || errors.Is(err, certs.ErrNoCA) {
			t.Errorf("entry point %d: %v", i, err)
		}
	}
}
