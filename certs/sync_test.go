package certs_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// Kubespray 4000: hosts with no etcd were missed, or sent every key.
func TestEachHostGetsItsOwnFilesAndNoMore(t *testing.T) {
	w := newWorld(t, "etcd1", "cp1", "w1.example.com", "rr1")
	w.Add("bastion")
	w.spec.Inventory.Hosts = append(w.spec.Inventory.Hosts, inventory.Host{Name: "bastion"})
	var plan *keelson.Plan
	equal(t, "files", w.changes(func() { plan = w.sync() }), []string{
		"cp1:ca.pem", "cp1:node-cp1-key.pem", "cp1:node-cp1.pem",
		"etcd1:admin-etcd1-key.pem", "etcd1:admin-etcd1.pem", "etcd1:ca.pem", "etcd1:member-etcd1-key.pem", "etcd1:member-etcd1.pem",
		"rr1:ca.pem", "rr1:node-rr1-key.pem", "rr1:node-rr1.pem",
		"w1.example.com:ca.pem", "w1.example.com:node-w1.example.com-key.pem", "w1.example.com:node-w1.example.com.pem",
	})
	mentions(t, plan.String(), "make a CA", "w1.example.com, rr1", time.Now().UTC().AddDate(10, 0, 0).Format("to 2006"))
	noted(t, plan.Warnings, code.ClientAccessGiven)

	bundle, member, client := w.read("rr1", dir+"ca.pem"), w.pair("etcd1", "member"), w.pair("w1.example.com", "node")
	for _, name := range []string{"10.0.0.1", "etcd1", "localhost", "127.0.0.1", "::1", "etcd.kube-system.svc"} {
		check(t, verify(member, bundle, name, x509.ExtKeyUsageServerAuth))
	}
	check(t, verify(member, bundle, "", x509.ExtKeyUsageClientAuth))
	check(t, verify(client, bundle, "", x509.ExtKeyUsageClientAuth))
	if verify(client, bundle, "", x509.ExtKeyUsageServerAuth) == nil {
		t.Error("a worker can pose as a server")
	}
	equal(t, "CN", client.Leaf.Subject.CommonName, "etcd-node-w1")
	equal(t, "the SAN that closes the peer port", client.Leaf.DNSNames, []string{"etcd-client.invalid"})
	equal(t, "backdating", time.Since(client.Leaf.NotBefore).Round(time.Minute), 5*time.Minute)
	equal(t, "modes", []string{w.Host("rr1").Stat(dir).Mode.String(), w.Host("rr1").Stat(dir + "node-rr1-key.pem").Mode.String()}, []string{"drwx------", "-rw-------"})
	if runtime.GOOS != "windows" {
		equal(t, "the CA key's mode", must(os.Stat(filepath.Join(w.spec.PKI, "ca-key.pem")))(t).Mode(), 0o600)
	}
}

// Kubespray 3579: a worker got another host's pair.
func TestPairsAreNotMixedUpUnderConcurrency(t *testing.T) {
	w := synced(t, workers(150)...)
	keys := map[string]bool{}
	for _, name := range workers(150)[3:] {
		leaf := w.pair(name, "node").Leaf
		equal(t, "CN", leaf.Subject.CommonName, "etcd-node-"+name)
		keys[string(leaf.RawSubjectPublicKeyInfo)] = true
	}
	equal(t, "distinct keys", len(keys), 150)
}

func workers(n int) []string {
	names := []string{"etcd1", "etcd2", "etcd3"}
	for i := range n {
		names = append(names, fmt.Sprintf("w%04d", i))
	}
	return names
}

// ops returns, by host, the kinds of call that do makes.
func (w *world) ops(do func()) map[string]string {
	w.ResetCalls()
	do()
	ops := map[string]string{}
	for _, c := range w.Calls() {
		ops[c.Host] = strings.TrimSpace(ops[c.Host] + " " + c.Op)
	}
	return ops
}

