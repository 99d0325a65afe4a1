package node_test

import (
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
)

func TestWorkerBehindALocalProxyIsTried(t *testing.T) {
	for _, c := range []struct {
		name, server, hostsFile string
		local                   bool
	}{
		{"localhost", "localhost", "", true},
		{"a name for loopback", "lb.example", "127.0.0.1 localhost\n127.0.0.1  lb.example\n", true},
		{"an alias in another case", "lb.example", "::1\tip6-localhost LB.example # the proxy\n", true},
		{"the host's own address", "10.0.0.2", "", true},
		{"a name for that address", "lb.example", "10.0.0.2 lb.example", true},
		{"a name for a balancer", "lb.example", "127.0.0.1 localhost\n10.0.0.9 lb.example\n", false},
		{"a name in comments", "lb.example", "#127.0.0.1 lb.example\n127.0.0.1 localhost # lb.example\n", false},
		{"a longer name", "lb.example", "127.0.0.1 lb.example.org\n", false},
	} {
		subtest(t, c.name, func(t *testing.T, w *world) {
			k := w.join("n1", nodetest.Options{})
			w.hosts.Host("n1").WriteFile("/etc/hosts", []byte(c.hostsFile), 0o644)
			w.edit("n1", liveConfig, "10.0.0.1", c.server)
			k.Expire()
			if !c.local {
				w.skips("n1", code.APIUnreachable)
				return
			}
			p := w.plan(node.PlanRebootstrap)
			same(t, "skipped", p.Skipped, nil)
			same(t, "warnings", codes(p.Warnings), []keelson.Code{code.NodeLocalProxyDown})
			same(t, "empty", p.Empty(), false)
		})
	}
}
