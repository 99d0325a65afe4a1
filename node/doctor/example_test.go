package doctor_test

import (
	"context"
	"fmt"
	"log"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/node/doctor"
	"github.com/keelson/keelson/transport/ssh"
)

// A recovery needs nothing but the inventory.
func ExamplePlanRecover() {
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

	plan, err := doctor.PlanRecover(ctx, tr, doctor.Spec{Inventory: inv})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Print(plan)
	result, err := plan.Apply(ctx, keelson.ApplyOptions{})
	fmt.Println(result, err)
}
