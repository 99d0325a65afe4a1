//go:build lab

// These need no lab, but are too slow for every run of the tests.

package etcd_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport/transporttest"
)

// sweep returns the scenario of a rotation. Unless a pause is announced, quorum must hold and
// the API server must be able to call every member, at every moment.
func (r *rotating) sweep(pause bool) transporttest.Scenario {
	must(r.t, r.startAPIServer(r.t.Context(), "cp"))
	r.opts.RestartClients = func(ctx context.Context, host string) error {
		return r.hosts.Do(ctx, transporttest.Call{Host: host, Op: "hook"}, func() error { return r.startAPIServer(ctx, host) })
	}
	verified := map[string]bool{}
	trusts := func(bundle, leaf []byte) bool {
		id := string(bundle) + string(leaf)
		if !verified[id] {
			anchors, _ := pki.ParseCerts(bundle)
			served, _ := pki.ParseCerts(leaf)
			verified[id] = pki.Path(served, anchors) != nil
		}
		return verified[id]
	}
	members := r.spec.Inventory.With(inventory.Etcd)
	s := transporttest.Scenario{
		Hosts: r.hosts,
		Only:  sampled(),
		Run: planAndApply(func(ctx context.Context) (*keelson.Plan, error) {
			return etcd.PlanRotateCA(ctx, r.hosts, r.spec, r.opts)
		}),
		Check: func() error {
			if outages := r.sim.Outages(); !pause && len(outages) > 0 {
				return fmt.Errorf("quorum was lost: %q", outages)
			}
			keys := []string{string(r.held("cp", "node-cp-key.pem"))}
			for _, h := range members {
				keys = append(keys, string(r.held(h.Name, "member-"+h.Name+"-key.pem")))
				if !r.opts.AllAtOnce && (!trusts(r.loaded[len(r.loaded)-1], r.held(h.Name, "member-"+h.Name+".pem")) || !trusts(r.held(h.Name, "ca.pem"), r.held("cp", "node-cp.pem"))) {
					return errors.New("the API server cannot call " + h.Name)
				}
			}
			if slices.Sort(keys); len(slices.Compact(keys)) != len(members)+1 {
				return errors.New("two hosts have one key")
			}
			return nil
		},
		State: func() string {
			files, _ := filepath.Glob(filepath.Join(r.spec.Certs.PKI, "ca*"))
			old, _ := filepath.Glob(filepath.Join(r.spec.Certs.PKI, "ca-old-*-key.pem"))
			state := fmt.Sprint(len(files), len(old) == 1 && bytes.Equal(r.kept(filepath.Base(old[0])), r.oldKey), r.sim.Cluster().Data)
			for _, h := range members {
				state += fmt.Sprint(" ", bytes.Equal(r.held(h.Name, "ca.pem"), r.kept("ca.pem")))
			}
			if bytes.Equal(r.kept("ca.pem"), r.oldCA) {
				return state
			}
			for _, h := range members {
				state += fmt.Sprint(" ", r.accepts(h.Name, r.clientPair()), r.accepts(h.Name, r.oldPair))
			}
			return state
		},
	}
	return r.withDamage(s, s.Check)
}

// sampled chooses a rotation's calls. Nine in ten are polls, and trying them all
// takes many minutes. So faults go at every third call that changes something and
// at every 32nd other. KEELSON_SWEEP=changes tries every change, and "all" every call.
func sampled() func(transporttest.Call) bool {
	changes, others, depth := 0, 0, os.Getenv("KEELSON_SWEEP")
	return func(c transporttest.Call) bool {
		if slices.Contains([]string{"write", "run", "hook", "etcd MoveLeader"}, c.Op) && !probesDisk(c) {
			changes++
			return changes%3 == 0 || depth == "changes" || depth == "all"
		}
		others++
		return others%32 == 0 || depth == "all"
	}
}

func TestSweepRotation(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		transporttest.Sweep(t, func(t testing.TB) transporttest.Scenario {
			return newRotating(t, 3).sweep(false)
		})
	})
}

func TestSweepRotationAllAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		transporttest.Sweep(t, func(t testing.TB) transporttest.Scenario {
			r := newRotating(t, 2)
			r.opts.AllAtOnce = true
			return r.sweep(true)
		})
	})
}
