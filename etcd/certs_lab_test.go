//go:build lab

package etcd_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/internal/pki"
)

// One cluster in kubeadm's layout, which no job is told, goes through each row.
func TestLabCertificatesFitTheFlags(t *testing.T) {
	const dir = "/etc/kubernetes/pki/etcd/"
	c := bootCluster(t, 3, lab.Options{})
	c.list("node1", "node2")
	c.spec.Certs.Layout, _ = certs.LayoutNamed("kubeadm")
	c.spec.Settings = map[string]string{
		"cipher-suites": rsaSuite, "tls-max-version": "TLS1.2",
		"peer-cert-allowed-cn": "lab-peers", "client-cert-allowed-hostname": "clients.example",
	}
	c.bringTo(v36)
	c.spec.Certs.Layout, c.spec.Settings = certs.Layout{}, nil
	certSpec := func() certs.Spec {
		spec := c.spec.Certs
		spec.Inventory = c.spec.Inventory
		return spec
	}
	blocked := func(want keelson.Code, plan func() *keelson.Plan) {
		t.Helper()
		c.unchangedBy(func() {
			p := plan()
			wantBlocker(t, p, want)
			if _, err := c.try(p); err == nil {
				t.Error("the plan was applied")
			}
		})
	}
	rotation := func(opts etcd.RotateOptions) func() *keelson.Plan {
		return func() *keelson.Plan { return c.planned(etcd.PlanRotateCA(t.Context(), c.tr, c.spec, opts)) }
	}
	wantAudit := func() {
		t.Helper()
		report, err := certs.Audit(t.Context(), c.tr, certSpec())
		must(t, err)
		if !report.OK() {
			t.Errorf("the audit:\n%s", report)
		}
	}

	c.list("node1", "node2", "node3")
	c.apply(c.plan())
	blocked(code.CAConstrained, rotation(clientOnlyCA(t)))
	c.spec.Certs.KeyType = certs.ECDSAP256
	blocked(code.KeyTypeMisfit, rotation(etcd.RotateOptions{}))
	c.spec.Certs.KeyType = ""
	c.apply(rotation(etcd.RotateOptions{})())
	c.wantSettled(3, v36)
	wantAudit()

	// An operator moves the peers to a CA of their own.
	template, err := pki.NewCATemplate(nil, "", 0, time.Now())
	must(t, err)
	peerCA, err := template.Make(nil)
	must(t, err)
	for i, h := range c.hosts {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		must(t, err)
		cert, err := pki.Sign(&x509.Certificate{
			Subject: pkix.Name{CommonName: "lab-peers"}, PublicKey: key.Public(), NotBefore: template.NotBefore, NotAfter: template.NotAfter,
			IPAddresses: []net.IP{net.ParseIP(c.spec.Inventory.Hosts[i].Address)},
		}, peerCA.Cert(), peerCA.Key)
		must(t, err)
		keyText, err := pki.EncodeKey(key, "")
		must(t, err)
		h.WriteFile(t, dir+"peer.crt", string(pki.EncodeCerts(cert)))
		h.WriteFile(t, dir+"peer.key", string(keyText))
		h.WriteFile(t, "/etc/peer-ca.crt", string(pki.EncodeCerts(peerCA.Cert())))
		h.Shell(t, "chmod 600 "+dir+"peer.key; sed -i -e /CIPHER_SUITES/d -e '/PEER_TRUSTED_CA_FILE/s,=.*,=/etc/peer-ca.crt,' /etc/etcd.env")
	}
	restartAll := func() {
		for _, h := range c.hosts {
			h.Shell(t, "systemctl stop etcd")
		}
		for _, h := range c.hosts {
			h.Shell(t, "systemctl start --no-block etcd")
		}
		for _, h := range c.hosts {
			h.Shell(t, "systemctl start etcd")
		}
	}
	restartAll()
	renewal := certSpec()
	renewal.Rekey = true
	c.apply(c.planned(certs.PlanSync(t.Context(), c.tr, renewal)))
	restartAll()
	c.wantSettled(3, v36)
	wantAudit()
}
