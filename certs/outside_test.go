package certs_test

import (
	"bytes"
	"context"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/pki"
)

// RKE 1834: leaves under an intermediate CA were rejected.
func TestAnIntermediateIsServedWithEachLeaf(t *testing.T) {
	root := newCA()
	upper := root.issue("upper", isCA)
	lower := upper.issue("lower", isCA)
	w := newWorld(t)
	w.keep(slices.Concat(root.certPEM(), lower.certPEM(), upper.certPEM()), lower.keyPEM())
	w.sync()
	equal(t, "certificates served", len(w.pair("etcd1", "member").Certificate), 3)
	check(t, verify(w.pair("etcd1", "member"), root.certPEM(), "10.0.0.1", x509.ExtKeyUsageServerAuth))

	w.put("w1", "node-w1", lower.issue("etcd-node-w1"))
	equal(t, "a bare leaf is fine while members hold the chain", w.plan().Empty(), true)
	w.Host("etcd2").WriteFile(dir+"ca.pem", root.certPEM(), 0o644)
	equal(t, "changes", w.changes(func() { mentions(t, w.sync().String(), "chain missing") }), []string{"w1:node-w1.pem"})
	check(t, verify(w.pair("w1", "node"), root.certPEM(), "", x509.ExtKeyUsageClientAuth))
}

func TestACAThatConstrainsNames(t *testing.T) {
	w, ca := newWorld(t), newCA(func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"corp.example"} })
	w.keep(ca.certPEM(), ca.keyPEM())
	w.sync()
	check(t, verify(w.pair("etcd1", "member"), ca.certPEM(), "10.0.0.1", x509.ExtKeyUsageServerAuth))
	w.listed("etcd1").SANs = []string{"other.example"}
	w.blocked(w.plan(), code.CAConstrained)
}

func TestAnEncryptedCAKey(t *testing.T) {
	w, ca := newWorld(t, "etcd1"), newCA()
	der := must(x509.MarshalPKCS8PrivateKey(ca.key))(t)
	block := must(x509.EncryptPEMBlock(strings.NewReader("0123456789abcdef"), "PRIVATE KEY", der, []byte("sesame"), x509.PEMCipherAES256))(t) //nolint:staticcheck // as openssl wrote it
	w.keep(ca.certPEM(), pem.EncodeToMemory(block))
	_, err := certs.PlanSync(t.Context(), w.Hosts, w.spec)
	mentions(t, fmt.Sprint(err), "ca-key.pem", "give the passphrase")
	mentions(t, w.audit().String(), "give the passphrase")
	w.spec.Passphrase = "sesame"
	w.sync()
	check(t, verify(w.pair("etcd1", "member"), ca.certPEM(), "", x509.ExtKeyUsageServerAuth))
}

// opaque hides a key's type, as a KMS does.
type opaque struct{ crypto.Signer }

func TestASignerKeepsTheKeyOutOfTheDirectory(t *testing.T) {
	w, ca := newWorld(t), newCA()
	w.spec.CACert, w.spec.Signer = ca.certPEM(), opaque{ca.key}
	w.sync()
	equal(t, "the directory", slices.Collect(maps.Keys(directoryText(t, w.spec.PKI))), []string{"ca.pem"})
	check(t, verify(w.pair("w1", "node"), ca.certPEM(), "", x509.ExtKeyUsageClientAuth))

	w.spec.CACert = newCA().certPEM()
	_, err := certs.PlanSync(t.Context(), w.Hosts, w.spec)
	mentions(t, fmt.Sprint(err), "not the given one")
}

