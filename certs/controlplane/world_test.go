package controlplane_test

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs/controlplane"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/jobtest"
	"github.com/keelson/keelson/internal/kubeconfig"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
	"github.com/keelson/keelson/transport/transporttest"
)

const (
	day     = 24 * time.Hour
	year    = 365 * day
	kubeDir = "/etc/kubernetes/"
	pkiDir  = kubeDir + "pki/"
)

var (
	controlPlanes = []string{"cp1", "cp2", "cp3"}
	programs      = []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"}
)

// A world is a fake kubeadm cluster of three control planes and the worker w1.
type world struct {
	t     testing.TB
	hosts *transporttest.Hosts
	sim   *etcdtest.Simulator
	spec  controlplane.Spec
}

func newWorld(t testing.TB) *world {
	w := &world{t: t, hosts: transporttest.New("cp1", "cp2", "cp3", "w1")}
	w.sim = etcdtest.New(t, w.hosts)
	w.sim.InitKubeadm(t, "3.6.5", controlPlanes...)
	w.sim.JoinKubeadm(t, "w1")
	w.spec.Inventory = &inventory.Inventory{}
	for _, h := range w.hosts.All() {
		roles := []inventory.Role{inventory.ControlPlane, inventory.Etcd}
		if h.Name() == "w1" {
			roles = []inventory.Role{inventory.Worker}
		}
		w.spec.Inventory.Hosts = append(w.spec.Inventory.Hosts, inventory.Host{Name: h.Name(), Address: h.Addresses()[0].String(), Roles: roles})
	}
	time.Sleep(time.Minute)
	return w
}

func inWorld(t *testing.T, test func(t *testing.T, w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t)) })
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// age lets time pass, in which the kubelets rotate their certificates.
func (w *world) age(d time.Duration) {
	time.Sleep(d)
	for _, h := range w.hosts.All() {
		w.redate(h.Name(), "/var/lib/kubelet/pki/kubelet-client-first.pem", year)
	}
}

func (w *world) text(host, name string) []byte {
	w.t.Helper()
	data, err := w.hosts.Host(host).ReadFile(name)
	must(w.t, err)
	return data
}

func (w *world) key(name string) crypto.Signer {
	w.t.Helper()
	key, err := pki.ParseKey(w.text("cp1", name), "")
	must(w.t, err)
	return key
}

// certsIn returns the certificates in a file, a kubeconfig's CA first.
func certsIn(name string, data []byte) []*x509.Certificate {
	texts := [][]byte{data}
	if config, err := kubeconfig.Parse(name, data); err == nil {
		texts = nil
		for _, entry := range slices.Concat(config.Clusters, config.Users) {
			texts = append(texts, entry.Cert.Data)
		}
	}
	var all []*x509.Certificate
	for _, text := range texts {
		certs, _ := pki.ParseCerts(text)
		all = append(all, certs...)
	}
	return all
}

// cert returns the last certificate in a file, which for a kubeconfig is its user's.
func (w *world) cert(host, name string) *x509.Certificate {
	w.t.Helper()
	certs := certsIn(name, w.text(host, name))
	return certs[len(certs)-1]
}

// edit replaces a file's last certificate.
func (w *world) edit(host, name string, change func(old *x509.Certificate) *x509.Certificate) {
	w.t.Helper()
	old := w.cert(host, name)
	edit := func(text []byte) []byte {
		return pki.ReplaceCerts(text, func(c *x509.Certificate) *x509.Certificate {
			if c.Equal(old) {
				return change(old)
			}
			return nil
		})
	}
	data := edit(w.text(host, name))
	if strings.HasSuffix(name, ".conf") {
		var err error
		data, err = kubeconfig.Rewrite(data, edit)
		must(w.t, err)
	}
	h := w.hosts.Host(host)
	h.WriteFile(name, data, h.Stat(name).Mode.Perm())
}

// sign signs a certificate again with other dates, by whichever of cp1's CAs signed it.
func (w *world) sign(old *x509.Certificate, from, to time.Time) *x509.Certificate {
	w.t.Helper()
	for _, stem := range []string{"ca", "front-proxy-ca", "etcd/ca"} {
		if ca := w.cert("cp1", pkiDir+stem+".crt"); pki.Issued(ca, old) {
			c, err := pki.Reissue(old, ca, w.key(pkiDir+stem+".key"), from, to)
			must(w.t, err)
			return c
		}
	}
	w.t.Fatalf("no CA signed %s", old.Subject)
	return nil
}

// redate makes a leaf one that lasts a year, and has so long left.
func (w *world) redate(host, name string, left time.Duration) {
	w.t.Helper()
	end := time.Now().Add(left)
	w.edit(host, name, func(old *x509.Certificate) *x509.Certificate { return w.sign(old, end.Add(-year-time.Hour), end) })
}

