package node_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/code"
	"github.com/keelson/keelson/node"
	"github.com/keelson/keelson/node/nodetest"
)

const openshift3User = "system:serviceaccount:openshift-infra:node-bootstrapper"

func (w *world) approvedStrays() []string {
	var names []string
	for _, r := range w.cluster.Strays() {
		if r.Approved || r.Denied {
			names = append(names, r.Name)
		}
	}
	return names
}

func (w *world) submit(csrs ...node.CSR) {
	for _, r := range csrs {
		w.cluster.Submit(r)
	}
}

func TestApprove(t *testing.T) {
	for name, opts := range map[string]nodetest.Options{"blocking": openshift3(), "background": {Layout: layout("openshift3")}} {
		subtest(t, name, func(t *testing.T, w *world) {
			k := w.join("n1", opts)
			k.Expire()
			k.RenewBootstrap()
			time.Sleep(time.Hour)
			k.SetCrash(nil) // In the background, each start makes another request.
			w.submit(strays("n1", openshift3User)...)
			refuses(t, w.plan(node.PlanApprove).Warnings, "extra-group", "wrong-requester", "foreign-san")
			w.run(node.PlanApprove)
			w.clean("n1", k)
			same(t, "approvals", len(w.calls("approve")), 2)
			same(t, "strays", w.approvedStrays(), nil)
			same(t, "changes", w.calls("n1: write", "n1: run systemctl", "cordon", "new-token"), nil)
		})
	}
}

func TestApproveSaysWhyADeadNodeGetsNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.join("n1", openshift3()).Expire()
		p := w.plan(node.PlanApprove)
		same(t, "steps", actions(p), nil)
		hasCode(t, p.Warnings, code.KubeletCredentials)
	})
}

func TestStraysThatComeDuringARepairAreReported(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		k := w.join("n1", openshift3())
		k.Expire()
		w.after("n1: run systemctl start", func() { w.submit(strays("n1", openshift3User)...) })
		result := w.run(node.PlanRebootstrap)
		w.clean("n1", k)
		same(t, "strays", w.approvedStrays(), nil)
		refuses(t, result.Notes, "extra-group", "wrong-requester", "foreign-san")
	})
}

// OpenShift's bootstrap token is on every node, so a forgery can be perfect but for its key.
func TestForgeryWithTheSharedToken(t *testing.T) {
	forge := func(w *world) func() {
		return func() { w.submit(clientCSR("forged", openshift3User, subject("n1"))) }
	}
	subtest(t, "blocking", func(t *testing.T, w *world) {
		k := w.join("n1", openshift3())
		k.Expire()
		w.after("n1: run systemctl start", forge(w))
		refuses(t, w.run(node.PlanRebootstrap).Notes, "forged")
		same(t, "strays", w.approvedStrays(), nil)
	})
	subtest(t, "background, just before the restart", func(t *testing.T, w *world) {
		w.join("n1", nodetest.Options{Layout: layout("openshift3")}).Expire()
		w.after("n1: run systemctl stop", forge(w))
		w.run(node.PlanRebootstrap)
		same(t, "strays", w.approvedStrays(), nil)
	})
	subtest(t, "background, beside the kubelet's", func(t *testing.T, w *world) {
		w.join("n1", nodetest.Options{Layout: layout("openshift3")}).Expire()
		w.after("n1: run systemctl start", forge(w))
		hasCode(t, w.fail(node.PlanRebootstrap).Notes, code.CSRRefused)
		same(t, "approvals", w.calls("approve"), nil)
	})
	// This is the gap that the manual describes.
	subtest(t, "background, with no request of the kubelet's", func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{Layout: layout("openshift3")})
		k.Expire()
		w.after("n1: run systemctl start", func() {
			w.edit("n1", layout("openshift3").Bootstrap, ":6443", ":6444")
			k.SetCrash(nil)
			w.cluster.DenyPending()
			forge(w)()
		})
		hasCode(t, w.fail(node.PlanRebootstrap).Notes, code.CSRNotCollected)
	})
	subtest(t, "background, long after the kubelet's", func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{Layout: layout("openshift3")})
		k.Expire()
		k.RenewBootstrap()
		time.Sleep(5 * time.Minute)
		forge(w)()
		same(t, "steps", actions(w.plan(node.PlanApprove)), nil)
		w.run(node.PlanRebootstrap)
		w.clean("n1", k)
		same(t, "strays", w.approvedStrays(), nil)
	})
}

func TestRequestForAHealthyNodeIsNotApproved(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.join("n1", nodetest.Options{Layout: layout("openshift3")}).RenewBootstrap()
		w.submit(clientCSR("forged", openshift3User, subject("n1")))
		for _, f := range []planFunc{node.PlanApprove, node.PlanRebootstrap} {
			same(t, "steps", actions(w.plan(f)), nil)
			refuses(t, w.plan(f).Warnings, "forged")
		}
	})
}

func TestAgeIsJudgedAcrossClocks(t *testing.T) {
	for _, skew := range []time.Duration{-90 * time.Second, 90 * time.Second} {
		subtest(t, skew.String(), func(t *testing.T, w *world) {
			w.hosts.Add("n1").SetSkew(skew)
			k := w.join("n1", nodetest.Options{})
			w.submit(servingCSR("old", "system:node:n1", subject("n1"), "n1"))
			time.Sleep(10 * time.Second)
			k.ExpireServing()
			refuses(t, w.plan(node.PlanApprove).Warnings, "CSR old ")
			w.run(node.PlanApprove)
			w.clean("n1", k)
		})
	}
}

func TestServingAddresses(t *testing.T) {
	public := netip.MustParseAddr("203.0.113.7")
	subtest(t, "one that only the caller knows", func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{})
		h := w.hosts.Host("n1")
		own := h.Addresses()[0]
		h.SetAddresses(own, public)
		k.ExpireServing()
		h.SetAddresses(own)
		same(t, "steps", actions(w.plan(node.PlanApprove)), nil)
		refuses(t, w.plan(node.PlanApprove).Warnings, public.String())
		w.spec.SANs = map[string][]string{"n1": {public.String()}}
		w.run(node.PlanApprove)
		w.clean("n1", k)
	})
	subtest(t, "the API server's, on a worker's interface", func(t *testing.T, w *world) {
		k := w.join("n1", nodetest.Options{})
		h, control := w.hosts.Host("n1"), w.hosts.Host("control")
		h.SetAddresses(h.Addresses()[0], control.Addresses()[0])
		control.SetAddresses(control.Addresses()...)
		k.ExpireServing()
		same(t, "steps", actions(w.plan(node.PlanApprove)), nil)
		refuses(t, w.plan(node.PlanApprove).Warnings, `"10.0.0.1"`)
	})
}
