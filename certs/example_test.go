package certs_test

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

// exampleCluster returns two hosts in memory, and a spec with an empty PKI directory.
func exampleCluster() (*transporttest.Hosts, certs.Spec) {
	pkiDir, err := os.MkdirTemp("", "pki")
	if err != nil {
		log.Fatal(err)
	}
	return transporttest.New("etcd1", "worker1"), certs.Spec{PKI: pkiDir, Inventory: &inventory.Inventory{Hosts: []inventory.Host{
		{Name: "etcd1", Address: "10.0.0.1", Roles: []inventory.Role{inventory.Etcd}},
		{Name: "worker1", Roles: []inventory.Role{inventory.Worker}},
	}}}
}

// carryOut prints a plan's steps, and applies it.
func carryOut(plan *keelson.Plan, err error) {
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range plan.Steps {
		fmt.Printf("%q: %s (%s)\n", step.Host, step.Action, step.Reason)
	}
	if _, err := plan.Apply(context.Background(), keelson.ApplyOptions{}); err != nil {
		log.Fatal(err)
	}
}

func ExamplePlanSync() {
	ctx := context.Background()
	hosts, spec := exampleCluster()
	defer func() { _ = os.RemoveAll(spec.PKI) }()

	carryOut(certs.PlanSync(ctx, hosts, spec))

	// Only what names a changed address is reissued.
	spec.Inventory.Hosts[0].Address = "10.0.0.9"
	carryOut(certs.PlanSync(ctx, hosts, spec))
	// Output:
	// "": make a CA (neither the PKI directory nor any etcd host holds one)
	// "etcd1": write certificates (missing)
	// "worker1": write certificates (missing)
	// "etcd1": write certificates (SAN missing: 10.0.0.9)
}

func ExampleAudit() {
	hosts, spec := exampleCluster()
	defer func() { _ = os.RemoveAll(spec.PKI) }()

	report, err := certs.Audit(context.Background(), hosts, spec)
	if err != nil {
		fmt.Println(err)
		return
	}
	worst := report.Findings[0]
	fmt.Println(report.OK(), worst.Severity, worst.Host, worst.Path, worst.Remarks)
	// Output: false critical etcd1 /etc/ssl/etcd/ssl/ca.pem [missing]
}

func ExamplePlanAdopt() {
	ctx := context.Background()
	hosts, spec := exampleCluster()
	defer func() { _ = os.RemoveAll(spec.PKI) }()
	// As another installer would, leave the CA's key on a member.
	carryOut(certs.PlanSync(ctx, hosts, spec))
	key, _ := os.ReadFile(spec.PKI + "/ca-key.pem")
	hosts.Host("etcd1").WriteFile("/etc/ssl/etcd/ssl/ca-key.pem", key, 0o600)
	_ = os.RemoveAll(spec.PKI)

	carryOut(certs.PlanAdopt(ctx, hosts, spec, certs.AdoptOptions{RemoveStrayKeys: true}))
	// Output:
	// "": make a CA (neither the PKI directory nor any etcd host holds one)
	// "etcd1": write certificates (missing)
	// "worker1": write certificates (missing)
	// "": store the CA (it signed what the members use)
	// "": verify the control node's copy of the CA (it will be the only one)
	// "etcd1": remove stray keys (they are not this host's)
}

func ExampleLayout() {
	layout, _ := certs.LayoutNamed("kubespray")
	layout.ClientRoles = []inventory.Role{inventory.ControlPlane} // workers get no pair
	layout.Client.CN = "apiserver-{short}"

	client := layout.For("cp1.example.com").Client
	fmt.Println(client.Cert, client.CN)
	// Output: /etc/ssl/etcd/ssl/node-cp1.example.com.pem apiserver-cp1
}
