package node_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/internal/jobtest"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	stateDir   = "/var/lib/keelson/node"
	markerPath = stateDir + "/repair.json"
	clientPEM  = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	servingPEM = "/var/lib/kubelet/pki/kubelet-server-current.pem"
	liveConfig = "/etc/kubernetes/kubelet.conf"
	unitFile   = "/etc/systemd/system/kubelet.service"
)

// A world is a simulated cluster whose control plane runs on the host "control".
type world struct {
	t       testing.TB
	hosts   *transporttest.Hosts
	cluster *nodetest.Cluster
	spec    node.Spec
	events  []keelson.Event
}

func newWorld(t testing.TB) *world {
	w := &world{t: t, hosts: transporttest.New("control")}
	w.cluster = nodetest.New(w.hosts, "control")
	t.Cleanup(w.cluster.Close)
	w.spec = node.Spec{Cluster: w.cluster, Timeout: 5 * time.Second, Inventory: &inventory.Inventory{
		Hosts: []inventory.Host{{Name: "control", Roles: []inventory.Role{inventory.ControlPlane}}},
	}}
	return w
}

// simulate runs a test in a world whose waits take no time.
func simulate(t *testing.T, test func(t *testing.T, w *world)) {
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t)) })
}

// subtest is simulate under a name.
func subtest(t *testing.T, name string, test func(t *testing.T, w *world)) {
	t.Run(name, func(t *testing.T) { simulate(t, test) })
}

// join adds a worker, and lets its start become the past.
func (w *world) join(name string, opts nodetest.Options) *nodetest.Kubelet {
	if w.hosts.Host(name) == nil {
		w.hosts.Add(name)
	}
	if _, ok := w.spec.Inventory.Host(name); !ok {
		w.spec.Inventory.Hosts = append(w.spec.Inventory.Hosts, inventory.Host{Name: name, Roles: []inventory.Role{inventory.Worker}})
	}
	k := w.cluster.Join(name, opts)
	time.Sleep(time.Minute)
	return k
}

func layout(name string) node.Layout { return must(node.LayoutNamed(name)) }

func openshift3() nodetest.Options {
	return nodetest.Options{Layout: layout("openshift3"), Blocking: true}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type planFunc func(context.Context, transport.Transport, node.Spec) (*keelson.Plan, error)

func (w *world) plan(f planFunc) *keelson.Plan {
	w.t.Helper()
	p, err := f(w.t.Context(), w.hosts, w.spec)
	if err != nil {
		w.t.Fatal(err)
	}
	return p
}

func (w *world) apply(ctx context.Context, p *keelson.Plan) (*keelson.Result, error) {
	return jobtest.Apply(ctx, w.t, p, keelson.ApplyOptions{OnEvent: func(e keelson.Event) { w.events = append(w.events, e) }})
}

func (w *world) try(ctx context.Context, f planFunc) (*keelson.Result, error) {
	p, err := f(ctx, w.hosts, w.spec)
	if err != nil {
		return nil, err
	}
	return w.apply(ctx, p)
}

// run requires the workflow to succeed, and a second plan to be empty.
func (w *world) run(f planFunc) *keelson.Result {
	w.t.Helper()
	result, err := w.try(w.t.Context(), f)
	if err != nil {
		w.t.Fatalf("%v\n%v", err, result)
	}
	spec := w.spec
	spec.IncludeHealthy = false
	if again := must(f(w.t.Context(), w.hosts, spec)); !again.Empty() {
		w.t.Fatalf("the job is not finished:\n%v", again)
	}
	return result
}

// fail requires the workflow to fail with an error that says each of the texts.
func (w *world) fail(f planFunc, texts ...string) *keelson.Result {
	w.t.Helper()
	result, err := w.try(w.t.Context(), f)
	if err == nil {
		w.t.Fatalf("no error:\n%v", result)
	}
	contains(w.t, err.Error(), texts...)
	return result
}

func (w *world) diagnose() *node.Report {
	w.t.Helper()
	r, err := node.Diagnose(w.t.Context(), w.hosts, w.spec)
	if err != nil {
		w.t.Fatal(err)
	}
	return r
}

// calls returns the recorded calls that start with any of the texts.
func (w *world) calls(prefixes ...string) []string {
	var found []string
	for _, c := range w.hosts.Calls() {
		if slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(c.String(), p) }) {
			found = append(found, c.String())
		}
	}
	return found
}

// files describes the kubelet's files on a host: content, mode, owner and link.
func (w *world) files(host string) map[string]string {
	files := make(map[string]string)
	for _, dir := range []string{"/etc", "/var/lib/kubelet"} {
		for name, f := range w.hosts.Host(host).Files(dir) {
			files[name] = fmt.Sprint(f.Mode, " ", f.Owner, ":", f.Group, " ", f.Link, " ", f.SHA256)
		}
	}
	return files
}

// backups lists those on n1.
func (w *world) backups() []string {
	names := slices.Sorted(maps.Keys(w.hosts.Host("n1").Files(stateDir)))
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, ".tar") })
}

