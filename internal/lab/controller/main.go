//go:build lab

// Controller is the least program that syncs certificates or installs etcd over
// SSH. Benchmarks measure the library's memory with it, since most of the example
// command's is the code of a Kubernetes client that those jobs do not use.
//
//	controller INVENTORY KNOWN-HOSTS PKI [VERSION ARTIFACTS]
package main

import (
	"context"
	"log"
	"os"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport/ssh"
)

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	inv, err := inventory.Load(args[0], inventory.Options{})
	if err != nil {
		return err
	}
	tr, err := ssh.New(inv, ssh.Config{KnownHosts: args[1]})
	if err != nil {
		return err
	}
	defer func() { _ = tr.Close() }()
	var plan *keelson.Plan
	if pki := (certs.Spec{Inventory: inv, PKI: args[2]}); len(args) == 3 {
		plan, err = certs.PlanSync(ctx, tr, pki)
	} else {
		plan, err = etcd.PlanCluster(ctx, tr, etcd.Spec{Inventory: inv, Certs: pki, Version: args[3], Artifacts: etcd.Artifacts{Dir: args[4]}})
	}
	if err == nil {
		_, err = plan.Apply(ctx, keelson.ApplyOptions{})
	}
	return err
}
