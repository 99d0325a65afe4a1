package certs_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/jobtest"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	dir = "/etc/ssl/etcd/ssl/" // of the kubespray layout
	day = 24 * time.Hour
)

// A world is hosts in memory, and a spec for them.
type world struct {
	testing.TB
	*transporttest.Hosts
	spec certs.Spec
}

// newWorld makes hosts whose roles follow from their names: etcd1, cp1, rr1 or,
// for any other, a worker. With no names, there are three members and two workers.
func newWorld(t testing.TB, names ...string) *world {
	if names == nil {
		names = []string{"etcd1", "etcd2", "etcd3", "w1", "w2"}
	}
	w := &world{TB: t, Hosts: transporttest.New(), spec: certs.Spec{Inventory: new(inventory.Inventory), PKI: filepath.Join(t.TempDir(), "pki")}}
	for _, name := range names {
		w.add(name)
	}
	return w
}

// synced is a world after its first sync.
func synced(t testing.TB, names ...string) *world {
	w := newWorld(t, names...)
	w.sync()
	return w
}

func (w *world) add(name string) {
	role := inventory.Worker
	for prefix, r := range map[string]inventory.Role{"etcd": inventory.Etcd, "cp": inventory.ControlPlane, "rr": inventory.RouteReflector} {
		if strings.HasPrefix(name, prefix) {
			role = r
		}
	}
	address := w.Add(name).Addresses()[0].String()
	w.spec.Inventory.Hosts = append(w.spec.Inventory.Hosts, inventory.Host{Name: name, Roles: []inventory.Role{role}, Address: address})
}

func (w *world) listed(name string) *inventory.Host {
	hosts := w.spec.Inventory.Hosts
	return &hosts[slices.IndexFunc(hosts, func(h inventory.Host) bool { return h.Name == name })]
}

func (w *world) plan() *keelson.Plan {
	w.Helper()
	plan, err := certs.PlanSync(w.Context(), w.Hosts, w.spec)
	check(w, err)
	return plan
}

// sync plans and applies, and shows that a second plan is empty.
func (w *world) sync() *keelson.Plan {
	w.Helper()
	plan := w.plan()
	apply(w, plan)
	w.spec.Renew, w.spec.Rekey = false, false
	if again := w.plan(); !again.Empty() {
		w.Fatalf("after\n%sa second plan is not empty:\n%s", plan, again)
	}
	return plan
}

func (w *world) audit() *certs.Report {
	w.Helper()
	report, err := certs.Audit(w.Context(), w.Hosts, w.spec)
	check(w, err)
	return report
}

func (w *world) planAdopt(opts certs.AdoptOptions) *keelson.Plan {
	w.Helper()
	plan, err := certs.PlanAdopt(w.Context(), w.Hosts, w.spec, opts)
	check(w, err)
	return plan
}

// files describes every file on every host, by "host:path".
func (w *world) files() map[string]string {
	all := map[string]string{}
	for _, h := range w.All() {
		for path, f := range h.Files("/") {
			if !f.Mode.IsDir() {
				all[h.Name()+":"+path] = fmt.Sprint(f.Mode, f.Owner, f.Group, f.Link, f.SHA256)
			}
		}
	}
	return all
}

// changes returns the files that do changes, as "host:name".
func (w *world) changes(do func()) []string {
	before := w.files()
	do()
	after := w.files()
	var changed []string
	for _, m := range []map[string]string{before, after} {
		for path := range m {
			if before[path] != after[path] {
				changed = append(changed, strings.Replace(path, dir, "", 1))
			}
		}
	}
	slices.Sort(changed)
	return slices.Compact(changed)
}

// refuses shows that a plan is blocked for a reason, and changes nothing.
func (w *world) refuses(plan *keelson.Plan, words ...string) {
	w.Helper()
	before := directoryText(w, w.spec.PKI)
	equal(w, "changes", w.changes(func() {
		_, err := jobtest.Apply(w.Context(), w, plan, keelson.ApplyOptions{})
		if plan.Err() == nil {
			w.Fatalf("not refused:\n%s", plan)
		}
		mentions(w, err.Error(), words...)
	}), nil)
	equal(w, "the PKI directory", directoryText(w, w.spec.PKI), before)
}

func directoryText(t testing.TB, pkiDir string) map[string]string {
	entries, _ := os.ReadDir(pkiDir) // it may not exist
	files := map[string]string{}
	for _, e := range entries {
		if e.Name() != ".lock" {
			files[e.Name()] = string(must(os.ReadFile(filepath.Join(pkiDir, e.Name())))(t))
		}
	}
	return files
}

func (w *world) read(host, path string) []byte { return must(w.Host(host).ReadFile(path))(w) }

// pair loads a pair of the kubespray layout as etcd would.
func (w *world) pair(host, kind string) tls.Certificate {
	w.Helper()
	stem := dir + kind + "-" + host
	return must(tls.X509KeyPair(w.read(host, stem+".pem"), w.read(host, stem+"-key.pem")))(w)
}

func (w *world) put(host, stem string, p pair) {
	w.Host(host).WriteFile(dir+stem+".pem", p.certPEM(), 0o644)
	w.Host(host).WriteFile(dir+stem+"-key.pem", p.keyPEM(), 0o600)
}