// Kubespray 13353: every run reissued everything.
func TestOneReadPerHostAndOneWritePerChange(t *testing.T) {
	w := newWorld(t, "etcd1", "w1")
	once := func() { apply(t, w.plan()) }
	equal(t, "a plan", w.ops(func() { w.plan() }), map[string]string{"etcd1": "read", "w1": "read"})
	equal(t, "the PKI directory after a plan", len(directoryText(t, w.spec.PKI)), 0)
	equal(t, "first run", w.ops(once), map[string]string{"etcd1": "read write", "w1": "read write"})
	equal(t, "second run", w.ops(once), map[string]string{"etcd1": "read", "w1": "read"})
	w.add("w2")
	equal(t, "a new worker", w.ops(once), map[string]string{"etcd1": "read", "w1": "read", "w2": "read write"})
	w.add("w3")
	w.add("w4")
	w.spec.Limit = []string{"w3"}
	equal(t, "under a limit", w.ops(once), map[string]string{"etcd1": "read", "w3": "read write"})
}

// A meter counts the queries and the bytes that each host is sent, and the most
// calls that were open at once.
type meter struct {
	transport.Transport
	mu             sync.Mutex
	queries, bytes map[string]int
	open, most     int
}

func (m *meter) count(host string, queries, bytes int) (done func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queries[host] += queries
	m.bytes[host] += bytes
	m.open++
	m.most = max(m.most, m.open)
	return func() {
		runtime.Gosched()
		m.mu.Lock()
		defer m.mu.Unlock()
		m.open--
	}
}

func (m *meter) Read(ctx context.Context, host string, qs ...transport.Query) ([]transport.Info, error) {
	defer m.count(host, len(qs), 0)()
	return m.Transport.Read(ctx, host, qs...)
}

func (m *meter) Write(ctx context.Context, host string, files ...transport.File) error {
	size := 0
	for _, f := range files {
		size += int(f.Content.Size)
	}
	defer m.count(host, 0, size)()
	return m.Transport.Write(ctx, host, files...)
}

// Kubespray 832, 6911 and 9719: what a host was sent grew with the cluster,
// until it no longer fitted in an argument list.
func TestAHostsShareDoesNotGrowWithTheCluster(t *testing.T) {
	measure := func(n int) *meter {
		w := newWorld(t, workers(n)...)
		w.spec.Parallel = 4
		m := &meter{Transport: w.Hosts, queries: map[string]int{}, bytes: map[string]int{}}
		apply(t, planSync(t, m, w.spec))
		for _, c := range w.Calls() {
			if c.Op == "run" {
				t.Errorf("something went by an argument list: %v", c)
			}
		}
		return m
	}
	small, large := measure(1), measure(100)
	equal(t, "a worker's queries: its clock, its directory, three files and two plugins' directories", large.queries["w0000"], 7)
	for _, host := range []string{"etcd1", "w0000"} {
		equal(t, "queries", large.queries[host], small.queries[host])
		// The length of a signature varies by a few bytes.
		if diff := large.bytes[host] - small.bytes[host]; diff < -40 || diff > 40 {
			t.Errorf("%s is sent %d bytes in the small cluster and %d in the large", host, small.bytes[host], large.bytes[host])
		}
	}
	if large.most > 4 {
		t.Errorf("%d calls were open at once, over the bound of 4", large.most)
	}
}

func TestKeyTypes(t *testing.T) {
	for keyType, want := range map[certs.KeyType]string{"": "P-256", certs.ECDSAP384: "P-384", certs.RSA2048: "2048"} {
		w := newWorld(t, "etcd1")
		w.spec.KeyType = keyType
		w.sync()
		for _, c := range []*x509.Certificate{w.ca().cert, w.pair("etcd1", "member").Leaf} {
			switch key := c.PublicKey.(type) {
			case *ecdsa.PublicKey:
				equal(t, "curve", key.Params().Name, want)
			case *rsa.PublicKey:
				equal(t, "bits", fmt.Sprint(key.N.BitLen()), want)
			}
		}
		w.spec.KeyType = certs.RSA4096
		equal(t, "another type reissues nothing", w.plan().Empty(), true)
	}
}