func TestWhatAnIssuerReturnsIsChecked(t *testing.T) {
	ca := newCA()
	signing := func(by pair, edits ...edit) certs.IssueFunc {
		return func(_ context.Context, r certs.Request) ([]byte, error) {
			block, _ := pem.Decode(r.CSR)
			csr, err := x509.ParseCertificateRequest(block.Bytes)
			if err != nil || csr.CheckSignature() != nil || csr.Subject.CommonName != r.Template.Subject.CommonName {
				return nil, errors.New("a bad request")
			}
			for _, e := range edits {
				e(r.Template)
			}
			return pki.EncodeCerts(by.sign(r.Template)), nil
		}
	}
	for want, issue := range map[string]certs.IssueFunc{
		"":                         signing(ca),
		"does not verify":          signing(newCA()),
		"a CA's certificate":       signing(ca, isCA),
		"for another key":          signing(ca, func(c *x509.Certificate) { c.PublicKey = newCA().key.Public() }),
		`its CN is "root"`:         signing(ca, func(c *x509.Certificate) { c.Subject.CommonName = "root" }),
		"SAN missing":              signing(ca, func(c *x509.Certificate) { c.IPAddresses = nil }),
		"usage missing":            signing(ca, usages(x509.ExtKeyUsageClientAuth)),
		"not yet valid":            signing(ca, lives(time.Hour, day)),
		"it expired":               signing(ca, lives(-day, -time.Hour)),
		"no certificate in PEM":    func(context.Context, certs.Request) ([]byte, error) { return []byte("<html>"), nil },
		"the issuer: context dead": func(ctx context.Context, _ certs.Request) ([]byte, error) { <-ctx.Done(); return nil, ctx.Err() },
	} {
		w := newWorld(t, "etcd1")
		w.keep(ca.certPEM(), nil)
		w.spec.Issue, w.spec.Timeout = issue, time.Millisecond
		if want == "" {
			w.sync()
			check(t, verify(w.pair("etcd1", "member"), ca.certPEM(), "10.0.0.1", x509.ExtKeyUsageServerAuth))
			continue
		}
		equal(t, "changes", w.changes(func() { mentions(t, fails(t, w.plan()), want) }), nil)
	}
}

func TestReadyMadePairs(t *testing.T) {
	ca := newCA()
	pkiDir := func(p pair, stem string) fstest.MapFS {
		return fstest.MapFS{stem + ".crt": {Data: p.certPEM()}, stem + ".key": {Data: p.keyPEM()}}
	}
	setup := func(server pair) (*world, fstest.MapFS) {
		w := newWorld(t, "etcd1", "cp1")
		w.keep(ca.certPEM(), nil)
		files := pkiDir(ca.issue("kube"), "client")
		maps.Copy(files, pkiDir(server, "etcd1/server"))
		w.spec.Layout, w.spec.Supply = must(certs.LayoutNamed("kubekey"))(t), certs.SupplyFrom(files)
		return w, files
	}
	good := ca.issue("etcd", names("10.0.0.1"), lives(-300*day, 10*day))
	w, files := setup(good)
	files["etcd1/server.crt"].Data = bytes.ReplaceAll(append([]byte("\ufeff"), good.certPEM()...), []byte("\n"), []byte("\r\n"))
	noted(t, w.sync().Warnings, code.CertUnusual) // it lacks 127.0.0.1
	equal(t, "the certificate", w.read("etcd1", dir+"server.crt"), good.certPEM())
	w.spec.Rekey = true
	equal(t, "changes", w.changes(func() { noted(t, w.sync().Warnings, code.SuppliedCertDue) }), nil)
	maps.Copy(files, pkiDir(ca.issue("kube"), "client"))
	equal(t, "changes", w.changes(func() { w.sync() }), []string{"cp1:/etc/kubernetes/pki/etcd/client.crt", "cp1:/etc/kubernetes/pki/etcd/client.key"})

	for want, server := range map[string]pair{
		"SAN missing: 10.0.0.1": ca.issue("etcd"),
		"does not verify":       newCA().issue("etcd", names("10.0.0.1")),
		"it expired":            ca.issue("etcd", names("10.0.0.1"), lives(-9*day, -day)),
		"for another key":       {good.cert, newCA().key},
		"a CA's certificate":    ca,
	} {
		w, _ := setup(server)
		w.refuses(w.plan(), want)
		notedOn(t, w.plan().Blockers, "etcd1", code.SuppliedCertInvalid)
	}
	w, files = setup(good)
	files["etcd1/server.key"].Data = append(good.keyPEM(), ca.keyPEM()...)
	delete(files, "client.key")
	w.refuses(w.plan(), "2 private keys", "client.key")
}

