//go:build lab

package etcd_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/etcd"
	"github.com/keelson/keelson/internal/jobtest"
	"github.com/keelson/keelson/internal/lab"
	"github.com/keelson/keelson/inventory"
	"github.com/keelson/keelson/transport"
)

// A labCluster is real hosts named node1, node2 and so on, and a spec for them.
type labCluster struct {
	t     testing.TB
	lab   *lab.Lab
	hosts []*lab.Host
	tr    transport.Transport
	spec  etcd.Spec
	// tls, if set, is what clients use in place of a certificate of the controller's.
	tls *tls.Config
}

// bootCluster boots n empty hosts, all listed as etcd hosts.
func bootCluster(t testing.TB, n int, opts lab.Options) *labCluster {
	t.Helper()
	l := lab.New(t, opts)
	c := &labCluster{t: t, lab: l, hosts: l.Boot(t, lab.Specs("node", n, inventory.Etcd)...)}
	c.tr = l.Transport(t)
	c.spec = etcd.Spec{
		Inventory: l.Inventory(),
		Certs:     certs.Spec{PKI: l.PKI()},
		Artifacts: etcd.Artifacts{Dir: lab.EtcdArtifacts(t)},
		// As Kubespray sets them. A roll that waits for an election then shows.
		Settings: map[string]string{"election-timeout": "5000", "heartbeat-interval": "250"},
		// Labs share two cores.
		Timeouts: etcd.Timeouts{Request: 20 * time.Second, Start: 2 * time.Minute},
	}
	return c
}

// in returns the cluster for use in a subtest, with a spec of its own.
func (c *labCluster) in(t testing.TB) *labCluster {
	sub := *c
	sub.t = t
	return &sub
}

// list makes the inventory that of the named hosts.
func (c *labCluster) list(names ...string) { c.spec.Inventory = c.lab.Inventory(names...) }

func (c *labCluster) plan() *keelson.Plan {
	c.t.Helper()
	return c.planned(etcd.PlanCluster(c.t.Context(), c.tr, c.spec))
}

func (c *labCluster) planned(plan *keelson.Plan, err error) *keelson.Plan {
	c.t.Helper()
	must(c.t, err)
	return plan
}

// try applies a plan, and logs it and its events.
func (c *labCluster) try(plan *keelson.Plan) (*keelson.Result, error) {
	if _, quiet := c.t.(*testing.B); quiet {
		return plan.Apply(c.t.Context(), keelson.ApplyOptions{})
	}
	c.t.Logf("\n%s", plan)
	began := time.Now()
	return jobtest.Apply(c.t.Context(), c.t, plan, keelson.ApplyOptions{OnEvent: func(e keelson.Event) {
		if e.Kind != keelson.Progress {
			c.t.Logf("%6.2fs %s", e.Time.Sub(began).Seconds(), e)
		}
	}})
}

func (c *labCluster) apply(plan *keelson.Plan) *keelson.Result {
	c.t.Helper()
	result, err := c.try(plan)
	must(c.t, err)
	return result
}

// bringTo installs a version, or changes to it.
func (c *labCluster) bringTo(version string) {
	c.t.Helper()
	c.spec.Version = version
	c.apply(c.plan())
}

// unchangedBy requires that do write no file of etcd's and restart nothing.
func (c *labCluster) unchangedBy(do func()) {
	c.t.Helper()
	picture := func() map[string]map[string]string {
		p := map[string]map[string]string{}
		for _, h := range c.hosts {
			p[h.Name] = h.Files(c.t, "/etc", "/usr/local", "/var/lib/keelson")
			p[h.Name]["process"] = h.MainPID(c.t, "etcd")
		}
		return p
	}
	before := picture()
	do()
	if diff := cmp.Diff(before, picture()); diff != "" {
		c.t.Fatalf("the hosts changed:\n%s", diff)
	}
}

// refuses requires that the spec be refused with all the texts, and no host changed.
func (c *labCluster) refuses(texts ...string) {
	c.t.Helper()
	c.unchangedBy(func() {
		_, err := c.try(c.plan())
		wantText(c.t, fmt.Sprint(err), texts...)
	})
}

// wantSettled requires n healthy voters on a version, and that a further plan be empty.
func (c *labCluster) wantSettled(n int, version string) *etcd.State {
	c.t.Helper()
	if plan := c.plan(); !plan.Empty() || plan.Err() != nil {
		c.t.Fatalf("a further plan is not empty:\n%s", plan)
	}
	state, err := etcd.Inspect(c.t.Context(), c.tr, c.spec)
	must(c.t, err)
	for _, m := range state.Members {
		if m.Err != nil || m.Learner || m.Version != version {
			c.t.Errorf("%s is %+v, want a healthy voter on %s", m.Name, *m, version)
		}
	}
	if len(state.Members) != n {
		c.t.Fatalf("there are %d members, want %d", len(state.Members), n)
	}
	return state
}

