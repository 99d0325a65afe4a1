package keelson_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport/transporttest"
)

// Every job goes this way: plan, look, apply, and plan again to see what is left.
func Example() {
	ctx := context.Background()
	pki, err := os.MkdirTemp("", "pki")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(pki) }()
	tr := transporttest.New("etcd1", "worker1") // a real installer calls ssh.New
	tr.Host("worker1").SetDown(true)
	spec := certs.Spec{PKI: pki, Inventory: &inventory.Inventory{Hosts: []inventory.Host{
		{Name: "etcd1", Roles: []inventory.Role{inventory.Etcd}},
		{Name: "worker1", Roles: []inventory.Role{inventory.Worker}},
	}}}

	for range 2 {
		plan, err := certs.PlanSync(ctx, tr, spec)
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Printf("steps: %d, skipped: %d\n", len(plan.Steps), len(plan.Skipped))
		result, err := plan.Apply(ctx, keelson.ApplyOptions{OnEvent: func(e keelson.Event) {
			if e.Kind == keelson.Finished {
				fmt.Println(" ", e)
			}
		}})
		if err == nil {
			break
		}
		// There is a result after an error too.
		for _, h := range result.Hosts {
			fmt.Printf("  %s: changed %t, failed %t\n", h.Host, h.Changed, h.Err != nil)
		}
		tr.Host("worker1").SetDown(false)
	}
	// Output:
	// steps: 2, skipped: 1
	//   make a CA: done
	//   etcd1: write certificates: done
	//   etcd1: changed true, failed false
	//   worker1: changed false, failed true
	// steps: 1, skipped: 0
	//   worker1: write certificates: done
}

// An installer's own job can look like Keelson's.
func ExampleNewPlan() {
	plan := keelson.NewPlan(keelson.Plan{
		Job:      "motd",
		Steps:    []keelson.Step{{Host: "node1", Action: "write /etc/motd", Reason: "missing"}},
		Warnings: []keelson.Note{{Host: "node2", Text: "has its own", Remedy: "remove it to get ours"}},
	}, func(context.Context, keelson.ApplyOptions) (*keelson.Result, error) {
		return &keelson.Result{Hosts: []keelson.HostResult{{Host: "node1", Changed: true}, {Host: "node2"}}}, nil
	})
	fmt.Print(plan)
	result, err := plan.Apply(context.Background(), keelson.ApplyOptions{})
	if err == nil {
		fmt.Print(result)
	}
	// Output:
	// motd: 1 step
	//   1. node1: write /etc/motd (missing)
	// Warnings:
	//   - node2: has its own
	//     remedy: remove it to get ours
	// motd: 1 changed, 1 unchanged, 0 failed
}
