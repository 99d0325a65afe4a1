package node_test

import (
	"net/netip"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
)

func TestCloudAddressesArePredicted(t *testing.T) {
	public := netip.MustParseAddr("203.0.113.7")
	subtest(t, "a cloud's", func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{CloudAddresses: []netip.Addr{public}})
		k.Expire()
		contains(t, w.skips("n1", code.CSRForeignSANs).Text, public.String())
		w.spec.SANs = map[string][]string{"n1": {public.String()}}
		w.run(node.PlanRebootstrap)
		w.clean("n1", k)
	})
	subtest(t, "one that the host has given up", func(t *testing.T, w *world) {
		h := w.hosts.Add("n1")
		own := h.Addresses()[0]
		h.SetAddresses(own, public)
		k := w.join("n1", nodetest.Options{})
		k.Expire()
		h.SetAddresses(own)
		same(t, "warnings", codes(w.plan(node.PlanRebootstrap).Warnings), []keelson.Code{code.CSRForeignSANs})
		w.run(node.PlanRebootstrap)
		w.clean("n1", k)
	})
}