// etcdctl runs the host's own etcdctl as its environment file sets it up.
func (c *labCluster) etcdctl(host, args string) string {
	c.t.Helper()
	return c.lab.Host(host).Shell(c.t, "set -a; . /etc/etcd.env; etcdctl --dial-timeout=30s --command-timeout=60s "+args)
}

// client returns etcd's own client for some hosts, which it dials from inside them.
func (c *labCluster) client(hosts ...*lab.Host) *clientv3.Client {
	c.t.Helper()
	config := c.tls
	if config == nil {
		certSpec := c.spec.Certs
		certSpec.Inventory = c.spec.Inventory
		issued, err := certs.ClientTLS(c.t.Context(), c.tr, certSpec, "root")
		must(c.t, err)
		config = issued
	}
	var endpoints []string
	for _, h := range hosts {
		endpoints = append(endpoints, "https://"+h.HostPort(2379))
	}
	client, err := clientv3.New(clientv3.Config{Endpoints: endpoints, TLS: config, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{
		grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
			i := slices.IndexFunc(hosts, func(h *lab.Host) bool { return h.HostPort(2379) == addr })
			return hosts[i].Dial(ctx, "tcp", addr)
		}),
		// A roll comes to the next member sooner than gRPC would retry the last.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1, MaxDelay: 20 * time.Millisecond},
			MinConnectTimeout: 20 * time.Second,
		}),
	}})
	must(c.t, err)
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

// A load is four clients that write without end, and what was acknowledged to them.
type load struct {
	c      *labCluster
	prefix string
	stop   func()

	mu    sync.Mutex
	acked []string
	last  time.Time
	gap   time.Duration
}

// write starts a load on some hosts. Each client rests between its writes, and
// gives one up after patience.
func (c *labCluster) write(rest, patience time.Duration, hosts ...*lab.Host) *load {
	c.t.Helper()
	ctx, cancel := context.WithCancel(c.t.Context())
	var wg sync.WaitGroup
	l := &load{c: c, prefix: fmt.Sprintf("load-%d/", time.Now().UnixNano()), last: time.Now(), stop: func() { cancel(); wg.Wait() }}
	for writer := range 4 {
		client := c.client(hosts...)
		wg.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				key := fmt.Sprintf("%s%d-%d", l.prefix, writer, i)
				bounded, done := context.WithTimeout(ctx, patience)
				if _, err := client.Put(bounded, key, key); err == nil {
					l.mu.Lock()
					l.acked, l.gap, l.last = append(l.acked, key), max(l.gap, time.Since(l.last)), time.Now()
					l.mu.Unlock()
				}
				done()
				time.Sleep(rest)
			}
		})
	}
	c.t.Cleanup(l.stop)
	l.longestGap()
	return l
}

// writeGently starts a load that leaves the cores to the other labs.
func (c *labCluster) writeGently(hosts ...*lab.Host) *load {
	return c.write(50*time.Millisecond, 5*time.Second, hosts...)
}

// longestGap waits for a further write to succeed, and returns the longest time
// with no success since it was last called.
func (l *load) longestGap() time.Duration {
	l.c.t.Helper()
	for began := time.Now(); time.Since(began) < 2*time.Minute; time.Sleep(5 * time.Millisecond) {
		l.mu.Lock()
		gap, flowing := l.gap, l.last.After(began)
		if flowing {
			l.gap = 0
		}
		l.mu.Unlock()
		if flowing {
			return gap
		}
	}
	l.c.t.Fatal("no write succeeds")
	return 0
}

// wantKept requires that each of the hosts hold every write acknowledged so far.
func (l *load) wantKept(hosts ...*lab.Host) {
	t := l.c.t
	t.Helper()
	gap := l.longestGap()
	l.mu.Lock()
	acked := slices.Clone(l.acked)
	l.mu.Unlock()
	for _, h := range hosts {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		client := l.c.client(h)
		got, err := client.Get(ctx, l.prefix, clientv3.WithPrefix())
		cancel()
		_ = client.Close()
		must(t, err)
		held := make(map[string]string, len(got.Kvs))
		for _, kv := range got.Kvs {
			held[string(kv.Key)] = string(kv.Value)
		}
		if lost := slices.DeleteFunc(slices.Clone(acked), func(key string) bool { return held[key] == key }); len(lost) > 0 {
			t.Fatalf("%s lost %d of %d acknowledged writes: %.200s", h.Name, len(lost), len(acked), strings.Join(lost, " "))
		}
	}
	t.Logf("all %d acknowledged writes are kept; the longest gap was %v", len(acked), gap.Round(time.Millisecond))
}
