package etcd_test

import (
	"fmt"
	"log"

	"github.com/keelson/keelson/etcd"
)

func ExampleCheckVersions() {
	change := etcd.VersionChange{Running: []string{"v3.5.21", "v3.5.21", "v3.5.21"}, Target: "v3.7.4"}
	_, err := etcd.CheckVersions(change)
	fmt.Println(err)

	change.MultiHop = true
	path, err := etcd.CheckVersions(change)
	if err != nil {
		log.Fatal(err)
	}
	for _, hop := range path.Hops {
		fmt.Println(hop.Kind, "from", hop.From, "to", hop.To)
	}
	// Output:
	// going from 3.5.21 to 3.7.4 skips a minor version; go 3.5.21 -> 3.5.36 -> 3.6.17 -> 3.7.4, one run each, or set MultiHop
	// patch from 3.5.21 to 3.5.36
	// upgrade from 3.5.36 to 3.6.17
	// upgrade from 3.6.17 to 3.7.4
}

func ExampleVersionTable() {
	table := append(etcd.DefaultVersionTable(), etcd.Minor{Name: "3.8", Floor: "3.7.4"})
	path, err := etcd.CheckVersions(etcd.VersionChange{Running: []string{"3.7.4"}, Target: "3.8.0", Table: table})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(path.Hops[0].Kind, "to", path.Hops[0].To)
	// Output: upgrade to 3.8.0
}