func TestADeadHostStopsNobodyElse(t *testing.T) {
	w := synced(t)
	w.Host("etcd1").SetDown(true)
	w.Host("w2").Remove(dir)
	result, err := w.plan().Apply(t.Context(), keelson.ApplyOptions{})
	if err == nil {
		t.Fatal("no error")
	}
	mentions(t, err.Error(), "etcd1: unreachable")
	var statuses []keelson.HostStatus
	for _, h := range result.Hosts {
		statuses = append(statuses, h.Status)
	}
	equal(t, "statuses", statuses, []keelson.HostStatus{keelson.HostSkipped, keelson.HostUnchanged, keelson.HostUnchanged, keelson.HostUnchanged, keelson.HostChanged})
	w.pair("w2", "node")
}

func TestAStalePlanOverwritesNothing(t *testing.T) {
	w := synced(t)
	w.spec.Rekey = true
	stale := w.plan()
	w.sync()
	equal(t, "changes", w.changes(func() {
		if _, err := stale.Apply(t.Context(), keelson.ApplyOptions{}); !errors.Is(err, transport.ErrStale) {
			t.Errorf("err = %v", err)
		}
	}), nil)

	w.spec.Renew = true
	stale = w.plan()
	other := newCA()
	w.keep(other.certPEM(), other.keyPEM())
	equal(t, "changes", w.changes(func() { mentions(t, fails(t, stale), "PKI directory has changed") }), nil)
}

func TestBadSpecs(t *testing.T) {
	for want, spoil := range map[string]func(*certs.Spec){
		"no hosts":                         func(s *certs.Spec) { s.Inventory = nil },
		"check its groups":                 func(s *certs.Spec) { s.Inventory = &inventory.Inventory{Hosts: []inventory.Host{{Name: "a"}}} },
		"no PKI directory":                 func(s *certs.Spec) { s.PKI = "" },
		`the limit names "w9"`:             func(s *certs.Spec) { s.Limit = []string{"w9"} },
		`unknown key type "rsa-1024"`:      func(s *certs.Spec) { s.KeyType = "rsa-1024" },
		"cannot be negative":               func(s *certs.Spec) { s.Validity = -time.Hour },
		"every run would renew":            func(s *certs.Spec) { s.Validity, s.RenewBefore = day, day },
		`"10.0.0.256" cannot go`:           func(s *certs.Spec) { s.SANs = map[string][]string{"etcd1": {"10.0.0.256"}} },
		`"lb:2379" cannot go`:              func(s *certs.Spec) { s.SANs = map[string][]string{"etcd1": {"lb:2379"}} },
		`SANs are given for "etcd9"`:       func(s *certs.Spec) { s.SANs = map[string][]string{"etcd9": {"lb"}} },
		"MemberCA is empty":                func(s *certs.Spec) { s.Layout.Name = "mine" },
		"need their CA's certificate":      func(s *certs.Spec) { s.Signer = newCA().key },
		"is not a CA certificate":          func(s *certs.Spec) { s.CACert = newCA().issue("leaf").certPEM() },
		"the signer's key is not that of":  func(s *certs.Spec) { s.CACert, s.Signer = newCA().certPEM(), newCA().key },
		"several unrelated CA certificate": func(s *certs.Spec) { s.CACert = append(newCA().certPEM(), newCA().certPEM()...) },
	} {
		w := newWorld(t)
		spoil(&w.spec)
		_, err := certs.PlanSync(t.Context(), w.Hosts, w.spec)
		mentions(t, fmt.Sprint(err), want)
		equal(t, "calls", len(w.Calls()), 0)
	}
}

