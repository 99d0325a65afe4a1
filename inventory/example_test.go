package inventory_test

import (
	"fmt"
	"log"

	"github.com/keelson/keelson/inventory"
)

func ExampleLoad() {
	inv, err := inventory.Load("testdata/hosts.ini", inventory.Options{User: "ops"})
	if err != nil {
		log.Fatal(err)
	}
	for _, warning := range inv.Warnings {
		log.Print(warning)
	}
	for _, h := range inv.With(inventory.Etcd) {
		fmt.Printf("%s listens on %s; log in as %s@%s\n", h.Name, h.Address, h.Connection.User, h.Connection.Address)
	}
	// Output:
	// cp1 listens on 10.0.0.1; log in as ops@192.0.2.1
	// cp2 listens on 10.0.0.2; log in as ops@192.0.2.2
	// cp3 listens on 10.0.0.3; log in as ops@192.0.2.3
}

func ExampleInventory_Match() {
	inv, err := inventory.Load("testdata/hosts.ini", inventory.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(inv.Match("etcd[0],worker*,!worker2"))
	fmt.Println(inv.Match("all:!wroker2"))
	// Output:
	// [cp1 worker1] <nil>
	// [] host pattern "all:!wroker2": "wroker2" matches no host and no group
}

// An installer can fill an inventory from its own configuration.
func ExampleInventory_Validate() {
	inv := &inventory.Inventory{Hosts: []inventory.Host{
		{
			Name:       "etcd1",
			Roles:      []inventory.Role{inventory.Etcd},
			Address:    "10.0.0.1",
			Connection: inventory.Connection{Address: "192.0.2.1", User: "ops", Sudo: true},
		},
		{Name: "-rf", Roles: []inventory.Role{inventory.Worker}},
	}}
	fmt.Println(inv.Validate())
	// Output:
	// host "-rf": the name starts with "-", like an option
}
