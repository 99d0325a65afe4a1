package etcdtest_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/etcd/etcdtest"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport/transporttest"
)

// A cluster is installed and upgraded, loses two hosts, and is restored.
func Example() {
	t := new(exampleT) // In a test, this is its *testing.T.
	defer t.end()
	ctx := context.Background()

	hosts := transporttest.New("a", "b", "c")
	sim := etcdtest.New(t, hosts)
	spec := etcd.Spec{
		Inventory: &inventory.Inventory{},
		Certs:     certs.Spec{PKI: t.TempDir()},
		Artifacts: etcd.Artifacts{Dir: etcdtest.Archives(t, "3.6.17", "3.7.4")},
	}
	for _, h := range hosts.All() {
		spec.Inventory.Hosts = append(spec.Inventory.Hosts, inventory.Host{Name: h.Name(), Roles: []inventory.Role{inventory.Etcd}})
	}
	apply := func(plan *keelson.Plan, err error) {
		if err == nil {
			_, err = plan.Apply(ctx, keelson.ApplyOptions{})
		}
		if err != nil {
			log.Panic(err)
		}
	}

	spec.Version = "3.6.17"
	apply(etcd.PlanCluster(ctx, hosts, spec))
	if err := sim.Put("greeting", "hello"); err != nil {
		log.Panic(err)
	}
	spec.Version = "3.7.4"
	apply(etcd.PlanCluster(ctx, hosts, spec))
	fmt.Println("upgraded to", sim.Cluster().Version, "with", len(sim.Outages()), "outages")

	backup := filepath.Join(t.TempDir(), "backup.db")
	apply(etcd.PlanSnapshot(ctx, hosts, spec, etcd.SnapshotOptions{File: backup}))
	hosts.Host("a").Wipe()
	hosts.Host("b").Wipe()
	fmt.Println(sim.Outages())
	apply(etcd.PlanRestore(ctx, hosts, spec, etcd.RestoreOptions{File: backup}))
	fmt.Println(len(sim.Cluster().Members), "members hold", sim.Cluster().Data)
	// Output:
	// upgraded to 3.7 with 0 outages
	// [quorum was lost when b stopped]
	// 3 members hold map[greeting:hello]
}

// An exampleT has the parts of a test that the example needs.
type exampleT struct {
	testing.TB
	cleanups []func()
}

func (t *exampleT) Helper()          {}
func (t *exampleT) Cleanup(f func()) { t.cleanups = append(t.cleanups, f) }

func (t *exampleT) TempDir() string {
	dir, err := os.MkdirTemp("", "example-")
	if err != nil {
		log.Panic(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (t *exampleT) end() {
	for _, f := range slices.Backward(t.cleanups) {
		f()
	}
}