func TestEveryLayoutFromScratch(t *testing.T) {
	own := certs.Layout{
		Name: "own", MemberCA: "/opt/tls/ca", ClientCA: "/opt/client/ca", ClientRoles: []inventory.Role{inventory.Worker}, Owner: "etcd", Group: "etcd",
		Server: certs.Pair{Cert: "/opt/tls/s", Key: "/opt/tls/private/s", CN: "s-{short}"},
		Peer:   certs.Pair{Cert: "/opt/tls/p", Key: "/opt/tls/private/p", CN: "p-{short}"},
		Admin:  certs.Pair{Cert: "/opt/tls/a", Key: "/opt/tls/private/a", CN: "root"},
		Client: certs.Pair{Cert: "/opt/client/c", Key: "/opt/client/k", CN: "{host}"},
	}
	layouts := map[string]certs.Layout{"own": own, "relative": must(certs.LayoutNamed(""))(t).Under(".")}
	for _, layout := range certs.Layouts()[1:] {
		layouts[layout.Name] = layout
	}
	want := map[string]string{
		"kubekey":    "cp1:/etc/kubernetes/pki/etcd/{ca.crt client.crt client.key} etcd1:{ca.crt server.crt server.key}",
		"kubeadm":    "cp1:/etc/kubernetes/pki/{apiserver-etcd-client.crt apiserver-etcd-client.key etcd/ca.crt} etcd1:/etc/kubernetes/pki/etcd/{ca.crt healthcheck-client.crt healthcheck-client.key peer.crt peer.key server.crt server.key}",
		"openshift3": "cp1:/etc/origin/master/{master.etcd-ca.crt master.etcd-client.crt master.etcd-client.key} etcd1:/etc/etcd/{ca.crt peer.crt peer.key server.crt server.key}",
		"own":        "etcd1:/opt/tls/{a ca p private/a private/p private/s s} w1:/opt/client/{c ca k}",
		"relative": "cp1:/root{ca.pem node-cp1-key.pem node-cp1.pem} etcd1:/root{admin-etcd1-key.pem admin-etcd1.pem ca.pem member-etcd1-key.pem member-etcd1.pem} " +
			"w1:/root{ca.pem node-w1-key.pem node-w1.pem}",
	}
	for _, name := range slices.Sorted(maps.Keys(want)) {
		w := newWorld(t, "etcd1", "cp1", "w1")
		for _, h := range w.All() {
			h.Mkdir("/home/etcd", 0o700)
			h.Chown("/home/etcd", "etcd", "etcd")
		}
		w.spec.Layout = layouts[name]
		var files []string
		for group := range strings.SplitSeq(strings.TrimSuffix(want[name], "}"), "} ") {
			prefix, list, _ := strings.Cut(group, "{")
			for file := range strings.FieldsSeq(list) {
				files = append(files, prefix+file)
			}
		}
		equal(t, name, w.changes(func() { w.sync() }), files)
		if report := w.audit(); !report.OK() {
			t.Errorf("%s:\n%s", name, report)
		}
		if name == "own" {
			equal(t, "owner", w.Host("etcd1").Stat("/opt/tls/private/s").Owner, "etcd")
		}
	}
}

func TestLayoutsThatWouldLoseAFileAreRefused(t *testing.T) {
	for want, spoil := range map[string]func(*certs.Layout){
		"which is also the CA certificate": func(l *certs.Layout) { l.Client.Cert = l.ClientCA },
		"which is also the key for":        func(l *certs.Layout) { l.Admin.Key = l.Server.Key },
		"only {host} and {short}":          func(l *certs.Layout) { l.Client.Key = "/etc/{hostname}.key" },
		"Peer.CN":                          func(l *certs.Layout) { l.Peer.CN = "" },
	} {
		w := newWorld(t)
		w.spec.Layout = must(certs.LayoutNamed("kubespray"))(t)
		spoil(&w.spec.Layout)
		_, err := certs.Inspect(t.Context(), w.Hosts, w.spec)
		mentions(t, fmt.Sprint(err), want)
	}
	_, err := certs.LayoutNamed("rke")
	mentions(t, fmt.Sprint(err), "kubespray, kubekey, kubeadm, openshift3")
}
