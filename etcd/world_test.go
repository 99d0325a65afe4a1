package etcd_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/internal/envfile"
	"github.com/keelson/keelson/internal/jobtest"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport/transporttest"
)

const (
	v34 = "3.4.23"
	v35 = "3.5.36"
	v36 = "3.6.17"
	v37 = "3.7.4"
)

// A world is simulated hosts named h1, h2 and so on, and a spec for them.
type world struct {
	t     testing.TB
	hosts *transporttest.Hosts
	sim   *etcdtest.Simulator
	spec  etcd.Spec
}

// inBubble runs a test in which waiting takes no time.
func inBubble(t *testing.T, test func(t *testing.T)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, test)
}

// newWorld returns n empty hosts, all listed as etcd hosts, with archives of
// every version at hand.
func newWorld(t testing.TB, n int) *world {
	t.Helper()
	return newWorldWith(t, n, etcdtest.Archives(t, v34, v35, v36, v37))
}

// newWorldWith is newWorld with a folder of archives, which worlds may share.
func newWorldWith(t testing.TB, n int, archives string) *world {
	t.Helper()
	w := &world{t: t, hosts: transporttest.New()}
	w.sim = etcdtest.New(t, w.hosts)
	w.spec = etcd.Spec{
		Inventory: &inventory.Inventory{},
		Certs:     certs.Spec{PKI: filepath.Join(scratchDir(t), "pki")},
		Artifacts: etcd.Artifacts{Dir: archives},
		// Simulated members answer at once, so longer waits would only add polls.
		Timeouts: etcd.Timeouts{Request: time.Second, Start: 5 * time.Second},
	}
	w.grow(n)
	return w
}

// scratchDir is like t.TempDir, but goes with its world in a sweep.
func scratchDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "keelson-test-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir
}

// newCluster returns a world with n members that hold one key.
func newCluster(t testing.TB, n int, version string) *world {
	t.Helper()
	return newWorld(t, n).installed(version)
}

// installed installs a version and writes the key.
func (w *world) installed(version string) *world {
	w.t.Helper()
	w.spec.Version = version
	w.apply(w.plan())
	must(w.t, w.sim.Put("kept", "safe"))
	w.sim.Forgive()
	return w
}

// grow adds empty hosts to the inventory.
func (w *world) grow(n int) {
	for range n {
		h := w.hosts.Add(fmt.Sprint("h", len(w.hosts.All())+1))
		w.sim.Teach(h)
		w.spec.Inventory.Hosts = append(w.spec.Inventory.Hosts, inventory.Host{
			Name: h.Name(), Address: h.Addresses()[0].String(), Roles: []inventory.Role{inventory.Etcd},
		})
	}
}

// unlist takes a host out of the inventory.
func (w *world) unlist(name string) {
	w.spec.Inventory.Hosts = slices.DeleteFunc(w.spec.Inventory.Hosts, func(h inventory.Host) bool { return h.Name == name })
}

func (w *world) host(name string) *transporttest.Host { return w.hosts.Host(name) }

func (w *world) plan() *keelson.Plan {
	w.t.Helper()
	return w.planned(etcd.PlanCluster(w.t.Context(), w.hosts, w.spec))
}

func (w *world) planned(plan *keelson.Plan, err error) *keelson.Plan {
	w.t.Helper()
	must(w.t, err)
	jobtest.CheckPlan(w.t, plan)
	return plan
}

func (w *world) apply(plan *keelson.Plan) *keelson.Result {
	w.t.Helper()
	result, err := jobtest.Apply(w.t.Context(), w.t, plan, keelson.ApplyOptions{})
	if err != nil {
		w.t.Fatalf("%s\n%v", plan, err)
	}
	return result
}

// fails applies a plan that must start, and fail with all the texts.
func (w *world) fails(plan *keelson.Plan, texts ...string) *keelson.Result {
	w.t.Helper()
	must(w.t, plan.Err())
	result, err := jobtest.Apply(w.t.Context(), w.t, plan, keelson.ApplyOptions{})
	if err == nil {
		w.t.Fatalf("this plan succeeded:\n%s", plan)
	}
	wantText(w.t, err.Error(), texts...)
	return result
}

// refuses requires that a plan be blocked with all the texts, and that neither
// making nor applying it change a host.
func (w *world) refuses(plan func() *keelson.Plan, texts ...string) {
	w.t.Helper()
	w.unchangedBy(func() {
		w.t.Helper()
		p := plan()
		if p.Err() == nil {
			w.t.Fatalf("this plan was not refused:\n%s", p)
		}
		_, err := jobtest.Apply(w.t.Context(), w.t, p, keelson.ApplyOptions{})
		wantText(w.t, fmt.Sprint(err), texts...)
	})
}

// unchangedBy requires that do leave every file, process and member as it is.
func (w *world) unchangedBy(do func()) {
	w.t.Helper()
	picture := func() map[string]string {
		p := map[string]string{"members": fmt.Sprint(w.sim.Cluster().Members)}
		for _, h := range w.hosts.All() {
			for name, f := range h.Files("/") {
				if !f.Mode.IsDir() || strings.Contains(name, "keelson-") {
					p[h.Name()+":"+name] = fmt.Sprint(f.Mode, f.Owner, f.SHA256, f.ModTime)
				}
			}
			if main := h.Unit("etcd.service").Main; main != nil {
				p[h.Name()] = fmt.Sprint("process ", main.PID)
			}
		}
		return p
	}
	before := picture()
	do()
	if diff := cmp.Diff(before, picture()); diff != "" {
		w.t.Fatalf("the hosts changed:\n%s", diff)
	}
}

// wantSettled requires n healthy voters on a version, the key of newCluster, no
// loss of quorum so far, and that a further plan be empty.
func (w *world) wantSettled(n int, version string) {
	w.t.Helper()
	c := w.sim.Cluster()
	if len(c.Members) != n || slices.ContainsFunc(c.Members, func(m etcdtest.Member) bool { return !m.Healthy || m.Learner || m.Version != version }) {
		w.t.Errorf("the members are %+v, want %d healthy voters on %s", c.Members, n, version)
	}
	if c.Data["kept"] != "safe" {
		w.t.Errorf("the data is %v", c.Data)
	}
	if harm := append(w.sim.Outages(), w.sim.Stalls()...); len(harm) > 0 {
		w.t.Errorf("writes were held up: %q", harm)
	}
	if plan := w.plan(); !plan.Empty() || plan.Err() != nil {
		w.t.Errorf("a further plan is not empty:\n%s", plan)
	}
}

// env returns what a host's environment file sets.
func (w *world) env(host string) map[string]string {
	data, _ := w.host(host).ReadFile("/etc/etcd.env")
	return envfile.Parse(data)
}

// editEnv sets variables in a host's environment file, as an operator would.
func (w *world) editEnv(host string, set map[string]string) {
	data, _ := w.host(host).ReadFile("/etc/etcd.env")
	env := envfile.Parse(data)
	maps.Copy(env, set)
	w.host(host).WriteFile("/etc/etcd.env", envfile.Edit(data, env), 0o600)
}

// planAndApply is the Run of a sweep.
func planAndApply(plan func(context.Context) (*keelson.Plan, error)) func(context.Context) error {
	return func(ctx context.Context) error {
		p, err := plan(ctx)
		if err == nil {
			_, err = p.Apply(ctx, keelson.ApplyOptions{})
		}
		return err
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t testing.TB, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("%q is missing from:\n%s", text, got)
		}
	}
}
