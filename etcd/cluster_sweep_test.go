//go:build lab

// This needs no lab, but is too slow for every run of the tests.

package etcd_test

import (
	"testing"

	"github.com/keelson/keelson/transport/transporttest"
)

func TestSweepCluster(t *testing.T) {
	for name, setup := range clusterScenarios(t) {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) { transporttest.Sweep(t, setup) })
		})
	}
}