// ca returns the CA in the PKI directory.
func (w *world) ca() pair {
	w.Helper()
	c := must(tls.LoadX509KeyPair(filepath.Join(w.spec.PKI, "ca.pem"), filepath.Join(w.spec.PKI, "ca-key.pem")))(w)
	return pair{c.Leaf, c.PrivateKey.(crypto.Signer)}
}

// keep puts files in the PKI directory. A nil key is left out.
func (w *world) keep(cert, key []byte) {
	check(w, os.MkdirAll(w.spec.PKI, 0o700))
	check(w, os.WriteFile(filepath.Join(w.spec.PKI, "ca.pem"), cert, 0o644))
	if key != nil {
		check(w, os.WriteFile(filepath.Join(w.spec.PKI, "ca-key.pem"), key, 0o600))
	}
}

// A pair is a certificate made without the code under test.
type pair struct {
	cert *x509.Certificate
	key  crypto.Signer
}

type edit func(*x509.Certificate)

func isCA(c *x509.Certificate) {
	c.IsCA, c.BasicConstraintsValid, c.KeyUsage, c.NotAfter = true, true, x509.KeyUsageCertSign, time.Now().Add(3000*day)
}

func lives(from, to time.Duration) edit {
	return func(c *x509.Certificate) { c.NotBefore, c.NotAfter = time.Now().Add(from), time.Now().Add(to) }
}

func names(sans ...string) edit {
	return func(c *x509.Certificate) {
		for _, s := range sans {
			if ip := net.ParseIP(s); ip != nil {
				c.IPAddresses = append(c.IPAddresses, ip)
			} else {
				c.DNSNames = append(c.DNSNames, s)
			}
		}
	}
}

func usages(u ...x509.ExtKeyUsage) edit { return func(c *x509.Certificate) { c.ExtKeyUsage = u } }

func newCA(edits ...edit) pair { return pair{}.issue("etcd-ca", append([]edit{isCA}, edits...)...) }

// issue returns a new pair signed by p, or by itself if p is zero.
func (p pair) issue(cn string, edits ...edit) pair {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		panic(err)
	}
	return p.issueFor(key, cn, edits...)
}

func (p pair) issueFor(key crypto.Signer, cn string, edits ...edit) pair {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: cn}, PublicKey: key.Public()}
	lives(-day, 365*day)(template)
	for _, e := range edits {
		e(template)
	}
	if p.cert == nil {
		p = pair{template, key}
	}
	return pair{p.sign(template), key}
}

func (p pair) sign(template *x509.Certificate) *x509.Certificate {
	der, err := x509.CreateCertificate(rand.Reader, template, p.cert, template.PublicKey, p.key)
	if err != nil {
		panic(err)
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		panic(err)
	}
	return cert
}

func (p pair) certPEM() []byte { return pki.EncodeCerts(p.cert) }

func (p pair) keyPEM() []byte {
	text, err := pki.EncodeKey(p.key, "")
	if err != nil {
		panic(err)
	}
	return text
}

// verify checks a served chain against a bundle, as a TLS peer would.
func verify(served tls.Certificate, bundle []byte, name string, usage x509.ExtKeyUsage) error {
	opts := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), DNSName: name, KeyUsages: []x509.ExtKeyUsage{usage}}
	opts.Roots.AppendCertsFromPEM(bundle)
	for _, der := range served.Certificate[1:] {
		c, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		opts.Intermediates.AddCert(c)
	}
	_, err := served.Leaf.Verify(opts)
	return err
}

func planSync(t testing.TB, tr transport.Transport, spec certs.Spec) *keelson.Plan {
	t.Helper()
	return must(certs.PlanSync(t.Context(), tr, spec))(t)
}

func apply(t testing.TB, plan *keelson.Plan) *keelson.Result {
	t.Helper()
	result, err := jobtest.Apply(t.Context(), t, plan, keelson.ApplyOptions{})
	if err != nil {
		t.Fatalf("%v\nin applying\n%s", err, plan)
	}
	return result
}

// fails applies a plan that must fail, and returns the error's text.
func fails(t testing.TB, plan *keelson.Plan) string {
	t.Helper()
	_, err := jobtest.Apply(t.Context(), t, plan, keelson.ApplyOptions{})
	if err == nil {
		t.Fatalf("no error in applying\n%s", plan)
	}
	return err.Error()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return v
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func mentions(t testing.TB, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("no %q in:\n%s", word, text)
		}
	}
}

func codesOf(notes []keelson.Note) []keelson.Code {
	var codes []keelson.Code
	for _, n := range notes {
		codes = append(codes, n.Code)
	}
	slices.Sort(codes)
	return slices.Compact(codes)
}

// noted shows that the notes include one with each code.
func noted(t testing.TB, notes []keelson.Note, codes ...keelson.Code) {
	t.Helper()
	for _, c := range codes {
		if !slices.Contains(codesOf(notes), c) {
			t.Errorf("no %s in %+v", c, notes)
		}
	}
}

// blocked shows that a plan is refused with just these codes, and changes nothing.
func (w *world) blocked(plan *keelson.Plan, codes ...keelson.Code) {
	w.Helper()
	w.refuses(plan)
	equal(w, "the blockers", codesOf(plan.Blockers), codes)
}

// notedOn shows that the notes include one with a code for a host.
func notedOn(t testing.TB, notes []keelson.Note, host string, c keelson.Code) {
	t.Helper()
	if !slices.ContainsFunc(notes, func(n keelson.Note) bool { return n.Host == host && n.Code == c }) {
		t.Errorf("no %s for %s in %+v", c, host, notes)
	}
}