func (w *world) edit(host, file, old, replacement string) {
	w.t.Helper()
	h := w.hosts.Host(host)
	text := string(must(h.ReadFile(file)))
	contains(w.t, text, old)
	h.WriteFile(file, []byte(strings.ReplaceAll(text, old, replacement)), h.Stat(file).Mode)
	if err := h.Systemctl("daemon-reload"); err != nil {
		w.t.Fatal(err)
	}
}

// clean requires a healthy kubelet, and nothing left of a repair.
func (w *world) clean(host string, k *nodetest.Kubelet) {
	w.t.Helper()
	if err := k.Health(); err != nil {
		w.t.Errorf("%s is not healthy: %v", host, err)
	}
	w.nothingLeft(host, k)
}

func (w *world) nothingLeft(host string, k *nodetest.Kubelet) {
	w.t.Helper()
	if k.Status().Marked || len(w.cluster.TokenHosts()) > 0 || w.hosts.Host(host).Stat(markerPath).Exists {
		w.t.Errorf("%s: left over: cordon %v, tokens %v, marker %v", host, k.Status().Marked, w.cluster.TokenHosts(), w.hosts.Host(host).Stat(markerPath).Exists)
	}
}

func actions(p *keelson.Plan) []string {
	var list []string
	for _, s := range p.Steps {
		list = append(list, s.Action)
	}
	return list
}

func codes(notes []keelson.Note) []keelson.Code {
	var list []keelson.Code
	for _, n := range notes {
		list = append(list, n.Code)
	}
	return list
}

func hasCode(t testing.TB, notes []keelson.Note, want keelson.Code) {
	t.Helper()
	if !slices.Contains(codes(notes), want) {
		t.Errorf("no note has the code %s: %+v", want, notes)
	}
}

// refuses requires, for each name, a note that refuses a CSR and has that name in it.
func refuses(t testing.TB, notes []keelson.Note, names ...string) {
	t.Helper()
	for _, name := range names {
		if !slices.ContainsFunc(notes, func(n keelson.Note) bool { return n.Code == code.CSRRefused && strings.Contains(n.Text, name) }) {
			t.Errorf("no refusal names %s: %+v", name, notes)
		}
	}
}

// skips requires a plan that skips one host for the given reason, and a run that leaves it as it is.
func (w *world) skips(host string, want keelson.Code) keelson.Note {
	w.t.Helper()
	before := w.files(host)
	p := w.plan(node.PlanRebootstrap)
	i := slices.IndexFunc(p.Skipped, func(n keelson.Note) bool { return n.Host == host })
	if i < 0 {
		w.t.Fatalf("%s is not skipped:\n%v", host, p)
	}
	same(w.t, "the code", p.Skipped[i].Code, want)
	result, err := w.apply(w.t.Context(), p)
	if err == nil {
		w.t.Error("no error")
	}
	same(w.t, "the status", statuses(result)[host], keelson.HostSkipped)
	same(w.t, "files", w.files(host), before)
	same(w.t, "changes", w.calls(host+": write", host+": run systemctl", "cordon "+host), nil)
	return p.Skipped[i]
}

func statuses(r *keelson.Result) map[string]keelson.HostStatus {
	byHost := make(map[string]keelson.HostStatus)
	for _, h := range r.Hosts {
		byHost[h.Host] = h.Status
	}
	return byHost
}

func problems(r *node.Report, host string) []node.Problem {
	var list []node.Problem
	for _, d := range r.Nodes {
		for _, f := range d.Findings {
			if d.Host == host {
				list = append(list, f.Problem)
			}
		}
	}
	return list
}

func contains(t testing.TB, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("%q is not in:\n%s", text, got)
		}
	}
}

func same[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func subject(name string, groups ...string) pkix.Name {
	return pkix.Name{CommonName: "system:node:" + name, Organization: append([]string{"system:nodes"}, groups...)}
}

func encodeRequest(template *x509.CertificateRequest, key *ecdsa.PrivateKey) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: must(x509.CreateCertificateRequest(rand.Reader, template, key))})
}

func clientCSR(name, requester string, s pkix.Name) node.CSR {
	return node.CSR{
		Name: name, Requester: requester, Signer: "kubernetes.io/kube-apiserver-client-kubelet", Usages: []string{"digital signature", "client auth"},
		Request: encodeRequest(&x509.CertificateRequest{Subject: s}, newKey()),
	}
}

func servingCSR(name, requester string, s pkix.Name, names ...string) node.CSR {
	return node.CSR{
		Name: name, Requester: requester, Signer: "kubernetes.io/kubelet-serving", Usages: []string{"digital signature", "server auth"},
		Request: encodeRequest(&x509.CertificateRequest{Subject: s, DNSNames: names}, newKey()),
	}
}

// strays returns requests that each fail one check for the node, whose bootstrap user is given.
func strays(name, bootstrapper string) []node.CSR {
	self := "system:node:" + name
	return []node.CSR{
		clientCSR("other-node", bootstrapper, subject("elsewhere")),
		clientCSR("extra-group", bootstrapper, subject(name, "system:masters")),
		clientCSR("wrong-requester", "system:node:elsewhere", subject(name)),
		servingCSR("foreign-san", self, subject(name), name, "kubernetes.default"),
	}
}
