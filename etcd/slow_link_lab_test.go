//go:build lab

package etcd_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/job"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/transport"
)

func TestLabSlowLearnerFinishes(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 2, lab.Options{})
	leader, learner := c.hosts[0], c.hosts[1]
	c.list("node1")
	c.spec.Settings["snapshot-count"] = "100"
	c.bringTo(lab.Etcd36)
	// The leader keeps 5,000 entries, and sends its database to one that is further behind.
	client := c.client(leader)
	must(t, job.Each(5300, 0, func(i int) error {
		_, err := client.Put(t.Context(), fmt.Sprint(i), strings.Repeat("x", 1000))
		return err
	}))
	leader.Shell(t, `tc qdisc add dev eth0 root handle 1: htb
		tc class add dev eth0 parent 1: classid 1:1 htb rate 400kbit
		tc filter add dev eth0 parent 1: protocol ip u32 match ip dst `+learner.Address+` flowid 1:1`)

	c.list("node1", "node2")
	plan := c.plan()
	interrupted, interrupt := context.WithCancel(t.Context())
	var first sync.WaitGroup
	first.Go(func() { _, _ = plan.Apply(interrupted, keelson.ApplyOptions{}) })
	c.eventually(func() error {
		if incoming, _ := filepath.Glob(learner.Path("/var/lib/etcd/member/snap/tmp*")); len(incoming) == 0 {
			return errors.New("no database is being received")
		}
		return nil
	})
	interrupt()
	first.Wait()
	hasty := c.in(t)
	hasty.spec.Timeouts = etcd.Timeouts{Request: 3 * time.Second, Start: 15 * time.Second}
	var members string
	c.eventually(func() error {
		state, err := etcd.Inspect(t.Context(), c.tr, hasty.spec)
		must(t, err)
		members = memberIDs(state)
		plan = hasty.plan()
		if len(state.Members) != 2 {
			return errors.New("the members are " + members)
		}
		return plan.Err()
	})

	// At that rate the transfer would take two minutes, so it outlasts the wait.
	var rerunErr error
	var rerun sync.WaitGroup
	rerun.Go(func() { _, rerunErr = c.try(plan) })
	time.Sleep(hasty.spec.Timeouts.Start * 4 / 3)
	leader.Run(t, "tc", "class", "change", "dev", "eth0", "parent", "1:", "classid", "1:1", "htb", "rate", "1gbit")
	rerun.Wait()
	must(t, rerunErr)
	if after := memberIDs(c.wantSettled(2, lab.Etcd36)); after != members {
		t.Errorf("the members were %s and are %s", members, after)
	}
}

// A cutter is a transport that loses its link to the first host on which etcd is
// restarted, when it dials the new process.
type cutter struct {
	transport.Transport
	restarted atomic.Pointer[string]
	cut       func()
}

func (c *cutter) Run(ctx context.Context, host string, cmd transport.Cmd) error {
	if slices.Contains(cmd.Args, "restart") {
		c.restarted.CompareAndSwap(nil, &host)
	}
	return c.Transport.Run(ctx, host, cmd)
}

func (c *cutter) Dial(ctx context.Context, host, addr string) (net.Conn, error) {
	if c.restarted.Load() != nil {
		c.cut()
	}
	return c.Transport.Dial(ctx, host, addr)
}

func TestLabCutLinkDuringAnUpgrade(t *testing.T) {
	t.Parallel()
	c := bootCluster(t, 3, lab.Options{})
	c.bringTo(lab.Etcd36)
	c.spec.Version = lab.Etcd37

	var cut *lab.Host
	hasty := c.in(t)
	hasty.spec.Timeouts = etcd.Timeouts{Request: 5 * time.Second, Start: 15 * time.Second}
	link := &cutter{Transport: c.tr}
	link.cut = sync.OnceFunc(func() {
		cut = c.lab.Host(*link.restarted.Load())
		cut.Run(t, "ip", "route", "add", "blackhole", c.lab.Address())
	})
	hasty.tr = link
	_, err := hasty.try(hasty.plan())
	if !errors.Is(err, transport.ErrUnreachable) || cut == nil {
		t.Fatalf("the run ended with %v", err)
	}
	pid := cut.MainPID(t, "etcd")

	cut.Run(t, "ip", "route", "del", "blackhole", c.lab.Address())
	c.tr = c.lab.Transport(t)
	c.apply(c.plan())
	c.wantSettled(3, lab.Etcd37)
	if now := cut.MainPID(t, "etcd"); now != pid {
		t.Errorf("%s was restarted again: its process was %s and is %s", cut.Name, pid, now)
	}
}
