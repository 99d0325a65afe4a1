package node_test

import (
	"context"
	"fmt"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
	"github.com/keelson/keelson/transport/transporttest"
)

// A real program gets its Transport from package ssh, and its Cluster from package kube.
func Example() {
	ctx := context.Background()
	hosts := transporttest.New("control", "worker")
	cluster := nodetest.New(hosts, "control")
	defer cluster.Close()
	cluster.Join("worker", nodetest.Options{}).Expire()

	plan, err := node.PlanRebootstrap(ctx, hosts, node.Spec{
		Inventory: &inventory.Inventory{Hosts: []inventory.Host{{Name: "worker", Roles: []inventory.Role{inventory.Worker}}}},
		Cluster:   cluster,
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, step := range plan.Steps {
		fmt.Println(step.Action)
	}
	result, err := plan.Apply(ctx, keelson.ApplyOptions{})
	fmt.Println(result.Hosts[0].Changed, err)
	// Output:
	// prove a bootstrap credential
	// back up the kubelet's credentials
	// cordon
	// bootstrap the kubelet again
	// approve the client CSR
	// approve the serving CSR
	// uncordon
	// true <nil>
}

func ExampleDiagnose() {
	hosts := transporttest.New("control", "worker")
	cluster := nodetest.New(hosts, "control")
	defer cluster.Close()
	cluster.Join("worker", nodetest.Options{}).ExpireServing()

	report, err := node.Diagnose(context.Background(), hosts, node.Spec{
		Inventory: &inventory.Inventory{Hosts: []inventory.Host{{Name: "worker", Roles: []inventory.Role{inventory.Worker}}}},
		Cluster:   cluster,
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, f := range report.Nodes[0].Findings {
		fmt.Printf("%s: %s\n", f.Problem, f.Remedy)
	}
	// Output:
	// serving-expired: the kubelet has asked for a new one
	// awaiting-approval: approve it
}

func ExampleCheckCSR() {
	csr := clientCSR("csr-1", "system:bootstrap:abcdef", subject("worker", "system:masters"))
	csr.Created = time.Now()
	fmt.Println(node.CheckCSR(csr, node.Applicant{
		Node:         "worker",
		Bootstrapper: "system:bootstrap:abcdef",
		Started:      time.Now().Add(-time.Minute),
	}))
	// Output: it asks for the groups ["system:nodes" "system:masters"], not only "system:nodes"
}
