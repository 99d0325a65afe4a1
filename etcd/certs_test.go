package etcd_test

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/pki"
)

const rsaSuite = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"

func (w *world) planRotateWith(opts etcd.RotateOptions) *keelson.Plan {
	return w.planned(etcd.PlanRotateCA(w.t.Context(), w.hosts, w.spec, opts))
}

// blockedWith is refuses for a plan that has one code among its blockers.
func (w *world) blockedWith(want keelson.Code, plan func() *keelson.Plan) {
	w.t.Helper()
	w.refuses(plan)
	wantBlocker(w.t, plan(), want)
}

func wantBlocker(t testing.TB, plan *keelson.Plan, want keelson.Code) {
	t.Helper()
	for _, n := range plan.Blockers {
		if n.Code == want {
			return
		}
	}
	t.Errorf("no blocker is %s:\n%s", want, plan)
}

// clientOnlyCA returns an intermediate whose extended key usage is client auth alone.
func clientOnlyCA(t testing.TB) etcd.RotateOptions {
	template, err := pki.NewCATemplate(nil, "", 0, time.Now())
	must(t, err)
	root, err := template.Make(nil)
	must(t, err)
	key, err := template.KeyType.Generate()
	must(t, err)
	cert := *root.Cert()
	cert.RawSubject, cert.Subject.CommonName, cert.SubjectKeyId = nil, "clients", nil
	cert.PublicKey, cert.ExtKeyUsage = key.Public(), []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	signed, err := pki.Sign(&cert, root.Cert(), root.Key)
	must(t, err)
	keyText, err := pki.EncodeKey(key, "")
	must(t, err)
	return etcd.RotateOptions{NewCert: pki.EncodeCerts(signed, root.Cert()), NewKey: keyText}
}

func TestGrowthAndRotationFitTheMembersFlags(t *testing.T) {
	for name, settings := range map[string]map[string]string{
		"suites":          {"cipher-suites": rsaSuite, "tls-max-version": "TLS1.2"},
		"peer CN":         {"peer-cert-allowed-cn": "lab-peers"},
		"peer hostname":   {"peer-cert-allowed-hostname": "peers.example"},
		"client hostname": {"client-cert-allowed-hostname": "clients.example"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				w := newCluster(t, 3, v35)
				w.spec.Settings = settings
				w.apply(w.plan())
				w.spec.Settings = nil
				w.grow(1)
				w.apply(w.plan())
				w.apply(w.planRotateWith(etcd.RotateOptions{}))
				w.wantSettled(4, v35)
			})
		})
	}
}

func TestKeysAndCAsThatCannotWorkAreRefused(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newWorld(t, 1)
		w.spec.Settings = map[string]string{"cipher-suites": rsaSuite, "tls-max-version": "TLS1.2"}
		w.installed(v35)
		w.spec.Settings = nil
		w.blockedWith(code.CAConstrained, func() *keelson.Plan { return w.planRotateWith(clientOnlyCA(t)) })
		w.spec.Certs.KeyType = certs.ECDSAP256
		for _, allAtOnce := range []bool{false, true} {
			w.blockedWith(code.KeyTypeMisfit, func() *keelson.Plan { return w.planRotateWith(etcd.RotateOptions{AllAtOnce: allAtOnce}) })
		}
		w.grow(1)
		w.blockedWith(code.KeyTypeMisfit, w.plan)
	})
}

func TestAReleaseWithoutTLS13GetsKeysForItsSuites(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		w := newCluster(t, 1, v34)
		w.spec.Settings = map[string]string{"cipher-suites": rsaSuite}
		w.apply(w.plan())
		cert, err := w.host("h1").ReadFile(certDir + "member-h1.pem")
		must(t, err)
		key, err := w.host("h1").ReadFile(certDir + "member-h1-key.pem")
		must(t, err)
		pair, err := tls.X509KeyPair(cert, key)
		must(t, err)
		if got := pair.Leaf.PublicKeyAlgorithm; got != x509.RSA {
			t.Errorf("the key is %v", got)
		}
	})
}

func TestStatusAuditAndSyncAgreeOnWhatExpiresSoon(t *testing.T) {
	const day = 24 * time.Hour
	for _, tt := range []struct {
		validity, renewBefore, left time.Duration
		due                         bool
	}{
		{validity: 21 * day, left: 8 * day},
		{validity: 21 * day, left: 6 * day, due: true},
		{validity: 365 * day, left: 60 * day, due: true},
		{validity: 365 * day, renewBefore: 10 * day, left: 20 * day},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, 1)
			w.spec.Certs.Validity, w.spec.Certs.RenewBefore = tt.validity, tt.renewBefore
			w.installed(v36)
			time.Sleep(tt.validity - tt.left)
			spec := w.spec.Certs
			spec.Inventory = w.spec.Inventory
			audit, err := certs.Audit(t.Context(), w.hosts, spec)
			must(t, err)
			sync := w.planned(certs.PlanSync(t.Context(), w.hosts, spec))
			status := w.status()
			if status.OK() == tt.due || audit.OK() == tt.due || sync.Empty() == tt.due {
				t.Fatalf("%+v:\n%s%s%s", tt, status, audit, sync)
			}
			if tt.due && status.Problems[0].Code != code.CertExpiresSoon {
				t.Errorf("the problems are %+v", status.Problems)
			}
		})
	}
}
