package etcd_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport/ssh"
	"github.com/keelson/keelson/transport/transporttest"
)

// The same call installs, grows and upgrades, whichever the hosts need. For a
// run on simulated hosts, see package etcdtest.
func ExamplePlanCluster() {
	ctx := context.Background()
	inv, err := inventory.Load("hosts.ini", inventory.Options{})
	if err != nil {
		log.Fatal(err)
	}
	tr, err := ssh.New(inv, ssh.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = tr.Close() }()

	plan, err := etcd.PlanCluster(ctx, tr, etcd.Spec{
		Inventory: inv,
		Certs:     certs.Spec{PKI: "pki"},
		Version:   "3.6.17",
		Settings:  map[string]string{"quota-backend-bytes": "8589934592"},
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Print(plan)
	result, err := plan.Apply(ctx, keelson.ApplyOptions{OnEvent: func(e keelson.Event) { fmt.Println(e) }})
	fmt.Println(result.Endpoints, err)
}

// A plan lists all that speaks against it, and a refused one changes nothing.
func ExamplePlanCluster_refused() {
	hosts := transporttest.New("a", "b", "c")
	hosts.Host("b").WriteFile("/var/lib/etcd/member/snap/db", []byte("old"), 0o600)
	pki, _ := os.MkdirTemp("", "pki")
	defer func() { _ = os.RemoveAll(pki) }()

	plan, err := etcd.PlanCluster(context.Background(), hosts, etcd.Spec{Inventory: members("a", "b", "c"), Certs: certs.Spec{PKI: pki}})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Print(plan)
	// Output:
	// etcd apply: refused
	// Blockers:
	//   - b: /var/lib/etcd holds a member's data, but there is no etcd service
	//     remedy: move it away if it is old; if it is this cluster's, replace the member
	//   - no host has etcd, and a new cluster needs a version
	//     remedy: set Version to a release such as 3.6.17
}

func ExampleInspect() {
	hosts := transporttest.New("a", "b")
	hosts.Host("b").SetDown(true)

	state, err := etcd.Inspect(context.Background(), hosts, etcd.Spec{Inventory: members("a", "b")})
	if err != nil {
		log.Fatal(err)
	}
	for _, h := range state.Hosts {
		if h.Err != nil {
			fmt.Println(h.Name, "is unknown")
			continue
		}
		fmt.Println(h.Name, "is", h.Arch, "and etcd is", h.Service)
	}
	// Output:
	// a is amd64 and etcd is absent
	// b is unknown
}

func members(names ...string) *inventory.Inventory {
	inv := &inventory.Inventory{}
	for _, name := range names {
		inv.Hosts = append(inv.Hosts, inventory.Host{Name: name, Roles: []inventory.Role{inventory.Etcd}})
	}
	return inv
}