const caConfig = `{"signing": {
	"default": {"expiry": "168h"},
	"profiles": {
		"server": {"expiry": "100h", "usages": ["signing", "server auth"]},
		"peer":   {"expiry": "200h", "usages": ["signing", "server auth", "client auth"]},
		"client": {"expiry": "300h", "usages": ["signing", "client auth"], "backdate": "1h", "crl_url": "http://ca.example/crl"}}}}`

func TestCFSSLFiles(t *testing.T) {
	w := newWorld(t)
	w.spec.CFSSL = certs.CFSSL{
		Config: []byte(caConfig),
		CSR:    []byte(`{"CN": "ignored", "hosts": ["lb.example", ""], "key": {"algo": "ecdsa", "size": 384}, "names": [{"C": "CN", "O": "例"}]}`),
		CACSR:  []byte(`{"CN": "Our CA", "ca": {"expiry": "1000h"}}`),
	}
	w.sync()
	ca, member, client := w.ca().cert, w.pair("etcd1", "member").Leaf, w.pair("w1", "node").Leaf
	left := func(c *x509.Certificate) float64 { return time.Until(c.NotAfter).Round(time.Hour).Hours() }
	equal(t, "hours left", []float64{left(ca), left(member), left(client)}, []float64{1000, 200, 300})
	equal(t, "subjects", []string{ca.Subject.String(), client.Subject.String()}, []string{"CN=Our CA", "CN=etcd-node-w1,O=例,C=CN"})
	equal(t, "CRL", client.CRLDistributionPoints, []string{"http://ca.example/crl"})
	equal(t, "a P-384 key's length", len(client.RawSubjectPublicKeyInfo), 120)
	check(t, member.VerifyHostname("lb.example"))

	const oneSided = `{"signing": {"profiles": {
		"client": {"expiry": "1h", "usages": ["client auth"]}, "www": {"expiry": "1h", "usages": ["server auth"]}}}}`
	for want, files := range map[string]certs.CFSSL{
		"server certificate; add one":   {Config: []byte(oneSided)},
		"these will do: www":            {Config: []byte(strings.Replace(oneSided, `"server auth"`, `"server auth", "client auth"`, 1))},
		`unknown usage "clientauth"`:    {Config: []byte(strings.Replace(caConfig, "client auth", "clientauth", 1))},
		`profile "server" will not do`:  {Config: []byte(caConfig), Profile: "server"},
		"only: client, peer, server":    {Config: []byte(caConfig), Profile: "etcd"},
		"found no profile":              {Config: []byte(`{"signing": {"default": {"expiry": "1h", "usages": ["cert sign"], "ca_constraint": {"is_ca": true}}}}`)},
		"no configuration is given":     {Profile: "etcd"},
		`"10.0.0.1,10.0.0.2" cannot go`: {CSR: []byte(`{"hosts": ["10.0.0.1,10.0.0.2"]}`)},
	} {
		w.spec.CFSSL = files
		_, err := certs.PlanSync(t.Context(), w.Hosts, w.spec)
		mentions(t, fmt.Sprint(err), want)
	}
	w.spec.CFSSL, w.spec.Renew = certs.CFSSL{Config: []byte(`{"signing": {"default": {"expiry": "1h", "usages": ["any"], "name_whitelist": "^w"}}}`)}, true
	w.skips("etcd1", code.NameNotWhitelisted)
}
