package kube_test

import (
	"context"
	"fmt"

	"github.com/keelson/keelson/node/kube"
	"github.com/keelson/keelson/transport/transporttest"
)

// The cluster that FromHosts returns goes in a node.Spec. The host in this
// example has no kubeconfig to find.
func ExampleFromHosts() {
	hosts := transporttest.New("control")
	cluster, err := kube.FromHosts(context.Background(), hosts, kube.Remote{Hosts: []string{"control"}, Path: "/root/.kube/config"})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer cluster.Close() //nolint:errcheck // The work is over either way.
	// Output: no control-plane host has a usable kubeconfig; give one: control: there is no /root/.kube/config
}