// files returns the content of what every host has under a directory, by "host:path".
func (w *world) files(dir string) map[string]string {
	all := map[string]string{}
	for _, h := range w.hosts.All() {
		for name, info := range h.Files(dir) {
			if info.Mode.IsRegular() {
				all[h.Name()+":"+name] = string(info.Data)
			}
		}
	}
	return all
}

// pids returns the ID of each running program, by "host:program".
func (w *world) pids() map[string]int {
	w.t.Helper()
	all := map[string]int{}
	for _, h := range w.hosts.All() {
		for _, program := range programs {
			infos, err := w.hosts.Read(context.Background(), h.Name(), transport.Query{Want: transport.Processes, Name: program})
			if err == nil && len(infos[0].Processes) > 0 {
				all[h.Name()+":"+program] = infos[0].Processes[0].PID
			}
		}
	}
	return all
}

func changed[V comparable](before, after map[string]V) []string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if before[name] != after[name] {
			names = append(names, name)
		}
	}
	return names
}

func on(hosts []string, names ...string) []string {
	var all []string
	for _, host := range hosts {
		for _, name := range names {
			all = append(all, host+":"+name)
		}
	}
	return all
}

func wantList(t testing.TB, what string, got, want []string) {
	t.Helper()
	got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))
	if !slices.Equal(got, want) {
		t.Errorf("%s:\n got %q\nwant %q", what, got, want)
	}
}

// wantNotes compares notes, each as "host:code", with repeats left out.
func wantNotes(t testing.TB, what string, notes []keelson.Note, want ...string) {
	t.Helper()
	var got []string
	for _, n := range notes {
		got = append(got, fmt.Sprintf("%s:%s", n.Host, n.Code))
	}
	slices.Sort(got)
	wantList(t, what, slices.Compact(got), want)
}

func (w *world) audit() *controlplane.Report {
	w.t.Helper()
	report, err := controlplane.Audit(w.t.Context(), w.hosts, w.spec)
	must(w.t, err)
	return report
}

func (w *world) wantSound() {
	w.t.Helper()
	if report := w.audit(); !report.OK() || len(report.Notices) > 0 {
		w.t.Errorf("the audit is not clean:\n%s", report)
	}
	wantList(w.t, "programs on old certificates", w.stale(), nil)
}

// stale lists the programs that hold a certificate which is in no file any more.
func (w *world) stale() []string {
	var names []string
	for _, h := range w.hosts.All() {
		var onDisk []*x509.Certificate
		for name, info := range h.Files(kubeDir) {
			onDisk = append(onDisk, certsIn(name, info.Data)...)
		}
		for _, program := range programs {
			gone := func(c *x509.Certificate) bool { return !slices.ContainsFunc(onDisk, c.Equal) }
			if slices.ContainsFunc(w.sim.ReadAtStart(h.Name(), program), gone) {
				names = append(names, h.Name()+":"+program)
			}
		}
	}
	return names
}

func (w *world) planRenew(opts controlplane.RenewOptions) *keelson.Plan {
	w.t.Helper()
	plan, err := controlplane.PlanRenew(w.t.Context(), w.hosts, w.spec, opts)
	must(w.t, err)
	jobtest.CheckPlan(w.t, plan)
	return plan
}

func (w *world) planRenewCA(opts controlplane.RenewCAOptions) *keelson.Plan {
	w.t.Helper()
	plan, err := controlplane.PlanRenewCA(w.t.Context(), w.hosts, w.spec, opts)
	must(w.t, err)
	jobtest.CheckPlan(w.t, plan)
	return plan
}

func (w *world) try(plan *keelson.Plan) (*keelson.Result, error) {
	w.t.Helper()
	defer time.Sleep(time.Second)
	return jobtest.Apply(w.t.Context(), w.t, plan, keelson.ApplyOptions{})
}

func (w *world) apply(plan *keelson.Plan) *keelson.Result {
	w.t.Helper()
	result, err := w.try(plan)
	if err != nil {
		w.t.Fatalf("%v\n%s", err, plan)
	}
	return result
}

func wantUpToDate(t testing.TB, plan *keelson.Plan) {
	t.Helper()
	if !plan.UpToDate() {
		t.Errorf("want nothing to do, got:\n%s", plan)
	}
}

// serving returns an error unless etcd has kept its quorum, and some API server is ready.
func (w *world) serving() error {
	if outages := w.sim.Outages(); len(outages) > 0 {
		return fmt.Errorf("etcd lost its quorum: %q", outages)
	}
	if !slices.ContainsFunc(controlPlanes, func(host string) bool { return w.sim.APIServer(host).Ready }) {
		return errors.New("no API server is ready")
	}
	return nil
}
