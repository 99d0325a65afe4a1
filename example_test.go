package keelson_test

import (
	"context"
	"fmt"

	"github.com/keelson/keelson"
)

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
